"""A uint8 filter for many rows of counts, which bounds the lines from below.

Let X and Y be the totals of the query and of the row, and s the soft zero. Over the query's present
columns, the row's *deficit* is d = Σ max(x − y, 0), and its *excess* is e = Σ max(y − x, 0). With
P = X − d and D = (1 − s)·(P + e) + s·Y, the line's value is:

    Manhattan, Euclidean    X + D − 2P
    Bray-Curtis             (X + D) / 2P − 1
    cosine                  X·D / P² − 1

The metrics of power 2 require that all values are 1. A *level* is a value in multiples of the
filter's *unit*, as uint8.

The filter computes one byte per row: the *mismatch* d + w·e for a constant w, rounded down. Each
formula rises with d, e and Y, and for a given mismatch it is lowest where d or e is 0. That gives a
lower bound. The rows are sorted by Y, so a threshold on the bound is one limit per tile of rows.

1. A sample of the tiles gives each query a threshold, which a few times k bounds are within.
2. One pass over all tiles lists the rows of those bounds.
3. The lines of the lowest bounds give a k-th value. The other lines are computed only if their
   bounds are within it. If it exceeds the threshold, the list may lack a neighbor, and is rejected.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hpo.neighbors.brute.lines import CountRows, RowLines
from hpo.neighbors.distances import BRAY_CURTIS, COSINE, MANHATTAN
from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.selection.k_smallest import find_kth_key
from hpo.neighbors.selection.keys import allocate_key_buffer, to_int32
from hpo.neighbors.simd import uint8
from hpo.neighbors.simd.alignment import allocate_aligned
from hpo.neighbors.simd.intrinsics import prefetch
from hpo.neighbors.simd.uint8 import MASK_SIZE, MINIMUM_COUNT, SUM_COUNT

_TILE_SIZE = SUM_COUNT
_BATCH_SIZE = 128  # queries that share one pass over the tiles
_MAX_LEVEL = 255
_LEVELS_PER_MEDIAN_TOTAL = 256  # a neighbor's mismatch is a fraction of the query's total
_MAX_LEVELS_PER_QUERY = 640  # beyond this total, the mismatches of its neighbors saturate
_SAMPLE_STEP = 12  # tiles per sampled tile
# Multiples of k. A list's length is the expected one, before a margin for the sampling error.
_LIST_LENGTH = 3.5
_BINARY_LIST_LENGTH = 1.5  # the mismatches have no rounding error
_FIRST_LINE_COUNT = 1.15
_CAPACITY_FACTOR = 4  # a list's capacity over its expected length, for ties
_MAX_FAILING_FRACTION = 1 / 2  # of the queries so far; beyond it, the filter only costs time
_MARGIN = 1e-6  # relative; above the rounding errors of a line and of a bound, which is float32
_MAX_BOUND = 2.0**100  # fits float32, and is below the value of disjoint rows
_TILES_PER_LIMIT = 8  # consecutive tiles that share a limit on the mismatches
_CACHE_LINE_SIZE = 64
_MAX_PREFETCH_SIZE = 1024  # bytes of the next tile per query
_count_trailing_zeros: Any = trailing_zeros  # its own annotation includes Numba's typing context


class _Tiles(NamedTuple):
    """The training rows by ascending total. A row's *position* is its index in that order."""

    levels: np.ndarray  # (tiles, columns, _TILE_SIZE) uint8: the values in units, rounded up
    min_totals: np.ndarray  # (tiles,)
    rows: np.ndarray  # (positions,) int32
    groups: np.ndarray  # (positions,)


class _Formula(NamedTuple):
    """The constants of the bound."""

    metric_code: int
    soft_zero: float
    unit: float  # the value of the level 1
    excess_weight: int  # 256·w


class _Batch(NamedTuple):
    """Queries that are searched together."""

    queries: CountRows
    formula: _Formula
    ranges: np.ndarray  # (cells, 2) uint8: the levels outside which a row certainly differs


class _Lists(NamedTuple):
    """The rows whose bounds are within each query's threshold."""

    thresholds: np.ndarray  # (queries,), or −1 after an overflow
    ends: np.ndarray  # (queries,): the lowest mismatch that exceeds it in the current tile
    rows: np.ndarray  # (queries, capacity) int32
    bounds: np.ndarray  # (queries, capacity) float32
    counts: np.ndarray  # (queries,)


class _Matches(NamedTuple):
    """A batch compared with one tile. Only a query with a row below its `ends` takes a *slot*."""

    mismatches: np.ndarray  # (slots · _TILE_SIZE,) uint8
    queries: np.ndarray  # (slots,)
    masks: np.ndarray  # (masks,) none of which is 0: a bit for each of MASK_SIZE mismatches
    mask_starts: np.ndarray  # (masks,): the index of the first of them


def supports_rows(rows: CountRows) -> bool:
    """Return whether the formulas hold for the metric and the values of `rows`."""
    has_formula = rows.metric_code in (MANHATTAN, BRAY_CURTIS) or _is_binary(rows)
    return has_formula and rows.fits_float32()


class ByteFilter:
    """The filter of `train`, which must satisfy `supports_rows`."""

    def __init__(self, train: CountRows) -> None:
        self._train = train
        self._is_binary = _is_binary(train)
        order = np.argsort(train.totals).astype(np.int32)
        median_total = float(train.totals[order[len(order) // 2]]) or 1.0
        self._unit = 1.0 if self._is_binary else median_total / _LEVELS_PER_MEDIAN_TOTAL
        min_totals = train.totals[order[::_TILE_SIZE]]
        levels = _allocate_bytes(len(min_totals), train.column_count, _TILE_SIZE)
        self._tiles = _Tiles(levels, min_totals, order, train.groups[order])
        _write_levels(train, np.argsort(order), self._unit, self._tiles)

    def find_nearest(
        self, queries: CountRows, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (queries, k) rows, ascending, and the values of the `k` lowest lines.

        The values are infinite for a query whose list overflows or is rejected.
        """
        query_count = len(queries.groups)
        rows, values = np.zeros((query_count, k), np.int32), np.full((query_count, k), np.inf)
        if not supports_rows(queries):
            return rows, values
        searched = np.flatnonzero(queries.totals <= _MAX_LEVELS_PER_QUERY * self._unit)
        by_size = searched[np.argsort(queries.cells.sizes[searched])]  # for branch prediction
        for start in range(0, len(by_size), _BATCH_SIZE):
            if np.isinf(values[by_size[:start], 0]).sum() > _MAX_FAILING_FRACTION * start:
                break
            selection = by_size[start : start + _BATCH_SIZE]
            batch = self._make_batch(queries.take(selection), soft_zero)
            rows[selection], values[selection] = self._search_batch(batch, k)
        order = np.argsort(rows, axis=1)  # the order of the scan, on which sums of votes depend
        return np.take_along_axis(rows, order, 1), np.take_along_axis(values, order, 1)

    def _make_batch(self, queries: CountRows, soft_zero: float) -> _Batch:
        # Any w is correct. The bound is tightest if w is the ratio of the costs of e and of d,
        # which is taken at a value of 0.5 for Bray-Curtis.
        deficit_cost = (2 if queries.metric_code == BRAY_CURTIS else 1) + soft_zero
        weight = 0 if self._is_binary else int(256 * (1 - soft_zero) / deficit_cost)
        levels = queries.cells.values / self._unit
        return _Batch(
            queries,
            _Formula(queries.metric_code, soft_zero, self._unit, weight),
            # A row's level exceeds its value by up to 1.
            np.minimum(np.column_stack([levels, np.ceil(levels) + 1]), _MAX_LEVEL).astype(np.uint8),
        )

    def _search_batch(self, batch: _Batch, k: int) -> tuple[np.ndarray, np.ndarray]:
        lists, soft_zero = self._list_rows(batch, k), batch.formula.soft_zero
        lines = RowLines(self._train, batch.queries, lists.rows)
        counts = np.zeros_like(lists.counts)
        first_limits = _find_kth_bounds(lists.bounds, lists.counts, int(k * _FIRST_LINE_COUNT))
        counts = _partition_lists(lists, counts, first_limits)
        _, values = lines.select_nearest(counts, k, soft_zero)
        counts = _partition_lists(lists, counts, values.max(axis=1) * (1 + _MARGIN))
        rows, values = lines.select_nearest(counts, k, soft_zero)
        kth_values = values.max(axis=1)
        values[np.isinf(kth_values) | (kth_values * (1 + _MARGIN) > lists.thresholds)] = np.inf
        return rows, values

    def _list_rows(self, batch: _Batch, k: int) -> _Lists:
        query_count = len(batch.queries.groups)
        list_length = k * (_BINARY_LIST_LENGTH if self._is_binary else _LIST_LENGTH)
        expected_rank = list_length / _SAMPLE_STEP
        rank = int(expected_rank + 2 * expected_rank**0.5) + 3
        sample = _sample_bounds(self._tiles, batch)
        thresholds = _find_kth_bounds(sample, np.full(query_count, sample.shape[1]), rank)
        shape = query_count, _CAPACITY_FACTOR * _SAMPLE_STEP * rank
        lists = _Lists(
            thresholds * (1 + 4 * _MARGIN),
            np.full(query_count, _MAX_LEVEL + 1),
            np.empty(shape, np.int32),
            np.empty(shape, np.float32),
            np.zeros(query_count, np.int64),
        )
        _fill_lists(self._tiles, batch, lists)
        lists.counts[lists.thresholds < 0] = 0
        return lists


def _is_binary(rows: CountRows) -> bool:
    return bool((rows.cells.values == 1).all())


def _allocate_bytes(*shape: int) -> np.ndarray:
    return allocate_aligned(int(np.prod(shape)) // 8).view(np.uint8).reshape(shape)


@jit_cached
def _write_levels(train: CountRows, positions: np.ndarray, unit: float, tiles: _Tiles) -> None:
    starts, columns, values = train.cells
    for row in range(len(positions)):
        tile, lane = divmod(positions[row], _TILE_SIZE)
        for cell in range(starts[row], starts[row + 1]):
            level = min(np.ceil(values[cell] / unit), _MAX_LEVEL)
            tiles.levels[tile, columns[cell], lane] = np.uint8(level)


@jit_inline
def _compare_query(
    tile: np.ndarray, batch: _Batch, query: int, out: np.ndarray, limit: int
) -> tuple[np.uint64, ...]:
    """Write the mismatches to `out`, and return the masks of those up to `limit`."""
    cells, weight = batch.queries.cells, batch.formula.excess_weight
    start = cells.starts[query]
    columns = cells.columns[start : cells.starts[query + 1]]
    return uint8.write_mismatches(tile, columns, batch.ranges[start:], weight, out, limit)


@jit_inline
def _compute_value(
    formula: _Formula, query_total: float, row_total: float, deficit: float, excess: float
) -> float:
    """Return the line's value, with P raised by more than any cancellation can lower it."""
    overlap = max(query_total * (1 + 1e-12) - deficit, 1e-150)
    soft_total = (1 - formula.soft_zero) * (overlap + excess) + formula.soft_zero * row_total
    if formula.metric_code == BRAY_CURTIS:
        return (query_total + soft_total) / (2 * overlap) - 1
    if formula.metric_code == COSINE:
        return query_total * soft_total / (overlap * overlap) - 1
    return query_total + soft_total - 2 * overlap


@jit_inline
def _compute_bound(formula: _Formula, query_total: float, row_total: float, mismatch: int) -> float:
    """Return the lowest value of a row with this `mismatch` and a total of at least `row_total`."""
    deficit = mismatch * formula.unit
    bound = _compute_value(formula, query_total, row_total, deficit, 0.0)
    if formula.excess_weight:
        excess = deficit * (256 / formula.excess_weight)
        bound = min(bound, _compute_value(formula, query_total, row_total, 0.0, excess))
    return min(bound, _MAX_BOUND) if bound > 0 else 0.0


@jit_cached
def _sample_bounds(tiles: _Tiles, batch: _Batch) -> np.ndarray:
    """Return float32 (queries, subsets) lowest bounds, of disjoint subsets of the sampled tiles."""
    queries = batch.queries
    sampled_tiles = range(_SAMPLE_STEP // 2, len(tiles.levels), _SAMPLE_STEP)
    bounds = np.empty((len(queries.totals), len(sampled_tiles) * MINIMUM_COUNT), np.float32)
    buffer = np.empty(_TILE_SIZE, np.uint8)
    for index, tile in enumerate(sampled_tiles):
        _sample_tile(tiles, tile, batch, buffer, bounds[:, index * MINIMUM_COUNT :])
    return bounds


@jit_internal
def _sample_tile(
    tiles: _Tiles, tile: int, batch: _Batch, buffer: np.ndarray, bounds: np.ndarray
) -> None:
    row_total = tiles.min_totals[tile]
    for query, query_total in enumerate(batch.queries.totals):
        _compare_query(tiles.levels[tile], batch, query, buffer, 0)
        uint8.fold_minima(buffer)
        for i in range(MINIMUM_COUNT):
            bounds[query, i] = _compute_bound(batch.formula, query_total, row_total, buffer[i])


@jit_cached
def _find_kth_bounds(bounds: np.ndarray, counts: np.ndarray, k: int) -> np.ndarray:
    """Return the k-th lowest of each query's first `counts` `bounds`, or else the highest."""
    kth_bounds = np.empty(len(counts))
    keys = allocate_key_buffer(bounds.shape[1])
    key_values = keys.view(np.float32)
    for query in range(len(counts)):
        for i in range(counts[query]):
            key_values[i] = bounds[query, i]
        keys[0] = find_kth_key(keys, counts[query], k, to_int32(k >> 4))
        kth_bounds[query] = key_values[0]
    return kth_bounds


@jit_cached
def _fill_lists(tiles: _Tiles, batch: _Batch, lists: _Lists) -> None:
    query_count = len(lists.counts)
    matches = _Matches(
        allocate_aligned(query_count * _TILE_SIZE // 8).view(np.uint8),
        np.empty(query_count, np.uint64),
        np.empty(query_count * _TILE_SIZE // MASK_SIZE, np.uint64),
        np.empty(query_count * _TILE_SIZE // MASK_SIZE, np.uint64),
    )
    for tile in range(len(tiles.levels)):
        if tile % _TILES_PER_LIMIT == 0:
            _lower_ends(batch, tiles.min_totals[tile], lists)
        mask_count = _match_tile(tiles.levels, tile, batch, lists.ends, matches)
        _append_matches(tiles, tile, batch, matches, mask_count, lists)


@jit_internal
def _lower_ends(batch: _Batch, row_total: float, lists: _Lists) -> None:
    """Update `lists.ends` for the rows whose totals are at least `row_total`."""
    for query, total in enumerate(batch.queries.totals):
        end, threshold = lists.ends[query], lists.thresholds[query]
        while end and _compute_bound(batch.formula, total, row_total, end - 1) > threshold:
            end -= 1
        lists.ends[query] = end


@jit_internal
def _match_tile(
    levels: np.ndarray, tile: int, batch: _Batch, ends: np.ndarray, matches: _Matches
) -> int:
    """Fill `matches` without a branch on the mismatches, and return the number of masks."""
    tile_levels = levels[tile]
    next_levels = levels[min(tile + 1, len(levels) - 1), 0]
    prefetch_size = -(-tile_levels.size // (len(ends) * _CACHE_LINE_SIZE)) * _CACHE_LINE_SIZE
    slot = mask_count = np.uint64(0)
    for query in range(len(ends)):
        for offset in range(0, min(prefetch_size, _MAX_PREFETCH_SIZE), _CACHE_LINE_SIZE):
            prefetch(next_levels, query * prefetch_size + offset)
        if not ends[query]:
            continue
        first_mask, first_byte = mask_count, slot * np.uint64(_TILE_SIZE)
        masks = _compare_query(
            tile_levels, batch, query, matches.mismatches[first_byte:], ends[query] - 1
        )
        for part, mask in enumerate(masks):
            matches.masks[mask_count] = mask
            matches.mask_starts[mask_count] = first_byte + np.uint64(part * MASK_SIZE)
            mask_count += np.uint64(mask != 0)
        matches.queries[slot] = query
        slot += np.uint64(mask_count > first_mask)
    return int(mask_count)


@jit_internal
def _append_matches(
    tiles: _Tiles, tile: int, batch: _Batch, matches: _Matches, mask_count: int, lists: _Lists
) -> None:
    """Append the marked rows to the lists, except those of the query's group.

    Each mask appends one row per round, so no branch depends on its bit count.
    """
    queries, formula = batch.queries, batch.formula
    first_position, row_total = np.uint64(tile * _TILE_SIZE), tiles.min_totals[tile]
    last_index = np.uint64(lists.rows.shape[1] - 1)
    pending_count = np.uint64(mask_count)
    while round_size := pending_count:
        pending_count = np.uint64(0)
        for i in range(round_size):
            mask, start = matches.masks[i], matches.mask_starts[i]
            byte = start + _count_trailing_zeros(mask)
            query = matches.queries[byte // np.uint64(_TILE_SIZE)]
            position = first_position + byte % np.uint64(_TILE_SIZE)
            count = np.uint64(lists.counts[query])
            if count == last_index:
                lists.thresholds[query] = -1
            elif position < np.uint64(len(tiles.rows)):  # the last tile is padded
                lists.rows[query, count] = tiles.rows[position]
                lists.bounds[query, count] = _compute_bound(
                    formula, queries.totals[query], row_total, matches.mismatches[byte]
                )
                count += np.uint64(tiles.groups[position] != queries.groups[query])
                lists.counts[query] = count
            mask &= mask - np.uint64(1)
            matches.masks[pending_count], matches.mask_starts[pending_count] = mask, start
            pending_count += np.uint64(mask != 0)


@jit_cached
def _partition_lists(lists: _Lists, starts: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Of the rows from `starts` on, move those within `limits` to the front. Return their ends."""
    ends = np.empty(len(starts), np.int64)
    rows, bounds = lists.rows, lists.bounds
    for query in range(len(starts)):
        end = np.uint64(starts[query])
        for i in range(end, np.uint64(lists.counts[query])):
            bound = bounds[query, i]
            rows[query, i], rows[query, end] = rows[query, end], rows[query, i]
            bounds[query, i], bounds[query, end] = bounds[query, end], bound
            end += np.uint64(bound <= limits[query])
        ends[query] = end
    return ends
