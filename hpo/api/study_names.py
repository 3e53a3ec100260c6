"""Choose a name for a new study file that does not collide with another file's study."""

from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from hpo.config.study import get_default_study_name
from hpo.errors import HpoError
from hpo.storage.database import Database
from hpo.storage.studies import list_studies
from hpo.storage.url import StorageURL
from hpo.study.output_paths import try_read_toml
from hpo.study.reader import StorageLocation

_MAX_STEM_LENGTH = 90


def choose_study_name(path: Path, train: Path, train_digest: str, storage: StorageLocation) -> str:
    """Return the name of `train`'s directory, with `path`'s stem or a number if it is in use.

    The name of a stored study with the same `train_digest` is available, so that it can resume.
    """
    stem = get_default_study_name(train)[:_MAX_STEM_LENGTH].removesuffix(".toml")
    used_names = _read_adjacent_names(path, stem) | _read_adjacent_names(train, stem)
    url = StorageURL.parse(storage)
    # A study file can be written while the database is down. `hpo run` checks the name again.
    with suppress(HpoError):
        if not url.file or url.file.exists():
            used_names |= {
                study.name
                for study in list_studies(Database(url))
                if study.definition.digests.get("train") != train_digest
            }
    with_file_stem = [] if path.stem == "study" else [f"{stem}-{path.stem[:_MAX_STEM_LENGTH]}"]
    candidates = chain([stem], with_file_stem, (f"{stem}-{number}" for number in count(2)))
    return next(name for name in candidates if name not in used_names)


def _read_adjacent_names(path: Path, default_name: str) -> set[str]:
    """Return the names in the study files of `path`'s directory."""
    contents = map(try_read_toml, path.resolve().parent.glob("*.toml"))
    return {str(content.get("name", default_name)) for content in contents if "data" in content}
