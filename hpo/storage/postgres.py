"""The Postgres backend, which connects directly or through a pooler such as PgBouncer."""

import json
import math
import os
import re
import time
from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import Any, override

import psycopg
from psycopg import waiting

from hpo.storage.driver import (
    NO_RESPONSE_MESSAGE,
    Driver,
    ErrorKind,
    Row,
    TimeoutCheck,
    Transaction,
)

_NOW = "CAST(extract(epoch FROM clock_timestamp()) AS double precision)"
_SETUP_LOCK_KEY = 0x68706F  # "hpo"
# Deleting millions of trials can keep a healthy server from responding for many minutes.
_SETUP_TIMEOUT_FACTOR = 30
_CONNECT_TIMEOUT = 10  # seconds
_DEFAULT_OPTIONS = {
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "application_name": "knn-hpo",
    "client_encoding": "utf8",
}
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ"
# The idle timeout releases the study's lock if a worker is suspended or disconnected.
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL idle_in_transaction_session_timeout = '15s'; SET LOCAL lock_timeout = '5s'"
)
_ERROR_KINDS_BY_SQLSTATE = {
    "25006": ErrorKind.TRANSIENT,  # read-only transaction, as on a standby until its promotion
    "25P03": ErrorKind.TRANSIENT,  # the idle timeout expired while this process was suspended
    "53100": ErrorKind.DISK,
}
# Errors from connecting have no SQLSTATE, so they are classified by their messages.
_AUTHENTICATION_ERROR = re.compile("authentication|password")
_CONNECTION_LIMIT_ERROR = re.compile(
    "too many (clients|connections)|connection slots|no more connections"
)


class PostgresDriver(Driver):
    error_type = psycopg.Error
    dialect = "postgresql+psycopg"

    def __init__(self, options: dict[str, str]) -> None:
        self._options = _DEFAULT_OPTIONS | options
        if "," in options.get("host", "") and "PGTARGETSESSIONATTRS" not in os.environ:
            self._options.setdefault("target_session_attrs", "read-write")  # skip standbys

    @override
    def connect(self, timeout: float) -> Transaction:
        connection = self._open_connection(_TimeoutConnection, timeout, autocommit=True)
        return _PostgresTransaction(connection)

    @override
    def connect_for_optuna(self, lock_timeout: float) -> Any:
        return self._open_connection(psycopg.Connection, _CONNECT_TIMEOUT, autocommit=False)

    @override
    def classify_error(self, error: Exception) -> ErrorKind:
        if kind := _ERROR_KINDS_BY_SQLSTATE.get(getattr(error, "sqlstate", None) or ""):
            return kind
        if not isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
            return ErrorKind.OTHER
        if _CONNECTION_LIMIT_ERROR.search(str(error)):
            return ErrorKind.TRANSIENT
        if _AUTHENTICATION_ERROR.search(str(error)):
            return ErrorKind.AUTHENTICATION
        return ErrorKind.DISCONNECTED

    def _open_connection(self, connection_type: Any, timeout: float, *, autocommit: bool) -> Any:
        connect_timeout = math.ceil(min(timeout, _CONNECT_TIMEOUT))
        options = {"connect_timeout": str(connect_timeout)} | self._options
        # A prepared statement would keep the plan that suited the tables while they were small,
        # and a pooler may run the next transaction on a connection that lacks the statement.
        return connection_type.connect(autocommit=autocommit, prepare_threshold=None, **options)


class _TimeoutConnection(psycopg.Connection[Row]):
    """A connection that times out on an unresponsive server, which libpq has no setting for."""

    has_timed_out: TimeoutCheck

    @override
    def wait(self, gen: Any, *_: Any, **__: Any) -> Any:
        # On Ctrl-C, psycopg's implementation asks the server to cancel, which can hang. This one
        # lets the caller close the connection instead.
        return waiting.wait(self._wrap_with_timeout(gen), self.fileno(), interval=0.1)

    def _wrap_with_timeout(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Delegate to psycopg's I/O generator `steps`, and raise once `has_timed_out` is true."""
        silent_seconds = 0.0
        last_poll_time = time.monotonic()
        try:
            requested_events = next(steps)
            while True:
                ready_events = yield requested_events
                # Polls are 0.1 s apart. A much longer interval means this process was suspended.
                interval = min(time.monotonic() - last_poll_time, 1)
                last_poll_time = time.monotonic()
                silent_seconds = 0.0 if ready_events else silent_seconds + interval
                if not ready_events and self.has_timed_out(silent_seconds):
                    raise psycopg.OperationalError(NO_RESPONSE_MESSAGE)
                requested_events = steps.send(ready_events)
        except StopIteration as stop:
            return stop.value


class _PostgresTransaction(Transaction):
    is_postgres = True

    def __init__(self, connection: _TimeoutConnection) -> None:
        self._connection = connection
        self._timeout_factor = 1

    @override
    def run(self, sql: str, **values: Any) -> Sequence[Row]:
        cursor = self._connection.execute(_convert_placeholders(sql), values)
        return cursor.fetchall() if cursor.description is not None else []

    @override
    def insert(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        # COPY is avoided: no timeout applies while its sender is suspended with the study's lock.
        names = columns.split(", ")
        if rows:
            records = [dict(zip(names, row, strict=True)) for row in rows]
            self.run(
                f"INSERT INTO {table} ({columns}) SELECT {columns} "
                f"FROM json_populate_recordset(CAST(NULL AS {table}), CAST(:rows AS json))",
                # A SQL_ASCII database stores any bytes, but cannot decode a \u escape.
                rows=json.dumps(records, ensure_ascii=False),
            )

    @override
    def list_tables(self) -> set[str]:
        query = "SELECT relname FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)"
        return {name for (name,) in self.run(query)}

    @override
    def acquire_setup_lock(self) -> None:
        self.run("SELECT pg_advisory_xact_lock(:key)", key=_SETUP_LOCK_KEY)
        self._timeout_factor = _SETUP_TIMEOUT_FACTOR

    @override
    def get_lock_clause(self, table: str) -> str:
        return f" FOR UPDATE OF {table}"

    @override
    def begin_transaction(self, write: bool, has_timed_out: TimeoutCheck) -> None:
        self._timeout_factor = 1
        self._connection.has_timed_out = lambda seconds: has_timed_out(
            seconds / self._timeout_factor
        )
        self._connection.execute(_BEGIN_WRITE if write else _BEGIN_READ)

    @override
    def commit_transaction(self) -> bool:
        self._connection.execute("COMMIT")
        return True

    @override
    def close(self) -> None:
        self._connection.close()


@lru_cache(maxsize=256)
def _convert_placeholders(sql: str) -> str:
    """Return `sql` with psycopg's placeholders, in which a list is bound as one array."""
    sql = sql.replace("{now}", _NOW).replace("%", "%%")
    sql = re.sub(r"\bNOT IN (:\w+)", r"<> ALL(\1)", sql)
    sql = re.sub(r"\bIN (:\w+)", r"= ANY(\1)", sql)
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", sql)
