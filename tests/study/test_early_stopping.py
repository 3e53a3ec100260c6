import numpy as np
import pytest

import hpo


def create_study(storage, tmp_path, sampler, early_stopping, score="rmse"):
    features = np.random.default_rng(0).normal(size=(120, 2))
    space = {"transform": "none", "metric": "manhattan", "kernel": "inverse"}
    return hpo.create_study(
        features,
        target=features.sum(axis=1),
        name="table",
        validation={"score": score},
        space=space | {"k": {"low": 1, "high": 60}, "power": {"low": 0.5, "high": 8, "step": 0.25}},
        search={"sampler": sampler, "trials": 1500, "early_stopping": early_stopping},
        storage=storage,
        cache=tmp_path / "cache",
    )


def count_trials_after_best(study):
    select_best = max if study.definition.maximize else min
    trials = study.trials()
    return trials[-1].number - select_best(trials, key=lambda trial: trial.value).number


@pytest.mark.parametrize(("sampler", "score"), [("racing", "rmse"), ("grid", "r2")])
def test_study_stops_exactly_and_resumes_with_a_higher_limit(tmp_path, sampler, score):
    storage = tmp_path / "studies.db"
    study = create_study(storage, tmp_path, sampler, 15, score).run(workers=1)
    assert count_trials_after_best(study) == 15
    status = hpo.load_study("table", storage=storage).status()
    assert status.finished
    assert study.run(workers=1).status().trials == status.trials
    study = create_study(storage, tmp_path, sampler, 40, score)
    assert not study.status().finished
    assert count_trials_after_best(study.run(workers=1)) == 40


def test_every_worker_stops(storage, tmp_path):
    study = create_study(storage, tmp_path, "random", 20).run(workers=2)
    assert count_trials_after_best(study) == 20
    assert study.status().workers == []
