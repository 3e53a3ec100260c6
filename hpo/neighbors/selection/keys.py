"""Integer sort keys for non-negative floats.

A *key* is the bits of a non-negative float64, as int64. Keys have the order of their values, a
relative tolerance becomes an integer one, and loops over them vectorize without fast-math flags.

A *coarse key* is the upper 32 bits of a key. Most of the work uses those, because every CPU has
fast SIMD minima and maxima of int32, and few have them for int64.
"""

import numpy as np
from numba.extending import register_jitable

from hpo.neighbors.jit import jit_internal
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned

# Keys that differ by at most this many units in the last place count as equal.
DISTANCE_TOLERANCE = 1 << 19  # about 1e-10 of the value
SCORE_TOLERANCE = 1 << 12  # about 1e-12 of the value

INF_BITS = 0x7FF0_0000_0000_0000  # the key of infinity
PADDING_KEY = INF_BITS >> 32  # the coarse key that pads an array to a multiple of LANE_COUNT


@jit_internal
def to_bits(value: float) -> int:
    return np.float64(value).view(np.int64)  # type: ignore[return-value]


@jit_internal
def from_bits(key: int) -> float:
    return np.int64(key).view(np.float64)


@jit_internal
def to_int32(value: int) -> int:
    """Truncate to int32. Numba widens integer results to int64, which halves the SIMD lanes."""
    return np.int32(value)  # type: ignore[return-value]


@register_jitable
def allocate_key_buffer(size: int) -> np.ndarray:
    """Return an aligned int32 buffer for `size` coarse keys and their padding."""
    return allocate_aligned(size // 2 + LANE_COUNT).view(np.int32)
