"""Select the neighbor cache that suits each user kNN."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, cast
from weakref import proxy

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.models.base import Predictions
from hpo.models.cache import Cache
from hpo.models.interactions import InteractionMatrix
from hpo.models.knn.aggregator import Aggregator, Neighborhood, aggregate_in_blocks
from hpo.models.knn.evaluator import KnnEvaluator
from hpo.models.knn.factory import KnnFactory
from hpo.models.knn.neighbor_cache import NeighborCache, PerDistanceCache
from hpo.models.knn.search import NeighborSearch
from hpo.models.user_knn.context import (
    LowerBoundCache,
    estimate_distance_factor,
    get_context_weights,
)
from hpo.models.user_knn.indexes import has_plain_distance
from hpo.models.user_knn.item_votes import DenseItemVote
from hpo.models.user_knn.space import estimate_query_overlap
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Candidates, Neighbors
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Split
from hpo.tasks.recommendation import RecommendationTask


class UserKnnComponents(Protocol):
    """What the evaluator uses of `UserKnnFactory`, beyond the `KnnFactory` interface."""

    task: RecommendationTask
    matrix: InteractionMatrix

    def make_aggregator(self, params: ModelParams) -> Aggregator: ...


class UserKnnEvaluator(KnnEvaluator):
    def __init__(
        self,
        factory: KnnFactory,
        split: Split,
        space: Space | None = None,
        cache: Cache | None = None,
        threads: int = 1,
    ) -> None:
        super().__init__(factory, split, space, cache, threads)
        self._components = cast(UserKnnComponents, factory)
        task = self._components.task
        train = task.train
        self.is_search_bound = not (train.is_sparse or train.context)
        self._per_distance_cache = PerDistanceCache(proxy(self), factory.spec)
        self._context_cache = LowerBoundCache(proxy(self)) if train.context else None
        # Keeps its index alive, which the factory then shares with the next equal request.
        self._latest_search: NeighborSearch | None = None
        # Candidates pay off only if most rows share an item with a typical query.
        self._has_high_overlap = (
            not train.is_sparse or estimate_query_overlap(task) > len(train) / 2
        )

    def prepare(self) -> None:
        if self.factory.task.train.is_sparse:
            self._components.matrix.prepare(self.space)
        # A search begins with many variations of the first baseline.
        first_baseline = next(iter(self.factory.get_baselines(self.split).values()))
        self._soft_zero_cache.skip_direct_searches(first_baseline)

    def predict_batch(
        self, batch: Sequence[ModelParams], prediction_type: PredictionType
    ) -> Iterator[Predictions]:
        if neighbor_cache := self._select_range_cache(batch[0]):
            yield from self.predict_cached(neighbor_cache, batch, prediction_type)
            return
        for params in batch:
            yield from self.predict_cached(self._per_distance_cache, [params], prediction_type)

    def predict_grid(
        self, batches: Sequence[Sequence[ModelParams]], prediction_type: PredictionType
    ) -> Iterator[Iterable[Predictions]]:
        if len(batches) > 1 and prediction_type is PredictionType.TOP_ITEMS:
            grid = self._vote_on_grid(batches)
            if grid is not None:
                return iter(grid)
        return super().predict_grid(batches, prediction_type)

    def iter_fold_models(self, params: ModelParams) -> Iterator[tuple[Any, Queries]]:
        for model, queries in super().iter_fold_models(params):
            self._latest_search = model.search
            yield model, queries

    def find_candidates(self, params: ModelParams, low: float, high: float) -> Candidates:
        candidates = super().find_candidates(params, low, high)
        self._latest_search = None  # its index has become large, and the candidates replace it
        return candidates

    def aggregate_neighbors(
        self,
        params: ModelParams,
        neighbors: Neighbors,
        k_values: np.ndarray,
        prediction_type: PredictionType,
    ) -> list[Predictions]:
        neighborhood = Neighborhood(self.queries, neighbors, self.factory.make_kernel(params))
        aggregator = self._components.make_aggregator(params)
        return aggregate_in_blocks(aggregator, neighborhood, k_values, prediction_type)

    def get_typical_distance(self, values: Mapping[str, Any]) -> float:
        """It grows with the context weights, so that a good scale stays good as they change."""
        distance = super().get_typical_distance(values)
        return distance * estimate_distance_factor(values) if self._context_cache else distance

    def find_sample_distances(self, params: ModelParams) -> np.ndarray:
        """If the sample is the whole split, use the cached neighbors that trials need too."""
        neighbor_cache, k = (
            self._select_range_cache(params),
            self.factory.get_neighbor_count(params.k),
        )
        is_shared = self.sample_slice.step == 1 and self.cache_limits.is_soft_zero_fixed
        if is_shared and neighbor_cache and neighbor_cache.supports(params, k):
            return neighbor_cache.get_neighbors(params, k, rank=False).distances
        return super().find_sample_distances(params)

    def _vote_on_grid(
        self, batches: Sequence[Sequence[ModelParams]]
    ) -> list[list[Predictions]] | None:
        """Return the top items under all kernels in one vote, or None if that does not apply."""
        first = batches[0][0]
        ks = [self.factory.get_neighbor_count(params.k) for params in batches[0]]
        k_values, k_indices = np.unique(ks, return_inverse=True)
        neighbor_cache = self._select_range_cache(first)
        vote, *other_votes = (self._components.make_aggregator(batch[0]) for batch in batches)
        if not (
            neighbor_cache
            and neighbor_cache.supports(first, max(ks))
            and isinstance(vote, DenseItemVote)
            and vote.can_share_vote(other_votes)
        ):
            return None
        neighbors = neighbor_cache.get_neighbors(first, max(ks), rank=len(k_values) > 1)
        kernels = [self.factory.make_kernel(batch[0]) for batch in batches]
        grid = vote.find_top_items_by_kernel(self.queries, neighbors, kernels, k_values)
        return [
            [predictions._replace(values=predictions.values[index]) for index in k_indices]
            for predictions in grid
        ]

    def _select_range_cache(self, params: ModelParams) -> NeighborCache | None:
        """Return the cache that serves `params` at every soft zero of the space, if any does."""
        if self._context_cache and get_context_weights(params):
            return None if params.idf else self._context_cache
        if self._has_high_overlap and has_plain_distance(params):
            return self._soft_zero_cache
        return None
