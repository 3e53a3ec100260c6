"""A wide, two-level tree of bounding boxes, and its best-first search.

The rows are in k-d tree order, with LANE_COUNT rows per leaf and LANE_COUNT leaves per branch, so
one vector operation measures all children of a node. The distance to a box is summed in the same
order as that to a row, so it is a lower bound even after rounding.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.dense.scan import measure_rows
from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.kd_tree.ordering import NO_ROW, build_leaves
from hpo.neighbors.selection.k_smallest import select_k_smallest
from hpo.neighbors.selection.keys import (
    DISTANCE_TOLERANCE,
    INF_BITS,
    allocate_key_buffer,
    from_bits,
)
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned, round_up_to_lanes
from hpo.neighbors.simd.vector import Vector

_ROWS_PER_BRANCH = LANE_COUNT * LANE_COUNT


class KDTree(NamedTuple):
    """The last axis of each array is a node's children. A box is its minima and its maxima."""

    rows: np.ndarray  # (leaves, LANE_COUNT), padded with NO_ROW
    groups: np.ndarray  # (leaves, LANE_COUNT)
    leaves: np.ndarray  # (leaves, columns, LANE_COUNT): the rows' values
    leaf_boxes: np.ndarray  # (branches, columns, 2, LANE_COUNT)
    branch_boxes: np.ndarray  # (branches / LANE_COUNT, columns, 2, LANE_COUNT)


def build_tree(points: np.ndarray, groups: np.ndarray) -> KDTree:
    """Return the tree of (rows, columns) transformed `points` with (rows,) `groups`."""
    rows, source_rows = build_leaves(points, _ROWS_PER_BRANCH)
    leaf_count = len(rows)
    column_count = points.shape[1]
    leaves = allocate_aligned(rows.size * column_count).reshape(leaf_count, -1, LANE_COUNT)
    boxes = np.empty((leaf_count, column_count, 2))
    for first_leaf in range(0, leaf_count, LANE_COUNT):
        branch = slice(first_leaf, first_leaf + LANE_COUNT)
        branch_points = points[source_rows[branch].T]  # (lanes, leaves, columns)
        leaves[branch] = branch_points.transpose(1, 2, 0)
        boxes[branch, :, 0] = branch_points.min(axis=0)
        boxes[branch, :, 1] = branch_points.max(axis=0)
    leaf_boxes = _pack_boxes(boxes)
    branch_boxes = np.stack([leaf_boxes[:, :, 0].min(2), leaf_boxes[:, :, 1].max(2)], axis=2)
    return KDTree(rows, groups[source_rows], leaves, leaf_boxes, _pack_boxes(branch_boxes))


def _pack_boxes(boxes: np.ndarray) -> np.ndarray:
    """Rearrange (boxes, columns, 2) to (vectors, columns, 2, LANE_COUNT), padding by repetition."""
    box_shape = boxes.shape[1:]
    padded = np.resize(boxes, (round_up_to_lanes(len(boxes)), *box_shape))
    return np.ascontiguousarray(np.moveaxis(padded.reshape(-1, LANE_COUNT, *box_shape), 1, -1))


@jit_inline
def _measure_boxes(boxes: np.ndarray, node: int, squared: bool, point: np.ndarray) -> Vector:
    """Return lower bounds of the line values from `point` to the rows in each of `boxes[node]`."""
    totals = vector.broadcast(0.0)
    for column in range(len(point)):
        start = (node * len(point) + column) * 2 * LANE_COUNT
        below = vector.load(boxes, start) - point[column]
        above = point[column] - vector.load(boxes, start + LANE_COUNT)
        differences = vector.maximum(vector.maximum(below, above), 0.0)
        totals = totals + (differences * differences if squared else differences)
    return totals


@jit_internal
def _filter_nearest(
    keys: np.ndarray, rows: np.ndarray, k: int, key_buffer: np.ndarray, selected: np.ndarray
) -> int:
    """Move the `k` nearest to the front, and return the largest key that could still join them."""
    select_k_smallest(keys, rows, k, DISTANCE_TOLERANCE, key_buffer, selected)
    max_key = 0
    for i in range(k):
        keys[i], rows[i] = keys[selected[i]], rows[selected[i]]
        max_key = max(max_key, keys[i])
    return max_key + 2 * DISTANCE_TOLERANCE


@jit_internal
def _pop_min_key(keys: np.ndarray) -> tuple[int, int]:
    """Return the position and the value of the smallest key, and replace it with INF_BITS."""
    min_key = INF_BITS
    position = 0
    for i in range(len(keys)):
        min_key = min(min_key, keys[i])
    while keys[position] != min_key:
        position += 1
    keys[position] = INF_BITS
    return position, min_key


@jit_cached
def search_tree(
    tree: KDTree, squared: bool, queries: np.ndarray, query_groups: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the (queries, k) rows and line values, and the total number of leaves visited.

    `queries` is (queries, columns), transformed. A line value is the sum of the absolute
    differences or, with `squared`, of their squares. Padding is row 0 at infinity.
    """
    out_rows = np.zeros((len(queries), k), np.int32)
    out_keys = np.empty((len(queries), k), np.int64)
    capacity = 2 * k + LANE_COUNT
    visited_count = 0
    keys = np.empty(capacity, np.int64)
    rows = np.empty(capacity, np.int32)
    selected = np.empty(capacity, np.int64)
    key_buffer = allocate_key_buffer(capacity)
    branch_bounds = np.empty(len(tree.branch_boxes) * LANE_COUNT, np.int64)
    leaf_bounds = np.empty(LANE_COUNT, np.int64)
    row_keys = np.empty(LANE_COUNT, np.int64)
    for query in range(len(queries)):
        point = queries[query]
        count = 0
        limit = INF_BITS - 1  # the largest key that a neighbor can have
        for i in range(len(tree.branch_boxes)):
            bounds = _measure_boxes(tree.branch_boxes, i, squared, point)
            vector.store(branch_bounds, i * LANE_COUNT, bounds)
        while True:
            branch, bound = _pop_min_key(branch_bounds[: len(tree.leaf_boxes)])
            if bound > limit:
                break
            vector.store(leaf_bounds, 0, _measure_boxes(tree.leaf_boxes, branch, squared, point))
            while True:
                child, bound = _pop_min_key(leaf_bounds)
                if bound > limit:
                    break
                leaf = branch * LANE_COUNT + child
                visited_count += 1
                line_values = measure_rows(tree.leaves, leaf, squared, point)
                min_bits = vector.find_min_bits(vector.to_float32(line_values))
                if min_bits > np.float32(from_bits(limit)).view(np.int32):
                    continue
                vector.store(row_keys, 0, line_values)
                for i in range(LANE_COUNT):
                    keys[count], rows[count] = row_keys[i], tree.rows[leaf, i]
                    is_row = rows[count] != NO_ROW
                    is_eligible = is_row & (tree.groups[leaf, i] != query_groups[query])
                    count += is_eligible & (row_keys[i] <= limit)
                if count >= 2 * k:
                    limit = _filter_nearest(keys[:count], rows[:count], k, key_buffer, selected)
                    count = k
        if count > k:
            _filter_nearest(keys[:count], rows[:count], k, key_buffer, selected)
        for i in range(k):
            neighbor = (rows[i], keys[i]) if i < count else (np.int32(0), INF_BITS)
            out_rows[query, i], out_keys[query, i] = neighbor
    return out_rows, out_keys.view(np.float64), visited_count
