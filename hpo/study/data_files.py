"""Recognize the data files of a stored study, and load them when it resumes."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from hpo.config.data import PATH_KEYS, DataSettings
from hpo.config.tasks import TaskName
from hpo.data.fingerprints import compute_fingerprint, compute_fingerprints
from hpo.data.schema import Schema
from hpo.data.train_test import TrainTestData
from hpo.models.registry import load_model_code
from hpo.storage.studies import StoredStudy
from hpo.workers.forking import compute_in_fork, is_fork_safe

_MAX_FORKED_READ_BYTES = 1 << 25  # for larger files, copying the data would cost more than it saves


def load_study_file_data(
    study: StoredStudy | None, settings: DataSettings, task: TaskName
) -> TrainTestData:
    """Return the data that `settings` name. `study` is the stored study of that name, if any.

    While the reading options are unchanged, no inference runs again: unchanged files stand for
    the stored arrays, and other files are parsed by the stored schema.
    """
    stored = study and study.definition.data
    if not (study and stored and study.definition.task == task):
        return _load_files(settings, task)
    disables_context = settings.context is False and stored.context is not False
    if disables_context or _get_reading_options(stored) != _get_reading_options(settings):
        return _load_files(settings, task)

    from hpo.storage.migrations.data_files import restore_template
    from hpo.storage.study_data import StudyData

    data = StudyData(study)
    fingerprints = compute_fingerprints(settings)
    if len(fingerprints) == len(settings.paths) and fingerprints == study.definition.fingerprints:
        test, template = data.load_test_set(), data.load_template()
        return TrainTestData(data.train, test, template, schema=data.schema)
    return restore_template(_load_files(settings, task, data.schema), study.definition)


def is_data_file(path: Path, study: StoredStudy) -> bool:
    """Return whether the file at `path` is one of the study's, even if it was moved or copied."""
    size = path.stat().st_size
    for key in PATH_KEYS:
        if not (recorded := getattr(study.definition.data, key, None)):
            continue
        recorded_exists = recorded.is_file()
        has_same_name = path.name == recorded.name
        if recorded_exists and path.samefile(recorded):
            return True
        if key == "sample_submission":
            if recorded_exists and not has_same_name:
                continue  # users often copy the sample to begin a submission
        elif has_same_name and not recorded_exists:
            return True  # the file was moved, and may have been edited since
        if fingerprint := study.definition.fingerprints.get(key):
            if fingerprint.startswith(f"{size}:") and fingerprint == compute_fingerprint(path):
                return True
        else:
            from hpo.storage.migrations.data_files import has_stored_content

            if has_stored_content(path, key, study):
                return True
    return False


def _load_files(
    settings: DataSettings, task: TaskName, schema: Schema | None = None
) -> TrainTestData:
    """Read the files. If Numba has yet to be imported, that happens at the same time."""

    def read_files() -> TrainTestData:
        from hpo.data.load import load_data

        return load_data(settings, task, schema)

    are_small_files = all(path.is_file() for path in settings.paths) and (
        sum(path.stat().st_size for path in settings.paths) <= _MAX_FORKED_READ_BYTES
    )
    if "numba" not in sys.modules and are_small_files and is_fork_safe():
        return compute_in_fork(read_files, partial(load_model_code, task))
    return read_files()


def _get_reading_options(settings: DataSettings) -> dict[str, Any]:
    """Return the settings other than paths, and whether `context` names a file."""
    return settings.model_dump(exclude=set(PATH_KEYS)) | {"context": bool(settings.context)}
