"""Plain WSGI responses that do not come from optuna-dashboard."""

import html
import json
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

type Headers = list[tuple[str, str]]

_BASIC_AUTH_CHALLENGE = ("WWW-Authenticate", 'Basic realm="knn-hpo", charset="UTF-8"')
_MESSAGE_PAGE = """<!DOCTYPE html><html lang="en"><meta charset="utf-8">{refresh_tag}
<link rel="icon" href="data:,"><title>{title}</title>
<body style="font-family: system-ui, sans-serif; margin: 4rem"><h1>{title}</h1>
<p>{message}</p></body></html>"""


def render_message_page(title: str, message: str, *, refresh: bool = False) -> str:
    """Return an HTML page. With `refresh`, the browser reloads it every 2 seconds."""
    refresh_tag = '<meta http-equiv="refresh" content="2">' if refresh else ""
    return _MESSAGE_PAGE.format(
        title=html.escape(title), message=html.escape(message), refresh_tag=refresh_tag
    )


def send_response(
    environ: WSGIEnvironment,
    start_response: StartResponse,
    status: HTTPStatus,
    headers: Headers,
    text: str,
) -> list[bytes]:
    body = text.encode()
    headers = [*headers, ("Content-Length", str(len(body)))]
    start_response(f"{status.value} {status.phrase}", headers)
    return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]


def send_error(
    environ: WSGIEnvironment, start_response: StartResponse, status: HTTPStatus, reason: str
) -> list[bytes]:
    """Respond in optuna-dashboard's JSON error format. `static/requests.js` displays `reason`."""
    headers = [("Content-Type", "application/json")]
    if status == HTTPStatus.UNAUTHORIZED:
        headers.append(_BASIC_AUTH_CHALLENGE)
    return send_response(environ, start_response, status, headers, json.dumps({"reason": reason}))
