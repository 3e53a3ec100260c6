"""The float64 scan: compute every query's line to every row, and keep the candidates.

The rows are stored in column-major *tiles*, so the sums of many rows advance together, one per SIMD
lane, while each row's sum keeps its column order. Rows are visited in order, and a new row is kept
only if it is strictly below the query's current bound, so ties cannot inflate the result.
"""

import numpy as np

from hpo.neighbors.compiled_distances import COLUMNS_PER_PASS, convert_sums_to_lines, sum_terms
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.selection.keys import INF_BITS, allocate_key_buffer
from hpo.neighbors.selection.pruning import (
    STREAM_SEGMENT_COUNT,
    PruningPlan,
    filter_lines,
    mark_below_bounds,
    mark_needed_lines,
)
from hpo.neighbors.simd.alignment import allocate_aligned

# Rows per tile. With a power of two, a tile's columns would map to the same few CPU cache sets.
TILE_SIZE = 544

# A batch of queries processes a tile while it is in the CPU cache. In a large batch the queries
# evict each other's lines, which pays only if the tiles are too large to stay cached anyway.
_SMALL_BATCH_SIZE = 32
_LARGE_BATCH_SIZE = 128
_MAX_CACHED_BYTES = 1 << 24

# The fields of a query's state: its number of kept lines, the number at which they are next pruned,
# and the padded numbers of its present and absent columns.
_LINE_COUNT, _PRUNE_THRESHOLD, _PRESENT_COUNT, _ABSENT_COUNT = range(4)


@jit_internal
def _list_columns(is_present: np.ndarray, expected: bool, columns: np.ndarray) -> int:
    """Write the indices where `is_present == expected` to `columns`, and return their count.

    The list is padded to a multiple of COLUMNS_PER_PASS with the extra, all-zero column.
    """
    count = 0
    for column in range(len(is_present)):
        if is_present[column] == expected:
            columns[count] = column
            count += 1
    while count % COLUMNS_PER_PASS:
        columns[count] = len(is_present)
        count += 1
    return count


@jit_internal
def _list_set_flags(flag_words: np.ndarray, flags: np.ndarray, positions: np.ndarray) -> int:
    """Write the indices of the set `flags` to `positions`, and return their count.

    Most flags are clear, so it first finds the nonzero entries of `flag_words`, their uint64 view.
    `positions` has 2 · TILE_SIZE entries, of which the second half is scratch space.
    """
    nonzero_words = positions[TILE_SIZE + 8 :]
    word_count = np.uint64(0)
    for word in range(len(flag_words)):
        nonzero_words[word_count] = word
        word_count += np.uint64(flag_words[word] != 0)
    count = np.uint64(0)
    for i in range(word_count):
        for offset in range(8):
            position = np.uint64(nonzero_words[i] * 8 + offset)
            positions[count] = position
            count += np.uint64(flags[position])
    return np.int64(count)  # type: ignore[return-value]


@jit_cached
def scan_tiles(
    metric_code: int,
    tiles: np.ndarray,
    row_totals: np.ndarray,
    row_groups: np.ndarray,
    queries: np.ndarray,
    query_totals: np.ndarray,
    is_present: np.ndarray,
    query_groups: np.ndarray,
    sum_absent_columns: bool,
    plan: PruningPlan,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the intercepts, slopes, rows and sizes of the queries' `Candidates`.

    Args:
        metric_code: `Metric.code`.
        tiles: (tiles, columns + 1, TILE_SIZE) transformed rows. The last column is zero.
        row_totals: (rows,) sums of value^power.
        row_groups: (rows,).
        queries: (queries, columns + 1) transformed queries. The last column is zero.
        query_totals: (queries,) sums of value^power.
        is_present: (queries, columns), true for the columns of Σ₁.
        query_groups: (queries,). A query skips the rows of its group.
        sum_absent_columns: Whether to sum Σ₀ explicitly instead of deriving it from `row_totals`,
            which is necessary if the transform does not map 0 to 0.
        plan: The tiers and the range of soft zeros.
    """
    row_count = len(row_totals)
    k = plan.tiers[0]
    preferred_size = _SMALL_BATCH_SIZE if tiles.nbytes <= _MAX_CACHED_BYTES else _LARGE_BATCH_SIZE
    slot_count = min(len(queries), preferred_size)

    # For each slot, which is a query of the current batch.
    kept_intercepts = np.empty((slot_count, row_count + 1))
    kept_slopes = np.empty((slot_count, row_count + 1))
    kept_rows = np.empty((slot_count, row_count + 1), np.int32)
    bounds = np.empty((slot_count, len(plan.final_knots) + STREAM_SEGMENT_COUNT), np.int64)
    columns = np.empty((slot_count, 2, queries.shape[1] + COLUMNS_PER_PASS), np.int64)
    state = np.empty((slot_count, 4), np.int64)

    # For one query and one tile.
    tile_intercepts = allocate_aligned(TILE_SIZE)
    tile_slopes = allocate_aligned(TILE_SIZE)
    unused_sums = allocate_aligned(TILE_SIZE)
    flags = np.empty(TILE_SIZE, np.uint8)
    positions = np.empty(2 * TILE_SIZE, np.uint32)
    flag_words = flags.view(np.uint64)

    is_needed = np.empty(row_count, np.uint8)
    scratch = np.empty(4 * row_count, np.int64), allocate_key_buffer(row_count)
    sizes = np.empty((len(queries), len(plan.tiers)), np.int64)
    # The output has capacity for every pair, but only the pages that are written use memory.
    capacity = len(queries) * row_count + 1
    out_intercepts = np.empty(capacity)
    out_slopes = np.empty(capacity)
    out_rows = np.empty(capacity, np.int32)
    end = 0

    for batch_start in range(0, len(queries), max(slot_count, 1)):
        batch_size = min(slot_count, len(queries) - batch_start)
        for slot in range(batch_size):
            state[slot, _LINE_COUNT] = 0
            state[slot, _PRUNE_THRESHOLD] = 2 * k
            for side in range(2):  # the present columns, then the absent ones
                state[slot, _PRESENT_COUNT + side] = _list_columns(
                    is_present[batch_start + slot], side == 0, columns[slot, side]
                )
            for knot in range(bounds.shape[1]):
                bounds[slot, knot] = INF_BITS

        for tile_index in range(len(tiles)):
            first_row = tile_index * TILE_SIZE
            tile = tiles[tile_index]
            tile_totals = row_totals[first_row : first_row + TILE_SIZE]
            for slot in range(batch_size):
                query = batch_start + slot
                x = queries[query]

                # Compute the lines to the tile's rows.
                present = columns[slot, 0, : state[slot, _PRESENT_COUNT]]
                sum_terms(metric_code, x, tile, present, tile_intercepts, tile_slopes)
                if sum_absent_columns:
                    absent = columns[slot, 1, : state[slot, _ABSENT_COUNT]]
                    sum_terms(metric_code, x, tile, absent, tile_slopes, unused_sums)
                else:
                    convert_sums_to_lines(
                        metric_code, query_totals[query], tile_totals, tile_intercepts, tile_slopes
                    )

                # Append those that are below the query's bounds.
                mark_below_bounds(
                    tile_intercepts, tile_slopes, plan.stream_knots, bounds[slot], flags
                )
                for i in range(len(tile_totals), TILE_SIZE):
                    flags[i] = 0
                count = state[slot, _LINE_COUNT]
                intercepts, slopes, rows = kept_intercepts[slot], kept_slopes[slot], kept_rows[slot]
                for flag_index in range(_list_set_flags(flag_words, flags, positions)):
                    i = positions[flag_index]
                    intercepts[count], slopes[count] = tile_intercepts[i], tile_slopes[i]
                    rows[count] = first_row + i
                    count += row_groups[first_row + i] != query_groups[query]

                # Prune, which tightens the bounds, whenever the number of lines has doubled.
                if count >= state[slot, _PRUNE_THRESHOLD]:
                    intercepts, slopes = intercepts[:count], slopes[:count]
                    mark_needed_lines(
                        intercepts, slopes, k, plan.stream_knots, bounds[slot], is_needed, scratch
                    )
                    count = filter_lines(intercepts, slopes, rows, is_needed)
                    state[slot, _PRUNE_THRESHOLD] = 2 * count
                state[slot, _LINE_COUNT] = count

        for slot in range(batch_size):
            count = state[slot, _LINE_COUNT]
            for tier in range(len(plan.tiers)):
                intercepts, slopes = kept_intercepts[slot, :count], kept_slopes[slot, :count]
                rows = kept_rows[slot]
                tier_k = plan.tiers[tier]
                mark_needed_lines(
                    intercepts, slopes, tier_k, plan.final_knots, bounds[slot], is_needed, scratch
                )
                if tier:
                    # Write the lines that only the previous, larger tier needs, back to front.
                    target = end + count - 1
                    for i in range(count):
                        line = intercepts[i], slopes[i], rows[i]
                        out_intercepts[target], out_slopes[target], out_rows[target] = line
                        target -= 1 - is_needed[i]
                count = filter_lines(intercepts, slopes, rows, is_needed)
                sizes[batch_start + slot, tier] = count
            for i in range(count):
                out_intercepts[end + i] = kept_intercepts[slot, i]
                out_slopes[end + i] = kept_slopes[slot, i]
                out_rows[end + i] = kept_rows[slot, i]
            end += sizes[batch_start + slot, 0]
    return out_intercepts[:end], out_slopes[:end], out_rows[:end], sizes
