"""The columns of a distance whose weights are learned.

Each feature has several candidate columns, and the weights select among them. A number has its
z-score, its rank and its curve in the trend. A category has its one-hot levels, its target
encoding and its effect in the trend.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from hpo.data.dataset import Arrays
from hpo.models.tabular.additive_model import AdditiveModel
from hpo.models.tabular.curves import Curve, Curves, sum_curves
from hpo.models.tabular.preprocessor import Input, InputKind, find_number_inputs
from hpo.models.tabular.scaling import append_location, compute_mid_ranks
from hpo.models.tabular.weight_learning import learn_weights
from hpo.neighbors.transforms import MAX_MAGNITUDE

MAX_ONE_HOT_LEVELS = 16
MAX_COLUMNS = 1000
BASE_FEATURE_WEIGHT = 0.2  # the initial weight of a feature whose trend is flat
MIN_DISTANCE_FRACTION = 0.002  # a column that contributes less is dropped, to speed up the search


class _Column(NamedTuple):
    curve: Curve  # of one input
    initial_weight: float  # relative to that of its feature
    is_standardized: bool = True


class CandidateColumns:
    """All columns that the weights can select from.

    `train_inputs` is the fold's (rows, inputs). `coordinate_features`, a latitude and a
    longitude, are replaced by three Cartesian columns in kilometers.
    """

    def __init__(
        self,
        inputs: list[Input],
        train_inputs: np.ndarray,
        trend: AdditiveModel,
        coordinate_features: list[int] | None,
    ) -> None:
        self.inputs = inputs
        self.trend = trend
        number_inputs = find_number_inputs(inputs)
        self.coordinate_inputs = [number_inputs[feature] for feature in coordinate_features or ()]
        self.columns = [
            column
            for index in range(len(inputs))
            if index not in self.coordinate_inputs
            for column in self._list_columns(index, train_inputs[:, index])
        ]

    def _list_columns(self, index: int, values: np.ndarray) -> list[_Column]:
        """Return the candidates of the input at `index`, whose training `values` are given."""
        spec, identity = self.inputs[index], Curve(index)
        has_one_hot = spec.level_count <= MAX_ONE_HOT_LEVELS
        if spec.kind is InputKind.MISSING_INDICATOR:
            return [_Column(identity, 1, is_standardized=False)]
        if spec.kind is InputKind.CYCLE:
            return [_Column(identity, 0.5)]
        if spec.kind is InputKind.TARGET_ENCODING:
            return [_Column(identity, 0.5 if has_one_hot else 1)]
        knots, heights = self.trend.get_curve(index)
        trend_columns = []
        if len(knots) and heights.shape[1] == 1:
            trend_columns.append(_Column(Curve(index, knots, heights[:, 0]), 0.5))
        if spec.kind is InputKind.NUMBER:
            rank = Curve(index, *compute_mid_ranks(values))
            return [_Column(identity, 0.5), _Column(rank, 0.5), *trend_columns]
        codes = np.arange(spec.level_count + 1.0)
        is_binary = spec.level_count <= 2
        one_hot = [
            _Column(Curve(index, codes, codes == level), 1 if is_binary else 0.5, False)
            for level in range(spec.level_count if has_one_hot else 0)
        ]
        return one_hot if is_binary else one_hot + trend_columns


class LearnedColumns:
    """The `candidates` that `learn_columns` selected, with the centers and scales in `arrays`."""

    def __init__(self, candidates: CandidateColumns, arrays: Arrays) -> None:
        self._candidates, self._chosen = candidates, arrays["chosen"]
        self._curves = Curves([candidates.columns[index].curve for index in self._chosen])
        self._coordinate_inputs = candidates.coordinate_inputs
        self._centers = arrays["centres"]
        self._scales = arrays["scales"]

    def take(self, indices: np.ndarray) -> LearnedColumns:
        """Return the columns at `indices`. There must be no location among the columns."""
        arrays = {"chosen": self._chosen, "centres": self._centers, "scales": self._scales}
        return LearnedColumns(self._candidates, {name: arrays[name][indices] for name in arrays})

    def expand(self, input_values: np.ndarray) -> np.ndarray:
        """Map (rows, inputs) `input_values` to weighted (rows, columns)."""
        with np.errstate(over="ignore"):
            columns = self._curves(input_values)
            columns = append_location(columns, input_values, self._coordinate_inputs)
            columns -= self._centers
            columns *= self._scales
        return np.clip(columns, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=columns)

    def scale(self, columns: np.ndarray) -> np.ndarray:
        """Return `columns`, which `expand` has scaled already."""
        return columns


def learn_columns(
    candidates: CandidateColumns,
    train_inputs: np.ndarray,
    outputs: np.ndarray,
    groups: np.ndarray,
    power: int,
) -> Arrays:
    """Select and weight the columns for the Minkowski `power`, as arrays for `LearnedColumns`."""
    inputs, coordinate_inputs = candidates.inputs, candidates.coordinate_inputs
    feature_weights = _compute_initial_feature_weights(candidates, train_inputs)
    initial_weights = np.array(
        [
            column.initial_weight * feature_weights[inputs[column.curve.source].feature]
            for column in candidates.columns
        ]
    )
    selected = np.sort(np.argsort(-initial_weights, kind="stable")[:MAX_COLUMNS])
    columns = [candidates.columns[index] for index in selected]
    initial_weights = initial_weights[selected]

    curves = Curves([column.curve for column in columns])
    values = append_location(curves(train_inputs), train_inputs, coordinate_inputs)
    centers = values.mean(axis=0)
    values -= centers
    units = np.where(np.ptp(values, axis=0) > 1e-150, values.std(axis=0), np.inf)
    units[: len(columns)][[not column.is_standardized for column in columns]] = 1
    # The three location columns come last, and share one parameter.
    parameter_indices = np.minimum(np.arange(values.shape[1]), len(columns))
    if coordinate_inputs:
        units[-3:] = np.linalg.norm(values[:, -3:].std(axis=0)) or 1
        location_weight = sum(feature_weights[inputs[i].feature] for i in coordinate_inputs)
        initial_weights = np.append(initial_weights, [location_weight] * 3)
    values /= units

    weights = initial_weights
    if values.shape[1]:
        categories = _group_category_columns(inputs, columns)
        weights = learn_weights(
            values, outputs, groups, initial_weights, power, parameter_indices, categories
        )
    contributions = (weights * np.abs(values).mean(axis=0)) ** power
    min_fraction = min(MIN_DISTANCE_FRACTION, 0.1 / max(len(contributions), 1))
    is_retained = contributions >= min_fraction**power * contributions.sum()
    scales = weights / units
    if coordinate_inputs:  # the location keeps the weight 1, so that distances are in kilometers
        is_retained[-3:] = True
        scales = scales / scales[-1]
    return {
        "chosen": selected[is_retained[: len(selected)]],
        "centres": centers[is_retained],
        "scales": scales[is_retained],
    }


def _group_category_columns(inputs: list[Input], columns: list[_Column]) -> list[np.ndarray]:
    """Return the indices in `columns` of each categorical feature that has any."""
    indices_by_feature = defaultdict(list)
    for index, column in enumerate(columns):
        if (spec := inputs[column.curve.source]).level_count:
            indices_by_feature[spec.feature].append(index)
    return list(map(np.array, indices_by_feature.values()))


def _compute_initial_feature_weights(
    candidates: CandidateColumns, train_inputs: np.ndarray
) -> np.ndarray:
    """Return (features,) weights that grow with the standard deviation of their trend curves."""
    starts, knots, heights = candidates.trend[:3]
    input_effects = [
        sum_curves(train_inputs[:, index, None], starts[index : index + 2], knots, heights).std()
        for index in range(train_inputs.shape[1])
    ]
    feature_effects = np.bincount([spec.feature for spec in candidates.inputs], input_effects)
    return feature_effects / (feature_effects.mean() or 1) + BASE_FEATURE_WEIGHT
