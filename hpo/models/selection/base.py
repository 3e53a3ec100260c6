"""The interface of a criterion. It computes attributes, which `storage.best_trial` compares."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.models.catalog import ModelCatalog
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Split


class SelectionCriterion(ABC):
    """Computes a trial's attributes from its predictions for the queries of `split`."""

    # The predictions that it requires, or None for those of the scorer.
    prediction_type: ClassVar[PredictionType | None] = None

    def __init__(self, catalog: ModelCatalog, split: Split) -> None:
        self.catalog = catalog
        self.split = split

    @abstractmethod
    def supports(self, space: Space) -> bool:
        """Return whether it applies to a search of `space`."""

    def to_scorer_input(self, predictions: np.ndarray) -> np.ndarray:
        """Convert predictions of `prediction_type` to those of the scorer."""
        return predictions

    @abstractmethod
    def compute_attributes(
        self, params: ModelParams, predictions: np.ndarray, sample_scores: np.ndarray
    ) -> dict[str, Any]:
        """Return the attributes. `sample_scores` are the scorer's per-query results."""
