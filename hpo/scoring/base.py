"""The `Scorer` interface, and the types of prediction that a scorer can require."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from hpo.errors import HpoError

NON_NEGATIVE, UNIT_INTERVAL = (0.0, math.inf), (0.0, 1.0)  # values of `Scorer.bounds`


class ScoreError(HpoError):
    """A score raised an exception, or is undefined, on some predictions."""


class PredictionType(Enum):
    """The form of a model's predictions. The first three are the cheapest to compute."""

    LABEL = "label"  # (queries,) indices into the sorted labels
    VALUE = "value"  # (queries,) values of the target
    TOP_ITEMS = "top items"  # (queries, top) items in any order
    RANKING = "ranking"  # (queries, top) items, the best first
    PROBABILITIES = "probabilities"  # (queries, labels or items)
    SCORES = "scores"  # (queries, labels or items) uncalibrated scores; higher is better
    VARIANCE = "variance"  # (queries,) proportional to the expected squared error of VALUE

    @property
    def is_point(self) -> bool:
        """Whether this is a task's plain prediction, with no order, score or probability."""
        return self in (PredictionType.LABEL, PredictionType.VALUE, PredictionType.TOP_ITEMS)


def compute_mean(sample_scores: np.ndarray) -> float:
    return float(sample_scores.mean())


def check_finite_score(name: str, value: Any) -> float:
    """Return the `value` of the score `name` as a float, or raise ScoreError."""
    array = np.asarray(value) if isinstance(value, Real | np.generic | np.ndarray) else None
    if array is None or array.size != 1 or array.dtype.kind not in "biuf":
        raise ScoreError(f"The score {name} returned a {type(value).__name__}, not one number")
    if not math.isfinite(number := float(array.item())):
        raise ScoreError(f"The score {name} returned {number}")
    return number


def round_score(score: float) -> float:
    """Round to 14 significant digits, so that sums of the same terms in any order are equal."""
    return float(f"{score:.14g}")


@dataclass(frozen=True)
class Scorer:
    """A score, computed in two steps so that a bootstrap can resample the queries in between.

    `score_samples(predictions, y_true)` returns an array with one row per query, and
    `aggregate_scores` reduces any selection of those rows to the score.
    """

    name: str
    maximize: bool
    prediction_type: PredictionType
    score_samples: Callable[[np.ndarray, Any], np.ndarray]
    aggregate_scores: Callable[[np.ndarray], float] = compute_mean
    bounds: tuple[float, float] = (-math.inf, math.inf)  # the range of possible scores

    def __call__(self, predictions: np.ndarray, y_true: Any) -> float:
        return self.aggregate_scores(self.score_samples(predictions, y_true))
