"""Decide whether this process may fork, and compute a result in a fork."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from threadpoolctl import threadpool_info

_ALLOCATOR_THREAD_NAME = "jemalloc_bg_thd"


def is_fork_safe() -> bool:
    """Return whether this is Linux, and no other thread could hold a lock during a fork."""
    return sys.platform == "linux" and threading.active_count() == 1 and not has_native_threads()


def compute_in_fork[T](compute: Callable[[], T], meanwhile: Callable[[], object]) -> T:
    """Return `compute()`, which runs in a child process while this one runs `meanwhile`.

    `compute` must have no side effects. If it fails, it runs again here, to raise its exception.
    """
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as reader, os.fdopen(write_descriptor, "wb") as writer:
        if not (pid := os.fork()):
            try:
                reader.close()  # so that the write fails if the parent has died
                pickle.dump(compute(), writer)
                writer.close()
            finally:
                os._exit(0)
        writer.close()
        try:
            meanwhile()
            with suppress(EOFError, pickle.UnpicklingError):
                result: T = pickle.load(reader)
                return result
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # the caller may reap children
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    return compute()


def has_native_threads() -> bool:
    """Return whether this process has a second thread that would outlive a fork. Linux only.

    OpenBLAS stops its own threads before a fork, so they do not count.
    """
    names = []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has exited
            names.append((task / "comm").read_text(errors="replace").strip())
    if len(names) <= 1:
        return False
    blas_thread_count = sum(
        pool["num_threads"] - 1
        for pool in threadpool_info()
        if pool.get("threading_layer") == "pthreads"
    )
    return _ALLOCATOR_THREAD_NAME in names or len(names) > 1 + blas_thread_count
