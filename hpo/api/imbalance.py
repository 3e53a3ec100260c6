"""Propose a score for a very imbalanced target, on which accuracy rewards ignoring rare labels."""

import numpy as np

from hpo.data.train_test import TrainTestData

_MIN_MAJORITY_FRACTION = 0.9


def propose_imbalanced_score(data: TrainTestData, notes: list[str]) -> dict[str, str]:
    """Return the key `score` if one label dominates, and append the reason to `notes`.

    It scores labels, so that a submission still holds labels rather than probabilities.
    """
    labels, counts = np.unique(np.asarray(data.train.target), return_counts=True)
    fraction = counts.max() / counts.sum()
    if len(labels) < 2 or fraction < _MIN_MAJORITY_FRACTION:
        return {}
    notes.append(
        f"The target is very imbalanced: always predicting {str(labels[counts.argmax()])!r} has "
        f'{fraction:.1%} accuracy. So score = "balanced_accuracy", which weights all labels '
        'equally. To rank rows by the probability of a rare label, use "average_precision".'
    )
    return {"score": "balanced_accuracy"}
