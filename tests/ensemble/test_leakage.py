"""No prediction of the checklist stack may depend on the targets that it is scored against."""

from dataclasses import replace

import numpy as np
import pytest

from hpo.data.dataset import Dataset
from hpo.ensemble.checklists import clusters, training
from hpo.ensemble.checklists.base_estimators import BaseEstimators
from hpo.ensemble.checklists.combiner import Combiner
from hpo.ensemble.checklists.denoiser import Denoiser
from tests.ensemble.factories import StackFixture, take_ungrouped

# The MAE of two random predictions among 22 unseen species, of which two are hidden.
RANDOM_MAE = 2 * 2 * (1 - 2 / 22) / 30


def make_random_sites(site_count, visits_per_site):
    """Each site has 10 of 30 species at random, so only its own visits can predict them."""
    rng = np.random.default_rng(0)
    presence = rng.permuted(np.tile(np.arange(30) < 10, (site_count, 1)), axis=1)
    counts = np.repeat(presence * rng.integers(1, 99, presence.shape), visits_per_site, axis=0)
    groups = np.repeat(np.arange(site_count, dtype=np.int32), visits_per_site)
    ids = np.arange(len(counts)).astype(str)
    species = tuple(map(str, range(30)))
    return Dataset(ids, species, counts.astype(np.float32), groups=groups)


@pytest.mark.parametrize("visits_per_site", [1, 3])
def test_no_model_beats_random_predictions_on_noise(visits_per_site):
    grouped = make_random_sites(400, visits_per_site)
    # The test set is a copy of the training set, so it could leak each query's own row.
    test = take_ungrouped(grouped, slice(None))
    train = grouped if visits_per_site > 1 else test
    result = StackFixture(train, test, hide=2, min_species=3, audit=0.3).train_stack()
    for scores in (result.validation, result.audit):
        np.testing.assert_allclose(np.mean(scores.by_model, axis=1), RANDOM_MAE, rtol=0.08)


def test_same_noise_is_predictable_without_groups():
    train = replace(make_random_sites(150, 3), groups=None)
    result = StackFixture(train, hide=2).train_stack()
    assert result.validation.by_model[-1].mean() < RANDOM_MAE / 10


def test_no_model_is_fitted_to_the_audit_or_to_a_group_that_it_predicts(monkeypatch):
    fixture = StackFixture.from_simulation(grouped=True, audit=0.2)
    train = fixture.task.train
    groups_by_counts = dict(zip((row.tobytes() for row in train.values), train.groups, strict=True))
    fitted_groups = {}  # by the id of the model
    predict_calls = []
    out_of_fold_sets = []

    def install_spy(owner, name, record_call):
        original = getattr(owner, name)

        def wrapper(*arguments):
            result = original(*arguments)
            record_call(result, *arguments)
            return result

        monkeypatch.setattr(owner, name, wrapper)

    def record_clusters(model, counts, *_):
        fitted_groups[id(model)] = {groups_by_counts[row.tobytes()] for row in counts}

    def record_denoiser(_, model, splitter, rows, rng):
        fitted_groups[id(model)] = set(train.groups[rows])

    def record_combiner(_, model, features, hidden, query_indices, rng):
        fitted_groups[id(model)] = set(train.groups[out_of_fold_sets[0].split.rows[query_indices]])

    def record_prediction(_, estimators, queries, folds, neighbors=None):
        predict_calls.append((queries.groups, folds))

    install_spy(
        training, "sample_out_of_fold_set", lambda result, *_: out_of_fold_sets.append(result)
    )
    install_spy(clusters, "fit_clusters", record_clusters)
    install_spy(Denoiser, "train_epochs", record_denoiser)
    install_spy(Combiner, "train_epochs", record_combiner)
    install_spy(BaseEstimators, "predict", record_prediction)
    stack = fixture.train_stack().stack

    query_rows = out_of_fold_sets[0].split.rows
    audit_groups = set(train.groups[fixture.splits.audit_mask])
    assert audit_groups
    assert all(groups and not groups & audit_groups for groups in fitted_groups.values())
    assert not audit_groups & set(train.groups[query_rows])
    combiners = dict(zip(map(id, stack.fold_estimators), stack.combiners, strict=True))
    assert sum(len(groups) for groups, _ in predict_calls) > len(query_rows)
    for query_groups, folds in predict_calls:
        for estimators in folds:
            for model in (*estimators, combiners[id(estimators)]):
                assert not fitted_groups[id(model)] & set(query_groups)


def test_training_checklist_is_not_its_own_neighbor():
    fixture = StackFixture.from_simulation()
    stack = fixture.train_stack().stack
    first_row = take_ungrouped(fixture.task.train, [0])
    scores = fixture.predict_scores(stack, first_row)
    other_rows = StackFixture(take_ungrouped(fixture.task.train, slice(1, None)), fixture.test)
    np.testing.assert_array_equal(scores, other_rows.predict_scores(stack, first_row))
    renamed = replace(first_row, ids=np.array(["another"]))
    assert not np.allclose(scores, fixture.predict_scores(stack, renamed))
