"""Call a scikit-learn scorer, which expects an estimator, on predictions that are already made."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class _UnavailableFeatures:
    """Takes the position of X, so that a scorer which reads the features fails."""


class _FixedRegressor(RegressorMixin, BaseEstimator):
    def __init__(self, y_pred: np.ndarray) -> None:
        self.y_pred = y_pred

    def predict(self, X: Any) -> np.ndarray:
        return self.y_pred


class _FixedClassifier(ClassifierMixin, BaseEstimator):
    """`y_pred` is (rows,) labels, or (rows, labels) probabilities."""

    def __init__(self, y_pred: np.ndarray, labels: np.ndarray) -> None:
        self.y_pred = y_pred
        self.classes_ = self.labels = labels

    def predict(self, X: Any) -> np.ndarray:
        return self.y_pred if self.y_pred.ndim == 1 else self.labels[self.y_pred.argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        if self.y_pred.ndim == 1:
            raise TypeError("probabilities need make_scorer(..., response_method='predict_proba')")
        return self.y_pred


def adapt_scorer(scorer: Any, labels: np.ndarray | None) -> Callable[[Any, Any], Any]:
    """Return `scorer` as a function of `(y_true, y_pred)`. `labels` is None for a regression."""

    def compute_score(y_true: np.ndarray, y_pred: np.ndarray) -> Any:
        estimator = _FixedRegressor(y_pred) if labels is None else _FixedClassifier(y_pred, labels)
        with config_context(skip_parameter_validation=True):
            return scorer(estimator, _UnavailableFeatures(), y_true)

    return compute_score
