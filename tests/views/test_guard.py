"""The dashboard's access control, through its WSGI application."""

import base64

import pytest

import hpo
from hpo.storage.url import StorageURL
from hpo.views.dashboard.guard import AccessPolicy
from hpo.views.dashboard.server import create_app
from tests.views.wsgi import ORIGIN, make_study, send_request

PASSWORD = "pä:ss word"
WRITE_REQUESTS = [
    ("POST", "/api/studies", {"study_name": "new", "directions": ["minimize"]}),
    ("POST", "/api/studies/1/rename", {"study_name": "new"}),
    ("PUT", "/api/studies/1/note", {"version": 2, "body": "changed"}),
    ("POST", "/api/trials/1/tell", {"state": "complete", "values": [0]}),
    ("POST", "/api/trials/1/user-attrs", {"user_attrs": {"a": 1}}),
    ("POST", "/incompatible-rdb-schema", {}),
    ("PATCH", "/api/studies/1", {}),
    ("DELETE", "/api/studies/1", {}),
]


def encode_basic_auth(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


@pytest.fixture
def storage_url(tmp_path):
    make_study(tmp_path / "studies.db", tmp_path / "cache")
    return StorageURL.parse(tmp_path / "studies.db")


def test_default_policy_rejects_every_write(storage_url):
    app = create_app(storage_url, AccessPolicy())
    before = send_request(app, "/api/studies/1")
    for method, path, body in WRITE_REQUESTS:
        response = send_request(app, path, method, body, origin=ORIGIN)
        assert response.status == 403
        assert "--allow-edits" in response.parse_json()["reason"]
    assert send_request(app, "/api/studies/1") == before
    assert before.status == 200
    assert before.headers["X-Frame-Options"] == "DENY"


def test_root_redirects_to_a_relative_url(storage_url):
    response = send_request(create_app(storage_url, AccessPolicy()), "/")
    assert response.headers["Location"] == "/dashboard"


def test_loopback_server_accepts_only_loopback_host_headers(storage_url):
    app = create_app(storage_url, AccessPolicy())
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:8080", "[::1]:8080"):
        assert send_request(app, host=host).status == 200
    for host in ("", "example.org", "localhost.example.org", "127.0.0.1.example.org", "[::1"):
        assert send_request(app, host=host).status == 403


def test_edits_require_the_same_origin(storage_url):
    app = create_app(storage_url, AccessPolicy(allow_edits=True))
    note_request = ("/api/studies/1/note", "PUT", {"version": 2, "body": "mine"})
    assert send_request(app, *note_request).status == 403
    for origin in ("null", "http://example.org", "http://localhost:8081"):
        assert send_request(app, *note_request, origin=origin).status == 403
    response = send_request(app, *note_request, origin=ORIGIN)
    assert (response.status, response.text) == (200, "{}")
    assert send_request(app, "/api/studies/1").parse_json()["note"]["body"] == "mine"


@pytest.mark.parametrize("path", ["/api/studies/1/rename", "/api/studies/1/rename/"])
def test_rename_is_rejected_even_with_edits_allowed(storage_url, path):
    app = create_app(storage_url, AccessPolicy(allow_edits=True))
    response = send_request(app, path, "POST", {"study_name": "new"}, origin=ORIGIN)
    assert response.status == 403
    assert "--from" in response.text
    assert [study.name for study in hpo.list_studies(storage=storage_url.file)] == ["birds"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.org"])
@pytest.mark.parametrize("password", [None, ""])
def test_non_loopback_host_requires_a_password(host, password):
    with pytest.raises(hpo.HpoError, match="HPO_DASHBOARD_PASSWORD"):
        AccessPolicy(host, password=password)


def test_password_protects_every_route_and_does_not_allow_edits(storage_url):
    policy = AccessPolicy("0.0.0.0", password=PASSWORD)
    app, host = create_app(storage_url, policy), "lab.example.org"
    assert PASSWORD not in repr(policy)
    valid_header = encode_basic_auth(PASSWORD)
    invalid_headers = [
        "",
        "Basic é",
        encode_basic_auth(""),
        encode_basic_auth(PASSWORD[:-1]),
        "Bearer" + valid_header.removeprefix("Basic"),
    ]
    for path in ("/dashboard", "/api/studies", "/csv/1", "/static/bundle.js"):
        for header in invalid_headers:
            response = send_request(app, path, host=host, authorization=header)
            assert response.status == 401
            assert response.headers["WWW-Authenticate"].startswith("Basic")
        assert send_request(app, path, host=host, authorization=valid_header).status == 200
    headers = {"host": host, "origin": f"http://{host}", "authorization": valid_header}
    assert send_request(app, "/api/studies/1", "DELETE", {}, **headers).status == 403
