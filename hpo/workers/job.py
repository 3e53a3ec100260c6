"""What launchers and workers share: the launcher interface, the job and the failure report."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from hpo.config.user_code import UserCode
from hpo.errors import HpoError
from hpo.models.objective import Objective
from hpo.storage import leases
from hpo.storage.cache import CacheDirectory
from hpo.storage.database import Database
from hpo.storage.driver import StorageConnectionError
from hpo.storage.studies import StoredStudy, StudyNotFoundError, find_study, make_deleted_error
from hpo.storage.url import StorageURL
from hpo.workers.worker import Worker, load_objective

STOP_TIMEOUT = 20.0  # seconds for a worker to write its batch and unregister

log = logging.getLogger(__name__)


class Launcher(Protocol):
    """Supervises a study's workers. One thread calls `start`, `wait` repeatedly, then `stop`."""

    def start(self) -> None: ...

    def wait(self, timeout: float) -> bool:
        """Supervise the workers for up to `timeout` seconds. Return whether any is running."""

    def stop(self, timeout: float) -> None:
        """Give each worker `timeout` seconds to write its batch and unregister."""


class WorkerFailure(NamedTuple):
    """Why a worker stopped: a connection error, another HpoError, or a crash."""

    kind: Literal["database", "user", "crash"]
    message: str

    def raise_if_fatal(self, study: StoredStudy, worker_id: str) -> None:
        """Raise the failure, unless a replacement worker could succeed."""
        if self.kind == "user":
            raise HpoError(self.message)
        if self.kind == "database":
            # A server at its connection limit refuses some workers and serves the others.
            study.write(lambda sql: leases.unregister_worker(sql, study.uid, worker_id))
            if not study.read(lambda sql: leases.list_live_workers(sql, study.uid)):
                raise StorageConnectionError(self.message)
            log.info("One worker cannot reach the database and will try again. The others go on.")


@dataclass(frozen=True)
class Job:
    """All that a worker needs to join a study.

    It reaches the worker through memory or a socket, so no command line contains the password.

    Attributes:
        study_uid: Distinguishes the study from a later one with the same name.
        threads: The threads that build a cache entry, for which other local workers often wait.
        user_code: The custom score and sampler, for a worker in another process.
    """

    storage_url: StorageURL
    study_name: str
    study_uid: str
    cache_directory: str | Path | None
    worker_id: str = ""
    threads: int = 1
    user_code: UserCode | None = None

    def load_objective(self, study: StoredStudy) -> Objective:
        return load_objective(study, CacheDirectory(self.cache_directory), self.threads)

    @contextmanager
    def open_worker(
        self, should_stop: Callable[[], bool], objective: Objective | None = None
    ) -> Iterator[Worker]:
        """Connect to the database and yield a registered worker.

        Args:
            should_stop: Polled between trials.
            objective: The result of `load_objective`, if the launcher shares one among workers.
        """
        if self.user_code:
            self.user_code.install()
        with closing(Database(self.storage_url, expected=True)) as database:
            with suppress(StudyNotFoundError):
                study = find_study(database, self.study_name)
                if study.uid == self.study_uid:
                    objective = objective or self.load_objective(study)
                    yield Worker(study, objective, self.worker_id, should_stop)
                    return
            raise make_deleted_error(self.study_name)

    def make_failure(self, error: BaseException) -> WorkerFailure:
        """Summarize `error` in one line, with the database password redacted."""
        if isinstance(error, StorageConnectionError):
            return WorkerFailure("database", str(error))
        if isinstance(error, HpoError):
            return WorkerFailure("user", str(error))
        summary = traceback.format_exception_only(error)[-1].strip()
        return WorkerFailure("crash", self.storage_url.redact_passwords(summary))
