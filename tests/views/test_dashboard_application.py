"""The dashboard's responses while its database changes, through its WSGI application."""

import json
import lzma
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import optuna
import pytest

from hpo.storage.url import StorageURL
from hpo.views.dashboard.guard import AccessPolicy
from hpo.views.dashboard.server import create_app
from tests.support import REPOSITORY_ROOT
from tests.views.wsgi import ORIGIN, make_study, send_request

GRID_OPTIONS = {"search": {"sampler": "grid"}, "kernel": "exponential"}


@pytest.fixture
def database_file(tmp_path):
    return tmp_path / "studies.db"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def make_app(storage, **policy):
    return create_app(StorageURL.parse(storage), AccessPolicy(**policy))


def fetch_summaries(app):
    return send_request(app).parse_json()["study_summaries"]


def fetch_study(app, query="", study_id=None):
    """Return a study's JSON, by default the first study's, with its X-Study header as "status"."""
    study_id = study_id or fetch_summaries(app)[0]["study_id"]
    response = send_request(app, f"/api/studies/{study_id}?{query}")
    return response.parse_json() | {"status": json.loads(response.headers["X-Study"])}


def fetch_k_values(app):
    params = [param for trial in fetch_study(app)["trials"] for param in trial["params"]]
    return {param["param_internal_value"] for param in params if param["name"] == "k"}


def test_empty_database_is_not_modified_and_shows_a_later_study(storage, cache):
    sqlite_file = StorageURL.parse(storage).file
    if sqlite_file:
        sqlite3.connect(sqlite_file).close()
    app = make_app(storage)
    assert "No study yet" in send_request(app, "/").text
    assert send_request(app).parse_json() == {"study_summaries": []}
    assert not sqlite_file or sqlite_file.stat().st_size == 0
    make_study(storage, cache)
    assert [summary["study_name"] for summary in fetch_summaries(app)] == ["birds"]


def test_unreachable_database_returns_503_until_it_restarts(postgres, cache):
    url = postgres.create_database()
    make_study(url, cache)
    app = make_app(url)
    assert send_request(app).status == 200
    postgres.stop_server()
    try:
        response = send_request(app)
    finally:
        postgres.start_server()
    assert response.status == 503
    assert "s3cret" not in response.text
    assert "birds" in send_request(app).text


def test_plain_optuna_database_is_served(database_file):
    url = f"sqlite:///{database_file}"
    optuna.create_study(study_name="plain-optuna", storage=url)
    assert "plain-optuna" in send_request(make_app(url)).text


def test_recreated_study_shows_its_own_trials(database_file, cache):
    old_study = make_study(database_file, cache, k=5).run(3, workers=1)
    app = make_app(database_file)
    assert fetch_k_values(app) == {5}
    old_study.delete()
    make_study(database_file, cache, k=7).run(3, workers=1)
    assert fetch_k_values(app) == {7}


@pytest.mark.parametrize("replace_file", [shutil.move, shutil.copy])
def test_replaced_file_shows_its_own_trials(tmp_path, database_file, cache, replace_file):
    other_file = tmp_path / "other.db"
    for path, k in ((database_file, 5), (other_file, 7)):
        make_study(path, cache, k=k).run(workers=1).stored.database.close()
    app = make_app(database_file)
    assert fetch_k_values(app) == {5}
    assert not list(tmp_path.glob("*-wal")), "the old file's log would be applied to the new one"
    replace_file(other_file, database_file)
    assert fetch_k_values(app) == {7}


def test_restored_backup_hides_the_later_trials(tmp_path, database_file, cache):
    backup_file = tmp_path / "backup.db"
    study = make_study(database_file, cache, k={"low": 1, "high": 50}).run(4, workers=1)
    study.stored.database.close()
    shutil.copy(database_file, backup_file)
    study.run(9, workers=1).stored.database.close()
    app = make_app(database_file)
    assert len(fetch_study(app)["trials"]) == 9
    shutil.copy(backup_file, database_file)
    assert len(fetch_study(app)["trials"]) == 4


def test_deleting_a_study_removes_its_stored_arrays(database_file, cache):
    make_study(database_file, cache)
    app = make_app(database_file, allow_edits=True)
    response = send_request(app, "/api/studies/1", "DELETE", {}, origin=ORIGIN)
    assert (response.status, response.text) == (200, "{}")
    with closing(sqlite3.connect(database_file)) as connection:
        assert connection.execute("SELECT count(*) FROM hpo_arrays").fetchone() == (0,)


def test_csv_file_name_is_escaped(database_file, cache):
    make_study(database_file, cache, 'a, b; "é"')
    headers = send_request(make_app(database_file), "/csv/1").headers
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%2C-b%3B-%C3%A9-.csv"


def test_heatmap_shows_the_best_trial_per_cell_and_ignores_foreign_trials(database_file, cache):
    k_values, sigmas = [2, 10, 30], [0.5, 1.0, 2.0, 4.0]
    space = {"transform": ["log", "none"], "k": k_values, "sigma": sigmas}
    study = make_study(database_file, cache, **GRID_OPTIONS | space).run(workers=1)
    study.to_optuna().add_trial(optuna.trial.create_trial(value=0.0))
    app = make_app(database_file)
    details = fetch_study(app)
    heatmap = json.loads(details["plotly_graph_objects"][0]["graph_object"])["data"][0]
    assert (heatmap["y"], heatmap["x"]) == (["2", "10", "30"], ["0.5", "1", "2", "4"])
    expected_scores = np.full((3, 4), np.inf)
    for trial in study.trials():
        cell = k_values.index(trial.params["k"]), sigmas.index(trial.params["sigma"])
        expected_scores[cell] = min(expected_scores[cell], trial.value)
    np.testing.assert_allclose(heatmap["z"], expected_scores, rtol=1e-6)
    assert details["best_trials"][0]["number"] == study.trial().number
    assert details["status"]["foreign"] == 1
    response = send_request(app, "/api/studies/1/param_importances")
    importances = response.parse_json()["param_importances"][0]
    assert {entry["name"] for entry in importances} == space.keys()


def test_large_study_is_sampled_on_request_and_the_sample_is_append_only(database_file, cache):
    space = {"k": {"low": 1, "high": 60}, "sigma": {"low": 0.1, "high": 5, "step": 0.1}}
    study = make_study(database_file, cache, **GRID_OPTIONS | space)
    study.run(2100, workers=1)
    details = fetch_study(make_app(database_file), "one_in=auto")
    assert details["status"].items() >= {"trials": 2100, "oneIn": 4}.items()
    first_trials = details["trials"]
    assert 500 < len(first_trials) < 1000

    study.run(3000, workers=1)
    app = make_app(database_file)
    later_trials = fetch_study(app, f"one_in=4&after={len(first_trials)}")["trials"]
    assert later_trials
    assert first_trials + later_trials == fetch_study(app, "one_in=4")["trials"]
    best_trials = sorted(study.trials(), key=lambda trial: trial.value)[:10]
    sampled_numbers = {trial["number"] for trial in first_trials + later_trials}
    assert {trial.number for trial in best_trials} <= sampled_numbers
    assert fetch_study(app, "after=2999")["trials"][0]["number"] == 2999


def test_format_1_database_is_served_without_being_modified(database_file):
    archive = REPOSITORY_ROOT / "tests/storage/released/format-1.db.xz"
    content = lzma.decompress(archive.read_bytes())
    database_file.write_bytes(content)
    app = make_app(database_file)
    for study_id in (1, 2, 3):
        assert fetch_study(app, study_id=study_id)["plotly_graph_objects"]
        assert send_request(app, f"/hpo/report/{study_id}").status == 200
    assert database_file.read_bytes() == content


def test_report_route_serves_a_sandboxed_report_or_an_error(database_file, cache):
    study = make_study(database_file, cache)
    app = make_app(database_file)
    assert "no complete trial" in send_request(app, "/hpo/report/1").text
    assert send_request(app, "/hpo/report/2").status == 404
    study.run(workers=1)
    response = send_request(app, "/hpo/report/1")
    assert response.status == 200
    assert "<h1>birds</h1>" in response.text
    assert response.headers["Content-Security-Policy"].startswith("sandbox")
