"""Supervise a fixed number of worker processes until their study is finished."""

import logging
import signal
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from multiprocessing import connection
from pathlib import Path

from hpo import machine
from hpo.errors import HpoError
from hpo.models.objective import Objective
from hpo.storage import leases
from hpo.storage.database import set_deadline
from hpo.storage.driver import StorageConnectionError
from hpo.storage.studies import StoredStudy
from hpo.workers.forking import is_fork_safe
from hpo.workers.job import Job, WorkerFailure
from hpo.workers.memory import RESERVED_BYTES
from hpo.workers.process import STOP_SIGNALS, WorkerProcess

_MAX_CRASHES_PER_WORKER = 3

log = logging.getLogger(__name__)


def can_fork(study: StoredStudy) -> bool:
    """Return whether it is safe to fork workers, which skips their imports and shares the data.

    A fork must not inherit another thread's lock, a password in the command line, or an open
    SQLite file, whose locks the child would assume that it holds. So this function closes the
    study's SQLite file. A Postgres connection stays open: a busy server might refuse a new one.
    """
    url = study.database.url
    if url.file:
        study.database.close()
    return (
        is_fork_safe()
        and not any(map(url.is_revealed_by, sys.orig_argv))
        and not (url.file and _is_file_open(url.file))
    )


class ProcessLauncher:
    """A `Launcher` of `worker_count` processes on this machine.

    It uses no process pool, because a pool terminates all its workers, and loses their unwritten
    batches, when one crashes.
    """

    def __init__(self, study: StoredStudy, job: Job, worker_count: int) -> None:
        self._study = study
        self._job = job
        self._worker_count = worker_count
        self._processes: list[WorkerProcess] = []
        self._evicted_process: WorkerProcess | None = None  # stopped to free memory
        self._shared_objective: Objective | None = None
        self._consecutive_crashes = 0  # of workers that had written no trial

    def start(self) -> None:
        if self._worker_count and can_fork(self._study):
            self._shared_objective = self._job.load_objective(self._study)
        machine.release_free_memory()  # which the study's creation left, and each fork would copy
        for _ in range(self._worker_count):
            self._spawn_worker()

    def wait(self, timeout: float) -> bool:
        for process in self._wait_for_exits(timeout):
            self._processes.remove(process)
            failure = process.wait_for_exit()
            if failure and process is not self._evicted_process:
                self._replace_worker(process, failure)
        self._evict_worker_on_low_memory()
        return bool(self._processes)

    def stop(self, timeout: float) -> None:
        """Stop all workers, and raise the error of any that could not write its batch."""
        deadline = time.monotonic() + timeout
        worker_ids = [process.worker_id for process in self._processes]
        for process in self._processes:
            process.send_signals(signal.SIGTERM, signal.SIGCONT)  # it may be suspended
        failures = []
        while self._processes:
            exited = self._wait_for_exits(max(deadline - time.monotonic(), 0))
            if not exited:
                exited = self._processes.copy()
                for process in exited:
                    process.send_signals(signal.SIGKILL)
            for process in exited:
                self._processes.remove(process)
                failures.append(process.wait_for_exit())
        for failure in failures:
            if failure and failure.kind != "crash":
                raise HpoError(failure.message)
        if worker_ids:
            # A worker that was killed, or stopped while it registered, is still registered.
            with suppress(StorageConnectionError), set_deadline(time.monotonic() + 1):
                self._unregister_workers(worker_ids)

    def _wait_for_exits(self, timeout: float) -> list[WorkerProcess]:
        ready = connection.wait([process.socket for process in self._processes], timeout)
        return [process for process in self._processes if process.socket in ready]

    def _spawn_worker(self) -> None:
        job = replace(self._job, worker_id=uuid.uuid4().hex)
        objective = self._shared_objective if can_fork(self._study) else None
        # The child keeps the stop signals blocked. Here they are deferred until it is listed.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self._processes.append(WorkerProcess(job, objective))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def _replace_worker(self, process: WorkerProcess, failure: WorkerFailure) -> None:
        """Spawn a replacement, unless too many workers in a row crashed without writing a trial."""
        failure.raise_if_fatal(self._study, process.worker_id)
        if failure.kind == "crash":
            written_count = self._unregister_workers([process.worker_id])
            self._consecutive_crashes = 0 if written_count else self._consecutive_crashes + 1
        if self._consecutive_crashes > _MAX_CRASHES_PER_WORKER * self._worker_count + 2:
            raise HpoError(
                f"Workers keep dying: {self._consecutive_crashes} in a row, the last with: "
                f"{failure.message}. The finished trials are kept. If memory is short, use fewer "
                "--workers."
            )
        self._spawn_worker()

    def _unregister_workers(self, worker_ids: list[str]) -> int:
        """Release the workers' claims, and return the number of trials that they wrote."""
        study_uid = self._study.uid
        return self._study.database.write(
            lambda sql: sum(
                leases.unregister_worker(sql, study_uid, worker_id) for worker_id in worker_ids
            )
        )

    def _evict_worker_on_low_memory(self) -> None:
        """Stop one worker if memory is low: the worker count was based on an estimate."""
        can_evict = len(self._processes) > 1 and self._evicted_process not in self._processes
        if can_evict and machine.get_memory_limits().available < RESERVED_BYTES:
            self._evicted_process = self._processes[-1]
            self._evicted_process.send_signals(signal.SIGTERM)
            log.info("Memory is short, so the search goes on with one worker fewer.")


def _is_file_open(path: Path) -> bool:
    """Return whether this process has `path` open. Linux only."""
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if descriptor.samefile(path):
                return True
    return False
