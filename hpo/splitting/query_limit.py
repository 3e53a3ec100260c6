"""The default number of validation queries of a large table.

A trial's time is proportional to its queries, but the noise of its score falls only with their
square root. A sample therefore suffices, unless the score depends on a few rows, such as those of
a rare label or a heavy tail.
"""

import math

import numpy as np

from hpo.config.study import Validation
from hpo.data.dataset import Dataset
from hpo.splitting.groups import build_validation_groups
from hpo.splitting.shuffled import HOLDOUT_FRACTION

MIN_QUERY_LIMIT = 20_000
MIN_EFFECTIVE_QUERIES = 4000
_ROW_AVERAGED_LABEL_SCORES = ("accuracy", "log_loss")  # any other may weight the labels equally


def compute_label_influences(classes: np.ndarray, score: str) -> np.ndarray:
    """Return each row's relative effect on `score`, given its label's index in `classes`."""
    label_counts = np.bincount(classes)
    if score in _ROW_AVERAGED_LABEL_SCORES:
        return (classes != label_counts.argmax()).astype(np.float64)
    return 1 / label_counts[classes]


def compute_value_influences(target: np.ndarray, score: str) -> np.ndarray:
    """Return each row's relative effect on `score`: its loss under a constant prediction."""
    if score == "rmsle":
        target = np.log1p(np.maximum(target, 0))
    target = target / (np.abs(target).max() or 1)  # keeps the powers from overflowing
    if score == "mae":
        return np.abs(target - np.median(target))
    return (target - target.mean()) ** 2


def compute_query_limit(influences: np.ndarray) -> int | None:
    """Return how many queries have an effective size of MIN_EFFECTIVE_QUERIES, or None for all.

    The effective size is Kish's (Σ w)² / Σ w², for the (rows,) `influences` w. The result is at
    least MIN_QUERY_LIMIT.
    """
    rows_per_effective_row = 1.0
    if mean := influences.mean():
        rows_per_effective_row = ((influences / mean) ** 2).mean()
    limit = max(MIN_QUERY_LIMIT, math.ceil(MIN_EFFECTIVE_QUERIES * rows_per_effective_row))
    return limit if limit < len(influences) else None


def is_holdout_sufficient(validation: Validation, train: Dataset, query_limit: int) -> bool:
    """Return whether a holdout has `query_limit` independent groups. More folds only add fits."""
    if validation.near_duplicates:
        return False
    groups = build_validation_groups(
        train, validation.blocks, group_duplicates=validation.group_duplicates is not False
    )
    return HOLDOUT_FRACTION * len(np.unique(groups)) >= query_limit
