"""Train a metric and a covariance by Adam, on the leave-one-out squared error of the process.

Each step predicts a sample of the rows from their nearest rows in other groups. The neighbors are
found again every few steps, under the metric that has been trained so far.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from hpo.data.dataset import Arrays
from hpo.models.tabular.adam import Adam
from hpo.models.tabular.gp.sample_search import find_sample_neighbors
from hpo.models.tabular.gp.solver import MAX_SMOOTHNESS, Covariance, compute_loss_gradient
from hpo.neighbors.results import Neighbors

SEARCH_COUNT_RANGE = (5, 12)
ROWS_PER_SEARCH = 400  # so a small table gets fewer steps, which also limits overfitting
STEPS_PER_SEARCH = 8
QUERIES_PER_STEP = 64
NEIGHBOR_COUNT = 31
MAX_SEARCHED_ROWS = 12_000
LEARNING_RATE = 0.1
MIXING_LEARNING_RATE = 0.035
SMOOTHNESS_UNIT = 0.5  # of the smoothness and the trend weight, relative to a logarithm
WEIGHT_PRIOR_PRECISION = 20.0  # of the logarithm of a column's weight over its initial weight
MIXING_PRIOR_PRECISION = 300.0  # of an entry of the mixing matrix
INITIAL_NEIGHBOR_DISTANCE = 0.5  # in length scales
INITIAL_NUGGET = 0.1
NUGGET_RANGE = (1e-4, 100.0)


class TrainingSet(NamedTuple):
    columns: np.ndarray  # (rows, columns)
    outputs: np.ndarray  # (rows, outputs) standardized targets or one-hot labels
    trend: np.ndarray | None  # like `outputs`: the fitted trend, or None for no trend
    groups: np.ndarray  # (rows,)
    is_manhattan: bool


class TrainedProcess(NamedTuple):
    """Coordinates, in length scales, are (columns · `weights`) @ (I + `mixing`)."""

    weights: np.ndarray  # (columns,)
    mixing: np.ndarray  # (columns, columns), or empty for none
    nugget: float
    smoothness: float
    trend_weight: float

    def project_columns(self, columns: np.ndarray, *, is_reproducible: bool = False) -> np.ndarray:
        """Return the coordinates of (rows, columns) `columns`.

        `is_reproducible` avoids BLAS, whose rounding of a row depends on the number of rows.
        """
        weighted = columns * self.weights
        if self.mixing.size and is_reproducible:
            weighted += np.einsum("ij,jk->ik", weighted, self.mixing)
        elif self.mixing.size:
            weighted += weighted @ self.mixing
        return weighted

    def to_arrays(self) -> Arrays:
        return {name: np.asarray(value) for name, value in self._asdict().items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        scalars = (float(arrays[name]) for name in cls._fields[2:])
        return cls(arrays["weights"], arrays["mixing"], *scalars)


def train_length_scale(data: TrainingSet) -> TrainedProcess:
    """Train the covariance and one weight that all columns share."""
    return _train_process(data, _make_initial_process(data), is_isotropic=True)


def train_column_weights(data: TrainingSet) -> TrainedProcess:
    """Train the covariance and a weight for each column."""
    return _train_process(data, _make_initial_process(data))


def train_linear_map(data: TrainingSet, initial: TrainedProcess) -> TrainedProcess:
    """Continue from the result of `train_column_weights`, and train a mixing matrix too."""
    return _train_process(data, initial._replace(mixing=np.zeros((len(initial.weights),) * 2)))


def _make_initial_process(data: TrainingSet) -> TrainedProcess:
    column_count = data.columns.shape[1]
    process = TrainedProcess(np.ones(column_count), np.empty((0, 0)), INITIAL_NUGGET, 0.5, 0.5)
    distances = _sample_neighbors(data, process, np.random.default_rng(0))[1].distances
    positive = distances[(distances > 0) & (distances < np.inf)]
    typical_distance = np.median(positive) if len(positive) else 1.0
    return process._replace(weights=process.weights * INITIAL_NEIGHBOR_DISTANCE / typical_distance)


def _sample_neighbors(
    data: TrainingSet, process: TrainedProcess, rng: np.random.Generator
) -> tuple[np.ndarray, Neighbors]:
    """Return a sample of distinct rows, and their neighbors among a larger sample."""
    rows = rng.permutation(len(data.groups))[:MAX_SEARCHED_ROWS]
    coordinates, groups = process.project_columns(data.columns[rows]), data.groups[rows]
    query_count = STEPS_PER_SEARCH * QUERIES_PER_STEP
    neighbors = find_sample_neighbors(
        coordinates, groups, query_count, NEIGHBOR_COUNT, data.is_manhattan
    )
    return rows[:query_count], neighbors._replace(rows=rows[neighbors.rows])


def _iter_batches(
    query_rows: np.ndarray, neighbors: Neighbors
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the `rows` and `is_valid` of `compute_loss_gradient`, for STEPS_PER_SEARCH steps."""
    rows = np.column_stack([neighbors.rows, query_rows])
    is_valid = np.isfinite(neighbors.distances)
    batch_size = min(QUERIES_PER_STEP, len(rows))
    positions = np.arange(STEPS_PER_SEARCH * batch_size) % len(rows)
    for batch in positions.reshape(STEPS_PER_SEARCH, batch_size):
        yield rows[batch], is_valid[batch]


def _train_process(
    data: TrainingSet, initial: TrainedProcess, *, is_isotropic: bool = False
) -> TrainedProcess:
    rng = np.random.default_rng(0)
    row_count = len(data.groups)
    means = data.outputs.mean(axis=0)
    deviation = np.sqrt(data.outputs.var(axis=0).sum()) or 1.0
    outputs = (data.outputs - means) / deviation
    trend = np.zeros_like(outputs) if data.trend is None else (data.trend - means) / deviation

    process = initial
    log_ratios, log_scale = np.zeros(len(initial.weights)), 0.0
    search_count = int(np.clip(row_count // ROWS_PER_SEARCH, *SEARCH_COUNT_RANGE))
    ratio_optimizer, scalar_optimizer, mixing_optimizer = (
        Adam(rate, search_count * STEPS_PER_SEARCH)
        for rate in (LEARNING_RATE, LEARNING_RATE, MIXING_LEARNING_RATE)
    )
    for _ in range(search_count):
        for batch_rows, is_valid in _iter_batches(*_sample_neighbors(data, process, rng)):
            rows, positions = np.unique(batch_rows, return_inverse=True)
            weighted, row_trend = data.columns[rows] * process.weights, trend[rows]
            has_mixing = process.mixing.size > 0
            residuals = outputs[rows] - process.trend_weight * row_trend
            gradient = compute_loss_gradient(
                weighted + weighted @ process.mixing if has_mixing else weighted,
                residuals,
                positions,
                is_valid,
                Covariance(process.nugget, process.smoothness, data.is_manhattan),
            )
            # The loss is quadratic in the residuals, so this is the batch's summed squared error.
            squared_error = np.vdot(gradient.residuals, residuals)
            # As in a posterior, the priors count in proportion to the noise variance.
            prior_scale = squared_error / row_count
            by_weighted, mixing = gradient.coordinates, process.mixing
            if has_mixing:
                by_mixing = weighted.T @ by_weighted + MIXING_PRIOR_PRECISION * prior_scale * mixing
                by_weighted = by_weighted + by_weighted @ mixing.T
                mixing = mixing + mixing_optimizer.compute_step(by_mixing)
            by_log_weights = np.einsum("ij,ij->j", by_weighted, weighted)
            if not is_isotropic:
                by_prior = WEIGHT_PRIOR_PRECISION * prior_scale * log_ratios
                log_ratios += ratio_optimizer.compute_step(by_log_weights + by_prior)
            by_scalars = [
                by_log_weights.sum(),
                gradient.nugget * process.nugget,
                gradient.smoothness,
                -np.vdot(gradient.residuals, row_trend),
            ]
            steps = scalar_optimizer.compute_step(np.array(by_scalars)).tolist()
            log_scale += steps[0]
            process = TrainedProcess(
                initial.weights * np.exp(log_ratios + log_scale),
                mixing,
                _clip_scalar(process.nugget * np.exp(steps[1]), *NUGGET_RANGE),
                _clip_scalar(process.smoothness + SMOOTHNESS_UNIT * steps[2], 0, MAX_SMOOTHNESS),
                _clip_scalar(process.trend_weight + SMOOTHNESS_UNIT * steps[3], 0, 1),
            )
    return process


def _clip_scalar(value: float, low: float, high: float) -> float:
    return float(min(max(value, low), high))
