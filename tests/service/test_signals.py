"""Processes that are killed, interrupted or paused."""

import os
import signal
import time

import psutil
import pytest

from hpo.workers.trial_buffer import BATCH_SECONDS
from tests.service.harness import (
    assert_grid_complete,
    assert_study_consistent,
    list_session_pids,
    list_stored_models,
    lower_budget,
    wait_for_more_trials,
    wait_for_workers,
)
from tests.support import wait_until

on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)


def suspend_process(study, pid):
    """Suspend the process `pid` while the test holds the study's lock, so that it cannot."""

    def send_sigstop(_):
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)

    study.stored.write(send_sigstop)


def test_a_killed_worker_is_replaced_and_loses_only_its_batch(harness):
    study = harness.create_study()
    harness.block_workers(after=300)
    launcher = harness.start_command("run", "study.toml", "--workers", 2)
    killed_pid, _ = harness.wait_for_blocked_workers(2)
    os.kill(killed_pid, signal.SIGKILL)
    harness.unblock_workers()
    wait_until(lambda: killed_pid not in wait_for_workers(study, 2))
    total = lower_budget(study, 300)
    harness.wait_for_exit(launcher)
    assert_study_consistent(study, total)
    assert list_session_pids(launcher) == []
    stored = set(list_stored_models(study))
    kept = [model in stored for pid, model in harness.read_scored_models() if pid == killed_pid]
    # A traced trial takes 4 ms or more, so a second's work is at most 250 of them.
    assert len(kept) == 300 and all(kept[:-250])
    assert kept == sorted(kept, reverse=True)


def test_a_killed_launcher_leaves_no_orphan_and_loses_nothing(harness):
    study = harness.create_study(100)
    harness.block_workers(after=7)
    launcher = harness.start_command("run", "study.toml", "--workers", 2)
    harness.wait_for_blocked_workers(2)
    launcher.kill()
    wait_until(lambda: not list_session_pids(launcher))
    assert_study_consistent(study, 14)
    harness.unblock_workers()
    harness.run("run", "study.toml", "--workers", 2)
    assert_study_consistent(study, 100)


@pytest.mark.slow
def test_a_grid_gets_each_point_once_whatever_is_killed(harness):
    study = harness.create_grid_study()
    harness.block_workers(after=11)
    launcher = harness.start_command("run", "study.toml", "--workers", 2)
    first = harness.wait_for_blocked_workers(2)
    os.kill(first[0], signal.SIGKILL)
    wait_until(lambda: harness.wait_for_blocked_workers(2) != first)
    os.killpg(launcher.pid, signal.SIGKILL)
    harness.unblock_workers()
    assert not study.status().finished
    harness.run("run", "study.toml", "--workers", 3)
    assert_grid_complete(study)


@on_sqlite
def test_a_slow_grid_is_written_between_the_batches_of_a_unit(harness):
    study = harness.create_grid_study()
    harness.block_workers(after=1)
    harness.start_command("worker", "birds", "--workers", 1)
    harness.wait_for_blocked_workers(1)
    time.sleep(BATCH_SECONDS)
    harness.block_workers(after=2)
    assert wait_until(lambda: study.status().trials == 10)


@on_sqlite
def test_workers_that_keep_dying_stop_the_run_with_the_cause(harness):
    study = harness.create_study()
    (harness.trace_directory / "crash").touch()
    message = harness.run_failing("run", "study.toml", "--workers", 2)
    assert "Workers keep dying" in message and "SIGKILL" in message
    assert study.trials() == []


@on_sqlite
def test_workers_that_die_after_doing_work_are_always_replaced(harness):
    study = harness.create_study()
    launcher = harness.start_command("worker", "birds", "--workers", 1)
    killed = []
    for _ in range(7):
        killed.append(wait_until(lambda: set(wait_for_workers(study, 1)) - set(killed)).pop())
        os.kill(killed[-1], signal.SIGKILL)
    total = lower_budget(study)
    harness.wait_for_exit(launcher)
    assert_study_consistent(study, total)


@pytest.mark.parametrize(
    ("send", "signal_number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)],
    ids=["term", "ctrl-c"],
)
def test_a_stop_writes_the_batch_and_the_same_command_resumes(harness, send, signal_number):
    study, command = harness.create_study(80, "racing"), ("run", "study.toml", "--workers", 2)
    harness.block_workers(after=9)
    launcher = harness.start_command(*command)
    harness.wait_for_blocked_workers(2)
    send(launcher.pid, signal_number)
    assert "the same command resumes" in harness.wait_for_exit(launcher, 128 + signal_number).stderr
    assert list_session_pids(launcher) == [] and study.status().workers == []
    kept = study.trials()
    assert sorted(list_stored_models(study)) == sorted(
        model for _, model in harness.read_scored_models()
    )
    harness.unblock_workers()
    harness.run(*command)
    assert_study_consistent(study, 80)
    assert study.trials()[:18] == kept


@pytest.mark.slow
def test_a_paused_worker_loses_its_claims_and_later_continues(harness):
    study = harness.create_grid_study(trials=470)
    harness.block_workers(after=3)
    slow = harness.start_command("worker", "birds", "--workers", 1)
    (paused,) = harness.wait_for_blocked_workers(1)
    suspend_process(study, paused)
    suspend_process(study, slow.pid)
    harness.unblock_workers()
    harness.run("worker", "birds", "--workers", 2)  # it needs some of the paused worker's points
    assert_study_consistent(study, 470)
    study.set_total(1000)
    os.killpg(slow.pid, signal.SIGCONT)
    harness.wait_for_exit(slow)
    assert_grid_complete(study)
    assert harness.read_scored_models()[-1][0] == paused


def test_a_paused_worker_loses_nothing_even_if_told_to_stop(harness):
    study = harness.create_study()
    launcher = harness.start_command("worker", "birds", "--workers", 2)
    workers = wait_for_workers(study, 2)
    suspend_process(study, workers[0])
    wait_for_more_trials(study)
    os.kill(workers[0], signal.SIGCONT)
    harness.block_workers()
    harness.wait_for_blocked_workers(2)
    suspend_process(study, workers[1])
    harness.stop_and_verify_trials(launcher, study, workers)
