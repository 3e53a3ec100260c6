"""The location of the database. No string form of it reveals a password, even a mistyped one."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, unquote_plus, urlencode

from hpo.errors import PASSWORD_OPTION, HpoError

DEFAULT_FILE = Path("storage/studies.db")

_SYNTAX_HINT = "Give sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE."
# A ? is part of the path unless options such as Optuna's ?timeout=30 follow it. Those are ignored.
_SQLITE_URL = re.compile(r"sqlite(?:\+\w+)?:///(?!:memory:)(.+?)(?:\?\w+=[^/]*)?", re.DOTALL)
# Unlike libpq, this accepts an unescaped password with any character but @. An @ that follows
# ?password= or ?user= is part of that option.
_POSTGRES_URL = re.compile(
    r"""postgres(?:ql)?(?:\+\w+)?://
    (?:(?![^@]*[?&](?:\w*password|user)=)(?P<user>[^:/@]*)(?::(?P<password>[^@]*))?@)?
    (?P<hosts>[^/?]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?""",
    re.VERBOSE | re.DOTALL,
)
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]*)\]|(?P<name>[^:\[\]]*))(?::(?P<port>\d*))?")
_SECRET_OPTIONS = ("password", "sslpassword", "oauth_client_secret")


@dataclass(frozen=True)
class StorageURL:
    """An SQLite `file`, or the libpq connection `options` of a Postgres database."""

    file: Path | None
    options: dict[str, str] = field(default_factory=dict, repr=False, hash=False)
    is_default: bool = False

    @classmethod
    def parse(cls, storage: str | Path | None = None) -> StorageURL:
        """Parse a URL or an SQLite path. None selects HPO_STORAGE, or else `DEFAULT_FILE`."""
        text = str(storage or os.environ.get("HPO_STORAGE", ""))
        if not text or isinstance(storage, Path):
            return cls(Path(text or DEFAULT_FILE).absolute(), is_default=not text)
        if match := _SQLITE_URL.fullmatch(text):
            # Path.expanduser raises for an unknown user, and os.path.expanduser does not.
            return cls.parse(Path(os.path.expanduser(unquote(match[1]))))  # noqa: PTH111
        if match := _POSTGRES_URL.fullmatch(text):
            return cls(None, _parse_libpq_options(match))
        if re.match(r"[\w+]+://", text):
            raise HpoError(f"The storage is neither an SQLite file nor Postgres. {_SYNTAX_HINT}")
        raise HpoError(f"The storage is not a database URL. {_SYNTAX_HINT}")

    @property
    def files(self) -> list[Path]:
        """The files of an SQLite database. Empty for Postgres."""
        return [Path(f"{self.file}{suffix}") for suffix in ("", "-wal", "-shm") if self.file]

    @property
    def public_url(self) -> str:
        """A URL of the same database, without the password."""
        if self.file:
            return f"sqlite:///{str(self.file).replace('%', '%25').replace('?', '%3F')}"
        excluded_keys = ("user", "host", "port", "dbname", *_SECRET_OPTIONS)
        query = {key: value for key, value in self.options.items() if key not in excluded_keys}
        return f"{self}?{urlencode(query)}" if query else str(self)

    def is_revealed_by(self, text: str) -> bool:
        """Return whether `text` contains one of the passwords, plain or URL-encoded."""
        decodings = (text, unquote(text), unquote_plus(text))
        return any(password in decoded for password in self._passwords for decoded in decodings)

    def redact_passwords(self, text: str) -> str:
        """Return `text` with each password, plain or URL-encoded, replaced by ***."""
        for password in self._passwords:
            text = text.replace(quote(password, safe=""), "***").replace(password, "***")
        return text

    @property
    def _passwords(self) -> list[str]:
        return [password for key in _SECRET_OPTIONS if (password := self.options.get(key))]

    def __str__(self) -> str:
        if self.file:
            return str(self.file)
        user = quote(self.options.get("user", ""), safe="")
        database_name = quote(self.options.get("dbname", ""), safe="")
        hosts = self.options.get("host", "").split(",")
        ports = self.options.get("port", "").split(",") * len(hosts)  # one port may serve all hosts
        endpoints = ",".join(map(_format_endpoint, hosts, ports, strict=False))
        return f"postgresql://{user and user + '@'}{endpoints}/{database_name}"


def _format_endpoint(host: str, port: str) -> str:
    host = f"[{host}]" if ":" in host else quote(host, safe="")
    return f"{host}:{port}" if port else host


def _parse_libpq_options(url: re.Match[str]) -> dict[str, str]:
    """Convert a match of `_POSTGRES_URL` to libpq options.

    No error message quotes the URL, because any part of a mistyped one may be the password.
    """
    from psycopg.pq import Conninfo

    if "@" in url["hosts"] + (url["dbname"] or "") or (url["password"] and url[0].count("@") > 1):
        raise HpoError("The storage URL has a misplaced @. In a password, write it as %40.")
    options = {key: unquote(url[key]) for key in ("user", "password", "dbname") if url[key]}
    options |= _parse_endpoints(url["hosts"].split(","))

    pairs = [pair.partition("=") for pair in (url["query"] or "").split("&") if pair]
    known_keys = {option.keyword.decode() for option in Conninfo.get_defaults()}
    if not all(key in known_keys and separator for key, separator, _ in pairs):
        raise HpoError(
            "The storage URL has an option that Postgres does not know. Write options as "
            "?NAME=VALUE&NAME=VALUE, and any & in a password as %26."
        )
    options |= {key: unquote_plus(value) for key, _, value in pairs}
    hosts = [unquote(value) for key, _, value in pairs if key == "host"]
    if len(hosts) > 1 or any(re.fullmatch(r"[^:/]+:\d+", host) for host in hosts):
        options |= _parse_endpoints(hosts)  # SQLAlchemy's syntax: ?host=a:5432&host=b:5432

    public_values = [value for key, value in options.items() if key not in _SECRET_OPTIONS]
    if any(map(PASSWORD_OPTION.search, public_values)):
        raise HpoError(
            "The storage URL has a misplaced password. Put ? before the first option, "
            "and & before each of the others."
        )
    if not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise HpoError(f"The storage URL has a port that is not a number. {_SYNTAX_HINT}")
    return options


def _parse_endpoints(endpoints: list[str]) -> dict[str, str]:
    """Convert "host:port" strings to libpq's comma-separated `host` and `port` options."""
    hosts, ports = [], []
    for endpoint in endpoints:
        if not (match := _HOST_AND_PORT.fullmatch(endpoint)):
            raise HpoError(f"The storage URL has a malformed host or port. {_SYNTAX_HINT}")
        hosts.append(unquote(match["ipv6"] or match["name"] or ""))
        ports.append(match["port"] or "")
    options = {"host": hosts, "port": ports}
    return {key: ",".join(values) for key, values in options.items() if any(values)}
