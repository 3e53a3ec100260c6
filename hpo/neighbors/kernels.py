"""Weighting kernels, which convert neighbors' distances to vote weights.

Only ratios of weights matter, so the kernels that decay are normalized by the nearest neighbor's
weight. No sigma or power can then underflow all of a query's weights, and no weight exceeds 1.

To add a kernel, add its formula and an entry in `KERNELS`. Parsing a study file needs this module,
so it imports Numba only when a formula runs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_BOUNDARY_TOLERANCE = 1e-10  # a distance this close to a radius or cutoff counts as equal to it


class ApproximateFloat64(np.float64):
    """A `dtype` for float64 weights that may be wrong in the last two bits, which is faster."""


def _compute_uniform(distances: np.ndarray, _: float, dtype: type) -> np.ndarray:
    return (distances < np.inf).astype(dtype)


def _compute_exponential(distances: np.ndarray, sigma: float, dtype: type) -> np.ndarray:
    """exp(−distance / sigma)"""
    nearest = _find_row_minima(distances)
    exponents = _compute_ramp(distances, nearest, sigma, -np.inf, dtype)
    return _apply_exp(exponents, dtype)


def _compute_gaussian(distances: np.ndarray, sigma: float, dtype: type) -> np.ndarray:
    """exp(−distance² / 2 sigma²)"""
    nearest = _find_row_minima(distances)[:, None]
    exponents = (nearest - distances) / sigma * ((nearest + distances) / sigma) / 2
    return _apply_exp(np.where(distances == nearest, 0, exponents), dtype)


def _compute_triangular(distances: np.ndarray, radius: float, dtype: type) -> np.ndarray:
    """max(0, 1 − distance / radius)"""
    radii = np.full(len(distances), radius, float)
    return _compute_ramp(distances, radii, radius, _BOUNDARY_TOLERANCE, dtype)


def _compute_inverse(distances: np.ndarray, power: float, dtype: type) -> np.ndarray:
    """1 / distance^power. If any neighbors are at distance 0, they share all the weight."""
    nearest = _find_row_minima(distances)[:, None]
    if power:
        weights = _apply_exp(power * np.log(nearest / distances), dtype)
    else:
        weights = _compute_uniform(distances, 0, dtype)
    has_exact_match = nearest[:, 0] == 0
    weights[has_exact_match] = distances[has_exact_match] == 0
    return weights


def _compute_similarity(distances: np.ndarray, power: float, dtype: type) -> np.ndarray:
    """(1 − distance)^power, and 0 from distance 1, at which two rows share no item."""
    ratios = (1 - distances) / (1 - _find_row_minima(distances)[:, None])
    if power:
        weights = _apply_exp(power * np.log(ratios), dtype)
    else:
        weights = _compute_uniform(distances, 0, dtype)
    weights[distances >= 1 - _BOUNDARY_TOLERANCE] = 0
    return weights


class Kernel(NamedTuple):
    """A kernel's formula, and the properties that decide where a study may use it."""

    # (distances, width, dtype) -> weights. Both arrays are (queries, k). An infinite distance is
    # padding, and must get the weight 0.
    formula: Callable[[np.ndarray, float, type], np.ndarray]
    width_parameter: str | None  # the model parameter that gives the width
    searched_by_default: bool = True  # otherwise only if the search space names it
    on_tables: bool = True  # it applies to tables, and not only to user-item counts


KERNELS = {
    "uniform": Kernel(_compute_uniform, None),
    "exponential": Kernel(_compute_exponential, "sigma"),
    "triangular": Kernel(_compute_triangular, "radius"),
    "inverse": Kernel(_compute_inverse, "power"),
    "gaussian": Kernel(_compute_gaussian, "sigma", searched_by_default=False),
    "similarity": Kernel(_compute_similarity, "power", searched_by_default=False, on_tables=False),
}


class KernelWeights(NamedTuple):
    values: np.ndarray  # (queries, k)
    fallback_count: int  # the queries whose weights were all 0, and were replaced


def compute_weights(
    distances: np.ndarray,
    kernel: str,
    width: float,
    cutoff: float | None,
    dtype: type = np.float64,
    rows: np.ndarray | None = None,
) -> KernelWeights:
    """Return the vote weights of neighbors.

    Args:
        distances: (queries, k).
        kernel: A key of `KERNELS`.
        width: The kernel's sigma, radius or power.
        cutoff: The distance beyond which the weight is 0, if any.
        dtype: The dtype of the weights.
        rows: The (queries, k) training rows. They select the fallback for a query whose radius or
            cutoff excludes every neighbor. With them, only its nearest neighbor votes (the lowest
            row, in a tie). Without them, all its neighbors vote equally.
    """
    with np.errstate(all="ignore"):
        weights = KERNELS[kernel].formula(distances, width, dtype)
    if cutoff is not None:
        weights *= distances <= cutoff * (1 + _BOUNDARY_TOLERANCE)
    elif kernel != "triangular":
        return KernelWeights(weights, 0)
    fallback_queries = np.flatnonzero(np.einsum("qk->q", weights) == 0)
    fallback_distances = distances[fallback_queries]
    if rows is None:
        weights[fallback_queries] = _compute_uniform(fallback_distances, 0, dtype)
    else:
        minima = fallback_distances.min(axis=1, keepdims=True)
        is_nearest = fallback_distances <= minima * (1 + _BOUNDARY_TOLERANCE)
        positions = np.where(is_nearest, rows[fallback_queries], np.inf).argmin(axis=1)
        weights[fallback_queries, positions] = 1
    return KernelWeights(weights, len(fallback_queries))


def _find_row_minima(distances: np.ndarray) -> np.ndarray:
    from hpo.neighbors.compiled_kernels import find_row_minima

    return find_row_minima(distances)


def _compute_ramp(
    distances: np.ndarray, origins: np.ndarray, width: float, min_value: float, dtype: type
) -> np.ndarray:
    from hpo.neighbors.compiled_kernels import compute_ramp

    return compute_ramp(distances, origins, float(width), min_value, np.empty(0, dtype))


def _apply_exp(exponents: np.ndarray, dtype: type) -> np.ndarray:
    """Return exp(exponents) as `dtype`, and possibly overwrite `exponents`."""
    if dtype is ApproximateFloat64:
        from hpo.neighbors.compiled_kernels import approximate_exp

        return approximate_exp(exponents)
    weights: np.ndarray = exponents.astype(dtype, copy=False)
    return np.exp(weights, out=weights)
