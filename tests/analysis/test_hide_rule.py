"""Inferring `hide_rule`, on test sets for which it is known."""

import numpy as np
import pytest

from hpo.analysis.hide_rule import infer_hide_rule
from hpo.data.simulated.checklists import simulate_competition
from hpo.splitting.holdout import remove_hidden_items, sample_items


def hide_five_species(counts, rule, seed=0):
    hidden = sample_items(counts, 5, rule, np.random.default_rng(seed))
    return remove_hidden_items(counts.copy(), hidden)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", ["uniform", "count"])
def test_rule_is_recovered_from_a_test_set_of_only_long_checklists(rule, seed):
    counts = simulate_competition(seed, 60, 4000, 1).train.values
    test_rows = np.flatnonzero(np.count_nonzero(counts, axis=1) >= 12)[:700]
    test_counts = hide_five_species(counts[test_rows], rule, seed)
    estimate = infer_hide_rule(np.delete(counts, test_rows, axis=0), test_counts, 5)
    assert (estimate.rule, estimate.clear) == (rule, True)
    assert abs(estimate.position - (rule == "count")) < 4 * estimate.error
    assert min(estimate.gaps, key=estimate.gaps.get) == rule


def test_weak_evidence_returns_uniform_with_a_reason():
    counts = simulate_competition(0, 60, 3000, 1).train.values
    binary_counts = (counts > 0).astype(np.float32)
    unrelated_counts = simulate_competition(1, 60, 500, 1).train.values
    for train_counts, test_counts in [
        (counts[10:], hide_five_species(counts[:10], "count")),
        (binary_counts[500:], hide_five_species(binary_counts[:500], "count")),
        (counts, hide_five_species(unrelated_counts, "count")),
        (counts, np.zeros((100, 60), np.float32)),
        (counts, counts[:0]),
    ]:
        estimate = infer_hide_rule(train_counts, test_counts, 5)
        assert (estimate.rule, estimate.clear) == ("uniform", False)
        assert "too weak" in estimate.format_verdict()
