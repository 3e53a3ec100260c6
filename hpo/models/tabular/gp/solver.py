"""Compiled solves of many small Gaussian processes, one query in each SIMD lane.

A query's points are its neighbors, followed by the query itself. The Cholesky factor L of their
covariance matrix then has L⁻¹k* in the query's row, and its first j rows are the factor for the j
nearest neighbors, so one factorization serves every smaller k.

In the work arrays, the last axis is the lane. No result depends on the queries in other lanes.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.results import Neighbors
from hpo.neighbors.simd.vector import NARROW_LANE_COUNT as LANE_COUNT
from hpo.neighbors.simd.vector import (
    Vector,
    absolute,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from hpo.neighbors.simd.vector import broadcast_narrow as broadcast
from hpo.neighbors.simd.vector import load_narrow as load

MIN_NUGGET = 1e-8  # keeps the covariance matrix of duplicate rows positive definite
MAX_SMOOTHNESS = 2.0
_PRIOR_VARIANCE = 2.0  # 1 of the correlation function, and 1 of the constant local mean
_MAX_DISTANCE = 48.0  # in length scales; the correlation beyond it is below 1e-17
_MIN_DISTANCE = 1e-9  # of a divisor
_BLOCK_ROWS = 4  # matrix rows whose sums are held in registers at once


class Covariance(NamedTuple):
    """The covariance (1 + a·d + b·d²)·exp(−d) + 1 at the distance d, plus `nugget` on the diagonal.

    A `smoothness` of 0, 1 or 2 is the Matérn function with ν = 1/2, 3/2 or 5/2, and a value in
    between is a mixture of two of them. Only 0 is positive definite under the Manhattan distance.
    """

    nugget: float
    smoothness: float
    is_manhattan: bool

    def to_arguments(self) -> tuple[float, float, float, bool]:
        """Return the nugget, a, b and `is_manhattan`."""
        smoothness = 0.0 if self.is_manhattan else float(self.smoothness)
        linear, quadratic = min(smoothness, 1.0), max(smoothness - 1, 0.0) / 3
        return max(float(self.nugget), MIN_NUGGET), linear, quadratic, self.is_manhattan


class KrigingSolution(NamedTuple):
    weights: np.ndarray  # (k_values, queries, neighbors), with zeros beyond each k
    variances: np.ndarray  # (k_values, queries) of a new observation, so including the nugget


class LossGradient(NamedTuple):
    """The derivatives of half the summed squared error of the queries' predictions."""

    coordinates: np.ndarray  # (rows, columns)
    residuals: np.ndarray  # (rows, outputs)
    nugget: float
    smoothness: float


def solve_kriging(
    train_coordinates: np.ndarray,
    query_coordinates: np.ndarray,
    neighbors: Neighbors,
    k_values: np.ndarray,
    covariance: Covariance,
) -> KrigingSolution:
    """Solve for the first k `neighbors`, for each of `k_values`. The unit is the length scale."""
    weights, variances = _solve_kriging(
        np.ascontiguousarray(train_coordinates, np.float64),
        np.ascontiguousarray(query_coordinates, np.float64),
        np.ascontiguousarray(neighbors.rows, np.intp),
        np.ascontiguousarray(np.isfinite(neighbors.distances)),
        np.ascontiguousarray(k_values, np.intp),
        covariance.to_arguments(),
    )
    return KrigingSolution(weights, variances)


def compute_loss_gradient(
    coordinates: np.ndarray,
    residuals: np.ndarray,
    rows: np.ndarray,
    is_valid: np.ndarray,
    covariance: Covariance,
) -> LossGradient:
    """Differentiate the error of predicting the (rows, outputs) `residuals` of some of the rows.

    `rows` is (queries, neighbors + 1): each query's neighbors, and then the query. `is_valid` is
    (queries, neighbors), and false for padding.
    """
    coordinate_gradient, residual_gradient, scalar_gradient = _compute_loss_gradient(
        np.ascontiguousarray(coordinates, np.float64),
        np.ascontiguousarray(residuals, np.float64),
        np.ascontiguousarray(rows, np.intp),
        np.ascontiguousarray(is_valid),
        covariance.to_arguments(),
    )
    nugget, linear, quadratic = scalar_gradient.sum(axis=1).tolist()
    smoothness = linear if covariance.smoothness < 1 else quadratic / 3
    return LossGradient(coordinate_gradient, residual_gradient, nugget, smoothness)


type _CovarianceArguments = tuple[float, float, float, bool]
type _Block = tuple[Vector, Vector, Vector, Vector]  # one column of _BLOCK_ROWS consecutive rows


@jit_cached
def _solve_kriging(
    train_coordinates: np.ndarray,
    query_coordinates: np.ndarray,
    rows: np.ndarray,
    is_valid: np.ndarray,
    k_values: np.ndarray,
    covariance: _CovarianceArguments,
) -> tuple[np.ndarray, np.ndarray]:
    query_count, neighbor_count = rows.shape
    size = (neighbor_count // _BLOCK_ROWS + 1) * _BLOCK_ROWS
    points = np.zeros((size, train_coordinates.shape[1], LANE_COUNT))
    factor = np.zeros((size, size + 1, LANE_COUNT))
    masks = np.zeros((size, LANE_COUNT))
    inverse_pivots = np.zeros((size, LANE_COUNT))
    solution = np.zeros((size, LANE_COUNT))
    weights = np.zeros((len(k_values), query_count, neighbor_count))
    variances = np.zeros((len(k_values), query_count))
    nugget = covariance[0]
    for start in range(0, query_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, query_count - start)
        for lane in range(lane_count):
            query = start + lane
            _gather_points(
                train_coordinates, rows[query], is_valid[query], query_coordinates[query], lane,
                points, masks,
            )  # fmt: skip
        _compute_distances(points, covariance[3], factor)
        _compute_covariances(factor, masks, covariance, factor)
        _factorize_matrix(factor, nugget, inverse_pivots)
        for k_index in range(len(k_values)):
            k = min(k_values[k_index], neighbor_count)
            _compute_weights(factor, inverse_pivots, neighbor_count, k, solution)
            for lane in range(lane_count):
                variance = _PRIOR_VARIANCE
                for neighbor in range(k):
                    weights[k_index, start + lane, neighbor] = solution[neighbor, lane]
                    variance -= factor[neighbor_count, neighbor, lane] ** 2
                variances[k_index, start + lane] = max(variance, 0.0) + nugget
    return weights, variances


@jit_cached
def _compute_loss_gradient(
    coordinates: np.ndarray,
    residuals: np.ndarray,
    rows: np.ndarray,
    is_valid: np.ndarray,
    covariance: _CovarianceArguments,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With β = K⁻¹k*, the errors e and α = K⁻¹(residuals·e), the differential is dk*ᵀα − βᵀ dK α.

    The query's entries are set to β = −1 and α = 0, which makes that −βᵀ dK α over all points.
    """
    query_count, k = is_valid.shape
    size = (k // _BLOCK_ROWS + 1) * _BLOCK_ROWS
    points = np.zeros((size, coordinates.shape[1], LANE_COUNT))
    point_gradient = np.zeros((size, coordinates.shape[1], LANE_COUNT))
    distances = np.zeros((size, size + 1, LANE_COUNT))
    factor = np.zeros((size, size + 1, LANE_COUNT))
    masks = np.zeros((size, LANE_COUNT))
    inverse_pivots = np.zeros((size, LANE_COUNT))
    alpha = np.zeros((size, LANE_COUNT))
    beta = np.zeros((size, LANE_COUNT))
    coordinate_gradient = np.zeros((len(coordinates), coordinates.shape[1]))
    residual_gradient = np.zeros((len(residuals), residuals.shape[1]))
    scalar_gradient = np.zeros((3, LANE_COUNT))  # by the nugget, a and b
    for start in range(0, query_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, query_count - start)
        for lane in range(lane_count):
            query = start + lane
            _gather_points(
                coordinates, rows[query], is_valid[query], coordinates[rows[query, k]], lane,
                points, masks,
            )  # fmt: skip
        _compute_distances(points, covariance[3], distances)
        _compute_covariances(distances, masks, covariance, factor)
        _factorize_matrix(factor, covariance[0], inverse_pivots)
        _compute_weights(factor, inverse_pivots, k, k, beta)
        store(beta, k * LANE_COUNT, broadcast(-1.0))
        _fill_zeros(alpha)
        for lane in range(lane_count):
            _propagate_errors(residuals, rows[start + lane], beta, lane, alpha, residual_gradient)
        _substitute_forward(factor, inverse_pivots, masks, k, alpha)
        _substitute_backward(factor, inverse_pivots, k, alpha)
        _differentiate_covariances(distances, alpha, beta, k, covariance, scalar_gradient)
        _differentiate_distances(points, distances, k, covariance[3], point_gradient)
        for lane in range(lane_count):
            for point in range(k + 1):
                row = rows[start + lane, point]
                for column in range(coordinates.shape[1]):
                    coordinate_gradient[row, column] += point_gradient[point, column, lane]
    return coordinate_gradient, residual_gradient, scalar_gradient


@jit_inline
def _compute_decay(distance: Vector) -> Vector:
    """Return exp(−distance) to within 1e-13, as the 64th power of a Taylor polynomial."""
    x = distance * (-1 / 64)
    square = x * x
    high_terms = (1 / 24 + x * (1 / 120)) + square * (1 / 720 + x * (1 / 5040))
    power = (1.0 + x) + square * ((1 / 2 + x * (1 / 6)) + square * high_terms)
    for _ in range(6):
        power = power * power
    return power


@jit_inline
def _load_block(array: np.ndarray, start: int, stride: int) -> _Block:
    return (
        load(array, start),
        load(array, start + stride),
        load(array, start + 2 * stride),
        load(array, start + 3 * stride),
    )


@jit_inline
def _store_block(array: np.ndarray, start: int, stride: int, block: _Block) -> None:
    store(array, start, block[0])
    store(array, start + stride, block[1])
    store(array, start + 2 * stride, block[2])
    store(array, start + 3 * stride, block[3])


@jit_internal
def _fill_zeros(array: np.ndarray) -> None:
    for offset in range(0, array.size, LANE_COUNT):
        store(array, offset, broadcast(0.0))


@jit_internal
def _gather_points(
    coordinates: np.ndarray,
    rows: np.ndarray,
    is_valid: np.ndarray,
    query: np.ndarray,
    lane: int,
    points: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Copy the neighbors in `rows`, and then `query`, into `lane`. A mask of 0 marks padding."""
    k = len(is_valid)
    for point in range(k):
        masks[point, lane] = 1.0 if is_valid[point] else 0.0
        source = coordinates[rows[point]]
        for column in range(len(query)):
            points[point, column, lane] = source[column]
    masks[k, lane] = 1.0
    for column in range(len(query)):
        points[k, column, lane] = query[column]


@jit_internal
def _compute_distances(points: np.ndarray, is_manhattan: bool, distances: np.ndarray) -> None:
    """Fill the lower triangle of `distances`, which are squared unless `is_manhattan`."""
    width = points.shape[1] * LANE_COUNT
    stride = distances.shape[1] * LANE_COUNT
    for row in range(0, len(points), _BLOCK_ROWS):
        for other in range(row + _BLOCK_ROWS):
            first = second = third = fourth = broadcast(0.0)
            for offset in range(0, width, LANE_COUNT):
                origin = load(points, other * width + offset)
                position = row * width + offset
                first += _compute_term(load(points, position) - origin, is_manhattan)
                second += _compute_term(load(points, position + width) - origin, is_manhattan)
                third += _compute_term(load(points, position + 2 * width) - origin, is_manhattan)
                fourth += _compute_term(load(points, position + 3 * width) - origin, is_manhattan)
            cell = row * stride + other * LANE_COUNT
            _store_block(distances, cell, stride, (first, second, third, fourth))


@jit_inline
def _compute_term(difference: Vector, is_manhattan: bool) -> Vector:
    return absolute(difference) if is_manhattan else difference * difference


@jit_inline
def _load_distance(distances: np.ndarray, cell: int, is_manhattan: bool) -> Vector:
    total = load(distances, cell)
    return minimum(total if is_manhattan else sqrt(total), _MAX_DISTANCE)


@jit_internal
def _compute_covariances(
    distances: np.ndarray, masks: np.ndarray, covariance: _CovarianceArguments, matrix: np.ndarray
) -> None:
    """Fill the lower triangle of `matrix`, which may be `distances`. Padding is uncorrelated."""
    nugget, linear, quadratic, is_manhattan = covariance
    stride = matrix.shape[1] * LANE_COUNT
    for row in range(len(matrix)):
        row_mask = load(masks, row * LANE_COUNT)
        for offset in range(0, row * LANE_COUNT, LANE_COUNT):
            distance = _load_distance(distances, row * stride + offset, is_manhattan)
            polynomial = 1.0 + distance * (linear + quadratic * distance)
            value = polynomial * _compute_decay(distance) + 1.0
            store(matrix, row * stride + offset, value * (row_mask * load(masks, offset)))
        store(matrix, row * (stride + LANE_COUNT), broadcast(_PRIOR_VARIANCE + nugget))


@jit_internal
def _factorize_matrix(matrix: np.ndarray, nugget: float, inverse_pivots: np.ndarray) -> None:
    """Replace the lower triangle of `matrix` by its Cholesky factor.

    No squared pivot is below `nugget` in exact arithmetic, so that floor only removes rounding.
    """
    stride = matrix.shape[1] * LANE_COUNT
    for row in range(0, len(matrix), _BLOCK_ROWS):
        # Two adjacent columns share each read of the block's rows.
        for column in range(0, row + _BLOCK_ROWS, 2):
            cell = row * stride + column * LANE_COUNT
            left = _load_block(matrix, cell, stride)
            right = _load_block(matrix, cell + LANE_COUNT, stride)
            for offset in range(0, column * LANE_COUNT, LANE_COUNT):
                block = _load_block(matrix, row * stride + offset, stride)
                position = column * stride + offset
                left = _subtract_products(left, block, load(matrix, position))
                right = _subtract_products(right, block, load(matrix, position + stride))
            left = _divide_by_pivot(left, row, column, nugget, inverse_pivots)
            _store_block(matrix, cell, stride, left)
            multiplier = load(matrix, (column + 1) * stride + column * LANE_COUNT)
            right = _subtract_products(right, left, multiplier)
            right = _divide_by_pivot(right, row, column + 1, nugget, inverse_pivots)
            _store_block(matrix, cell + LANE_COUNT, stride, right)


@jit_inline
def _subtract_products(sums: _Block, block: _Block, multiplier: Vector) -> _Block:
    return (
        sums[0] - block[0] * multiplier,
        sums[1] - block[1] * multiplier,
        sums[2] - block[2] * multiplier,
        sums[3] - block[3] * multiplier,
    )


@jit_inline
def _divide_by_pivot(
    block: _Block, row: int, column: int, nugget: float, inverse_pivots: np.ndarray
) -> _Block:
    """Scale the `block` that starts at `row`. If it holds the pivot of `column`, store that too."""
    if column >= row:
        upper = block[0] if column == row else block[1]
        lower = block[2] if column == row + 2 else block[3]
        pivot = sqrt(maximum(upper if column < row + 2 else lower, nugget))
        store(inverse_pivots, column * LANE_COUNT, 1.0 / pivot)
    scale = load(inverse_pivots, column * LANE_COUNT)
    return block[0] * scale, block[1] * scale, block[2] * scale, block[3] * scale


@jit_internal
def _compute_weights(
    factor: np.ndarray, inverse_pivots: np.ndarray, query_row: int, k: int, weights: np.ndarray
) -> None:
    """Write K⁻¹k* of the first `k` points to `weights`."""
    for offset in range(0, k * LANE_COUNT, LANE_COUNT):
        store(weights, offset, load(factor, query_row * factor.shape[1] * LANE_COUNT + offset))
    _substitute_backward(factor, inverse_pivots, k, weights)


@jit_internal
def _substitute_forward(
    factor: np.ndarray, inverse_pivots: np.ndarray, masks: np.ndarray, k: int, vector: np.ndarray
) -> None:
    """Replace the first `k` entries of `vector` by L⁻¹·vector, with zeros for padding."""
    stride = factor.shape[1] * LANE_COUNT
    for row in range(k):
        total = load(vector, row * LANE_COUNT) * load(masks, row * LANE_COUNT)
        for offset in range(0, row * LANE_COUNT, LANE_COUNT):
            total -= load(factor, row * stride + offset) * load(vector, offset)
        store(vector, row * LANE_COUNT, total * load(inverse_pivots, row * LANE_COUNT))


@jit_internal
def _substitute_backward(
    factor: np.ndarray, inverse_pivots: np.ndarray, k: int, vector: np.ndarray
) -> None:
    """Replace the first `k` entries of `vector` by L⁻ᵀ·vector."""
    stride = factor.shape[1] * LANE_COUNT
    for row in range(k - 1, -1, -1):
        value = load(vector, row * LANE_COUNT) * load(inverse_pivots, row * LANE_COUNT)
        store(vector, row * LANE_COUNT, value)
        for offset in range(0, row * LANE_COUNT, LANE_COUNT):
            product = load(factor, row * stride + offset) * value
            store(vector, offset, load(vector, offset) - product)


@jit_internal
def _propagate_errors(
    residuals: np.ndarray,
    rows: np.ndarray,
    beta: np.ndarray,
    lane: int,
    alpha: np.ndarray,
    residual_gradient: np.ndarray,
) -> None:
    """Add residuals·e to the neighbors' `alpha`, and β·e to the `residual_gradient` of `rows`."""
    for output in range(residuals.shape[1]):
        error = 0.0
        for point in range(len(rows)):
            error += beta[point, lane] * residuals[rows[point], output]
        for point in range(len(rows)):
            residual_gradient[rows[point], output] += beta[point, lane] * error
        for point in range(len(rows) - 1):
            alpha[point, lane] += residuals[rows[point], output] * error


@jit_internal
def _differentiate_covariances(
    distances: np.ndarray,
    alpha: np.ndarray,
    beta: np.ndarray,
    k: int,
    covariance: _CovarianceArguments,
    scalar_gradient: np.ndarray,
) -> None:
    """Add to `scalar_gradient`, and replace each distance by the loss's derivative by it.

    A Euclidean derivative is also divided by the distance.
    """
    _, linear, quadratic, is_manhattan = covariance
    stride = distances.shape[1] * LANE_COUNT
    by_nugget = load(scalar_gradient, 0)
    by_linear = load(scalar_gradient, LANE_COUNT)
    by_quadratic = load(scalar_gradient, 2 * LANE_COUNT)
    for row in range(k + 1):
        row_alpha, row_beta = load(alpha, row * LANE_COUNT), load(beta, row * LANE_COUNT)
        by_nugget -= row_alpha * row_beta
        for offset in range(0, row * LANE_COUNT, LANE_COUNT):
            distance = _load_distance(distances, row * stride + offset, is_manhattan)
            product = row_beta * load(alpha, offset) + row_alpha * load(beta, offset)
            term = product * _compute_decay(distance)
            by_linear -= term * distance
            by_quadratic -= term * distance * distance
            slope = term * (1 - linear + distance * (linear - 2 * quadratic + quadratic * distance))
            if not is_manhattan:
                slope = slope / maximum(distance, _MIN_DISTANCE)
            store(distances, row * stride + offset, slope)
    store(scalar_gradient, 0, by_nugget)
    store(scalar_gradient, LANE_COUNT, by_linear)
    store(scalar_gradient, 2 * LANE_COUNT, by_quadratic)


@jit_internal
def _differentiate_distances(
    points: np.ndarray, slopes: np.ndarray, k: int, is_manhattan: bool, gradient: np.ndarray
) -> None:
    """Write the derivatives by `points` to `gradient`, from those by their distances."""
    width = points.shape[1] * LANE_COUNT
    stride = slopes.shape[1] * LANE_COUNT
    _fill_zeros(gradient)
    for row in range(k + 1):
        for other in range(row):
            slope = load(slopes, row * stride + other * LANE_COUNT)
            negative_slope = 0.0 - slope
            for offset in range(0, width, LANE_COUNT):
                first, second = row * width + offset, other * width + offset
                difference = load(points, first) - load(points, second)
                if is_manhattan:
                    term = where(difference > 0.0, slope, negative_slope)
                else:
                    term = slope * difference
                store(gradient, first, load(gradient, first) + term)
                store(gradient, second, load(gradient, second) - term)
