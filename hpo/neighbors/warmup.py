"""Eager compilation of the code for dense counts, on two cores. Forked workers inherit the code."""

from functools import cache

import numpy as np

from hpo.neighbors.brute.index import BruteForceIndex, create_count_index
from hpo.neighbors.distances import METRICS
from hpo.neighbors.kernels import compute_weights
from hpo.neighbors.parallel_compilation import run_compilation_steps
from hpo.neighbors.queries import NO_GROUP, Queries
from hpo.neighbors.voting.dense import VoteMatrix, select_top_unseen_items, sum_votes
from hpo.neighbors.voting.ranking import rank_unseen_items
from hpo.neighbors.voting.screening import quantize_votes, screen_top_items

# Inputs of one row and one item.
_ONES = np.ones((1, 1))
_INDICES = np.zeros(1, np.int32)
_ROWS = np.zeros((1, 1), np.int32)
_SEEN = np.zeros((1, 1), bool)
_QUERIES = Queries(_ONES, np.full(1, NO_GROUP, np.int32))
_VOTES = VoteMatrix.from_cells((1, 1), _INDICES, _INDICES, _ONES[0])


def _create_index() -> BruteForceIndex:
    return create_count_index(_ONES, _INDICES, np.asarray, METRICS["manhattan"], 1)


def _run_search() -> None:
    _create_index().search(_QUERIES, 1, 1.0)


def _run_screening() -> None:
    weights = compute_weights(_ONES, "exponential", 1, None, np.float32).values
    if quantized_votes := quantize_votes(_VOTES, 1):
        screen_top_items(quantized_votes, _ROWS, weights, _SEEN, 1)


def _run_ranking() -> None:
    rank_unseen_items(sum_votes(_VOTES, _ROWS, _ONES)[:, :1], _SEEN, _INDICES, 1)


def _run_top_selection() -> None:
    weights = compute_weights(_ONES, "exponential", 1, None).values
    select_top_unseen_items(_VOTES, _ROWS, weights, _SEEN, _INDICES, 1, np.array([1]))


def _run_candidate_search() -> None:
    _create_index().find_candidates(_QUERIES, 1, 0.0, 1.0)


_STEPS = (
    _run_search,
    _run_screening,
    _run_ranking,
    _run_top_selection,
    _run_candidate_search,
)


@cache
def compile_kernels() -> None:
    """Compile or load the code that every study of dense counts needs, by running it on one row."""
    run_compilation_steps(_STEPS)
