"""A database that restarts, drops connections, is locked, or stays unavailable."""

import os
import signal
import sqlite3
import threading
import time
from contextlib import closing, contextmanager

import psutil
import psycopg
import pytest

import hpo
from hpo.storage.database import Database, set_deadline
from hpo.storage.driver import StorageConnectionError
from hpo.storage.url import StorageURL
from tests.service.harness import (
    assert_study_consistent,
    list_session_pids,
    lower_budget,
    wait_for_more_trials,
    wait_for_workers,
)
from tests.storage.proxy import COMMIT, FaultInjectionProxy
from tests.support import find_free_port, wait_until

on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("storage", ["postgres"], indirect=True)


@pytest.fixture
def outage(request, storage):
    @contextmanager
    def simulate_outage(mode="fast"):
        if storage.startswith("sqlite"):
            with closing(sqlite3.connect(storage.removeprefix("sqlite:///"), timeout=60)) as holder:
                holder.execute("BEGIN EXCLUSIVE")
                yield
            return
        postgres = request.getfixturevalue("postgres")
        postgres.stop_server(mode)
        try:
            yield
        finally:
            postgres.start_server()

    return simulate_outage


@on_postgres
@pytest.mark.slow
def test_postgres_restarts_and_crashes(harness, outage):
    study = harness.create_study()
    launcher = harness.start_command("run", "study.toml", "--workers", 3)
    workers = wait_for_workers(study, 3)
    for mode in ("fast", "immediate"):
        with outage(mode):
            time.sleep(1)
        wait_for_more_trials(study)
    harness.stop_and_verify_trials(launcher, study, workers)


@on_sqlite
@pytest.mark.slow
def test_sqlite_is_locked_for_ten_seconds(harness, outage):
    study = harness.create_study()
    launcher = harness.start_command("run", "study.toml", "--workers", 3)
    workers = wait_for_workers(study, 3)
    with outage():
        time.sleep(10)
    wait_for_more_trials(study)
    harness.stop_and_verify_trials(launcher, study, workers)


@on_postgres
def test_connections_are_lost_at_commit(harness, postgres):
    study, plan = harness.create_study(), []

    def pop_planned_failure(sent):
        if plan and sent.endswith(COMMIT) and b'"param_name"' in sent:
            return plan.pop()

    with closing(FaultInjectionProxy(postgres, harness.storage, pop_planned_failure)) as proxy:
        launcher = harness.start_command(
            "worker", "birds", "--workers", 2, env=harness.env | {"HPO_STORAGE": proxy.url}
        )
        workers = wait_for_workers(study, 2)
        plan += ["response", "request"] * 4
        wait_until(lambda: len(proxy.failures) == 8)
        harness.stop_and_verify_trials(launcher, study, workers)


@pytest.mark.slow
def test_a_lasting_outage_ends_in_a_clear_error(harness, outage):
    study = harness.create_study()
    launcher = harness.start_command(
        "worker", "birds", "--workers", 2, env=harness.env | {"HPO_DB_PATIENCE": "1"}
    )
    wait_for_workers(study, 2)
    with outage():
        output = harness.wait_for_exit(launcher, 1).stderr
    assert "stayed unavailable" in output.splitlines()[-1] and "s3cret" not in output
    assert list_session_pids(launcher) == []
    total = lower_budget(study)
    harness.run("worker", "birds")
    assert_study_consistent(study, total)


@on_postgres
def test_a_worker_waits_for_a_server_that_is_not_up_yet(harness, outage):
    study = harness.create_study(20)
    with outage():
        worker = harness.start_command("worker", "birds")
        assert "Waiting" in worker.stderr.readline()
    harness.wait_for_exit(worker)
    assert_study_consistent(study, 20)


@contextmanager
def suspend_server(postgres):
    """Suspend the server's processes. The kernel still accepts connections for them."""
    server = psutil.Process(
        int((postgres.directory / "data/postmaster.pid").read_text().split()[0])
    )
    server.suspend()
    processes = [server, *server.children()]
    try:
        for process in processes:
            os.kill(process.pid, signal.SIGSTOP)
        yield
    finally:
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)


@on_postgres
def test_a_transaction_on_a_frozen_server_ends_at_its_deadline(storage, postgres):
    database = Database(StorageURL.parse(storage))
    assert database.read(lambda sql: sql.fetch_value("SELECT 1")) == 1
    with (
        suspend_server(postgres),
        set_deadline(time.monotonic()),
        pytest.raises(StorageConnectionError, match="answer"),
    ):
        database.read(lambda sql: sql.fetch_value("SELECT 1"))
    assert database.read(lambda sql: sql.fetch_value("SELECT 1")) == 1


@on_postgres
@pytest.mark.slow
@pytest.mark.parametrize(("options", "database_timeout"), [(["--timeout", 10], "9999"), ([], "1")])
def test_both_timeouts_apply_to_a_suspended_server(harness, postgres, options, database_timeout):
    study, harness.env["HPO_DB_PATIENCE"] = harness.create_study(), database_timeout
    launcher = harness.start_command("worker", "birds", "--workers", 2, *options)
    wait_for_workers(study, 2)
    with suspend_server(postgres):
        assert "stayed unavailable" in harness.wait_for_exit(launcher, 1).stderr
        assert list_session_pids(launcher) == []
    assert_study_consistent(study)


@on_postgres
def test_a_write_is_retried_while_the_server_is_read_only(storage, postgres):
    def set_read_only(value):
        with psycopg.connect(postgres.get_url("postgres"), autocommit=True) as admin:
            name = storage.rpartition("/")[2]
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")

    set_read_only("on")
    database, promotion = (
        Database(StorageURL.parse(storage)),
        threading.Timer(0.5, set_read_only, ["off"]),
    )
    assert database.read(lambda sql: sql.fetch_value("SHOW transaction_read_only")) == "on"
    promotion.start()
    database.write(lambda sql: sql.run("CREATE TABLE written (n INTEGER)"))
    promotion.join()
    assert "written" in database.read(lambda sql: sql.list_tables())


@on_postgres
def test_several_hosts_and_a_socket_directory_reach_the_server(harness, postgres):
    harness.create_study()
    endpoint, directory = (
        f"127.0.0.1:{postgres.port}",
        str(postgres.directory).replace("/", "%2F"),
    )
    for url in (
        harness.storage.replace(endpoint, f"127.0.0.1:{find_free_port()},{endpoint}"),
        harness.storage.replace("127.0.0.1", directory),
        harness.storage.replace(endpoint, "") + f"?host={postgres.directory}&port={postgres.port}",
    ):
        assert hpo.load_study("birds", storage=url).to_optuna().user_attrs["score"] == "mae"


@on_postgres
@pytest.mark.slow
def test_workers_over_the_connection_limit_do_not_stop_the_others(harness):
    study = harness.create_study()
    with psycopg.connect(harness.storage, autocommit=True) as admin:
        admin.execute("CREATE ROLE few LOGIN PASSWORD 's3cret{pw}' CONNECTION LIMIT 3")
        admin.execute("GRANT pg_read_all_data, pg_write_all_data TO few")
    harness.env |= {
        "HPO_STORAGE": harness.storage.replace("//hpo:", "//few:"),
        "HPO_DB_PATIENCE": "1",
    }
    launcher = harness.start_command("worker", "birds", "--workers", 4)
    assert any("The others go on" in line for line in launcher.stderr)
    wait_for_workers(study, 2)
    wait_for_more_trials(study)
    total = lower_budget(study)
    harness.wait_for_exit(launcher)
    assert_study_consistent(study, total)
