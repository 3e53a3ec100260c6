"""Select each query's k lowest candidate lines at one soft zero.

Every trial that uses cached candidates runs this, so it is specialized for many short lists.
Bisection on a grid of values finds the interval that contains the k-th value. Each step depends on
the previous one, so a batch of queries takes each step together, and the CPU overlaps them. If more
than k lines lie up to the end of the interval, `select_k_smallest` decides among those in it.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.selection.k_smallest import select_k_smallest
from hpo.neighbors.selection.keys import (
    DISTANCE_TOLERANCE,
    PADDING_KEY,
    allocate_key_buffer,
    from_bits,
    to_bits,
    to_int32,
)
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned, round_up_to_lanes
from hpo.neighbors.simd.intrinsics import (
    append_set_bits,
    count_greater,
    count_set_bits,
    mask_less_equal,
    prefetch,
)

_BATCH_SIZE = 8
_GRID_STEPS_PER_LINE = 64  # so that few lines share the interval of the k-th
# The smallest coarse key at which a grid may end. It avoids subnormal steps, slow on some CPUs.
_MIN_GRID_END = 64 << 20


class _Lines(NamedTuple):
    intercepts: np.ndarray  # (lines,)
    slopes: np.ndarray  # (lines,)
    rows: np.ndarray  # (lines,)
    starts: np.ndarray  # (queries,): each query's first line
    counts: np.ndarray  # (queries,): its number of lines
    soft_zero: float


class _Bisection(NamedTuple):
    """The state of a batch. A query's *slot* is its index in the batch."""

    coarse_keys: np.ndarray  # (slots, lines), padded with PADDING_KEY
    step_sizes: np.ndarray  # (slots,): the spacing of the grid
    lower_steps: np.ndarray  # (slots,): a grid point with fewer than k lines at or below it


class _SelectionBuffers(NamedTuple):
    """Scratch space for one query. Each array has an entry per line."""

    positions: np.ndarray  # among the query's lines
    keys: np.ndarray
    rows: np.ndarray
    key_buffer: np.ndarray
    selected: np.ndarray


@jit_cached
def select_lowest_lines(
    intercepts: np.ndarray,
    slopes: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    soft_zero: float,
    k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (queries, k) rows and line values, in input order, padded with row 0 at infinity.

    `intercepts`, `slopes` and `rows` are (lines,). Query q has `counts[q]` lines from `starts[q]`.
    """
    out_rows = np.empty((len(counts), k), np.int32)
    out_values = np.empty((len(counts), k))
    capacity = LANE_COUNT
    for query in range(len(counts)):
        capacity = max(capacity, round_up_to_lanes(counts[query]))
    coarse_keys = allocate_aligned(_BATCH_SIZE * capacity // 2).view(np.int32)
    bisection = _Bisection(
        coarse_keys.reshape(_BATCH_SIZE, capacity),
        np.empty(_BATCH_SIZE),
        np.empty(_BATCH_SIZE, np.int64),
    )
    buffers = _SelectionBuffers(
        np.empty(capacity + LANE_COUNT, np.uint32),
        np.empty(capacity, np.int64),
        np.empty(capacity, np.int32),
        allocate_key_buffer(capacity),
        np.empty(capacity, np.uint32),
    )
    lines = _Lines(intercepts, slopes, rows, starts, counts, soft_zero)
    _select_in_batches(lines, bisection, buffers, out_rows, out_values)
    return out_rows, out_values


@jit_internal
def _select_in_batches(
    lines: _Lines,
    bisection: _Bisection,
    buffers: _SelectionBuffers,
    out_rows: np.ndarray,
    out_values: np.ndarray,
) -> None:
    query_count, k = out_rows.shape
    for batch_start in range(0, query_count, _BATCH_SIZE):
        batch_size = min(_BATCH_SIZE, query_count - batch_start)
        width = round_up_to_lanes(lines.counts[batch_start])
        steps = np.int64(_GRID_STEPS_PER_LINE)
        for slot in range(1, batch_size):
            width = max(width, round_up_to_lanes(lines.counts[batch_start + slot]))
        while steps < _GRID_STEPS_PER_LINE * width:
            steps *= 2
        for slot in range(batch_size):
            coarse_keys = bisection.coarse_keys[slot, :width]
            grid_end = _write_coarse_keys(lines, batch_start + slot, coarse_keys)
            bisection.step_sizes[slot] = grid_end / steps
            bisection.lower_steps[slot] = 0

        next_query = batch_start + batch_size
        while steps := steps // 2:
            if next_query < min(batch_start + 2 * _BATCH_SIZE, query_count):
                _prefetch_lines(lines, next_query)
                next_query += 1
            for slot in range(batch_size):
                limit = _get_grid_key(bisection, slot, steps)
                count = width - count_greater(bisection.coarse_keys, slot, width, limit)
                bisection.lower_steps[slot] += steps * (count < k)

        for slot in range(batch_size):
            query = batch_start + slot
            positions = buffers.positions
            count = _list_lowest_lines(bisection, slot, width, positions)
            if count > k:
                _resolve_interval(lines, query, bisection, slot, width, k, buffers)
                count = _list_lowest_lines(bisection, slot, width, positions)
            first_line = np.uint64(lines.starts[query])
            for i in range(count):
                out_rows[query, i] = lines.rows[first_line + positions[i]]
                out_values[query, i] = _evaluate_line(lines, first_line + positions[i])
            for i in range(count, k):
                out_rows[query, i] = 0
                out_values[query, i] = np.inf


@jit_internal
def _evaluate_line(lines: _Lines, line: np.uint64) -> float:
    return lines.intercepts[line] + lines.soft_zero * lines.slopes[line]


@jit_internal
def _write_coarse_keys(lines: _Lines, query: int, coarse_keys: np.ndarray) -> float:
    """Write the coarse keys of the query's lines, and return a value above all of them."""
    first_line = np.uint64(lines.starts[query])
    count = to_int32(lines.counts[query])
    max_key = to_int32(_MIN_GRID_END)
    for i in range(len(coarse_keys)):
        coarse_keys[i] = PADDING_KEY
    # Reading into the next query's lines and masking them is faster than a remainder loop.
    for i in range(min(round_up_to_lanes(count), len(lines.intercepts) - lines.starts[query])):
        valid_mask = to_int32(-1 if to_int32(i) < count else 0)
        key = to_int32(to_bits(_evaluate_line(lines, first_line + np.uint64(i))) >> 32 & valid_mask)
        coarse_keys[i], max_key = key | PADDING_KEY & ~valid_mask, max(max_key, key)
    return from_bits((max_key + 1) << 32)


@jit_internal
def _prefetch_lines(lines: _Lines, query: int) -> None:
    """Prefetch the query's lines. A cache line holds 8 float64."""
    for line in range(lines.starts[query], lines.starts[query] + lines.counts[query] + 8, 8):
        prefetch(lines.intercepts, line)
        prefetch(lines.slopes, line)
        prefetch(lines.rows, line)


@jit_internal
def _get_grid_key(bisection: _Bisection, slot: int, steps: int | np.int64) -> int:
    """Return the coarse key of the grid point `steps` above the lower end of the interval."""
    value = (bisection.lower_steps[slot] + steps) * bisection.step_sizes[slot]
    return to_int32(to_bits(value) >> 32)


@jit_internal
def _list_lowest_lines(bisection: _Bisection, slot: int, width: int, positions: np.ndarray) -> int:
    """List the lines up to the end of the interval, and any that may tie. Return their count."""
    limit = _get_grid_key(bisection, slot, 1) + 1
    count = 0
    for start in range(0, width, LANE_COUNT):
        mask = mask_less_equal(bisection.coarse_keys, slot, start, limit)
        count = append_set_bits(mask, start, positions, count)
    return count


@jit_inline
def _resolve_interval(
    lines: _Lines,
    query: int,
    bisection: _Bisection,
    slot: int,
    width: int,
    k: int,
    buffers: _SelectionBuffers,
) -> None:
    """Compare the lines in and next to the interval exactly. Those beyond k become padding."""
    low = _get_grid_key(bisection, slot, 0) - 1
    high = _get_grid_key(bisection, slot, 1) + 1
    count = 0
    for start in range(0, width, LANE_COUNT):
        accepted = mask_less_equal(bisection.coarse_keys, slot, start, low)
        undecided = mask_less_equal(bisection.coarse_keys, slot, start, high) & ~accepted
        count = append_set_bits(undecided, start, buffers.positions, count)
        k -= count_set_bits(accepted)
    for i in range(count):
        line = np.uint64(lines.starts[query]) + buffers.positions[i]
        buffers.keys[i], buffers.rows[i] = to_bits(_evaluate_line(lines, line)), lines.rows[line]
        bisection.coarse_keys[slot, buffers.positions[i]] = PADDING_KEY
    keys = buffers.keys[:count]
    tolerance = np.int64(DISTANCE_TOLERANCE)
    select_k_smallest(keys, buffers.rows, k, tolerance, buffers.key_buffer, buffers.selected)
    for i in range(k):
        bisection.coarse_keys[slot, buffers.positions[buffers.selected[i]]] = 0
