"""Serve the dashboard with waitress."""

import errno
import logging
import signal
import socket
import warnings
from collections.abc import Callable
from contextlib import suppress
from wsgiref.types import WSGIApplication

from hpo.errors import HpoError
from hpo.storage.database import Database
from hpo.storage.url import StorageURL
from hpo.views.dashboard.guard import AccessPolicy, add_access_control

_THREAD_COUNT = 8
_MAX_REQUEST_BYTES = 1 << 22  # the largest legitimate request body is a study's note


class _ReadOnlyDatabase(Database):
    """Prevents the migration that reading a study of an earlier release would trigger."""

    @property
    def is_writable(self) -> bool:
        return False


def create_app(storage_url: StorageURL, policy: AccessPolicy) -> WSGIApplication:
    from hpo.views.dashboard.application import DashboardApplication

    database_class = Database if policy.allow_edits else _ReadOnlyDatabase
    # A pooled connection would apply the old write-ahead log to a replaced SQLite file.
    database = database_class(storage_url, pooled=False)
    return add_access_control(DashboardApplication(database, policy.allow_edits), policy)


def serve_dashboard(
    storage_url: StorageURL, policy: AccessPolicy, port: int, on_listening: Callable[[str], None]
) -> None:
    """Listen on `port`, call `on_listening` with the URL, and serve until SIGINT or SIGTERM."""
    from waitress import create_server

    with _bind_socket(policy.host, port) as listener, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        app = create_app(storage_url, policy)
        _disable_warnings()
        server = create_server(
            app, sockets=[listener], threads=_THREAD_COUNT, max_request_body_size=_MAX_REQUEST_BYTES
        )
        on_listening(_format_url(*listener.getsockname()[:2]))
        server.run()


def _disable_warnings() -> None:
    """waitress warns of concurrent requests, and Optuna of every conditional parameter."""
    for logger_name in ("waitress.queue", "optuna"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    warnings.simplefilter("ignore")


def _bind_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        match getattr(error, "errno", None):
            case errno.EADDRINUSE:
                message = (
                    f"Port {port} is in use on {host}. "
                    "Stop what listens there, or give another --port."
                )
            case errno.EACCES:
                message = f"You may not listen on port {port}. Give --port 1024 or up."
            case _:
                message = f"Cannot listen on {host!r}. Give --host one of this machine's addresses."
        raise HpoError(message) from None


def _format_url(host: str, port: int) -> str:
    """Return a URL for the bound `host`, with a wildcard address replaced by loopback."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
