"""The dense vote under several weightings of the same neighbors, one per SIMD lane.

A neighbor's votes are read once for all weightings and all values of k.

A *tagged score* has its lowest bits replaced by a tag that decreases with the item's precedence. So
a maximum identifies its item, and equal scores are ordered by precedence. Scores that are nearly
but not exactly equal need the tolerance of `select_top_unseen_items`, so the query is then marked
as uncertain. The margin also covers an error in the last few bits of the weights.
"""

from typing import NamedTuple

import numpy as np

from hpo.data.dataset import PAD_INDEX
from hpo.neighbors.jit import jit_cached, jit_inline
from hpo.neighbors.selection.keys import SCORE_TOLERANCE, from_bits, to_bits
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import allocate_aligned
from hpo.neighbors.simd.intrinsics import prefetch
from hpo.neighbors.simd.vector import NARROW_LANE_COUNT
from hpo.neighbors.voting.dense import BLOCK_SIZE, VoteMatrix

MAX_WEIGHTINGS = 3 * NARROW_LANE_COUNT
MAX_ITEMS = SCORE_TOLERANCE // 2  # so that scores which differ only in a tag's bits count as equal
_MARGIN = SCORE_TOLERANCE + 2 * MAX_ITEMS  # tagged scores that differ by more are certainly unequal
_PREFETCH_DISTANCE = 8  # neighbors


class _Buffers(NamedTuple):
    """The state of one query. A flat array has MAX_WEIGHTINGS consecutive lanes for each entry."""

    block_ranges: np.ndarray  # (k + _PREFETCH_DISTANCE, 2) the neighbors' blocks in the vote matrix
    weights: np.ndarray  # (k · lanes,)
    scores: np.ndarray  # (width · lanes,), −∞ for a seen item
    tags: np.ndarray  # (items,)
    contenders: np.ndarray  # (items,) those that may be among the top items of some lane
    tagged_scores: np.ndarray  # (items · lanes,) of the contenders
    top_scores: np.ndarray  # ((top + 1) · lanes,) tagged and descending; −1 if no item is left
    cutoffs: np.ndarray  # (lanes,) the score that a contender exceeds in some lane
    items_by_tag: np.ndarray  # (a power of two,)


def select_top_items_for_weightings(
    vote_matrix: VoteMatrix,
    rows: np.ndarray,
    weightings: np.ndarray,
    seen: np.ndarray,
    precedence: np.ndarray,
    top: int,
    k_values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (weightings, k values, queries, top) items, and a (weightings, queries) mask.

    Where the mask is true, the items are certain to be those of `select_top_unseen_items`.

    `weightings` is (weightings, queries, k), with at most MAX_WEIGHTINGS. There may be at most
    MAX_ITEMS items. The other arguments are those of `select_top_unseen_items`.
    """
    tag_count = 1 << (len(precedence) - 1).bit_length()
    tags = tag_count - 1 - precedence.astype(np.int64)
    items_by_tag = np.zeros(tag_count, np.int16)
    items_by_tag[tags] = np.arange(len(tags))
    return _select_by_tags(vote_matrix, rows, weightings, seen, tags, items_by_tag, top, k_values)


@jit_cached
def _select_by_tags(
    vote_matrix: VoteMatrix,
    rows: np.ndarray,
    weightings: np.ndarray,
    seen: np.ndarray,
    tags: np.ndarray,
    items_by_tag: np.ndarray,
    top: int,
    k_values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    weighting_count, query_count, max_k = weightings.shape
    out_items = np.empty((weighting_count, len(k_values), query_count, top), np.int16)
    is_certain = np.empty((weighting_count, query_count), np.bool_)
    buffers = _Buffers(
        np.zeros((max_k + _PREFETCH_DISTANCE, 2), np.uint32),
        allocate_aligned(max_k * MAX_WEIGHTINGS),
        allocate_aligned(vote_matrix.width * MAX_WEIGHTINGS),
        tags,
        np.empty(len(tags), np.uint32),
        allocate_aligned(len(tags) * MAX_WEIGHTINGS),
        allocate_aligned((top + 1) * MAX_WEIGHTINGS),
        allocate_aligned(MAX_WEIGHTINGS),
        items_by_tag,
    )
    for query in range(query_count):
        _start_query(vote_matrix, rows[query], seen[query], buffers)
        for lane in range(weighting_count):
            is_certain[lane, query] = True
            lane_weights = weightings[lane, query]
            for j in range(max_k):
                buffers.weights[np.uint64(j * MAX_WEIGHTINGS + lane)] = lane_weights[j]
        previous_k = np.int64(0)  # a literal would compile `_add_votes` twice
        for k_index in range(len(k_values)):
            _add_votes(vote_matrix, previous_k, k_values[k_index], buffers)
            previous_k = k_values[k_index]
            for lane in range(MAX_WEIGHTINGS):
                buffers.cutoffs[lane] = -1.0 if lane < weighting_count else np.inf
            for lane in range(weighting_count if k_index else 0):
                buffers.cutoffs[lane] = _find_cutoff(
                    buffers.scores, lane, out_items[lane, k_index - 1, query]
                )
            _find_top_scores(buffers, _tag_contenders(buffers), top)
            for lane in range(weighting_count):
                is_certain[lane, query] &= _decode_items(
                    buffers, lane, out_items[lane, k_index, query]
                )
    return out_items, is_certain


@jit_inline
def _start_query(
    vote_matrix: VoteMatrix, rows: np.ndarray, seen: np.ndarray, buffers: _Buffers
) -> None:
    """Reset the scores, and look up the blocks of the neighbors `rows`."""
    for j in range(len(rows)):
        buffers.block_ranges[j, 0] = vote_matrix.starts[rows[j]]
        buffers.block_ranges[j, 1] = vote_matrix.starts[rows[j] + 1]
    for item in range(len(seen)):
        score = vector.broadcast_narrow(-np.inf if seen[item] else 0.0)
        for lane in range(0, MAX_WEIGHTINGS, NARROW_LANE_COUNT):
            vector.store(buffers.scores, item * MAX_WEIGHTINGS + lane, score)


@jit_inline
def _add_votes(vote_matrix: VoteMatrix, start: np.int64, stop: np.int64, buffers: _Buffers) -> None:
    """Add the weighted votes of the neighbors from `start` to `stop` to the scores."""
    scores, block_ranges = buffers.scores, buffers.block_ranges
    for j in range(start, stop):
        later_block = block_ranges[j + _PREFETCH_DISTANCE, 0]
        prefetch(vote_matrix.items[later_block], 0)
        for offset in range(0, 24, 8):
            prefetch(vote_matrix.votes[later_block], offset)
        weights = (
            vector.load_narrow(buffers.weights, j * MAX_WEIGHTINGS),
            vector.load_narrow(buffers.weights, j * MAX_WEIGHTINGS + NARROW_LANE_COUNT),
            vector.load_narrow(buffers.weights, j * MAX_WEIGHTINGS + 2 * NARROW_LANE_COUNT),
        )
        for block in range(block_ranges[j, 0], block_ranges[j, 1]):
            for i in range(BLOCK_SIZE):
                vote = vector.broadcast_narrow(vote_matrix.votes[block, i])
                position = vote_matrix.items[block, i] * MAX_WEIGHTINGS
                for lane_weights in weights:
                    total = vector.load_narrow(scores, position) + lane_weights * vote
                    vector.store(scores, position, total)
                    position += NARROW_LANE_COUNT


@jit_inline
def _find_cutoff(scores: np.ndarray, lane: int, items: np.ndarray) -> float:
    """Return a score clearly below those of `items`, the lane's top items at the previous k."""
    min_score = np.inf
    for item in items:
        score = 0.0 if item == PAD_INDEX else scores[np.uint64(item * MAX_WEIGHTINGS + lane)]
        min_score = min(min_score, score)
    min_bits = to_bits(min_score) - 2 * _MARGIN
    return from_bits(min_bits) if min_bits > 0 else -1.0


@jit_inline
def _tag_contenders(buffers: _Buffers) -> int:
    """Copy and tag the scores of the items that exceed some lane's cutoff. Return their count."""
    scores, cutoffs = buffers.scores, buffers.cutoffs
    count = np.uint64(0)
    for item in range(len(buffers.tags)):
        excess = vector.broadcast_narrow(0.0)
        for lane in range(0, MAX_WEIGHTINGS, NARROW_LANE_COUNT):
            score = vector.load_narrow(scores, item * MAX_WEIGHTINGS + lane)
            excess = vector.maximum(score - vector.load_narrow(cutoffs, lane), excess)
        buffers.contenders[count] = item
        count += np.uint64(vector.has_true_lane(excess > 0))
    score_mask = -len(buffers.items_by_tag)
    for index in range(count):
        item = buffers.contenders[index]
        for lane in range(0, MAX_WEIGHTINGS, NARROW_LANE_COUNT):
            score = vector.load_narrow(scores, item * MAX_WEIGHTINGS + lane)
            tagged = vector.replace_bits(score, score_mask, buffers.tags[item])
            vector.store(buffers.tagged_scores, index * MAX_WEIGHTINGS + lane, tagged)
    return np.int64(count)  # type: ignore[return-value]


@jit_inline
def _find_top_scores(buffers: _Buffers, contender_count: int, top: int) -> None:
    """Fill `buffers.top_scores`. The last is the highest score that is below the `top`-th."""
    second, third = NARROW_LANE_COUNT, 2 * NARROW_LANE_COUNT
    scores = buffers.tagged_scores
    limit_0 = limit_1 = limit_2 = vector.broadcast_narrow(np.inf)
    for rank in range(top + 1):
        none = max_0 = max_1 = max_2 = vector.broadcast_narrow(-1.0)
        for start in range(0, contender_count * MAX_WEIGHTINGS, MAX_WEIGHTINGS):
            score_0 = vector.load_narrow(scores, start)
            score_1 = vector.load_narrow(scores, start + second)
            score_2 = vector.load_narrow(scores, start + third)
            max_0 = vector.maximum(vector.where(limit_0 > score_0, score_0, none), max_0)
            max_1 = vector.maximum(vector.where(limit_1 > score_1, score_1, none), max_1)
            max_2 = vector.maximum(vector.where(limit_2 > score_2, score_2, none), max_2)
        vector.store(buffers.top_scores, rank * MAX_WEIGHTINGS, max_0)
        vector.store(buffers.top_scores, rank * MAX_WEIGHTINGS + second, max_1)
        vector.store(buffers.top_scores, rank * MAX_WEIGHTINGS + third, max_2)
        kept_mask = -len(buffers.items_by_tag) if rank == top - 1 else -1
        limit_0 = vector.replace_bits(max_0, kept_mask, 0)
        limit_1 = vector.replace_bits(max_1, kept_mask, 0)
        limit_2 = vector.replace_bits(max_2, kept_mask, 0)


@jit_inline
def _decode_items(buffers: _Buffers, lane: int, items: np.ndarray) -> bool:
    """Write the lane's top `items`. Return whether no other score nearly equals the last one's."""
    top_scores = buffers.top_scores
    tag_count, top = len(buffers.items_by_tag), len(items)
    last = to_bits(top_scores[(top - 1) * MAX_WEIGHTINGS + lane]) & -tag_count
    is_certain = to_bits(top_scores[top * MAX_WEIGHTINGS + lane]) < last - _MARGIN
    for rank in range(top):
        bits = to_bits(top_scores[rank * MAX_WEIGHTINGS + lane])
        item = buffers.items_by_tag[np.uint64(bits & tag_count - 1)]
        items[rank] = item if bits >= 0 else PAD_INDEX
        is_certain &= (bits < last + tag_count) | (bits > last + _MARGIN)
    return is_certain | (last < 0)
