"""Compiled distances from a query to a leaf's rows, and their lower bounds for whole blocks.

A block's bound is the smallest context terms that its box allows, plus an optional precomputed
*item bound*: the smallest item distance to any of its rows.

Item bounds depend on neither the weights nor k. A block's smallest item distance is concave in the
soft zero, so it lies above its chord between two knots, and a few knots serve a whole range.

In this subpackage, the *coarse key* of a bound or a distance is the bits of its float32.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.compiled_distances import compute_vector_distances, sum_vector_terms
from hpo.neighbors.context.blocks import OBSERVER_BUCKET_COUNT, Blocks, LeafCounts
from hpo.neighbors.context.distance import AXIS_COUNT, OBSERVER_AXIS, PLACE_START, SEASON_START
from hpo.neighbors.jit import jit_cached, jit_inline, jit_internal
from hpo.neighbors.selection.keys import PADDING_KEY
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.simd.vector import Vector
from hpo.neighbors.sparse_rows import SparseRows

_SAFETY_FACTOR = 1 - 2.0**-16  # keeps a bound below the distances, however either was rounded
_MAX_DISTANCE = 1e30  # larger values share one coarse key, so that float32 never overflows
_BATCH_SIZE = 64  # queries that process a leaf while it is in the CPU cache


class IndexData(NamedTuple):
    """The training rows under one transform and metric."""

    vector_code: int  # `Metric.vector_code`
    blocks: Blocks
    counts: LeafCounts
    totals: np.ndarray  # (leaves, LANE_COUNT): each row's sum of value^power
    groups: np.ndarray  # (leaves, LANE_COUNT) float64; NaN for padding and for excluded rows


class QueryBatch(NamedTuple):
    """The queries under the same transform and metric."""

    cells: SparseRows  # transformed, with explicit values; a present item's value may be 0
    totals: np.ndarray  # (queries,): each query's sum of value^power
    groups: np.ndarray  # (queries,): the training group that each must not use
    points: np.ndarray  # (queries, AXIS_COUNT), with 0 for missing values
    order: np.ndarray  # (queries,) in tree order, so consecutive queries reuse cached leaves


class SearchParams(NamedTuple):
    """The inputs that differ between searches of the same queries."""

    weights: np.ndarray  # (queries, 4) from `compute_query_weights`
    soft_zero: float
    # (queries, padded blocks) bfloat16: the item bounds at the knots on either side of the soft
    # zero. An array with a single row applies to all queries.
    left_bounds: np.ndarray
    right_bounds: np.ndarray
    fraction: float  # the soft zero's position from the left knot (0) to the right knot (1)


@jit_inline
def _to_context_terms(squared_place: Vector, squared_season: Vector) -> tuple[Vector, Vector]:
    """Return the place and season terms from float32 squared distances.

    Unlike a power, a square root rounds identically on every CPU. In float32 it takes a quarter of
    the time.
    """
    return vector.sqrt(vector.sqrt(vector.sqrt(squared_place))), vector.sqrt(squared_season)


@jit_inline
def _measure_points(
    points: np.ndarray, leaf: int, point: np.ndarray, first_axis: int, end_axis: int
) -> Vector:
    """Return the squared distances from `point` to a leaf's rows in one component, or 1 if NaN."""
    totals = vector.broadcast(0.0)
    for axis in range(first_axis, end_axis):
        differences = vector.load(points, (leaf * AXIS_COUNT + axis) * LANE_COUNT) - point[axis]
        totals = totals + differences * differences
    rounded = vector.to_float32(totals)
    return vector.where(rounded == rounded, rounded, 1.0)


@jit_inline
def _measure_boxes(
    boxes: np.ndarray, first_block: int, point: np.ndarray, first_axis: int, end_axis: int
) -> Vector:
    """Return the squared distances from `point` to LANE_COUNT blocks' boxes in one component."""
    totals = vector.to_float32(vector.broadcast(0.0))
    block_count = boxes.shape[2]
    for axis in range(first_axis, end_axis):
        low = vector.load(boxes, 2 * axis * block_count + first_block)
        high = vector.load(boxes, (2 * axis + 1) * block_count + first_block)
        differences = vector.maximum(vector.maximum(low - point[axis], point[axis] - high), 0.0)
        totals = totals + differences * differences
    return totals


@jit_inline
def to_coarse_distances(distances: Vector, row_groups: Vector, query_group: int) -> Vector:
    """Round to float32, with infinity for the rows whose group is `query_group` or NaN."""
    is_eligible = row_groups != query_group
    clipped = vector.minimum(distances, _MAX_DISTANCE)
    return vector.to_float32(vector.where(is_eligible, clipped, np.inf))


@jit_inline
def compute_leaf_distances(
    index: IndexData, leaf: int, queries: QueryBatch, query: int, params: SearchParams
) -> Vector:
    """Return the float64 distances with context from one query to the rows of one leaf."""
    code = index.vector_code
    points = index.blocks.points
    point = queries.points[query]
    weights = params.weights[query]
    pair_sums, row_sums = sum_vector_terms(code, index.counts, leaf, queries.cells, query)
    absent_terms = params.soft_zero * (vector.load(index.totals, leaf * LANE_COUNT) - row_sums)
    item_distances = compute_vector_distances(
        code, pair_sums, row_sums, absent_terms, queries.totals[query]
    )
    place_terms, season_terms = _to_context_terms(
        _measure_points(points, leaf, point, PLACE_START, SEASON_START),
        _measure_points(points, leaf, point, SEASON_START, OBSERVER_AXIS),
    )
    observers = vector.load(points, (leaf * AXIS_COUNT + OBSERVER_AXIS) * LANE_COUNT)
    weighted_observer_terms = vector.where(observers == point[OBSERVER_AXIS], 0.0, weights[3])
    # `broadcast` makes the products with the float32 terms float64.
    return (
        weights[0] * item_distances
        + vector.broadcast(weights[1]) * place_terms
        + vector.broadcast(weights[2]) * season_terms
        + weighted_observer_terms
    )


@jit_inline
def write_block_bounds(
    blocks: Blocks, point: np.ndarray, params: SearchParams, query: int, out: np.ndarray
) -> None:
    """Write the coarse key of each block's bound for one query to the (padded blocks,) `out`."""
    padded_count = blocks.bound_caps.shape[1]
    weights = params.weights[query]
    query_offset = query % len(params.left_bounds) * padded_count
    bucket_offset = np.int64(point[OBSERVER_AXIS]) % OBSERVER_BUCKET_COUNT * padded_count
    item_weight = min(weights[0], _MAX_DISTANCE)
    place_weight = min(weights[1], _MAX_DISTANCE)
    season_weight = min(weights[2], _MAX_DISTANCE)
    observer_weight = min(weights[3], _MAX_DISTANCE)
    for start in range(0, padded_count, LANE_COUNT):
        left = vector.load(params.left_bounds, query_offset + start)
        right = vector.load(params.right_bounds, query_offset + start)
        squared_place = vector.minimum(
            _measure_boxes(blocks.boxes, start, point, PLACE_START, SEASON_START),
            vector.load(blocks.bound_caps, start),
        )
        squared_season = vector.minimum(
            _measure_boxes(blocks.boxes, start, point, SEASON_START, OBSERVER_AXIS),
            vector.load(blocks.bound_caps, padded_count + start),
        )
        place_terms, season_terms = _to_context_terms(squared_place, squared_season)
        bounds = (
            item_weight * ((1 - params.fraction) * left + params.fraction * right)
            + place_weight * place_terms
            + season_weight * season_terms
            + observer_weight * vector.load(blocks.observer_bounds, bucket_offset + start)
        )
        vector.store(out, start, vector.minimum(bounds, _MAX_DISTANCE) * _SAFETY_FACTOR)
    for block in range(len(blocks.rows) // blocks.leaves_per_block, padded_count):
        out[block] = PADDING_KEY


@jit_cached
def compute_item_bounds(index: IndexData, queries: QueryBatch, knots: np.ndarray) -> np.ndarray:
    """Return the (knots, queries, padded blocks) item bounds at the soft zeros `knots`.

    They are rounded down to bfloat16, the upper half of a float32, and stored as uint16.
    """
    shape = len(knots), len(queries.groups), index.blocks.bound_caps.shape[1]
    bounds = np.full(shape, np.float32(_MAX_DISTANCE).view(np.int32) >> 16, np.uint16)
    _write_item_bounds(index, queries, knots, bounds)
    return bounds


@jit_internal
def _write_item_bounds(
    index: IndexData, queries: QueryBatch, knots: np.ndarray, bounds: np.ndarray
) -> None:
    code = index.vector_code
    query_count = len(queries.groups)
    leaves_per_block = index.blocks.leaves_per_block
    for batch_start in range(0, query_count, _BATCH_SIZE):
        for leaf in range(len(index.groups)):
            block = leaf // leaves_per_block
            for query in range(batch_start, min(batch_start + _BATCH_SIZE, query_count)):
                pair_sums, row_sums = sum_vector_terms(
                    code, index.counts, leaf, queries.cells, query
                )
                absent_sums = vector.load(index.totals, leaf * LANE_COUNT) - row_sums
                for knot in range(len(knots)):
                    distances = compute_vector_distances(
                        code, pair_sums, row_sums, knots[knot] * absent_sums, queries.totals[query]
                    )
                    row_groups = vector.load(index.groups, leaf * LANE_COUNT)
                    coarse = to_coarse_distances(distances, row_groups, queries.groups[query])
                    bounds[knot, query, block] = min(
                        bounds[knot, query, block], vector.find_min_bits(coarse) >> 16
                    )
