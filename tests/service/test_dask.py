import os
import subprocess
import sys
import time

import pytest
from optuna.samplers import RandomSampler

import hpo
from tests.samplers.factories import create_regression_study
from tests.service.harness import (
    SPACE,
    assert_study_consistent,
    lower_budget,
    wait_for_more_trials,
    wait_for_workers,
)
from tests.support import find_free_port, wait_until

on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)


class DaskCluster:
    """A scheduler and workers on loopback, each a process."""

    def __init__(self, directory):
        self.directory, port, self.processes = directory, find_free_port(), []
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start_process("scheduler", "--port", port)

    def add_worker(self, threads):
        return self._start_process("worker", self.address, "--no-nanny", "--nthreads", threads)

    def _start_process(self, *arguments):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, arguments), *local]
        env = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.directory)}
        log = self.directory / f"{len(self.processes)}.log"
        with log.open("w") as file:
            self.processes.append(
                subprocess.Popen(command, cwd=self.directory, env=env, stderr=file)
            )
        wait_until(lambda: "Scheduler at" in log.read_text() or "Registered to" in log.read_text())
        return self.processes[-1]


@pytest.fixture
def cluster(tmp_path_factory):
    instance = DaskCluster(tmp_path_factory.mktemp("cluster"))
    yield instance
    for process in instance.processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("storage", ["postgres"], indirect=True)
@pytest.mark.slow
def test_a_study_runs_on_a_cluster_that_loses_a_machine(harness, cluster):
    study, machines = harness.create_study(), [cluster.add_worker(2), cluster.add_worker(2)]
    launcher = harness.start_command(
        "run", "study.toml", "--dask", cluster.address, "-o", "submission.csv"
    )
    assert set(wait_for_workers(study, 4)) == {machine.pid for machine in machines}
    machines[0].kill()
    total = lower_budget(study, 200)
    assert "Wrote submission.csv" in harness.wait_for_exit(launcher).stdout
    assert_study_consistent(study, total)
    assert not any("s3cret" in log.read_text() for log in cluster.directory.glob("*.log"))


@on_sqlite
@pytest.mark.slow
def test_work_on_a_cluster_of_one_thread_ends_with_its_launcher(harness, cluster):
    study, machine = harness.create_study(), cluster.add_worker(1)
    for stop, status in ((subprocess.Popen.terminate, 143), (subprocess.Popen.kill, -9)):
        launcher = harness.start_command("run", "birds", "--dask", cluster.address)
        assert wait_for_workers(study, 1) == [machine.pid]
        stop(launcher)
        harness.wait_for_exit(launcher, status)
        wait_until(lambda: not study.status().workers)
    launcher = harness.start_command("run", "birds", "--dask", cluster.address)
    wait_for_more_trials(study)
    cluster.scheduler.kill()
    assert "Dask" in harness.wait_for_exit(launcher, 1).stderr.splitlines()[-1]
    assert_study_consistent(study)


@on_sqlite
@pytest.mark.slow
def test_an_empty_cluster_is_waited_for_and_late_machines_get_work(harness, cluster):
    study = harness.create_study()
    launcher = harness.start_command("run", "birds", "--dask", cluster.address)
    assert any("no workers yet" in line for line in launcher.stderr)
    time.sleep(11)
    first = cluster.add_worker(1)
    assert wait_for_workers(study, 1) == [first.pid]
    second = cluster.add_worker(2)
    assert wait_for_workers(study, 3) == sorted([first.pid, second.pid, second.pid])
    total = lower_budget(study, 200)
    harness.wait_for_exit(launcher)
    assert_study_consistent(study, total)


@on_sqlite
@pytest.mark.parametrize("address", ["nonsense://127.0.0.1:x", "127.0.0.1:{port}"])
@pytest.mark.slow
def test_a_bad_address_is_a_clear_error(harness, address):
    harness.create_study()
    address = address.format(port=find_free_port())
    assert "No Dask scheduler" in harness.run_failing("run", "birds", "--dask", address)


@on_sqlite
@pytest.mark.slow
def test_custom_code_runs_on_a_cluster_and_other_code_is_refused(harness, cluster):
    cluster.add_worker(2)
    source = (
        "def count_hits(y_true, y_pred):\n"
        "    return sum(row[0] in hidden for hidden, row in zip(y_true, y_pred))\n"
    )
    (harness.directory / "my_scores.py").write_text(source)
    validation = {"score": "my_scores:count_hits", "direction": "maximize"}
    sections = {
        "validation": validation,
        "search": {"sampler": "tpe", "trials": 30},
        "space": SPACE,
    }
    command = "run", harness.write_study_file(**sections), "--dask", cluster.address
    harness.run(*command)
    assert_study_consistent(hpo.load_study("birds", storage=harness.storage), 30)

    # The cluster keeps the module that it has imported.
    (harness.directory / "my_scores.py").write_text(source.replace("row[0]", "row[-1]"))
    assert "differs from the code" in harness.run_failing(*command, "--name", "edited")

    study = create_regression_study(
        harness.directory, RandomSampler(0), lambda y_true, y_pred: y_pred.max()
    )
    assert study.run(9, dask=cluster.address).status().trials == 9
