"""The dashboard's downloads, through its WSGI application."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hpo
from hpo.inference.options import RecommendOptions
from hpo.io.atomic import atomic_write_text
from hpo.storage.studies import write_part
from hpo.storage.url import StorageURL
from hpo.study.recommend import recommend_from_study
from hpo.views.dashboard.guard import AccessPolicy
from hpo.views.dashboard.server import create_app
from tests.views.wsgi import make_study, send_request


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_app():
    return create_app(StorageURL.parse(), AccessPolicy())


def fetch_downloads(app):
    return send_request(app, "/api/hpo/progress").parse_json()["studies"]["1"]["downloads"]


def test_recommendations_for_the_training_users_equal_those_of_the_command(project):
    rng = np.random.default_rng(0)
    pairs = [(f"u{user}", f"i{item}") for user in range(80) for item in rng.permutation(40)[:8]]
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv("orders.csv", index=False)
    data = {"train": "orders.csv", "layout": "long", "columns": {"user": "user", "item": "item"}}
    study = hpo.open_study_file(project.write_study_file(data=data, space={})).run(1, workers=1)
    with atomic_write_text(expected_file := project.directory / "expected.csv") as file:
        recommend_from_study(study, "orders.csv", RecommendOptions()).write_csv(file)
    app = make_app()
    assert fetch_downloads(app) == ["recommendations"]
    response = send_request(app, "/hpo/download/1/recommendations.csv")
    assert response.text == expected_file.read_bytes().decode()


def test_downloads_have_no_context_and_no_training_checklist():
    rng = np.random.default_rng(0)
    ids = [f"train{row}" for row in range(100)] + [f"test{row}" for row in range(20)]
    counts = pd.DataFrame(rng.poisson(1, (120, 20)), ids).add_prefix("s")
    context = pd.DataFrame({"latitude": 41.2345, "longitude": -71.9876, "observer": "obsr1"}, ids)
    study = hpo.create_study(counts[:100], counts[100:], name="birds", context=context)
    study.run(1, workers=1)
    app = make_app()
    assert fetch_downloads(app) == ["submission", "recommendations"]
    for name in fetch_downloads(app):
        response = send_request(app, f"/hpo/download/1/{name}.csv?explain=1")
        assert response.status == 200
        assert not any(text in response.text for text in ("train", "obsr", "41.2345", "71.9876"))
    assert "test19" in response.text


def test_invalid_download_is_rejected_with_its_reason(tmp_path):
    study = make_study(None, tmp_path / "cache")
    app = make_app()
    assert "no complete trial yet" in send_request(app, "/hpo/download/1/submission.csv").text
    study.run(workers=1)
    assert fetch_downloads(app) == []
    for path, status, reason in (
        ("1/recommendations.csv", 409, "has no recommendations to download"),
        ("1/submission.csv?trial=7", 409, "no complete trial 7"),
        ("1/submission.csv?trial=-1", 400, "trial cannot be '-1'"),
        ("2/submission.csv", 404, "no such study"),
    ):
        response = send_request(app, f"/hpo/download/{path}")
        assert response.status == status
        assert reason in response.parse_json()["reason"]


@pytest.mark.slow
def test_pages_and_downloads_do_not_import_a_custom_score(project):
    module_name = "dashboard_cost"
    Path(f"{module_name}.py").write_text(
        "def compute_cost(y_true, y_pred):\n    return abs(y_true - y_pred).max()\n"
    )
    table = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["a", "b", "price"])
    table[:50].to_csv("train.csv", index_label="Id")
    table[50:].to_csv("test.csv", index_label="Id", columns=["a", "b"])
    project.write_study_file(
        task="regress",
        data={"train": "train.csv", "test": "test.csv", "target": "price"},
        validation={"score": f"{module_name}:compute_cost", "direction": "minimize"},
        space={"transform": "none", "metric": "euclidean"},
    )
    # Only this subprocess may import the module.
    project.run("run", "study.toml", "--trials", 3, "--workers", 1, "-o", "expected.csv")
    app = make_app()
    assert send_request(app, "/api/studies/1?one_in=auto").status == 200
    download = send_request(app, "/hpo/download/1/submission.csv")
    assert download.text == Path("expected.csv").read_bytes().decode()
    stored = hpo.load_study("birds").stored
    for has_stored_summary in (True, False):
        report = send_request(app, "/hpo/report/1").text
        assert f"--import {module_name}" in report
        assert 'id="residuals"' in report
        assert ("beside the baselines" in report) == has_stored_summary
        stored.write(lambda sql: write_part(sql, stored.uid, "summary", b""))
    assert module_name not in sys.modules
