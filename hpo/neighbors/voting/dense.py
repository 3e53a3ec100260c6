"""Exact voting into a dense array of scores, for data with few items.

Classification uses the same code, with each class as an item that no query has seen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpo.data.dataset import PAD_INDEX
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.selection.keys import INF_BITS, SCORE_TOLERANCE, to_bits
from hpo.neighbors.voting.ranking import create_item_selector, reset_scores, select_top_items

BLOCK_SIZE = 4  # a row's votes are padded to whole blocks, so that the inner loop is unrolled


class VoteMatrix(NamedTuple):
    """Each training row's votes for items, as sparse rows of fixed-size blocks."""

    width: int  # the number of items, plus BLOCK_SIZE dummy items
    starts: np.ndarray  # (rows + 1,) uint32: each row's first block
    items: np.ndarray  # (blocks, BLOCK_SIZE) uint16, padded with dummy items
    votes: np.ndarray  # (blocks, BLOCK_SIZE) float64, padded with 0

    @classmethod
    def from_cells(
        cls, shape: tuple[int, int], rows: np.ndarray, items: np.ndarray, votes: np.ndarray
    ) -> VoteMatrix:
        """Build a matrix of `shape` (rows, items) from its nonzero cells, sorted by row."""
        row_count, item_count = shape
        sizes = np.bincount(rows, minlength=row_count)
        starts = np.concatenate([[0], np.cumsum(-(-sizes // BLOCK_SIZE))])
        preceding_padding = starts[:-1] * BLOCK_SIZE - np.cumsum(sizes) + sizes
        positions = np.arange(len(rows)) + preceding_padding[rows]
        dummy_items = np.arange(item_count, item_count + BLOCK_SIZE, dtype=np.uint16)
        block_items = np.tile(dummy_items, (starts[-1], 1))
        block_votes = np.zeros((starts[-1], BLOCK_SIZE))
        block_items.ravel()[positions] = items
        block_votes.ravel()[positions] = votes
        return cls(item_count + BLOCK_SIZE, starts.astype(np.uint32), block_items, block_votes)

    @classmethod
    def concatenate(cls, chunks: Sequence[VoteMatrix]) -> VoteMatrix:
        """Stack the rows of matrices of equal width."""
        widths, chunk_starts, items, votes = zip(*chunks, strict=True)
        starts = np.cumsum(np.concatenate([[0], *map(np.diff, chunk_starts)]), dtype=np.uint32)
        return cls(widths[0], starts, np.concatenate(items), np.concatenate(votes))


@jit_cached
def sum_votes(vote_matrix: VoteMatrix, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (queries, width) scores from (queries, k) neighbor `rows` and their `weights`.

    The scores of the dummy items are 0.
    """
    scores = np.zeros((len(rows), vote_matrix.width))
    block_ranges = np.empty((rows.shape[1], 2), np.uint32)
    for query in range(len(rows)):
        _add_votes(vote_matrix, rows[query], weights[query], scores[query], block_ranges)
    return scores


@jit_cached
def select_top_unseen_items(
    vote_matrix: VoteMatrix,
    rows: np.ndarray,
    weights: np.ndarray,
    seen: np.ndarray,
    precedence: np.ndarray,
    top: int,
    k_values: np.ndarray,
) -> np.ndarray:
    """Return the unsorted (k values, queries, top) best unseen items, padded with PAD_INDEX.

    It votes and selects in one pass, so the scores of all queries are never stored.

    Args:
        vote_matrix: The training rows' votes.
        rows, weights: (queries, k) neighbors and their weights.
        seen: (queries, items) mask of the items to exclude.
        precedence: (items,). Of equal scores, the lowest precedence wins.
        top: The number of items to select.
        k_values: Ascending. Each uses that many of the first neighbors, and adds only the new ones.
    """
    block_ranges = np.empty((rows.shape[1], 2), np.uint32)
    out_items = np.empty((len(k_values), len(rows), top), np.int16)
    selector = create_item_selector(vote_matrix.width, precedence, top)
    scores = selector.scores
    items = selector.items
    for query in range(len(rows)):
        count = min(top, reset_scores(seen[query], scores))
        previous_k = 0
        for k_index in range(len(k_values)):
            k = k_values[k_index]
            new_rows = rows[query, previous_k:k]
            _add_votes(vote_matrix, new_rows, weights[query, previous_k:k], scores, block_ranges)
            previous_k = k
            if count and not (k_index and _are_still_top(scores, items[:count])):
                select_top_items(selector, count)
            for i in range(top):
                out_items[k_index, query, i] = items[i] if i < count else PAD_INDEX
    return out_items


@jit_internal
def _add_votes(
    vote_matrix: VoteMatrix,
    rows: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    block_ranges: np.ndarray,
) -> None:
    """Add the weighted votes of one query's `rows` to `scores`. `block_ranges` is scratch space."""
    starts = vote_matrix.starts
    # Loading all ranges first lets their cache misses overlap.
    for j in range(len(rows)):
        block_ranges[j, 0], block_ranges[j, 1] = starts[rows[j]], starts[rows[j] + 1]
    for j in range(len(rows)):
        weight = weights[j]
        if weight > 0:
            for block in range(block_ranges[j, 0], block_ranges[j, 1]):
                for i in range(BLOCK_SIZE):
                    scores[vote_matrix.items[block, i]] += weight * vote_matrix.votes[block, i]


@jit_internal
def _are_still_top(scores: np.ndarray, items: np.ndarray) -> bool:
    """Return whether the scores of all other items are clearly below those of `items`."""
    min_bits = INF_BITS
    for i in range(len(items)):
        min_bits = min(min_bits, to_bits(scores[items[i]]))
    contender_count = 0
    for item in range(len(scores)):
        contender_count += to_bits(scores[item]) >= min_bits - SCORE_TOLERANCE
    return contender_count == len(items)
