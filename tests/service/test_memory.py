"""The number of workers is limited by the available memory, including in a container."""

import numpy as np
import pytest

import hpo
from hpo import machine
from hpo.workers.memory import limit_worker_count
from tests.service.harness import assert_study_consistent

pytestmark = pytest.mark.parametrize("storage", ["sqlite"], indirect=True)
MB = 1_000_000


def set_available_memory(monkeypatch, get_available_bytes):
    monkeypatch.setattr(
        machine,
        "get_memory_limits",
        lambda: machine.MemoryLimits(10**12, int(get_available_bytes())),
    )


@pytest.mark.parametrize(
    ("line", "directory", "files", "prefix"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current"), ""),
        ("0::/", ".", ("memory.max", "memory.current"), ""),
        (
            "4:memory:/docker/a",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes"),
            "total_",
        ),
    ],
    ids=["a Slurm job", "a container", "a container with cgroup v1"],
)
def test_a_cgroup_limit_applies(storage, tmp_path, monkeypatch, line, directory, files, prefix):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / directory).mkdir(exist_ok=True)
    for name, byte_count in zip(files, (90 * MB, 70 * MB), strict=True):
        (tmp_path / directory / name).write_text(f"{byte_count}\n")
    (tmp_path / directory / "memory.stat").write_text(f"anon 5\n{prefix}inactive_file {30 * MB}\n")
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    assert machine.get_memory_limits() == (90 * MB, 50 * MB)


def test_the_worker_limit_falls_with_data_size_and_memory(harness, monkeypatch):
    study, counts = harness.create_study().stored, []
    set_available_memory(monkeypatch, lambda: 2000 * MB)
    assert limit_worker_count(study, 4, forked=True) == 4
    for megabytes in (1, 60):
        study.save_arrays("train", {"values": np.zeros(megabytes * MB, np.uint8)})
        counts += [limit_worker_count(study, 64, forked=forked) for forked in (True, False)]
    assert 64 > counts[0] > counts[2] > counts[3] >= 1 and counts[0] > counts[1]
    set_available_memory(monkeypatch, lambda: 100 * MB)
    with pytest.raises(hpo.HpoError, match=r"One worker needs about .* 0\.1 GB are free"):
        hpo.load_study("birds", storage=harness.storage).run(workers=4)


def test_a_run_stops_workers_under_memory_pressure(harness, monkeypatch):
    monkeypatch.chdir(harness.directory)
    study, counts = harness.create_study(), []
    set_available_memory(monkeypatch, lambda: 0 if 2 in counts else 8000 * MB)

    def record_worker_count(progress):
        counts.append(len(study.status().workers))
        if 2 in counts and counts[-1] == 1:
            study.set_total(1)

    study.run(workers=2, on_progress=record_worker_count, timeout=100)
    assert 1 in counts[counts.index(2) :]
    assert_study_consistent(study)
