"""The definition of the distance with context, and the encoding of context as points.

Context has three *components*: place, season and observer. With d the *item distance*, which is
the metric's distance between two rows' counts, the distance with context is

    d + unit · (place weight · place + season weight · season + observer weight · observer)

The place term is the fourth root of the straight-line distance. A power law has no length scale,
so it suits a park and a continent alike. The season term is the chord between two days on the
circle of the year, so December is next to January. The observer term is 1 for different observers.

The unit is the training rows' mean d from their centroid, so that a weight has a similar effect
under every transform and metric. Each term is scaled so that two random training rows are about 1
apart. If a training row lacks a component, that term is 1.

If the *query* lacks a component, its weight is transferred to d. Otherwise the kernel, which was
tuned with all terms, would be too wide for the remaining distance.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.transforms import EARTH_RADIUS_KM, to_sphere

DAYS_PER_YEAR = 365.2425

# The axes of a *point*: the location on a sphere, the day on a circle, and the observer's id.
PLACE_START, SEASON_START, OBSERVER_AXIS, AXIS_COUNT = 0, 3, 5, 6
CONTEXT_COMPONENTS = {
    "place": slice(PLACE_START, SEASON_START),
    "season": slice(SEASON_START, OBSERVER_AXIS),
    "observer": slice(OBSERVER_AXIS, AXIS_COUNT),
}

# Multiplies the weight that a missing component transfers to d. Among a query's neighbors, a
# context term grows about twice as fast as d / unit.
MISSING_CONTEXT_FACTOR = 2.0
_UNSEEN_OBSERVER_ID = -1.0
_KM_PER_DAY = 2.0  # only shapes the blocks of rows, so it affects the speed but not the result


class ContextWeights(NamedTuple):
    place: float
    season: float
    observer: float


class ContextEncoder:
    """Encodes context as points, with the scales and the observer ids of the `train` context.

    A context is four (rows,) arrays: latitude, longitude, day and observer. Missing values are NaN,
    or "" for the observer.

    Attributes:
        varying_components: The names of the components in which the training rows differ.
    """

    def __init__(self, train: tuple[np.ndarray, ...]) -> None:
        *_, observers = train
        self._observers = np.unique(observers[observers != ""])
        points = self._encode_unscaled(train)
        self._scales = np.ones(AXIS_COUNT)
        self.varying_components: list[str] = []
        for name, axes in CONTEXT_COMPONENTS.items():
            known = points[~np.isnan(points[:, axes.start]), axes]
            if (known != known[:1]).any():
                self.varying_components.append(name)
                if name != "observer":  # the root mean square of all pairwise distances
                    self._scales[axes] = np.sqrt(2 * known.var(axis=0).sum())

    def encode(self, context: tuple[np.ndarray, ...]) -> np.ndarray:
        """Return (rows, AXIS_COUNT) points, with NaN on all axes of a missing component."""
        return self._encode_unscaled(context) / self._scales

    def to_sort_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` to km for the tree order. Missing values are far from all others."""
        season_radius = _KM_PER_DAY * DAYS_PER_YEAR / (2 * np.pi)
        km_per_unit = np.repeat([EARTH_RADIUS_KM, season_radius, 1e-9], [3, 2, 1])
        coordinates = points * self._scales * km_per_unit
        return np.where(np.isnan(points), -3 * km_per_unit, coordinates)

    def _encode_unscaled(self, context: tuple[np.ndarray, ...]) -> np.ndarray:
        latitude, longitude, day, observer = context
        locations = to_sphere(np.column_stack([latitude, longitude]))
        locations[np.isnan(longitude)] = np.nan
        angles = 2 * np.pi * (day % DAYS_PER_YEAR) / DAYS_PER_YEAR
        positions = np.searchsorted(self._observers, observer)
        observer_ids = np.where(
            np.searchsorted(self._observers, observer, side="right") > positions,
            positions,
            np.where(observer == "", np.nan, _UNSEEN_OBSERVER_ID),
        )
        return np.column_stack([locations, np.cos(angles), np.sin(angles), observer_ids])


def compute_query_weights(points: np.ndarray, weights: ContextWeights, unit: float) -> np.ndarray:
    """Return (queries, 4) factors of the item distance and of the three context terms."""
    is_missing = np.isnan(points[:, [axes.start for axes in CONTEXT_COMPONENTS.values()]])
    component_weights = np.array(weights, np.float64)
    item_weights = 1 + MISSING_CONTEXT_FACTOR * (is_missing * component_weights).sum(axis=1)
    return np.column_stack([item_weights, ~is_missing * component_weights * unit])


def shift_scaled_distances(distances: np.ndarray, item_weights: np.ndarray) -> None:
    """Shift (queries, k) `distances` in place, to undo `item_weights` at the nearest neighbor.

    The weight of a missing component should enlarge only the differences between distances, because
    a common factor has no effect on the inverse kernel. `item_weights` is (queries,).
    """
    scaled = np.flatnonzero(item_weights > 1)
    nearest = np.nan_to_num(distances[scaled].min(axis=1), posinf=0)
    distances[scaled] -= (nearest * (1 - 1 / item_weights[scaled]))[:, None]


def compute_context_terms(
    query_points: np.ndarray, row_points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the place, season and observer terms between broadcastable (..., AXIS_COUNT) points.

    A term is NaN where either point lacks the component.
    """
    squared_place, squared_season, squared_observer = (
        ((query_points - row_points)[..., axes] ** 2).sum(axis=-1)
        for axes in CONTEXT_COMPONENTS.values()
    )
    return squared_place**0.125, squared_season**0.5, np.sign(squared_observer)
