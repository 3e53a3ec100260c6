"""Compiled code in fresh processes: on another CPU target, and loaded from the cache."""

import os
import subprocess
import sys

import pytest
from joblib import cpu_count

from tests.support import REPOSITORY_ROOT

DIGEST_SCRIPT = """
import hashlib
import logging

import numpy as np

from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.distances import METRICS
from hpo.neighbors.queries import Queries
from tests.reference import simulate_counts

logging.basicConfig(level="INFO")
train = np.sqrt(simulate_counts(np.random.default_rng(0), 1500, 20).astype(float))
digest = hashlib.md5()
for metric in METRICS.values():
    index = BruteForceIndex(train, np.arange(1500), np.asarray, metric, sparse=True)
    for array in index.find_nearest(Queries(train[:200], np.arange(200)), 30, 0.3):
        digest.update(array.tobytes())
print(digest.hexdigest())
"""
WARMUP_SCRIPT = """
import sys

from hpo.neighbors.warmup import compile_kernels

compile_kernels()
print("numba.np.linalg" in sys.modules)
"""
PARALLEL_SCRIPT = """
import psutil
from numba.core import event

from hpo.neighbors.warmup import compile_kernels

with event.install_recorder("numba:compile") as recorder:
    compile_kernels()
dispatchers = [e.data["dispatcher"] for _, e in recorder.buffer if e.is_end]
print(sum(bool(d.stats.cache_path) for d in dispatchers), len(psutil.Process().children()))
"""


def start_digest_script(environment):
    return subprocess.Popen(
        [sys.executable, "-c", DIGEST_SCRIPT],
        cwd=REPOSITORY_ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.slow
def test_generic_cpu_computes_the_same_bits_and_compiles_once(tmp_path):
    generic_cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    processes = [start_digest_script(environment) for environment in ({}, generic_cpu, generic_cpu)]
    (native_digest, _), *generic_outputs = [process.communicate() for process in processes]
    assert len(native_digest.strip()) == 32
    assert [stdout for stdout, _ in generic_outputs] == [native_digest] * 2
    assert any("Compiling" in stderr for _, stderr in generic_outputs)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2  # scan_tiles and select_lowest_lines
    _, stderr = start_digest_script(generic_cpu).communicate()
    assert "Compiling" not in stderr


def test_cached_kernels_load_without_importing_the_compiler():
    command = [sys.executable, "-c", WARMUP_SCRIPT]
    subprocess.check_output(command)  # fills the cache
    assert subprocess.check_output(command, text=True).strip() == "False"


@pytest.mark.slow
@pytest.mark.skipif(cpu_count() == 1, reason="one core compiles in one process")
def test_second_process_compiles_part_of_the_kernels_and_exits(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('The working directory was imported.')")
    environment = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(REPOSITORY_ROOT)}
    output = subprocess.check_output(
        [sys.executable, "-P", "-c", PARALLEL_SCRIPT], cwd=tmp_path, env=os.environ | environment
    )
    compiled_count, child_count = map(int, output.split())
    assert 0 < compiled_count < len(list(tmp_path.rglob("*.nbc")))
    assert child_count == 0
