"""Transforms of a table's numbers, fitted on training rows."""

import numpy as np

from hpo.models.tabular.curves import Curve, Curves
from hpo.neighbors.transforms import EARTH_RADIUS_KM, Transform, fit_table_transform, to_sphere


def fit_scaler(name: str, train: np.ndarray) -> Transform:
    """Fit the transform `name` on (rows, numbers) `train`. Ranks are linearly interpolated."""
    if name == "rank":
        return Curves([Curve(i, *compute_mid_ranks(column)) for i, column in enumerate(train.T)])
    return fit_table_transform(name, train)


def compute_mid_ranks(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values, and each one's fraction of smaller rows plus half its ties."""
    distinct, counts = np.unique(column, return_counts=True)
    return distinct, (np.cumsum(counts) - counts / 2) / len(column)


def append_location(
    columns: np.ndarray, input_values: np.ndarray, coordinate_inputs: list[int]
) -> np.ndarray:
    """Append to `columns` each row's three Cartesian coordinates on the Earth, in kilometers.

    `coordinate_inputs` indexes the latitude and longitude in `input_values`, or is empty.
    """
    if not coordinate_inputs:
        return columns
    return np.hstack([columns, EARTH_RADIUS_KM * to_sphere(input_values[:, coordinate_inputs])])
