"""The private Numba APIs that `jit` relies on, and its handling of an unusable cache."""

import importlib.util
import os
import sys
import tempfile

import numba
import numpy as np
import pytest

from hpo.neighbors import jit

MODULE_SOURCE = """
from hpo.neighbors.jit import jit_cached

@jit_cached
def get_first(values):
    return values[0]
"""


@pytest.fixture
def needs_compilation(tmp_path, monkeypatch):
    """A function that imports and calls a cached function, and returns whether it was compiled."""
    module_path = tmp_path / "engine.py"
    module_path.write_text(MODULE_SOURCE)
    compilations = []
    monkeypatch.setattr(jit, "_log_compilation", lambda: compilations.append(True))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def import_and_call():
        spec = importlib.util.spec_from_file_location("engine", module_path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "engine", module)
        spec.loader.exec_module(module)
        compilations.clear()
        assert module.get_first(np.array([7.0])) == 7
        return bool(compilations)

    return import_and_call


@pytest.mark.parametrize("extension", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_empty_or_truncated_cache_file_is_rebuilt(
    needs_compilation, tmp_path, extension, kept_fraction
):
    assert [needs_compilation(), needs_compilation()] == [True, False]
    (cache_file,) = tmp_path.rglob(f"*.{extension}")
    os.truncate(cache_file, int(kept_fraction * cache_file.stat().st_size))
    assert [needs_compilation(), needs_compilation()] == [True, False]


def test_exit_on_compilation_runs_only_cached_code(needs_compilation):
    results = []
    with jit.exit_on_compilation():
        results.append(needs_compilation())
    assert results == []
    assert needs_compilation()
    with jit.exit_on_compilation():
        results.append(needs_compilation())
    assert results == [False]


@pytest.mark.parametrize(("mode", "recompiles"), [(0o700, False), (0o777, True)])
def test_temporary_cache_directory_is_used_only_if_private(
    needs_compilation, tmp_path, monkeypatch, mode, recompiles
):
    # A file at this path blocks both default cache directories, even for root.
    (tmp_path / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    directory = tmp_path / f"knn-hpo-{os.getuid()}"
    directory.mkdir()
    directory.chmod(mode)
    assert [needs_compilation(), needs_compilation()] == [True, recompiles]
    assert numba.config.CACHE_DIR == ""


def test_internal_function_has_no_reference_counting_and_cannot_allocate():
    allocate = jit.jit_internal(lambda: np.zeros(1)[0])
    with pytest.raises(numba.core.errors.NumbaError, match="NRT"):
        jit.jit_cached(lambda: allocate())()


def test_source_checksum_covers_subpackages(tmp_path):
    module_path = tmp_path / "simd" / "vector.py"
    module_path.parent.mkdir()
    module_path.write_text("LANE_COUNT = 32")
    original_checksum = jit.compute_source_checksum(tmp_path)
    module_path.write_text("LANE_COUNT = 16")
    assert jit.compute_source_checksum(tmp_path) != original_checksum


def test_changed_source_checksum_invalidates_the_cache(needs_compilation, monkeypatch):
    assert [needs_compilation(), needs_compilation()] == [True, False]
    monkeypatch.setattr(jit, "_SOURCE_CHECKSUM", jit._SOURCE_CHECKSUM ^ 1)
    assert [needs_compilation(), needs_compilation()] == [True, False]


def test_numba_still_compiles_other_code_that_shares_callees_with_a_cached_function():
    @numba.extending.register_jitable
    def sum_range(count):
        return np.arange(count).sum()

    assert jit.jit_cached(lambda count: sum_range(count))(5) == 10
    assert numba.njit(lambda count: sum_range(count) + 1)(5) == 11
    assert numba.vectorize(lambda count: sum_range(count))(np.array([3, 4])).tolist() == [3, 6]
