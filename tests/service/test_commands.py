"""The commands on each backend, with special characters in names and paths."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from urllib.parse import quote

import psutil
import pytest

import hpo
from tests.service.harness import (
    SPACE,
    assert_study_consistent,
    list_session_pids,
    lower_budget,
    wait_for_workers,
)
from tests.support import HPO_COMMAND, REPOSITORY_ROOT, wait_until

on_sqlite = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("storage", ["postgres"], indirect=True)


@on_postgres
@pytest.mark.slow
def test_every_command_on_postgres_and_none_shows_the_password(harness, postgres):
    harness.command, name = HPO_COMMAND, "'; --"
    harness.env["HPO_STORAGE"] = harness.storage.replace("postgresql:", "postgres:").replace(
        "%7B", "{"
    )
    for file in harness.directory.glob("*.csv"):
        file.unlink()
    harness.simulate_checklists(species=20, train=1200, test=20)  # enough for an audit
    harness.write_study_file(name=name, space=SPACE)
    commands = {
        ("run", "study.toml", "--trials", 30, "--workers", 0): "0 of 30",
        ("worker", name): "30/30",
        ("run", "study.toml", "--name", "next", "--from", name, "--trials", 40): "30 of the 30",
        ("studies",): name,
        ("status", name): "finished",
        ("best", name): "best trial",
        ("trials", name): "manhattan",
        ("export", name, "-o", "out.csv"): "out.csv",
        ("recommend", name, "test_set.csv"): "test1",
        ("report", name, "-o", "page.html"): "page.html",
        ("stack", name): "stack",
        ("export", name, "--stack", "-o", "out.csv"): "the stack",
        ("demo", "--trials", 2, "--workers", 1): "simulated solution",
        ("delete", name, "--yes"): "Deleted",
    }
    for command, expected in commands.items():
        result = harness.run(*command)
        assert expected in result.stdout + result.stderr, command
        assert "s3cret" not in result.stdout + result.stderr, command
    assert [study["study"] for study in harness.run_json("studies")] == ["demo", "next"]
    dump = subprocess.check_output([postgres.bin_directory / "pg_dump", harness.storage], text=True)
    assert "hpo:uid" in dump and "s3cret" not in dump


@on_postgres
def test_a_refused_login_is_not_waited_for_and_hides_the_password(harness):
    wrong = harness.storage.replace("s3cret", "s3cret-not")
    for url in (wrong, re.sub(r":s3cret.*@", "@", wrong)):
        output = harness.run("worker", "birds", "--storage", url, status=1).stderr
        assert "password" in output and "Waiting" not in output and "s3cret" not in output


@on_postgres
def test_a_typed_password_is_in_no_childs_arguments(harness):
    study, harness.command = harness.create_study(), HPO_COMMAND
    url = harness.env.pop("HPO_STORAGE").replace("s3cret", "s3cre%74")
    launcher = harness.start_command("worker", "birds", "--workers", 2, "--storage", url)
    workers = wait_for_workers(study, 2)
    children = psutil.Process(launcher.pid).children(recursive=True)
    assert {child.pid for child in children} >= set(workers)
    assert not any("s3cre" in " ".join(child.cmdline()) for child in children)
    launcher.kill()
    assert "Traceback" not in launcher.communicate()[1]
    wait_until(lambda: not list_session_pids(launcher))
    assert study.status().workers == []
    assert_study_consistent(study)


@on_postgres
def test_ctrl_c_while_spawned_workers_start_is_quiet(harness):
    harness.create_study()
    launcher = harness.start_command(
        "worker", "birds", "--workers", 2, "--storage", harness.storage
    )

    def is_importing(pid):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            spawned = "-c" in process.cmdline()
            return spawned and any("numpy" in region.path for region in process.memory_maps())

    wait_until(lambda: sum(map(is_importing, list_session_pids(launcher))) == 2)
    os.killpg(launcher.pid, signal.SIGINT)
    assert "Stopped" in harness.wait_for_exit(launcher, 130).stderr


@on_sqlite
@pytest.mark.parametrize(
    "setup_code",
    [
        "threading.Thread(target=time.sleep, args=(999,), daemon=True).start()",
        "another = hpo.load_study('birds')",
    ],
    ids=["a thread, as in a notebook", "a second connection"],
)
def test_a_script_that_is_unsafe_to_fork_spawns_its_workers(harness, setup_code):
    study, script = harness.create_study(), harness.directory / "script.py"
    script.write_text(
        f"import hpo, threading, time\n{setup_code}\nhpo.load_study('birds').run(workers=2)"
    )
    harness.command = [sys.executable, script]
    launcher = harness.start_command()
    worker, _ = wait_for_workers(study, 2)
    assert str(script) not in psutil.Process(worker).cmdline()
    total = lower_budget(study)
    harness.wait_for_exit(launcher)
    assert_study_consistent(study, total)


@on_postgres
def test_the_set_up_script_and_special_characters_in_the_login(harness, postgres):
    name, password = "Bird {0} 100%", "p@ss {w}? 5%/#"
    subprocess.run(
        [
            postgres.bin_directory / "psql",
            harness.storage,
            "-v",
            f"name={name}",
            "-f",
            "storage/postgres.sql",
        ],
        input=f"{password}\n" * 2,
        text=True,
        cwd=REPOSITORY_ROOT,
        check=True,
        start_new_session=True,  # without a terminal, psql reads the password from its input
    )
    login = f"{quote(name)}:{quote(password, safe='')}"
    harness.storage = f"postgres://{login}@127.0.0.1:{postgres.port}/{quote(name)}?sslmode=disable"
    study = harness.create_study(12)
    harness.run("worker", "birds", "--storage", harness.storage)
    assert len(study.to_optuna().trials) == 12


@on_sqlite
def test_special_characters_in_paths(harness):
    directory = harness.directory / "why? {0} 100% #1"
    directory.mkdir()
    options = ("--storage", f"sqlite:///{directory}/a b.db", "--cache", directory / "[cache]")
    harness.run("run", "study.toml", "--trials", 12, "--name", "'; --", *options)
    assert len(hpo.load_study("'; --", storage=directory / "a b.db").to_optuna().trials) == 12
    listed = {file["file"] for file in harness.run_json("cache", *options[2:])["files"]}
    assert listed and listed == {path.name for path in options[3].glob("*.knn")}
    assert not (harness.directory / "why").exists()


def test_a_mistyped_sqlite_path_creates_nothing(project):
    project.simulate_checklists(train=200)
    project.write_study_file(space=SPACE)
    before = sorted(project.directory.rglob("*"))
    for command in (("studies",), ("run", "birds"), ("worker", "birds", "--wait", 0)):
        assert "no database at" in project.run_failing(*command, "--storage", "sqlite:///typo.db")
    assert "no database at" in project.run_failing("status", "birds")
    assert "directory" in project.run_failing(
        "run", "study.toml", "--storage", "sqlite:///typo/a.db"
    )
    assert "not a database" in project.run_failing(
        "run", "study.toml", "--storage", "sqlite:///study.toml"
    )
    assert sorted(project.directory.rglob("*")) == before


def test_export_uses_optunas_best_trial_on_a_tie(harness):
    # With one neighbor the kernel's width cannot matter, so every width ties.
    study = harness.create_study(
        40, space=SPACE | {"k": 1, "soft_zero": [0.3, 1], "kernel": "exponential"}
    )
    output = harness.run("run", "birds", "--workers", 3, "-o", "out.csv", "--json")
    best = harness.load_optuna_study().best_trial
    assert sum(trial.value == best.value for trial in study.trials()) > 1
    assert f"from trial {best.number} of" in output.stderr
    assert json.loads(output.stdout)["trial"] == best.number


@on_sqlite
def test_a_terminal_gets_a_live_bar(harness):
    study, (master_fd, slave_fd), terminal_output = harness.create_study(), pty.openpty(), b""
    env = harness.env | {"TERM": "xterm", "COLUMNS": "120"}
    launcher = harness.start_command("worker", "birds", "--workers", 1, stderr=slave_fd, env=env)
    os.close(slave_fd)
    while not re.search(rb"best mae 0\.\d+, [\d,.]+/s, \S.* left", terminal_output):
        terminal_output += os.read(master_fd, 4096)
    total = lower_budget(study)
    with suppress(OSError):  # reading a pty raises once its other end is closed
        while chunk := os.read(master_fd, 4096):
            terminal_output += chunk
    os.close(master_fd)
    assert launcher.wait() == 0
    assert (
        f"{total:,}/{total:,} trials".encode() in terminal_output
        and "━".encode() in terminal_output
    )
    assert terminal_output.count(b"\n") == 1, "it redraws one line"
    assert terminal_output.rindex(b"\x1b[?25h") > terminal_output.rindex(b"\x1b[?25l"), (
        "the cursor is back"
    )
