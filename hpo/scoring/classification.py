"""Scorers of a classifier. `y_true` holds each row's index into the sorted labels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpo.scoring.base import NON_NEGATIVE, UNIT_INTERVAL, PredictionType, Scorer

_MIN_PROBABILITY = 1e-15


def pair_labels(y_pred: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return (rows, 2) pairs of the true and the predicted label."""
    return np.stack([y_true, y_pred]).T


def compute_macro_f1(pairs: np.ndarray) -> float:
    """Return the mean F1 of the labels that are true or predicted at least once."""
    occurrences = np.bincount(pairs.ravel())
    is_correct = pairs[:, 0] == pairs[:, 1]
    true_positives = np.bincount(pairs[is_correct, 0], minlength=len(occurrences))
    occurs = occurrences > 0
    return float((2 * true_positives[occurs] / occurrences[occurs]).mean())


def compute_balanced_accuracy(pairs: np.ndarray) -> float:
    """Return the mean recall of the labels that are true at least once."""
    support = np.bincount(pairs[:, 0])
    true_positives = np.bincount(pairs[:, 0], pairs[:, 0] == pairs[:, 1])
    return float((true_positives[support > 0] / support[support > 0]).mean())


def rank_label_scores(scores: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return the true label, followed by the dense rank of the row's score for each label.

    With two labels only the second is ranked. Scores are rounded to 12 decimals, so that those
    which differ only by rounding error tie.
    """
    columns = scores.T[-1:] if scores.shape[1] == 2 else scores.T
    ranks = (np.unique(column.round(12), return_inverse=True)[1] for column in columns)
    return np.column_stack([y_true, *ranks])


def compute_auc(ranked_scores: np.ndarray) -> float:
    """Return the mean one-vs-rest ROC AUC, from rows of `rank_label_scores`."""
    areas = [
        (positives * (negatives.cumsum() - negatives / 2)).sum() / pair_count
        for positives, negatives in _count_labels_by_rank(ranked_scores)
        if (pair_count := positives.sum() * negatives.sum())
    ]
    return float(np.mean(areas)) if areas else 0.5


def compute_average_precision(ranked_scores: np.ndarray) -> float:
    """Return the mean one-vs-rest average precision, from rows of `rank_label_scores`."""
    averages = []
    for positives, negatives in _count_labels_by_rank(ranked_scores):
        if positives.any():
            hits, totals = positives[::-1], (positives + negatives)[::-1]
            precisions = hits.cumsum() / np.maximum(totals.cumsum(), 1)
            averages.append((hits * precisions).sum() / hits.sum())
    return float(np.mean(averages)) if averages else 0.0


def select_positive_label(scorer: Scorer, labels: np.ndarray, classes: np.ndarray) -> Scorer:
    """Return `scorer`, with the rarer of two text labels as the positive one where that matters.

    Of two numbers or booleans the greater is positive, as in scikit-learn.
    """
    is_text_pair = len(labels) == 2 and labels.dtype.kind in "OUT"
    if scorer.name != "average_precision" or not is_text_pair or classes.mean() <= 0.5:
        return scorer
    return replace(scorer, score_samples=_rank_first_label_scores)


def _rank_first_label_scores(scores: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    return rank_label_scores(scores[:, ::-1], 1 - y_true)


def _count_labels_by_rank(ranked_scores: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each ranked label, the (ranks,) counts of the rows with it and without it."""
    y_true = ranked_scores[:, 0]
    first_label = 1 if ranked_scores.shape[1] == 2 else 0
    for label, ranks in enumerate(ranked_scores.T[1:], start=first_label):
        positives = np.bincount(ranks, y_true == label)
        yield positives, np.bincount(ranks) - positives


def compute_log_loss(probabilities: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return −ln of each row's probability of its true label, which is clipped to 1e-15."""
    true_probabilities = probabilities[np.arange(len(y_true)), y_true]
    return -np.log(np.maximum(true_probabilities, _MIN_PROBABILITY))


SCORERS = (
    Scorer("accuracy", True, PredictionType.LABEL, np.equal, bounds=UNIT_INTERVAL),
    Scorer(
        "balanced_accuracy",
        True,
        PredictionType.LABEL,
        pair_labels,
        compute_balanced_accuracy,
        UNIT_INTERVAL,
    ),
    Scorer("f1_macro", True, PredictionType.LABEL, pair_labels, compute_macro_f1, UNIT_INTERVAL),
    Scorer("auc", True, PredictionType.SCORES, rank_label_scores, compute_auc, UNIT_INTERVAL),
    Scorer(
        "average_precision",
        True,
        PredictionType.SCORES,
        rank_label_scores,
        compute_average_precision,
        UNIT_INTERVAL,
    ),
    Scorer("log_loss", False, PredictionType.PROBABILITIES, compute_log_loss, bounds=NON_NEGATIVE),
)
