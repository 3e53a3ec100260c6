"""Spatial blocks, which validation keeps whole so that it scores locations away from the data."""

import numpy as np

from hpo.data.coordinates import find_latitude_longitude, find_planar_coordinates
from hpo.data.dataset import Dataset
from hpo.errors import HpoError


def assign_spatial_blocks(train: Dataset, blocks_per_side: int) -> np.ndarray:
    """Return each row's square block, with `blocks_per_side` along the data's longer side.

    The rows without coordinates form one block.
    """
    points = _get_planar_points(train)
    has_point = ~np.isnan(points).any(axis=1)
    cells = np.full(points.shape, -1)
    if has_point.any():
        offsets = points[has_point] - points[has_point].min(axis=0)
        scaled = offsets / (offsets.max() or 1) * blocks_per_side
        cells[has_point] = np.minimum(scaled, blocks_per_side - 1)
    blocks = np.unique(cells, axis=0, return_inverse=True)[1].astype(np.int32)
    if not blocks.any():
        raise HpoError(
            f"[validation] blocks = {blocks_per_side} leaves all the rows in one block, since "
            "they have the same coordinates or none. Remove it."
        )
    return blocks


def _get_planar_points(train: Dataset) -> np.ndarray:
    """Return (rows, 2) coordinates whose scale is about the same on both axes."""
    if train.context is not None:
        return _project_degrees(train.context.latitude, train.context.longitude)
    if train.target is not None and (columns := find_latitude_longitude(train)):
        return _project_degrees(*train.values[:, columns].T)
    if train.target is not None and (columns := find_planar_coordinates(train)):
        return train.values[:, columns]
    raise HpoError(
        "[validation] blocks needs coordinates: features named latitude and longitude, or x and y, "
        "or for checklists a context with places. Add or rename them, or remove blocks."
    )


def _project_degrees(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Apply an equirectangular projection that is cut at the widest empty range of longitudes."""
    longitudes = np.sort(longitude[~np.isnan(longitude + latitude)] % 360)
    if not len(longitudes):
        return np.column_stack([latitude, longitude])
    west = np.roll(longitudes, -1)[np.diff(longitudes, append=longitudes[0] + 360).argmax()]
    central_latitude = np.radians(np.nanmin(latitude) + np.nanmax(latitude)) / 2
    return np.column_stack([latitude, (longitude % 360 - west) % 360 * np.cos(central_latitude)])
