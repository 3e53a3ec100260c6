"""Studies behind a pooler, in a daemon, and without write permission."""

import multiprocessing
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import hpo
from hpo.workers import job
from hpo.workers.worker import load_objective
from tests.service.harness import assert_study_consistent
from tests.support import find_free_port, require_program, wait_until

on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)


@pytest.fixture
def pgbouncer_url(postgres, storage):
    """The database's URL through PgBouncer, which gives each transaction another connection."""
    program = require_program(
        shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer"), "PgBouncer"
    )
    port, directory = find_free_port(), postgres.directory
    (directory / "users").write_text(f'"hpo" "{postgres.PASSWORD}"\n')
    (directory / "pool.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
        "server_reset_query_always = 1\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-q", "pool.ini"], cwd=directory, user=postgres.user) as pooler:
        try:
            wait_until(is_listening)
            yield storage.replace(f":{postgres.port}/", f":{port}/")
        finally:
            pooler.kill()


@pytest.mark.parametrize("storage", ["postgres"], indirect=True)
def test_a_study_and_optuna_work_behind_pgbouncer(harness, pgbouncer_url, monkeypatch):
    monkeypatch.chdir(harness.directory)
    harness.storage = pgbouncer_url
    study = harness.create_study(20).run(workers=2)
    optuna_study = study.to_optuna()
    for number in range(12):  # psycopg would prepare a statement on its sixth use
        optuna_study.set_user_attr("number", number)
        assert optuna_study.best_value == study.trial().value
    assert_study_consistent(study, 20)


@on_sqlite
@pytest.mark.parametrize("workers", [1, 2])
def test_a_daemon_process_can_run_a_study(harness, monkeypatch, workers):
    monkeypatch.chdir(harness.directory)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    study, pids = harness.create_study(), set()

    def record_worker_pids(_):
        pids.update(worker.pid for worker in study.status().workers if worker.trials)
        if len(pids) == workers:
            study.set_total(1)

    study.run(workers=workers, on_progress=record_worker_pids)
    assert (pids == {os.getpid()}) == (workers == 1)
    assert_study_consistent(study)


@on_sqlite
def test_ctrl_c_in_a_long_trial_of_the_callers_process_keeps_the_batch(harness, monkeypatch):
    monkeypatch.chdir(harness.directory)
    study, scored, resume_event = harness.create_study(), [], threading.Event()

    def load_stalling_objective(*arguments):
        objective = load_objective(*arguments)
        evaluate = objective.evaluate

        def evaluate_or_stall(*batch):
            if len(scored) == 8:
                os.kill(os.getpid(), signal.SIGINT)
                resume_event.wait()
            scored.append(batch)
            return evaluate(*batch)

        objective.evaluate = evaluate_or_stall
        return objective

    monkeypatch.setattr(job, "load_objective", load_stalling_objective)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    with pytest.raises(KeyboardInterrupt):
        study.run(workers=1)
    signal.signal(signal.SIGINT, handler)
    assert study.status().workers == []
    resume_event.set()
    wait_until(lambda: not any(thread.name == "hpo worker" for thread in threading.enumerate()))
    assert_study_consistent(study, 8)


@contextmanager
def make_read_only_copy(files):
    """Yield a read-only directory with copies of `files`. Root switches to nobody meanwhile."""
    with tempfile.TemporaryDirectory() as directory:
        for file in files:
            Path(shutil.copy(file, directory)).chmod(0o444)
        Path(directory).chmod(0o555)
        is_root = os.geteuid() == 0
        if is_root:
            os.setresuid(65534, 65534, 0)
        try:
            yield Path(directory)
        finally:
            if is_root:
                os.setresuid(0, 0, 0)


@on_sqlite
@pytest.mark.parametrize("file_count", [1, 2, 3], ids=["closed", "with its log", "in use"])
def test_a_database_in_a_read_only_directory_is_readable(harness, monkeypatch, file_count):
    monkeypatch.chdir(harness.directory)
    study = harness.create_study(5).run(workers=1)
    expected, values = study.trials(), study.to_optuna().best_value
    database = study.stored.database
    if file_count == 1:
        with closing(sqlite3.connect(database.url.file)) as connection:
            connection.execute("PRAGMA wal_checkpoint")
    with make_read_only_copy(database.url.files[:file_count]) as directory:
        copy = hpo.load_study("birds", storage=directory / "studies.db")
        assert copy.trials() == expected and copy.status().finished
        assert copy.to_optuna().best_value == values
        with pytest.raises(hpo.HpoError, match="read but not written"):
            copy.delete()
        assert len(list(directory.iterdir())) == file_count


@on_sqlite
def test_windows_gets_a_message(harness, monkeypatch):
    study = harness.create_study()
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(hpo.HpoError, match="Use Linux, or WSL"):
        study.run()


@pytest.mark.parametrize("before", [["status"], ["studies"], ["run", "study.toml", "--name"], []])
def test_a_url_in_the_wrong_argument_is_not_printed(project, before):
    output = project.run(*before, "postgresql://me:hunter 2@127.0.0.1:1/hpo", status=1)
    assert "--storage" in output.stderr and "hunter" not in output.stdout + output.stderr
