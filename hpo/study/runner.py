"""Run workers on a study, and wait for a study that does not exist yet."""

import logging
import math
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from joblib import cpu_count

from hpo.config.user_code import UserCode, export_user_code
from hpo.errors import HpoError
from hpo.storage.cache import CacheDirectory
from hpo.storage.database import set_deadline
from hpo.storage.driver import StorageConnectionError
from hpo.storage.studies import StoredStudy, StudyNotFoundError
from hpo.storage.trial_budget import TrialCounts
from hpo.storage.trials import read_failure_reason
from hpo.workers.job import STOP_TIMEOUT, Job, Launcher
from hpo.workers.memory import limit_worker_count
from hpo.workers.process_launcher import ProcessLauncher, can_fork
from hpo.workers.progress import Progress, ProgressMonitor
from hpo.workers.thread_launcher import ThreadLauncher
from hpo.workers.worker import check_model_version, check_user_code, make_failure_error

MAX_WORKERS = 1024
_POLL_INTERVAL = 0.2  # seconds
_RETRY_INTERVAL = 0.5
_GRACE_PERIOD = 5.0  # how long a database operation may run past the search's timeout
# When the launcher's connection times out, the workers' have too, so they stop without a flush.
_DISCONNECTED_STOP_TIMEOUT = 2.0

log = logging.getLogger(__name__)


def run_search(
    study: StoredStudy,
    cache: str | Path | None,
    *,
    workers: int | None = None,
    timeout: float | None = None,
    dask: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    supervise: bool = False,
) -> None:
    """Run workers until the study is finished, or for `timeout` seconds.

    A single worker runs in this process, unless `supervise` requests a child process, which is
    restarted if it dies.
    """
    if sys.platform == "win32":
        raise HpoError("knn-hpo does not run studies on Windows. Use Linux, or WSL.")
    if workers is not None and not 0 <= workers <= MAX_WORKERS:
        raise HpoError(f"There cannot be {workers} workers. Give 0 to {MAX_WORKERS}.")
    check_model_version(study)
    report_progress = on_progress or (lambda _: None)
    monitor = ProgressMonitor(study)
    progress = monitor.poll_progress()
    if monitor.counts.is_finished:
        report_progress(progress)
        _report_outcome(study, monitor.counts)
        return
    if workers != 0:
        check_user_code(study)

    remaining_trials = progress.total - progress.done + len(monitor.counts.waiting_ids)
    launcher = _create_launcher(study, cache, workers, dask, remaining_trials, supervise)
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    stop_timeout = STOP_TIMEOUT
    try:
        launcher.start()
        with set_deadline(deadline + _GRACE_PERIOD):
            while not monitor.counts.is_finished and (seconds := deadline - time.monotonic()) > 0:
                report_progress(progress)
                is_running = launcher.wait(min(_POLL_INTERVAL, seconds))
                progress = monitor.poll_progress()
                if not (is_running or workers == 0):
                    break
    except StorageConnectionError:
        stop_timeout = _DISCONNECTED_STOP_TIMEOUT
        raise
    finally:
        stop_deadline = time.monotonic() + stop_timeout
        launcher.stop(stop_timeout)
    with set_deadline(max(stop_deadline, deadline + _GRACE_PERIOD)):
        report_progress(monitor.poll_progress())
        _report_outcome(study, monitor.counts)


def wait_for_study[T](load: Callable[[], T], timeout: float) -> T:
    """Call `load` until the study and its database exist, for up to `timeout` seconds."""
    deadline = time.monotonic() + timeout
    has_logged = False
    while True:
        try:
            return load()
        except (StudyNotFoundError, StorageConnectionError) as error:
            if time.monotonic() >= deadline:
                raise
            if not has_logged:
                log.info("%s Waiting up to %g s for it.", error, timeout)
            has_logged = True
            time.sleep(_RETRY_INTERVAL)


def _report_outcome(study: StoredStudy, counts: TrialCounts) -> None:
    """Log failed trials and an early stop. Raise HpoError if a finished study has only failures."""
    if counts.failed:
        reason = study.read(lambda sql: read_failure_reason(sql, study.study_id))
        if counts.is_finished and not counts.complete:
            raise make_failure_error(f"All {counts.failed:,} trials failed", reason)
        if reason:
            log.warning("Failed trials: %d. The last one: %s", counts.failed, reason)
    if counts.stopped_early:
        log.info(
            "Stopped early, after %d trials without improvement. "
            "To continue, raise early_stopping in [search], or remove it.",
            study.definition.search.early_stopping,
        )


def _export_user_code(study: StoredStudy) -> UserCode:
    custom_score = study.definition.validation.custom_score
    return export_user_code([study.uid, custom_score.digest] if custom_score else [study.uid])


def _create_launcher(
    study: StoredStudy,
    cache: str | Path | None,
    workers: int | None,
    dask: str | None,
    remaining_trials: int,
    supervise: bool,
) -> Launcher:
    url = study.database.url
    if dask and workers != 0:
        from hpo.workers.dask_launcher import DaskLauncher

        job = Job(url, study.name, study.uid, cache, user_code=_export_user_code(study))
        return DaskLauncher(study, job, workers, dask)
    worker_count = min(cpu_count() if workers is None else workers, remaining_trials)
    if worker_count:
        forked = worker_count == 1 or can_fork(study)
        worker_count = limit_worker_count(study, worker_count, forked=forked)
    cache_directory = CacheDirectory(cache).directory
    threads = min(worker_count, cpu_count())
    job = Job(url, study.name, study.uid, cache_directory, uuid.uuid4().hex, threads)
    if worker_count == 1 and not supervise:
        return ThreadLauncher(job)
    user_code = _export_user_code(study) if worker_count else None
    return ProcessLauncher(study, replace(job, user_code=user_code), worker_count)
