"""Read a training file, and record in a schema how it was read."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from hpo.config.data import DataSettings, get_skipped_line_numbers
from hpo.config.tasks import TaskName
from hpo.data.data_file import DataFile, open_file
from hpo.data.dataset import Dataset
from hpo.data.frame import SAMPLE_ROWS
from hpo.data.layouts.count_data import read_training_counts
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.schema import Schema
from hpo.data.schema_inference.features import infer_table_task
from hpo.data.schema_inference.footers import reject_footnote
from hpo.data.schema_inference.header_rows import describe_extra_header_rows
from hpo.data.schema_inference.kind import infer_kind
from hpo.data.schema_inference.table import TableReader
from hpo.data.schema_inference.totals import drop_total_rows
from hpo.data.skipped_lines import SkippedLines
from hpo.errors import HpoError


class TrainingFile(NamedTuple):
    task: TaskName
    dataset: Dataset
    schema: Schema
    notes: list[str]
    settings: DataSettings  # the given settings, completed with the inferred ones


def read_training_file(
    options: ReadOptions, task: TaskName | None, stored_schema: Schema | None = None
) -> TrainingFile:
    """Read `options.settings.train`. The test file only helps to choose the layout and columns."""
    if stored_schema is not None:
        options = replace(options, settings=_apply_schema(options.settings, stored_schema))
    if task != "recommend":
        return _read_table(options, task, stored_schema)
    if stored_schema is None or options.settings.features is not None:
        return _read_counts(options, stored_schema)
    return _read_stored_items(options, stored_schema)


def infer_file_task(settings: DataSettings) -> tuple[TaskName, str]:
    """Return the task that suits `settings.target`, and the reason."""
    frame = drop_total_rows(open_file(settings.train, settings).read_frame(), [])
    return infer_table_task(frame, frame.require_column(settings.target or "", "the target"))


def _apply_schema(settings: DataSettings, schema: Schema) -> DataSettings:
    """Fill in from `schema` the settings that would otherwise be inferred again."""
    stored: dict[str, Any] = {
        "features": schema.input_columns if schema.features else None,
        "missing": schema.missing_codes,
        "dates": schema.date_order,
        # Without a header, a title is detected only while `header` is unset.
        "header": None if schema.skipped_lines.leading_count else schema.has_header,
        "encoding": schema.encoding,
        "id": schema.id_column,
        "layout": schema.layout,
        "columns": schema.long_columns,
        "context": False if schema.items and not schema.has_context else None,
    }
    if schema.items:
        time_format = schema.count_format.time
        stored["time"] = time_format.column if time_format else False
        stored["dates"] = stored["dates"] or (time_format and time_format.date_order)
    unset = {key: value for key, value in stored.items() if getattr(settings, key) is None}
    return settings.model_copy(update=unset)


def _open_training_file(settings: DataSettings, stored_schema: Schema | None) -> DataFile:
    file = open_file(settings.train, settings)
    is_same_dialect = stored_schema and stored_schema.delimiter == file.source.delimiter
    if stored_schema and stored_schema.decimal_separator and is_same_dialect:
        file.number_parser.default_separator = stored_schema.decimal_separator
        if stored_schema.has_thousands_separators:  # 1.234 then means what it did before
            file.number_parser.proven_separators.add(stored_schema.decimal_separator)
    return file


def _read_table(
    options: ReadOptions, task: TaskName | None, stored_schema: Schema | None
) -> TrainingFile:
    settings = options.settings
    file = _open_training_file(settings, stored_schema)
    if stored_schema is None and (problem := describe_extra_header_rows(file, settings)):
        raise HpoError(problem)
    frame = drop_total_rows(file.read_frame(), file.notes)
    target_column = frame.require_column(settings.target or "", "the target")
    if stored_schema is None and target_column == 0:  # a row without a target is left out
        reject_footnote(frame)
    if task is None:
        task, reason = infer_table_task(frame, target_column)
        file.notes.append(
            f"Chose to {task}, because {frame.header[target_column]!r} {reason}. "
            "--task overrides it."
        )
    test_frame = None
    if settings.test and settings.features is None:
        known_columns = frame.header if file.has_header else ()
        test_file = open_file(settings.test, settings, known_columns=known_columns)
        test_frame = test_file.read_head(SAMPLE_ROWS)
    reader = TableReader(options, task, test_frame, stored_schema.features if stored_schema else ())
    parsed, features = reader.read_table(frame)
    return _make_result(file, parsed, options, task, stored_schema, features=features)


def _read_counts(options: ReadOptions, stored_schema: Schema | None) -> TrainingFile:
    settings = options.settings
    if stored_schema is not None:
        options = replace(options, stored_format=stored_schema.count_format)
    files = [_open_training_file(settings, stored_schema)]
    if settings.test:
        files.append(open_file(settings.test, settings))
    try:
        parsed, count_format = read_training_counts(files, options)
    except HpoError as error:
        # A grid may have rows of text, such as observers, so they only explain another error.
        with suppress(HpoError):
            if problem := describe_extra_header_rows(files[0], settings):
                error = HpoError(f"{error} {problem}")
        raise error from None
    return _make_result(
        files[0], parsed, options, "recommend", stored_schema, count_format=count_format
    )


def _read_stored_items(options: ReadOptions, schema: Schema) -> TrainingFile:
    """Read counts in which new items may occur, but no stored item is mistaken for metadata."""
    settings = options.settings.model_copy(update={"features": schema.items})
    with_stored_items = replace(options, settings=settings)
    try:
        result = _read_counts(options, schema)
    except HpoError:
        with suppress(HpoError):
            return _read_counts(with_stored_items, schema)
        raise
    if set(result.dataset.columns) < set(schema.items) and result.schema.layout != "long":
        with suppress(HpoError):  # the file may not have the other items at all
            return _read_counts(with_stored_items, schema)
    return result


def _get_headerless_settings(file: DataFile, given: DataSettings) -> dict[str, Any]:
    """Return the settings that select the same rows of a file without a header again."""
    if file.has_header is not False:
        return {}
    if not (title_lines := file.source.skipped_lines):
        return {"header": False}
    lines = {*range(1, title_lines + 1), *get_skipped_line_numbers(given.skip_rows)}
    return {"header": False, "skip_rows": tuple(sorted(lines)) if given.skip_rows else title_lines}


def _make_result(
    file: DataFile,
    parsed: ParsedFile,
    options: ReadOptions,
    task: TaskName,
    stored_schema: Schema | None,
    **schema_fields: Any,
) -> TrainingFile:
    given = options.settings
    inferred = parsed.inferred_settings | _get_headerless_settings(file, given)
    resolved = given.model_copy(update=inferred)
    kind = stored_schema.kind if stored_schema else infer_kind(task, resolved, parsed.dataset)
    dataset = replace(parsed.dataset, kind=kind)
    # Columns that the user did not select are not ignored in queries, so a new item is reported.
    selection = resolved if options.is_proposing else given
    query_settings = resolved.model_copy(
        update={
            "features": selection.features,
            "ignore": selection.ignore,
            "id": "" if given.id == "" else resolved.id,
        }
    )
    parser = file.number_parser
    schema = Schema.from_columns(
        dataset,
        query_settings,
        decimal_separator=parser.get_inferred_separator(counts=task == "recommend"),
        has_thousands_separators=parser.has_thousands_separators,
        delimiter=file.source.delimiter,
        skipped_lines=SkippedLines.from_source(file.source, resolved.skip_rows),
        **schema_fields,
    )
    return TrainingFile(task, dataset, schema, [*file.notes, *parsed.notes], resolved)
