"""The registry of transforms, which are applied to the values before distances are computed.

To add a transform, add an entry to `TRANSFORMS` with an elementwise formula or a fitting function.
This module imports no Numba, because parsing a study file needs it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

Transform = Callable[[np.ndarray], np.ndarray]

MAX_MAGNITUDE = 1e75  # products of the squares of larger values overflow
EARTH_RADIUS_KM = 6371.0088


class TransformSpec(NamedTuple):
    """A transform's formula, and the properties that decide where a study may use it."""

    elementwise: Transform | None = None  # the formula, if it needs no fitting; it maps 0 to 0
    fit: Callable[[np.ndarray], Transform] | None = None  # fits it on (rows, features) values
    on_counts: bool = True  # it applies to user-item counts, and not only to tables
    searched_on_tables: bool = True
    requires_non_negative: bool = False
    spread: float = 1.0  # about the standard deviation of its output; 0/1 features are scaled to it

    @property
    def is_fitted(self) -> bool:
        """Whether it depends on the training rows of a table."""
        return self.elementwise is None


def _to_binary(values: np.ndarray) -> np.ndarray:
    return (values != 0).astype(np.float64)


def _fit_minmax(train: np.ndarray) -> Transform:
    value_range = np.ptp(train, axis=0)
    return partial(_rescale_values, train.min(axis=0), np.where(value_range > 0, value_range, 1.0))


def _fit_zscore(train: np.ndarray) -> Transform:
    value_range = np.ptp(train, axis=0)
    # Dividing by a power of two is exact, and keeps tiny squares from underflowing.
    magnitude = np.ldexp(1.0, np.frexp(value_range)[1])
    deviation = (train / magnitude).std(axis=0) * magnitude
    scale = np.where((value_range > 0) & (deviation > 0), deviation, 1.0)
    return partial(_rescale_values, train.mean(axis=0), scale)


TRANSFORMS = {
    "none": TransformSpec(np.asarray),
    "log": TransformSpec(np.log1p, requires_non_negative=True),
    "sqrt": TransformSpec(np.sqrt, requires_non_negative=True),
    "binary": TransformSpec(_to_binary, requires_non_negative=True, searched_on_tables=False),
    "minmax": TransformSpec(fit=_fit_minmax, spread=0.3),  # on counts, it scales each row instead
    "zscore": TransformSpec(fit=_fit_zscore, on_counts=False),
    "rank": TransformSpec(on_counts=False, spread=0.3),  # the tabular model fits it
}


def get_count_transform(name: str) -> Transform:
    """Return the transform `name` of dense (users, items) counts. It maps zeros to zeros."""
    transform = _scale_rows_minmax if name == "minmax" else _get_elementwise_formula(name)
    return partial(_apply_in_float64, transform)


def transform_sparse_counts(name: str, counts: Any) -> np.ndarray:
    """Return the (cells,) values that `get_count_transform` gives a CSR matrix's stored cells."""
    if name == "binary":
        return counts.data != 0
    values = counts.data.astype(np.float64)
    if name != "minmax":
        return _get_elementwise_formula(name)(values)
    row_sizes = np.diff(counts.indptr)
    low = np.repeat(counts.min(axis=1).toarray().astype(float), row_sizes)
    high = np.repeat(counts.max(axis=1).toarray().astype(float), row_sizes)
    return _scale_minmax(values, low, high)


def fit_table_transform(name: str, train: np.ndarray) -> Transform:
    """Return the transform `name` of (rows, features) values, fitted on `train` only.

    A feature that is constant in `train` is shifted but not scaled.
    """
    fit = TRANSFORMS[name].fit
    return fit(train) if fit else _get_elementwise_formula(name)


def to_sphere(degrees: np.ndarray) -> np.ndarray:
    """Convert (rows, 2) latitudes and longitudes to (rows, 3) points on the unit sphere."""
    latitude, longitude = np.radians(degrees).T
    radius = np.cos(latitude)  # of the circle of latitude
    return np.column_stack(
        [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
    )


def _get_elementwise_formula(name: str) -> Transform:
    formula = TRANSFORMS[name].elementwise
    if formula is None:
        raise ValueError(f"transform = {name!r} has no elementwise formula.")
    return formula


def _apply_in_float64(transform: Transform, counts: np.ndarray) -> np.ndarray:
    return transform(np.asarray(counts, np.float64))


def _rescale_values(shift: np.ndarray, scale: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Clipping loses nothing: beyond MAX_MAGNITUDE, a query is equally far from every row."""
    with np.errstate(over="ignore"):
        return np.clip((values - shift) / scale, -MAX_MAGNITUDE, MAX_MAGNITUDE)


def _scale_rows_minmax(counts: np.ndarray) -> np.ndarray:
    low = counts.min(axis=1, keepdims=True)
    high = counts.max(axis=1, keepdims=True)
    return _scale_minmax(counts, low, high)


def _scale_minmax(counts: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (counts - low) / np.where(high > low, high - low, 1.0)
