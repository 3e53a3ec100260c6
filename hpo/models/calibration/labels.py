"""Map the labels' fractions of a vote to probabilities that are never 0 or 1.

A label's logit is  slope · asinh(fraction / softness) + prior_weight · ln(frequency).  The asinh
is a logarithm for fractions well above the softness, and is finite at 0 and below, where a trend
can take a fraction. It is increasing, so with two labels the rows keep their order.
"""

from typing import NamedTuple, Self

import numpy as np

SOFTNESS_CANDIDATES = (0.004, 0.04, 0.4)
MIN_SLOPE = 1e-3
MIN_PROBABILITY = 1e-6
MAX_ITERATIONS = 12
LOSS_TOLERANCE = 1e-6
HESSIAN_DAMPING = 1e-6  # the Hessian is singular if, for example, all labels are equally frequent


class LabelCalibration(NamedTuple):
    softness: float
    slope: float
    prior_weight: float
    frequencies: np.ndarray  # (labels,)

    @classmethod
    def fit(
        cls,
        fractions: np.ndarray,
        y_true: np.ndarray,
        sample_weights: np.ndarray,
        frequencies: np.ndarray,
    ) -> Self:
        """Minimize the log loss of (rows, labels) leave-one-out vote `fractions`.

        `y_true` holds (rows,) label indices. As in Platt's method, the targets are smoothed by
        the weight of one row, so that even a vote without errors gives probabilities below 1.
        """
        row_count = len(y_true)
        row_weights = sample_weights / sample_weights.sum()
        targets = np.tile(frequencies[:, None] / (row_count + 1), row_count)
        targets[y_true, np.arange(row_count)] += row_count / (row_count + 1)
        log_priors = np.broadcast_to(np.log(frequencies)[:, None], targets.shape)
        candidates = []
        for softness in SOFTNESS_CANDIDATES:
            features = np.stack([np.arcsinh(fractions.T / softness), log_priors])
            loss, (slope, prior_weight) = _fit_coefficients(features, targets, row_weights)
            if slope <= 0:  # the vote is uninformative, so the probabilities are the priors
                prior_weight = 1.0
            candidates.append((loss, softness, max(slope, MIN_SLOPE), prior_weight))
        _, softness, slope, prior_weight = min(candidates)
        return cls(softness, slope, prior_weight, frequencies)

    def predict_probabilities(self, fractions: np.ndarray) -> np.ndarray:
        """Return (rows, labels) probabilities for (rows, labels) vote `fractions`."""
        logits = self.slope * np.arcsinh(fractions / self.softness)
        logits = logits + self.prior_weight * np.log(self.frequencies)
        probabilities = np.exp(_compute_log_softmax(logits.T).T)
        return (probabilities + MIN_PROBABILITY) / (1 + MIN_PROBABILITY * fractions.shape[1])


def _compute_log_softmax(logits: np.ndarray) -> np.ndarray:
    """`logits` is (labels, rows): NumPy reduces a short axis fastest if it comes first."""
    logits = logits - logits.max(axis=0)
    return logits - np.log(np.exp(logits).sum(axis=0))


def _fit_coefficients(
    features: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the minimum cross-entropy and its two coefficients of (2, labels, rows) `features`.

    This is Newton's method with step halving, and not a SciPy solver, for two reasons. It runs in
    every `log_loss` trial, which SciPy's call overhead slows by 40%. And a loaded model fits it
    again, so another stopping rule would change the probabilities of existing model files.
    """
    coefficients, step, min_loss = np.array([0.0, 1.0]), np.zeros(2), np.inf
    for _ in range(MAX_ITERATIONS):
        log_probabilities = _compute_log_softmax(np.tensordot(coefficients + step, features, 1))
        loss = -(targets * log_probabilities).sum(axis=0) @ row_weights
        if loss > min_loss:
            step /= 2
            continue
        improvement = min_loss - loss
        coefficients, min_loss = coefficients + step, loss
        if improvement < LOSS_TOLERANCE:
            break
        probabilities = np.exp(log_probabilities)
        centered = (features - (features * probabilities).sum(axis=1, keepdims=True)).reshape(2, -1)
        covariance = centered * (probabilities * row_weights).ravel() @ centered.T
        hessian = covariance + HESSIAN_DAMPING * np.eye(2)
        step = np.linalg.solve(hessian, centered @ (targets * row_weights).ravel())
    return min_loss, coefficients
