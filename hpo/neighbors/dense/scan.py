"""Measure a batch of queries against all rows, and select each query's nearest.

The rows are stored in *leaves* of LANE_COUNT rows, one per SIMD lane, so a leaf's sums stay in
registers while each keeps its column order. A leaf serves the whole batch from the CPU cache.
"""

import numpy as np

from hpo.neighbors.compiled_distances import convert_sums_to_lines
from hpo.neighbors.distances import BRAY_CURTIS, EUCLIDEAN, MANHATTAN, SIGNED_COSINE
from hpo.neighbors.jit import jit_cached, jit_inline
from hpo.neighbors.selection.finalists import list_finalists
from hpo.neighbors.selection.k_smallest import select_k_smallest
from hpo.neighbors.selection.keys import DISTANCE_TOLERANCE, INF_BITS, allocate_key_buffer
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.simd.vector import Vector

METRIC_CODES = (MANHATTAN, EUCLIDEAN, BRAY_CURTIS, SIGNED_COSINE)  # that the scan supports


@jit_inline
def measure_rows(leaves: np.ndarray, leaf: int, squared: bool, point: np.ndarray) -> Vector:
    """Return the Minkowski line values from `point` to the rows of one leaf."""
    totals = vector.broadcast(0.0)
    start = leaf * len(point) * LANE_COUNT
    if squared:
        for column in range(len(point)):
            differences = vector.load(leaves, start + column * LANE_COUNT) - point[column]
            totals = totals + differences * differences
    else:
        for column in range(len(point)):
            differences = vector.load(leaves, start + column * LANE_COUNT) - point[column]
            totals = totals + vector.absolute(differences)
    return totals


@jit_inline
def _sum_leaf(leaves: np.ndarray, leaf: int, metric_code: int, point: np.ndarray) -> Vector:
    """Return the pair sums of `compiled_distances` for `point` and the rows of one leaf."""
    if metric_code in (MANHATTAN, EUCLIDEAN):
        return measure_rows(leaves, leaf, metric_code == EUCLIDEAN, point)
    totals = vector.broadcast(0.0)
    for column in range(len(point)):
        x, y = point[column], vector.load(leaves, (leaf * len(point) + column) * LANE_COUNT)
        totals = totals + (vector.minimum(x, y) if metric_code == BRAY_CURTIS else y * x)
    return totals


@jit_cached
def sum_pairs(metric_code: int, leaves: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the (queries, leaves · LANE_COUNT) pair sums under one of the METRIC_CODES.

    `leaves` is (leaves, columns, LANE_COUNT) and `queries` is (queries, columns), both transformed.
    """
    size = len(leaves) * LANE_COUNT
    sums = np.empty((len(queries), size))
    for leaf in range(len(leaves)):
        for query in range(len(queries)):
            leaf_sums = _sum_leaf(leaves, leaf, metric_code, queries[query])
            vector.store(sums, query * size + leaf * LANE_COUNT, leaf_sums)
    return sums


@jit_cached
def select_nearest_rows(
    metric_code: int,
    pair_sums: np.ndarray,
    row_totals: np.ndarray,
    row_groups: np.ndarray,
    query_totals: np.ndarray,
    query_groups: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (queries, k) rows and line values, in row order, padded with row 0 at infinity.

    Args:
        metric_code: One of METRIC_CODES.
        pair_sums: (queries, padded rows), from `sum_pairs`.
        row_totals: (padded rows,) sums of value^power.
        row_groups: (padded rows,) float64, padded with NaN.
        query_totals: (queries,) sums of value^power.
        query_groups: (queries,). A query skips the rows of its group.
        k: The number of neighbors.
    """
    query_count, size = pair_sums.shape
    out_rows = np.empty((query_count, k), np.int32)
    out_keys = np.empty((query_count, k), np.int64)
    values, row_sums = np.empty(size), np.empty(size)
    value_keys = values.view(np.int64)
    rounded = np.empty((1, size), np.int32)
    positions = np.empty(size + LANE_COUNT, np.int32)
    keys = np.empty(size, np.int64)
    selected = np.empty(size, np.int64)
    key_buffer = allocate_key_buffer(size)
    for query in range(query_count):
        source = pair_sums[query]
        if metric_code not in (MANHATTAN, EUCLIDEAN):  # whose pair sums are the line values
            for row in range(size):
                values[row], row_sums[row] = source[row], row_totals[row]  # all columns are present
            convert_sums_to_lines(metric_code, query_totals[query], row_totals, values, row_sums)
            source = values
        for start in range(0, size, LANE_COUNT):
            is_eligible = vector.load(row_groups, start) != query_groups[query]
            leaf_values = vector.where(is_eligible, vector.load(source, start), np.inf)
            vector.store(values, start, leaf_values)
        count = 0
        for i in range(list_finalists(values, k, rounded, key_buffer, positions)):
            positions[count], keys[count] = positions[i], value_keys[positions[i]]
            selected[count] = count
            count += keys[count] < INF_BITS
        if count > k:
            select_k_smallest(
                keys[:count], positions[:count], k, DISTANCE_TOLERANCE, key_buffer, selected
            )
        for i in range(k):
            is_valid = i < count
            out_rows[query, i] = positions[selected[i]] if is_valid else 0
            out_keys[query, i] = keys[selected[i]] if is_valid else INF_BITS
    return out_rows, out_keys.view(np.float64)
