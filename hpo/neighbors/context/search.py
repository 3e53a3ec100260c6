"""Exact neighbor search with context, by branch and bound over blocks of rows.

A query visits the blocks in rounds of increasing lower bound, until the next bound exceeds its k-th
distance. Without item bounds, that skips only the blocks that are far in context. With them, it
visits little more than the blocks that contain its neighbors.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.context.bounds import (
    IndexData,
    QueryBatch,
    SearchParams,
    compute_leaf_distances,
    to_coarse_distances,
    write_block_bounds,
)
from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.results import Neighbors
from hpo.neighbors.selection.k_smallest import find_kth_key, select_k_smallest
from hpo.neighbors.selection.keys import DISTANCE_TOLERANCE, from_bits, to_bits, to_int32
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.simd.intrinsics import append_set_bits, mask_less_equal

_MAX_FINITE_KEY = 0x7F7F_FFFF  # the largest coarse key below infinity, which excluded rows have
_LEAVES_PER_WINDOW = 32  # leaves that fit in the CPU cache together
# A batch of queries visits each window together. With one leaf per block the data is small enough
# to stay cached, so a small batch suffices.
_SMALL_BATCH_SIZE = 16
_LARGE_BATCH_SIZE = 256
_MAX_PAIRS_PER_BATCH = 1 << 25  # each query may store a distance for every row


class _SearchState(NamedTuple):
    """The progress of a batch of queries. A query's *slot* is its index in the batch."""

    block_bounds: np.ndarray  # (slots, blocks): coarse keys
    round_blocks: np.ndarray  # (slots, blocks): the blocks of the current round, ascending
    leaves: np.ndarray  # (slots, leaves): the visited leaves that contain a candidate
    distances: np.ndarray  # (slots, rows): to all rows of those leaves
    coarse_keys: np.ndarray  # (slots, rows): of those distances
    row_counts: np.ndarray  # (slots,): the number of those rows
    round_sizes: np.ndarray  # (slots,): the number of blocks in the round
    visited_counts: np.ndarray  # (slots,): how many of them have been visited
    round_limits: np.ndarray  # (slots,): the largest block bound in the round
    neighbor_limits: np.ndarray  # (slots,): the largest coarse key that a neighbor can have


class _SelectionBuffers(NamedTuple):
    """Scratch space for one query's candidates. Each array has an entry per row."""

    positions: np.ndarray  # in the query's row of `_SearchState.distances`
    keys: np.ndarray
    rows: np.ndarray


@jit_cached
def search_blocks(
    index: IndexData, queries: QueryBatch, params: SearchParams, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unsorted (queries, k) rows and distances, padded with row 0 at infinity."""
    row_count = index.blocks.rows.size
    block_count = index.blocks.bound_caps.shape[1]
    shape = len(queries.order), k
    neighbors = Neighbors(np.empty(shape, np.int32), np.empty(shape))
    slot_count = _SMALL_BATCH_SIZE if index.blocks.leaves_per_block == 1 else _LARGE_BATCH_SIZE
    slot_count = max(min(slot_count, _MAX_PAIRS_PER_BATCH // row_count, len(queries.order)), 1)
    state = _SearchState(
        np.empty((slot_count, block_count + LANE_COUNT), np.int32),
        np.empty((slot_count, block_count + LANE_COUNT), np.int32),
        np.empty((slot_count, row_count // LANE_COUNT), np.int32),
        np.empty((slot_count, row_count)),
        np.empty((slot_count, row_count + 2 * LANE_COUNT), np.int32),
        np.empty(slot_count, np.int64),
        np.empty(slot_count, np.int64),
        np.empty(slot_count, np.int64),
        np.empty(slot_count, np.int32),
        np.empty(slot_count, np.int32),
    )
    buffers = _SelectionBuffers(
        np.empty(row_count + LANE_COUNT, np.uint32),
        np.empty(row_count, np.int64),
        np.empty(row_count, np.int32),
    )
    _search_in_batches(index, queries, params, (state, buffers), neighbors)
    return neighbors.rows, neighbors.distances


@jit_internal
def _search_in_batches(
    index: IndexData,
    queries: QueryBatch,
    params: SearchParams,
    scratch: tuple[_SearchState, _SelectionBuffers],
    out: Neighbors,
) -> None:
    state, (positions, keys, rows) = scratch
    k = out.rows.shape[1]
    for batch_start in range(0, len(queries.order), len(state.row_counts)):
        batch = queries.order[batch_start : batch_start + len(state.row_counts)]
        _collect_leaves(index, queries, batch, params, k, state)
        for slot, query in enumerate(batch):
            size = state.row_counts[slot]
            limit = state.neighbor_limits[slot]
            count = _list_in_range(state.coarse_keys, slot, size, to_int32(-1), limit, positions)
            for i in range(count):
                leaf = np.uint32(state.leaves[slot, positions[i] // LANE_COUNT])
                lane = positions[i] % LANE_COUNT
                keys[i] = to_bits(state.distances[slot, positions[i]])
                rows[i] = index.blocks.rows[leaf, lane]
            if count > k:
                # The coarse keys and the positions are no longer needed, so they are reused.
                tolerance = np.int64(DISTANCE_TOLERANCE)
                key_buffer = state.coarse_keys[slot]
                select_k_smallest(keys[:count], rows, k, tolerance, key_buffer, positions)
            for i in range(min(count, k)):
                j = positions[i] if count > k else np.uint32(i)
                out.rows[query, i], out.distances[query, i] = rows[j], from_bits(keys[j])
            for i in range(count, k):
                out.rows[query, i] = 0
                out.distances[query, i] = np.inf


@jit_inline
def _collect_leaves(
    index: IndexData,
    queries: QueryBatch,
    batch: np.ndarray,
    params: SearchParams,
    k: int,
    state: _SearchState,
) -> None:
    """For each query in `batch`, collect leaves that contain its `k` nearest rows and all ties."""
    leaves_per_block = index.blocks.leaves_per_block
    block_count = len(index.groups) // leaves_per_block
    window_size = max(_LEAVES_PER_WINDOW // leaves_per_block, 1) if len(batch) > 1 else block_count
    for slot in range(len(batch)):
        point = queries.points[batch[slot]]
        write_block_bounds(index.blocks, point, params, batch[slot], state.block_bounds[slot])
        state.row_counts[slot] = 0
        state.round_limits[slot] = -1
        state.neighbor_limits[slot] = _MAX_FINITE_KEY

    # A query is finished once its rounds have covered all bounds up to its neighbor limit.
    target_block_count = 2 + k // 4
    has_unfinished = True
    while has_unfinished:
        for slot in range(len(batch)):
            state.round_sizes[slot] = 0
            if state.round_limits[slot] < state.neighbor_limits[slot]:
                _start_round(state, slot, block_count, target_block_count)
        for window_end in range(window_size, block_count + window_size, window_size):
            for slot in range(len(batch)):
                _scan_blocks(index, queries, batch[slot], params, state, slot, window_end)
        target_block_count = 3 * target_block_count
        has_unfinished = False
        for slot in range(len(batch)):
            if (
                state.round_sizes[slot]
                and state.row_counts[slot] >= k
                and state.round_limits[slot] < state.neighbor_limits[slot]
            ):
                coarse_keys = state.coarse_keys[slot]
                kth_key = find_kth_key(coarse_keys, state.row_counts[slot], k, to_int32(k >> 3))
                limit = min(state.neighbor_limits[slot], to_int32(kth_key + 1))
                state.neighbor_limits[slot] = limit
            has_unfinished |= state.round_limits[slot] < state.neighbor_limits[slot]


@jit_inline
def _start_round(state: _SearchState, slot: int, block_count: int, target_count: int) -> None:
    """List the unvisited blocks among about `target_count` lowest bounds, up to the limit."""
    previous_limit = state.round_limits[slot]
    limit = state.neighbor_limits[slot]
    if target_count < block_count:
        slack = to_int32(target_count >> 1)
        limit = min(limit, find_kth_key(state.block_bounds[slot], block_count, target_count, slack))
    state.round_sizes[slot] = _list_in_range(
        state.block_bounds, slot, block_count, previous_limit, limit, state.round_blocks[slot]
    )
    state.round_limits[slot] = limit
    state.visited_counts[slot] = 0


@jit_inline
def _scan_blocks(
    index: IndexData,
    queries: QueryBatch,
    query: int,
    params: SearchParams,
    state: _SearchState,
    slot: int,
    window_end: int,
) -> None:
    """Visit the round's blocks below `window_end`, and keep the leaves that have a candidate."""
    leaves_per_block = index.blocks.leaves_per_block
    size = state.row_counts[slot]
    position = state.visited_counts[slot]
    while position < state.round_sizes[slot] and state.round_blocks[slot, position] < window_end:
        block = state.round_blocks[slot, position]
        for leaf in range(block * leaves_per_block, (block + 1) * leaves_per_block):
            distances = compute_leaf_distances(index, leaf, queries, query, params)
            row_groups = vector.load(index.groups, leaf * LANE_COUNT)
            vector.store(state.distances[slot], size, distances)
            coarse = to_coarse_distances(distances, row_groups, queries.groups[query])
            vector.store(state.coarse_keys[slot], size, coarse)
            state.leaves[slot, size // LANE_COUNT] = leaf
            mask = mask_less_equal(state.coarse_keys, slot, size, state.neighbor_limits[slot])
            size += LANE_COUNT * (mask != 0)
        position += 1
    state.row_counts[slot] = size
    state.visited_counts[slot] = position


@jit_inline
def _list_in_range(
    keys: np.ndarray, slot: int, size: int, low: int, high: int, positions: np.ndarray
) -> int:
    """Write the positions where low < `keys[slot, :size]` ≤ high, and return their count."""
    count = 0
    for start in range(0, size, LANE_COUNT):
        mask = mask_less_equal(keys, slot, start, high) & ~mask_less_equal(keys, slot, start, low)
        count = append_set_bits(mask, start, positions, count)
    return count
