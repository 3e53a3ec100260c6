"""Map a table's rows into the space in which distances are measured, and index them there."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.tabular.fixed_columns import FixedColumns, parse_fixed_weights
from hpo.models.tabular.fold_state import FoldState
from hpo.models.tabular.gp.columns import SpatialColumns, TrainedColumns, fit_gp_columns
from hpo.models.tabular.indexes import build_index
from hpo.models.tabular.learned_columns import LearnedColumns
from hpo.models.tabular.preprocessor import Preprocessor
from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.distances import METRICS
from hpo.neighbors.transforms import Transform, to_sphere

DistanceColumns = FixedColumns | LearnedColumns | TrainedColumns | SpatialColumns


class FeatureMap(NamedTuple):
    """A row's coordinates are `scale(preprocess(values))`. The soft zero applies in between."""

    preprocess: Transform  # from (rows, features), with missing values and category codes
    scale: Transform
    metric_name: str  # the distance between coordinates
    train_columns: np.ndarray  # the preprocessed training rows, with cross-fitted encodings

    @classmethod
    def fit(cls, params: ModelParams, state: FoldState, *, all_rows: bool = False) -> Self:
        """Fit on `state.rows`. `train_columns` holds those or, with `all_rows`, the whole table."""
        table, preprocessor = state.table, state.preprocessor
        train_inputs = state.compute_train_inputs()
        has_two_inputs = len(table.inputs) == len(table.train.columns) == 2
        if params.metric == "haversine" and has_two_inputs and params.weighting == "none":
            scale = partial(_to_unit_sphere, table.coordinate_columns)
            degrees = table.train.values if all_rows else train_inputs
            return cls(preprocessor.transform, scale, "haversine", degrees)

        gp_columns = fit_gp_columns(params.gp_metric, state, train_inputs)
        columns = gp_columns or _fit_columns(params, state, train_inputs)
        input_values = state.compute_all_inputs(train_inputs) if all_rows else train_inputs
        train_columns = columns.expand(input_values)
        preprocess = partial(_preprocess, preprocessor, columns)
        if gp_columns:
            return cls(preprocess, columns.scale, gp_columns.metric_name, train_columns)
        if params.metric == "haversine":  # the location is three Cartesian columns among others
            return cls(preprocess, columns.scale, "euclidean", train_columns)
        if METRICS[params.metric].requires_non_negative:
            offsets = np.minimum(columns.scale(train_columns).min(axis=0), 0)
            scale = partial(_scale_non_negative, columns, offsets)
            return cls(preprocess, scale, params.metric, train_columns)
        return cls(preprocess, columns.scale, params.metric, train_columns)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the (rows, columns) coordinates of new (rows, features) `values`."""
        return self.scale(self.preprocess(values))

    def build_index(self, groups: np.ndarray) -> BruteForceIndex:
        """Index `train_columns`, whose rows are in `groups`. It takes preprocessed queries."""
        return build_index(self.train_columns, groups, self.scale, self.metric_name)


def _fit_columns(
    params: ModelParams, state: FoldState, train_inputs: np.ndarray
) -> DistanceColumns:
    if params.weighting == "learned":
        return state.get_learned_columns(METRICS[params.metric].learned_as, train_inputs)
    table = state.table
    weights = {
        table.train.columns.index(name): weight
        for name, weight in parse_fixed_weights(params.weighting).items()
    }
    coordinates = table.coordinate_columns if params.metric == "haversine" else None
    return FixedColumns(table.inputs, train_inputs, params.transform, weights, coordinates)


def _preprocess(
    preprocessor: Preprocessor, columns: DistanceColumns, values: np.ndarray
) -> np.ndarray:
    return columns.expand(preprocessor.transform(values))


def _to_unit_sphere(coordinate_columns: list[int] | None, values: np.ndarray) -> np.ndarray:
    return to_sphere(values[:, coordinate_columns])


def _scale_non_negative(
    columns: DistanceColumns, offsets: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Shift the columns that are negative in training up to 0, and clip new values at 0."""
    return np.maximum(columns.scale(values) - offsets, 0)
