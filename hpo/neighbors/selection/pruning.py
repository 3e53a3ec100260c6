"""Drop the lines that are never among the k lowest over a range of soft zeros.

*Knots* divide the range into segments. The maximum of any k lines is convex, so within a segment it
lies below its chord. A line that is above that chord at both knots therefore has k lines below it
throughout the segment. The chords' ends, as keys, are the *bounds*.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_internal
from hpo.neighbors.selection.k_smallest import find_kth_key
from hpo.neighbors.selection.keys import DISTANCE_TOLERANCE, INF_BITS, to_bits, to_int32

STREAM_SEGMENT_COUNT = 4  # `mark_below_bounds` is unrolled for this number
_FINAL_SEGMENT_COUNT = 8
_MIN_TIER = 8
_KNOT_OFFSET = 0.05  # makes a geometric spacing possible from a soft zero of 0
_MAX_LINES_PER_NEIGHBOR = 6  # if more remain after pruning, duplicate lines are removed
_SUM_TOLERANCE = 1 << 8  # units in the last place by which mathematically equal sums may differ


class PruningPlan(NamedTuple):
    """Which lines a scan keeps."""

    tiers: np.ndarray  # values of k, descending
    stream_knots: np.ndarray  # a few knots, at which every new line is tested
    final_knots: np.ndarray  # more knots, for the final pruning

    @classmethod
    def from_range(cls, k: int, low: float, high: float) -> PruningPlan:
        """Return the plan for the tiers k, k / 2, k / 4, ... and soft zeros in [low, high]."""
        tier_count = max(1, (k // _MIN_TIER).bit_length())
        return cls(
            np.array([k >> halvings for halvings in range(tier_count)]),
            make_knots(low, high, STREAM_SEGMENT_COUNT),
            make_knots(low, high, _FINAL_SEGMENT_COUNT),
        )

    @classmethod
    def from_point(cls, k: int, soft_zero: float) -> PruningPlan:
        """Return the plan of a direct search, for one `k` and one `soft_zero`."""
        knots = np.array([soft_zero, soft_zero], np.float64)
        return cls(np.array([k]), knots, knots)


def make_knots(low: float, high: float, segment_count: int) -> np.ndarray:
    """Return knots from `low` to `high`, denser near 0, where the rows' order changes fastest."""
    knots = np.geomspace(low + _KNOT_OFFSET, high + _KNOT_OFFSET, segment_count + 1) - _KNOT_OFFSET
    knots = np.clip(knots, low, high)
    knots[0] = low
    knots[-1] = high
    return knots


@jit_internal
def mark_needed_lines(
    intercepts: np.ndarray,
    slopes: np.ndarray,
    k: int,
    knots: np.ndarray,
    bounds: np.ndarray,
    is_needed: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
) -> None:
    """Mark the lines that may be among the `k` lowest between the first and the last knot.

    Args:
        intercepts, slopes: (lines,), in row order.
        k: The number of neighbors.
        knots: (knots,) ascending soft zeros.
        bounds: (knots,) int64 output.
        is_needed: (lines,) uint8 output.
        scratch: An int64 array of 4 · lines entries, and `allocate_key_buffer(lines)`.
    """
    line_count = len(intercepts)
    hash_table, coarse_keys = scratch
    for i in range(line_count):
        is_needed[i] = 0
    bounds[0] = 0
    for segment in range(len(knots) - 1):
        left = knots[segment]
        right = knots[segment + 1]
        middle = 0.5 * (left + right)
        # The k lowest lines at the middle of the segment give a tight chord.
        for i in range(line_count):
            coarse_keys[i] = to_bits(intercepts[i] + middle * slopes[i]) >> 32
        kth_key = find_kth_key(coarse_keys, line_count, k, to_int32(k >> 4))
        left_bound = right_bound = 0
        for i in range(line_count):
            lowest_mask = -1 if coarse_keys[i] <= kth_key else 0
            left_bound = max(left_bound, to_bits(intercepts[i] + left * slopes[i]) & lowest_mask)
            right_bound = max(right_bound, to_bits(intercepts[i] + right * slopes[i]) & lowest_mask)
        if line_count < k:
            left_bound = right_bound = INF_BITS
        bounds[segment] = max(bounds[segment], left_bound)
        bounds[segment + 1] = right_bound
        left_limit = left_bound + 2 * DISTANCE_TOLERANCE
        right_limit = right_bound + 2 * DISTANCE_TOLERANCE
        for i in range(line_count):
            is_below_left = to_bits(intercepts[i] + left * slopes[i]) <= left_limit
            is_needed[i] |= is_below_left | (
                to_bits(intercepts[i] + right * slopes[i]) <= right_limit
            )
    needed_count = 0
    for i in range(line_count):
        needed_count += is_needed[i]
    if needed_count > _MAX_LINES_PER_NEIGHBOR * k:
        _unmark_duplicates(intercepts, slopes, k, is_needed, hash_table)


@jit_internal
def _unmark_duplicates(
    intercepts: np.ndarray, slopes: np.ndarray, k: int, is_needed: np.ndarray, table: np.ndarray
) -> None:
    """Keep only the first `k` of identical lines, since ties go to the earlier row.

    `table` is scratch space for a hash table with linear probing.
    """
    slot_count = 2 * len(intercepts)
    slot_lines = table[:slot_count]
    copy_counts = table[slot_count : 2 * slot_count]
    for slot in range(slot_count):
        copy_counts[slot] = 0
    for i in range(len(intercepts)):
        if not is_needed[i]:
            continue
        intercept_hash = (to_bits(intercepts[i]) >> 20) * 0x2545F4914F6CDD1D
        slope_hash = (to_bits(slopes[i]) >> 20) * 0x5851F42D4C957F2D
        slot = ((((intercept_hash + slope_hash) >> 32) & 0xFFFFFFFF) * slot_count) >> 32
        while copy_counts[slot] and (
            intercepts[slot_lines[slot]] != intercepts[i] or slopes[slot_lines[slot]] != slopes[i]
        ):
            slot = slot + 1 if slot + 1 < slot_count else 0
        slot_lines[slot] = i
        copy_counts[slot] += 1
        is_needed[i] = copy_counts[slot] <= k


@jit_internal
def mark_below_bounds(
    intercepts: np.ndarray,
    slopes: np.ndarray,
    knots: np.ndarray,
    bounds: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Set the (lines,) `flags` of the lines that are strictly below the bound at some knot.

    `knots` is a plan's `stream_knots`, and `bounds` comes from `mark_needed_lines` on earlier rows.
    A line that only ties with the bound loses to those rows, so it is not marked.
    """
    knot0, limit0 = knots[0], bounds[0] - _SUM_TOLERANCE
    if len(knots) <= STREAM_SEGMENT_COUNT:  # a direct search, whose knots are equal
        for i in range(len(intercepts)):
            flags[i] = to_bits(intercepts[i] + knot0 * slopes[i]) < limit0
        return
    knot1, knot2, knot3, knot4 = knots[1], knots[2], knots[3], knots[4]
    limit1, limit2 = bounds[1] - _SUM_TOLERANCE, bounds[2] - _SUM_TOLERANCE
    limit3, limit4 = bounds[3] - _SUM_TOLERANCE, bounds[4] - _SUM_TOLERANCE
    for i in range(len(intercepts)):
        flags[i] = (
            (to_bits(intercepts[i] + knot0 * slopes[i]) < limit0)
            | (to_bits(intercepts[i] + knot1 * slopes[i]) < limit1)
            | (to_bits(intercepts[i] + knot2 * slopes[i]) < limit2)
            | (to_bits(intercepts[i] + knot3 * slopes[i]) < limit3)
            | (to_bits(intercepts[i] + knot4 * slopes[i]) < limit4)
        )


@jit_internal
def filter_lines(
    intercepts: np.ndarray, slopes: np.ndarray, rows: np.ndarray, is_needed: np.ndarray
) -> int:
    """Move the needed lines to the front of the three arrays, in order, and return their count."""
    count = np.uint64(0)
    for i in range(len(intercepts)):
        intercepts[count], slopes[count], rows[count] = intercepts[i], slopes[i], rows[i]
        count += np.uint64(is_needed[i])
    return np.int64(count)  # type: ignore[return-value]
