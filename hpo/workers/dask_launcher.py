"""Run a study's workers on an existing Dask cluster, which may grow and shrink during the run."""

import logging
import threading
import time
import uuid
from contextlib import closing, suppress
from dataclasses import replace

from hpo.errors import HpoError
from hpo.storage.studies import StoredStudy
from hpo.workers.job import STOP_TIMEOUT, Job, WorkerFailure
from hpo.workers.thread_launcher import ThreadLauncher

try:
    import distributed
    from distributed.comm import get_address_host_port
    from distributed.utils import silence_logging_cmgr
except ImportError:
    raise HpoError('--dask needs Dask. Install it with the extra: pip install ".[dask]"') from None

_CONNECT_TIMEOUT = 10  # seconds
_SCHEDULER_POLL_INTERVAL = 0.4  # seconds

log = logging.getLogger(__name__)


class DaskLauncher:
    """A `Launcher` with one Dask task per worker.

    Args:
        study: The study to run.
        job: The template of each worker's job.
        worker_count: The number of tasks, or None for one per thread of the cluster.
        scheduler_address: The address given to --dask.
    """

    def __init__(
        self, study: StoredStudy, job: Job, worker_count: int | None, scheduler_address: str
    ) -> None:
        try:
            # Parsed first, because a client with a malformed address hangs at exit.
            get_address_host_port(scheduler_address)
            self._client = distributed.Client(
                scheduler_address, timeout=_CONNECT_TIMEOUT, set_as_default=False
            )
        except OSError, ValueError:
            raise HpoError(
                f"No Dask scheduler responds at {scheduler_address}. "
                "Check the address given to --dask."
            ) from None
        self._study = study
        self._job = job
        self._worker_count = worker_count
        self._stop_event_name = f"hpo-stop-{uuid.uuid4().hex}"
        self._tasks: dict[str, distributed.Future] = {}  # by worker id
        self._task_finished = threading.Event()

    def start(self) -> None:
        if not self._submit_missing_tasks():
            log.info("The Dask cluster has no workers yet. Waiting for one to join.")

    def wait(self, timeout: float) -> bool:
        self._submit_missing_tasks()
        self._task_finished.wait(timeout)
        self._task_finished.clear()
        for worker_id, task in list(self._tasks.items()):
            if task.done() and (failure := self._get_failure(self._tasks.pop(worker_id))):
                if failure.kind == "crash":
                    raise _make_cluster_error(failure.message)
                failure.raise_if_fatal(self._study, worker_id)
        return True

    def stop(self, timeout: float) -> None:
        # Dask would log a traceback when it disconnects from a scheduler that has exited.
        with silence_logging_cmgr(logging.CRITICAL), suppress(OSError), closing(self._client):
            if self._client.status != "running":
                return
            distributed.Event(self._stop_event_name, self._client).set()
            running_keys = {key for keys in self._client.processing().values() for key in keys}
            tasks = [
                task for task in self._tasks.values() if task.key in running_keys or task.done()
            ]
            deadline = time.monotonic() + timeout
            while not all(task.done() for task in tasks) and time.monotonic() < deadline:
                time.sleep(0.02)
            for task in tasks:
                if task.done() and (failure := self._get_failure(task)) and failure.kind != "crash":
                    raise HpoError(failure.message)

    def _submit_missing_tasks(self) -> int:
        """Submit tasks up to the worker count, and return the cluster's number of threads."""
        try:
            if self._client.status != "running":
                raise OSError("its scheduler is gone")
            thread_count = sum(self._client.nthreads().values())
            # An empty cluster still gets one task, since an adaptive one scales up only for tasks.
            task_count = self._worker_count or thread_count or 1
            for _ in range(task_count - len(self._tasks)):
                job = replace(self._job, worker_id=uuid.uuid4().hex)
                task = self._client.submit(
                    _run_task, job, self._stop_event_name, key=f"hpo-{job.worker_id}"
                )
                task.add_done_callback(lambda _: self._task_finished.set())
                self._tasks[job.worker_id] = task
        except Exception as error:
            raise _make_cluster_error(self._job.make_failure(error).message) from None
        return thread_count

    def _get_failure(self, task: distributed.Future) -> WorkerFailure | None:
        try:
            return task.result(timeout=STOP_TIMEOUT)
        except Exception as error:
            return self._job.make_failure(error)


def _make_cluster_error(cause: str) -> HpoError:
    return HpoError(
        f"The Dask cluster cannot run the study ({cause.splitlines()[0]}). The finished trials "
        "are kept. Check its logs, and that its workers have knn-hpo installed."
    )


def _run_task(job: Job, stop_event_name: str) -> WorkerFailure | None:
    """Run a worker until the study is finished, or the launcher sets the stop event or exits."""
    dask_worker = distributed.get_worker()
    client = distributed.get_client()
    task_key = dask_worker.get_current_task()
    stop_event = distributed.Event(stop_event_name, client)

    def should_continue() -> bool:
        # Dask cannot cancel a running task. Its scheduler only drops one that has no client.
        with suppress(Exception):
            address = dask_worker.address
            return not stop_event.is_set() and task_key in client.processing([address])[address]
        return False

    if not should_continue():
        return None
    # Dask reruns the task of a lost machine elsewhere, so each run needs a new worker id.
    launcher = ThreadLauncher(replace(job, worker_id=uuid.uuid4().hex))
    try:
        launcher.start()
        while launcher.wait(_SCHEDULER_POLL_INTERVAL) and should_continue():
            pass
        launcher.stop(STOP_TIMEOUT)
    except HpoError as error:
        return job.make_failure(error)
    return None
