"""Compiled loops of the weighting kernels, which every trial runs on all neighbors."""

import numpy as np

from hpo.neighbors.jit import jit_cached
from hpo.neighbors.selection.keys import INF_BITS, from_bits, to_bits
from hpo.neighbors.simd.exponential import compute_exp_float64


@jit_cached
def find_row_minima(distances: np.ndarray) -> np.ndarray:
    """Return `distances.min(axis=1)`. It compares integer keys, so that the loop vectorizes."""
    minima = np.empty(len(distances))
    for query in range(len(distances)):
        min_key = INF_BITS
        for i in range(distances.shape[1]):
            min_key = min(min_key, to_bits(distances[query, i]))
        minima[query] = from_bits(min_key)
    return minima


@jit_cached
def compute_ramp(
    distances: np.ndarray, origins: np.ndarray, width: float, min_value: float, like: np.ndarray
) -> np.ndarray:
    """Return (origin − distance) / width in one pass, or 0 where that is below `min_value`.

    `distances` is (queries, k) and `origins` is (queries,). The result has the dtype of `like`.
    """
    result = np.empty(distances.shape, like.dtype)
    for query in range(len(distances)):
        origin = origins[query]
        for i in range(distances.shape[1]):
            value = (origin - distances[query, i]) / width
            result[query, i] = 0.0 if value < min_value else value
    return result


@jit_cached
def approximate_exp(exponents: np.ndarray) -> np.ndarray:
    """Return the float64 exponentials of (queries, k) `exponents`, up to the last two bits."""
    result = np.empty(exponents.shape)
    flat_result, flat_exponents = result.reshape(-1), exponents.reshape(-1)
    for i in range(len(flat_result)):
        flat_result[i] = compute_exp_float64(flat_exponents[i])
    return result
