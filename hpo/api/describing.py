"""Describe data files, or the data of a study file, without creating a study."""

from pathlib import Path
from typing import Any

from hpo.analysis.description import Description, describe_data
from hpo.analysis.hidden_count import estimate_hidden_count
from hpo.config.study import Settings, Validation
from hpo.config.tasks import TaskName
from hpo.data.dataset import DataKind
from hpo.data.load import load_data
from hpo.data.propose import propose_settings
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.models.catalog import ModelCatalog
from hpo.study.builder import StudyBuilder
from hpo.study.settings import read_settings
from hpo.study.study_files import is_study_file

_LoadedData = tuple[Settings, TrainTestData, tuple[str, ...]]  # with the notes on reading it


def describe_files(
    file: str | Path,
    test: str | Path | None = None,
    *,
    task: TaskName | None = None,
    **keys: Any,
) -> tuple[Description, tuple[str, ...]]:
    """Return the description, and notes on how the files were read.

    `file` is a training file, read as `hpo init` would read it, or a study file. `test` replaces
    a study file's own test set. `keys` are those of [data], such as `target` and `layout`.
    """
    load = _load_study_file if is_study_file(str(file)) else _load_data_files
    settings, data, notes = load(Path(file), Path(test) if test else None, keys | {"task": task})
    builder = StudyBuilder(settings, data)
    target_name = settings.data.target if settings.data else None
    return describe_data(ModelCatalog(builder.task), builder.data.test, target_name), notes


def _load_study_file(file: Path, test: Path | None, options: dict[str, Any]) -> _LoadedData:
    if given := [key for key, value in options.items() if value is not None]:
        raise HpoError(
            f"{file} already says how its data is read. "
            f"Leave out --{given[0].replace('_', '-')}, or edit the file."
        )
    settings = read_settings(file)
    assert settings.data
    paths = {"test": test or settings.data.test, "submission_ids": None, "sample_submission": None}
    data = load_data(settings.data.model_copy(update=paths), settings.task)
    return settings, data, data.notes


def _load_data_files(train: Path, test: Path | None, options: dict[str, Any]) -> _LoadedData:
    proposal = propose_settings(train, test, **options)
    data, notes, validation = proposal.data, proposal.notes, Validation()
    if data.test and data.train.kind is DataKind.CHECKLISTS:
        estimate = estimate_hidden_count(data.train, data.test)
        validation, notes = Validation(hide=estimate.hide), (*notes, estimate.reason)
    settings = Settings(
        name="described", task=proposal.task, data=proposal.settings, validation=validation
    )
    return settings, data, notes
