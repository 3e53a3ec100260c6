"""Open a study file. Numba is imported late, so that the data files can be read meanwhile."""

from functools import partial
from pathlib import Path

from hpo.config.base import validate_settings
from hpo.config.study import Search
from hpo.storage.database import Database
from hpo.storage.studies import try_find_study
from hpo.storage.url import StorageURL
from hpo.study.data_files import load_study_file_data
from hpo.study.reader import StorageLocation
from hpo.study.settings import read_settings
from hpo.study.study import Study


def open_study_file(
    path: str | Path,
    *,
    name: str | None = None,
    trials: int | None = None,
    start_from: str | None = None,
    storage: StorageLocation = None,
    cache: StorageLocation = None,
) -> Study:
    """Create or resume the study that the study file at `path` defines.

    The file can raise a stored study's total of trials, but only `trials` can lower it.
    """
    database = Database(StorageURL.parse(storage))
    settings = read_settings(Path(path), name, partial(try_find_study, database))
    if trials is not None:
        search = validate_settings(Search, dict(settings.search) | {"trials": trials})
        settings = settings.model_copy(update={"search": search})
    assert settings.data is not None
    data = load_study_file_data(
        try_find_study(database, settings.name), settings.data, settings.task
    )

    from hpo.study.builder import StudyBuilder
    from hpo.study.creation import create_or_resume

    stored = create_or_resume(StudyBuilder(settings, data), database, start_from, cache)
    study = Study(stored, cache, Path(path))
    if trials is not None:
        study.set_total(trials)
    return study
