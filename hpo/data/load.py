"""Read a study's files: infer a schema from the training file, and apply it to the test file."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from hpo.config.data import DataSettings
from hpo.config.tasks import TaskName, check_target
from hpo.data.context.table import ContextTable
from hpo.data.context.training import attach_context_table, finalize_context
from hpo.data.layouts.result import ReadOptions
from hpo.data.query_file import QueryFile
from hpo.data.schema import Schema
from hpo.data.schema_inference.kind import infer_kind
from hpo.data.schema_inference.training_file import read_training_file
from hpo.data.submissions.groups import read_groups
from hpo.data.submissions.sample_keys import QuerySource
from hpo.data.submissions.templates import load_template
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.io.limits import check_memory


class LoadedFiles(NamedTuple):
    task: TaskName
    data: TrainTestData
    settings: DataSettings  # the given settings, completed with the inferred ones


def load_data(
    settings: DataSettings, task: TaskName, schema: Schema | None = None
) -> TrainTestData:
    """Read and check every file that `settings` names.

    A stored `schema` fixes the features, their types, the parsing rules and the kind of data.
    Levels and items always come from the training file, so the result has a schema of its own.
    """
    data = load_files(ReadOptions(settings), task, schema).data
    pa.default_memory_pool().release_unused()  # or every forked worker inherits the cells' memory
    return data


def load_files(
    options: ReadOptions, task: TaskName | None, stored_schema: Schema | None = None
) -> LoadedFiles:
    """If `task` is None, the target's values decide between classification and regression."""
    settings = options.settings
    _check_settings(settings, task)
    task, train, schema, notes, resolved_settings = read_training_file(options, task, stored_schema)
    if settings.groups:
        train = replace(train, groups=read_groups(settings.groups, train.ids, schema.encoding))
    test, template = None, None
    if settings.test:
        test, _, test_notes = QueryFile(settings.test, schema).read_all(unique_ids=True)
        notes += test_notes
        if not train.is_sparse:
            names = f"{Path(settings.train).name} with {Path(settings.test).name}"
            check_memory(names, train.values.size + test.values.size)
        template = load_template(
            test,
            task,
            settings.submission_ids,
            settings.sample_submission,
            train,
            QuerySource(settings.test, schema),
            schema.encoding,
        )
    data = TrainTestData(train, test, template, tuple(dict.fromkeys(notes)), schema=schema)
    if settings.context:
        context_settings = settings.model_copy(update={"encoding": schema.encoding})
        table = ContextTable.from_file(settings.context, context_settings)
        data = attach_context_table(data, table)
        if stored_schema is None:
            data = data.with_kind(infer_kind(task, resolved_settings, data.train))
    return LoadedFiles(task, finalize_context(data), resolved_settings)


def _check_settings(settings: DataSettings, task: TaskName | None) -> None:
    if settings.group and settings.groups:
        raise HpoError("[data] has both `group` (a column) and `groups` (a file). Keep one.")
    if not settings.test and (settings.submission_ids or settings.sample_submission):
        raise HpoError("`submission_ids` and `sample_submission` need `test` under [data]. Add it.")
    check_target(task or "regress", bool(settings.target))
    if task == "recommend" and (settings.text or settings.labels):
        raise HpoError("`text` and `labels` are for tables. Remove them, or give a `target`.")
    if task == "recommend" and settings.categorical:
        raise HpoError("`categorical` is for tables. Remove it, or change the task.")
    if task == "recommend" and settings.fold:
        raise HpoError("`fold` is for tables. To keep rows together, use `group` instead.")
    if task != "recommend" and (settings.layout or settings.columns):
        raise HpoError(
            "`layout` and `columns` are for recommendations, and `target` for tables. Remove one."
        )
    if task != "recommend" and settings.context:
        raise HpoError("`context` is for checklists. A table has its own columns, so remove it.")
    if settings.columns and settings.layout not in (None, "long"):
        raise HpoError(f'`columns` is for long files. Remove it or layout = "{settings.layout}".')
