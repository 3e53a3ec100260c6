"""The vote under several weightings must select the same items as one vote for each."""

import numpy as np
import pytest

from hpo.neighbors.kernels import KERNELS, ApproximateFloat64, compute_weights
from hpo.neighbors.voting import grid
from hpo.neighbors.voting.dense import VoteMatrix, select_top_unseen_items

K_VALUES = np.array([1, 2, 7, 40])
TOP = 3


def run_both_votes(item_count, log_spread, kernel, widths):
    """Return masks of the certain and the correct results. A tiny spread makes scores close."""
    rng = np.random.default_rng(0)
    votes = np.exp(log_spread * rng.normal(size=(200, item_count)))
    votes *= rng.random(votes.shape) < 0.3
    matrix = VoteMatrix.from_cells(votes.shape, *np.nonzero(votes), votes[votes != 0])
    rows = rng.integers(200, size=(150, K_VALUES[-1])).astype(np.int32)
    distances = np.sort(rng.exponential(size=rows.shape).round(1))
    exact, approximate = (
        np.array([compute_weights(distances, kernel, w, None, dtype).values for w in widths])
        for dtype in (np.float64, ApproximateFloat64)
    )
    seen = rng.random((150, item_count)) < np.linspace(0, 1, 150)[:, None]
    settings = seen, rng.permutation(item_count).astype(np.int32), TOP, K_VALUES
    items, is_certain = grid.select_top_items_for_weightings(matrix, rows, approximate, *settings)
    expected = [select_top_unseen_items(matrix, rows, weights, *settings) for weights in exact]
    return is_certain, (np.sort(items) == np.sort(expected)).all(axis=(1, 3))


@pytest.mark.parametrize("item_count", [1, 4, 64, 85, grid.MAX_ITEMS])
@pytest.mark.parametrize("log_spread", [0, 1e-15, 1e-12, 1e-11, 1, 40])
@pytest.mark.parametrize(
    ("kernel", "widths"),
    [
        ("exponential", np.geomspace(1e-4, 10, grid.MAX_WEIGHTINGS)),
        ("triangular", [0.01, 0.3, 1, 5, 1e300]),
        ("inverse", [0]),
    ],
)
def test_certain_items_equal_those_of_separate_votes(item_count, log_spread, kernel, widths):
    is_certain, is_correct = run_both_votes(item_count, log_spread, kernel, widths)
    assert is_correct[is_certain].all()


def test_exact_ties_are_certain_and_near_ties_are_not():
    assert run_both_votes(85, 0, "uniform", [0, 0])[0].all()
    assert run_both_votes(85, 1, "exponential", [1])[0].all()
    assert run_both_votes(85, 1e-12, "uniform", [0])[0].mean() < 0.5


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("width", [1e-300, 0.001, 0.1, 3, 500])
def test_approximate_weights_differ_only_in_the_last_two_bits(kernel, width):
    distances = np.random.default_rng(0).uniform(0, 1.1, (500, 40))
    distances[::3, 0], distances[::2, -1] = 0, np.inf
    exact, approximate = (
        compute_weights(distances, kernel, width, None, dtype).values
        for dtype in (np.float64, ApproximateFloat64)
    )
    np.testing.assert_array_max_ulp(approximate, exact, 4)
