"""The interface that the SQLite and Postgres backends implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any

from hpo.errors import HpoError

Row = tuple[Any, ...]
# Takes the seconds since the server last sent anything, and returns whether to stop waiting.
TimeoutCheck = Callable[[float], bool]

NO_RESPONSE_MESSAGE = "the server does not answer"  # of the error when a TimeoutCheck fires


class StorageConnectionError(HpoError):
    """The database does not exist or does not respond."""


class ErrorKind(Enum):
    """The classes of driver errors, which determine whether a transaction is retried."""

    TRANSIENT = auto()  # a lock conflict, a failover or too many connections; always retried
    DISCONNECTED = auto()  # retried if the database is known to exist
    AUTHENTICATION = auto()  # retried likewise, but not reported as a connection error
    DISK = auto()
    READ_ONLY = auto()
    OTHER = auto()


class Transaction(ABC):
    """A connection that runs one transaction at a time, for one thread at a time.

    The same SQL runs on both backends. Values are always bound as parameters, written `:name`.
    """

    is_postgres: bool

    @abstractmethod
    def run(self, sql: str, **values: Any) -> Sequence[Row]:
        """Run one statement and return its rows.

        A list value can be bound to `IN :name`. `{now}` expands to the database's Unix time.
        """

    def fetch_value(self, sql: str, **values: Any) -> Any:
        """Run one statement and return the first value of its first row, or None."""
        rows = self.run(sql, **values)
        return rows[0][0] if rows else None

    @abstractmethod
    def insert(self, table: str, columns: str, rows: Sequence[Row]) -> None:
        """Insert `rows` in one statement. `columns` is a list of names separated by ", "."""

    @abstractmethod
    def list_tables(self) -> set[str]:
        """Return the names of all tables."""

    @abstractmethod
    def acquire_setup_lock(self) -> None:
        """Take the lock for creating or deleting tables and studies, which can be slow."""

    @abstractmethod
    def get_lock_clause(self, table: str) -> str:
        """Return the suffix that makes a SELECT lock the rows that it reads from `table`."""

    @abstractmethod
    def begin_transaction(self, write: bool, has_timed_out: TimeoutCheck) -> None:
        """Begin a transaction. `has_timed_out` is polled while the server is not responding."""

    @abstractmethod
    def commit_transaction(self) -> bool:
        """Commit, and return whether the connection can be reused."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect, which rolls back an open transaction."""


class Driver(ABC):
    """A backend's connection factory."""

    error_type: type[Exception]  # the base class of the backend's exceptions
    dialect: str  # SQLAlchemy's name for the backend

    @abstractmethod
    def connect(self, timeout: float) -> Transaction:
        """Open a connection, waiting up to about `timeout` seconds."""

    @abstractmethod
    def connect_for_optuna(self, lock_timeout: float) -> Any:
        """Open a DB-API connection in the default transaction mode. `lock_timeout` is in s."""

    @abstractmethod
    def classify_error(self, error: Exception) -> ErrorKind:
        """Return the kind of `error`, an instance of `error_type`."""
