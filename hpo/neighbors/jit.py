"""Numba decorators. Code is compiled on first use, once per machine, and cached on disk.

This module uses private Numba APIs for two optimizations, which `benchmarks/private_parts.py`
measures: inner functions without reference counting, and loading cached code without importing
the compiler. `linking` has a third.
"""

import logging
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import event
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys

from hpo.neighbors.arrays import as_read_only
from hpo.neighbors.linking import defer_callee_optimization


def compute_source_checksum(directory: Path) -> int:
    """Return the CRC-32 of all Python files in `directory` and its subdirectories."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(directory.rglob("*.py"))))


# Numba invalidates a cached function when its own file changes, but not when a callee's file does.
_SOURCE_CHECKSUM = compute_source_checksum(Path(__file__).parent)
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit_internal[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only compiled code calls. It must not allocate arrays.

    That allows Numba to omit reference counting, which costs more than a short loop does.
    """
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
    return numba.njit(**options)(function)


def jit_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `jit_internal`, but always inlined, which keeps vector arguments in registers."""
    dispatcher: Any = jit_internal(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher


def jit_cached[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that Python calls, and cache the machine code on disk.

    The function takes positional arguments only, and receives its array arguments as read-only.
    """
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _create_cache(function)
    compiler = dispatcher._compiler  # it runs only on a cache miss
    compiler.compile = defer_callee_optimization()(compiler.compile)
    load_or_compile = dispatcher.compile

    def compile_with_lock(signature: Any) -> Any:
        with ExitStack() as stack, call_on_compilation(_log_compilation):
            if directory := dispatcher.stats.cache_path:
                with suppress(OSError):  # without the lock, processes only duplicate work
                    stack.enter_context(FileLock(Path(directory) / f"{function.__name__}.lock"))
            return load_or_compile(signature)

    dispatcher.compile = compile_with_lock  # Numba calls it for each new signature

    @wraps(function)
    def wrapper(*args: P.args, **_: P.kwargs) -> R:
        arguments = [as_read_only(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        return dispatcher(*arguments)

    return wrapper


class _TolerantCache(FunctionCache):
    """A cache that treats an unreadable or unwritable file as a miss instead of raising."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method first imports the whole compiler, which cached code does not need.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # unpickling a corrupt file can raise nearly any exception
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # a full disk, or a corrupt index that could not be replaced
            super().save_overload(sig, data)


def _create_cache(function: Callable[..., Any]) -> Any:
    """Return a cache in Numba's default directories, else in a temporary one, else a null cache."""
    with suppress(RuntimeError):  # neither the package nor the home directory is writable
        return _TolerantCache(function)
    config: Any = numba.config
    configured_directory = config.CACHE_DIR
    try:
        directory = Path(tempfile.gettempdir()) / f"knn-hpo-{os.getuid()}"
        directory.mkdir(0o700, exist_ok=True)
        status = directory.lstat()
        # Cached code is executed, so no other user may have access to the directory.
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            return NullCache()
        config.CACHE_DIR = str(directory)
        return _TolerantCache(function)
    except OSError, RuntimeError:
        return NullCache()
    finally:
        config.CACHE_DIR = configured_directory


@cache
def _log_compilation() -> None:
    logging.getLogger(__name__).info("Compiling code on its first use. Later runs reuse it.")


def call_on_compilation(callback: Callable[[], None]) -> AbstractContextManager[None]:
    """Within it, Numba calls `callback` before it compiles a function, but not if it loads one."""
    return event.install_listener("numba:compile", _CompileListener(callback))


@contextmanager
def exit_on_compilation() -> Iterator[None]:
    """Run the body only up to its first call of code that is not in the disk cache."""

    def raise_cache_miss() -> None:
        raise _CacheMissError

    with suppress(_CacheMissError), call_on_compilation(raise_cache_miss):
        yield


class _CacheMissError(Exception):
    pass


class _CompileListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_start(self, _: event.Event) -> None:
        self._callback()

    def on_end(self, _: event.Event) -> None:
        pass
