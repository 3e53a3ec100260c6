"""Select the items with the highest scores from a dense array of non-negative scores.

A *seen* item is one that the query already has, and is never selected. Scores that differ only by
rounding count as equal, and the item with the lowest *precedence* wins. `precedence` is an (items,)
permutation of 0, 1, 2, ...

A *score key* is `ZERO_SCORE_KEY - to_bits(score)`. It is smaller for a higher score, so that the
functions that select and sort the smallest distances also work for scores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from hpo.data.dataset import PAD_INDEX
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.results import sort_neighbors
from hpo.neighbors.selection.k_smallest import select_k_smallest
from hpo.neighbors.selection.keys import INF_BITS, SCORE_TOLERANCE, allocate_key_buffer, to_bits
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned, round_up_to_lanes
from hpo.neighbors.simd.intrinsics import find_max_below

ZERO_SCORE_KEY = INF_BITS - (2 << 32)  # its coarse key is still below that of padding
_INT32_MAX = 2**31 - 1


class Ranking(NamedTuple):
    """Each query's top items, best first."""

    items: np.ndarray  # (queries, top), padded with PAD_INDEX
    scores: np.ndarray  # (queries, top)

    @classmethod
    def concatenate(cls, chunks: Sequence[Ranking]) -> Ranking:
        """Concatenate the rankings of consecutive chunks of queries."""
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))


class ItemSelector(NamedTuple):
    """The input, the scratch space and the output of `select_top_items`, for one query."""

    scores: np.ndarray  # (padded items,) input; −∞ marks an item that must not be selected
    precedence: np.ndarray  # (padded items,)
    coarse_keys: np.ndarray  # (1, padded items)
    top_keys: np.ndarray  # (1, top + 1)
    keys: np.ndarray  # (padded items,)
    key_buffer: np.ndarray
    items: np.ndarray  # (padded items,) output


def rank_unseen_items(
    scores: np.ndarray, seen: np.ndarray, precedence: np.ndarray, top: int
) -> np.ndarray:
    """Return the (queries, top) unseen items, best first, padded with PAD_INDEX.

    `scores` is (queries, items), or (items,) if it is the same for all queries. `seen` is a
    (queries, items) mask.
    """
    score_rows = np.atleast_2d(np.asarray(scores, np.float64))
    items, keys = _select_unseen_items(score_rows, seen, precedence, top)
    positions, keys = sort_neighbors(precedence[items], keys.view(np.float64), SCORE_TOLERANCE)
    return np.where(keys < np.inf, np.argsort(precedence)[positions], PAD_INDEX)


@jit_cached
def _select_unseen_items(
    scores: np.ndarray, seen: np.ndarray, precedence: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unsorted (queries, top) items and their score keys, padded with INF_BITS."""
    out_items = np.zeros((len(seen), top), np.int32)
    out_keys = np.full((len(seen), top), INF_BITS)
    selector = create_item_selector(seen.shape[1], precedence, top)
    for query in range(len(seen)):
        query_scores = scores[query % len(scores)]
        count = min(top, reset_scores(seen[query], selector.scores))
        for item in range(len(query_scores)):
            selector.scores[item] += query_scores[item]
        if count:
            select_top_items(selector, count)
        for i in range(count):
            out_items[query, i] = selector.items[i]
            out_keys[query, i] = ZERO_SCORE_KEY - to_bits(selector.scores[selector.items[i]])
    return out_items, out_keys


@register_jitable
def create_item_selector(item_count: int, precedence: np.ndarray, top: int) -> ItemSelector:
    """Allocate a selector of up to `top` items. `item_count` may exceed `len(precedence)`."""
    size = round_up_to_lanes(item_count) if item_count > LANE_COUNT // 2 else item_count
    scores = allocate_aligned(size)
    padded_precedence = np.empty(size, np.int32)
    for item in range(size):
        scores[item] = -np.inf
        padded_precedence[item] = precedence[item] if item < len(precedence) else item
    return ItemSelector(
        scores,
        padded_precedence,
        np.full((1, round_up_to_lanes(item_count)), -1, np.int32),
        np.empty((1, top + 1), np.int32),
        allocate_aligned(size).view(np.int64),
        allocate_key_buffer(size),
        np.empty(size, np.uint32),
    )


@jit_internal
def reset_scores(seen: np.ndarray, scores: np.ndarray) -> int:
    """Set `scores` to −∞ for the `seen` items and to 0 for the others. Return the unseen count."""
    unseen_count = 0
    for item in range(len(seen)):
        scores[item] = -np.inf if seen[item] else 0.0
        unseen_count += not seen[item]
    return unseen_count


@jit_internal
def select_top_items(selector: ItemSelector, top: int) -> None:
    """Write the `top` items with the highest scores to `selector.items[:top]`, unsorted.

    It compares 32-bit keys first, and full keys only if the last selected item is nearly tied.
    """
    scores, precedence, coarse_keys, top_keys, keys, key_buffer, items = selector
    for item in range(len(scores)):
        coarse_keys[0, item] = to_bits(scores[item]) >> 32
    item_modulus = find_top_scores(coarse_keys, top_keys)
    if not decode_top_items(top_keys[0], item_modulus, top, 2, items):
        for item in range(len(scores)):
            keys[item] = INF_BITS if scores[item] < 0 else ZERO_SCORE_KEY - to_bits(scores[item])
        select_k_smallest(keys, precedence, top, np.int64(SCORE_TOLERANCE), key_buffer, items)


@jit_internal
def find_top_scores(keys: np.ndarray, top_keys: np.ndarray) -> int:
    """Fill each row of `top_keys` with the largest entries of that row of `keys`, descending.

    `keys` is (queries, padded items) int32 and increases with the score. The low bits of each key
    are overwritten with its item, so that a maximum identifies its item. Returns the power of two
    `item_modulus`, with key % item_modulus == item.
    """
    item_modulus = LANE_COUNT
    while item_modulus < keys.shape[1]:
        item_modulus *= 2
    for query in range(len(keys)):
        for item in range(keys.shape[1]):
            keys[query, item] = (keys[query, item] & -item_modulus) | item
    # Each maximum depends on the previous one, so the queries are interleaved for the CPU.
    for rank in range(top_keys.shape[1]):
        for query in range(len(keys)):
            limit = top_keys[query, rank - 1] if rank else _INT32_MAX
            top_keys[query, rank] = find_max_below(keys, query, limit)
    return item_modulus


@jit_internal
def decode_top_items(
    top_keys: np.ndarray, item_modulus: int, top: int, margin: int, items: np.ndarray
) -> bool:
    """Write the items of one query's first `top` keys from `find_top_scores` to `items`.

    Returns whether the last of them certainly exceeds the next key by more than `margin`.
    """
    for rank in range(top):
        items[rank] = top_keys[rank] & (item_modulus - 1)
    return top_keys[top - 1] - top_keys[top] > margin + 2 * item_modulus
