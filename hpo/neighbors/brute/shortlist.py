"""A float32 filter that leaves only a few more than k rows per query for the float64 arithmetic.

It speeds up the direct search of counts at one soft zero s. Let X and Y be the totals of the query
and of the row. Over the query's present columns, let `pair` and `row` be the sums of min(x, y) and
y, or of xy and y² for a metric of power 2. With D = (1 − s)·row + s·Y, each metric orders the rows
as this float32 *key* does:

    Manhattan, Euclidean    5X + D − 2·pair     (the line's value plus 4X)
    Bray-Curtis             (X + D) / pair
    cosine                  D / pair²

The 4X prevents cancellation, so every key is within 3 · (present columns + 8) units in the last
place of its exact value. A row whose key exceeds the k-th by more than twice that cannot be a
neighbor. The remaining rows get the same lines as in `scan`, bit for bit.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpo.neighbors.brute.lines import CountRows, RowLines
from hpo.neighbors.distances import BRAY_CURTIS, COSINE, EUCLIDEAN, MANHATTAN
from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.selection.k_smallest import find_kth_key
from hpo.neighbors.selection.keys import PADDING_KEY, allocate_key_buffer, to_int32
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned
from hpo.neighbors.simd.intrinsics import mask_less_equal
from hpo.neighbors.simd.vector import Vector
from hpo.neighbors.sparse_rows import SparseRows

SHORTLIST_METRIC_CODES = (MANHATTAN, EUCLIDEAN, COSINE, BRAY_CURTIS)  # those that have a key

_STRIP_SIZE = 2 * LANE_COUNT  # rows expanded to a dense *strip* at once, which fits the L1 cache
_BATCH_SIZE = 64  # queries whose keys are all computed before any of their rows is appended
_MAX_OVERLAP_KEY = 2.0**100  # of a pair that shares a column
_DISJOINT_KEY = 2.0**120  # of a pair that shares none
_MAX_LIMIT = int(np.float32(_DISJOINT_KEY).view(np.int32)) - 1
_TIE_CAPACITY = 512  # the rows that a shortlist can hold in addition to 4k
_count_trailing_zeros: Any = trailing_zeros  # its own annotation includes Numba's typing context


class _Shortlists(NamedTuple):
    """Each query's shortlist so far."""

    keys: np.ndarray  # (queries, capacity): the bits of float32 keys
    rows: np.ndarray  # (queries, capacity)
    counts: np.ndarray  # (queries,)
    prune_thresholds: np.ndarray  # (queries,): the count at which it is next pruned
    limits: np.ndarray  # (queries,): the largest key that it accepts, or −1 after an overflow


class _StripMatches(NamedTuple):
    """A batch of queries compared with one strip. A query's *slot* is its index in the batch."""

    keys: np.ndarray  # (_BATCH_SIZE, _STRIP_SIZE)
    masks: np.ndarray  # (_BATCH_SIZE,): a bit for each row within the query's limit
    pending_slots: np.ndarray  # (_BATCH_SIZE,): the slots whose mask is not 0


class _SparseQueries(NamedTuple):
    cells: SparseRows  # a cell for each present column, even if its transformed value is 0
    float32_values: np.ndarray  # (cells,)
    totals: np.ndarray  # (queries,)
    groups: np.ndarray  # (queries,)
    order: np.ndarray  # (queries,) by number of cells, which helps the CPU's branch prediction


class Shortlist:
    """The filter of `train`, whose metric is among SHORTLIST_METRIC_CODES."""

    def __init__(self, train: CountRows) -> None:
        self._train = train
        self._fits_float32 = train.fits_float32()

    def find_nearest(
        self, queries: CountRows, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (queries, k) rows, ascending, and the values of the `k` lowest lines.

        The values of a query without a shortlist are infinite. The caller must then use the scan.
        """
        rows, counts = self.list_rows(queries, k, soft_zero)
        return RowLines(self._train, queries, rows).select_nearest(counts, k, soft_zero)

    def list_rows(
        self, queries: CountRows, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the padded shortlists of `queries`, and their (queries,) lengths.

        A query gets no row if any value is outside the safe range of float32, or if too many rows
        tie with its k-th.
        """
        cells = queries.cells
        if not (self._fits_float32 and queries.fits_float32()):
            return np.empty((cells.row_count, 0), np.int32), np.zeros(cells.row_count, np.int64)
        sparse_queries = _SparseQueries(
            cells,
            cells.values.astype(np.float32),
            queries.totals,
            queries.groups,
            np.argsort(cells.sizes),
        )
        rows, counts = _find_shortlists(self._train, sparse_queries, k, soft_zero)
        return rows[:, : counts.max(initial=0)].copy(), counts


@jit_cached
def _find_shortlists(
    train: CountRows, queries: _SparseQueries, k: int, soft_zero: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields `rows` and `counts` of the final `_Shortlists`."""
    query_count = len(queries.groups)
    capacity = 4 * k + _TIE_CAPACITY + _STRIP_SIZE
    shortlists = _Shortlists(
        np.empty((query_count, capacity), np.int32),
        np.empty((query_count, capacity), np.int32),
        np.empty(query_count, np.int64),
        np.empty(query_count, np.int64),
        np.empty(query_count, np.int32),
    )
    for query in range(query_count):
        shortlists.counts[query] = 0
        shortlists.prune_thresholds[query] = 2 * k
        shortlists.limits[query] = PADDING_KEY
    strip = allocate_aligned((train.column_count + 1) * _STRIP_SIZE // 2).view(np.float32)
    keys = allocate_aligned(_BATCH_SIZE * _STRIP_SIZE // 2).view(np.int32)
    matches = _StripMatches(
        keys.reshape(-1, _STRIP_SIZE),
        np.empty(_BATCH_SIZE, np.uint64),
        np.empty(_BATCH_SIZE, np.uint32),
    )
    scratch = strip.reshape(-1, _STRIP_SIZE), matches, allocate_key_buffer(capacity)
    _fill_shortlists(train, queries, k, soft_zero, scratch, shortlists)
    return shortlists.rows, shortlists.counts


@jit_internal
def _fill_shortlists(
    train_rows: CountRows,
    queries: _SparseQueries,
    k: int,
    soft_zero: float,
    scratch: tuple[np.ndarray, _StripMatches, np.ndarray],
    shortlists: _Shortlists,
) -> None:
    """Compare the queries with each strip in turn.

    The strip is (columns + 1, _STRIP_SIZE) float32. Its extra column holds s·Y.
    """
    strip, matches, key_buffer = scratch
    train, row_totals, row_groups, _, metric_code = train_rows
    for first_row in range(0, len(row_totals) if len(queries.order) else 0, _STRIP_SIZE):
        strip_size = min(_STRIP_SIZE, len(row_totals) - first_row)
        for i in range(strip_size):
            strip[-1, i] = soft_zero * row_totals[first_row + i]
            for cell in range(train.starts[first_row + i], train.starts[first_row + i + 1]):
                strip[train.columns[cell], i] = train.values[cell]
        valid_mask = ~np.uint64(0) >> np.uint64(_STRIP_SIZE - strip_size)

        for batch_start in range(0, len(queries.order), _BATCH_SIZE):
            batch = queries.order[batch_start : batch_start + _BATCH_SIZE]
            pending_count = np.uint64(0)
            for slot in range(len(batch)):
                query = np.uint64(batch[slot])
                _write_strip_keys(metric_code, strip, queries, query, soft_zero, matches.keys[slot])
                low = mask_less_equal(matches.keys, slot, 0, shortlists.limits[query])
                high = mask_less_equal(matches.keys, slot, LANE_COUNT, shortlists.limits[query])
                mask = np.uint64(low | high << LANE_COUNT) & valid_mask
                matches.masks[slot] = mask
                matches.pending_slots[pending_count] = slot
                pending_count += np.uint64(mask != 0)
            _append_matches(
                matches,
                pending_count,
                batch,
                np.uint64(first_row),
                row_groups,
                queries.groups,
                shortlists,
            )
            for slot in range(len(batch)):
                query = np.uint64(batch[slot])
                if shortlists.counts[query] >= shortlists.prune_thresholds[query]:
                    _prune_shortlist(shortlists, queries, query, k, key_buffer)

        for i in range(strip_size):
            for cell in range(train.starts[first_row + i], train.starts[first_row + i + 1]):
                strip[train.columns[cell], i] = 0

    for i in range(len(shortlists.counts)):
        if shortlists.counts[i] > k:
            _prune_shortlist(shortlists, queries, np.uint64(i), k, key_buffer)


@jit_inline
def _append_matches(
    matches: _StripMatches,
    pending_count: np.uint64,
    batch: np.ndarray,
    first_row: np.uint64,
    row_groups: np.ndarray,
    query_groups: np.ndarray,
    shortlists: _Shortlists,
) -> None:
    """Append the rows that the masks mark to the shortlists, except those of the query's group.

    The pending queries append one row each per round, so no branch depends on a mask's bit count.
    """
    while pending_count:
        round_size = pending_count
        pending_count = np.uint64(0)
        for i in range(round_size):
            slot = matches.pending_slots[i]
            query = np.uint64(batch[slot])
            mask = matches.masks[slot]
            lane = _count_trailing_zeros(mask)
            count = np.uint64(shortlists.counts[query])
            row = first_row + lane
            shortlists.keys[query, count] = matches.keys[slot, lane]
            shortlists.rows[query, count] = row
            shortlists.counts[query] = count + np.uint64(row_groups[row] != query_groups[query])
            mask &= mask - np.uint64(1)
            matches.masks[slot] = mask
            matches.pending_slots[pending_count] = slot
            pending_count += np.uint64(mask != 0)


@jit_inline
def _write_strip_keys(
    metric_code: int,
    strip: np.ndarray,
    queries: _SparseQueries,
    query: np.uint64,
    soft_zero: float,
    keys: np.ndarray,
) -> None:
    """Write the (_STRIP_SIZE,) `keys` of one query.

    It sums one vector of rows at a time, whose two running sums fill half of AVX2's registers.
    """
    cells = range(queries.cells.starts[query], queries.cells.starts[query + np.uint64(1)])
    complement = np.float32(1 - soft_zero)
    for lane in range(0, _STRIP_SIZE, LANE_COUNT):
        pair_sums = row_sums = vector.to_float32(vector.broadcast(0.0))
        soft_totals = vector.load(strip, (len(strip) - 1) * _STRIP_SIZE + lane)
        # For `in`, Numba would emit a function call.
        if metric_code == MANHATTAN or metric_code == BRAY_CURTIS:  # noqa: SIM109
            for cell in cells:
                y = vector.load(strip, queries.cells.columns[cell] * _STRIP_SIZE + lane)
                pair_sums += vector.minimum_non_negative(y, queries.float32_values[cell])
                soft_totals = vector.multiply_add(y, complement, soft_totals)
        else:
            for cell in cells:
                y = vector.load(strip, queries.cells.columns[cell] * _STRIP_SIZE + lane)
                pair_sums = vector.multiply_add(y, queries.float32_values[cell], pair_sums)
                row_sums = vector.multiply_add(y, y, row_sums)
            soft_totals = vector.multiply_add(row_sums, complement, soft_totals)
        lane_keys = _compute_keys(metric_code, queries.totals[query], soft_totals, pair_sums)
        vector.store(keys, lane, lane_keys)


@jit_inline
def _compute_keys(
    metric_code: int, query_total: float, soft_totals: Vector, pair_sums: Vector
) -> Vector:
    """Return the keys of the module docstring, in which `soft_totals` is D."""
    if metric_code == MANHATTAN or metric_code == EUCLIDEAN:  # noqa: SIM109
        return soft_totals + 5 * query_total - (pair_sums + pair_sums)
    if metric_code == COSINE:
        ratios = soft_totals / (pair_sums * pair_sums)
    else:
        ratios = (soft_totals + query_total) / pair_sums
    return vector.where(pair_sums > 0, vector.minimum(ratios, _MAX_OVERLAP_KEY), _DISJOINT_KEY)


@jit_inline
def _prune_shortlist(
    shortlists: _Shortlists,
    queries: _SparseQueries,
    query: np.uint64,
    k: int,
    key_buffer: np.ndarray,
) -> None:
    """Drop the rows beyond the k-th key plus the error margin, or all rows if too many remain."""
    keys = shortlists.keys[query]
    rows = shortlists.rows[query]
    count = shortlists.counts[query]
    for i in range(count):
        key_buffer[i] = keys[i]
    starts = queries.cells.starts
    present_count = np.int64(starts[query + np.uint64(1)] - starts[query])
    limit = find_kth_key(key_buffer, count, k, to_int32(k >> 4)) + 8 * (present_count + 8)
    kept_count = np.uint64(0)
    for i in range(count):
        key = keys[i]
        keys[kept_count], rows[kept_count] = key, rows[i]
        kept_count += np.uint64(key <= limit)
    # Disjoint rows all have the same line, so later ones lose to the k rows already held.
    shortlists.limits[query] = min(limit, _MAX_LIMIT)
    shortlists.counts[query] = kept_count
    shortlists.prune_thresholds[query] = 2 * np.int64(kept_count)
    if shortlists.prune_thresholds[query] > len(keys) - _STRIP_SIZE:
        shortlists.counts[query] = 0
        shortlists.limits[query] = -1
