"""The interface that every ensemble implements."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import Arrays, Dataset
from hpo.ensemble.comparison import Comparison
from hpo.models.base import Model
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.splitting.split import Splits

_CALIBRATION_PREFIX = "calibration_"

# Receives the name of a stage, its completed steps and its total steps.
ProgressCallback = Callable[[str, int, int], object]


def discard_progress(stage: str, done: int, total: int) -> None:
    """The `ProgressCallback` that does nothing."""


class CandidateTrial(NamedTuple):
    """A trial that may become a member of an ensemble."""

    number: int
    params: ModelParams


class EnsembleConfig(NamedTuple):
    """The inputs of `Ensemble.train`."""

    study_name: str
    catalog: ModelCatalog
    test: Dataset | None
    splits: Splits
    ranked_trials: Sequence[CandidateTrial]  # the best first
    seed: int = 0
    on_progress: ProgressCallback = discard_progress
    cached_objective: Objective | None = None  # on `splits.search`, with the study's cache


class Ensemble(Model):
    """A model that combines trials. It is trained into named arrays, and loaded from them."""

    version: ClassVar[int]  # incremented whenever the meaning of the stored arrays changes

    @classmethod
    def supports_config(cls, config: EnsembleConfig) -> bool:
        """Return whether this ensemble can combine these trials on this data."""
        return True

    @classmethod
    @abstractmethod
    def train(cls, config: EnsembleConfig) -> tuple[Comparison, Arrays]:
        """Fit the ensemble, and compare it with the best trial on held-out queries."""

    @classmethod
    @abstractmethod
    def load(cls, arrays: Arrays, catalog: ModelCatalog, test: Dataset | None) -> Self:
        """Restore the ensemble from the arrays of `train`, with the same catalog and test set."""

    def get_weighted_members(self) -> list[tuple[ModelParams, float]]:
        """Return each member's parameters and weight, or [] if this is not their weighted mean."""
        return []

    def predict_out_of_fold(self, objective: Objective) -> np.ndarray:
        """Return (queries,) point predictions for `objective.split`, from out-of-fold members.

        An ensemble for regression must implement this, since conformal intervals depend on it.
        """
        raise NotImplementedError(f"{type(self).__name__} has no out-of-fold predictions.")


def pack_calibration(calibration: Arrays) -> Arrays:
    """Prefix the names of a calibration's arrays, to store them among an ensemble's."""
    return {_CALIBRATION_PREFIX + name: array for name, array in calibration.items()}


def unpack_calibration(arrays: Arrays) -> Arrays:
    """Return the calibration's arrays among an ensemble's `arrays`, which may be none."""
    return {
        name.removeprefix(_CALIBRATION_PREFIX): array
        for name, array in arrays.items()
        if name.startswith(_CALIBRATION_PREFIX)
    }
