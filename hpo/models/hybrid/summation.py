"""The compiled sum of several terms' votes, each scaled to a given Euclidean norm."""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.selection.k_smallest import find_kth_key
from hpo.neighbors.selection.keys import allocate_key_buffer, to_bits, to_int32
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.voting.ranking import ZERO_SCORE_KEY
from hpo.neighbors.voting.sparse import _add_votes as add_votes

TERM_COUNT = 3  # every call has this many, so that all share one compiled function


class TermVotes(NamedTuple):
    """A term's scores of a batch of queries: (voters @ votes) · factors, scaled to `norm`."""

    voters: SparseRows  # (queries, voters)
    votes: SparseRows  # (voters, items)
    factors: np.ndarray  # (items,) read-only float64
    norm: float  # of each query's scores, without its excluded items; 0 skips the term


def sum_terms(terms: list[TermVotes], excluded: SparseRows, depth: int) -> SparseRows:
    """Return the (queries, items) sums of `terms`, with at least the `depth` highest of each row.

    `excluded` is (queries, items), with a cell for each item that gets no score.
    """
    padding = [terms[0]._replace(norm=0.0)] * (TERM_COUNT - len(terms))
    return SparseRows.from_arrays(*_sum_terms((*terms, *padding), excluded, int(depth)))


@jit_cached
def _sum_terms(
    terms: tuple[TermVotes, ...], excluded: SparseRows, depth: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    query_count = len(excluded.starts) - 1
    item_count = len(terms[0].factors)
    scores = np.zeros(item_count)  # of one term; all zero between terms
    totals = np.zeros(item_count)  # all zero between queries
    voted_items = np.empty(item_count + 1, np.uint32)
    summed_items = np.empty(item_count + 1, np.uint32)
    values = np.empty(item_count)
    key_buffer = allocate_key_buffer(item_count)
    # The output has capacity for every pair, but only the pages that are written use memory.
    out_starts = np.zeros(query_count + 1, np.int64)
    out_items = np.empty(query_count * item_count + 1, np.uint32)
    out_values = np.empty(query_count * item_count + 1)
    for query in range(query_count):
        excluded_items = excluded.columns[excluded.starts[query] : excluded.starts[query + 1]]
        for item in excluded_items:
            scores[item] = -np.inf  # `add_votes` lists only items whose score was 0
        count = np.uint64(0)
        for term in terms:
            if term.norm > 0:
                voted_count = add_votes(term.votes, term.voters, query, scores, voted_items)
                count = _add_term(
                    term, voted_items[:voted_count], scores, values, totals, summed_items, count
                )
        for item in excluded_items:
            scores[item] = 0.0
        end = out_starts[query]
        out_starts[query + 1] = end + _move_highest(
            summed_items[:count], totals, depth, key_buffer, out_items[end:], out_values[end:]
        )
    end = out_starts[query_count]
    return out_starts, out_items[:end], out_values[:end]


@jit_internal
def _add_term(
    term: TermVotes,
    items: np.ndarray,
    scores: np.ndarray,
    values: np.ndarray,
    totals: np.ndarray,
    summed_items: np.ndarray,
    count: np.uint64,
) -> np.uint64:
    """Move the `scores` of `items` to `totals`. Append new items to `summed_items[:count]`."""
    factors = term.factors
    square_sum = 0.0
    for i in range(len(items)):
        values[i] = scores[items[i]] * factors[items[i]]
        scores[items[i]] = 0.0
        square_sum += values[i] * values[i]
    scale = term.norm / np.sqrt(square_sum) if square_sum > 0 else 0.0
    for i in range(len(items)):
        value = scale * values[i]
        summed_items[count] = items[i]
        count += np.uint64((totals[items[i]] == 0) & (value > 0))
        totals[items[i]] += value
    return count


@jit_internal
def _move_highest(
    items: np.ndarray,
    totals: np.ndarray,
    depth: int,
    key_buffer: np.ndarray,
    out_items: np.ndarray,
    out_values: np.ndarray,
) -> int:
    """Write the `depth` highest of `items` and near ties, and reset `totals`. Count them."""
    min_coarse_bits = 0
    if len(items) > depth:
        for i in range(len(items)):
            key_buffer[i] = (ZERO_SCORE_KEY - to_bits(totals[items[i]])) >> 32
        kth_key = find_kth_key(key_buffer, len(items), depth, to_int32(depth >> 1))
        min_coarse_bits = (ZERO_SCORE_KEY >> 32) - kth_key - 2
    count = np.uint64(0)
    for item in items:
        out_items[count], out_values[count] = item, totals[item]
        count += np.uint64(to_bits(totals[item]) >> 32 >= min_coarse_bits)
        totals[item] = 0.0
    return np.int64(count)  # type: ignore[return-value]
