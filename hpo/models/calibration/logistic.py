"""The solver for logistic losses, and a binary logistic regression."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

RIDGE_PENALTY = 2.0  # on the slopes of the standardized inputs
MIN_INPUT_DEVIATION = 1e-6  # an input that varies less is treated as constant
GRADIENT_TOLERANCE = 1e-5  # on the norm of the mean loss's gradient
MAX_ITERATIONS = 50
INITIAL_TRUST_RADIUS = 10.0  # in log odds; wide enough to admit most full Newton steps
ROWS_PER_BLOCK = 1024  # so that a temporary array stays in the CPU cache


class LossEvaluation(NamedTuple):
    """A mean loss and its derivatives at one vector of coefficients."""

    loss: float
    gradient: np.ndarray  # (coefficients,)
    # Returns the positive definite (coefficients, coefficients) Hessian, if the solver needs it.
    compute_hessian: Callable[[], np.ndarray]


def minimize_logistic_loss(
    evaluate_loss: Callable[[np.ndarray], LossEvaluation], start: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the minimum of a convex loss and its coefficients, by SciPy's trust-region Newton."""
    from scipy.optimize import minimize

    evaluations: dict[bytes, LossEvaluation] = {}

    def evaluate_once(coefficients: np.ndarray) -> LossEvaluation:
        # SciPy requests the loss, the gradient and the Hessian of one point in separate calls.
        key = coefficients.tobytes()
        if key not in evaluations:
            evaluations.clear()
            evaluations[key] = evaluate_loss(coefficients)
        return evaluations[key]

    result = minimize(
        lambda coefficients: evaluate_once(coefficients).loss,
        start,
        method="dogleg",
        jac=lambda coefficients: evaluate_once(coefficients).gradient,
        hess=lambda coefficients: evaluate_once(coefficients).compute_hessian(),
        options={
            "gtol": GRADIENT_TOLERANCE,
            "maxiter": MAX_ITERATIONS,
            "initial_trust_radius": INITIAL_TRUST_RADIUS,
        },
    )
    return float(result.fun), result.x


def apply_sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + exp(−log_odds)), without overflow."""
    return np.exp(-np.logaddexp(0, -log_odds))


class LogisticRegression(NamedTuple):
    """A binary logistic regression that clips its inputs to the range of its training data.

    The field names are the names of the stored arrays.
    """

    lows: np.ndarray  # (inputs,)
    highs: np.ndarray  # (inputs,)
    slopes: np.ndarray  # (inputs,)
    intercept: np.ndarray  # ()

    @classmethod
    def fit_predict(
        cls, input_blocks: Iterable[np.ndarray], y_true: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Fit to the (rows,) binary `y_true` with a ridge penalty. Also return the rows' log odds.

        `input_blocks` are consecutive (rows, inputs) arrays, so that only one copy of all exists.
        """
        row_count = len(y_true)
        blocks = [slice(row, row + ROWS_PER_BLOCK) for row in range(0, row_count, ROWS_PER_BLOCK)]
        design = _build_design(input_blocks, row_count)
        columns = design[:-1]
        lows, highs, means = columns.min(axis=1), columns.max(axis=1), columns.mean(axis=1)
        columns -= means[:, None]
        deviations = np.sqrt(np.einsum("ir,ir->i", columns, columns) / row_count)
        deviations[deviations < MIN_INPUT_DEVIATION] = np.inf
        columns /= deviations[:, None]
        # Smoothing by half a positive row keeps the probabilities of a small sample off 0 and 1.
        targets = (y_true * row_count + 0.5) / (row_count + 1)
        penalties = np.append(np.full(len(means), RIDGE_PENALTY), 0)

        def evaluate_loss(coefficients: np.ndarray) -> LossEvaluation:
            log_odds = coefficients @ design
            # The odds of the less likely outcome, which cannot overflow.
            odds = np.exp(-np.abs(log_odds))
            probabilities = np.where(log_odds > 0, 1, odds) / (1 + odds)
            log_partition = np.maximum(log_odds, 0).sum() + np.log(1 + odds).sum()
            loss = log_partition - targets @ log_odds + penalties @ coefficients**2 / 2
            gradient = design @ (probabilities - targets) + penalties * coefficients

            def compute_hessian() -> np.ndarray:
                hessian, factors = np.diag(penalties + 1e-9), np.sqrt(odds) / (1 + odds)
                for block in blocks:
                    scaled = design[:, block] * factors[block]
                    hessian += scaled @ scaled.T
                return hessian / row_count

            return LossEvaluation(loss / row_count, gradient / row_count, compute_hessian)

        start = np.zeros(len(design))
        start[-1] = np.log(targets.mean() / (1 - targets.mean()))
        _, coefficients = minimize_logistic_loss(evaluate_loss, start)
        slopes = coefficients[:-1] / deviations
        intercept = np.array(coefficients[-1] - slopes @ means)
        return cls(lows, highs, slopes, intercept), coefficients @ design

    def predict_log_odds(self, inputs: np.ndarray) -> np.ndarray:
        """Return the log odds of (..., inputs) `inputs`.

        It avoids a matrix product, whose rounding could depend on the other rows of the batch.
        """
        return (np.clip(inputs, self.lows, self.highs) * self.slopes).sum(axis=-1) + self.intercept


def _build_design(input_blocks: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Return the (inputs + 1, rows) inputs and ones. This layout makes NumPy's inner loops long."""
    blocks = iter(input_blocks)
    first_block = next(blocks)
    design = np.empty((first_block.shape[1] + 1, row_count))
    design[-1], start = 1, 0
    for block in chain([first_block], blocks):
        design[:-1, start : start + len(block)] = block.T
        start += len(block)
    return design
