"""The item kNN: each item of a query votes for the k items most similar to it.

Items are compared by the cosine of the transposed counts, as the user kNN compares users.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from hpo.config.parameters import ModelParams, SearchSpaceSpec
from hpo.config.space import Space
from hpo.data.dataset import Arrays, DataKind
from hpo.models.base import Evaluator, ItemExplanation, Model, ModelFactory, Predictions
from hpo.models.cache import Cache
from hpo.models.interactions import InteractionMatrix, score_all_items, to_csr, to_sparse_rows
from hpo.models.item_similarities import ItemSimilarities
from hpo.models.parameters import COSINE_KNN
from hpo.neighbors.arrays import as_read_only
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.voting.attribution import find_top_voters
from hpo.neighbors.voting.ranking import Ranking
from hpo.neighbors.voting.sparse import CandidateItems, rank_items_by_votes
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold, Split
from hpo.tasks.recommendation import RecommendationTask

QUERIES_PER_JOB = 1024
MAX_EXCLUDED_FRACTION = 0.2  # of the rows that one fit omits because they are in a query's group


class ItemKnnFactory(ModelFactory):
    prediction_types = (PredictionType.TOP_ITEMS, PredictionType.RANKING, PredictionType.SCORES)
    task: RecommendationTask

    def __init__(self, task: RecommendationTask, spec: SearchSpaceSpec, learned: Arrays) -> None:
        super().__init__(task, spec, learned)
        self.matrix = InteractionMatrix(task.train.values)

    def fit(self, params: ModelParams, fold: Fold | None = None) -> ItemKnnModel:
        matrix = self.matrix.take(fold.train_rows if fold else None)
        return ItemKnnModel(self.task, ItemSimilarities(matrix, params), params)

    def make_evaluator(
        self, split: Split, space: Space | None = None, cache: Cache | None = None, threads: int = 1
    ) -> ItemKnnEvaluator:
        """The similarities are computed without the items that `split` hides."""
        factory = ItemKnnFactory(self.task.remove_hidden_items(split), self.spec, self.learned)
        return ItemKnnEvaluator(factory, split, space, cache, threads)

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        if self.task.train.kind is not DataKind.INTERACTIONS:
            return {}
        return {"cosine item kNN": self.spec.make_params(COSINE_KNN | {"model": "item_knn"})}


class ItemKnnModel(Model):
    """`factors` is the (items,) multiplier of each item's score, from `popularity_discount`."""

    task: RecommendationTask

    def __init__(
        self, task: RecommendationTask, similarities: ItemSimilarities, params: ModelParams
    ) -> None:
        self.task = task
        self.params = params
        self.factors = as_read_only(similarities.item_frequency**-params.popularity_discount)
        self._voter_factors = similarities.item_frequency**-params.voter_discount
        self._similarities = similarities

    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        if prediction_type is not PredictionType.SCORES:
            return Predictions(self.rank_items(queries, self.task.top, threads=threads).items)
        voters = self.get_voters(queries)
        votes = self.get_votes(voters, threads)
        return Predictions(score_all_items(voters, votes, self._get_candidates(None)))

    def rank_items(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> Ranking:
        voters = self.get_voters(queries)
        votes = self.get_votes(voters, threads)
        candidates = self._get_candidates(allowed)

        def rank_chunk(start: int) -> Ranking:
            chunk = voters.take(slice(start, start + QUERIES_PER_JOB))
            return rank_items_by_votes(votes, chunk, chunk, candidates, top)

        starts = range(0, max(voters.row_count, 1), QUERIES_PER_JOB)
        with ThreadPoolExecutor(threads) as pool:
            rankings = pool.map(rank_chunk, starts) if threads > 1 else map(rank_chunk, starts)
            return Ranking.concatenate(list(rankings))

    def explain_items(
        self, queries: Queries, items: np.ndarray, max_count: int, threads: int = 1
    ) -> ItemExplanation:
        voters = self.get_voters(queries)
        votes = self.get_votes(voters, threads)
        similarities = self._similarities.get_rows(voters.columns, threads)
        voter_entries, vote_entries, fractions = find_top_voters(
            votes, voters, items, len(self.factors), max_count
        )
        is_valid = fractions > 0
        voting_items = np.zeros(fractions.shape, int)
        voting_items[is_valid] = voters.columns[voter_entries[is_valid]]
        counts = np.zeros(fractions.shape)
        counts[is_valid] = to_csr(queries.values).data[voter_entries[is_valid]]
        distances = np.zeros(fractions.shape)
        root = 1 / (self.params.power or 1)
        distances[is_valid] = 1 - similarities.values[vote_entries[is_valid]] ** root
        names = np.array(self.task.train.columns)[voting_items]
        return ItemExplanation("item", names, counts, distances, fractions)

    def get_voters(self, queries: Queries) -> SparseRows:
        """Return the (queries, items) weights with which each query's own items vote."""
        counts = to_sparse_rows(self.params.transform, queries.values)
        return counts.with_values(counts.get_values() * self._voter_factors[counts.columns])

    def get_votes(self, voters: SparseRows, threads: int = 1) -> SparseRows:
        """Return the (items, items) votes. At `power` 0 they are all 1, stored as no values."""
        similarities = self._similarities.get_rows(voters.columns, threads)
        return similarities if self.params.power else similarities.with_values(np.empty(0))

    def _get_candidates(self, allowed: np.ndarray | None) -> CandidateItems:
        if allowed is None:
            return self._all_items
        return CandidateItems.from_precedence(self.task.precedence, self.factors, allowed)

    @cached_property
    def _all_items(self) -> CandidateItems:
        return CandidateItems.from_precedence(self.task.precedence, self.factors, None)


class GroupFoldEvaluator(Evaluator):
    """Keeps the rows of a query's group out of the similarities that predict that query."""

    def __init__(
        self,
        factory: ModelFactory,
        split: Split,
        space: Space | None = None,
        cache: Cache | None = None,
        threads: int = 1,
    ) -> None:
        super().__init__(factory, split, space, cache, threads)
        self._folds = list(_iter_group_folds(split, factory.task.groups))

    def take(self, selection: np.ndarray) -> Self:
        """Return an evaluator of the queries in the ascending `selection`, with the same fits."""
        evaluator = copy(self)
        evaluator.split = self.split.take(selection)
        evaluator.queries = self.queries.take(selection)
        positions = np.arange(len(self.split.rows))
        evaluator._folds = [
            (train_rows, np.isin(selection, positions[fold_queries]))
            for train_rows, fold_queries in self._folds
        ]
        return evaluator

    @property
    def _split_order(self) -> np.ndarray:
        """(queries,) each query's position in the concatenated results of the folds."""
        positions = np.arange(len(self.split.rows))
        return np.argsort(np.concatenate([positions[selection] for _, selection in self._folds]))

    def predict_uncached(self, params: ModelParams, prediction_type: PredictionType) -> Predictions:
        predictions = super().predict_uncached(params, prediction_type)
        return predictions._replace(values=predictions.values[self._split_order])

    def rank_items(self, params: ModelParams, top: int) -> Ranking:
        return Ranking._make(array[self._split_order] for array in super().rank_items(params, top))

    def find_neighbors(self, params: ModelParams, *, rank: bool = False) -> Neighbors | None:
        neighbors = super().find_neighbors(params, rank=rank)
        return neighbors and neighbors.take(self._split_order)

    def iter_fold_models(self, params: ModelParams) -> Iterator[tuple[Model, Queries]]:
        """Yield the models in the order of their folds, which may differ from the split's."""
        for train_rows, selection in self._folds:
            yield self.factory.fit(params, Fold(train_rows)), self.queries.take(selection)


class ItemKnnEvaluator(GroupFoldEvaluator):
    factory: ItemKnnFactory

    def prepare(self) -> None:
        first_train_rows = self._folds[0][0]
        self.factory.matrix.take(first_train_rows).prepare(self.space)


def _iter_group_folds(
    split: Split, groups: np.ndarray
) -> Iterator[tuple[np.ndarray | None, slice | np.ndarray]]:
    """Yield the training rows of each fit, and the selection of the queries that it predicts.

    One fit per group would be too slow, so a split without folds has its groups of several rows
    distributed over a few fits.
    """
    group_sizes = np.bincount(groups)
    query_groups = groups[split.rows]
    shared_groups = np.unique(query_groups[group_sizes[query_groups] > 1])
    if split.has_folds or not len(shared_groups):
        for fold in split.iter_folds(groups, refit=False):
            yield fold.train_rows, fold.queries
        return
    excluded_fraction = group_sizes[shared_groups].sum() / len(groups)
    fold_count = min(len(shared_groups), int(np.ceil(excluded_fraction / MAX_EXCLUDED_FRACTION)))
    group_folds = np.full(len(group_sizes), -1)
    group_folds[shared_groups] = np.arange(len(shared_groups)) % fold_count
    for index in range(fold_count):
        # A query that is alone in its group goes to the first fold.
        query_mask = group_folds[query_groups].clip(0) == index
        yield np.flatnonzero(group_folds[groups] != index), query_mask
