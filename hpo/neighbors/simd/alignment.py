"""Array sizes and addresses for SIMD loops. Both Python and compiled code call these functions."""

import numpy as np
from numba.extending import register_jitable

LANE_COUNT = 32  # the maximum number of values that one iteration of a vectorized loop processes


@register_jitable
def round_up_to_lanes(size: int) -> int:
    """Round `size` up to a multiple of LANE_COUNT, so that a vectorized loop has no remainder."""
    return (size + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT


@register_jitable
def allocate_aligned(size: int) -> np.ndarray:
    """Return `size` float64 zeros that start on a 64-byte cache line.

    No vector load or store then straddles two cache lines.
    """
    buffer = np.zeros(size + 8)
    start = 8 - np.int64(buffer.ctypes.data) % 64 // 8
    return buffer[start : start + size]
