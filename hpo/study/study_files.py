"""Resolve a study file to a stored study, but only to one that the file defines."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from hpo.config.data import PATH_KEYS, TEST_KEYS, DataSettings
from hpo.config.definition import Definition
from hpo.config.space import parse_space
from hpo.config.study import Settings, read_data_settings
from hpo.data.fingerprints import compute_fingerprints
from hpo.errors import HpoError
from hpo.models.registry import get_search_space_spec
from hpo.storage.database import Database
from hpo.storage.studies import StoredStudy, find_study, list_studies
from hpo.study.data_files import load_study_file_data
from hpo.study.settings import read_settings

log = logging.getLogger(__name__)


def is_study_file(study: str | Path) -> bool:
    """Return whether the argument STUDY is a file rather than a study's name."""
    return isinstance(study, Path) or study.lower().endswith(".toml")


def find_study_by_file(database: Database, file: Path) -> StoredStudy:
    """Return the study that `file` names, if it also defines it. The test data may differ."""
    settings = read_settings(file, find_study=partial(find_study, database))
    study = find_study(database, settings.name)
    if not (changes := _list_changes(settings, study)):
        return study
    remedy = f"Give the name {study.name} to reach that study, or another name in the file"
    for other in list_studies(database):
        if _matches_definition(settings, other.definition):
            remedy = f"It defines {other.name!r}: give that name, or put it in the file"
            break
    raise HpoError(
        f"{file} does not define the study {study.name!r}: {'; '.join(changes)}. {remedy}."
    )


def find_changed_test_settings(file: Path | None, definition: Definition) -> DataSettings | None:
    """Return the [data] of the study `file`, if its test files may differ from the stored ones.

    Without `file`, the paths are those that `definition` recorded.
    """
    data = read_data_settings(file) if file else definition.data
    if not (data and data.test):
        return None
    stored_test = definition.data and definition.data.test
    if stored_test and stored_test.name == data.test.name and not data.test.exists():
        log.info(
            "%s is no longer there, so the test set that is stored with the study is used. "
            "If it has moved, give the study file in its new location, or --test FILE.",
            data.test,
        )
        return None
    keys = {*TEST_KEYS, "context"}  # the context file serves both sets
    current = compute_fingerprints(data.model_copy(update=dict.fromkeys(set(PATH_KEYS) - keys)))
    stored = {key: value for key, value in definition.fingerprints.items() if key in keys}
    return data if current != stored or not current else None


def _list_changes(settings: Settings, study: StoredStudy) -> list[str]:
    """Read the data only if the settings and the fingerprints do not already match."""
    data = settings.data
    assert data
    if _matches_definition(settings, study.definition):
        return []
    if not data.train.exists():
        return [f"its settings differ, and {data.train.name} is not there to compare"]

    from hpo.study.builder import StudyBuilder

    if not (data.test and data.test.exists()):
        data = data.model_copy(update=dict.fromkeys(TEST_KEYS))
    builder = StudyBuilder(settings, load_study_file_data(study, data, settings.task))
    stored = study.definition
    return builder.list_scoring_changes(stored) or builder.list_space_changes(stored)


def _matches_definition(settings: Settings, stored: Definition) -> bool:
    """Return whether the explicit settings and the training files are those of `stored`."""
    if not (settings.data and stored.data) or settings.task != stored.task:
        return False
    if _get_training_options(settings.data) != _get_training_options(stored.data):
        return False
    if (settings.search.sampler == "grid") != (stored.search.sampler == "grid"):
        return False
    space = parse_space(settings.space, get_search_space_spec(settings.task))
    is_equal = {
        f"space.{name}": dimension == stored.dimensions.get(name, dimension)
        for name, dimension in space.items()
    } | {
        f"validation.{key}": getattr(settings.validation, key) == getattr(stored.validation, key)
        for key in settings.validation.model_fields_set
    }
    if is_equal.keys() != set(stored.explicit_keys) or not all(is_equal.values()):
        return False
    fingerprints = compute_fingerprints(settings.data.model_copy(update=dict.fromkeys(TEST_KEYS)))
    if not fingerprints:  # the files are absent, as on a machine that only runs workers
        return settings.data.train.name == stored.data.train.name
    return fingerprints.items() <= stored.fingerprints.items()


def _get_training_options(data: DataSettings) -> dict[str, Any]:
    """Return how the training data is read, with each path reduced to whether it is set."""
    paths = {key: bool(getattr(data, key)) and key not in TEST_KEYS for key in PATH_KEYS}
    return dict(data) | paths
