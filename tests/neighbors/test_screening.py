"""The float32 vote must agree with the exact vote wherever it reports certainty."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpo.neighbors.kernels import KERNELS, compute_weights
from hpo.neighbors.voting.dense import VoteMatrix, select_top_unseen_items
from hpo.neighbors.voting.screening import quantize_votes, screen_top_items

TOP = 3


def run_both_votes(votes, rows, distances, seen, kernel, width):
    """Return the screened items, the mask of certain queries, and the exact items."""
    item_count = votes.shape[1]
    vote_matrix = VoteMatrix.from_cells(votes.shape, *np.nonzero(votes), votes[votes != 0])
    float32_weights = compute_weights(distances, kernel, width, None, np.float32).values
    quantized = quantize_votes(vote_matrix, item_count)
    screened, is_certain = screen_top_items(quantized, rows, float32_weights, seen, TOP)
    weights = compute_weights(distances, kernel, width, None).values
    precedence = np.arange(item_count, dtype=np.int32)
    k_values = np.array([rows.shape[1]])
    exact = select_top_unseen_items(vote_matrix, rows, weights, seen, precedence, TOP, k_values)[0]
    return np.sort(screened), is_certain, np.sort(exact)


def simulate_votes(rng, item_count, k, log_spread):
    """Return votes, neighbor rows, distances and seen items. A tiny spread makes scores close."""
    votes = np.exp(log_spread * rng.normal(size=(200, item_count)))
    rows = rng.integers(200, size=(300, k)).astype(np.int32)
    return votes, rows, rng.exponential(size=rows.shape), rng.random((300, item_count)) < 0.4


@pytest.mark.parametrize("kernel", KERNELS)
@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    item_count=st.sampled_from([4, 31, 32, 33, 96, 100, 250]),
    k=st.sampled_from([1, 5, 300]),
    log_spread=st.sampled_from([0, 1e-7, 1e-5, 1e-3, 1, 8, 40]),
    width=st.sampled_from([1e-300, 1e-3, 0.02, 1, 60, 1e300]),
)
def test_certain_results_are_exact(kernel, seed, item_count, k, log_spread, width):
    inputs = simulate_votes(np.random.default_rng(seed), item_count, k, log_spread)
    screened, is_certain, exact = run_both_votes(*inputs, kernel, width)
    np.testing.assert_array_equal(screened[is_certain], exact[is_certain])


def test_screening_decides_nearly_all_queries_but_no_tie():
    rng = np.random.default_rng(0)
    _, is_certain, _ = run_both_votes(*simulate_votes(rng, 85, 40, 1), "exponential", 1)
    assert is_certain.mean() > 0.95
    _, is_certain, _ = run_both_votes(*simulate_votes(rng, 85, 40, 0), "exponential", 1)
    assert not is_certain.any()


@pytest.mark.parametrize("outlier_factor", [1, 1e3, 1e12])
def test_wide_range_of_votes_widens_the_margin(outlier_factor):
    """One large vote leaves fewer mantissa bits for the others, whose scores are close."""
    votes, rows, distances, seen = simulate_votes(np.random.default_rng(0), 40, 5, 3e-3)
    votes[0, 0] *= outlier_factor
    screened, is_certain, exact = run_both_votes(votes, rows, distances, seen, "exponential", 1)
    assert (screened != exact).any()
    np.testing.assert_array_equal(screened[is_certain], exact[is_certain])
