"""Score a submission against a known solution, or recommendations against held-out items."""

import logging
from pathlib import Path

import numpy as np

from hpo.data.dataset import PAD_INDEX
from hpo.data.names import format_names
from hpo.data.submissions.probabilities import read_probabilities
from hpo.data.submissions.recommendations import is_recommendation_file, read_recommendations
from hpo.data.submissions.solutions import read_predictions_and_solution
from hpo.errors import HpoError
from hpo.scoring.base import PredictionType
from hpo.scoring.classification import select_positive_label
from hpo.scoring.ranking import HeldOutItems
from hpo.scoring.registry import SCORERS
from hpo.tasks.tabular import encode_labels

_MAX_INTEGER_LABELS = 100  # with more distinct integers, a column is not scored as labels
_CELLS_PER_BLOCK = 1 << 22

log = logging.getLogger(__name__)


def score_submission(submission: Path, solution: Path, top: int | None = None) -> dict[str, float]:
    """Return every score that applies to the values, since the files do not name their task."""
    if is_recommendation_file(submission):
        return _score_recommendations(submission, solution, top)
    if top is not None:
        raise HpoError(
            f"{submission} is not from `hpo recommend`, so it has no top. Leave that out."
        )
    if probabilities := read_probabilities(submission, solution):
        return _score_probabilities(*probabilities)
    y_pred, y_true = read_predictions_and_solution(submission, solution)
    scores = _score_values(y_pred, y_true) if y_true.dtype.kind == "f" else {}
    if binary_probabilities := _parse_binary_probabilities(y_pred, y_true):
        return scores | _score_probabilities(*binary_probabilities)
    return scores | _score_labels(y_pred, y_true)


def _score_values(y_pred: np.ndarray, y_true: np.ndarray) -> dict[str, float]:
    is_non_negative = np.greater_equal(y_true, 0).all()
    return {
        name: scorer(y_pred, y_true)
        for name, scorer in SCORERS["regress"].items()
        if name != "rmsle" or is_non_negative
    }


def _score_labels(y_pred: np.ndarray, y_true: np.ndarray) -> dict[str, float]:
    """Return no score for numbers that are fractional or too diverse to be labels."""
    pairs = np.stack([y_true, y_pred], axis=1)
    labels = np.unique(pairs)
    is_numeric = y_true.dtype.kind == "f"
    if is_numeric and (len(labels) > _MAX_INTEGER_LABELS or (labels % 1).any()):
        return {}
    true_classes, predicted_classes = np.searchsorted(labels, pairs).T
    scores = {
        name: scorer(predicted_classes, true_classes)
        for name, scorer in SCORERS["classify"].items()
        if scorer.prediction_type is PredictionType.LABEL
    }
    if is_numeric and set(labels) == {0, 1} and y_true.any():
        scores["recall"] = float(y_pred[y_true == 1].mean())
    return scores


def _parse_binary_probabilities(
    y_pred: np.ndarray, y_true: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Read fractions as the probability of the second of two labels, in sorted order.

    Return (rows, 2) probabilities, the true classes and the labels, or None if that does not apply.
    """
    try:
        probabilities = y_pred.astype(np.float64)
    except ValueError:
        return None
    if not (((probabilities >= 0) & (probabilities <= 1)).all() and (probabilities % 1).any()):
        return None
    labels, classes = encode_labels(y_true)
    if len(labels) != 2 or np.isin(y_pred, labels).all():
        return None
    return np.column_stack([1 - probabilities, probabilities]), classes, labels


def _score_probabilities(
    probabilities: np.ndarray, y_true: np.ndarray, labels: np.ndarray | None = None
) -> dict[str, float]:
    """A scorer that requires labels gets each row's most probable one."""
    scorers = list(SCORERS["classify"].values())
    if labels is not None and labels.tolist() != ["False", "True"]:
        scorers = [select_positive_label(scorer, labels, y_true) for scorer in scorers]
    y_pred = probabilities.argmax(axis=1)
    return {
        scorer.name: scorer(y_pred if scorer.prediction_type.is_point else probabilities, y_true)
        for scorer in scorers
    }


def _score_recommendations(path: Path, solution: Path, top: int | None) -> dict[str, float]:
    """Return means over the users with a held-out item. `top` defaults to the highest rank."""
    ranked, held_out, missing_users = read_recommendations(path, solution)
    if missing_users:
        log.info("These have no recommendations, and score 0: %s.", format_names(missing_users))
    held_out_counts = np.diff(held_out.indptr)
    user_count, max_held_out = len(held_out_counts), held_out_counts.max()
    # Ranks beyond both the last recommendation and the longest ideal ranking change no score.
    depth = min(top or ranked.shape[1], max(ranked.shape[1], max_held_out))
    ranked.resize(user_count, depth)
    scorers = [scorer for scorer in SCORERS["recommend"].values() if scorer.maximize]

    blocks = []
    block_size = _CELLS_PER_BLOCK // max(depth, max_held_out) + 1
    for start in range(0, user_count, block_size):
        users = slice(start, start + block_size)
        counts = held_out_counts[users]
        hidden = np.full((len(counts), counts.max()), PAD_INDEX)
        hidden[np.arange(hidden.shape[1]) < counts[:, None]] = held_out[users].indices
        items = ranked[users].toarray() - 1  # the matrix stores item + 1, so that 0 is padding
        y_true = HeldOutItems(hidden, held_out.shape[1] + 1)
        blocks.append([scorer.score_samples(items, y_true) for scorer in scorers])
    return {
        scorer.name: scorer.aggregate_scores(sample_scores)
        for scorer, sample_scores in zip(scorers, np.hstack(blocks), strict=True)
    }
