"""Custom scores, from the search to the model file, and what may cause an import."""

import importlib
import sys
import textwrap
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import hpo
from hpo.api.scoring import score_submission
from hpo.config import user_code
from hpo.scoring import custom
from hpo.scoring.code_digest import compute_code_digest
from hpo.scoring.registry import get_scorer
from hpo.views.report import write_report

SPACE = {
    "transform": "none",
    "metric": "euclidean",
    "kernel": "uniform",
    "k": {"low": 1, "high": 40},
}
MODULE_SOURCE = """
from pathlib import Path

Path(__file__).with_name("imported").touch()
MISS_COST = 10


def count_errors(y_true, y_pred, label):
    return ((y_true == label) & (y_pred != label)).sum()


def compute_cost(y_true, y_pred):
    cost = MISS_COST * count_errors(y_true, y_pred, "fraud") + count_errors(y_true, y_pred, "ok")
    return cost / len(y_true)
"""


def make_table(row_count=150):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["a", "b"])
    return table.assign(y=np.where(table.a + rng.normal(size=row_count) > 1, "fraud", "ok"))


def create_study(tmp_path, score, direction=None, table=None, search=None, space=SPACE):
    return hpo.create_study(
        make_table() if table is None else table,
        target="y",
        name="table",
        validation={"score": score, "direction": direction, "audit": 0.3},
        search=search,
        space=space,
        storage=tmp_path / "studies.db",
        cache=tmp_path / "cache",
    )


@pytest.fixture(autouse=True)
def forget_user_code(monkeypatch):
    """Return a function that leaves this process as a new one would be. It also runs first."""

    def reset_state():
        monkeypatch.setattr(user_code, "_allowed_modules", {})
        monkeypatch.setattr(user_code, "_objects", {})
        monkeypatch.setattr(custom, "_verified_scores", {})
        sys.modules.pop("my_scores", None)

    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("hpo.scoring.bootstrap._RESAMPLE_COUNT", 40)
    reset_state()
    yield reset_state
    sys.modules.pop("my_scores", None)


@pytest.fixture
def study_file(project):
    table = make_table()
    table.to_csv(project.directory / "train.csv", index=False)
    table.drop(columns="y").head(9).to_csv(project.directory / "test.csv", index=False)
    (project.directory / "my_scores.py").write_text(MODULE_SOURCE)
    (project.directory / "storage").mkdir()
    return project.directory / project.write_study_file(
        task="classify",
        data={"train": "train.csv", "test": "test.csv", "target": "y"},
        validation={"score": "my_scores:compute_cost", "direction": "minimize"},
        search={"trials": 6},
        space=SPACE,
    )


@pytest.mark.parametrize("label_count", [2, 4])
def test_average_precision_and_r2_equal_scikit_learn(label_count):
    rng = np.random.default_rng(0)
    y_true, scores = rng.integers(label_count, size=200), rng.random((200, label_count)).round(1)
    expected = metrics.average_precision_score(y_true, scores[:, 1] if label_count == 2 else scores)
    assert get_scorer("classify", "average_precision")(scores, y_true) == pytest.approx(expected)
    y_pred = scores[:, 0]
    for values in (y_true + y_pred, np.ones(200)):
        expected = metrics.r2_score(values, y_pred)
        assert get_scorer("regress", "r2")(y_pred, values) == pytest.approx(expected)


def test_average_precision_is_that_of_the_rarer_text_label(tmp_path):
    study = create_study(tmp_path, "average_precision", space=SPACE | {"k": 9}).run(workers=1)
    frame = study.validate()
    expected = metrics.average_precision_score(frame.truth == "fraud", frame.probability_fraud)
    assert study.trial().value == pytest.approx(expected, abs=0.05)  # calibrated by fold
    submission, solution = tmp_path / "submission.csv", tmp_path / "solution.csv"
    frame[["id", "probability_ok"]].to_csv(submission, index=False)
    frame[["id", "truth"]].to_csv(solution, index=False)
    assert score_submission(submission, solution)["average_precision"] == pytest.approx(expected)


def test_function_drives_search_audit_stack_and_report(tmp_path):
    def compute_cost(y_true, y_pred):
        return np.where(y_true == "fraud", 10, 1)[y_true != y_pred].sum() / len(y_true)

    study = create_study(tmp_path, compute_cost, "minimize").run(8, workers=1)
    frame = study.validate()
    assert study.trial().value == pytest.approx(compute_cost(frame.truth, frame.prediction))
    assert study.trial().value == min(trial.value for trial in study.trials())
    best, *_, baseline = study.summary().estimates
    audit_labels = make_table().y.to_numpy()[study.data.splits.audit.rows]
    assert baseline.value == pytest.approx(10 * (audit_labels == "fraud").mean())
    assert best.low < best.value < best.high
    comparison = study.stack()
    assert comparison.score == "compute_cost()"
    assert comparison.models[0].audit.value == pytest.approx(best.value)
    write_report(study, tmp_path / "report.html")
    assert "Lower compute_cost() is better" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("score", "compute_expected"),
    [
        ("matthews_corrcoef", lambda f: metrics.matthews_corrcoef(f.truth, f.prediction)),
        ("roc_auc", lambda f: metrics.roc_auc_score(f.truth, f.probability_ok)),
        (
            metrics.make_scorer(metrics.fbeta_score, beta=2, pos_label="fraud"),
            lambda f: metrics.fbeta_score(f.truth, f.prediction, beta=2, pos_label="fraud"),
        ),
        (
            metrics.get_scorer("neg_log_loss"),
            lambda f: -metrics.log_loss(f.truth, f[["probability_fraud", "probability_ok"]]),
        ),
    ],
)
def test_scikit_learn_scorer_by_name_or_object(tmp_path, score, compute_expected):
    study = create_study(tmp_path, score).run(3, workers=1)
    assert study.definition.maximize
    assert study.trial().value == pytest.approx(compute_expected(study.validate()))


def test_function_of_recommendations_gets_lists_of_item_names(tmp_path):
    def compute_first_hit_rate(y_true, y_pred):
        return np.mean([items[0] in hidden for hidden, items in zip(y_true, y_pred, strict=True)])

    counts = pd.DataFrame(
        np.random.default_rng(0).poisson(1, (80, 12)), columns=list("abcdefghijkl")
    )
    validation = {"score": compute_first_hit_rate, "direction": "maximize", "hide": 2}
    paths = {"storage": tmp_path / "studies.db", "cache": tmp_path / "cache"}
    study = hpo.create_study(counts, name="counts", validation=validation, space=SPACE, **paths)
    frame = study.run(3, workers=1).validate()
    expected = compute_first_hit_rate(frame.truth, frame.prediction)
    assert study.summary().estimates[0].value == pytest.approx(expected)
    assert study.trial().value == pytest.approx(expected)


def test_baseline_with_an_undefined_score_is_left_out_of_the_audit(tmp_path):
    def compute_correlation(y_true, y_pred):
        return np.corrcoef(y_true, y_pred)[0, 1] if np.ptp(y_pred) else np.nan

    table = make_table().assign(y=lambda table: table.a + table.b)
    study = create_study(tmp_path, compute_correlation, "maximize", table).run(3, workers=1)
    assert [estimate.model for estimate in study.summary().estimates] == ["best trial", "plain kNN"]


@pytest.mark.parametrize(
    ("score", "direction", "message"),
    [
        (lambda y_true, y_pred: 0, None, "needs a direction"),
        (lambda y_true, y_pred: 0, "up", "direction: cannot be 'up'"),
        ("accuracy", "minimize", "Remove direction"),
        ("neg_log_loss", "minimize", "Remove direction"),
        ("acuracy", None, "Choose from accuracy"),
    ],
)
def test_invalid_score_is_rejected(tmp_path, score, direction, message):
    with pytest.raises(hpo.HpoError, match=message):
        create_study(tmp_path, score, direction)


@pytest.mark.parametrize("sampler", ["racing", "tpe", "grid"])
def test_failed_trials_keep_their_reason(tmp_path, sampler):
    def compute_fragile_score(y_true, y_pred):
        if (fraud_count := (y_pred == "fraud").sum()) % 3 == 1:
            raise KeyError("unlucky")
        return np.nan if fraud_count % 3 else fraud_count

    study = create_study(tmp_path, compute_fragile_score, "maximize", search={"sampler": sampler})
    study.run(40 if sampler == "grid" else 8, workers=1)
    trials = study.to_optuna().trials
    assert {trial.user_attrs["error"] for trial in trials if trial.value is None} == {
        "The score compute_fragile_score() raised KeyError: 'unlucky'",
        "The score compute_fragile_score() returned nan",
    }
    assert all(trial.params and (trial.value or 0) % 3 == 0 for trial in trials)
    assert len(trials) == 40 if sampler == "grid" else len(study.trials()) == 8
    assert study.status().finished


@pytest.mark.parametrize(("sampler", "workers"), [("racing", 1), ("racing", 2), ("grid", 1)])
def test_run_stops_if_every_trial_fails(tmp_path, sampler, workers):
    study = create_study(tmp_path, lambda *_: 1 / 0, "minimize", search={"sampler": sampler})
    with pytest.raises(hpo.HpoError, match=r"trials.* failed.*ZeroDivisionError"):
        study.run(workers=workers)
    assert study.trials() == []


def test_object_must_be_passed_again_in_a_new_process(tmp_path, forget_user_code):
    def make_score(cost):
        return lambda y_true, y_pred: cost * (y_true != y_pred).mean()

    create_study(tmp_path, make_score(2), "minimize").run(2, workers=1)
    forget_user_code()
    load_study = partial(hpo.load_study, "table", storage=tmp_path / "studies.db", cache=tmp_path)
    assert len(load_study().best_model().predict(make_table())) == 150
    with pytest.raises(hpo.HpoError, match="was a Python object"):
        load_study().run(3, workers=1)
    with pytest.raises(hpo.HpoError, match="differs"):
        load_study(score=make_score(3))
    with pytest.raises(hpo.HpoError, match=r"the code of the score lambda\(\) changed"):
        create_study(tmp_path, make_score(3), "minimize")
    assert len(load_study(score=make_score(2)).run(3, workers=1).trials()) == 3


def test_database_and_model_file_cause_no_import(project, study_file, forget_user_code):
    directory = project.directory
    paths = {"storage": project.storage, "cache": directory / "cache"}
    hpo.open_study_file(study_file, **paths).run(workers=1)
    forget_user_code()  # the module is still on sys.path
    (directory / "imported").unlink()

    study = hpo.load_study("birds", **paths)
    study.export(directory / "submission.csv")
    study.save(directory / "model.hpo")
    assert len(hpo.load_model(directory / "model.hpo").predict(make_table())) == 150
    for action in (study.summary, study.stack, partial(study.run, 7, workers=1)):
        with pytest.raises(hpo.HpoError, match="--import my_scores"):
            action()
    assert not (directory / "imported").exists()
    with zipfile.ZipFile(directory / "model.hpo") as archive:
        assert not any(b"MISS_COST" in archive.read(name) for name in archive.namelist())

    assert "--import my_scores" in project.run_failing("best", "birds")
    assert not (directory / "imported").exists()
    assert (
        project.run_json("best", "birds", "--import", "my_scores")["value"] == study.trial().value
    )


def test_module_that_is_already_imported_is_not_thereby_allowed():
    with pytest.raises(hpo.HpoError, match="--import textwrap"):
        user_code.import_reference("textwrap:indent", "score")


def test_worker_with_other_code_is_refused(project, study_file, forget_user_code):
    paths = {"storage": project.storage, "cache": project.directory / "cache"}
    hpo.open_study_file(study_file, **paths)
    forget_user_code()
    (project.directory / "my_scores.py").write_text(MODULE_SOURCE.replace("= 10", "= 9.5"))
    study = hpo.load_study("birds", imports=["my_scores"], **paths)
    with pytest.raises(hpo.HpoError, match="differs from the code that created the study"):
        study.run(workers=1)
    assert study.trials() == []


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("MISS_COST = 10", "MISS_COST = 10  # dollars\nUNUSED = 1", True),
        ("label):", 'label):\n    """Count."""', True),
        ("MISS_COST = 10", "MISS_COST = 11", False),
        ("y_pred != label", "y_pred == label", False),
        ("cost / len(y_true)", "cost", False),
    ],
)
def test_digest_follows_the_code_that_the_score_uses(tmp_path, old, new, is_same):
    def compute_digest(name, source):
        (tmp_path / name).mkdir()
        (tmp_path / name / "my_scores.py").write_text(textwrap.dedent(source))
        sys.path.insert(0, str(tmp_path / name))
        sys.modules.pop("my_scores", None)
        return compute_code_digest(importlib.import_module("my_scores").compute_cost)

    original = compute_digest("original", MODULE_SOURCE)
    assert (compute_digest("edited", MODULE_SOURCE.replace(old, new)) == original) == is_same


def test_digest_is_of_the_imported_code_when_its_file_has_changed(tmp_path):
    sys.path.insert(0, str(tmp_path))
    (tmp_path / "my_scores.py").write_text(MODULE_SOURCE)
    module = importlib.import_module("my_scores")
    stale_function = module.compute_cost
    (tmp_path / "my_scores.py").write_text(MODULE_SOURCE.replace("cost / len(y_true)", "cost"))
    edited_function = importlib.reload(module).compute_cost
    assert compute_code_digest(stale_function) != compute_code_digest(edited_function)
