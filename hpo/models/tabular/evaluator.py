"""Predict a split's queries for many kNNs of a table, each query by a state fitted without it."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import Arrays
from hpo.models.base import Predictions
from hpo.models.cache import CacheKey
from hpo.models.knn.aggregator import Neighborhood, aggregate_in_blocks
from hpo.models.knn.evaluator import KnnEvaluator
from hpo.models.knn.model import KnnModel
from hpo.models.knn.neighbor_cache import NeighborCache
from hpo.models.parameters import TABULAR_MODEL
from hpo.models.tabular.aggregator import TabularAggregator
from hpo.models.tabular.fold_state import FoldState
from hpo.models.tabular.row_cache import NeighborRowCache
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold, Split


class _Partition(NamedTuple):
    state: FoldState
    positions: np.ndarray | slice  # of its queries in the split
    queries: Queries


class TabularComponents(Protocol):
    """What the evaluator uses of `TabularKnnFactory`, beyond the `KnnFactory` interface."""

    def partition_split(self, split: Split) -> list[tuple[FoldState, np.ndarray | slice]]: ...

    def search_calibration_neighbors(
        self, params: ModelParams, state: FoldState, k: int, threads: int = 1
    ) -> Neighbors: ...

    def get_aggregator_type(self, params: ModelParams) -> type[TabularAggregator]: ...

    def is_expensive_to_fit(self, params: ModelParams) -> bool: ...

    def compose_model(
        self, params: ModelParams, fold: Fold | None, state: FoldState
    ) -> KnnModel: ...


class TabularKnnEvaluator(KnnEvaluator):
    def get_index_key(self, params: ModelParams) -> CacheKey:
        """Omit `aggregation`, since aggregators under the same distance share their neighbors."""
        key = super().get_index_key(params)
        key.pop("aggregation", None)
        return key

    @property
    def _components(self) -> TabularComponents:
        return cast(TabularComponents, self.factory)

    def predict_batch(
        self, batch: Sequence[ModelParams], prediction_type: PredictionType
    ) -> Iterator[Predictions]:
        return self.predict_cached(self._select_cache(batch[0]), batch, prediction_type)

    def find_sample_distances(self, params: ModelParams) -> np.ndarray:
        """Use the cached neighbors where possible, since a trial is about to need them too."""
        cache, k = self._select_cache(params), self.factory.get_neighbor_count(params.k)
        has_distances = params.metric is not None  # a `gp_metric` may cache only the rows
        if has_distances and self.cache_limits.is_soft_zero_fixed and cache.supports(params, k):
            return cache.get_neighbors(params, k, rank=False).distances[self.sample_slice]
        return super().find_sample_distances(params)

    def _select_cache(self, params: ModelParams) -> NeighborCache:
        return self._row_cache if self._row_cache.is_suitable(params) else self._soft_zero_cache

    def aggregate_neighbors(
        self,
        params: ModelParams,
        neighbors: Neighbors,
        k_values: np.ndarray,
        prediction_type: PredictionType,
    ) -> list[Predictions]:
        kernel = self.factory.make_kernel(params)
        aggregator_type = self._components.get_aggregator_type(params)
        if not aggregator_type.uses_fold_state(params, prediction_type):
            aggregator = aggregator_type(params, self._partitions[0].state, kernel)
            neighborhood = Neighborhood(self.queries, neighbors, kernel)
            return aggregate_in_blocks(aggregator, neighborhood, k_values, prediction_type)
        results = []
        for state, positions, queries in self._partitions:
            get_calibration_neighbors = partial(self._get_calibration_neighbors, params, state)
            aggregator = aggregator_type(params, state, kernel, get_calibration_neighbors)
            query_rows = self.split.rows[positions]
            neighborhood = Neighborhood(queries, neighbors.take(positions), kernel, query_rows)
            results.append(aggregate_in_blocks(aggregator, neighborhood, k_values, prediction_type))
        return [self._merge_partitions(batches) for batches in zip(*results, strict=True)]

    def predict_uncached(self, params: ModelParams, prediction_type: PredictionType) -> Predictions:
        aggregator_type = self._components.get_aggregator_type(params)
        uses_state = aggregator_type.uses_fold_state(params, prediction_type)
        if self.split.has_folds or not uses_state:
            return super().predict_uncached(params, prediction_type)
        if self.factory.requires_refit(params) and not self._components.is_expensive_to_fit(params):
            # The scaler is fitted for each group, and the aggregator only for each partition.
            neighbors = self.find_neighbors(params)
            k_values = np.array([neighbors.rows.shape[1]])
            return self.aggregate_neighbors(params, neighbors, k_values, prediction_type)[0]
        batches = [
            self._fit_partition(params, state).predict_queries(
                queries, prediction_type, self.threads
            )
            for state, _, queries in self._partitions
        ]
        return self._merge_partitions(tuple(batches))

    def iter_fold_models(self, params: ModelParams) -> Iterator[tuple[Any, Queries]]:
        # Trials share each fold's state, except that of a wide model, which holds large matrices.
        if self.split.has_folds and params.model == TABULAR_MODEL:
            for state, _, queries in self._partitions:
                yield self._components.compose_model(params, Fold(state.rows), state), queries
            return
        if self.split.has_folds or not self._components.is_expensive_to_fit(params):
            yield from super().iter_fold_models(params)
            return
        # Yield each run of consecutive queries that belong to the same partition.
        models = [self._fit_partition(params, partition.state) for partition in self._partitions]
        sizes = [len(partition.queries.groups) for partition in self._partitions]
        query_partitions = np.repeat(np.arange(len(models)), sizes)[self._split_order]
        starts = np.flatnonzero(np.diff(query_partitions, prepend=-1))
        for start, stop in pairwise([*starts, len(query_partitions)]):
            yield models[query_partitions[start]], self.queries.take(slice(start, stop))

    def _fit_partition(self, params: ModelParams, state: FoldState) -> KnnModel:
        """Return the leave-one-out model of one partition, which indexes all rows."""
        return self._components.compose_model(params, Fold(), state)

    def _get_calibration_neighbors(
        self, params: ModelParams, state: FoldState, k: int
    ) -> Neighbors:
        limits, search = self.cache_limits, self._components.search_calibration_neighbors
        if not (limits.is_soft_zero_fixed and limits.contains(k, params.soft_zero)):
            return search(params, state, k, self.threads)

        def build_neighbors() -> Arrays:
            return search(params, state, limits.max_k, self.threads)._asdict()

        key = self.get_index_key(params) | {"content": "calibration neighbors", "state": state.name}
        key |= {"soft_zero": params.soft_zero, "k": limits.max_k}
        return Neighbors(**self.cache.get_or_build(key, build_neighbors)).truncate(k)

    def _merge_partitions(self, batches: tuple[Predictions, ...]) -> Predictions:
        """Concatenate the predictions of all partitions, in the order of the split."""
        predictions = Predictions.concatenate(batches)
        if self.split.has_folds:
            return predictions
        return predictions._replace(values=predictions.values[self._split_order])

    @cached_property
    def _row_cache(self) -> NeighborRowCache:
        return NeighborRowCache(self)

    @cached_property
    def _partitions(self) -> list[_Partition]:
        return [
            _Partition(state, positions, self.queries.take(positions))
            for state, positions in self._components.partition_split(self.split)
        ]

    @cached_property
    def _split_order(self) -> np.ndarray:
        """Each query's position in the concatenated partitions of a split without folds."""
        positions = [np.asarray(partition.positions) for partition in self._partitions]
        return np.argsort(np.concatenate(positions))
