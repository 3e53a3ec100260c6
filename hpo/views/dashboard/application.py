"""Serve optuna-dashboard over a database that may be empty, or be replaced while it is served."""

import threading
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from optuna_dashboard import _importance

from hpo.errors import HpoError
from hpo.storage import tables
from hpo.storage.database import Database
from hpo.storage.driver import Transaction
from hpo.storage.studies import StoredStudy, list_studies
from hpo.views.dashboard.overrides import DashboardOverrides
from hpo.views.dashboard.responses import render_message_page, send_error, send_response

_DATABASE_TIMEOUT = 2.0  # seconds; short, because the pages retry by polling
_EMPTY_DATABASE_PAGE = render_message_page(
    "No study yet", "This page becomes the dashboard once hpo run has started one.", refresh=True
)
_SELECT_FINISHED_TRIALS = (
    "SELECT trial_id, datetime_complete FROM trials WHERE datetime_complete IS NOT NULL"
)


class _DatabaseFingerprint(NamedTuple):
    """Enough of a database's state to detect later whether anything was removed or replaced."""

    study_keys: set[tuple[Any, ...]]
    last_trial: tuple[Any, ...] | None  # the id and the completion time of the last finished trial


class DashboardApplication:
    """A WSGI application. The constructor checks the connection, and creates no tables."""

    def __init__(self, database: Database, allow_edits: bool) -> None:
        self._database = database
        self._allow_edits = allow_edits
        self._lock = threading.Lock()
        self._overrides: DashboardOverrides | None = None
        self._fingerprint = _DatabaseFingerprint(set(), None)
        self._refresh_app()
        database.timeout = min(database.timeout, _DATABASE_TIMEOUT)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # optuna-dashboard fails on a request for its script that lacks this header.
        environ.setdefault("HTTP_ACCEPT_ENCODING", "")
        try:
            app = self._refresh_app() or _serve_empty_database
        except HpoError as error:
            return send_error(environ, start_response, HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        return app(environ, start_response)

    def _refresh_app(self) -> WSGIApplication | None:
        """Return the application for the current database, or None if that has no tables.

        Optuna caches trials by id, and a replaced file or a restored backup reuses ids. The
        application is therefore rebuilt whenever a study or a trial has disappeared.
        """
        with self._lock:
            if not self._database.read(_has_optuna_tables):
                self._overrides = None
                return None
            studies = list_studies(self._database)
            fingerprint, is_superset = self._database.read(
                lambda transaction: _compare_fingerprint(transaction, studies, self._fingerprint)
            )
            if not (self._overrides and is_superset):
                _importance.param_importance_cache.clear()
                storage = self._database.to_optuna_storage()
                self._overrides = DashboardOverrides(storage, self._allow_edits)
            self._fingerprint = fingerprint
            self._overrides.set_studies(studies)
            return self._overrides.app


def _serve_empty_database(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    path = environ.get("PATH_INFO", "")
    if not path.startswith("/api/"):
        headers = [("Content-Type", "text/html")]
        return send_response(environ, start_response, HTTPStatus.OK, headers, _EMPTY_DATABASE_PAGE)
    if (environ["REQUEST_METHOD"], path) == ("GET", "/api/studies"):
        headers = [("Content-Type", "application/json")]
        body = '{"study_summaries": []}'
        return send_response(environ, start_response, HTTPStatus.OK, headers, body)
    reason = "The database has no study yet."
    return send_error(environ, start_response, HTTPStatus.NOT_FOUND, reason)


def _has_optuna_tables(transaction: Transaction) -> bool:
    return tables.is_ready(transaction) or "alembic_version" in transaction.list_tables()


def _compare_fingerprint(
    transaction: Transaction, studies: list[StoredStudy], previous: _DatabaseFingerprint
) -> tuple[_DatabaseFingerprint, bool]:
    """Return the current fingerprint, and whether the database still contains `previous`."""
    names = {tuple(row) for row in transaction.run("SELECT study_id, study_name FROM studies")}
    # A migration to a new model version may rescore a study's trials.
    versions = {(study.study_id, study.uid, study.definition.model_version) for study in studies}
    last_rows = transaction.run(f"{_SELECT_FINISHED_TRIALS} ORDER BY trial_id DESC LIMIT 1")
    current = _DatabaseFingerprint(names | versions, next(map(tuple, last_rows), None))

    is_superset = previous.study_keys <= current.study_keys
    if is_superset and (trial := previous.last_trial):
        rows = transaction.run(f"{_SELECT_FINISHED_TRIALS} AND trial_id = :id", id=trial[0])
        is_superset = trial in map(tuple, rows)
    return current, is_superset
