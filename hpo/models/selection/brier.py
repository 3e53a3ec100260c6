"""Score accuracy together with a smoother loss, by which the best trial is then selected.

Accuracy is a count, so the largest of hundreds of nearly equal values is mostly noise. Among the
trials within one standard error of the best accuracy, the one with the lowest Brier score is best.
"""

import math
from functools import cached_property

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Range, Space
from hpo.models.selection.base import SelectionCriterion
from hpo.scoring.base import PredictionType, round_score
from hpo.tasks.tabular import ClassificationTask

MAX_SCORE_CELLS = 5_000_000  # queries × labels, which each trial then holds in memory


class BrierCriterion(SelectionCriterion):
    prediction_type = PredictionType.SCORES

    def supports(self, space: Space) -> bool:
        """Return whether a search of `space` compares aggregations by accuracy, without a balance.

        Without a balance, the predicted label is the one with the largest score.
        """
        task = self.catalog.task
        if not isinstance(task, ClassificationTask) or task.scorer.name != "accuracy":
            return False
        fits_memory = len(self.split.rows) * len(task.labels) <= MAX_SCORE_CELLS
        has_balance = "balance" in space and any(space["balance"].numeric_values)
        has_aggregations = "aggregation" in space and space["aggregation"].size > 1
        k = space.get("k")
        is_search = isinstance(k, Range) and k.log  # a grid cannot have such a range
        return fits_memory and has_aggregations and is_search and not has_balance

    def to_scorer_input(self, predictions: np.ndarray) -> np.ndarray:
        """Return the label with the largest score. Ties, up to rounding error, go to the first."""
        return predictions.round(12).argmax(axis=-1)

    def compute_attributes(
        self, params: ModelParams, predictions: np.ndarray, sample_scores: np.ndarray
    ) -> dict[str, float]:
        """Return the Brier score of (queries, labels) scores, and the accuracy's standard error."""
        query_count, accuracy = len(predictions), float(sample_scores.mean())
        errors = np.clip(predictions, 0, 1)
        errors[np.arange(query_count), self._y_true] -= 1
        return {
            "brier_score": round_score(float(np.einsum("ij,ij->", errors, errors)) / query_count),
            "standard_error": round_score(math.sqrt(accuracy * (1 - accuracy) / query_count)),
        }

    @cached_property
    def _y_true(self) -> np.ndarray:
        return self.catalog.task.get_targets(self.split)
