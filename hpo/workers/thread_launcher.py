"""Run one worker on a thread of this process, so that the caller can monitor and stop it."""

import threading
import time

from hpo.workers.job import Job
from hpo.workers.worker import Worker


class ThreadLauncher:
    """A `Launcher` of one thread. A trial in progress at `stop` runs on, but is not stored."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stop_requested = threading.Event()
        self._finished = threading.Event()
        self._worker: Worker | None = None
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run_worker, name="hpo worker", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wait(self, timeout: float) -> bool:
        is_finished = self._finished.wait(timeout)
        self._raise_pending_error()
        return not is_finished

    def stop(self, timeout: float) -> None:
        self._stop_requested.set()
        deadline = time.monotonic() + timeout
        if self._worker and not self._finished.is_set():
            # On a separate thread, because the database may block it past the deadline.
            interrupt_thread = threading.Thread(
                target=self._stop_worker, args=(self._worker,), daemon=True
            )
            interrupt_thread.start()
            interrupt_thread.join(timeout)
        if self._thread.is_alive():
            self._thread.join(min(deadline - time.monotonic(), 0.1))
        self._raise_pending_error()

    def _run_worker(self) -> None:
        try:
            with self._job.open_worker(self._stop_requested.is_set) as self._worker:
                self._worker.run()
        except BaseException as error:
            self._error = error
        finally:
            self._finished.set()

    def _stop_worker(self, worker: Worker) -> None:
        try:
            worker.stop_immediately()
        except Exception as error:
            self._error = error

    def _raise_pending_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error
