import resource
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.service.harness import SPACE, assert_study_consistent, lower_budget
from tests.support import HPO_COMMAND


class SmallDisk:
    """A small tmpfs. Without permission to mount one, a file size limit simulates it."""

    def __init__(self):
        self.directory, self.popen_options = Path(tempfile.mkdtemp()), {}
        mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", self.directory]
        self.mounted = subprocess.run(mount, capture_output=True).returncode == 0

    def fill_disk(self, free_bytes):
        if self.mounted:
            (self.directory / "filler").write_bytes(
                bytes(shutil.disk_usage(self.directory).free - free_bytes)
            )
        else:
            limit = (resource.RLIMIT_FSIZE, (free_bytes, free_bytes))
            self.popen_options = {"preexec_fn": lambda: resource.setrlimit(*limit)}

    def remove_filler(self):
        with suppress(FileNotFoundError):
            (self.directory / "filler").unlink()

    def remove_disk(self):
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.directory], check=True)
        shutil.rmtree(self.directory)


@pytest.fixture
def disk():
    instance = SmallDisk()
    yield instance
    instance.remove_disk()


@pytest.fixture(params=["sqlite", "postgres"])
def storage(request, disk):
    """A database on the small disk."""
    if request.param == "sqlite":
        yield f"sqlite:///{disk.directory}/studies.db"
        return
    if not disk.mounted:
        pytest.skip("filling the disk of Postgres needs the right to mount")
    postgres, space = request.getfixturevalue("postgres"), disk.directory / "space"
    space.mkdir()
    shutil.chown(space, postgres.user)
    with psycopg.connect(postgres.get_url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE TABLESPACE small LOCATION '{space}'")
        connection.execute("CREATE DATABASE small TABLESPACE small")
        yield postgres.get_url("small")
        connection.execute("DROP DATABASE small WITH (FORCE)")
        connection.execute("DROP TABLESPACE small")


def test_a_full_database_disk_is_reported_and_the_study_resumes(harness, disk):
    harness.command = HPO_COMMAND
    study = harness.create_study(20)
    harness.run("worker", "birds")
    before = study.trials()
    study.set_total(1_000_000)
    disk.fill_disk(free_bytes=1_000_000)
    output = harness.wait_for_exit(
        harness.start_command("worker", "birds", "--workers", 2, **disk.popen_options), 1
    ).stderr
    assert "disk is full" in output.splitlines()[-1]
    disk.remove_filler()
    total = lower_budget(study)
    harness.run("worker", "birds")
    assert_study_consistent(study, total)
    assert study.trials()[:20] == before


def test_a_full_cache_disk_is_reported_and_the_study_resumes(project, disk):
    project.simulate_checklists()
    project.write_study_file(search={"trials": 10}, space=SPACE)
    project.run("run", "study.toml", "--cache", "other-cache")  # compiles, which also writes files
    command = ("run", "birds", "--trials", 20, "--cache", disk.directory / "cache")
    disk.fill_disk(free_bytes=500_000)
    output = project.wait_for_exit(project.start_command(*command, **disk.popen_options), 1).stderr
    assert "Cannot write the distance cache" in output.splitlines()[-1]
    assert not list(disk.directory.glob("cache/*.part"))
    disk.remove_filler()
    project.run(*command)
    assert project.run_json("status", "birds")["trials"] == 20
