"""The columns of a distance whose weights are equal, or given per feature."""

import json
from collections.abc import Mapping

import numpy as np

from hpo.models.tabular.curves import Curve, Curves
from hpo.models.tabular.preprocessor import Input, InputKind, find_number_inputs
from hpo.models.tabular.scaling import append_location, fit_scaler
from hpo.neighbors.transforms import MAX_MAGNITUDE, TRANSFORMS

MAX_ONE_HOT_LEVELS = 8  # a category with more levels is represented by its target encoding
# A category that explains a quarter of the target's variance gets a standard deviation of 2.
TARGET_ENCODING_SCALE = 4.0


def parse_fixed_weights(weighting: str) -> dict[str, float]:
    """Return the weights by feature name in the parameter `weighting`, if it is a JSON table."""
    return json.loads(weighting) if weighting.startswith("{") else {}


class FixedColumns:
    """The numbers under `transform`, and the other inputs on a comparable scale.

    `train_inputs` is the fold's (rows, inputs), and `weights` is by feature index.
    `coordinate_features`, a latitude and a longitude, are replaced by three Cartesian columns.
    The soft zero applies where the result of `expand` is 0, before `scale`.
    """

    def __init__(
        self,
        inputs: list[Input],
        train_inputs: np.ndarray,
        transform: str,
        weights: Mapping[int, float],
        coordinate_features: list[int] | None,
    ) -> None:
        number_inputs = find_number_inputs(inputs)
        self._coordinate_inputs = [number_inputs.pop(index) for index in coordinate_features or ()]
        self._number_count = len(number_inputs)
        self._min_value = 0.0 if TRANSFORMS[transform].requires_non_negative else -np.inf
        self._scaler = fit_scaler(transform, train_inputs.take([*number_inputs.values()], axis=1))
        curves = [Curve(index) for index in number_inputs.values()]
        factors = [weights.get(feature, 1.0) for feature in number_inputs]
        for index, spec in enumerate(inputs):
            factor = weights.get(spec.feature, 1.0) * TRANSFORMS[transform].spread
            is_one_hot = spec.level_count <= MAX_ONE_HOT_LEVELS
            if spec.kind is InputKind.CATEGORY and is_one_hot:
                codes = np.arange(spec.level_count + 1.0)
                curves += [Curve(index, codes, codes == code) for code in range(spec.level_count)]
                factors += [factor] * spec.level_count
            elif spec.kind is InputKind.TARGET_ENCODING and not is_one_hot:
                curves.append(Curve(index))
                factors.append(factor * TARGET_ENCODING_SCALE)
            elif spec.kind in (InputKind.MISSING_INDICATOR, InputKind.CYCLE):
                curves.append(Curve(index))
                factors.append(factor)
        if coordinate_features:
            given = [weights[feature] for feature in coordinate_features if feature in weights]
            factors += [max(given, default=1.0)] * 3
        self._curves = Curves(curves)
        self._factors = np.array(factors)

    def expand(self, input_values: np.ndarray) -> np.ndarray:
        """Map (rows, inputs) `input_values` to unscaled (rows, columns)."""
        return append_location(self._curves(input_values), input_values, self._coordinate_inputs)

    def scale(self, columns: np.ndarray) -> np.ndarray:
        """Transform and weight `columns`. A value below the transform's domain is clipped to 0."""
        numbers = slice(self._number_count)
        scaled = columns.copy()
        scaled[:, numbers] = self._scaler(np.maximum(columns[:, numbers], self._min_value))
        scaled *= self._factors
        return np.clip(scaled, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=scaled)
