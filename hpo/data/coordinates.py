"""Find the coordinate columns of a table by their names."""

import re
from collections.abc import Sequence

from hpo.data.dataset import Dataset

_LATITUDE = re.compile(r"(^|[^a-z])lat([^a-z]|$)|latitude")
_LONGITUDE = re.compile(r"(^|[^a-z])(lon|lng|long)([^a-z]|$)|longitude")
_X, _Y = (re.compile(rf"(^|[^a-z]){axis}([^a-z]|$)|^{axis}coord|coords?{axis}$") for axis in "xy")
_EASTING = re.compile("easting")
_NORTHING = re.compile("northing")
_GRID_AXIS = re.compile("utm|coord|^(e|n|east|north)$")


def is_coordinate_name(name: str) -> bool:
    patterns = (_LATITUDE, _LONGITUDE, _X, _Y, _EASTING, _NORTHING, _GRID_AXIS)
    return any(pattern.search(name.lower()) for pattern in patterns)


def find_latitude_longitude(dataset: Dataset) -> list[int] | None:
    """Return the indices of the first columns that are named as a latitude and a longitude."""
    return _find_column_pair(dataset, _LATITUDE, _LONGITUDE)


def find_planar_coordinates(dataset: Dataset) -> list[int] | None:
    """Return the indices of the first columns that are named as projected y and x coordinates."""
    return _find_column_pair(dataset, _NORTHING, _EASTING) or _find_column_pair(dataset, _Y, _X)


def find_coordinates(dataset: Dataset) -> list[int] | None:
    """Return the indices of the latitude and longitude, for a setting that requires coordinates.

    They are found by name. If a table has only two features and their names do not tell, the
    first is the latitude.
    """
    if len(dataset.columns) != 2 or dataset.levels:
        return find_latitude_longitude(dataset) or find_planar_coordinates(dataset)
    first, second = (name.lower() for name in dataset.columns)
    is_swapped = (
        _LONGITUDE.search(first) or _LATITUDE.search(second) or are_x_and_y(dataset.columns)
    )
    return [1, 0] if is_swapped else [0, 1]


def are_x_and_y(columns: Sequence[str]) -> bool:
    """Return whether two columns are named x and then y, and not as a latitude or longitude."""
    first, second = (name.lower() for name in columns)
    is_geographic = any(
        pattern.search(name) for pattern in (_LATITUDE, _LONGITUDE) for name in (first, second)
    )
    return not is_geographic and bool(_X.search(first) and _Y.search(second))


def _find_column_pair(dataset: Dataset, *patterns: re.Pattern[str]) -> list[int] | None:
    numeric_names = {
        index: name.lower()
        for index, name in enumerate(dataset.columns)
        if name not in dataset.levels and name not in dataset.dates
    }
    indices = [
        next((index for index, name in numeric_names.items() if pattern.search(name)), -1)
        for pattern in patterns
    ]
    return indices if -1 not in indices and indices[0] != indices[1] else None
