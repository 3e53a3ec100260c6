"""Voting and ranking for data with many items. Only the items that receive a vote are visited.

A *voter* is a row of the vote matrix. In a user-based model it is a neighbor, which votes for its
items. In an item-based model it is one of the query's items, which votes for similar items.
"""

from typing import NamedTuple

import numpy as np

from hpo.data.dataset import PAD_INDEX
from hpo.neighbors.arrays import as_read_only
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.results import sort_neighbors
from hpo.neighbors.selection.k_smallest import find_kth_key, select_k_smallest
from hpo.neighbors.selection.keys import (
    INF_BITS,
    SCORE_TOLERANCE,
    allocate_key_buffer,
    from_bits,
    to_bits,
    to_int32,
)
from hpo.neighbors.simd.intrinsics import prefetch
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.voting.ranking import ZERO_SCORE_KEY, Ranking

_PREFETCH_DISTANCE = 8  # in voters


class CandidateItems(NamedTuple):
    """The items that may be recommended."""

    order: np.ndarray  # (allowed items,) by precedence; equal scores, such as 0, go to the earliest
    positions: np.ndarray  # (items,): each item's index in `order`
    factors: np.ndarray  # (items,): the multiplier of each item's score; 0 if it is not allowed

    @classmethod
    def from_precedence(
        cls, precedence: np.ndarray, factors: np.ndarray, allowed: np.ndarray | None
    ) -> CandidateItems:
        """Build from three (items,) arrays. `allowed` is a mask, or None to allow every item."""
        order = np.argsort(precedence)
        if allowed is not None:
            order = order[allowed[order]]
            factors = factors * allowed
        positions = np.zeros(len(factors), np.int32)
        positions[order] = np.arange(len(order))
        return cls(
            as_read_only(order, np.uint32),
            as_read_only(positions, np.int32),
            as_read_only(factors, np.float64),
        )


class _Contenders(NamedTuple):
    """The items that may still be among one query's best. Each array has an entry per item."""

    keys: np.ndarray  # score keys
    positions: np.ndarray  # in `CandidateItems.order`
    key_buffer: np.ndarray


def rank_items_by_votes(
    votes: SparseRows, voters: SparseRows, seen: SparseRows, candidates: CandidateItems, top: int
) -> Ranking:
    """Return each query's `top` unseen items by the score (voters @ votes) · candidates.factors.

    Args:
        votes: (voters, items).
        voters: (queries, voters) weights.
        seen: (queries, items), with a cell for each item to exclude.
        candidates: The allowed items, their factors and their order in ties.
        top: The length of each list.
    """
    positions, keys = _select_by_votes(votes, voters, seen, candidates, int(top))
    positions, keys = sort_neighbors(positions, keys.view(np.float64), SCORE_TOLERANCE)
    scores = np.maximum(ZERO_SCORE_KEY - keys.view(np.int64), 0).view(np.float64)
    padded_order = np.append(candidates.order.view(np.int32), np.int32(PAD_INDEX))
    return Ranking(padded_order[positions], scores)


@jit_cached
def _select_by_votes(
    votes: SparseRows, voters: SparseRows, seen: SparseRows, candidates: CandidateItems, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unsorted (queries, top) positions in `candidates.order`, and their score keys.

    Padding has the position `len(candidates.order)` and the key INF_BITS.
    """
    order, item_positions, factors = candidates
    query_count = len(seen.starts) - 1
    item_count = len(factors)
    out_positions = np.empty((query_count, top), np.int32)
    out_keys = np.empty((query_count, top), np.int64)
    scores = np.zeros(item_count)  # all zero between queries
    voted_items = np.empty(item_count + 1, np.uint32)
    contenders = _Contenders(
        np.empty(item_count, np.int64),
        np.empty(item_count, np.int32),
        allocate_key_buffer(item_count),
    )
    selected = np.empty(item_count + 1, np.uint32)
    for query in range(query_count):
        seen_items = seen.columns[seen.starts[query] : seen.starts[query + 1]]
        for item in seen_items:
            scores[item] = -np.inf
        count = 0
        min_score = 0.0
        prune_threshold = 8 * top
        for item in voted_items[: _add_votes(votes, voters, query, scores, voted_items)]:
            score = scores[item] * factors[item]
            scores[item] = 0.0
            if score > min_score:
                position = item_positions[item]
                contenders.keys[count] = ZERO_SCORE_KEY - to_bits(score)
                contenders.positions[count] = position
                count += 1
                if count == prune_threshold:
                    count, min_score = _prune_contenders(contenders, count, top)
                    prune_threshold = 2 * count + 6 * top
        if count > top:
            select_k_smallest(
                contenders.keys[:count],
                contenders.positions,
                top,
                np.int64(SCORE_TOLERANCE),
                contenders.key_buffer,
                selected,
            )
        for i in range(min(count, top)):
            j = selected[i] if count > top else np.uint32(i)
            out_positions[query, i], out_keys[query, i] = (
                contenders.positions[j],
                contenders.keys[j],
            )
        if count < top:
            _append_unvoted_items(order, count, scores, out_positions[query], out_keys[query])
        for item in seen_items:
            scores[item] = 0.0
    return out_positions, out_keys


@jit_internal
def _add_votes(
    votes: SparseRows, voters: SparseRows, query: int, scores: np.ndarray, voted_items: np.ndarray
) -> int:
    """Add one query's votes to `scores`. List the items that get any, and return their count."""
    count = np.uint64(0)
    start = np.int64(voters.starts[query])
    end = np.int64(voters.starts[query + 1])
    for j in range(start, end):
        later_voter = voters.columns[j + _PREFETCH_DISTANCE if j + _PREFETCH_DISTANCE < end else j]
        prefetch(votes.columns, np.int64(votes.starts[later_voter]))
        voter = voters.columns[j]
        weight = voters.values[j] if len(voters.values) else 1.0
        if weight <= 0:
            continue
        cells = range(votes.starts[voter], votes.starts[voter + 1])
        if len(votes.values):
            for cell in cells:
                item = votes.columns[cell]
                vote = weight * votes.values[cell]
                voted_items[count] = item
                count += np.uint64((scores[item] == 0) & (vote > 0))
                scores[item] += vote
        else:
            for cell in cells:
                item = votes.columns[cell]
                voted_items[count] = item
                count += np.uint64(scores[item] == 0)
                scores[item] += weight
    return np.int64(count)  # type: ignore[return-value]


@jit_internal
def _prune_contenders(contenders: _Contenders, count: int, top: int) -> tuple[int, float]:
    """Drop the items clearly outside the `top`. Return the new count, and the score to exceed."""
    keys, positions, key_buffer = contenders
    for i in range(count):
        key_buffer[i] = keys[i] >> 32
    limit = find_kth_key(key_buffer, count, top, to_int32(top >> 2)) + 1
    kept_count = 0
    for i in range(count):
        keys[kept_count], positions[kept_count] = keys[i], positions[i]
        kept_count += keys[i] >> 32 <= limit
    return kept_count, from_bits(max(ZERO_SCORE_KEY - ((limit + 1) << 32), 0))


@jit_internal
def _append_unvoted_items(
    order: np.ndarray, voted_count: int, scores: np.ndarray, positions: np.ndarray, keys: np.ndarray
) -> None:
    """Complete one query's (top,) result with the first unseen, unselected items in `order`.

    `scores` is nonzero only for seen items, and temporarily also marks the selected ones.
    """
    for i in range(voted_count):
        scores[order[positions[i]]] = 1.0
    count = voted_count
    for position in range(len(order)):
        if count == len(positions):
            break
        positions[count] = position
        keys[count] = ZERO_SCORE_KEY
        count += scores[order[position]] == 0
    for i in range(count, len(positions)):
        positions[i] = len(order)
        keys[i] = INF_BITS
    for i in range(voted_count):
        scores[order[positions[i]]] = 0.0
