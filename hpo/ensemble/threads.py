"""Use all cores, with results that do not depend on their number."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache

from joblib import cpu_count
from threadpoolctl import ThreadpoolController


def limit_library_threads() -> AbstractContextManager[object]:
    """Limit every BLAS and OpenMP library that is already loaded to one thread."""
    return _get_threadpool_controller(len(sys.modules)).limit(limits=1)


@contextmanager
def open_thread_pool(min_threads: int) -> Iterator[ThreadPoolExecutor]:
    """Yield an executor with one thread per core, and at least `min_threads`.

    The numerical libraries are limited to one thread, because their own threads reorder sums.
    """
    with limit_library_threads():
        executor = ThreadPoolExecutor(max(cpu_count(), min_threads))
        try:
            yield executor
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def advance_in_threads(
    iterators: Sequence[Iterator[object]], step_count: int
) -> Iterator[Iterator[object]]:
    """Advance each of `iterators` `step_count` times in a thread of its own, starting now.

    The context's value yields once for each step, when all threads have completed it. No thread
    waits for another, so the cores stay busy even if they are fewer than the threads.
    """
    executors = [ThreadPoolExecutor(1) for _ in iterators]
    try:
        results = [
            executor.map(next, [iterator] * step_count)
            for executor, iterator in zip(executors, iterators, strict=True)
        ]
        yield zip(*results, strict=True)
    finally:
        for executor in executors:
            executor.shutdown(cancel_futures=True)


@lru_cache(maxsize=1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Scan for libraries again only if `module_count` changed: a scan is slower than a query."""
    return ThreadpoolController()
