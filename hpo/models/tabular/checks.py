"""Which distances a table's values allow, and which of them are searched by default."""

from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Space
from hpo.data.coordinates import find_latitude_longitude
from hpo.data.dataset import Dataset
from hpo.errors import HpoError, suggest_name
from hpo.models.base import SpaceRequest
from hpo.models.tabular.fixed_columns import parse_fixed_weights
from hpo.models.tabular.table import Table
from hpo.neighbors.distances import METRICS
from hpo.neighbors.transforms import MAX_MAGNITUDE, TRANSFORMS
from hpo.splitting.split import Split

# Above this value of rows² × features, or with categories or coordinates, the default space has
# only a few distances. Each further one would need its own neighbor search, and rarely wins.
LARGE_TABLE_COST = 2e9


class FeatureRanges(NamedTuple):
    """(features,) arrays, with zeros for a category or a column without values."""

    low: np.ndarray
    high: np.ndarray
    minmax_origin: np.ndarray  # the value that the minmax transform maps to 0

    @classmethod
    def from_datasets(cls, train: Dataset, test: Dataset | None = None) -> Self:
        matrices = [dataset.values for dataset in (train, test) if dataset]
        is_number = np.array([name not in train.levels for name in train.columns])
        lows = np.nan_to_num([np.fmin.reduce(values) for values in matrices]) * is_number
        highs = np.nan_to_num([np.fmax.reduce(values) for values in matrices]) * is_number
        return cls(lows.min(axis=0), highs.max(axis=0), lows[0])


def find_incompatibility(
    table: Table, transform: str | None, metric: str, soft_zero: float, ranges: FeatureRanges
) -> str | None:
    """Return why this distance cannot take values in `ranges`, or None if it can.

    `transform` is None for learned weights.
    """
    low, high, minmax_origin = ranges
    columns = table.train.columns
    if soft_zero < 1 and not METRICS[metric].is_additive:
        additive = " or ".join(name for name in METRICS if METRICS[name].is_additive)
        return f"On tables, soft_zero below 1 needs {additive}, not {metric}"
    magnitudes = np.maximum(-low, high)
    if (is_too_large := magnitudes > MAX_MAGNITUDE).any():
        return f"Column {columns[is_too_large.argmax()]!r} has values beyond {MAX_MAGNITUDE:g}"
    if metric == "haversine":
        if table.coordinate_columns is None:
            return "The haversine metric needs two features named as latitude and longitude"
        if len(columns) == 2 and transform not in (None, "none"):
            return f"The haversine metric takes no transform, so not {transform}"
        for column, limit in zip(table.coordinate_columns, (90, 360), strict=True):
            if magnitudes[column] > limit:
                name = columns[column]
                return f"The haversine metric needs degrees, and {name!r} is beyond ±{limit}"
        low = np.where(np.isin(np.arange(len(low)), table.coordinate_columns), 0, low)
    if transform and TRANSFORMS[transform].requires_non_negative and (low < 0).any():
        name = columns[low.argmin()]
        return f"The {transform} transform needs non-negative values, unlike those of {name!r}"
    if transform not in (None, "rank") and METRICS[metric].requires_non_negative:
        origin = minmax_origin if transform == "minmax" else 0
        is_negative = (low < origin) | (transform == "zscore")
        if is_negative.any():
            return (
                f"The {metric} metric needs non-negative values, unlike those of "
                f"{columns[is_negative.argmax()]!r} under the {transform} transform"
            )
    return None


def check_distance(table: Table, params: ModelParams) -> None:
    """Raise `HpoError` if the distance of `params` does not apply to the training rows."""
    _check_weight_names(table, params.weighting or "none")
    ranges = FeatureRanges.from_datasets(table.train)
    metric = params.metric or "euclidean"  # it is None where `gp_metric` defines the distance
    reason = find_incompatibility(table, params.transform, metric, params.soft_zero, ranges)
    if reason:
        raise HpoError(f"{reason}. Correct the data, or choose a model without it.")


def select_distances(table: Table, space: Space, request: SpaceRequest) -> Space:
    """Return the dimensions `transform` and `metric`, without defaults that the data rules out.

    Raise `HpoError` if the data rules out a value that the study file gives.
    """
    given, train = request.given, table.train
    weightings = list(map(str, space["weighting"].values)) if "weighting" in space else ["none"]
    for weighting in weightings:
        _check_weight_names(table, weighting)
    soft_zero = min(space["soft_zero"].numeric_values)
    train_ranges = FeatureRanges.from_datasets(train)
    # A default must also suit the test set and the queries of every fold.
    all_ranges = FeatureRanges.from_datasets(train, request.test)._replace(
        minmax_origin=_compute_max_fold_minimums(table, request.split)
    )

    def find_reason(transform: Any, metric: Any, ranges: FeatureRanges = all_ranges) -> str | None:
        transform = None if weightings == ["learned"] else transform
        return find_incompatibility(table, transform, metric, soft_zero, ranges)

    transforms, metrics = list(space["transform"].values), list(space["metric"].values)
    has_location = find_latitude_longitude(train) is not None and not find_reason(
        None, "haversine", train_ranges
    )
    has_only_location = has_location and len(train.columns) == 2
    is_large = len(train) * train.values.size > LARGE_TABLE_COST
    if has_only_location and "metric" not in given and not request.is_grid:
        metrics = ["haversine", "euclidean"]
    elif not request.is_plain and (has_location or train.levels or is_large):
        transforms = ["rank"] if is_large else ["zscore", "rank"]
        metrics = ["manhattan", "haversine" if has_location else "euclidean"]
    if "transform" not in given:
        required_metrics = metrics if "metric" in given or has_only_location else ["euclidean"]
        transforms = [
            transform
            for transform in transforms
            if not (request.is_plain and transform == "rank")
            and not any(find_reason(transform, metric) for metric in required_metrics)
        ]
        transforms = transforms or ["none"]
    if "metric" not in given:
        metrics = [
            metric
            for metric in metrics
            if not any(find_reason(transform, metric) for transform in transforms)
        ]
        metrics = metrics or ["euclidean"]
    for transform, metric in product(transforms, metrics):
        if reason := find_reason(transform, metric, train_ranges):
            raise HpoError(f"{reason}. Remove it from [space], or correct the data.")
    return {"transform": Choices(tuple(transforms)), "metric": Choices(tuple(metrics))}


def _check_weight_names(table: Table, weighting: str) -> None:
    columns = table.train.columns
    for name in parse_fixed_weights(weighting):
        if name not in columns:
            raise HpoError(
                f"weighting names {name!r}, which is not a feature.{suggest_name(name, columns)} "
                "Correct it, or remove it."
            )


def _compute_max_fold_minimums(table: Table, split: Split) -> np.ndarray:
    """Return, for each numeric feature, the largest of its minimums over the folds' rows."""
    train, groups = table.train, table.groups
    fold_rows = [fold.train_rows for fold in split.iter_folds(groups, refit=False)]
    minimums = np.zeros(len(train.columns))
    for feature, name in enumerate(train.columns):
        if name in train.levels:
            continue
        column = np.nan_to_num(train.values[:, feature], nan=np.inf)
        if split.has_folds:
            minimums[feature] = max(column[rows].min() for rows in fold_rows)
        else:  # only the fit without the group of the smallest value has a larger minimum
            minimums[feature] = column[groups != groups[column.argmin()]].min()
    return minimums
