"""Predict with every base estimator, and assemble the combiner's features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpo.data.dataset import Dataset
from hpo.ensemble.base import CandidateTrial
from hpo.ensemble.checklists.clusters import ClusterModel
from hpo.ensemble.checklists.denoiser import Denoiser
from hpo.ensemble.checklists.features import Features, compute_features
from hpo.ensemble.checklists.neighbor_pool import NeighborPool
from hpo.ensemble.threads import open_thread_pool
from hpo.models.base import Model
from hpo.models.catalog import ModelCatalog
from hpo.models.knn.model import KnnModel
from hpo.models.user_knn.context import get_context_weights
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold

# The queries that share each pass of a neighbor search over the training rows. With few rows, a
# smaller chunk is faster, since its features stay in the CPU cache.
_MIN_CHUNK_SIZE = 512
_MAX_CHUNK_SIZE = 1024
_ROWS_PER_CHUNK_QUERY = 64


class StackPlan(NamedTuple):
    """The structure of a stack, which is decided before anything is fitted."""

    trials: list[CandidateTrial]  # the best first
    neighbor_count: int  # per query, from the pool
    shortlist_size: int  # species per query


class FoldEstimators(NamedTuple):
    """The base estimators that need fitting, fitted without one fold."""

    clusters: ClusterModel
    denoiser: Denoiser


class BasePredictions(NamedTuple):
    """The output of the base estimators for some queries."""

    raw_scores: np.ndarray  # (estimators, queries, species): trials, clusters, denoiser
    mean_scores: np.ndarray  # (queries, species) from 0 to 1, which selected the shortlist
    features: Features
    neighbors: Neighbors  # of the pool


class BaseEstimators:
    """The trials of a stack, and its neighbor pool.

    Args:
        catalog: The models of the training set.
        extra_neighbors: Test checklists to add to the pool.
        plan: The trials and the sizes.
        is_validation: If True, a query excludes all rows of its group. Otherwise it excludes only
            its own row.
    """

    def __init__(
        self,
        catalog: ModelCatalog,
        extra_neighbors: Dataset,
        plan: StackPlan,
        *,
        is_validation: bool,
    ) -> None:
        train = catalog.task.train
        fold = Fold() if is_validation else None
        groups = catalog.task.groups if is_validation else np.arange(len(train), dtype=np.int32)
        self._trial_models = [
            catalog.get_factory(trial.params).fit(trial.params, fold) for trial in plan.trials
        ]
        # The stack uses context if the best trial does, and its pool takes that trial's weights.
        weights = get_context_weights(plan.trials[0].params)
        self.has_context = weights is not None
        with open_thread_pool(1) as executor:
            # Built now, because otherwise each thread of `predict` would build the same index.
            indexes = executor.map(_prepare_index, self._trial_models)
            self.pool = NeighborPool(train, groups, extra_neighbors, plan.neighbor_count, weights)
            list(indexes)
        self._shortlist_size = plan.shortlist_size
        chunk_size = len(train) // _ROWS_PER_CHUNK_QUERY
        self._chunk_size = min(max(chunk_size, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)

    def split_chunks(self, query_indices: np.ndarray) -> list[np.ndarray]:
        """Split `query_indices` into chunks of a size that is efficient for `predict`."""
        return np.array_split(
            query_indices, max(1, math.ceil(len(query_indices) / self._chunk_size))
        )

    def predict(
        self, queries: Queries, folds: Sequence[FoldEstimators], neighbors: Neighbors | None = None
    ) -> BasePredictions:
        """Score `queries`. The clusters and the denoiser are each averaged over `folds`.

        `neighbors` is the result of `pool.find_neighbors`, if the caller already has it.
        """
        counts = queries.values
        by_estimator = [
            model.predict_queries(queries, PredictionType.SCORES).values
            for model in self._trial_models
        ]
        by_estimator.append(
            np.mean([fold.clusters.predict_scores(counts) for fold in folds], axis=0)
        )
        by_estimator.append(
            np.mean([fold.denoiser.predict_scores(counts) for fold in folds], axis=0)
        )
        raw_scores = np.array(by_estimator)
        scores = _normalize_scores(raw_scores, counts)
        mean_scores = (scores[: len(self._trial_models)].mean(axis=0) + scores[-1]) / 2
        order = np.argsort(np.where(counts == 0, -mean_scores, 1), axis=1, kind="stable")
        shortlist = order[:, : self._shortlist_size]
        neighbors = neighbors or self.pool.find_neighbors(queries)
        context_distances = self.pool.compute_context_distances(queries, neighbors)
        features = compute_features(
            counts, scores, self.pool, neighbors, shortlist, context_distances
        )
        return BasePredictions(raw_scores, mean_scores, features, neighbors)


def _prepare_index(model: Model) -> None:
    assert isinstance(model, KnnModel)
    model.search.index.prepare()


def _normalize_scores(scores: np.ndarray, query_counts: np.ndarray) -> np.ndarray:
    """Scale (..., queries, species) scores to a sum of 1 over each query's unseen species."""
    scores = scores * (query_counts == 0)
    return (scores / np.maximum(scores.sum(axis=-1, keepdims=True), 1e-30)).astype(np.float32)
