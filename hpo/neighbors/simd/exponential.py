"""Exponentials that, unlike the C library's, vectorize."""

import math

import numpy as np

from hpo.neighbors.jit import jit_inline

_LOG2_E = np.float32(1 / math.log(2))
# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN_2_HIGH = np.float32(355 / 512)
_LN_2_LOW = np.float32(math.log(2) - 355 / 512)
_C0, _C1, _C2, _C3, _C4, _C5, _C6, _C7 = (np.float32(1 / math.factorial(n)) for n in range(8))

_LN_2_HIGH_64 = float.fromhex("0x1.62e42feep-1")
_LN_2_LOW_64 = float.fromhex("0x1.a39ef35793c76p-33")
_COEFFICIENTS_64 = tuple(1 / math.factorial(n) for n in range(13))
_ROUNDING_OFFSET = 1.5 * 2**52  # adding it leaves the nearest integer in the lowest bits
_MIN_VALUE_64 = -750.0  # its exponential underflows to 0
_EXPONENT_SHIFT = 60  # keeps the power of two normal where the result is subnormal


@jit_inline
def compute_exp(value: np.float32) -> np.float32:
    """Return e^value for a `value` from −87 to 88, to within two units in the last place.

    With value = n · ln 2 + r and r near 0, it is 2^n · (1 + r + r²/2 + r³/6 + ...).
    """
    exponent = np.rint(value * _LOG2_E)
    r = value - exponent * _LN_2_HIGH - exponent * _LN_2_LOW
    series = _C0 + r * (_C1 + r * (_C2 + r * (_C3 + r * (_C4 + r * (_C5 + r * (_C6 + r * _C7))))))
    return series * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)


@jit_inline
def compute_exp_float64(value: float) -> float:
    """Like `compute_exp`, for a float64 `value` from −∞ to 600, to within four units."""
    value = _MIN_VALUE_64 if value < _MIN_VALUE_64 else value
    rounded = np.float64(value * (1 / math.log(2)) + _ROUNDING_OFFSET)
    exponent = rounded - _ROUNDING_OFFSET
    r = value - exponent * _LN_2_HIGH_64 - exponent * _LN_2_LOW_64
    # The even and the odd terms are independent chains, which the CPU overlaps.
    c, s = _COEFFICIENTS_64, r * r
    even = c[2] + s * (c[4] + s * (c[6] + s * (c[8] + s * (c[10] + s * c[12]))))
    odd = c[3] + s * (c[5] + s * (c[7] + s * (c[9] + s * c[11])))
    series = 1 + (r + s * (even + r * odd))
    power = np.int64((rounded.view(np.int64) + 1023 + _EXPONENT_SHIFT) << 52).view(np.float64)
    return series * power * 2.0**-_EXPONENT_SHIFT
