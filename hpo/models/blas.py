"""Limit the threads of both BLAS libraries, NumPy's and SciPy's."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, since the thread count changes the last digits of a fit."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    """Inspect the loaded libraries only once, because that takes milliseconds."""
    import scipy.linalg  # noqa: F401 (it loads its own BLAS, which must be limited too)

    return ThreadpoolController()
