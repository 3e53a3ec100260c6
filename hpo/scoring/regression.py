"""Scorers of a regression. `y_true` holds each row's value of the target."""

import numpy as np

from hpo.scoring.base import NON_NEGATIVE, PredictionType, Scorer


def compute_mean_absolute(errors: np.ndarray) -> float:
    return float(np.abs(errors).mean())


def compute_root_mean_square(errors: np.ndarray) -> float:
    return float(np.sqrt((errors * errors).mean()))


def compute_log_errors(y_pred: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return ln(1 + y_pred) − ln(1 + y_true). A negative prediction is clipped to 0."""
    return np.log1p(np.maximum(y_pred, 0)) - np.log1p(y_true)


def pair_errors(y_pred: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return (rows, 2) pairs of the true value and the error."""
    return np.stack([y_true, y_pred - y_true]).T


def compute_r2(pairs: np.ndarray) -> float:
    """Return 1 − MSE / variance. For a constant target it is 1 without errors, and otherwise 0."""
    y_true, errors = pairs.T
    if y_true.min() == y_true.max():
        return float(not errors.any())
    return float(1 - (errors * errors).mean() / y_true.var())


SCORERS = (
    Scorer("mae", False, PredictionType.VALUE, np.subtract, compute_mean_absolute, NON_NEGATIVE),
    Scorer(
        "rmse", False, PredictionType.VALUE, np.subtract, compute_root_mean_square, NON_NEGATIVE
    ),
    Scorer(
        "rmsle",
        False,
        PredictionType.VALUE,
        compute_log_errors,
        compute_root_mean_square,
        NON_NEGATIVE,
    ),
    Scorer("r2", True, PredictionType.VALUE, pair_errors, compute_r2, (-np.inf, 1.0)),
)
