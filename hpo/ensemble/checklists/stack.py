"""The fitted models of a checklist stack."""

from typing import NamedTuple

import numpy as np

from hpo.data.dataset import Arrays
from hpo.ensemble.checklists.base_estimators import FoldEstimators, StackPlan
from hpo.ensemble.checklists.combiner import Combiner
from hpo.ensemble.checklists.features import Features


class FittedStack(NamedTuple):
    """The models of all folds. A new query gets the mean of their predictions."""

    plan: StackPlan
    fold_estimators: list[FoldEstimators]
    combiners: list[Combiner]  # one per fold
    calibration: Arrays | None = None

    def select_fold(self, fold: int) -> FittedStack:
        """Return only the models that were fitted without the rows of `fold`."""
        return FittedStack(self.plan, [self.fold_estimators[fold]], [self.combiners[fold]])

    def score_species(self, features: Features, mean_scores: np.ndarray) -> np.ndarray:
        """Return (queries, species) scores, from these fields of `BasePredictions`.

        Species outside the shortlist score below all within it, in the order of `mean_scores`.
        """
        by_fold = [combiner.predict_probabilities(features) for combiner in self.combiners]
        probabilities = np.mean(by_fold, axis=0, dtype=np.float64)
        scores = mean_scores * probabilities.min(axis=1, keepdims=True)
        np.put_along_axis(scores, features.shortlist, probabilities * features.is_unseen, axis=1)
        return scores
