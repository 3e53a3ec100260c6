import shutil

import numpy as np
import pandas as pd
import pytest

from tests import reference
from tests.factories import WINNING_RECIPE, make_knn_params
from tests.support import NARROW_SPACE

pytestmark = pytest.mark.in_process


def read_submission_cells(project, name="submission.csv"):
    return pd.read_csv(project.directory / name)["Expected"].to_numpy().reshape(100, 30)


def read_trial_history(project, name):
    return [(trial["params"], trial["value"]) for trial in project.run_json("trials", name)]


@pytest.mark.slow
def test_init_run_score(project):
    competition = project.simulate_checklists()
    project.run("init", "training_set.csv", "test_set.csv")
    assert "already exists" in project.run_failing("init", "training_set.csv")
    result = project.run(
        "run", "study.toml", "--trials", 60, "--workers", 2, "-o", "submission.csv"
    )
    assert "60/60 trials" in result.stderr

    study, best = (
        project.load_optuna_study(project.directory.name),
        project.run_json("best", "study.toml"),
    )
    assert [trial.number for trial in study.trials] == list(range(60))
    recipe, plain_knn = study.trials[:2]
    assert (recipe.params["k"], recipe.user_attrs["sigma"]) == (71, 1.5)
    assert (plain_knn.params["k"], plain_knn.params["kernel"]) == (35, "uniform")
    assert (best["trial"], best["value"]) == (study.best_trial.number, study.best_value)
    assert f"from trial {best['trial']} " in result.stdout
    tuned, _, popularity = best["estimates"]
    assert tuned["low"] < tuned["value"] < tuned["high"] < popularity["low"]

    expected = reference.recommend(
        competition.train.values,
        competition.test.values,
        make_knn_params(**best["params"]),
        digits=12,
    )
    assert (read_submission_cells(project) == expected).all(axis=1).mean() >= 0.98
    scores = project.run_json("score", "submission.csv", "solution.csv")
    assert scores["mae"] == pytest.approx(
        (read_submission_cells(project) != competition.hidden).mean()
    )
    assert scores["mae"] == pytest.approx(10 * (1 - scores["recall"]) / 30)


@pytest.mark.slow
def test_a_fixed_space_runs_one_trial_and_exports_without_the_data_files(project):
    competition = project.simulate_checklists()
    project.run(
        "run", project.write_study_file(space=WINNING_RECIPE.to_dict(), search={"trials": 50})
    )
    assert project.run_json("status", "birds")["trials"] == 1
    (project.directory / "training_set.csv").unlink()
    (project.directory / "test_set.csv").rename(project.directory / "moved.csv")
    shutil.rmtree(project.directory / "storage/cache")
    project.run("export", "study.toml", "-o", "submission.csv")
    project.run("export", "birds", "--trial", 0, "--test", "moved.csv", "-o", "other.csv")
    expected = reference.recommend(
        competition.train.values, competition.test.values, WINNING_RECIPE, digits=12
    )
    np.testing.assert_array_equal(read_submission_cells(project), expected)
    np.testing.assert_array_equal(read_submission_cells(project, "other.csv"), expected)
    assert "no complete trial 7" in project.run_failing(
        "export", "birds", "--trial", 7, "-o", "x.csv"
    )


@pytest.mark.parametrize("sampler", ["racing", "random", "qmc"])
def test_one_worker_is_deterministic(project, sampler):
    project.simulate_checklists()
    project.write_study_file(search={"sampler": sampler, "trials": 80, "seed": 3})
    project.run_study("study.toml")
    project.run("run", "study.toml", "--workers", 1, "--name", "two")
    assert read_trial_history(project, "birds") == read_trial_history(project, "two")


def test_a_total_beyond_a_finite_space_is_still_exact(project):
    project.simulate_checklists()
    project.run(
        "run",
        project.write_study_file(space=WINNING_RECIPE.to_dict() | {"k": [3, 5, 7]}),
        "--trials",
        12,
    )
    k_values = [params["k"] for params, _ in read_trial_history(project, "birds")]
    assert (len(k_values), set(k_values[:3])) == (12, {3, 5, 7})


def test_a_changed_study_is_rejected_and_from_imports_its_trials(project):
    project.simulate_checklists()
    project.run_study(project.write_study_file(), 60)
    before = read_trial_history(project, "birds")
    project.write_study_file(validation={"hide": 3})
    assert "[validation] hide was 5 and is now 3" in project.run_failing(
        "run", "study.toml", "--trials", 99
    )
    result = project.run("run", "study.toml", "--name", "n", "--from", "birds", "--trials", 3)
    assert "hide was 5 and is now 3" in result.stderr and "Created the study 'n'" in result.stderr
    project.run("delete", "n", "--yes")
    project.write_study_file(space=NARROW_SPACE | {"transform": "log"})
    message = project.run_failing("run", "study.toml", "--trials", 99)
    assert all(part in message for part in ("[space] transform", "--name", "--from birds"))
    assert [(s["study"], s["total"]) for s in project.run_json("studies")] == [("birds", 60)]

    project.run("run", "study.toml", "--name", "narrow", "--from", "birds", "--trials", 70)
    compatible_values = [value for params, value in before if params["transform"] == "log"]
    after = read_trial_history(project, "narrow")
    assert (len(after), [value for _, value in after[: len(compatible_values)]]) == (
        70,
        compatible_values,
    )

    project.write_study_file()
    frame = pd.read_csv(project.directory / "training_set.csv", index_col=0)
    frame.iloc[0, 0] += 1
    frame.to_csv(project.directory / "training_set.csv")
    assert "the training data changed" in project.run_failing("run", "study.toml")
    assert read_trial_history(project, "birds") == before


def test_a_change_of_defaults_does_not_block_a_resume(project, monkeypatch):
    import hpo
    from hpo.models.knn import space
    from hpo.splitting import base

    project.simulate_checklists()
    project.run_study(project.write_study_file(), 5)
    monkeypatch.setattr(base, "AUDIT_FRACTION", 0.3)
    monkeypatch.setattr(space, "get_max_k", lambda *_: 20)
    study = hpo.open_study_file(project.directory / "study.toml", storage=project.storage)
    assert study.definition.validation.audit == 0.15


@pytest.mark.parametrize(
    "sections, arguments, message",
    [
        ({"space": {"k": 1200}}, (), "only 1199 rows"),
        ({"validation": {"hide": 40}}, (), "Lower hide"),
        ({"validation": {"min_species": 5}}, (), "at least 6"),
        ({"search": {"sampler": "grid"}, "space": {"sigma": {"low": 1, "high": 2}}}, (), "step"),
        ({}, ("-o", "test_set.csv"), "is an input"),
        ({}, ("-o", "study.toml"), "is an input"),
        ({}, ("-o", "nowhere/s.csv"), "directory that exists"),
        ({}, ("--from", "nothing"), "no database"),
        ({"data": {"train": "training_set.csv"}}, ("-o", "s.csv"), "needs a test set"),
    ],
)
def test_invalid_input_writes_nothing(project, sections, arguments, message):
    project.simulate_checklists()
    project.write_study_file(**sections)
    before = {path: path.read_bytes() for path in project.directory.iterdir()}
    assert message in project.run_failing("run", "study.toml", *arguments)
    assert {path: path.read_bytes() for path in project.directory.iterdir()} == before


def test_delete_requires_confirmation(project):
    project.simulate_checklists()
    project.run("run", project.write_study_file(), "--workers", 0)
    project.run("delete", "birds", stdin="n\n", status=1)
    project.run("delete", "birds", status=1)
    assert "Did you mean 'birds'" in project.run_failing("status", "bird")
    project.run("delete", "birds", stdin="y\n")
    assert project.run_json("studies") == []


def test_a_timeout_ends_the_search_and_still_exports(project):
    project.simulate_checklists()
    project.run_study(project.write_study_file(), 3)
    project.run("run", "birds", "--trials", 10**6, "--timeout", 1, "-o", "submission.csv")
    assert 3 <= project.run_json("status", "birds")["trials"] < 10**6
    assert (read_submission_cells(project).sum(axis=1) == 5).all()


@pytest.mark.slow
def test_the_demo_overwrites_nothing(project):
    (project.directory / "demo").mkdir()
    (project.directory / "demo/solution.csv").write_text("mine")
    assert "mae 0.0" in project.run("demo", "--trials", 2).stdout
    assert (project.directory / "demo/solution.csv").read_text() == "mine"
    assert (project.directory / "demo-2/submission.csv").stat().st_size > 6009 * 85 * 8
