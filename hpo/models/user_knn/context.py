"""The user kNN's distance with location, season and observer terms.

These components are created only for a training set that has context.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import Arrays, Context, Dataset
from hpo.models.interactions import to_sparse_rows
from hpo.models.knn.evaluator import KnnEvaluator
from hpo.models.parameters import CONTEXT_WEIGHTS
from hpo.models.user_knn.indexes import IndexBuilder, IndexRequest, build_supported_index
from hpo.neighbors.context.distance import MISSING_CONTEXT_FACTOR, ContextWeights
from hpo.neighbors.context.index import (
    ContextIndex,
    ContextLayout,
    ContextSearch,
    ContextTree,
    DistanceLowerBounds,
    QueryContext,
)
from hpo.neighbors.distances import METRICS
from hpo.neighbors.results import Neighbors
from hpo.neighbors.sparse_rows import SparseRows

MAX_CACHED_LAYOUT_BYTES = 300 << 20  # not counting the newest layout


def get_context_weights(params: ModelParams) -> ContextWeights | None:
    """Return the context weights of `params`, or None if all are 0."""
    weights = ContextWeights(*(getattr(params, name) or 0.0 for name in CONTEXT_WEIGHTS.values()))
    return weights if any(weights) else None


def estimate_distance_factor(values: Mapping[str, Any]) -> float:
    """Estimate by what factor the context weights in `values` increase neighbor distances."""
    total_weight = sum(values.get(name) or 0.0 for name in CONTEXT_WEIGHTS.values())
    return 1 + MISSING_CONTEXT_FACTOR * total_weight


class ContextIndexBuilder:
    """Builds the index of a model with a context weight above 0. It is thread-safe.

    `item_builders` index the same model for the queries that have no context.
    """

    def __init__(
        self, train: Dataset, context: Context, item_builders: Sequence[IndexBuilder]
    ) -> None:
        self._item_builders = item_builders
        self._counts = train.values
        self._context = context
        self._layouts: dict[str, ContextLayout] = {}  # by transform

    def supports(self, params: ModelParams) -> bool:
        return get_context_weights(params) is not None

    def build_index(self, request: IndexRequest) -> ContextIndex:
        params = request.params
        weights = get_context_weights(params)
        assert weights is not None
        if params.idf:  # weighting an item's distance terms is equivalent to scaling its counts
            factors = request.item_frequency ** (-params.idf / METRICS[params.metric].power)
            to_rows = partial(_to_scaled_rows, params.transform, factors)
            layout = ContextLayout(self._tree, self._counts, to_rows)
        else:
            layout = self._get_layout(params.transform)
        rows = slice(None) if request.rows is None else request.rows
        build_item_index = partial(build_supported_index, self._item_builders, request)
        return ContextIndex(layout, params.metric, weights, request.groups, build_item_index, rows)

    @cached_property
    def _tree(self) -> ContextTree:
        return ContextTree(self._context)

    def _get_layout(self, transform: str) -> ContextLayout:
        layouts = self._layouts  # a local reference, since another thread may replace it
        if transform not in layouts:
            if sum(layout.nbytes for layout in list(layouts.values())) > MAX_CACHED_LAYOUT_BYTES:
                layouts = self._layouts = {}
            to_rows = partial(to_sparse_rows, transform)
            layouts[transform] = ContextLayout(self._tree, self._counts, to_rows)
        return layouts[transform]


class LowerBoundCache:
    """A `NeighborCache` of distance lower bounds, which serve all context weights and every k.

    It requires `idf` to be 0.
    """

    def __init__(self, evaluator: KnnEvaluator) -> None:
        self._evaluator = evaluator
        self._query_contexts: dict[int, QueryContext] = {}  # by fold
        self._query_rows: dict[tuple[int, str], SparseRows] = {}  # by fold and transform
        self._last_result: tuple[tuple[object, ...], Neighbors] | None = None

    def supports(self, params: ModelParams, k: int) -> bool:
        return self._evaluator.cache_limits.contains(k, params.soft_zero)

    def get_neighbors(self, params: ModelParams, k: int, *, rank: bool) -> Neighbors:
        weights = get_context_weights(params)
        assert weights is not None
        index_key = self._evaluator.get_index_key(params)
        request = (*index_key.values(), params.soft_zero, weights, k, rank)
        if self._last_result is None or self._last_result[0] != request:
            batches = []
            for fold_index, search in enumerate(self._iter_fold_searches(params)):
                bounds = self._get_lower_bounds(params, fold_index, search)
                batches.append(
                    search.find_neighbors(k, params.soft_zero, weights, bounds, rank=rank)
                )
            neighbors = batches[0] if len(batches) == 1 else Neighbors.concatenate(batches)
            self._last_result = request, neighbors
        return self._last_result[1]

    def _iter_fold_searches(self, params: ModelParams) -> Iterator[ContextSearch]:
        for fold_index, (model, queries) in enumerate(self._evaluator.iter_fold_models(params)):
            index: ContextIndex = model.search.index
            if fold_index not in self._query_contexts:
                self._query_contexts[fold_index] = index.layout.tree.encode_queries(
                    queries.context, len(queries.groups)
                )
            rows_key = (fold_index, params.transform)
            if rows_key not in self._query_rows:
                self._query_rows[rows_key] = index.layout.to_cells(queries.values)
            yield index.bind_queries(
                self._query_rows[rows_key], queries.groups, self._query_contexts[fold_index]
            )

    def _get_lower_bounds(
        self, params: ModelParams, fold_index: int, search: ContextSearch
    ) -> DistanceLowerBounds | None:
        """Return the bounds of one fold, or None while another worker is building them."""
        _, low, high = self._evaluator.cache_limits

        def build_bounds() -> Arrays:
            return search.compute_lower_bounds(low, high)._asdict()

        key = self._evaluator.get_index_key(params)
        key |= {"content": "lower bounds", "soft_zero": [low, high], "fold": fold_index}
        arrays = self._evaluator.cache.find(key, build_bounds)
        return DistanceLowerBounds(**arrays) if arrays else None


def _to_scaled_rows(transform: str, item_factors: np.ndarray, counts: Any) -> SparseRows:
    rows = to_sparse_rows(transform, counts)
    return rows.with_values(rows.get_values() * item_factors[rows.columns])
