"""Check that an output file can be written, and would overwrite nothing that a study needs."""

import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hpo.config.data import PATH_KEYS
from hpo.errors import HpoError
from hpo.io.atomic import find_file_descriptor
from hpo.storage.database import Database
from hpo.storage.studies import list_studies
from hpo.storage.url import StorageURL
from hpo.study.data_files import is_data_file
from hpo.study.reader import StudyReader

Input = Path | Database | None

# The first bytes of a database, and of a write-ahead log in either byte order.
_SQLITE_SIGNATURES = (b"SQLite format 3\0", b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
_STUDY_SECTIONS = {"data", "validation", "search", "space"}
_MAX_STUDY_FILE_BYTES = 1 << 20


def check_output_path(path: Path, inputs: Iterable[Input]) -> None:
    """Reject a `path` that is one of the `inputs`, a study file, a database or a study's data.

    A database among the inputs protects its own files and the data files of all its studies, even
    if those have moved. Without one, the default database is used if it is a file.
    """
    inputs = list(inputs)
    databases = [database for database in inputs if isinstance(database, Database)]
    files = [file for file in inputs if isinstance(file, Path)]
    files += [file for database in databases for file in database.url.files]
    for file in files:
        if _is_same_file(path, file):
            raise HpoError(f"-o would overwrite {file}, which is an input. Choose another name.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise HpoError(f"-o cannot be {path}. Name a file in a directory that exists.")
    if not path.is_file() or find_file_descriptor(path) is not None:
        return
    if role := next(_iter_file_roles(path, databases or _open_default_database()), None):
        raise HpoError(
            f"-o would overwrite {path}, which is an input: {role}. Choose another name."
        )


def get_input_paths(study: StudyReader) -> list[Input]:
    data = study.definition.data
    return [study.study_file, study.stored.database, *(data.paths if data else ())]


def try_read_toml(path: Path) -> dict[str, object]:
    """Return the content of a possible study file, or an empty dict if it is not TOML."""
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size < _MAX_STUDY_FILE_BYTES:
            return tomllib.loads(path.read_text("utf-8-sig"))
    return {}


def _iter_file_roles(path: Path, databases: list[Database]) -> Iterator[str]:
    """Yield each role that an existing file has in a study, with the cheapest checks first."""
    resolved = path.resolve()
    database_file = resolved.with_name(resolved.name.rpartition("-")[0] or resolved.name)
    is_journal = resolved.name.endswith(_SQLITE_SUFFIXES) and _is_sqlite_file(database_file)
    if is_journal or _is_sqlite_file(resolved):
        yield "a database"
    if _STUDY_SECTIONS & try_read_toml(resolved).keys() or ".toml" in (
        path.suffix,
        resolved.suffix,
    ):
        yield "a study file"
    # A study file of any database may be beside its data, or in a parent directory.
    for directory in dict.fromkeys([Path.cwd(), *resolved.parents[:3]]):
        for file in directory.glob("*.toml"):
            data = try_read_toml(file).get("data")
            names = [data.get(key) for key in PATH_KEYS] if isinstance(data, dict) else []
            paths = (directory / name for name in names if isinstance(name, str))
            if any(_is_same_file(resolved, data_path) for data_path in paths):
                yield f"data of {file}"
    for database in databases:
        if not database.url.file or database.url.file.exists():
            for study in list_studies(database, skip_unknown=True):
                if is_data_file(resolved, study):
                    yield f"data of the study {study.name!r}"


def _open_default_database() -> list[Database]:
    with suppress(HpoError):
        if (url := StorageURL.parse()).file:
            return [Database(url)]
    return []


def _is_same_file(path: Path, other: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.resolve() == other.resolve() or path.samefile(other)
    return False


def _is_sqlite_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16).startswith(_SQLITE_SIGNATURES)
