"""Which aggregations a table's search covers by default, and the ranges of the Gaussian process."""

import math
from typing import Any

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Dimension, Range, Space
from hpo.data.coordinates import find_latitude_longitude, find_planar_coordinates
from hpo.errors import HpoError
from hpo.models.base import SpaceRequest
from hpo.models.parameters import GP_PARAMETER_NAMES, TRAINED_GP_METRICS
from hpo.models.tabular.gp.columns import SpatialColumns
from hpo.models.tabular.preprocessor import find_number_inputs
from hpo.models.tabular.table import Table

MAX_DEFAULT_K = 128  # a solve costs up to k³
CLASSIFIER_BASELINE_K = 63  # labels are noisy, and gain little from more neighbors
MIN_MAP_K = 32  # kriging discounts redundant rows itself, so a smaller k only fits noise
MAX_K = 1000  # the work arrays of a solve take 32·k² bytes
MIN_ROWS_FOR_FULL_MAP = 700  # on fewer rows it overfits
# A study file that names one of these describes the weighted mean, unless it names `aggregation`.
_MEAN_NAMES = {
    "kernel", "sigma", "sigma_scale", "radius", "radius_scale", "power", "cutoff", "soft_zero"
}  # fmt: skip
_DISTANCE_NAMES = {"weighting", "transform", "metric"}
_SQUARED_SCORES = ("rmse", "rmsle")  # which the mean minimizes, and the median does not
_MAP_RANGES: Space = {
    "nugget": Range(1e-3, 3.0, log=True),
    "smoothness": Range(0.0, 2.0),
    "anisotropy": Range(1.0, 4.0, log=True),
    "angle": Range(0.0, 180.0),
}


def adapt_aggregation_space(table: Table, score: str, space: Space, request: SpaceRequest) -> Space:
    """Return the dimension `aggregation`, and the default dimensions of the process."""
    given = request.given
    aggregations = _select_aggregations(table, score, space, request)
    changes: Space = {"aggregation": Choices(aggregations)} if aggregations else {}
    if "gp" not in aggregations:
        return changes
    changes["gp_metric"] = given.get("gp_metric") or _select_metrics(table, request)
    metrics = set(changes["gp_metric"].values)
    for metric in metrics:
        _check_process(table, metric)
    if "k" in given:
        has_all = given["k"].match_value("all") is not None
        _check_k(len(table.train) if has_all else max(given["k"].numeric_values))
    if request.is_grid:
        return changes
    ranges: Space = {}
    if metrics == {"spatial"}:
        ranges = _MAP_RANGES | {"length_scale": _get_length_scale_range(table)}
    elif metrics <= set(TRAINED_GP_METRICS):
        ranges = {"length_scale": Range(0.5, 2.0, log=True)}
    return changes | {name: ranges[name] for name in ranges.keys() - given.keys()}


def get_default_k_range(gp_metrics: Dimension) -> Range:
    """Return the default range of k in a search that includes processes under `gp_metrics`."""
    min_k = MIN_MAP_K if gp_metrics.values == ("spatial",) else 1
    return Range(min_k, MAX_DEFAULT_K, 1, log=True)


def list_gp_baselines(table: Table, available_rows: int) -> dict[str, dict[str, Any]]:
    """Return the parameter values of each trained process, untuned, by name."""
    k = CLASSIFIER_BASELINE_K if table.label_count else MAX_DEFAULT_K
    shared = {"aggregation": "gp", "length_scale": 1.0, "k": min(k, available_rows)}
    return {f"{name} GP": shared | {"gp_metric": name} for name in TRAINED_GP_METRICS}


def check_gp_params(table: Table, params: ModelParams) -> None:
    """Raise `HpoError` if the process of `params` does not apply to `table`."""
    _check_process(table, params.gp_metric)
    row_count = len(table.train)
    _check_k(row_count if params.k == "all" else min(params.k, row_count))


def _select_aggregations(
    table: Table, score: str, space: Space, request: SpaceRequest
) -> tuple[str, ...]:
    """Return the aggregations to search, or () for a search without that dimension."""
    given = request.given
    if "aggregation" in given:
        return tuple(map(str, given["aggregation"].values))
    if given.keys() & GP_PARAMETER_NAMES:
        return ("gp",)
    if "aggregation" not in space:
        return ()
    excluded = {"median"} if score in _SQUARED_SCORES else set()
    has_large_k = "k" in given and (
        given["k"].match_value("all") or max(given["k"].numeric_values) > MAX_DEFAULT_K
    )
    if has_large_k or given.keys() & {*_MEAN_NAMES, *_DISTANCE_NAMES, "trend"}:
        excluded.add("gp")
    return tuple(str(name) for name in space["aggregation"].values if name not in excluded)


def _select_metrics(table: Table, request: SpaceRequest) -> Choices:
    given = request.given.keys()
    if given & {"anisotropy", "angle"}:
        return Choices(("spatial",))
    if given & _DISTANCE_NAMES or request.is_grid:
        return Choices(("none",))
    train = table.train
    coordinates = find_latitude_longitude(train) or find_planar_coordinates(train)
    is_map = coordinates is not None and len(train.columns) == 2
    if is_map:
        return Choices(("spatial",))
    if "trend" in given:
        return Choices(("none",))
    has_full_map = len(table.train) >= MIN_ROWS_FOR_FULL_MAP
    return Choices(tuple(name for name in TRAINED_GP_METRICS if has_full_map or name != "full"))


def _get_length_scale_range(table: Table) -> Range:
    """Return the range from the spacing of evenly spread rows to twice the extent of the map."""
    number_inputs = find_number_inputs(table.inputs)
    coordinates = table.train.values[:, table.coordinate_columns]
    coordinates = coordinates[~np.isnan(coordinates).any(axis=1)]
    extent = 1.0
    if len(coordinates):
        inputs = np.zeros((len(coordinates), len(number_inputs)))
        inputs[:, [number_inputs[feature] for feature in table.coordinate_columns or ()]] = (
            coordinates
        )
        extent = float(np.linalg.norm(np.ptp(SpatialColumns(table, inputs).expand(inputs), axis=0)))
    low, high = (extent or 1.0) * np.array([0.25 / math.sqrt(len(table.train)), 2])
    return Range(float(f"{low:.2g}"), float(f"{high:.2g}"), log=True)


def _check_process(table: Table, gp_metric: object) -> None:
    if gp_metric == "spatial" and table.coordinate_columns is None:
        raise HpoError(
            'gp_metric = "spatial" needs two features named as latitude and longitude, x and y, or '
            "easting and northing. Rename them, or choose another gp_metric."
        )


def _check_k(k: float) -> None:
    if k > MAX_K:
        raise HpoError(
            f'k cannot reach {k:,} with aggregation = "gp", whose cost grows with k³. '
            f"Lower k to at most {MAX_K}, or choose another aggregation."
        )
