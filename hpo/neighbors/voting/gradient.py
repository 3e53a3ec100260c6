"""The gradient of a soft vote's squared error, for learning feature weights.

Each row votes with the weight exp(−distance), except for a query of its own group. Each SIMD lane
holds one query, so no sum crosses lanes until the end, and every CPU computes the same bits.

The columns of a category take only a few combinations of values, its *levels*. Their terms are
computed once per level, so a row costs one lookup per category instead of one term per column.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_inline
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned
from hpo.neighbors.simd.vector import Vector

_BLOCK_SIZE = 64  # rows whose derivatives fit in the L1 cache
_EXCLUDED_DISTANCE = 1e30
_MIN_SQUARED_DISTANCE = 1e-4  # the square root is not differentiable at 0
_MAX_EXPONENT = 40.0  # no weight is below exp(−40), because subnormal numbers would be slow


class VoteSample(NamedTuple):
    """Rows whose first columns are in `features`, and whose other columns are given by `levels`."""

    features: np.ndarray  # (rows, first columns) float32
    levels: np.ndarray  # (rows, categories) int32
    targets: np.ndarray  # (rows, outputs) float32
    groups: np.ndarray  # (rows,)

    def take(self, rows: np.ndarray) -> VoteSample:
        return VoteSample(*(array[rows] for array in self))


class LevelValues(NamedTuple):
    """Each level's values in all columns of its category, zeros included, in CSR format."""

    starts: np.ndarray  # (levels + 1,)
    columns: np.ndarray  # (cells,)
    values: np.ndarray  # (cells,) float32


def compute_vote_gradient(
    queries: VoteSample,
    voters: VoteSample,
    level_values: LevelValues,
    weights: np.ndarray,
    power: int,
) -> np.ndarray:
    """Return the (columns,) gradient of half the queries' summed squared error by log(weights).

    Args:
        queries: The rows that are predicted.
        voters: The rows that vote.
        level_values: The values of the levels that both refer to.
        weights: (columns,) float32 factors of the columns.
        power: 1 for the Manhattan distance, and 2 for the Euclidean.
    """
    feature_weights = weights[: voters.features.shape[1]]
    voters = voters._replace(
        features=voters.features * feature_weights, groups=voters.groups.astype(np.float64)
    )
    queries = queries._replace(
        features=queries.features * feature_weights, groups=queries.groups.astype(np.float64)
    )
    starts, columns, values = level_values
    level_arrays = starts, columns, values * weights[columns]
    gradient = np.zeros(len(weights))
    query_count = len(queries.groups)
    for start in range(0, query_count, LANE_COUNT):
        batch = np.arange(start, start + LANE_COUNT) % query_count  # the last batch wraps around
        features, levels, targets, groups = (array[batch].T for array in queries)
        gradients = _compute_lane_gradients(
            features, levels, targets, groups, *voters, *level_arrays, len(weights), power == 2
        )
        gradient += gradients[:, : query_count - start].sum(axis=1)
    return gradient


@jit_inline
def _compute_term(x: Vector, y: float, squared: bool) -> Vector:
    return (x - y) * (x - y) if squared else vector.absolute(x - y)


@jit_inline
def _compute_decay(excess: Vector) -> Vector:
    """Approximate exp(−excess) as a cubic series to the 256th power, to four digits near 1."""
    u = vector.minimum(excess, _MAX_EXPONENT) * (1 / 256)
    value = 1.0 - u * (1.0 - u * (0.5 - u * (1 / 6)))
    for _ in range(8):
        value = value * value
    return value


@jit_cached
def _compute_lane_gradients(
    query_features: np.ndarray,
    query_levels: np.ndarray,
    query_targets: np.ndarray,
    query_groups: np.ndarray,
    row_features: np.ndarray,
    row_levels: np.ndarray,
    row_targets: np.ndarray,
    row_groups: np.ndarray,
    level_starts: np.ndarray,
    level_columns: np.ndarray,
    level_values: np.ndarray,
    column_count: int,
    squared: bool,
) -> np.ndarray:
    """Return the (columns, LANE_COUNT) gradients of one batch of queries.

    The last axis of each query array is the lanes. The first axis of each row array is the rows.
    """
    row_count, level_count = len(row_features), len(level_starts) - 1
    zero = vector.to_float32(vector.broadcast(0.0))
    outputs = range(len(query_targets))

    # The queries' values in the categories' columns, and their summed terms with each level.
    query_values = np.empty((column_count, LANE_COUNT), np.float32)
    for category in range(len(query_levels)):
        for lane in range(LANE_COUNT):
            level = query_levels[category, lane]
            for cell in range(level_starts[level], level_starts[level + 1]):
                query_values[level_columns[cell], lane] = level_values[cell]
    level_distances = allocate_aligned(level_count * LANE_COUNT // 2).view(np.float32)
    for level in range(level_count):
        distance = zero
        for cell in range(level_starts[level], level_starts[level + 1]):
            x = vector.load(query_values, level_columns[cell] * LANE_COUNT)
            distance = distance + _compute_term(x, level_values[cell], squared)
        vector.store(level_distances, level * LANE_COUNT, distance)

    # The distances, and each query's smallest, relative to which the weights are computed.
    distances = np.empty((row_count, LANE_COUNT), np.float32)
    nearest = zero + _EXCLUDED_DISTANCE
    for row in range(row_count):
        distance = zero
        for feature in range(len(query_features)):
            x = vector.load(query_features, feature * LANE_COUNT)
            distance = distance + _compute_term(x, row_features[row, feature], squared)
        for category in range(len(query_levels)):
            offset = row_levels[row, category] * LANE_COUNT
            distance = distance + vector.load(level_distances, offset)
        if squared:
            distance = vector.sqrt(vector.maximum(distance, _MIN_SQUARED_DISTANCE))
        is_excluded = vector.load(query_groups, 0) == row_groups[row]
        distance = vector.where(is_excluded, _EXCLUDED_DISTANCE, distance)
        vector.store(distances, row * LANE_COUNT, distance)
        nearest = vector.minimum(nearest, distance)

    # The predictions, and their errors divided by the total weight.
    total_weight = zero
    row_weights = np.empty((row_count, LANE_COUNT), np.float32)
    vote_sums = np.zeros(query_targets.shape, np.float32)
    for row in range(row_count):
        weight = _compute_decay(vector.load(distances, row * LANE_COUNT) - nearest)
        vector.store(row_weights, row * LANE_COUNT, weight)
        total_weight = total_weight + weight
        for i in outputs:
            vote_sum = vector.load(vote_sums, i * LANE_COUNT) + weight * row_targets[row, i]
            vector.store(vote_sums, i * LANE_COUNT, vote_sum)
    errors = np.empty_like(vote_sums)
    error_dot_prediction = zero
    for i in outputs:
        prediction = vector.load(vote_sums, i * LANE_COUNT) / total_weight
        error = (prediction - vector.load(query_targets, i * LANE_COUNT)) / total_weight
        vector.store(errors, i * LANE_COUNT, error)
        error_dot_prediction = error_dot_prediction + error * prediction

    # The loss's derivative by a row's distance is weight · errors · (prediction − row's target).
    # The distance's derivative by a log weight is the feature's term, over the distance if squared.
    gradients = np.zeros((column_count, LANE_COUNT), np.float32)
    level_derivatives = allocate_aligned(level_count * LANE_COUNT // 2).view(np.float32)
    derivatives = np.empty((_BLOCK_SIZE, LANE_COUNT), np.float32)
    for block_start in range(0, row_count, _BLOCK_SIZE):
        block = range(block_start, min(block_start + _BLOCK_SIZE, row_count))
        for row in block:
            distance = vector.load(distances, row * LANE_COUNT)
            derivative = error_dot_prediction
            for i in outputs:
                derivative = derivative - vector.load(errors, i * LANE_COUNT) * row_targets[row, i]
            derivative = derivative * vector.load(row_weights, row * LANE_COUNT)
            offset = (row - block_start) * LANE_COUNT
            vector.store(derivatives, offset, derivative / distance if squared else derivative)
        for feature in range(len(query_features)):
            x = vector.load(query_features, feature * LANE_COUNT)
            gradient = vector.load(gradients, feature * LANE_COUNT)
            for row in block:
                term = _compute_term(x, row_features[row, feature], squared)
                offset = (row - block_start) * LANE_COUNT
                gradient = gradient + vector.load(derivatives, offset) * term
            vector.store(gradients, feature * LANE_COUNT, gradient)
        for category in range(len(query_levels)):
            for row in block:
                offset = row_levels[row, category] * LANE_COUNT
                derivative = vector.load(derivatives, (row - block_start) * LANE_COUNT)
                total = vector.load(level_derivatives, offset) + derivative
                vector.store(level_derivatives, offset, total)
    for level in range(level_count):
        derivative = vector.load(level_derivatives, level * LANE_COUNT)
        for cell in range(level_starts[level], level_starts[level + 1]):
            offset = level_columns[cell] * LANE_COUNT
            term = _compute_term(vector.load(query_values, offset), level_values[cell], squared)
            vector.store(gradients, offset, vector.load(gradients, offset) + derivative * term)
    return gradients
