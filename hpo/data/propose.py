"""Propose the [data] section that `hpo init` writes, with the reason for each choice."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hpo.config.base import validate_settings
from hpo.config.data import DataSettings
from hpo.config.tasks import TaskName
from hpo.data.context.training import attach_adjacent_context
from hpo.data.data_file import open_file
from hpo.data.label_file import find_adjacent_table
from hpo.data.layouts.kind import respell_columns
from hpo.data.layouts.result import ReadOptions
from hpo.data.load import load_files
from hpo.data.names import format_names
from hpo.data.submissions.file_names import find_template_files
from hpo.data.submissions.sample_keys import QuerySource
from hpo.data.submissions.templates import load_template
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.io.npy import is_npy_file


@dataclass(frozen=True)
class Proposal:
    task: TaskName
    settings: DataSettings
    notes: tuple[str, ...]
    data: TrainTestData  # as read with `settings`


def propose_settings(
    train: Path,
    test: Path | None,
    target: str | None = None,
    task: TaskName | None = None,
    **keys: Any,
) -> Proposal:
    """Read the files, and infer each key of [data] that is not in `keys`."""
    keys |= {"train": train, "test": test, "target": target}
    given_keys = {key: value for key, value in keys.items() if value is not None}
    given = validate_settings(DataSettings, given_keys)
    if is_npy_file(given.train):
        given = _complete_matrix_settings(given)
        target = given.target
    options = ReadOptions(given, is_proposing=True)
    task, data, settings = load_files(options, task or (None if target else "recommend"))
    if settings.layout == "species-columns" and not (given.layout or settings.id):
        _reject_measurements(Path(train), data.train.values)
    notes = list(data.notes)
    if settings.id and not given.id:
        notes.append(f"Took {settings.id!r} as the id.")
    if settings.group and not given.group:
        notes.append(
            f"Took {settings.group!r} as the group, because its values repeat. Validation then "
            'measures prediction for new ones; to predict for the same ones, give --group "".'
        )
    if task == "recommend":
        settings, data = attach_adjacent_context(settings, data, notes)
    kind, columns = data.train.kind, data.train.feature_names
    notes.append(
        f"Found {len(data.train):,} {kind.row_noun} of {len(columns):,} {kind.column_noun}: "
        f"{format_names(columns, 100 if settings.features else 8)}."
    )
    for key in ("submission_ids", "sample_submission"):
        if not getattr(given, key):
            settings, data = _attach_adjacent_template(key, task, settings, data, notes)
    return Proposal(task, respell_columns(settings, kind), tuple(notes), data)


def _complete_matrix_settings(settings: DataSettings) -> DataSettings:
    """Default to the label file of the same name as a .npy matrix, and to its only column."""
    labels = settings.labels or find_adjacent_table(settings.train)
    settings = settings.model_copy(update={"labels": labels})
    if settings.target:
        return settings
    label_columns = open_file(settings.train, settings).header[:-1]
    if len(label_columns) > 1:
        raise HpoError(
            f"The label file has the columns {format_names(label_columns)}. Name the one to "
            "predict with --target."
        )
    return settings.model_copy(update={"target": label_columns[0]})


def _reject_measurements(path: Path, values: np.ndarray) -> None:
    """Raise if over a quarter of the nonzero `values` are fractional, which counts are not."""
    if 4 * np.count_nonzero(values % 1) > np.count_nonzero(values):
        raise HpoError(
            f"{path.name} holds measurements rather than counts. Name the column to predict "
            "with --target, or give --layout item-columns to recommend its columns."
        )


def _attach_adjacent_template(
    key: str, task: TaskName, settings: DataSettings, data: TrainTestData, notes: list[str]
) -> tuple[DataSettings, TrainTestData]:
    """Set `key` to the first file beside the test file that has a usual name and fits."""
    if settings.test is None or data.test is None:
        return settings, data
    for path in find_template_files(key, settings.test):
        candidate = settings.model_copy(update={key: path})
        try:
            template = load_template(
                data.test,
                task,
                candidate.submission_ids,
                candidate.sample_submission,
                data.train,
                QuerySource(settings.test, data.schema),
                encoding=settings.encoding,
            )
        except HpoError as error:
            notes.append(f"Did not take {path.name}. {error}")
        else:
            notes.append(f"Took {path.name}, which fits the test set, for the submission.")
            return candidate, replace(data, template=template)
    return settings, data
