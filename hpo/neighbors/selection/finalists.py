"""Reduce a long array to a few more than its k smallest values, in two vectorized passes."""

import numpy as np

from hpo.neighbors.jit import jit_internal
from hpo.neighbors.selection.k_smallest import find_kth_key
from hpo.neighbors.selection.keys import to_int32
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT, round_up_to_lanes
from hpo.neighbors.simd.intrinsics import append_set_bits, mask_less_equal

_BUCKETS_PER_NEIGHBOR = 4  # the k-th smallest of their minima then admits about 1.15·k rows


@jit_internal
def list_finalists(
    values: np.ndarray, k: int, rounded: np.ndarray, minima: np.ndarray, positions: np.ndarray
) -> int:
    """Write to `positions` a few more than the `k` smallest of `values`, and return their count.

    The values are rounded to float32 and dealt into buckets. At least `k` of them are at or below
    the k-th smallest of the buckets' minima.

    Args:
        values: (padded rows,) non-negative floats, padded with infinity to whole vectors.
        k: The number of neighbors.
        rounded: (1, padded rows) int32 scratch space.
        minima: Scratch space from `allocate_key_buffer(padded rows)`.
        positions: (padded rows + LANE_COUNT,) int32 output, ascending.
    """
    bucket_count = min(round_up_to_lanes(_BUCKETS_PER_NEIGHBOR * k), len(values))
    smallest = minima.view(np.float32)
    for first_row in range(0, len(values), bucket_count):
        for bucket in range(0, min(bucket_count, len(values) - first_row), LANE_COUNT):
            leaf_values = vector.to_float32(vector.load(values, first_row + bucket))
            vector.store(rounded, first_row + bucket, leaf_values)
            if first_row:
                leaf_values = vector.minimum(leaf_values, vector.load(smallest, bucket))
            vector.store(smallest, bucket, leaf_values)
    # One more unit in the last place of a float32 covers DISTANCE_TOLERANCE.
    limit = to_int32(find_kth_key(minima, bucket_count, k, to_int32(0)) + 1)
    count = 0
    for start in range(0, len(values), LANE_COUNT):
        mask = mask_less_equal(rounded, 0, start, limit)
        if mask != 0:
            count = append_set_bits(mask, start, positions, count)
    return count
