"""A logarithm that, unlike the C library's, vectorizes and gives the same bits on every CPU."""

import math

import numpy as np

from hpo.neighbors.jit import jit_internal
from hpo.neighbors.selection.keys import from_bits, to_bits, to_int32

_LN_2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@jit_internal
def compute_log(value: float) -> float:
    """Return ln(value) for a positive normal `value`, to within a few units in the last place.

    With value = m · 2^e and m near 1, ln m = 2·(z + z³/3 + z⁵/5 + ...) for z = (m − 1) / (m + 1).
    """
    exponent = (to_bits(value) - _SQRT_HALF_BITS) >> 52
    mantissa = from_bits(to_bits(value) - (exponent << 52))
    z = (mantissa - 1.0) / (mantissa + 1.0)
    z2 = z * z
    z4 = z2 * z2
    # The series is split into two independent dependency chains, which the CPU runs in parallel.
    even_terms = 1.0 + z4 * (1 / 5 + z4 * (1 / 9 + z4 * (1 / 13 + z4 * (1 / 17))))
    odd_terms = 1 / 3 + z4 * (1 / 7 + z4 * (1 / 11 + z4 * (1 / 15 + z4 * (1 / 19))))
    return to_int32(exponent) * _LN_2 + 2.0 * z * (even_terms + z2 * odd_terms)
