"""Combine the scores of several models into one trend, with weights fitted to held-out scores.

A *term* is a (rows, outputs) array of scores. The trend of a regression is the weighted sum of its
terms, and that of a classifier is the softmax of that sum.
"""

from typing import NamedTuple

import numpy as np
import scipy

MAX_CELLS = 300_000  # rows × labels that the weights are fitted on
MIN_ROWS = 500
MAX_ITERATIONS = 40


class CombinerFit(NamedTuple):
    weights: np.ndarray  # (terms,)
    loss: float


def count_combiner_rows(label_count: int) -> int:
    """Return how many rows suffice to fit the weights."""
    return max(MIN_ROWS, MAX_CELLS // max(label_count, 1))


def combine_terms(terms: list[np.ndarray], weights: np.ndarray, *, is_label: bool) -> np.ndarray:
    """Return (rows, labels) probabilities, or (rows, 1) standardized values."""
    total = np.asarray(sum(weight * term for weight, term in zip(weights, terms, strict=True)))
    return scipy.special.softmax(total, axis=1) if is_label else total


def fit_value_weights(terms: list[np.ndarray], values: np.ndarray) -> CombinerFit:
    """Minimize the squared error of the (rows,) standardized `values`, with weights from 0."""
    weights, residual_norm = scipy.optimize.nnls(np.hstack(terms).astype(np.float64), values)
    return CombinerFit(weights, residual_norm**2 / len(values))


def fit_label_weights(terms: list[np.ndarray], labels: np.ndarray) -> CombinerFit:
    """Minimize the log loss of the (rows,) `labels`. The first term is the labels' log prior.

    Its weight may be negative, as the other terms may each contain the prior. Theirs start at 0.
    The targets are smoothed by the weight of one row, so that the weights stay finite.
    """
    scores = np.stack(terms).astype(np.float64)
    scores -= scores.mean(axis=2, keepdims=True)
    units = np.maximum(scores.std(axis=(1, 2)), 1e-6)
    units[0] = 1
    scores /= units[:, None, None]
    row_count = len(labels)
    targets = np.exp(terms[0]) / (row_count + 1)
    targets[np.arange(row_count), labels] += row_count / (row_count + 1)

    def evaluate_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = scipy.special.log_softmax(np.tensordot(weights, scores, 1), axis=1)
        gradient = np.tensordot(scores, np.exp(log_probabilities) - targets, 2)
        return -(targets * log_probabilities).sum() / row_count, gradient / row_count

    bounds = [(None, None), *[(0, None)] * (len(terms) - 1)]
    options = {"maxiter": MAX_ITERATIONS, "ftol": 1e-5}
    result = scipy.optimize.minimize(
        evaluate_loss, np.ones(len(terms)), jac=True, bounds=bounds, options=options
    )
    return CombinerFit(result.x / units, float(result.fun))
