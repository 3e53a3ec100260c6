"""The state that is fitted on one set of a wide table's rows, as the aggregators see it."""

from functools import cached_property

import numpy as np

from hpo.data.blocks import WideRows
from hpo.data.dataset import Arrays
from hpo.models.tabular.fold_state import FoldState
from hpo.models.wide.inputs import FoldInputs
from hpo.models.wide.table import WideTable
from hpo.models.wide.trend import WideTrend, learn_trend

# A linear model of many columns fits its own rows too well, which shrinks their residuals. With at
# most this many outputs, the held-out trend of every row is stored and used instead.
MAX_HELD_OUT_OUTPUTS = 8


class WideFoldState(FoldState):
    """Its trend is a `WideTrend`, which has an output for every label."""

    table: WideTable

    def __init__(self, table: WideTable, rows: np.ndarray, learned: Arrays) -> None:
        super().__init__(table, rows, learned)
        self.inputs = FoldInputs(table, rows, learned)

    @cached_property
    def name(self) -> str:
        return f"{self.inputs.name}/combined"

    @cached_property
    def output_labels(self) -> np.ndarray:
        label_count = self.table.label_count
        return np.arange(label_count) if label_count > 2 else np.array([label_count - 1])

    @cached_property
    def trend_arrays(self) -> Arrays:
        return self.get_or_learn("trend", self._learn_trend)

    @cached_property
    def held_out_trend(self) -> np.ndarray:
        """The held-out predictions of `compute_outputs`. Only learning needs them."""
        return self._select_outputs(self._fitted_wide_trend[1])

    def predict_query_trend(self, features: np.ndarray | WideRows) -> np.ndarray:
        return self._to_target_scale(self._model.predict(self.inputs.convert_queries(features)))

    @cached_property
    def table_trend(self) -> np.ndarray:
        # The model is not kept, as a vocabulary's weights are larger than the result.
        model = WideTrend(self.inputs, self.trend_arrays)
        dtype: type = np.float64 if self._stores_held_out_trend else np.float32
        trend = self._to_target_scale(model.predict(self.inputs.get_table_inputs(), dtype))
        if self._stores_held_out_trend:
            mean, deviation = self._target_scale
            trend[self.rows] = self.trend_arrays["left_out"].astype(dtype) * deviation + mean
        return trend

    def get_calibration_trend(self) -> np.ndarray:
        positions = self.calibration_positions if self._stores_held_out_trend else slice(None)
        return self.trend_arrays["left_out"][positions].astype(np.float64)

    @property
    def _stores_held_out_trend(self) -> bool:
        return len(self.output_labels) <= MAX_HELD_OUT_OUTPUTS

    @cached_property
    def _model(self) -> WideTrend:
        return WideTrend(self.inputs, self.trend_arrays)

    @cached_property
    def _fitted_wide_trend(self) -> tuple[Arrays, np.ndarray]:
        return learn_trend(self.inputs)

    def _learn_trend(self) -> Arrays:
        positions = slice(None) if self._stores_held_out_trend else self.calibration_positions
        left_out = self.held_out_trend[positions].astype(np.float32)
        return self._fitted_wide_trend[0] | {"left_out": left_out}

    def _select_outputs(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, -len(self.output_labels) :]

    def _to_target_scale(self, predictions: np.ndarray) -> np.ndarray:
        mean, deviation = self._target_scale
        return self._select_outputs(predictions) * deviation + mean
