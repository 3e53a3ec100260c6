"""Order rows as the leaves of a k-d tree, so that consecutive rows are close to each other."""

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.simd.alignment import LANE_COUNT

NO_ROW = -1  # the row index of padding
_SAMPLE_SIZE = 128  # the rows of a node that are used to choose its split


def build_leaves(points: np.ndarray, block_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Assign (rows, columns) `points` to leaves, padded to whole blocks of `block_size` rows.

    Returns:
        Two (leaves, LANE_COUNT) arrays of row indices. The first is int32 and padded with NO_ROW.
        The second, for gathering values, repeats the last row, which enlarges no bounding box.
    """
    order = compute_tree_order(points, block_size)
    padding = (0, -len(points) % block_size)
    rows = np.pad(order, padding, constant_values=NO_ROW).astype(np.int32)
    source_rows = np.pad(order, padding, "edge")
    return rows.reshape(-1, LANE_COUNT), source_rows.reshape(-1, LANE_COUNT)


@jit_cached
def compute_tree_order(points: np.ndarray, block_size: int) -> np.ndarray:
    """Return the (rows,) permutation that puts (rows, columns) `points` in tree order.

    Each node is split near the mean of its most spread-out column: at a multiple of `block_size`
    rows while it is larger than that, and then at a multiple of LANE_COUNT.
    """
    order = np.empty(len(points), np.intp)
    coordinates = np.empty(len(points))
    node_ends = np.empty(len(points) // LANE_COUNT + 1, np.intp)  # a stack of unfinished nodes
    for i in range(len(points)):
        order[i] = i
    start = 0
    depth = 1
    node_ends[0] = len(points)
    while depth:
        rows = order[start : node_ends[depth - 1]]
        if len(rows) <= LANE_COUNT:
            start += len(rows)
            depth -= 1
            continue
        column, mean = _choose_split(points, rows)
        below_count = 0
        for i in range(len(rows)):
            coordinates[i] = points[rows[i], column]
            below_count += coordinates[i] < mean
        unit_size = block_size if len(rows) > block_size else LANE_COUNT
        unit_count = -(-len(rows) // unit_size)
        min_units = max(unit_count // 8, 1)  # on each side, which bounds the tree's depth
        left_units = (below_count + unit_size // 2) // unit_size
        left_size = min(max(left_units, min_units), unit_count - min_units) * unit_size
        _partition_rows(coordinates, rows, left_size)
        node_ends[depth] = start + left_size
        depth += 1
    return order


@jit_internal
def _choose_split(points: np.ndarray, rows: np.ndarray) -> tuple[int, float]:
    """Return the column with the largest absolute deviation in a sample of `rows`, and its mean."""
    sample = range(0, len(rows), len(rows) // _SAMPLE_SIZE + 1)
    max_deviation = -1.0
    split = (0, 0.0)
    for column in range(points.shape[1]):
        total = deviation = 0.0
        for i in sample:
            total += points[rows[i], column]
        for i in sample:
            deviation += abs(points[rows[i], column] - total / len(sample))
        if deviation > max_deviation:
            max_deviation = deviation
            split = (column, total / len(sample))
    return split


@jit_internal
def _partition_rows(coordinates: np.ndarray, rows: np.ndarray, left_size: int) -> None:
    """Move the `left_size` rows with the smallest `coordinates` to the front, by quickselect."""
    low, high = 0, len(rows) - 1
    while low < high:
        pivot = coordinates[left_size]
        i, j = low, high
        while i <= j:
            while coordinates[i] < pivot:
                i += 1
            while coordinates[j] > pivot:
                j -= 1
            if i <= j:
                coordinates[i], coordinates[j] = coordinates[j], coordinates[i]
                rows[i], rows[j] = rows[j], rows[i]
                i, j = i + 1, j - 1
        low = i if j < left_size else low
        high = j if left_size < i else high
