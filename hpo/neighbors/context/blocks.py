"""The storage of training rows in small blocks that are close in place and season.

A *block* is one or more *leaves* of LANE_COUNT rows. A block's bounding box gives a lower bound of
the context terms of all its rows. A leaf stores only the items that occur in its rows, so dense and
sparse counts have the same layout.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.context.distance import AXIS_COUNT, OBSERVER_AXIS, PLACE_START, SEASON_START
from hpo.neighbors.kd_tree.ordering import NO_ROW, build_leaves
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned, round_up_to_lanes
from hpo.neighbors.sparse_rows import SparseRows

OBSERVER_BUCKET_COUNT = 2048  # observer ids are hashed into this many buckets
_MAX_BLOCKS = 1024  # every query computes every block's bound, so larger data gets larger blocks
_BOX_MARGIN = 2.0**-22  # the relative growth that keeps all points inside a float32 box


class Blocks(NamedTuple):
    """The rows' context. The `blocks` axis of each array is padded to a multiple of LANE_COUNT."""

    leaves_per_block: int
    rows: np.ndarray  # (leaves, LANE_COUNT), padded with NO_ROW
    points: np.ndarray  # (leaves, AXIS_COUNT, LANE_COUNT)
    # (5, 2, blocks) float32: the minimum and maximum on each axis of place and season
    boxes: np.ndarray
    # (2, blocks) float32: the upper limit of the bound of the squared distance in place and in
    # season. It is 1 if a row lacks that component, and otherwise infinite.
    bound_caps: np.ndarray
    # (OBSERVER_BUCKET_COUNT, blocks) float32: 0 if a row's observer is in the bucket, otherwise 1
    observer_bounds: np.ndarray

    def gather_by_leaf(self, values: np.ndarray) -> np.ndarray:
        """Rearrange (rows,) `values` to (leaves, LANE_COUNT) float64, padded with NaN."""
        return np.append(values, np.nan)[self.rows]

    def get_row_positions(self) -> np.ndarray:
        """Return the (rows,) position of each training row in the flattened leaves."""
        return np.argsort(self.rows[self.rows != NO_ROW])


class LeafCounts(NamedTuple):
    """The transformed counts: `values[slots[leaf, item]]` is one item's column in one leaf."""

    slots: np.ndarray  # (leaves, items); slot 0, which is all zero, if the leaf lacks the item
    values: np.ndarray  # (slots, LANE_COUNT)


def build_blocks(points: np.ndarray, sort_coordinates: np.ndarray) -> Blocks:
    """Group (rows, AXIS_COUNT) `points` into blocks, in the tree order of `sort_coordinates`."""
    leaves_per_block = -(-len(points) // (LANE_COUNT * _MAX_BLOCKS))
    block_size = leaves_per_block * LANE_COUNT
    rows, source_rows = build_leaves(sort_coordinates, block_size)
    sorted_points = points[source_rows]  # (leaves, LANE_COUNT, axes)
    leaf_points = allocate_aligned(sorted_points.size).reshape(-1, AXIS_COUNT, LANE_COUNT)
    leaf_points[:] = sorted_points.transpose(0, 2, 1)

    block_points = sorted_points.reshape(-1, block_size, AXIS_COUNT)
    padded_blocks = np.arange(round_up_to_lanes(len(block_points))) % len(block_points)
    block_points = block_points[padded_blocks].transpose(2, 0, 1)  # (axes, blocks, block_size)

    coordinates = block_points[:OBSERVER_AXIS]
    is_missing = np.isnan(coordinates)
    margins = np.abs(coordinates) * _BOX_MARGIN
    minima = np.where(is_missing, np.inf, coordinates - margins).min(axis=2)
    maxima = np.where(is_missing, -np.inf, coordinates + margins).max(axis=2)
    bound_caps = np.where(is_missing[[PLACE_START, SEASON_START]].any(axis=2), 1, np.inf)

    buckets = np.nan_to_num(block_points[OBSERVER_AXIS]).astype(np.intp) % OBSERVER_BUCKET_COUNT
    observer_bounds = np.ones((OBSERVER_BUCKET_COUNT, len(buckets)), np.float32)
    observer_bounds[buckets, np.arange(len(buckets))[:, None]] = 0
    return Blocks(
        leaves_per_block,
        rows,
        leaf_points,
        np.ascontiguousarray(np.stack([minima, maxima], axis=1), np.float32),
        np.ascontiguousarray(bound_caps, np.float32),
        observer_bounds,
    )


def build_leaf_counts(blocks: Blocks, counts: SparseRows, item_count: int) -> LeafCounts:
    """Rearrange the (rows, item_count) transformed `counts` by the leaves of `blocks`."""
    cell_positions = np.repeat(blocks.get_row_positions(), counts.sizes)
    cell_leaves, cell_lanes = np.divmod(cell_positions, LANE_COUNT)
    slots = np.zeros((len(blocks.rows), item_count), np.uint32)
    flat_indices = cell_leaves * item_count + counts.columns
    slots.ravel()[flat_indices] = 1
    used_count = int(np.count_nonzero(slots))
    slots[slots != 0] = np.arange(1, used_count + 1)
    values = allocate_aligned((used_count + 1) * LANE_COUNT).reshape(-1, LANE_COUNT)
    values[slots.ravel()[flat_indices], cell_lanes] = counts.get_values()
    return LeafCounts(slots, values)
