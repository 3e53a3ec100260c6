"""An approximate neighbor search for training, whose metric changes too often to repay an index.

Euclidean distances come from one float32 matrix product. Manhattan neighbors are the nearest of
twice as many Euclidean ones. Predictions never use this search.
"""

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.results import Neighbors
from hpo.neighbors.selection.finalists import list_finalists
from hpo.neighbors.selection.k_smallest import find_kth_key
from hpo.neighbors.selection.keys import allocate_key_buffer, to_int32
from hpo.neighbors.simd.alignment import LANE_COUNT, round_up_to_lanes

_QUERIES_PER_BLOCK = 64
_MANHATTAN_OVERSAMPLING = 2
_MAX_FINITE_KEY = int(np.finfo(np.float32).max.view(np.int32))


def find_sample_neighbors(
    coordinates: np.ndarray, groups: np.ndarray, query_count: int, k: int, is_manhattan: bool
) -> Neighbors:
    """Return about the `k` nearest rows in other groups, for the first `query_count` rows."""
    centered = coordinates - coordinates.mean(axis=0)
    unit = np.abs(centered).max(initial=0) or 1.0
    points = np.ascontiguousarray(centered / unit, np.float32)
    half_norms = np.einsum("ij,ij->i", points, points) / 2
    candidate_count = k * _MANHATTAN_OVERSAMPLING if is_manhattan else k
    groups = np.ascontiguousarray(groups, np.int32)
    blocks = []
    for start in range(0, min(query_count, len(points)), _QUERIES_PER_BLOCK):
        block = slice(start, min(start + _QUERIES_PER_BLOCK, query_count))
        products = points[block] @ points.T
        candidates = _select_nearest(products, half_norms, groups, start, candidate_count)
        offsets = points.take(candidates, axis=0)
        offsets -= points[block, None]
        if is_manhattan:
            distances = np.einsum("ijk->ij", np.abs(offsets, out=offsets))
        else:
            distances = np.sqrt(np.einsum("ijk,ijk->ij", offsets, offsets))
        distances[candidates < 0] = np.inf
        nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
        rows = np.maximum(np.take_along_axis(candidates, nearest, 1), 0)
        blocks.append(Neighbors(rows, np.take_along_axis(distances, nearest, 1) * np.float64(unit)))
    return Neighbors.concatenate(blocks)


@jit_cached
def _select_nearest(
    products: np.ndarray,
    half_norms: np.ndarray,
    groups: np.ndarray,
    first_query: int,
    k: int,
) -> np.ndarray:
    """Return the ascending (queries, k) rows at the smallest distances, padded with −1.

    The queries are consecutive rows from `first_query`, and skip the rows of their groups.
    """
    row_count = len(half_norms)
    size = round_up_to_lanes(row_count)
    rows = np.empty((len(products), k), np.int64)
    half_squares = np.empty(size, np.float32)
    keys = np.empty((1, size), np.int32)
    finalists = np.empty(size + LANE_COUNT, np.int32)
    key_buffer = allocate_key_buffer(size)
    for row in range(row_count, size):
        half_squares[row] = np.inf
    for query in range(len(products)):
        group, half_norm = groups[first_query + query], half_norms[first_query + query]
        query_products = products[query]
        for row in range(row_count):
            value = half_norms[row] - query_products[row] + half_norm
            value = value if value > 0 else np.float32(0)
            half_squares[row] = np.float32(np.inf) if groups[row] == group else value
        finalist_count = list_finalists(half_squares, k, keys, key_buffer, finalists)
        _write_nearest_rows(keys[0], finalists[:finalist_count], key_buffer, rows[query])
    return rows


@jit_internal
def _write_nearest_rows(
    keys: np.ndarray, finalists: np.ndarray, key_buffer: np.ndarray, rows: np.ndarray
) -> None:
    """Fill `rows` with the `finalists` of the smallest finite `keys`. Ties go to the earliest."""
    for i in range(len(finalists)):
        key_buffer[i] = keys[finalists[i]]
    kth_key = min(find_kth_key(key_buffer, len(finalists), len(rows), to_int32(0)), _MAX_FINITE_KEY)
    tie_count = len(rows)
    for row in finalists:
        tie_count -= keys[row] < kth_key
    count = 0
    for row in finalists:
        tie_count -= keys[row] == kth_key
        if keys[row] < kth_key or (keys[row] == kth_key and tie_count >= 0):
            rows[count] = row
            count += 1
    for i in range(count, len(rows)):
        rows[i] = -1
