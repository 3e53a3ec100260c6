"""Learn the weight of each part of a distance: each wide feature, and the other columns together.

The loss is the squared error of  g·f(query) + Σ w·(y − g·f(row)) / Σ w  with w = exp(−distance),
for the trend f and the best g, on a sample in which no query gets a vote from its own group.
"""

import numpy as np
import scipy

from hpo.models.wide.matrices import Matrix, compute_squared_norms, to_dense

QUERY_COUNT = 500
MAX_SAMPLED_ROWS = 3000
MAX_ITERATIONS = 15
INITIAL_DISTANCE = 6.0  # between two random rows
MAX_LOG_FACTOR = 8.0
PRIOR_STRENGTH = 0.02  # in queries; penalizes deviations from equal weights


def sample_rows(row_count: int) -> np.ndarray:
    """Return the positions of the rows that `learn_block_weights` should be given."""
    return np.random.default_rng(0).permutation(row_count)[:MAX_SAMPLED_ROWS]


def learn_block_weights(
    matrices: list[Matrix], outputs: np.ndarray, trend: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return a factor for each of `matrices`, the coordinates of shuffled rows.

    `outputs` and the held-out `trend` are (rows, outputs). With the factors, the mean squared
    distance between rows is 2, like that of orthogonal unit vectors.
    """
    squares = np.stack([_compute_squared_distances(matrix) for matrix in matrices])
    means = squares.mean(axis=(1, 2))
    means[means < 1e-12] = 1  # a constant part
    squares /= means[:, None, None]
    # A finite penalty keeps the vote defined for a query whose group has all the rows.
    penalties = 1e9 * (groups[:QUERY_COUNT, None] == groups)
    query_count = len(penalties)
    variance = max(outputs.var(axis=0).sum(), 1e-12)

    def evaluate_loss(log_factors: np.ndarray) -> tuple[float, np.ndarray]:
        factors = np.exp(log_factors) * INITIAL_DISTANCE**2 / len(matrices)
        distances = np.sqrt(np.tensordot(factors, squares, 1) + 1e-9)
        votes = scipy.special.softmax(-distances - penalties, axis=1)
        output_errors = outputs[:query_count] - votes @ outputs
        trend_errors = trend[:query_count] - votes @ trend
        slope = (output_errors * trend_errors).sum() / ((trend_errors**2).sum() + 1e-12)
        fraction = np.clip(slope, 0, 1)
        errors = output_errors - fraction * trend_errors
        agreements = errors @ (outputs - fraction * trend).T
        agreements -= (votes * agreements).sum(axis=1, keepdims=True)
        gradient = factors * np.tensordot(squares, votes * agreements / distances, 2) / variance
        deviations = log_factors - log_factors.mean()
        loss = (errors**2).sum() / variance + PRIOR_STRENGTH * deviations @ deviations
        return loss, gradient + 2 * PRIOR_STRENGTH * deviations

    result = scipy.optimize.minimize(
        evaluate_loss,
        np.zeros(len(matrices)),
        jac=True,
        bounds=[(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)] * len(matrices),
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-4},
    )
    return np.sqrt(2 * scipy.special.softmax(result.x) / means)


def _compute_squared_distances(matrix: Matrix) -> np.ndarray:
    """Return the distances from the first `QUERY_COUNT` rows to all rows."""
    norms = compute_squared_norms(matrix)
    products = to_dense(matrix[:QUERY_COUNT] @ matrix.T)
    return np.maximum(norms[:QUERY_COUNT, None] + norms - 2 * products, 0)
