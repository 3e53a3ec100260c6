"""The regressor's aggregator that minimizes the absolute error."""

import numpy as np

from hpo.models.base import Predictions
from hpo.models.knn.aggregator import Neighborhood
from hpo.models.tabular.weighted_mean import WeightedMean
from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.simd.vector import NARROW_LANE_COUNT as LANE_COUNT
from hpo.neighbors.simd.vector import Vector, maximum, minimum, store, where
from hpo.neighbors.simd.vector import broadcast_narrow as broadcast
from hpo.neighbors.simd.vector import load_narrow as load
from hpo.scoring.base import PredictionType

_TIE_TOLERANCE = 1e-12  # as a fraction of the total weight


class WeightedMedian(WeightedMean):
    """Predicts g·f(query) plus the weighted median of y − g·f(neighbor), for the trend f."""

    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        weights, fallback_count = neighborhood.compute_weights()
        residuals, rows = self._residuals[:, 0], neighborhood.neighbors.rows
        medians = np.stack(
            [compute_weighted_medians(residuals, rows, weights, k) for k in k_values]
        )
        if (query_trend := self.predict_query_trend(neighborhood)) is not None:
            medians += query_trend[:, 0]
        return Predictions(self.table.to_target_units(medians), fallback_count)


@jit_cached
def compute_weighted_medians(
    values: np.ndarray, rows: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Return the (queries,) weighted medians of values[row] over the first `k` neighbors.

    `values` is (table rows,), and `rows` and `weights` are (queries, neighbors). If exactly half of
    the weight is at or below a value, the result is the midpoint between it and the next, so equal
    weights give the ordinary median. Each SIMD lane holds one query.
    """
    query_count = len(rows)
    medians = np.empty(query_count + LANE_COUNT)
    lane_values = np.empty((k, LANE_COUNT))
    lane_weights = np.empty((k, LANE_COUNT))
    scratch = np.empty(LANE_COUNT)
    for start in range(0, query_count, LANE_COUNT):
        for lane in range(LANE_COUNT):
            query = min(start + lane, query_count - 1)
            for neighbor in range(k):
                lane_values[neighbor, lane] = values[np.uint32(rows[query, neighbor])]
                lane_weights[neighbor, lane] = weights[query, neighbor]
        smallest = _split_values(lane_values, lane_weights, broadcast(-np.inf))[2]
        total, largest, _ = _split_values(lane_values, lane_weights, broadcast(np.inf))
        threshold = total * (0.5 * (1 - _TIE_TOLERANCE))
        lower = _bisect_values(lane_values, lane_weights, threshold, smallest, largest, scratch)
        threshold = total * (0.5 * (1 + _TIE_TOLERANCE))
        is_tied = threshold > _split_values(lane_values, lane_weights, lower)[0]
        limit = where(is_tied, largest, lower)
        upper = _bisect_values(lane_values, lane_weights, threshold, lower, limit, scratch)
        store(medians, start, lower / 2.0 + upper / 2.0)
    return medians[:query_count]


@jit_inline
def _split_values(
    values: np.ndarray, weights: np.ndarray, pivot: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return the weight at or below `pivot`, the largest value there, and the smallest above."""
    weight, below, above = broadcast(0.0), broadcast(-np.inf), broadcast(np.inf)
    for offset in range(0, values.size, LANE_COUNT):
        value = load(values, offset)
        is_above = value > pivot
        weight += where(is_above, 0.0, load(weights, offset))
        below = maximum(where(is_above, -np.inf, value), below)
        above = minimum(where(is_above, value, np.inf), above)
    return weight, below, above


@jit_internal
def _bisect_values(
    values: np.ndarray,
    weights: np.ndarray,
    threshold: Vector,
    low: Vector,
    high: Vector,
    scratch: np.ndarray,
) -> Vector:
    """Return the first value from `low` to `high` whose cumulative weight reaches `threshold`.

    Each step moves one bound to a value on its side of their midpoint, so it excludes at least one.
    """
    for _ in range(len(values)):
        store(scratch, 0, high - low)
        is_converged = True
        for lane in range(LANE_COUNT):
            is_converged &= scratch[lane] == 0
        if is_converged:
            break
        midpoint = maximum(low / 2.0 + high / 2.0, low)
        pivot = where(high > midpoint, midpoint, low)
        weight, below, above = _split_values(values, weights, pivot)
        is_higher = threshold > weight
        low, high = where(is_higher, minimum(above, high), low), where(is_higher, high, below)
    return low
