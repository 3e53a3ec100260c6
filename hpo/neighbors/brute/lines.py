"""The float64 lines of the few rows that a filter leaves, with the same bits as in `scan`."""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.compiled_distances import (
    COLUMNS_PER_PASS,
    compute_terms,
    convert_sums_to_lines,
    sum_terms,
)
from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.selection.top_k import select_lowest_lines
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned
from hpo.neighbors.simd.intrinsics import prefetch
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.transforms import Transform

_CELLS_PER_BLOCK = 1 << 15
_PREFETCH_DISTANCE = 8  # rows
_MAX_UNFILTERED_QUERIES = 32  # they take about as long as building the scan's tiles
_MIN_SAFE_VALUE = 1e-7
_MAX_SAFE_VALUE = 1e7


class CountRows(NamedTuple):
    """Training rows or queries, transformed and prepared for one metric."""

    cells: SparseRows  # a cell for each nonzero count, even if its transformed value is 0
    totals: np.ndarray  # (rows,) the sums of value^power, in column order
    groups: np.ndarray  # (rows,) int32
    column_count: int
    metric_code: int

    @classmethod
    def from_counts(
        cls, counts: np.ndarray, groups: np.ndarray, transform: Transform, metric_code: int
    ) -> CountRows:
        """Convert dense (rows, columns) `counts`."""
        cells = _extract_present_cells(counts, transform)
        totals = _compute_totals(metric_code, cells)
        return cls(cells, totals, np.array(groups, np.int32), counts.shape[1], metric_code)

    def fits_float32(self) -> bool:
        """Return whether products of the values neither overflow nor underflow in float32."""
        values = self.cells.values
        is_safe = (values == 0) | ((values > _MIN_SAFE_VALUE) & (values < _MAX_SAFE_VALUE))
        return bool(is_safe.all())

    def take(self, selection: slice | np.ndarray) -> CountRows:
        return self._replace(
            cells=self.cells.take(selection),
            totals=self.totals[selection],
            groups=self.groups[selection],
        )


class _Lines(NamedTuple):
    rows: np.ndarray  # (queries, capacity)
    intercepts: np.ndarray  # (queries, capacity)
    slopes: np.ndarray  # (queries, capacity)
    counts: np.ndarray  # (queries,): the lines computed so far


class _GatherBuffers(NamedTuple):
    """Scratch space to gather one query's present columns from LANE_COUNT sparse rows.

    The present columns get the *compact columns* 1, 2, ..., and all others are written to 0.
    """

    compact_columns: np.ndarray  # (columns,): the compact column of each original one
    column_range: np.ndarray  # 0, 1, 2, ...
    x: np.ndarray  # (compact columns,): the query's values
    tile: np.ndarray  # (compact columns, LANE_COUNT): the rows' values
    pair_sums: np.ndarray  # (LANE_COUNT,)
    row_sums: np.ndarray  # (LANE_COUNT,)
    row_totals: np.ndarray  # (LANE_COUNT,)


class RowLines:
    """The lines from each query to a prefix of its int32 (queries, capacity) `rows`."""

    def __init__(self, train: CountRows, queries: CountRows, rows: np.ndarray) -> None:
        self._train = train
        self._queries = queries
        intercepts, slopes = np.empty((2, *rows.shape))
        self._lines = _Lines(rows, intercepts, slopes, np.zeros(len(rows), np.int64))
        padded_count = train.column_count + COLUMNS_PER_PASS
        self._buffers = _GatherBuffers(
            np.zeros(padded_count, np.uint32),
            np.arange(padded_count),
            np.empty(padded_count),
            allocate_aligned(padded_count * LANE_COUNT).reshape(-1, LANE_COUNT),
            *np.empty((3, LANE_COUNT)),
        )

    def select_nearest(
        self, counts: np.ndarray, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (queries, k) rows and values of the lowest of the first `counts` lines.

        Lines of earlier calls are reused, so their rows must not have changed. A query with fewer
        than `k` lines is padded with infinite values.
        """
        _extend_lines(self._train, self._queries, counts, self._buffers, self._lines)
        rows, intercepts, slopes, _ = self._lines
        starts = np.arange(len(rows)) * rows.shape[1]
        return select_lowest_lines(
            intercepts.ravel(), slopes.ravel(), rows.ravel(), starts, counts, soft_zero, k
        )


class Unfiltered:
    """Keeps every row, for the first few queries that no filter resolves.

    That is slower for each query than the scan, whose dense copy of `train` it makes unnecessary.
    """

    def __init__(self, train: CountRows) -> None:
        self._train = train
        self._query_count = 0

    def find_nearest(
        self, queries: CountRows, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (queries, k) rows and values, which are infinite once queries are too many."""
        shape = len(queries.groups), k
        rows, values = np.zeros(shape, np.int32), np.full(shape, np.inf)
        self._query_count += len(rows)
        if self._query_count > _MAX_UNFILTERED_QUERIES:
            return rows, values
        for index, group in enumerate(queries.groups):
            eligible = np.flatnonzero(self._train.groups != group).astype(np.int32)
            lines = RowLines(self._train, queries.take(np.array([index])), eligible[None])
            rows[index], values[index] = lines.select_nearest(
                np.array([len(eligible)]), k, soft_zero
            )
        return rows, values


def _extract_present_cells(counts: np.ndarray, transform: Transform) -> SparseRows:
    is_present = counts != 0
    starts = np.append(0, np.cumsum(np.count_nonzero(is_present, axis=1)))
    columns = np.empty(starts[-1], np.uint32)
    values = np.empty(starts[-1])
    block_size = max(1, _CELLS_PER_BLOCK // counts.shape[1])
    for first_row in range(0, len(counts), block_size):
        block = slice(first_row, min(first_row + block_size, len(counts)))
        cells = slice(starts[block.start], starts[block.stop])
        columns[cells], values[cells] = _compress_rows(transform(counts[block]), is_present[block])
    return SparseRows.from_arrays(starts, columns, values)


@jit_cached
def _compress_rows(values: np.ndarray, is_present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the column and the value of each present entry of a 2-D array, in row-major order."""
    out_columns = np.empty(values.size + 1, np.uint32)
    out_values = np.empty(values.size + 1)
    count = np.uint64(0)
    for row in range(len(values)):
        for column in range(values.shape[1]):
            out_columns[count], out_values[count] = column, values[row, column]
            count += np.uint64(is_present[row, column])
    return out_columns[:count], out_values[:count]


@jit_cached
def _compute_totals(metric_code: int, rows: SparseRows) -> np.ndarray:
    totals = np.empty(len(rows.starts) - 1)
    for row in range(len(totals)):
        total = 0.0
        for cell in range(rows.starts[row], rows.starts[row + 1]):
            total += compute_terms(metric_code, rows.values[cell], rows.values[cell])[1]
        totals[row] = total
    return totals


@jit_cached
def _extend_lines(
    train: CountRows, queries: CountRows, counts: np.ndarray, buffers: _GatherBuffers, lines: _Lines
) -> None:
    for query in range(len(counts)):
        start, end = lines.counts[query], counts[query]
        if start < end:
            intercepts, slopes = lines.intercepts[query, start:], lines.slopes[query, start:]
            rows = lines.rows[query, start:end]
            _write_query_lines(train, queries, query, rows, buffers, intercepts, slopes)
            lines.counts[query] = end


@jit_inline
def _prefetch_cells(cells: SparseRows, row: int) -> None:
    """Prefetch all cells of a short row, and both ends of a long one."""
    first, last = np.int64(cells.starts[row]), np.int64(cells.starts[row + 1]) - 1
    prefetch(cells.columns, first)
    prefetch(cells.columns, last)
    prefetch(cells.values, first)
    prefetch(cells.values, first + 8)
    prefetch(cells.values, last - 8)
    prefetch(cells.values, last)


@jit_internal
def _write_query_lines(
    train: CountRows,
    queries: CountRows,
    query: int,
    rows: np.ndarray,
    buffers: _GatherBuffers,
    intercepts: np.ndarray,
    slopes: np.ndarray,
) -> None:
    compact_columns, column_range, x, tile, pair_sums, row_sums, tile_totals = buffers
    starts, columns, values = train.cells
    cells = queries.cells
    first_cell = np.int64(cells.starts[query])
    present_count = np.int64(cells.starts[query + 1] - cells.starts[query])
    padded_count = -(-present_count // COLUMNS_PER_PASS) * COLUMNS_PER_PASS
    for j in range(present_count):
        compact_columns[cells.columns[first_cell + j]] = j + 1
        x[j + 1] = cells.values[first_cell + j]
    for j in range(present_count, padded_count):
        x[j + 1] = 0
    for row in rows:
        prefetch(starts, row)
        prefetch(train.totals, row)
    for row in rows[:_PREFETCH_DISTANCE]:
        _prefetch_cells(train.cells, row)

    for tile_start in range(0, len(rows), LANE_COUNT):
        tile_size = min(LANE_COUNT, len(rows) - tile_start)
        for j in range(padded_count):
            vector.store(tile, (j + 1) * LANE_COUNT, vector.broadcast(0.0))
        for i in range(tile_size):
            _prefetch_cells(
                train.cells, rows[min(tile_start + i + _PREFETCH_DISTANCE, len(rows) - 1)]
            )
            row = np.uint64(rows[tile_start + i])
            tile_totals[i] = train.totals[row]
            for cell in range(starts[row], starts[row + np.uint64(1)]):
                tile[compact_columns[columns[cell]], np.uint64(i)] = values[cell]
        present_columns = column_range[1 : padded_count + 1]
        sum_terms(train.metric_code, x, tile, present_columns, pair_sums, row_sums)
        convert_sums_to_lines(
            train.metric_code, queries.totals[query], tile_totals[:tile_size], pair_sums, row_sums
        )
        for i in range(tile_size):
            intercepts[tile_start + i], slopes[tile_start + i] = pair_sums[i], row_sums[i]

    for j in range(present_count):
        compact_columns[cells.columns[first_cell + j]] = 0
