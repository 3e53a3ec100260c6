import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from hpo.storage.cache import CacheDirectory

VALUES = np.arange(10_000, dtype=np.int64)  # a file of 84 kB
SCRIPT = """
import os, pathlib, sys, time, numpy
from hpo.storage.cache import CacheDirectory
def build():
    print("built")
    time.sleep(0.5)
    return dict(values=numpy.arange(10_000))
{}
assert CacheDirectory(sys.argv[1]).get_or_build(dict(n=0), build)["values"].sum() == 49_995_000
"""


def is_cache_miss(cache, n=0):
    """Fetch entry `n`, check its values, and return whether it had to be built."""
    calls = []
    arrays = cache.get_or_build({"n": n}, lambda: calls.append(n) or {"values": VALUES + n})
    assert np.array_equal(arrays["values"], VALUES + n)
    return bool(calls)


def start_builder(directory, setup_code=""):
    command = [sys.executable, "-c", SCRIPT.format(setup_code), directory]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def overwrite_byte(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff")


DAMAGE = {
    "emptied": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, 40_000),
    "header": lambda path: overwrite_byte(path, 3),
    "value": lambda path: overwrite_byte(path, 50_001),
}


@pytest.mark.parametrize("in_use", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_rebuilt(tmp_path, damage, in_use):
    assert is_cache_miss(CacheDirectory(tmp_path))
    cache = CacheDirectory(tmp_path)
    (file,) = cache.list_files()
    os.utime(file.path, (0, 0))  # file timestamps have a coarse resolution
    assert not is_cache_miss(cache)
    DAMAGE[damage](file.path)
    assert is_cache_miss(cache if in_use else CacheDirectory(tmp_path))
    assert not is_cache_miss(CacheDirectory(tmp_path))


def test_a_file_under_another_keys_name_is_rebuilt(tmp_path):
    cache = CacheDirectory(tmp_path)
    assert is_cache_miss(cache, 0) and is_cache_miss(cache, 1)
    paths = {file.key["n"]: file.path for file in cache.list_files()}
    paths[0].replace(paths[1])
    assert is_cache_miss(CacheDirectory(tmp_path), 1)


def test_the_partial_file_of_a_killed_writer_is_replaced(tmp_path):
    writer = start_builder(tmp_path, "pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)")
    writer.communicate()
    cache = CacheDirectory(tmp_path)
    assert writer.returncode == -signal.SIGKILL
    assert [file.path.suffix for file in cache.list_files()] == [".part"]
    assert is_cache_miss(cache)
    assert [file.path.suffix for file in cache.list_files()] == [".knn"]


def test_one_of_several_processes_builds(tmp_path):
    processes = [start_builder(tmp_path) for _ in range(4)]
    assert "".join(process.communicate()[0] for process in processes) == "built\n"
    assert [process.returncode for process in processes] == [0] * 4


def test_find_waits_for_another_process_up_to_its_timeout(tmp_path):
    cache = CacheDirectory(tmp_path)
    assert cache.find({"n": 0}, timeout=60) is None  # nobody is building
    with start_builder(tmp_path, "sys.stdout.reconfigure(line_buffering=True)") as builder:
        assert builder.stdout.readline() == "built\n"
        builder.send_signal(signal.SIGSTOP)
        arrays = cache.find({"n": 0}, pytest.fail, timeout=0.05)
        builder.send_signal(signal.SIGCONT)
        assert arrays is None
        assert np.array_equal(cache.find({"n": 0}, timeout=60)["values"], VALUES)


def test_the_size_limit_evicts_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("HPO_CACHE_GB", "0.0002")
    assert is_cache_miss(CacheDirectory(tmp_path), 0) and is_cache_miss(CacheDirectory(tmp_path), 1)
    assert not is_cache_miss(CacheDirectory(tmp_path), 0)
    assert is_cache_miss(CacheDirectory(tmp_path), 2)
    assert sorted(file.key["n"] for file in CacheDirectory(tmp_path).list_files()) == [0, 2]


def test_an_entry_above_the_size_limit_stays_in_memory(tmp_path, monkeypatch):
    assert is_cache_miss(CacheDirectory(tmp_path), 1)
    monkeypatch.setenv("HPO_CACHE_GB", "0.00001")
    cache = CacheDirectory(tmp_path)
    assert is_cache_miss(cache) and not is_cache_miss(cache)
    assert cache.list_files() == []


@pytest.mark.in_process
def test_the_command_lists_and_clears_only_cache_files(project):
    directory = project.directory / "storage/cache"
    cache = CacheDirectory(directory)
    assert is_cache_miss(cache)
    (directory / "notes.knn").write_text("mine")
    (listed,) = project.run_json("cache")["files"]
    assert listed["bytes"] == (directory / listed["file"]).stat().st_size
    assert listed["file"] in project.run("cache").stdout
    assert "0 files" in project.run("cache", "--clear").stdout
    assert [path.name for path in directory.iterdir()] == ["notes.knn"]
    assert not is_cache_miss(cache)
