"""Changes made to a database directly through Optuna: added trials and deleted studies."""

import json
import lzma
import math
from pathlib import Path

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import create_trial
from typer.testing import CliRunner

import hpo
from hpo.cli.main import app
from tests.service.harness import ServiceFixture


def extract_released_database(directory):
    archive = Path(__file__).with_name("released") / "format-1.db.xz"
    (directory / "old.db").write_bytes(lzma.decompress(archive.read_bytes()))
    return f"sqlite:///{directory}/old.db"


def add_foreign_trials(study):
    optuna_study, best = study.to_optuna(), study.to_optuna().best_trial
    same_params = {"params": best.params, "distributions": best.distributions}
    other_params = {"params": {"x": 0.5}, "distributions": {"x": FloatDistribution(0, 1)}}
    for value in (-math.inf, -9.0, 9.0, math.inf):
        optuna_study.add_trials(
            [create_trial(value=value, **params) for params in (same_params, other_params, {})]
        )
    optuna_study.add_trial(create_trial(value=-math.inf, user_attrs=best.user_attrs, **same_params))
    return best


def read_snapshot(study):
    return study.trial().value, study.trials(), study.status()._replace(workers=[])


def test_foreign_trials_do_not_affect_results(tmp_path, storage, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = ServiceFixture(tmp_path, storage).create_study(6).run(workers=1)
    before = read_snapshot(study)
    copy = add_foreign_trials(study)
    copy.value = -9.0
    study.to_optuna().add_trial(copy)
    assert read_snapshot(study) == before
    with pytest.raises(hpo.HpoError, match="no complete trial 7"):
        study.trial(7)
    updates = []
    study.run(9, workers=1, on_progress=updates.append)
    assert len(study.trials()) == updates[-1].done == 9
    assert updates[-1].best == study.trial().value == min(t.value for t in study.trials())
    for command in (["best"], ["status"], ["trials", "--top", "1"]):
        output = CliRunner().invoke(app, [*command, "birds", "--json", "--storage", storage])
        assert json.dumps(updates[-1].best) in output.stdout


def test_foreign_trials_do_not_affect_a_released_study(tmp_path):
    for study in hpo.list_studies(storage=extract_released_database(tmp_path)):
        before = read_snapshot(study)
        add_foreign_trials(study)
        assert read_snapshot(study) == before and len(before[1]) == before[2].trials > 0


@pytest.mark.parametrize("old", [False, True], ids=["new", "released"])
@pytest.mark.parametrize("deleter", ["hpo", "optuna"])
def test_sqlite_never_reuses_an_id(tmp_path, old, deleter):
    url = extract_released_database(tmp_path) if old else f"sqlite:///{tmp_path}/new.db"
    harness = ServiceFixture(tmp_path, url)
    if not old:
        harness.create_study(name="first")
    *kept, last = sorted(hpo.list_studies(storage=url), key=lambda study: study.stored.study_id)
    before = [study.to_optuna().trials for study in kept]
    if deleter == "hpo":
        last.delete()
    else:
        optuna.delete_study(study_name=last.name, storage=url)
    second = harness.create_study(name="second")
    assert second.stored.study_id > last.stored.study_id
    newest_trial = second.to_optuna().ask()._trial_id
    optuna.delete_study(study_name="second", storage=url)
    assert harness.create_study(name="third").to_optuna().ask()._trial_id > newest_trial
    assert optuna.create_study(storage=url)._study_id == second.stored.study_id + 2
    assert [study.to_optuna().trials for study in kept] == before
