"""A small Gaussian process that ranks untried points by a lower confidence bound of their loss.

A fit inverts one matrix of under a hundred rows. Each fit also takes one gradient step on the log
likelihood of the feature scales, so they are learned during the study at almost no cost.
"""

from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

_NOISE_VARIANCE = 0.007  # relative to the losses' variance: a validation score is not smooth
_CONFIDENCE_WIDTH = 1.3  # in standard deviations
_MIN_TRIALS_TO_LEARN_SCALES = 20
_MAX_LOG_SCALE_STEP = 0.3
_SATURATION_GRADIENT = 5.0  # at which the step approaches its maximum
_PRIOR_PRECISION = 2.0  # of a log scale, around 0
_MAX_ABS_LOG_SCALE = 1.5


class GaussianProcessSurrogate:
    """A Matérn 5/2 Gaussian process with one learned scale per feature."""

    def __init__(self, feature_count: int) -> None:
        self._log_scales = np.zeros(feature_count)

    def compute_lower_bounds(
        self, observed: np.ndarray, losses: np.ndarray, candidates: np.ndarray
    ) -> np.ndarray:
        """Fit the process and return (candidates,) bounds, whose units are valid only for ranking.

        Args:
            observed: (trials, features). A distance of about 1 should change the loss.
            losses: (trials,).
            candidates: (candidates, features).
        """
        scales = np.exp(self._log_scales)
        observed = observed * scales
        excess_losses = losses - losses.min()
        # The logarithm keeps a few outliers from flattening the differences among good trials.
        targets = np.log1p(excess_losses / (np.median(excess_losses) or 1))
        targets = targets - targets.mean()
        # On matrices this small, BLAS threads would only compete with the other workers.
        with _get_threadpool_controller().limit(limits=1, user_api="blas"):
            distances = _compute_scaled_distances(observed, observed)
            noise = _NOISE_VARIANCE * np.eye(len(observed))
            precision = np.linalg.inv(_compute_matern(distances) + noise)
            weights = precision @ targets
            variance = targets @ weights / len(targets)
            if variance > 0 and len(observed) >= _MIN_TRIALS_TO_LEARN_SCALES:
                covariance_gradient = np.outer(weights, weights) / variance - precision
                self._update_scales(observed, distances, covariance_gradient)
            covariances = _compute_matern(_compute_scaled_distances(candidates * scales, observed))
            unexplained = 1 - np.einsum("ct,ct->c", covariances @ precision, covariances)
            deviations = np.sqrt(np.maximum(unexplained * variance, 0))
            return covariances @ weights - _CONFIDENCE_WIDTH * deviations

    def _update_scales(
        self, observed: np.ndarray, distances: np.ndarray, covariance_gradient: np.ndarray
    ) -> None:
        """Take one bounded gradient step on the log scales.

        `covariance_gradient` is (trials, trials): twice the gradient of the log likelihood with
        respect to each pair's covariance.
        """
        pair_weights = covariance_gradient * (1 + distances) * np.exp(-distances) * (-5 / 3)
        cross_terms = (pair_weights @ observed * observed).sum(axis=0)
        gradient = pair_weights.sum(axis=1) @ observed**2 - cross_terms
        posterior_gradient = gradient - _PRIOR_PRECISION * self._log_scales
        step = _MAX_LOG_SCALE_STEP * np.tanh(posterior_gradient / _SATURATION_GRADIENT)
        self._log_scales = np.clip(self._log_scales + step, -_MAX_ABS_LOG_SCALE, _MAX_ABS_LOG_SCALE)


def _compute_scaled_distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return √5 times the Euclidean distance between each row of `left` and of `right`."""
    squares = (left * left).sum(axis=1)[:, None] + (right * right).sum(axis=1) - 2 * left @ right.T
    return np.sqrt(5 * np.maximum(squares, 0))


def _compute_matern(distances: np.ndarray) -> np.ndarray:
    """Return the Matérn 5/2 covariance at distances that are already multiplied by √5."""
    return (1 + distances + distances * distances / 3) * np.exp(-distances)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
