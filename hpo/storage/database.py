"""Transactions that are retried across restarts, failovers, lost connections and lock conflicts."""

import math
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from hpo.errors import HpoError
from hpo.storage import optuna_tables
from hpo.storage.driver import (
    NO_RESPONSE_MESSAGE,
    Driver,
    ErrorKind,
    StorageConnectionError,
    Transaction,
)
from hpo.storage.environment import read_env_number
from hpo.storage.sqlite import SqliteDriver, is_writable
from hpo.storage.url import StorageURL

DEFAULT_TIMEOUT = 60.0  # seconds; HPO_DB_PATIENCE overrides it

# In seconds. A healthy server responds sooner than this, even while it waits for a lock.
_MIN_RESPONSE_TIMEOUT = 8.0
_MAX_COUNTED_ATTEMPT_SECONDS = 15.0
_INITIAL_BACKOFF_SECONDS = 0.02
_MAX_BACKOFF_SECONDS = 1.0

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextmanager
def set_deadline(deadline: float) -> Iterator[None]:
    """Stop this thread's waits for any database at `deadline`, a `time.monotonic()` value."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


class Database:
    """A thread-safe handle on a database. Call `close` on an SQLite one before forking.

    Args:
        url: The location of the database.
        expected: The database is known to exist, so a failed first connection is retried.
            Otherwise that failure is reported at once, as a wrong URL.
        pooled: Keep one connection open between transactions.
    """

    def __init__(self, url: StorageURL, *, expected: bool = False, pooled: bool = True) -> None:
        self.url = url
        self.timeout = read_env_number("HPO_DB_PATIENCE", DEFAULT_TIMEOUT, "seconds")
        self._is_known_to_exist = expected
        self._is_pooled = pooled
        self._driver = _create_driver(url)
        # By process id, because a forked child must neither use nor close its parent's connection.
        self._idle_connections: dict[int, list[Transaction]] = {}
        weakref.finalize(self, _close_connections, self._idle_connections)

    @property
    def is_writable(self) -> bool:
        """False for a read-only file. Always True for a server, where only a write can tell."""
        return not self.url.file or is_writable(self.url.file)

    def read[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` on a consistent snapshot of the database."""
        return self._run_with_retries(operation, write=False)

    def write[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run and commit `operation`.

        It must be idempotent, because it runs again if the acknowledgment of a commit is lost.
        """
        return self._run_with_retries(operation, write=True)

    def create_file(self) -> None:
        """Create a missing SQLite file. Its directory is created only for the default URL."""
        if not (path := self.url.file):
            return
        try:
            if self.url.is_default:
                path.parent.mkdir(exist_ok=True)
            if not path.exists():
                sqlite3.connect(path).close()
        except OSError, sqlite3.Error:
            raise HpoError(
                f"Cannot create {path}. Check that its directory exists and is writable."
            ) from None

    def to_optuna_storage(self) -> Any:
        """Return an Optuna storage on this database. It caches trials and creates no tables."""
        from optuna.storages import RDBStorage, get_storage
        from sqlalchemy import NullPool, QueuePool

        is_file = self.url.file is not None
        if is_file and self.is_writable and self.read(optuna_tables.find_tables_reusing_ids):
            self.write(optuna_tables.disable_id_reuse)  # before Optuna can delete a study
        is_pooled = not is_file or (self._is_pooled and self.is_writable)
        engine_options = {
            "creator": partial(self._driver.connect_for_optuna, self.timeout),
            "poolclass": QueuePool if is_pooled else NullPool,
            "pool_pre_ping": True,
        }
        # Optuna formats its URL as a template and may print it, so it gets only the dialect.
        url = f"{self._driver.dialect}://"
        return get_storage(RDBStorage(url, engine_options, skip_table_creation=True))

    def close(self) -> None:
        """Close the idle connection. A later transaction opens a new one."""
        _close_connections(self._idle_connections)

    def _run_with_retries[T](self, operation: Callable[[Transaction], T], *, write: bool) -> T:
        backoff_seconds = _INITIAL_BACKOFF_SECONDS
        waited_seconds = 0.0
        while True:
            start_time = time.monotonic()
            try:
                return self._run_transaction(operation, write=write)
            except self._driver.error_type as error:
                attempt_seconds = time.monotonic() - start_time
                if NO_RESPONSE_MESSAGE not in str(error):
                    # The server did respond, so a longer attempt means that this process was
                    # suspended. That time must not use up the timeout.
                    attempt_seconds = min(attempt_seconds, _MAX_COUNTED_ATTEMPT_SECONDS)
                waited_seconds += attempt_seconds
                kind = self._driver.classify_error(error)
                if not self._is_retryable(kind):
                    raise self._make_error(error, kind) from None
                if waited_seconds > self.timeout or time.monotonic() > _deadline.get():
                    raise self._make_error(error, kind, waited_seconds) from None
            time.sleep(backoff_seconds)
            waited_seconds += backoff_seconds
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)

    def _run_transaction[T](self, operation: Callable[[Transaction], T], *, write: bool) -> T:
        idle_connections = self._idle_connections.setdefault(os.getpid(), [])
        try:
            sql = idle_connections.pop()
        except IndexError:
            sql = self._driver.connect(max(_deadline.get() - time.monotonic(), 1))
        self._is_known_to_exist = True
        keep_open = False
        try:
            sql.begin_transaction(write, self._has_timed_out)
            result = operation(sql)
            is_reusable = sql.commit_transaction()
            keep_open = is_reusable and self._is_pooled and not idle_connections
            return result
        finally:
            # Any error leads to a new connection, which also finds the primary after a failover.
            if keep_open:
                idle_connections.append(sql)
            else:
                sql.close()

    def _is_retryable(self, kind: ErrorKind) -> bool:
        if kind in (ErrorKind.DISCONNECTED, ErrorKind.AUTHENTICATION):
            return self._is_known_to_exist
        return kind is ErrorKind.TRANSIENT

    def _has_timed_out(self, silent_seconds: float) -> bool:
        """Return whether to stop waiting for a server that sent nothing for `silent_seconds`."""
        is_past_deadline = time.monotonic() > _deadline.get() and silent_seconds > 1
        return is_past_deadline or silent_seconds > max(self.timeout, _MIN_RESPONSE_TIMEOUT)

    def _make_error(
        self, error: Exception, kind: ErrorKind, waited_seconds: float | None = None
    ) -> HpoError:
        """Translate a driver's `error`. `waited_seconds` is given if the retries timed out."""
        cause = self.url.redact_passwords(str(error).strip().partition("\n")[0])
        subject = f"The database at {self.url}"
        if waited_seconds is not None:
            return StorageConnectionError(
                f"{subject} stayed unavailable for {waited_seconds:.0f} s ({cause}). "
                "The trials written so far are safe. Once it is back, run the same command again."
            )
        if kind is ErrorKind.READ_ONLY:
            return HpoError(
                f"{subject} can be read but not written. Copy it to a writable directory, "
                "and give the copy to --storage."
            )
        if kind is ErrorKind.DISK:
            return HpoError(
                f"{subject} cannot be written ({cause}): its disk is full or failing. The trials "
                "written so far are safe. Free some space and run the same command again."
            )
        error_type = StorageConnectionError if kind is ErrorKind.DISCONNECTED else HpoError
        return error_type(f"{subject} cannot be used ({cause}). Check --storage and the database.")


def _create_driver(url: StorageURL) -> Driver:
    if url.file:
        return SqliteDriver(url.file)
    from hpo.storage.postgres import PostgresDriver

    return PostgresDriver(url.options)


def _close_connections(connections_by_pid: dict[int, list[Transaction]]) -> None:
    connections = connections_by_pid.get(os.getpid(), [])
    with suppress(IndexError):  # another thread may take the last one at any time
        while True:
            connections.pop().close()
