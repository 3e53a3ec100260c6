"""Regularized linear models of one wide feature, fitted along a path of decreasing penalties.

`targets` is either (rows,) label indices, with a positive `label_count`, or (rows, outputs) values.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import scipy

from hpo.data.blocks import deserialize_block, serialize_block
from hpo.data.dataset import Arrays
from hpo.models.wide.matrices import Matrix, append_column, to_dense
from hpo.neighbors.jit import jit_cached, jit_internal

ScoreFunction = Callable[[Matrix], np.ndarray]  # (rows, columns) to (rows, outputs)

MAX_WEIGHT_CELLS = 1 << 25  # columns × outputs that are held as a dense matrix
MAX_EPOCHS = 40
TOLERANCE = 1e-3  # of an epoch's squared steps, relative to the squared coefficients
ORDER_COUNT = 4  # coordinate descent cycles through this many random orders of the rows


class LinearSolver(ABC):
    label_penalties: ClassVar[tuple[float, ...]]
    value_penalties: ClassVar[tuple[float, ...]]

    def __init__(self, label_count: int) -> None:
        self.label_count = label_count
        self.penalties = self.label_penalties if label_count else self.value_penalties

    @abstractmethod
    def iter_fits(
        self, features: Matrix, targets: np.ndarray, penalties: Sequence[float]
    ) -> Iterator[Arrays]:
        """Yield the fitted arrays for each of `penalties`."""

    @abstractmethod
    def make_score_function(
        self, arrays: Arrays, get_features: Callable[[], Matrix]
    ) -> ScoreFunction:
        """Return the model of `arrays`. `get_features` returns the rows that it was fitted on."""


class DenseSolver(LinearSolver):
    """Linear discriminant analysis with shrinkage, or ridge regression.

    A penalty is a multiple of the columns' mean variance.
    """

    label_penalties = (100.0, 10.0, 1.0, 0.1, 0.01, 0.001)
    value_penalties = (30.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.001, 0.0001)

    def iter_fits(
        self, features: Matrix, targets: np.ndarray, penalties: Sequence[float]
    ) -> Iterator[Arrays]:
        center = features.mean(axis=0, dtype=np.float64)
        covariance, moments = self._compute_moments(features, targets, center)
        unit = np.trace(covariance) / len(covariance) or 1.0
        for penalty in penalties:
            regularized = covariance + penalty * unit * np.eye(len(covariance))
            weights = scipy.linalg.lu_solve(scipy.linalg.lu_factor(regularized), moments)
            offsets = -(moments * weights).sum(axis=0) / 2 if self.label_count else 0.0
            yield {"weights": weights.astype(np.float32), "intercept": offsets - center @ weights}

    def make_score_function(
        self, arrays: Arrays, get_features: Callable[[], Matrix]
    ) -> ScoreFunction:
        # In float32, the rounding of a row's scores would depend visibly on its batch.
        return partial(_score_dense_rows, arrays["weights"].astype(np.float64), arrays["intercept"])

    def _compute_moments(
        self, features: np.ndarray, targets: np.ndarray, center: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariance within labels and their means, or those of a regression."""
        row_count = len(features)
        centered = features - center.astype(np.float32)
        covariance = (centered.T @ centered).astype(np.float64) / row_count
        if not self.label_count:
            moments = centered.T @ targets.astype(np.float32)
            return covariance, moments.astype(np.float64) / row_count
        cells = np.ones(row_count, np.float32), (targets, np.arange(row_count))
        sums = scipy.sparse.csr_array(cells, shape=(self.label_count, row_count)) @ centered
        counts = np.bincount(targets, minlength=self.label_count)
        means = sums.T / np.maximum(counts, 1)
        within = covariance - means * (counts / row_count) @ means.T
        # With one row for each label there is no variance within labels, only rounding error.
        return within + 1e-4 * np.diag(covariance.diagonal()), means


class SparseSolver(LinearSolver):
    """One-versus-rest support vector machines with the squared hinge loss, or ridge regression.

    Dual coordinate descent updates all outputs in one pass over a row, and so is many times as
    fast as one fit per label. The stored coefficients are those of the rows, which are far fewer
    than a vocabulary's, and mostly 0. The rows of `features` must have about unit length.
    """

    label_penalties = (4.0, 1.0, 0.25, 0.06)  # 1 / 2C, for the C of scikit-learn's `LinearSVC`
    value_penalties = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)

    def iter_fits(
        self, features: Matrix, targets: np.ndarray, penalties: Sequence[float]
    ) -> Iterator[Arrays]:
        features = _append_intercept(features)
        row_count, column_count = features.shape
        rng = np.random.default_rng(0)
        orders = np.stack([rng.permutation(row_count) for _ in range(ORDER_COUNT)])
        rows = features.indptr.astype(np.int64), features.indices.astype(np.uint32), features.data
        outputs = np.arange(self.label_count or targets.shape[1])
        batch_count = min(len(outputs), len(outputs) * column_count // MAX_WEIGHT_CELLS + 1)
        batches = np.array_split(outputs, batch_count)
        coefficients = [
            scipy.sparse.csr_array((row_count, len(batch)), dtype=np.float32) for batch in batches
        ]
        for penalty in penalties:
            for index, batch in enumerate(batches):
                solution = _solve_dual_problem(
                    *rows,
                    column_count,
                    self._get_responses(targets, batch),
                    coefficients[index].toarray(),  # the previous penalty's solution
                    orders,
                    float(penalty),
                    self.label_count > 0,
                    TOLERANCE,
                )
                coefficients[index] = scipy.sparse.csr_array(solution)
            yield serialize_block(scipy.sparse.hstack(coefficients, format="csr"))

    def make_score_function(
        self, arrays: Arrays, get_features: Callable[[], Matrix]
    ) -> ScoreFunction:
        weights = scipy.sparse.csr_array(
            _append_intercept(get_features()).T @ deserialize_block(arrays)
        )
        if weights.shape[0] * weights.shape[1] <= MAX_WEIGHT_CELLS:
            weights = weights.toarray()
        return partial(_score_sparse_rows, weights)

    def _get_responses(self, targets: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return (rows, outputs) values, or for labels 1 and −1."""
        if self.label_count:
            return np.where(targets[:, None] == outputs, np.float32(1), np.float32(-1))
        return np.ascontiguousarray(targets[:, outputs], np.float32)


def _score_dense_rows(weights: np.ndarray, intercept: np.ndarray, features: Matrix) -> np.ndarray:
    return features @ weights + intercept


def _score_sparse_rows(weights: Matrix, features: Matrix) -> np.ndarray:
    return to_dense(_append_intercept(features) @ weights)


def _append_intercept(features: Matrix) -> Matrix:
    return append_column(features, np.ones(features.shape[0]))


@jit_cached
def _solve_dual_problem(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    column_count: int,
    responses: np.ndarray,
    initial: np.ndarray,
    orders: np.ndarray,
    penalty: float,
    is_hinge: bool,
    tolerance: float,
) -> np.ndarray:
    """Return the (rows, outputs) coefficients a of the model X Xᵀ a, for the CSR matrix X.

    They solve (X Xᵀ + penalty I) a = responses. With `is_hinge`, each is constrained to the sign
    of its response.
    """
    row_count, output_count = responses.shape
    coefficients = initial.copy()
    weights = np.zeros((column_count, output_count), np.float32)
    scores, steps = np.empty(output_count, np.float32), np.empty(output_count, np.float32)
    for row in range(row_count):
        span = slice(starts[row], starts[row + 1])
        _add_outer_product(weights, columns[span], values[span], coefficients[row])
    for epoch in range(MAX_EPOCHS):
        squared_steps, squared_coefficients = 0.0, 0.0
        for row in orders[epoch % len(orders)]:
            span = slice(starts[row], starts[row + 1])
            curvature = penalty + _compute_scores(weights, columns[span], values[span], scores)
            for output in range(output_count):
                old, response = coefficients[row, output], responses[row, output]
                new = old + (response - scores[output] - penalty * old) / curvature
                if is_hinge and new * response < 0:
                    new = 0.0
                coefficients[row, output], steps[output] = new, new - old
                squared_steps += (new - old) ** 2
                squared_coefficients += new * new
            _add_outer_product(weights, columns[span], values[span], steps)
        if squared_steps <= tolerance * squared_coefficients:
            break
    return coefficients


@jit_internal
def _compute_scores(
    weights: np.ndarray, columns: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> float:
    """Write one sparse row times `weights` to `scores`, and return the row's squared norm."""
    scores[:] = 0
    squared_norm = 0.0
    for entry in range(len(columns)):
        value, column_weights = values[entry], weights[columns[entry]]
        squared_norm += value * value
        for output in range(len(scores)):
            scores[output] += value * column_weights[output]
    return squared_norm


@jit_internal
def _add_outer_product(
    weights: np.ndarray, columns: np.ndarray, values: np.ndarray, factors: np.ndarray
) -> None:
    """Add a sparse row times `factors` to `weights`. Under the hinge loss most factors are 0."""
    for output in range(len(factors)):
        factor = factors[output]
        if factor != 0:
            for entry in range(len(columns)):
                weights[columns[entry], output] += values[entry] * factor
