"""Shared test infrastructure: the `hpo` command, a temporary Postgres cluster, simulated data."""

import gc
import io
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest.mock import patch

import pytest
import tomli_w

HPO_COMMAND = [sys.executable, "-m", "hpo"]
COMMANDS_WITH_WORKERS = ("run", "worker", "demo")
REPOSITORY_ROOT = Path(__file__).parent.parent
# This space needs two distance caches, where the default needs twenty.
NARROW_SPACE = {"transform": ["none", "log"], "metric": "manhattan", "k": {"low": 3, "high": 80}}


def require_program(path, name):
    """Return `path`. If it is empty, skip the test, or fail in CI, which installs every program."""
    if not path:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"{name} is not installed")
    return path


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout=60):
    """Poll `condition()` for up to `timeout` seconds, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.05)
    return result


def call_main(arguments, directory, env, stdin):
    """Run `hpo` in this process, and restore the global state that its entry point changes."""
    from hpo.cli.main import main

    streams = {
        name: io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
        for name, text in (("stdin", stdin), ("stdout", ""), ("stderr", ""))
    }
    logger, argv = logging.getLogger("hpo"), ["hpo", *map(str, arguments)]
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(logger.setLevel, logger.level)
        stack.enter_context(patch.object(logger, "handlers", []))
        stack.enter_context(patch.multiple(sys, argv=argv, **streams))
        stack.enter_context(patch.dict(os.environ, env, clear=True))
        stack.enter_context(chdir(directory))
        exit_info = stack.enter_context(pytest.raises(SystemExit))
        main()
    stdout, stderr = (streams[name].detach().getvalue().decode() for name in ("stdout", "stderr"))
    return subprocess.CompletedProcess(argv, exit_info.value.code or 0, stdout, stderr)


class Project:
    """A user's working directory, in which `hpo` runs as a subprocess.

    With `is_in_process`, `run` saves the start-up time of a command that starts no workers.
    """

    def __init__(self, directory, storage=None, *, is_in_process=False):
        self.is_in_process = is_in_process
        self.directory = directory
        self.storage = storage or f"sqlite:///{directory}/storage/studies.db"
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("HPO_")}
        if storage:
            self.env["HPO_STORAGE"] = storage
        self.command = HPO_COMMAND
        self.processes = []

    def simulate_checklists(self, species=30, train=1200, test=100, seed=0):
        """Write the files of a simulated competition, and return its data."""
        from hpo.data.simulated.checklists import simulate_competition, write_competition

        competition = simulate_competition(seed, species, train, test)
        write_competition(competition, self.directory)
        return competition

    def write_study_file(self, file="study.toml", **sections):
        """Write a study file, by default named "birds" and for the simulated checklists."""
        data = {"train": "training_set.csv", "test": "test_set.csv"}
        settings = {"name": "birds", "data": data, "space": NARROW_SPACE} | sections
        (self.directory / file).write_text(tomli_w.dumps(settings))
        return file

    def start_command(self, *arguments, **popen_options):
        defaults = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.directory,
            "env": self.env,
            "text": True,
            "start_new_session": True,
        }
        command = [*self.command, *map(str, arguments)]
        process = subprocess.Popen(command, **defaults | popen_options)
        self.processes.append(process)
        return process

    def run(self, *arguments, status=0, stdin=""):
        starts_workers = status == 0 and not set(arguments[:1]).isdisjoint(COMMANDS_WITH_WORKERS)
        if starts_workers or not self.is_in_process:
            return self.wait_for_exit(self.start_command(*arguments), status, stdin)
        result = call_main(arguments, self.directory, self.env, stdin)
        assert result.returncode == status, result.stderr
        return result

    def run_study(self, file, trials=None):
        """Run a study file in this process, for a test of the commands that follow `hpo run`."""
        import hpo

        cache = self.directory / "storage/cache"
        cache.parent.mkdir(exist_ok=True)
        study = hpo.open_study_file(
            self.directory / file, trials=trials, storage=self.storage, cache=cache
        )
        study.run(workers=1)

    def wait_for_exit(self, process, status=0, stdin=""):
        """Wait for `process`, which must exit with `status` and print no traceback."""
        stdout, stderr = process.communicate(stdin, timeout=240)
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run_json(self, *arguments):
        """Run a command with --json, and return its parsed output."""
        return json.loads(self.run(*arguments, "--json").stdout)

    def run_failing(self, *arguments):
        """Run a command that must exit with status 1, and return its error message."""
        return self.run(*arguments, status=1).stderr.splitlines()[-1]

    def load_optuna_study(self, name="birds"):
        """Load the study with unmodified Optuna."""
        import optuna

        url = self.storage.replace("postgresql://", "postgresql+psycopg://")
        return optuna.load_study(study_name=name, storage=url)

    def close(self):
        """Kill the process group of each command that is still running."""
        for process in self.processes:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


class PostgresCluster:
    """A temporary Postgres cluster on the loopback interface, with password authentication."""

    PASSWORD = "s3cret{pw}"

    def __init__(self, fsync=False):
        self.fsync = fsync  # without it, a commit survives a server crash but not a machine crash
        debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = debian_paths[-1] if debian_paths else shutil.which("initdb")
        self.bin_directory = Path(require_program(initdb, "Postgres")).parent
        self.directory = Path(tempfile.mkdtemp())
        self.port = find_free_port()
        self.database_count = 0
        self.user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root
        (self.directory / "password").write_text(self.PASSWORD)
        if self.user:
            shutil.chown(self.directory, self.user)
        self._run_program(
            "initdb", "-U", "hpo", "-A", "scram-sha-256", "--pwfile=password", "-N", "-EUTF8"
        )
        self.start_server()

    def start_server(self):
        options = f"-p {self.port} -k {self.directory} -h 127.0.0.1 -c fsync={self.fsync}"
        self._run_program("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop_server(self, mode="fast"):
        self._run_program("pg_ctl", "stop", "-w", "-m", mode)

    def get_url(self, database):
        return f"postgresql://hpo:s3cret%7Bpw%7D@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Create an empty database, and return its URL."""
        import psycopg

        self.database_count += 1
        name = f"db{self.database_count}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)

    def remove_cluster(self):
        if (self.directory / "data/postmaster.pid").exists():
            self.stop_server("immediate")
        shutil.rmtree(self.directory)

    def _run_program(self, program, *arguments):
        command = [self.bin_directory / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.directory, user=self.user, check=True, stdout=subprocess.DEVNULL
        )
