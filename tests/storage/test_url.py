from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

import hpo
from hpo.errors import HpoError
from hpo.storage.cache import CacheDirectory
from hpo.storage.database import Database
from hpo.storage.url import StorageURL


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("sqlite:////a/b.db", "/a/b.db"),
        ("sqlite+pysqlite:////a/b.db?timeout=30", "/a/b.db"),
        ("sqlite:////why?/100% {sure} #1.db", "/why?/100% {sure} #1.db"),
        ("sqlite:////a%20b/c%3Fd=e.db", "/a b/c?d=e.db"),
        ("sqlite:///~/b.db", Path.home() / "b.db"),
        ("sqlite:///b.db", Path("b.db").absolute()),
        (Path("/a%20b/c?d=e"), "/a%20b/c?d=e"),
    ],
)
def test_sqlite_paths(url, file):
    assert StorageURL.parse(url).file == Path(file)


@pytest.mark.parametrize(
    "url",
    [
        "studies.db",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite://directory/studies.db",
        "mysql://me:hunter2@db/hpo",
        "postgresql://me:hunter2",
        "postgresql://me:a@hunter2@db/hpo",
        "postgresql://me:a?b@hunter2@db/hpo",
        "postgresql://me:hunter2@db/hpo?port=five",
        "postgresql://me@db/hpo?sslmode=disable?password=hunter2",
        "postgresql://me@db/hpo?sslmode=disable;password=hunter2",
        "postgresql://me@db/hpo;password=hunter2",
        "postgresql://me@db/hpo&password=hunter2",
        "postgresql://me@db;Pwd=hunter2",
        "postgresql://me@db/hpo password = hunter2",
        "postgresql://me@db/hpo?password:hunter2",
        "postgresql://me@db/hpo?passwd=hunter2",
        "postgresql://me@db/hpo?password=a&hunter2",
        "postgresql://me@db/hpo?password=a&hunter2=b",
        "postgresql://me@db/hpo%3Fpassword%3Dhunter2",
        "postgresql://me:hunter2/hpo",
        "postgresql:///me:hunter2@db/hpo",
        "postgresql:/me:hunter2@db/hpo",
        "host=db password=hunter2",
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(HpoError, match="storage") as raised:
        Database(StorageURL.parse(url))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:hunter 2{@db/hpo",
        "postgresql://me:%68unter%202%7b@db/hpo",
        "postgresql+psycopg2://me@db/hpo?password=hunter+2{",
    ],
)
def test_a_password_is_detected_in_any_encoding(url):
    storage_url = StorageURL.parse(url)
    assert storage_url.is_revealed_by(f"--storage={url}")
    assert not storage_url.is_revealed_by("postgresql://me@db/hpo")
    redacted = storage_url.redact_passwords("hunter 2{ hunter%202%7B")
    assert "unter" not in f"{storage_url} {storage_url!r} {redacted}"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:pw@a:5432,b:5433/hpo?target_session_attrs=any",
        "postgresql://a,b/hpo",
        "postgresql://me@[::1]:5433,[::2]:5434/hpo",
        "postgresql://me@%2Fvar%2Frun%2Fpostgresql:5433/h%20po",
        "postgresql:///hpo?host=/var/run/postgresql&port=5433",
        "postgresql://db:5432/hpo?user=me&password=a@b",
        "postgres://",
    ],
)
def test_a_url_is_parsed_as_by_libpq(url):
    expected = {key: value for key, value in conninfo_to_dict(url).items() if value != ","}
    assert StorageURL.parse(url).options == expected
    expected.pop("password", None)
    assert StorageURL.parse(StorageURL.parse(url).public_url).options == expected


@pytest.mark.parametrize(
    "url", ["postgresql://me:hunter2@db/hpo", "postgres://me@db/a.toml?password=hunter2"]
)
@pytest.mark.parametrize("argument_type", [str, Path])
def test_a_url_given_as_a_study_is_not_shown(tmp_path, url, argument_type):
    (tmp_path / "empty.db").touch()
    with pytest.raises(HpoError) as raised:
        hpo.load_study(argument_type(url), storage=tmp_path / "empty.db")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("value", ["soon", "nan", "inf", "-1"])
@pytest.mark.parametrize("variable", ["HPO_DB_PATIENCE", "HPO_CACHE_GB"])
def test_an_invalid_environment_number_is_rejected(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(HpoError, match=f"{variable} cannot be '{value}'"):
        Database(StorageURL.parse()), CacheDirectory()
