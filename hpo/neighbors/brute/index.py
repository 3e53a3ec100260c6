"""Indexes that compare every query with every training row."""

from collections.abc import Iterator
from functools import cached_property
from threading import Lock

import numpy as np

from hpo.neighbors.base import LineIndex
from hpo.neighbors.brute.byte_filter import ByteFilter, supports_rows
from hpo.neighbors.brute.lines import CountRows, Unfiltered
from hpo.neighbors.brute.scan import TILE_SIZE, scan_tiles
from hpo.neighbors.brute.shortlist import SHORTLIST_METRIC_CODES, Shortlist
from hpo.neighbors.distances import Metric
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Candidates
from hpo.neighbors.selection.pruning import PruningPlan
from hpo.neighbors.simd.alignment import allocate_aligned
from hpo.neighbors.transforms import Transform

MAX_SHORTLIST_K = 512  # for a larger k, the shortlists are so long that the scan is as fast
# The queries that share the cost of expanding the rows to dense strips. The byte filter leaves few.
_SHORTLIST_CHUNK_SIZE = 512
_BYTE_FILTER_CHUNK_SIZE = 1024
# With fewer rows, too large a fraction of them passes the byte filter.
_MIN_BYTE_FILTER_ROWS = 1 << 16
_MIN_BYTE_FILTER_ROWS_PER_NEIGHBOR = 512

type _Filter = ByteFilter | Shortlist | Unfiltered


class BruteForceIndex(LineIndex):
    """Exact search by a float64 scan of all rows.

    Args:
        train: (rows, columns) untransformed values.
        groups: (rows,) each row's group.
        transform: Applied to the training rows and to the queries.
        metric: The distance.
        sparse: Whether the values are counts: non-negative, with a `transform` that maps 0 to 0.
            The scan then visits only each query's present columns.
    """

    def __init__(
        self,
        train: np.ndarray,
        groups: np.ndarray,
        transform: Transform,
        metric: Metric,
        *,
        sparse: bool,
    ) -> None:
        super().__init__(groups, metric)
        self.train = train
        self.transform = transform
        self.sparse = sparse

    def find_nearest(
        self, queries: Queries, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        candidates = self._scan_rows(queries, PruningPlan.from_point(k, soft_zero))
        return candidates.select_nearest(soft_zero, k)

    def find_candidates(self, queries: Queries, k: int, low: float, high: float) -> Candidates:
        return self._scan_rows(queries, PruningPlan.from_range(k, low, high))

    def prepare(self) -> None:
        _ = self._tiles

    @cached_property
    def _tiles(self) -> tuple[np.ndarray, np.ndarray]:
        """The (tiles, columns + 1, TILE_SIZE) transformed values, and the (rows,) row totals."""
        row_count = len(self.train)
        column_count = self.transform(self.train[:1]).shape[1]
        tile_count = -(-row_count // TILE_SIZE)
        tiles = allocate_aligned(tile_count * (column_count + 1) * TILE_SIZE)
        tiles = tiles.reshape(-1, column_count + 1, TILE_SIZE)
        row_totals = np.empty(row_count)
        for tile, start in zip(tiles, range(0, row_count, TILE_SIZE), strict=True):
            rows = self.transform(self.train[start : start + TILE_SIZE])
            tile[:column_count, : len(rows)] = rows.T
            # NumPy reduces the first axis in order, as the scan does, so Σ₀ = total − Σ₁ is
            # exactly 0 for a row that is zero outside the query's present columns.
            totals = np.add.reduce(tile if self.metric.power == 1 else tile * tile, axis=0)
            row_totals[start : start + TILE_SIZE] = totals[: len(rows)]
        return tiles, row_totals

    def _scan_rows(self, queries: Queries, plan: PruningPlan) -> Candidates:
        values = self.transform(queries.values)
        padded_values = np.zeros((len(values), values.shape[1] + 1))
        padded_values[:, :-1] = values
        separates_zeros = self.sparse or plan.final_knots[0] < 1
        buffers = scan_tiles(
            self.metric.code,
            *self._tiles,
            self.groups,
            padded_values,
            np.cumsum(padded_values**self.metric.power, axis=1)[:, -1],  # sums in column order
            queries.values != 0 if separates_zeros else np.ones(values.shape, bool),
            np.asarray(queries.groups, np.int32),
            bool(separates_zeros and not self.sparse),
            plan,
        )
        return Candidates.from_buffers(buffers, plan.tiers)


class _ShortlistIndex(BruteForceIndex):
    """An index of counts whose direct search first filters the rows in a lower precision.

    Each filter passes the queries that it cannot resolve to the next. The scan's float64 tiles are
    built only for `find_candidates`, or if a query remains.
    """

    _tiles_lock = Lock()

    def find_nearest(
        self, queries: Queries, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        remaining = CountRows.from_counts(
            queries.values, queries.groups, self.transform, self.metric.code
        )
        unresolved = np.arange(len(queries.groups))
        rows, values = np.empty((len(unresolved), k), np.int32), np.empty((len(unresolved), k))
        for row_filter in self._select_filters(k):
            found = row_filter.find_nearest(remaining, int(k), float(soft_zero))
            rows[unresolved], values[unresolved] = found
            failed = np.flatnonzero(np.isinf(found[1][:, 0]))
            if not len(failed):
                return rows, values
            remaining, unresolved = remaining.take(failed), unresolved[failed]
        scanned = super().find_nearest(queries.take(unresolved), k, soft_zero)
        rows[unresolved], values[unresolved] = scanned
        return rows, values

    def iter_chunks(self, queries: Queries) -> Iterator[Queries]:
        is_large = len(self.train) >= _MIN_BYTE_FILTER_ROWS
        return queries.iter_chunks(_BYTE_FILTER_CHUNK_SIZE if is_large else _SHORTLIST_CHUNK_SIZE)

    def prepare(self) -> None:
        _ = self._filters

    @cached_property
    def _filters(self) -> list[_Filter]:
        """The fastest filter first."""
        train = CountRows.from_counts(self.train, self.groups, self.transform, self.metric.code)
        if len(self.train) < _MIN_BYTE_FILTER_ROWS:
            return [Shortlist(train)]
        filters: list[_Filter] = [Shortlist(train), Unfiltered(train)]
        return [ByteFilter(train), *filters] if supports_rows(train) else filters

    def _select_filters(self, k: int) -> list[_Filter]:
        is_selective = len(self.train) >= k * _MIN_BYTE_FILTER_ROWS_PER_NEIGHBOR
        return [
            other for other in self._filters if is_selective or not isinstance(other, ByteFilter)
        ]

    def _scan_rows(self, queries: Queries, plan: PruningPlan) -> Candidates:
        with self._tiles_lock:
            super().prepare()
        scan_rows = super()._scan_rows
        chunks = super().iter_chunks(queries)
        return Candidates.concatenate([scan_rows(chunk, plan) for chunk in chunks])


def create_count_index(
    train: np.ndarray, groups: np.ndarray, transform: Transform, metric: Metric, k: int
) -> BruteForceIndex:
    """Return the faster index of dense (users, items) counts for about `k` neighbors.

    The choice affects only the speed: both indexes return the same bits.
    """
    use_shortlist = k <= MAX_SHORTLIST_K and metric.code in SHORTLIST_METRIC_CODES
    index_class = _ShortlistIndex if use_shortlist else BruteForceIndex
    return index_class(train, groups, transform, metric, sparse=True)
