"""How a model's error changes with the time or distance from its training rows."""

from typing import NamedTuple

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.objective import Objective
from hpo.splitting.extrapolation import ExtrapolationSplitter

MAX_BINS = 12
MIN_BIN_SIZE = 20


class ErrorProfile(NamedTuple):
    """The queries in bins of about equal size. The arrays are (bins,), by ascending distance."""

    distance_name: str
    distance_unit: str
    is_classification: bool
    distances: np.ndarray  # the mean of each bin
    errors: np.ndarray  # the mean absolute error, or the fraction of wrong labels
    baseline_errors: np.ndarray


def compute_error_profile(objective: Objective, params: ModelParams) -> ErrorProfile | None:
    """Return the profile on the objective's queries, or None if the scheme has no distances."""
    task, split = objective.task, objective.split
    splitter = task.splitter
    if not isinstance(splitter, ExtrapolationSplitter):
        return None
    distances = splitter.measure_query_distances(split)
    bin_count = int(np.clip(len(distances) // MIN_BIN_SIZE, 2, MAX_BINS))
    ranks = np.searchsorted(np.sort(distances), distances)  # equal distances share a bin
    bins = np.unique(ranks * bin_count // len(ranks), return_inverse=True)[1]
    is_classification = task.name == "classify"

    def compute_bin_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(bins, values) / np.bincount(bins)

    def compute_bin_errors(y_pred: np.ndarray) -> np.ndarray:
        y_true = objective.y_true
        return compute_bin_means(y_pred != y_true if is_classification else np.abs(y_pred - y_true))

    return ErrorProfile(
        splitter.distance_name,
        splitter.distance_unit,
        is_classification,
        compute_bin_means(distances),
        compute_bin_errors(objective.predict(params, task.prediction_type).values),
        compute_bin_errors(task.predict_baseline(split, task.prediction_type)),
    )
