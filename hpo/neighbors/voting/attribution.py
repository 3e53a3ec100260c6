"""Attribute each recommended item's score to its voters, to explain the recommendation."""

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.sparse_rows import SparseRows


@jit_cached
def find_top_voters(
    votes: SparseRows, voters: SparseRows, items: np.ndarray, item_count: int, max_voters: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the voters that contribute most to each item. Equal votes go to the earlier voter.

    Args:
        votes: (voters, item_count).
        voters: (queries, voters) weights.
        items: (queries, top) recommended items, padded with PAD_INDEX.
        item_count: The number of columns of `votes`.
        max_voters: The number of voters to return for each item.

    Returns:
        Three (queries, top, max_voters) arrays, largest contribution first: the cell of `voters`,
        the cell of `votes`, and the fraction of the item's score. Padding has the fraction 0.
    """
    shape = (len(items), items.shape[1], max_voters)
    voter_cells = np.zeros(shape, np.int64)
    vote_cells = np.zeros(shape, np.int64)
    fractions = np.zeros(shape)
    item_ranks = np.full(item_count + 1, -1, np.int32)  # PAD_INDEX addresses the extra last entry
    totals = np.empty(items.shape[1])
    for query in range(len(items)):
        for i in range(len(totals)):
            item_ranks[items[query, i]] = i
            totals[i] = 0.0
        for voter_cell in range(voters.starts[query], voters.starts[query + 1]):
            voter = voters.columns[voter_cell]
            weight = voters.values[voter_cell] if len(voters.values) else 1.0
            for vote_cell in range(votes.starts[voter], votes.starts[voter + 1]):
                rank = item_ranks[votes.columns[vote_cell]]
                if rank >= 0:
                    vote = weight * votes.values[vote_cell] if len(votes.values) else weight
                    totals[rank] += vote
                    _insert_vote(
                        voter_cell,
                        vote_cell,
                        vote,
                        voter_cells[query, rank],
                        vote_cells[query, rank],
                        fractions[query, rank],
                    )
        for i in range(len(totals)):
            item_ranks[items[query, i]] = -1
            for j in range(max_voters if totals[i] > 0 else 0):
                fractions[query, i, j] /= totals[i]
    return voter_cells, vote_cells, fractions


@jit_internal
def _insert_vote(
    voter_cell: int,
    vote_cell: int,
    vote: float,
    voter_cells: np.ndarray,
    vote_cells: np.ndarray,
    top_votes: np.ndarray,
) -> None:
    """Insert `vote` into the descending `top_votes` if it is large enough, with its two cells."""
    for i in range(len(top_votes) - 1, -1, -1):
        if vote <= top_votes[i]:
            break
        if i + 1 < len(top_votes):
            displaced = voter_cells[i], vote_cells[i], top_votes[i]
            voter_cells[i + 1], vote_cells[i + 1], top_votes[i + 1] = displaced
        voter_cells[i], vote_cells[i], top_votes[i] = voter_cell, vote_cell, vote
