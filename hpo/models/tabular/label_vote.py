"""The classifier's aggregator: a weighted vote, with a trend, a balance and a calibration."""

from functools import cached_property

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.base import Predictions
from hpo.models.knn.aggregator import Neighborhood
from hpo.models.tabular.aggregator import TabularAggregator
from hpo.models.tabular.table import MAX_OUTPUTS
from hpo.models.tabular.weighted_mean import MAX_REGISTER_COLUMNS, compute_weighted_means
from hpo.neighbors.results import Neighbors
from hpo.neighbors.voting.dense import select_top_unseen_items, sum_votes
from hpo.scoring.base import PredictionType

MAX_RESIDUAL_CELLS = 1_000_000  # rows × labels; every trial would compute them again


def select_balanced_labels(
    fractions: np.ndarray, frequencies: np.ndarray, balance: float
) -> np.ndarray:
    """Return the label with the largest fraction / frequency^`balance`. Ties go to the first."""
    return (fractions / frequencies**balance).round(12).argmax(axis=-1)


class LabelVote(TabularAggregator):
    """A label's score is the `WeightedMean` of its indicator: its fraction of the vote."""

    @classmethod
    def uses_fold_state(cls, params: ModelParams, prediction_type: PredictionType) -> bool:
        is_balanced = prediction_type.is_point and params.balance
        return bool(params.trend or is_balanced or prediction_type is PredictionType.PROBABILITIES)

    def prepare(self, k: int, prediction_type: PredictionType) -> None:
        if self.uses_fold_state(self.params, prediction_type):
            _ = self._residuals, self.trend_weight and self.state.table_trend
        if prediction_type is PredictionType.PROBABILITIES:
            self.get_label_calibration(k)

    def count_outputs(self, k_values: np.ndarray, prediction_type: PredictionType) -> int:
        if self.uses_fold_state(self.params, prediction_type):
            return self.table.label_count * len(k_values)
        return 1

    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        rows = neighborhood.neighbors.rows
        weights, fallback_count = neighborhood.compute_weights()
        if not self.uses_fold_state(self.params, prediction_type):
            vote = self._select_labels if prediction_type.is_point else self._count_votes
            return Predictions(vote(rows, weights, k_values), fallback_count)
        query_trend = self.predict_query_trend(neighborhood)
        values = self._compute_fractions(rows, weights, k_values, query_trend)
        if prediction_type.is_point:
            frequencies = self.state.label_frequencies
            values = select_balanced_labels(values, frequencies, self.params.balance)
        elif prediction_type is PredictionType.PROBABILITIES:
            values = np.stack(
                [
                    self.get_label_calibration(int(k)).predict_probabilities(fractions)
                    for k, fractions in zip(k_values, values, strict=True)
                ]
            )
        return Predictions(values, fallback_count)

    def _select_labels(
        self, rows: np.ndarray, weights: np.ndarray, k_values: np.ndarray
    ) -> np.ndarray:
        """Return the (k_values, queries) labels with the most weight. Ties go to the first."""
        label_count = self.table.label_count
        excluded = np.zeros((len(rows), label_count), bool)
        precedence = np.arange(label_count, dtype=np.int32)
        labels = select_top_unseen_items(
            self.table.label_votes, rows, weights, excluded, precedence, 1, k_values
        )
        return labels[..., 0]

    def _count_votes(
        self, rows: np.ndarray, weights: np.ndarray, k_values: np.ndarray
    ) -> np.ndarray:
        """Return the (k_values, queries, labels) fractions of the neighbors' weight."""
        fractions = []
        for k in k_values:
            totals = sum_votes(self.table.label_votes, rows[:, :k], weights[:, :k])
            totals = totals[:, : self.table.label_count]
            fractions.append(totals / totals.sum(axis=1, keepdims=True))
        return np.stack(fractions)

    def _compute_fractions(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        k_values: np.ndarray,
        query_trend: np.ndarray | None,
    ) -> np.ndarray:
        """Return (k_values, queries, labels) fractions, which a trend can take outside [0, 1]."""
        if self._residuals is None:
            fractions = self._count_votes(rows, weights, k_values)
            if query_trend is not None:
                changes = compute_weighted_means(self.state.table_trend, rows, weights, k_values)
                changes *= -self.trend_weight
                changes += query_trend
                labels = self.state.output_labels
                has_all_labels = np.array_equal(labels, np.arange(self.table.label_count))
                fractions[..., slice(None) if has_all_labels else labels] += changes
            return fractions
        means = compute_weighted_means(self._residuals, rows, weights, k_values)
        if query_trend is not None:
            means += query_trend
        if self.table.label_count == 2:
            return np.concatenate([1 - means, means], axis=-1)
        return means[..., np.argsort(self.state.output_labels)]

    @cached_property
    def _residuals(self) -> np.ndarray | None:
        """(table rows, outputs) one-hot labels minus the trend, or None if counting is faster."""
        label_count = self.table.label_count
        is_small = label_count <= min(MAX_OUTPUTS, MAX_RESIDUAL_CELLS // len(self.table.target))
        if label_count > MAX_REGISTER_COLUMNS and not (self.params.trend and is_small):
            return None
        one_hot = self.table.target[:, None] == self.state.output_labels
        return one_hot - (0.0 if self.train_trend is None else self.train_trend)

    def predict_calibration_scores(
        self, neighbors: Neighbors, trend: np.ndarray | None
    ) -> np.ndarray:
        k_values = np.array([neighbors.rows.shape[1]])
        # A row has no neighbor, and NaN fractions, if all rows are in its group.
        with np.errstate(invalid="ignore"):
            weights = self.kernel.compute_weights(neighbors).values
            fractions = self._compute_fractions(neighbors.rows, weights, k_values, trend)
        return np.nan_to_num(fractions[0])
