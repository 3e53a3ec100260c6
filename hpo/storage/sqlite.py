"""The SQLite backend."""

import os
import re
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, override

from hpo.errors import HpoError
from hpo.storage.driver import (
    Driver,
    ErrorKind,
    Row,
    StorageConnectionError,
    TimeoutCheck,
    Transaction,
)

_NOW = "((julianday('now') - 2440587.5) * 86400)"
_MIN_VERSION = (3, 32)  # earlier versions bind at most 999 values per statement
# In seconds. Ctrl-C cannot interrupt SQLite's wait for a lock, so longer waits use retries.
_MAX_LOCK_TIMEOUT = 2.0
_ERROR_NAME_PREFIXES = {
    ErrorKind.TRANSIENT: ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL"),
    ErrorKind.DISK: ("SQLITE_FULL", "SQLITE_IOERR"),
    ErrorKind.READ_ONLY: ("SQLITE_READONLY",),
}


class _ConcurrentWriteError(sqlite3.OperationalError):
    """Another process wrote to a database that was being read without locks."""

    sqlite_errorname = "SQLITE_BUSY"


def is_writable(path: Path) -> bool:
    """Return whether `path` and its directory, which holds the WAL and locks, are writable."""
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


class SqliteDriver(Driver):
    error_type = sqlite3.Error
    dialect = "sqlite"

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < _MIN_VERSION:
            raise HpoError(
                f"This Python has SQLite {sqlite3.sqlite_version}, and knn-hpo needs "
                f"{'.'.join(map(str, _MIN_VERSION))} or later. Use a newer Python, or Postgres."
            )
        self._path = path

    @override
    def connect(self, timeout: float) -> Transaction:
        unlocked_path = None if self._can_lock() else self._path
        connection = self._open_connection(min(timeout, _MAX_LOCK_TIMEOUT), None)
        return _SqliteTransaction(connection, unlocked_path)

    @override
    def connect_for_optuna(self, lock_timeout: float) -> Any:
        return self._open_connection(lock_timeout, "DEFERRED")

    @override
    def classify_error(self, error: Exception) -> ErrorKind:
        error_name = getattr(error, "sqlite_errorname", "")
        for kind, prefixes in _ERROR_NAME_PREFIXES.items():
            if error_name.startswith(prefixes):
                return kind
        return ErrorKind.OTHER

    def _can_lock(self) -> bool:
        """Return whether the -shm file, which holds the locks, exists or can be created."""
        return is_writable(self._path) or _get_sidecar_path(self._path, "-shm").exists()

    def _open_connection(self, lock_timeout: float, isolation_level: Any) -> sqlite3.Connection:
        if not self._path.is_file():
            raise StorageConnectionError(
                f"There is no database at {self._path}. "
                "If its project was moved, run this in the new directory without --storage. "
                "Otherwise check --storage, or start a study with `hpo run`."
            )
        options = "mode=rw"
        has_leftover_wal = False
        if not self._can_lock():
            # A leftover write-ahead log holds trials, and an immutable database would ignore it.
            has_leftover_wal = _get_sidecar_path(self._path, "-wal").exists()
            options = "mode=ro&vfs=unix-none" if has_leftover_wal else "mode=ro&immutable=1"
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?{options}",
            timeout=lock_timeout,
            isolation_level=isolation_level,
            check_same_thread=False,
            uri=True,
        )
        if has_leftover_wal:  # exclusive mode keeps the WAL index in memory, not in the -shm file
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection


class _SqliteTransaction(Transaction):
    """`unlocked_path` is the database file if it is read without locks, and otherwise None.

    An unlocked file is checked for concurrent writes after each statement.
    """

    is_postgres = False

    def __init__(self, connection: sqlite3.Connection, unlocked_path: Path | None) -> None:
        self._connection = connection
        self._unlocked_path = unlocked_path
        self._file_version = _read_file_version(unlocked_path)

    @override
    def run(self, sql: str, **values: Any) -> Sequence[Row]:
        parameters: list[Any] = []

        def bind_placeholder(match: re.Match[str]) -> str:
            value = values[match[1]]
            if not isinstance(value, list):
                parameters.append(value)
                return "?"
            parameters.extend(value)
            return f"({', '.join('?' * len(value))})"

        sql = re.sub(r"(?<![:\w]):(\w+)", bind_placeholder, sql.replace("{now}", _NOW))
        try:
            return self._connection.execute(sql, parameters).fetchall()
        finally:
            if _read_file_version(self._unlocked_path) != self._file_version:
                raise _ConcurrentWriteError("the database keeps changing")

    @override
    def insert(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        if rows:
            placeholders = ", ".join("?" * len(rows[0]))
            statement = f"INSERT INTO {table} ({columns}) VALUES ({placeholders})"
            self._connection.executemany(statement, rows)

    @override
    def list_tables(self) -> set[str]:
        return {name for (name,) in self.run("SELECT name FROM sqlite_master WHERE type = 'table'")}

    @override
    def acquire_setup_lock(self) -> None:
        """Do nothing, because a write transaction already excludes all other writers."""

    @override
    def get_lock_clause(self, table: str) -> str:
        return ""

    @override
    def begin_transaction(self, write: bool, has_timed_out: TimeoutCheck) -> None:
        if write and not self._unlocked_path:
            self.run("PRAGMA journal_mode = WAL")
        self.run("BEGIN IMMEDIATE" if write else "BEGIN")

    @override
    def commit_transaction(self) -> bool:
        self.run("COMMIT")
        return not self._unlocked_path

    @override
    def close(self) -> None:
        self._connection.close()


def _get_sidecar_path(path: Path, suffix: str) -> Path:
    return Path(f"{path.resolve()}{suffix}")


def _read_file_version(path: Path | None) -> list[tuple[int, int]]:
    """Return the size and modification time of a database and of its write-ahead log."""
    if path is None:
        return []
    version = []
    for file in (path, _get_sidecar_path(path, "-wal")):
        with suppress(OSError):
            status = file.stat()
            version.append((status.st_size, status.st_mtime_ns))
    return version
