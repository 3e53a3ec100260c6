"""Many workers, on one machine or on several."""

import json
import os
import signal
import socket
from collections import Counter

import pytest

import hpo
from hpo.errors import HpoError
from hpo.storage.database import Database
from hpo.study.runner import wait_for_study
from tests.service.harness import (
    GRID_POINTS,
    assert_grid_complete,
    assert_study_consistent,
    list_session_pids,
    lower_budget,
    wait_for_workers,
)
from tests.support import wait_until


@pytest.mark.slow
def test_sixteen_commands_started_together_on_an_empty_database(harness):
    (harness.trace_directory / "copies").write_text("16")
    harness.block_workers(after=1)
    command = ("run", "study.toml", "--trials", 300, "--workers", 1)
    copies = harness.start_command(*command)
    harness.wait_for_blocked_workers(16)
    harness.unblock_workers()
    harness.wait_for_exit(copies)
    study, scored = hpo.load_study("birds", storage=harness.storage), harness.read_scored_models()
    assert_study_consistent(study, 300)
    # Each has a seed of its own. Two may still step from one best point to the same neighbor.
    assert len({model for _, model in scored}) > 0.9 * len(scored)
    (harness.trace_directory / "copies").unlink()
    harness.run(*command)
    assert_study_consistent(study, 300)
    assert harness.read_scored_models() == scored


def test_a_grid_gets_each_point_once_across_budgets_and_resumes(harness):
    study = harness.create_grid_study(trials=37)
    harness.run("run", "study.toml", "--workers", 6)
    assert_study_consistent(study, 37)
    study.set_total(203)
    harness.run("worker", "birds", "--workers", 3)
    assert_study_consistent(study, 203)
    harness.run("run", "birds", "--workers", 8, "--trials", 2 * len(GRID_POINTS))
    assert_grid_complete(study)


def test_a_worker_started_first_waits_and_needs_no_data(harness, tmp_path_factory):
    other_directory = tmp_path_factory.mktemp("other_directory")
    (other_directory / "trace").mkdir()
    worker = harness.start_command("worker", "birds", "--workers", 2, cwd=other_directory)
    assert "Waiting" in worker.stderr.readline()
    harness.run("run", "study.toml", "--workers", 0, "--trials", 60)
    harness.wait_for_exit(worker)
    assert harness.read_scored_models() == []
    assert_study_consistent(hpo.load_study("birds", storage=harness.storage), 60)


@pytest.mark.parametrize("storage", ["postgres"], indirect=True)
def test_a_waiting_worker_does_not_use_up_the_servers_connections(harness, monkeypatch):
    counter, counts = harness.create_study(name="other").stored.database, []
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    read = Database.read

    def count_then_read(database, operation):
        counts.append(read(counter, lambda sql: sql.fetch_value(query)))
        return read(database, operation)

    monkeypatch.setattr(Database, "read", count_then_read)
    with pytest.raises(HpoError, match="no study 'birds'"):
        wait_for_study(lambda: hpo.load_study("birds", storage=harness.storage), 3)
    assert max(counts) <= 3


def test_workers_join_and_leave_and_status_lists_them(harness):
    study = harness.create_study(sampler="racing")
    first = harness.start_command("worker", "birds", "--workers", 1)
    (stopped_pid,) = wait_for_workers(study, 1)
    second = harness.start_command("worker", "birds", "--workers", 2)
    pids = wait_for_workers(study, 3)
    listed = harness.run_json("status", "birds")["workers"]
    assert sorted(worker["pid"] for worker in listed) == pids
    assert all(w["host"] == socket.gethostname() and w["rate"] > 0 for w in listed)
    first.terminate()
    harness.wait_for_exit(first, 143)
    table = harness.run("status", "birds").stdout
    assert "is running" in table and "last heartbeat" in table
    assert [pid for pid in pids if f" {pid} " in table] == [
        pid for pid in pids if pid != stopped_pid
    ]
    total = lower_budget(study)
    harness.wait_for_exit(second)
    assert_study_consistent(study, total)
    assert study.status().workers == []


def test_another_model_version_is_refused(harness):
    study = harness.create_study(20)
    study.stored.update(study.definition.model_copy(update={"model_version": 999}), None)
    assert "model version 999" in harness.run_failing("worker", "birds")
    assert "model version 999" in harness.run_failing("run", "study.toml")
    assert study.trials() == []


def test_queued_trials_are_evaluated_exactly_once(harness):
    study = harness.create_study()
    queue = [{"k": k, "soft_zero": 0.123, "kernel": "uniform"} for k in range(3, 33)]
    optuna_study = harness.load_optuna_study()
    for point in queue[:20]:
        optuna_study.enqueue_trial(point)
    launcher = harness.start_command("worker", "birds", "--workers", 4)
    wait_for_workers(study, 4)
    for point in queue[20:]:
        optuna_study.enqueue_trial(point)
    total = lower_budget(study)
    harness.wait_for_exit(launcher)
    scored = [json.loads(model) for _, model in harness.read_scored_models()]
    counts = Counter(model["k"] for model in scored if model["soft_zero"] == 0.123)
    assert counts == dict.fromkeys(range(3, 33), 1)
    assert_study_consistent(study, total)


def test_a_queued_trial_with_invalid_params_fails_alone(harness):
    harness.create_study(10)
    for point in ({"depth": 3}, {"k": "many"}, {"k": -1}, {"metric": "cosine"}, {"k": [1]}):
        harness.load_optuna_study().enqueue_trial(point)
    harness.run("worker", "birds", "--workers", 1)
    states = Counter(
        (t.state.name, "error" in t.user_attrs) for t in harness.load_optuna_study().trials
    )
    assert states == {("COMPLETE", False): 10, ("FAIL", True): 5}


def test_a_deleted_study_stops_its_workers_and_they_do_not_write_to_its_successor(harness):
    study = harness.create_study()
    harness.block_workers(after=5)
    launcher = harness.start_command("worker", "birds", "--workers", 2)
    harness.wait_for_blocked_workers(2)
    # The launcher is paused, so it is the workers that find the successor under their study's name.
    study.stored.write(lambda _: os.kill(launcher.pid, signal.SIGSTOP))
    study.delete()
    successor = harness.create_study()
    harness.unblock_workers()
    wait_until(lambda: list_session_pids(launcher) == [launcher.pid])
    os.kill(launcher.pid, signal.SIGCONT)
    assert "'birds' was deleted" in harness.wait_for_exit(launcher, 1).stderr
    assert successor.trials() == []
