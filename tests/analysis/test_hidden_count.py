"""Estimating the number of hidden species, on test sets for which it is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from hpo.analysis.hidden_count import estimate_hidden_count
from hpo.data.simulated.checklists import simulate_competition
from hpo.splitting.holdout import remove_hidden_items, sample_items


@pytest.fixture(scope="module")
def checklists():
    return simulate_competition(3, 70, 3000, 1).train


def split_and_hide(checklists, hide, rule="uniform", test_size=800):
    """Return (train, test). As in a competition, the test set omits short checklists."""
    lengths = np.count_nonzero(checklists.values[:test_size], axis=1)
    test = checklists.take(np.flatnonzero(lengths >= hide + 3))
    hidden = sample_items(test.values, hide, rule, np.random.default_rng(hide))
    test = replace(test, values=remove_hidden_items(test.values, hidden))
    return checklists.take(slice(test_size, None)), test


@pytest.mark.parametrize("hide, rule", [(1, "uniform"), (2, "uniform"), (2, "count"), (8, "count")])
def test_count_is_recovered_under_either_rule(checklists, hide, rule):
    estimate = estimate_hidden_count(*split_and_hide(checklists, hide, rule), 5)
    assert estimate.hide == hide
    assert f"lose {hide} species" in estimate.reason


def test_sparse_and_dense_data_give_the_same_estimate(checklists):
    dense = split_and_hide(checklists, 3)
    sparse = [replace(dataset, values=csr_array(dataset.values)) for dataset in dense]
    assert estimate_hidden_count(*sparse, 5) == estimate_hidden_count(*dense, 5)


def test_inconclusive_data_returns_the_default_with_a_reason(checklists):
    train, test = split_and_hide(checklists, 2)
    unrelated_test = replace(test, values=test.values[:, ::-1])
    empty_test = replace(test, values=0 * test.values)
    for datasets in [
        (train, test.take(slice(5))),
        (train.take(slice(9)), test),
        (train, unrelated_test),
        (train, empty_test),
    ]:
        estimate = estimate_hidden_count(*datasets, 5)
        assert estimate.hide == 5
        assert "do not show" in estimate.reason


def test_complete_test_set_returns_the_default_with_a_reason(checklists):
    estimate = estimate_hidden_count(*split_and_hide(checklists, 0), 5)
    assert estimate.hide == 5
    assert "as complete as the training ones" in estimate.reason
