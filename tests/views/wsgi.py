"""Send requests to the dashboard's WSGI application, without a server or a browser."""

import io
import json
from typing import NamedTuple
from wsgiref.util import setup_testing_defaults

import hpo
from hpo.data.simulated.checklists import simulate_competition

HOST = "localhost:8080"
ORIGIN = f"http://{HOST}"

_PINNED_SPACE = {
    "soft_zero": 1,
    "vote": "presence",
    "transform": "log",
    "metric": "manhattan",
    "kernel": "uniform",
    "k": 5,
}


class Response(NamedTuple):
    status: int
    text: str
    headers: dict[str, str]

    def parse_json(self):
        return json.loads(self.text)


def send_request(app, path="/api/studies", method="GET", body=None, host=HOST, **headers):
    content = b"" if body is None else json.dumps(body).encode()
    path, _, query = path.partition("?")
    environ = {
        "REQUEST_METHOD": method,
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_TYPE": "application/json",
        "CONTENT_LENGTH": str(len(content)),
        "HTTP_HOST": host,
        "wsgi.input": io.BytesIO(content),
        **{f"HTTP_{name.upper()}": value for name, value in headers.items()},
    }
    setup_testing_defaults(environ)
    calls = []

    def start_response(status_line, response_headers, exc_info=None):
        calls.append((status_line, response_headers))

    text = b"".join(app(environ, start_response)).decode()
    status_line, response_headers = calls[0]
    return Response(int(status_line[:3]), text, dict(response_headers))


def make_study(storage, cache, name="birds", search=None, **space):
    """Create a study of 200 checklists, with every parameter pinned except those in `space`."""
    counts = simulate_competition(0, 30, 200, 1).train.values
    return hpo.create_study(
        counts, name=name, space=_PINNED_SPACE | space, search=search, storage=storage, cache=cache
    )
