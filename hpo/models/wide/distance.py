"""Map a wide table's rows into the space in which distances are measured, and index them there.

The squared distance is a weighted sum over the *parts*: each wide feature, and the scalar columns
together. Under the cosine metric, each wide feature is first scaled to unit length.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.blocks import WideRows
from hpo.data.column_types.vector import MAX_VECTOR_MAGNITUDE
from hpo.data.dataset import Arrays
from hpo.models.tabular.fixed_columns import FixedColumns, parse_fixed_weights
from hpo.models.tabular.learned_columns import CandidateColumns, LearnedColumns, learn_columns
from hpo.models.wide.block_weights import learn_block_weights, sample_rows
from hpo.models.wide.encoders import Encoder
from hpo.models.wide.features import WideFeature
from hpo.models.wide.fold_state import WideFoldState
from hpo.models.wide.index import Coordinates, ProductIndex
from hpo.models.wide.inputs import Inputs
from hpo.models.wide.matrices import Matrix, normalize_rows

# The scalar columns are weighted for the residuals of the trend, plus this part of their own model.
ADDITIVE_FRACTION = 0.5

Part = Callable[[Inputs], Matrix]


class WideDistance:
    """The distance of `params`, fitted on `state.rows`."""

    def __init__(self, params: ModelParams, state: WideFoldState) -> None:
        self._state = state
        self._is_cosine = params.metric == "cosine"
        table, is_learned = state.table, params.weighting == "learned"
        self._parts: list[Part] = []
        for feature in table.features:
            encoder_type = feature.get_distance_encoder(is_learned=is_learned)
            encoder = state.inputs.get_encoder(feature, encoder_type)
            self._parts.append(partial(self._encode_feature, feature, encoder))
        given = parse_fixed_weights(params.weighting)
        weights = [given.get(feature.name, 1.0) for feature in table.features]
        if table.inputs:
            self._parts.append(self._fit_scalar_part(params))
            weights.append(1.0)
        if is_learned and len(self._parts) > 1:
            learned = state.get_or_learn(f"{params.metric} parts", self._learn_part_weights)
            weights = learned["weights"].tolist()
        self._weights = weights

    def transform(self, features: np.ndarray | WideRows) -> Coordinates:
        """Return the coordinates of the `Dataset.features` of new rows."""
        return self.compute_coordinates(self._state.inputs.convert_queries(features))

    def compute_coordinates(self, inputs: Inputs) -> Coordinates:
        pairs = zip(self._parts, self._weights, strict=True)
        return Coordinates.from_matrices(
            [_scale_matrix(part(inputs), weight) for part, weight in pairs]
        )

    def build_index(self, inputs: Inputs, groups: np.ndarray) -> ProductIndex:
        """Index the rows `inputs`, which are in `groups`."""
        return ProductIndex(self.compute_coordinates(inputs), groups, is_cosine=self._is_cosine)

    def _encode_feature(self, feature: WideFeature, encoder: Encoder, inputs: Inputs) -> Matrix:
        vectors = encoder.transform(inputs.matrices[feature.key])
        needs_scaling = self._is_cosine and not feature.has_unit_length
        return normalize_rows(vectors) if needs_scaling else vectors

    def _fit_scalar_part(self, params: ModelParams) -> Part:
        state, table = self._state, self._state.table
        train_inputs = state.inputs.compute_train_inputs()
        columns: FixedColumns | LearnedColumns
        if params.weighting == "learned":
            candidates = CandidateColumns(table.inputs, train_inputs, state.inputs.trend, None)
            learn = partial(self._learn_scalar_columns, candidates, train_inputs)
            columns = LearnedColumns(candidates, state.get_or_learn("scalars", learn))
        else:
            given = parse_fixed_weights(params.weighting)
            weights = {j: given.get(name, 1.0) for j, name in enumerate(table.train.columns)}
            columns = FixedColumns(table.inputs, train_inputs, params.transform, weights, None)
        # Centering keeps the digits of a column with a large offset, such as a date, in float32.
        center = np.median(columns.scale(columns.expand(train_inputs)), axis=0)
        return partial(_encode_scalars, columns, center)

    def _learn_scalar_columns(
        self, candidates: CandidateColumns, train_inputs: np.ndarray
    ) -> Arrays:
        state, inputs = self._state, self._state.inputs
        trend = state.held_out_trend
        if trend.shape[1] > 1:
            trend = trend[:, inputs.output_labels]
        residuals = inputs.compute_outputs() - trend
        residuals += ADDITIVE_FRACTION * inputs.get_left_out_trend()
        return learn_columns(candidates, train_inputs, residuals, state.table.groups[state.rows], 2)

    def _learn_part_weights(self) -> Arrays:
        state = self._state
        positions = sample_rows(len(state.rows))
        sample = state.inputs.get_table_inputs().take(state.rows[positions])
        weights = learn_block_weights(
            [part(sample) for part in self._parts],
            state.compute_outputs()[positions],
            state.held_out_trend[positions].astype(np.float64),
            state.table.groups[state.rows[positions]],
        )
        return {"weights": weights}


def _encode_scalars(
    columns: FixedColumns | LearnedColumns, center: np.ndarray, inputs: Inputs
) -> np.ndarray:
    return columns.scale(columns.expand(inputs.scalars)) - center


def _scale_matrix(matrix: Matrix, weight: float) -> Matrix:
    """Return float32 coordinates, which are limited so that their products stay finite."""
    if weight == 1 and matrix.dtype == np.float32:
        return matrix
    with np.errstate(over="ignore"):
        scaled = (matrix * weight).astype(np.float32, copy=False)
    values = scaled if isinstance(scaled, np.ndarray) else scaled.data
    np.clip(values, -MAX_VECTOR_MAGNITUDE, MAX_VECTOR_MAGNITUDE, out=values)
    return scaled
