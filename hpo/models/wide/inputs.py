"""One fold's fitted encoders and scalar columns, on which its trend and its distance are built."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpo.data.blocks import WideRows
from hpo.models.tabular.fold_state import FoldState
from hpo.models.wide.encoders import Encoder, IdentityEncoder
from hpo.models.wide.features import WideFeature
from hpo.models.wide.matrices import Matrix
from hpo.models.wide.table import WideTable


class Inputs(NamedTuple):
    """Some rows, with their scalar columns preprocessed and their wide features as matrices."""

    scalars: np.ndarray  # (rows, scalar inputs)
    matrices: dict[str, Matrix]  # by `WideFeature.key`, before any encoder

    def take(self, selection: slice | np.ndarray) -> Inputs:
        matrices = {key: matrix[selection] for key, matrix in self.matrices.items()}
        return Inputs(self.scalars[selection], matrices)


class FoldInputs(FoldState):
    """The tabular state of the scalar columns, and an encoder of each wide feature."""

    table: WideTable

    @cached_property
    def name(self) -> str:
        return f"wide/{super().name}"

    def get_encoder(self, feature: WideFeature, encoder_type: type[Encoder]) -> Encoder:
        if encoder_type is IdentityEncoder:
            return IdentityEncoder({})
        part = f"{feature.key}/{encoder_type.name}"
        return encoder_type(
            self.get_or_learn(part, lambda: encoder_type.learn(feature.train_matrix[self.rows]))
        )

    def convert_queries(self, features: np.ndarray | WideRows) -> Inputs:
        """Return the inputs of the `Dataset.features` of rows that were not fitted on."""
        rows = self.table.split_features(features)
        matrices = {
            feature.key: feature.to_matrix(rows.blocks[feature.name])
            for feature in self.table.features
        }
        return Inputs(self.preprocessor.transform(rows.values), matrices)

    def get_table_inputs(self) -> Inputs:
        """Return the inputs of the whole table. The matrices are shared, and must not change."""
        matrices = {feature.key: feature.train_matrix for feature in self.table.features}
        return Inputs(self.compute_all_inputs(self.compute_train_inputs()), matrices)

    def get_train_inputs(self) -> Inputs:
        """Return the inputs of `rows`."""
        inputs = self.get_table_inputs()
        return inputs if len(self.rows) == len(inputs.scalars) else inputs.take(self.rows)

    def get_left_out_trend(self) -> np.ndarray:
        """Return the additive model's leave-one-out prediction of `compute_outputs`."""
        return self._fitted_trend[1]
