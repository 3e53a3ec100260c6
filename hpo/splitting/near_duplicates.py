"""Find clusters of nearly identical rows, such as repeated measurements without a subject id.

A query that has such a row among its neighbors is predicted far better than a new row would be.
Distances are Euclidean, with numbers in standard deviations and categories at least 1 apart.
"""

import numpy as np

from hpo.data.dataset import Dataset
from hpo.splitting.duplicates import encode_rows

MIN_ROWS = 50
MIN_COLUMNS = 2
MAX_COLUMNS = 200
MAX_SAMPLED_ROWS = 500
MAX_SAMPLED_PAIRS = 20_000_000
NEIGHBOR_COUNT = 128
MIN_AFFECTED_FRACTION = 0.1  # of the rows, which must have a near-duplicate
# Clusters are isolated if doubling the radius adds at most this fraction of pairs.
MAX_PAIR_GROWTH = 0.1
TEST_QUANTILE = 0.02  # of the test rows' distances, below which a distance is unlike theirs
MIN_TEST_AFFECTED_FRACTION = 0.3
MAX_SHUFFLED_RATIO = 0.2  # of the affected rows with shuffled columns to the actual ones
MAX_DISAGREEMENT_RATIO = 0.5  # of the targets of near-duplicates to those of the next neighbors
MAX_CLUSTER_FRACTION = 0.1
MAX_ISOLATED_RADIUS = 0.2  # of the typical distance between two rows


def find_near_duplicate_radius(train: Dataset, test: Dataset | None) -> float:
    """Return the distance within which rows are near-duplicates, or 0 if validation needs none.

    It is 0 if the test rows have near-duplicates among the training rows too.
    """
    if len(train) < MIN_ROWS or len(train.columns) - len(train.levels) < MIN_COLUMNS:
        return 0.0
    distinct_rows = np.unique(encode_rows(train.values), return_index=True)[1]
    if len(distinct_rows) < MIN_ROWS:
        return 0.0
    points = _standardize_rows(train.values[distinct_rows], train)
    rng = np.random.default_rng(0)
    sample_size = min(MAX_SAMPLED_ROWS, max(MIN_ROWS, MAX_SAMPLED_PAIRS // len(points)))
    sample = rng.permutation(len(points))[:sample_size]
    distances, neighbors = _find_other_neighbors(points, sample, NEIGHBOR_COUNT)

    radius = _find_isolating_radius(distances, np.sqrt(2 * points.var(axis=0).sum()))
    if test is not None and len(test):
        test_points = _standardize_rows(
            test.values[rng.permutation(len(test))[:sample_size]], train
        )
        test_distances = _find_neighbors(test_points, points, 1)[0][:, 0]
        if (test_distances <= radius).mean() > (distances[:, 0] <= radius).mean() / 2:
            return 0.0
        test_radius = 0.9 * np.quantile(test_distances, TEST_QUANTILE)
        if not radius and (distances[:, 0] <= test_radius).mean() >= MIN_TEST_AFFECTED_FRACTION:
            radius = test_radius
    if not radius or (distances[:, -1] <= radius).mean() > MIN_AFFECTED_FRACTION:
        return 0.0

    shuffled_distances = _find_other_neighbors(rng.permuted(points, axis=0), sample, 1)[0]
    # Shuffled columns of few values give exact copies, which are as much due to chance.
    if (shuffled_distances <= radius).mean() > MAX_SHUFFLED_RATIO * (
        distances[:, 0] <= radius
    ).mean():
        return 0.0
    target = np.asarray(train.target)[distinct_rows]
    if not _has_target_leak(target[sample], target[neighbors], distances <= radius):
        return 0.0
    radius = float(f"{radius:.3g}")
    largest_size = np.bincount(group_near_duplicates(train, radius)).max()
    return radius if largest_size <= MAX_CLUSTER_FRACTION * len(train) else 0.0


def group_near_duplicates(train: Dataset, radius: float) -> np.ndarray:
    """Return (rows,) codes that are equal for rows that steps of at most `radius` connect."""
    from sklearn.cluster import DBSCAN

    codes = encode_rows(train.values)
    points = _standardize_rows(train.values[np.unique(codes, return_index=True)[1]], train)
    return DBSCAN(radius, min_samples=1).fit_predict(points)[codes].astype(np.int32)


@np.errstate(all="ignore")
def _standardize_rows(values: np.ndarray, train: Dataset) -> np.ndarray:
    """Scale (rows, features) `values` by the columns of `train`. A missing value is the mean."""
    columns = np.unique(np.linspace(0, len(train.columns) - 1, MAX_COLUMNS).astype(int))
    train_values = train.values[:, columns]
    is_known = ~np.isnan(train_values)
    known_counts = np.maximum(is_known.sum(axis=0), 1)
    means = np.nansum(train_values, axis=0) / known_counts
    deviations = np.sqrt(np.nansum((train_values - means) ** 2, axis=0) / known_counts)
    deviations[[train.columns[column] in train.levels for column in columns]] = 1
    return np.nan_to_num((values[:, columns] - means) / deviations, posinf=0, neginf=0).clip(
        -1e6, 1e6
    )


def _find_neighbors(
    queries: np.ndarray, points: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (queries, k) distances and indices of the nearest `points`, nearest first."""
    k = min(k, len(points))
    norms = (points * points).sum(axis=1)
    distances, indices = [], []
    for chunk in np.array_split(
        queries, min(len(queries), len(queries) * len(points) // 10**6 + 1)
    ):
        squares = norms - 2 * chunk @ points.T + (chunk * chunk).sum(axis=1)[:, None]
        nearest = np.argpartition(squares, k - 1, axis=1)[:, :k]
        order = np.argsort(np.take_along_axis(squares, nearest, 1), axis=1)
        indices.append(np.take_along_axis(nearest, order, 1))
        distances.append(np.sqrt(np.take_along_axis(squares, indices[-1], 1).clip(0)))
    return np.vstack(distances), np.vstack(indices)


def _find_other_neighbors(
    points: np.ndarray, rows: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_find_neighbors` for `points[rows]`, without the nearest, which is the row itself."""
    distances, indices = _find_neighbors(points[rows], points, k + 1)
    return distances[:, 1:], indices[:, 1:]


def _find_isolating_radius(distances: np.ndarray, typical_distance: float) -> float:
    """Return the smallest radius at which the number of pairs levels off, or else 0."""
    for radius in typical_distance * np.geomspace(1e-6, MAX_ISOLATED_RADIUS, 60):
        if (distances[:, 0] <= radius).mean() < MIN_AFFECTED_FRACTION:
            continue
        pair_count = np.count_nonzero(distances <= radius)
        if np.count_nonzero(distances <= 2 * radius) <= (1 + MAX_PAIR_GROWTH) * pair_count:
            return 1.5 * radius
    return 0.0


def _has_target_leak(target: np.ndarray, neighbor_targets: np.ndarray, is_near: np.ndarray) -> bool:
    """Return whether a row's near-duplicate predicts it much better than the next row beyond.

    `target` is (rows,), and the other arguments are (rows, neighbors), nearest first.
    """
    rows = np.flatnonzero(is_near[:, 0] & ~is_near[:, -1])
    near, beyond = neighbor_targets[rows, 0], neighbor_targets[rows, is_near[rows].sum(axis=1)]
    if target.dtype.kind == "f":
        errors = [np.abs(other - target[rows]).sum() for other in (near, beyond)]
    else:
        errors = [(other != target[rows]).sum() for other in (near, beyond)]
    return bool(errors[0] < MAX_DISAGREEMENT_RATIO * errors[1])
