"""Access control for the dashboard. optuna-dashboard has none of its own."""

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from hpo.errors import HpoError
from hpo.views.dashboard.responses import Headers, send_error

PASSWORD_VARIABLE = "HPO_DASHBOARD_PASSWORD"
READ_ONLY_MESSAGE = (
    "This dashboard is read-only, so that no visitor can change or delete a study. "
    "Start it with --allow-edits to allow that."
)

_SAFE_METHODS = ("GET", "HEAD")  # sufficient to display every page
_HOST_HEADER_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::[0-9]+)?")
_SECURITY_HEADERS = [("X-Frame-Options", "DENY"), ("X-Content-Type-Options", "nosniff")]


class Rejection(NamedTuple):
    status: HTTPStatus
    reason: str


def is_loopback(host: str) -> bool:
    """Accept only "localhost" and loopback addresses: a domain's owner controls its DNS records."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class AccessPolicy:
    """The access rules of a dashboard that listens on `host`."""

    host: str = "127.0.0.1"
    allow_edits: bool = False
    password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (self.password or is_loopback(self.host)):
            raise HpoError(
                f"--host {self.host!r} is not a loopback address, so other machines could read "
                f"the studies. Set a password in {PASSWORD_VARIABLE}, or leave --host out."
            )

    def check_request(self, environ: WSGIEnvironment) -> Rejection | None:
        """Return why the request must be rejected, or None if it is allowed."""
        host_header = environ.get("HTTP_HOST", "").lower()
        # On other addresses the valid host names are unknown. The password prevents DNS rebinding.
        if is_loopback(self.host) and not _is_loopback_header(host_header):
            return Rejection(HTTPStatus.FORBIDDEN, "Open this dashboard as localhost or 127.0.0.1.")
        authorization = environ.get("HTTP_AUTHORIZATION", "")
        if self.password and not _verify_password(authorization, self.password):
            return Rejection(
                HTTPStatus.UNAUTHORIZED, "Give the dashboard's password, with any user name."
            )
        if environ["REQUEST_METHOD"] in _SAFE_METHODS:
            return None
        if not self.allow_edits:
            return Rejection(HTTPStatus.FORBIDDEN, READ_ONLY_MESSAGE)
        origin = environ.get("HTTP_ORIGIN", "").lower()
        if origin not in (f"http://{host_header}", f"https://{host_header}"):
            return Rejection(
                HTTPStatus.FORBIDDEN, "Edits must come from the dashboard's own pages."
            )
        if environ.get("PATH_INFO", "").rstrip().rstrip("/").endswith("/rename"):
            return Rejection(
                HTTPStatus.FORBIDDEN,
                "Renaming would lose the study's data and settings. "
                "Use `hpo run STUDY --name NEW --from OLD`.",
            )
        return None


def add_access_control(app: WSGIApplication, policy: AccessPolicy) -> WSGIApplication:
    """Wrap `app` in middleware that enforces `policy` and adds security headers."""

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_secure_response(status: str, headers: Headers, exc_info: Any = None) -> Any:
            return start_response(status, [*headers, *_SECURITY_HEADERS], exc_info)

        if rejection := policy.check_request(environ):
            return send_error(environ, start_secure_response, rejection.status, rejection.reason)
        return app(environ, start_secure_response)

    return handle_request


def _is_loopback_header(host_header: str) -> bool:
    """Ignore the port, which an SSH tunnel may change."""
    match = _HOST_HEADER_PATTERN.fullmatch(host_header)
    return match is not None and is_loopback(match[1] or match[2])


def _verify_password(authorization: str, password: str) -> bool:
    """Return whether `authorization` is a Basic header with `password` and any user name."""
    scheme, _, credentials = authorization.partition(" ")
    try:
        received = base64.b64decode(credentials.strip(), validate=True).partition(b":")[2]
    except ValueError:
        return False
    # Comparing digests keeps the running time independent of the password's length as well.
    expected_digest = hashlib.sha256(password.encode(errors="surrogateescape")).digest()
    is_equal = hmac.compare_digest(hashlib.sha256(received).digest(), expected_digest)
    return is_equal and scheme.lower() == "basic"
