"""Training the checklist stack, and its comparison with the best trial."""

from dataclasses import replace

import numpy as np
import pytest

from hpo.ensemble import threads
from hpo.ensemble.checklists.ensemble import ChecklistEnsemble
from hpo.ensemble.checklists.out_of_fold import sample_out_of_fold_set
from hpo.ensemble.checklists.serialization import deserialize_stack, serialize_stack
from hpo.ensemble.comparison import SampleScores
from hpo.errors import HpoError
from hpo.models.objective import Objective
from hpo.storage.arrays import compute_digest, pack_arrays, unpack_arrays
from tests.ensemble.factories import TRIALS, StackFixture, take_ungrouped


@pytest.fixture(scope="module")
def fixture():
    return StackFixture.from_simulation(row_count=1500, species_count=50)


@pytest.fixture(scope="module")
def result(fixture):
    return fixture.train_stack()


def test_stack_beats_its_trials_on_the_test_set(fixture, result):
    task, test = fixture.task, fixture.test
    scores = fixture.predict_scores(result.stack)
    predictions = task.decode_predictions(task.rank_items(scores, test.values))
    stack_mae = (predictions != fixture.y_test).mean()
    for trial in TRIALS:
        trial_mae = (fixture.catalog.fit(trial.params).predict(test) != fixture.y_test).mean()
        assert stack_mae < 0.97 * trial_mae
    assert scores.sum(axis=1).mean() == pytest.approx(5, abs=0.5)
    assert not scores[test.values != 0].any()


def test_explanation_lists_the_neighbors_with_the_most_attention(fixture, result):
    train, queries = fixture.task.train, fixture.task.make_queries(fixture.test.take(slice(40)))
    ensemble = ChecklistEnsemble(result.stack, fixture.catalog, None)
    items = ensemble.rank_items(queries, 2).items
    explanation = ensemble.explain_items(queries, items, 1000)
    np.testing.assert_allclose(explanation.fractions.sum(axis=2), 1)
    assert (np.diff(explanation.fractions) <= 0).all()
    rows = [train.ids.tolist().index(name) for name in explanation.names[:, 0, 0]]
    np.testing.assert_array_equal(explanation.counts[:, 0, 0], train.values[rows, items[:, 0]])
    np.testing.assert_array_equal(explanation.counts > 0, explanation.fractions > 0)
    trial_explanation = fixture.catalog.fit(TRIALS[0].params).explain_items(queries, items, 1)
    assert (explanation.names[..., :1] != trial_explanation.names).any()


def test_comparison_pairs_each_model_with_the_best_trial(fixture, result):
    comparison = fixture.compare_stack(result)
    best, *_, stack = comparison.models
    names = [entry.model for entry in comparison.models]
    assert names == ["trial 7 (best)", "trial 2", "PCA + k-means", "network", "stack"]
    splits = fixture.splits
    for score, split in ((best.validation, splits.search), (best.audit, splits.audit)):
        sample_scores = Objective(fixture.catalog, split).score_samples(TRIALS[0].params)
        assert score.mae == pytest.approx(sample_scores.mean())
        assert score.low == score.difference == score.high == 0
    score = stack.validation
    assert score.difference == pytest.approx(score.mae - best.validation.mae)
    assert comparison.stack_wins
    assert score.low < score.difference < score.high < 0


@pytest.mark.parametrize("score_name", ["ndcg", "recall", "map"])
def test_comparison_uses_the_scorer_of_the_study(score_name):
    fixture = StackFixture.from_simulation(row_count=600, score=score_name, audit=0.2)
    task, audit = fixture.task, fixture.splits.audit
    result = fixture.train_stack()
    comparison = fixture.compare_stack(result)
    best, *_, stack = comparison.models
    assert comparison.score == score_name
    assert best.validation.mae is None
    (expected,) = Objective(fixture.catalog, fixture.splits.search).evaluate([TRIALS[0].params])
    assert best.validation.value == pytest.approx(expected.score)
    # These scores are maximized, so the stack wins with a positive difference.
    assert comparison.stack_wins
    assert stack.validation.difference > 0
    ensemble = ChecklistEnsemble(result.stack, fixture.catalog, fixture.test)
    predictions = ensemble.predict_queries(task.get_queries(audit), task.scorer.prediction_type)
    expected_audit = task.scorer(predictions.values, task.get_targets(audit))
    assert stack.audit.value == pytest.approx(expected_audit)


@pytest.mark.parametrize(("validation", "audit"), [(-0.01, 0.01), (0.01, -0.01), (0, -0.01)])
def test_only_validation_decides_and_a_tie_keeps_the_trial(fixture, result, validation, audit):
    def make_scores(stack_difference):
        return SampleScores(
            np.array([[0.1] * 3] * 4 + [[0.1 + stack_difference] * 3]), np.arange(3)
        )

    changed = result._replace(validation=make_scores(validation), audit=make_scores(audit))
    assert fixture.compare_stack(changed).stack_wins == (validation < 0)


def test_scores_do_not_depend_on_the_rest_of_the_batch(fixture, result):
    all_scores = fixture.predict_scores(result.stack)
    for selection in ([3], [400, 3, 77], []):
        scores = fixture.predict_scores(result.stack, take_ungrouped(fixture.test, selection))
        np.testing.assert_array_equal(scores, all_scores[selection])


def test_serialized_stack_gives_the_same_scores(fixture, result):
    arrays = unpack_arrays(pack_arrays(serialize_stack(result.stack)))
    restored = deserialize_stack(arrays, fixture.catalog.spec)
    expected = fixture.predict_scores(result.stack)
    np.testing.assert_array_equal(fixture.predict_scores(restored), expected)


def test_empty_full_and_huge_checklists(fixture, result):
    counts = np.zeros((4, 50), np.float32)
    counts[1] = 1
    counts[2, 2:] = 1
    counts[3, :3] = 1e9
    dataset = replace(take_ungrouped(fixture.test, range(4)), values=counts)
    scores = fixture.predict_scores(result.stack, dataset)
    assert ((scores >= 0) & (scores <= 1)).all()
    np.testing.assert_array_equal(scores[:3] > 0, counts[:3] == 0)


def test_stack_depends_on_the_seed_and_not_on_the_core_count(monkeypatch):
    fixture = StackFixture.from_simulation()
    steps = []

    def compute_stack_digest(seed, on_progress=lambda *_: None):
        return compute_digest(serialize_stack(fixture.train_stack(seed, on_progress).stack))

    digest = compute_stack_digest(1, lambda *step: steps.append(step))
    monkeypatch.setattr(threads, "cpu_count", lambda: 7)
    assert compute_stack_digest(1) == digest
    assert compute_stack_digest(2) != digest
    for stage, total in {(stage, total) for stage, _, total in steps}:
        assert [done for name, done, _ in steps if name == stage] == list(range(total + 1))


@pytest.mark.parametrize(
    "options",
    [
        {"row_count": 2, "min_species": 6},
        {"row_count": 12, "species_count": 3, "hide": 1},
        {"row_count": 60, "hide": 2, "top": 40},
        {"row_count": 60, "hide": 9, "top": 1, "hide_rule": "count"},
        {"row_count": 60, "queries": 1},
        {"row_count": 60, "grouped": True, "scheme": "holdout", "audit": 0.3},
        {"row_count": 60, "scheme": "kfold"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("error")
def test_small_data_and_other_validation_settings(options):
    fixture = StackFixture.from_simulation(**options)
    result = fixture.train_stack()
    assert all(0 <= entry.validation.mae <= 1 for entry in fixture.compare_stack(result).models)
    scores = fixture.predict_scores(result.stack)
    assert ((scores >= 0) & (scores <= 1)).all()


@pytest.mark.filterwarnings("error")
def test_identical_checklists():
    train = StackFixture.from_simulation().task.train
    identical = replace(train, values=np.tile(train.values[0], (len(train), 1)))
    assert not np.any(StackFixture(identical).train_stack().validation.by_model)


def test_one_eligible_checklist_is_rejected():
    train = take_ungrouped(StackFixture.from_simulation().task.train, range(10))
    train.values[1:, 3:] = 0
    with pytest.raises(HpoError, match="at least two rows or groups"):
        StackFixture(train).train_stack()


def test_training_queries_are_limited_on_large_data():
    fixture = StackFixture.from_simulation(row_count=60_000, species_count=20, scheme="kfold")
    out_of_fold = sample_out_of_fold_set(fixture.task, fixture.splits, 20, np.random.default_rng(0))
    assert out_of_fold.validation_count == 5000
    assert 5000 < len(out_of_fold.split.rows) < len(fixture.splits.search.rows)
