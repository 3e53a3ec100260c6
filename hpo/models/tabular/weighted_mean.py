"""The regressor's aggregator, and the weighted mean of rows that the classifier also uses."""

from functools import cached_property

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.base import Predictions
from hpo.models.knn.aggregator import Neighborhood
from hpo.models.tabular.aggregator import TabularAggregator
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.scoring.base import PredictionType

MAX_REGISTER_COLUMNS = 4  # the sums of this many columns stay in CPU registers


class WeightedMean(TabularAggregator):
    """Predicts  g·f(query) + Σ w·(y − g·f(neighbor)) / Σ w,  for the trend f and g = `trend`."""

    @classmethod
    def uses_fold_state(cls, params: ModelParams, prediction_type: PredictionType) -> bool:
        return bool(params.trend)

    def prepare(self, k: int, prediction_type: PredictionType) -> None:
        _ = self._residuals

    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        weights, fallback_count = neighborhood.compute_weights()
        rows = neighborhood.neighbors.rows
        means = compute_weighted_means(self._residuals, rows, weights, k_values)
        if (query_trend := self.predict_query_trend(neighborhood)) is not None:
            means += query_trend
        return Predictions(self.table.to_target_units(means[..., 0]), fallback_count)

    @cached_property
    def _residuals(self) -> np.ndarray:
        target = self.table.target[:, None]
        return target if self.train_trend is None else target - self.train_trend


@jit_cached
def compute_weighted_means(
    values: np.ndarray, rows: np.ndarray, weights: np.ndarray, k_values: np.ndarray
) -> np.ndarray:
    """Return Σ weight·values[row] / Σ weight over the first k neighbors, for each ascending k.

    `values` is (table rows, columns), and `rows` and `weights` are (queries, neighbors). The
    result is (k_values, queries, columns).
    """
    means = np.empty((len(k_values), len(rows), values.shape[1]))
    sums = np.empty(values.shape[1])
    for query in range(len(rows)):
        sums[:] = 0.0
        total_weight = 0.0
        start = 0
        for k_index in range(len(k_values)):
            stop = k_values[k_index]
            total_weight += _accumulate_rows(
                values, rows[query, start:stop], weights[query, start:stop], sums
            )
            start = stop
            for column in range(len(sums)):
                means[k_index, query, column] = sums[column] / total_weight
    return means


@jit_internal
def _accumulate_rows(
    values: np.ndarray, rows: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> float:
    """Add the weighted `rows` of `values` to `sums`, and return the sum of `weights`."""
    total_weight = 0.0
    if len(sums) > MAX_REGISTER_COLUMNS:
        for neighbor in range(len(rows)):
            total_weight += weights[neighbor]
            row = values[rows[neighbor]]
            for column in range(len(sums)):
                sums[column] += weights[neighbor] * row[column]
        return total_weight
    # With fewer than four columns, the last one is summed more than once.
    last = len(sums) - 1
    second, third = min(1, last), min(2, last)
    first_sum, second_sum, third_sum, last_sum = sums[0], sums[second], sums[third], sums[last]
    for neighbor in range(len(rows)):
        weight = weights[neighbor]
        row = values[np.uint32(rows[neighbor])]
        total_weight += weight
        first_sum += weight * row[0]
        second_sum += weight * row[second]
        third_sum += weight * row[third]
        last_sum += weight * row[last]
    sums[0], sums[second], sums[third], sums[last] = first_sum, second_sum, third_sum, last_sum
    return total_weight
