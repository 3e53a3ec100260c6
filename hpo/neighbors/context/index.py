"""The index with context, in layers that can be reused between trials.

`ContextTree` depends only on the training context, `ContextLayout` adds a transform, and
`ContextSearch` adds a metric and queries. `ContextIndex` is a `NeighborIndex` on top of them.
"""

from collections.abc import Callable, Iterator
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from hpo.neighbors.arrays import as_read_only
from hpo.neighbors.base import NeighborIndex
from hpo.neighbors.context.blocks import build_blocks, build_leaf_counts
from hpo.neighbors.context.bounds import IndexData, QueryBatch, SearchParams, compute_item_bounds
from hpo.neighbors.context.distance import (
    AXIS_COUNT,
    ContextEncoder,
    ContextWeights,
    compute_query_weights,
    shift_scaled_distances,
)
from hpo.neighbors.context.search import search_blocks
from hpo.neighbors.distances import METRICS
from hpo.neighbors.kd_tree.ordering import compute_tree_order
from hpo.neighbors.queries import NO_GROUP, Queries
from hpo.neighbors.results import Neighbors, sort_neighbors
from hpo.neighbors.selection.pruning import make_knots
from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.sparse_rows import SparseRows

# Transforms (users, items) counts. It keeps a cell for each nonzero count, even if that becomes 0.
SparseTransform = Callable[[Any], SparseRows]

_SEGMENT_COUNT = 3  # of the soft zero's range; lower bounds are interpolated within each


class DistanceLowerBounds(NamedTuple):
    """Each query's smallest item distance to each block. They affect only the speed of a search."""

    knots: np.ndarray  # (knots,) ascending soft zeros
    values: np.ndarray  # (knots, queries, padded blocks) bfloat16, stored as uint16


class QueryContext(NamedTuple):
    """The encoded context of some queries."""

    points: np.ndarray  # (queries, AXIS_COUNT), with NaN for missing values
    order: np.ndarray  # (queries,): a permutation in which consecutive queries are close


class ContextTree:
    """The training rows' encoded context in blocks, shared by all transforms and metrics."""

    def __init__(self, context: tuple[np.ndarray, ...]) -> None:
        self.encoder = ContextEncoder(context)
        self.points = self.encoder.encode(context)
        self.blocks = build_blocks(self.points, self.encoder.to_sort_coordinates(self.points))

    def encode_queries(self, context: tuple[np.ndarray, ...] | None, count: int) -> QueryContext:
        """Encode the `context` of `count` queries. With None, every component is missing."""
        points = self.encoder.encode(context) if context else np.full((count, AXIS_COUNT), np.nan)
        order = compute_tree_order(self.encoder.to_sort_coordinates(points), LANE_COUNT)
        return QueryContext(points, order)


class ContextLayout:
    """The (users, items) counts `train`, transformed by `to_cells` and stored by leaf of `tree`."""

    def __init__(self, tree: ContextTree, train: Any, to_cells: SparseTransform) -> None:
        self.tree = tree
        self.to_cells = to_cells
        cells = to_cells(train)
        self._row_count, item_count = train.shape
        self._counts = build_leaf_counts(tree.blocks, cells, item_count)
        self._totals_by_power = {
            power: tree.blocks.gather_by_leaf(_compute_totals(cells, power)) for power in (1, 2)
        }
        means = np.bincount(cells.columns, cells.get_values(), item_count) / self._row_count
        self._centroid = SparseRows.from_padded(np.arange(item_count)[None], means[None])
        self._units_by_metric: dict[str, float] = {}
        self.nbytes = self._counts.values.nbytes + self._counts.slots.nbytes

    def get_distance_unit(self, metric: str) -> float:
        """Return the rows' mean item distance from their centroid, or 1 if all rows are equal."""
        if metric not in self._units_by_metric:
            search = self.bind_queries(
                metric,
                np.zeros(self._row_count),
                self._centroid,
                np.array([NO_GROUP]),
                self.tree.encode_queries(None, 1),
                unit=1,
            )
            neighbors = search.find_neighbors(self._row_count, 1, ContextWeights(0, 0, 0))
            self._units_by_metric[metric] = float(f"{neighbors.distances.mean():.10g}") or 1.0
        return self._units_by_metric[metric]

    def bind_queries(
        self,
        metric: str,
        row_groups: np.ndarray,
        cells: SparseRows,
        query_groups: np.ndarray,
        query_context: QueryContext,
        unit: float | None = None,
    ) -> ContextSearch:
        """Prepare repeated searches of the same queries.

        Args:
            metric: A key of `METRICS`.
            row_groups: (rows,) each training row's group, or NaN to exclude it for all queries.
            cells: The queries, transformed by `to_cells`.
            query_groups: (queries,) the training group that each query must not use.
            query_context: From `tree.encode_queries`.
            unit: The factor of the context terms. The default is `get_distance_unit(metric)`.
        """
        vector_code = METRICS[metric].vector_code
        if vector_code is None:
            raise NotImplementedError(f"metric = {metric!r} has no formula for use with context.")
        power = METRICS[metric].power
        blocks = self.tree.blocks
        index = IndexData(
            vector_code,
            blocks,
            self._counts,
            self._totals_by_power[power],
            blocks.gather_by_leaf(row_groups),
        )
        queries = QueryBatch(
            SparseRows.from_arrays(cells.starts, cells.columns, cells.get_values()),
            _compute_totals(cells, power),
            np.array(query_groups, np.int32),
            np.nan_to_num(query_context.points),
            query_context.order,
        )
        unit = unit or self.get_distance_unit(metric)
        return ContextSearch(index, queries, query_context.points, unit)


class ContextSearch(NamedTuple):
    """Queries bound to training rows, to be searched with any k, soft zero and weights."""

    index_data: IndexData
    queries: QueryBatch
    points: np.ndarray  # (queries, AXIS_COUNT), with NaN for missing values
    unit: float

    def compute_lower_bounds(self, low: float, high: float) -> DistanceLowerBounds:
        """Return bounds for soft zeros in [low, high], at about the cost of one exhaustive scan."""
        knots = make_knots(low, high, _SEGMENT_COUNT) if low < high else np.array([low], np.float64)
        return DistanceLowerBounds(knots, compute_item_bounds(self.index_data, self.queries, knots))

    def find_neighbors(
        self,
        k: int,
        soft_zero: float,
        weights: ContextWeights,
        lower_bounds: DistanceLowerBounds | None = None,
        *,
        rank: bool = False,
    ) -> Neighbors:
        """Return each query's `k` nearest rows; with `rank`, nearest first.

        `lower_bounds` speeds the search up if its knots cover `soft_zero`, and is otherwise unused.
        """
        if lower_bounds is None or not lower_bounds.knots[0] <= soft_zero <= lower_bounds.knots[-1]:
            zeros = np.zeros((1, 1, self.index_data.blocks.bound_caps.shape[1]), np.uint16)
            lower_bounds = DistanceLowerBounds(np.array([soft_zero]), zeros)
        knots = lower_bounds.knots
        knot_position = float(np.interp(soft_zero, knots, np.arange(len(knots))))
        bounds = as_read_only(lower_bounds.values)
        query_weights = compute_query_weights(self.points, weights, self.unit)
        params = SearchParams(
            query_weights,
            float(soft_zero),
            left_bounds=bounds[int(knot_position)],
            right_bounds=bounds[int(np.ceil(knot_position))],
            fraction=knot_position % 1,
        )
        rows, distances = search_blocks(self.index_data, self.queries, params, int(k))
        if rank:
            rows, distances = sort_neighbors(rows, distances)
        shift_scaled_distances(distances, query_weights[:, 0])
        return Neighbors(rows, distances)


class ContextIndex(NeighborIndex):
    """An index of the selected `rows` of a layout. `groups` has an entry for each of those rows.

    A query that lacks every component with a weight could skip no block. It is searched in an
    index of the same rows under the item distance, which `build_item_index` returns on first use.
    """

    _item_index_lock = Lock()  # a class attribute, so that instances can be pickled

    def __init__(
        self,
        layout: ContextLayout,
        metric: str,
        weights: ContextWeights,
        groups: np.ndarray,
        build_item_index: Callable[[], NeighborIndex],
        rows: np.ndarray | slice = slice(None),
    ) -> None:
        super().__init__(groups)
        self.layout = layout
        self._metric = metric
        self._weights = weights
        self._build_item_index = build_item_index
        self._item_index: NeighborIndex | None = None
        layout_row_count = len(layout.tree.points)
        self._layout_groups = np.full(layout_row_count, np.nan)
        self._layout_groups[rows] = groups
        self._local_indices = np.zeros(layout_row_count, np.int32)
        self._local_indices[rows] = np.arange(len(groups))

    def search(
        self, queries: Queries, k: int, soft_zero: float, *, rank: bool = False, threads: int = 1
    ) -> Neighbors:
        """Return each query's `k` nearest rows, as indices into the selected rows."""
        has_context = self._find_context_terms(queries)
        shape = len(queries.groups), k
        rows, distances = np.empty(shape, np.int32), np.empty(shape)
        if has_context.any():
            rows[has_context], distances[has_context] = self._search_blocks(
                queries.take(has_context), k, soft_zero, rank=rank, threads=threads
            )
        if (lacks_context := ~has_context).any():
            rows[lacks_context], item_distances = self._get_item_index().search(
                queries.take(lacks_context), k, soft_zero, rank=rank, threads=threads
            )
            missing_points = np.full((len(item_distances), AXIS_COUNT), np.nan)
            item_weights = compute_query_weights(missing_points, self._weights, unit=1)[:, 0]
            scaled_distances = item_weights[:, None] * item_distances
            shift_scaled_distances(scaled_distances, item_weights)
            distances[lacks_context] = scaled_distances
        return Neighbors(rows, distances)

    def iter_chunks(self, queries: Queries) -> Iterator[Queries]:
        has_context = self._find_context_terms(queries)
        if has_context.any() or not len(has_context):
            return super().iter_chunks(queries)
        return self._get_item_index().iter_chunks(queries)

    def _find_context_terms(self, queries: Queries) -> np.ndarray:
        """Return a (queries,) mask of those that have a component whose weight is above 0."""
        if not queries.context:
            return np.zeros(len(queries.groups), bool)
        return queries.context.get_known_mask()[:, np.flatnonzero(self._weights)].any(axis=1)

    def _search_blocks(
        self, queries: Queries, k: int, soft_zero: float, *, rank: bool, threads: int
    ) -> Neighbors:
        def search_chunk(chunk: Queries) -> Neighbors:
            context = self.layout.tree.encode_queries(chunk.context, len(chunk.groups))
            search = self.bind_queries(self.layout.to_cells(chunk.values), chunk.groups, context)
            neighbors = search.find_neighbors(k, soft_zero, self._weights, rank=rank)
            return neighbors._replace(rows=self._local_indices[neighbors.rows])

        return Neighbors.concatenate(self.map_chunks(search_chunk, queries, threads))

    def _get_item_index(self) -> NeighborIndex:
        with self._item_index_lock:
            if self._item_index is None:
                self._item_index = self._build_item_index()
                self._item_index.prepare()
            return self._item_index

    def bind_queries(
        self, cells: SparseRows, groups: np.ndarray, query_context: QueryContext
    ) -> ContextSearch:
        """Prepare repeated searches, whose neighbors are indices into all rows of the layout."""
        return self.layout.bind_queries(
            self._metric, self._layout_groups, cells, groups, query_context
        )

    def prepare(self) -> None:
        self.layout.get_distance_unit(self._metric)


def _compute_totals(cells: SparseRows, power: int) -> np.ndarray:
    """Return the (rows,) sums of value^power.

    They are summed in the order of a search, so Σ₀ is exactly 0 for a subset of the query.
    """
    values = cells.get_values()
    cell_rows = np.repeat(np.arange(cells.row_count), cells.sizes)
    totals = np.bincount(cell_rows, values if power == 1 else values * values, cells.row_count)
    return totals.astype(np.float64, copy=False)
