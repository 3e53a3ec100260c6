"""The locations of a table's rows, and their distances from the rows to be predicted."""

from typing import NamedTuple, Self

import numpy as np

from hpo.data.coordinates import find_latitude_longitude, find_planar_coordinates
from hpo.data.dataset import Dataset
from hpo.neighbors.transforms import EARTH_RADIUS_KM, to_sphere

MAX_SAMPLED_POINTS = 5000
AREA_QUANTILES = (0.025, 0.975)  # of each coordinate, so that outliers do not widen the area
MIN_ROWS = 30
# New locations are farther than training rows if a quantile of their distances has this ratio.
COMPARED_QUANTILES = (0.25, 0.5, 0.75, 0.9)
MIN_TEST_RATIO = 1.4
MIN_AREA_RATIO = 2.0  # higher, since without a test set the new locations are an assumption
SIGNIFICANCE_LEVEL = 0.002
MIN_CDF_DIFFERENCE = 0.1


class Locator(NamedTuple):
    """Maps a table's rows to points with Euclidean distances: in km, or in the columns' unit."""

    columns: list[int]
    is_geographic: bool

    @classmethod
    def from_table(cls, train: Dataset) -> Self | None:
        """Return the locator of the columns that are named as coordinates, if there are any."""
        if columns := find_latitude_longitude(train):
            return cls(columns, not (np.abs(train.values[:, columns]) > (90, 360)).any())
        columns = find_planar_coordinates(train)
        return cls(columns, False) if columns else None

    def locate_rows(self, values: np.ndarray) -> np.ndarray:
        """Return the (rows, 2 or 3) points of (rows, features) `values`, with NaN if missing."""
        return self._to_points(values[:, self.columns])

    def sample_area(self, train: Dataset) -> np.ndarray:
        """Return points that are spread evenly over the convex hull of the training rows."""
        from scipy.spatial import ConvexHull, QhullError

        coordinates = _drop_missing(train.values[:, self.columns])
        if self.is_geographic:  # an area may cross the antimeridian
            center = np.angle(np.exp(1j * np.radians(coordinates[:, 1])).sum(), deg=True)
            coordinates[:, 1] = (coordinates[:, 1] - center + 180) % 360 - 180 + center
        low, high = np.quantile(coordinates, AREA_QUANTILES, axis=0)
        sample = np.random.default_rng(0).uniform(low, high, (MAX_SAMPLED_POINTS, 2))
        try:
            facets = ConvexHull(coordinates).equations
        except QhullError:  # the rows lie on one line
            return self._to_points(sample[:0])
        return self._to_points(sample[(sample @ facets[:, :2].T + facets[:, 2] <= 0).all(axis=1)])

    def _to_points(self, coordinates: np.ndarray) -> np.ndarray:
        return EARTH_RADIUS_KM * to_sphere(coordinates) if self.is_geographic else coordinates


def measure_nearest_distances(
    points: np.ndarray, train_points: np.ndarray, rank: int = 1
) -> np.ndarray:
    """Return each point's distance to its `rank`-th nearest training point, or NaN if missing."""
    from scipy.spatial import KDTree

    is_known = np.isfinite(points).all(axis=1)
    tree = KDTree(_drop_missing(train_points), balanced_tree=False)
    distances = np.full(len(points), np.nan)
    distances[is_known] = tree.query(points[is_known], [rank])[0][:, 0]
    return distances


def measure_new_distances(locator: Locator, train: Dataset, test: Dataset | None) -> np.ndarray:
    """Return a sample of the distances from `test`, or else from the area, to the training rows."""
    train_points = _drop_missing(locator.locate_rows(train.values))
    if len(train_points) < 3:
        return np.empty(0)
    points = locator.sample_area(train) if test is None else locator.locate_rows(test.values)
    return measure_nearest_distances(_sample_points(points), train_points)


def are_new_locations_farther(locator: Locator, train: Dataset, test: Dataset | None) -> bool:
    """Return whether new locations lie farther from the training rows than these lie apart."""
    train_points = _drop_missing(locator.locate_rows(train.values))
    if len(train_points) < MIN_ROWS:
        return False
    new = measure_new_distances(locator, train, test)
    if not len(new):
        return False
    own = measure_nearest_distances(_sample_points(train_points), train_points, rank=2)
    min_ratio = MIN_AREA_RATIO if test is None else MIN_TEST_RATIO
    new_quantiles, own_quantiles = (
        np.quantile(sample, COMPARED_QUANTILES) for sample in (new, own)
    )
    if not (new_quantiles > min_ratio * own_quantiles).any():
        return False
    # The one-sided Kolmogorov-Smirnov statistic, and its critical value.
    own, new = np.sort(own), np.sort(new)
    own_cdf, new_cdf = (
        np.searchsorted(sample, own, "right") / len(sample) for sample in (own, new)
    )
    critical_value = np.sqrt(-np.log(SIGNIFICANCE_LEVEL) / 2 * (1 / len(own) + 1 / len(new)))
    return bool((own_cdf - new_cdf).max() > max(critical_value, MIN_CDF_DIFFERENCE))


def _drop_missing(points: np.ndarray) -> np.ndarray:
    return points[np.isfinite(points).all(axis=1)]


def _sample_points(points: np.ndarray) -> np.ndarray:
    points = _drop_missing(points)
    return points[np.random.default_rng(0).permutation(len(points))[:MAX_SAMPLED_POINTS]]
