"""A default study of a table: its budget of expensive trials, its best trial and its stack."""

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.ensemble.diversity import select_blend_trials
from hpo.models.cache import MemoryCache
from hpo.scoring.base import PredictionType
from hpo.study.stacking import get_candidate_trials
from tests.splitting.tables import make_series

TRIAL_COUNT = 150


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
    labels = X.a * X.b + X.c + rng.normal(size=200) > 0
    directory = tmp_path_factory.mktemp("selection")
    paths = {"storage": directory / "t.db", "cache": directory / "cache"}
    study = hpo.create_study(X, name="t", target=labels, validation={"folds": 2}, **paths)
    return study.run(TRIAL_COUNT, workers=1)


def test_every_trained_process_is_tried_and_few_trials_go_to_them(study):
    metrics = [trial.params.get("gp_metric") for trial in study.trials()]
    assert set(metrics) == {None, "manhattan", "euclidean"}
    assert TRIAL_COUNT - metrics.count(None) <= 3


def test_the_brier_score_selects_among_about_equally_accurate_trials(study):
    trials, objective = study.trials(), study.data.make_objective(MemoryCache())
    accuracy = max(trial.value for trial in trials)
    threshold = accuracy - np.sqrt(accuracy * (1 - accuracy) / 200)

    def compute_brier_score(trial):
        scores = objective.predict(study.params(trial), PredictionType.SCORES).values
        return ((scores.clip(0, 1) - np.eye(2)[objective.y_true]) ** 2).sum(axis=1).mean()

    best = study.trial()
    assert best == min((t for t in trials if t.value >= threshold), key=compute_brier_score)
    assert best.value < accuracy
    assert best.value == pytest.approx(objective.score_samples(study.params(best)).mean())
    assert study.summary().brier_score == pytest.approx(compute_brier_score(best))


def test_a_stack_considers_every_aggregation(study):
    ranked = sorted(get_candidate_trials(study), key=lambda t: t.params.aggregation == "gp")
    selected = select_blend_trials(ranked, study.data.catalog.spec, 200)
    assert {trial.params.gp_metric for trial in selected} == {None, "manhattan", "euclidean"}


def compute_block_gains(study, reference, trial):
    """Return the MAE of `reference` minus that of `trial`, in each block of time."""
    objective = study.data.make_objective(MemoryCache())
    reference_errors, errors = (
        np.abs(objective.predict(study.params(each)).values - objective.y_true)
        for each in (reference, trial)
    )
    blocks = study.data.task.splitter.get_resampling_groups(objective.split)
    return pd.Series(reference_errors - errors).groupby(blocks).mean()


def test_the_top_trial_of_a_series_must_beat_the_untuned_model(tmp_path):
    paths = {"storage": tmp_path / "t.db", "cache": tmp_path / "cache"}
    options = {"target": "y", "validation": {"folds": 2}, "space": {"aggregation": "mean"}}
    outcomes = set()
    for seed in range(2, 12):
        study = hpo.create_study(make_series(200, seed), name=f"s{seed}", **options, **paths)
        trials = study.run(30, workers=1).trials()
        top = min(trials, key=lambda trial: trial.value)
        reference = next(trial for trial in trials if trial.params["weighting"] == "learned")
        gains = compute_block_gains(study, reference, top)
        is_reliable = gains.mean() > 2 * gains.sem()
        assert study.trial() == (top if is_reliable else reference)
        if top != reference:
            outcomes.add(is_reliable)
        if len(outcomes) == 2:
            break
    assert outcomes == {True, False}
