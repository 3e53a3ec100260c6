"""Open a file as frames of cells, together with the parser of its numbers."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpo.config.data import DataSettings, get_skipped_line_numbers
from hpo.data.frame import Frame
from hpo.data.label_file import find_adjacent_table, join_label_file
from hpo.data.parsing.number_parser import NumberParser
from hpo.data.parsing.query_number_parser import QueryNumberParser
from hpo.data.schema import Schema
from hpo.data.schema_inference.header import detect_header
from hpo.data.skipped_lines import SkippedLines
from hpo.errors import HpoError
from hpo.io.delimited import TextOptions
from hpo.io.files import open_source
from hpo.io.npy import NpySource
from hpo.io.source import Batch, Record, Source
from hpo.io.workbook import WorkbookSource


class DataFile:
    """A `Source` whose cells can be parsed. Nothing is inferred from the cells if `is_query`."""

    def __init__(
        self, source: Source, number_parser: NumberParser, *, is_query: bool = False
    ) -> None:
        self.source = source
        self.name = source.name
        self.notes = source.notes
        self.number_parser = number_parser
        self.is_query = is_query

    @property
    def header(self) -> list[str]:
        return self.source.header

    @property
    def has_header(self) -> bool | None:
        """None until `header` has been read, unless the settings declare it."""
        return self.source.has_header

    @property
    def head_records(self) -> list[Record]:
        return self.source.head_records

    def iter_records(self, skip_lines: int = 0) -> Iterator[Record]:
        return self.source.iter_records(skip_lines)

    def disable_quoting(self) -> None:
        self.source.disable_quoting()

    def iter_frames(self) -> Iterator[Frame]:
        """Yield the file in chunks of a few megabytes."""
        for columns, start in self.source.iter_nonempty_batches():
            yield self._make_frame(columns, start)

    def read_frame(self, column_indices: Collection[int] | None = None) -> Frame:
        """Read the whole file. Columns that are not in `column_indices` may be null."""
        return self._make_frame(self.source.read_columns(column_indices))

    def read_head(self, row_count: int) -> Frame:
        """Read the first `row_count` rows. With 0, only the header is read."""
        if not row_count:
            return self._make_frame([pa.nulls(0, pa.string())] * len(self.header))
        frame = self._make_frame(self.source.read_columns(min_rows=row_count))
        return frame if len(frame) <= row_count else frame.take(np.arange(row_count))

    def _make_frame(self, columns: Batch, start: int = 0) -> Frame:
        def locate_cell(row: int, column: int) -> str:
            row_location = self.source.locate_row(start + row)
            return f"{self.name}, {row_location}, column {self.header[column]!r}"

        return Frame(
            self.name, self.header, columns, self.number_parser, locate_cell, start, self.is_query
        )


def open_file(
    path: Path,
    settings: DataSettings | None = None,
    *,
    encoding: str | None = None,
    known_columns: Sequence[str] = (),
) -> DataFile:
    """Open a file whose format is inferred from its own cells.

    Without `settings`, as for a submission, the file must have a header, and has this `encoding`
    unless it is UTF-8. A test file whose first line is one of the training file's `known_columns`
    has only that column, whatever delimiters its texts contain.
    """
    if settings is None:
        source = _open_source(path, True, TextOptions(encoding))
    elif path == settings.train:
        source = _open_training_source(settings)
    else:
        options = TextOptions(
            settings.encoding,
            preferred_delimiter=settings.delimiter,
            single_columns=known_columns,
            has_settings=True,
        )
        source = _join_adjacent_table(_open_source(path, settings.header, options), path, options)
        if settings.skip_rows and settings.train.exists():
            training_source = _open_training_source(settings)
            _skip_repeated_lines(
                source, SkippedLines.from_source(training_source, settings.skip_rows)
            )
    parser = NumberParser(
        settings.decimal if settings else None,
        "," if source.delimiter == ";" else ".",  # semicolons go with decimal commas
        (settings.missing or ()) if settings else (),
    )
    if isinstance(source, WorkbookSource):
        if parser.decimal_separator is None and not source.has_ambiguous_text():
            parser.decimal_separator = "."
        source.decimal_separator = parser.decimal_separator
    return DataFile(source, parser)


def open_query_file(path: Path, schema: Schema) -> DataFile:
    """Open a file whose cells are parsed by `schema`."""
    expected_columns = _get_expected_columns(schema)
    is_single_column = len(expected_columns) == 1 and schema.has_header is not False
    options = TextOptions(
        schema.encoding,
        preferred_delimiter=schema.delimiter if schema.is_delimiter_declared else None,
        single_columns=expected_columns if is_single_column else (),
    )
    source = _open_source(path, schema.has_header, options, expected_columns)
    if len(expected_columns) > 1 or schema.id_column:
        source = _join_adjacent_table(source, path, options)
    _skip_repeated_lines(source, schema.skipped_lines)
    is_workbook = isinstance(source, WorkbookSource)
    parser = QueryNumberParser.from_schema(schema, source.delimiter, is_workbook=is_workbook)
    if isinstance(source, WorkbookSource):
        source.decimal_separator = parser.decimal_separator
    return DataFile(source, parser, is_query=True)


def _get_expected_columns(schema: Schema) -> Sequence[str]:
    """Return names that only the header of a query file can hold in one row, if there are any."""
    if schema.features:
        return schema.input_columns
    is_grid = schema.layout not in ("long", "baskets") and schema.long_columns is None
    # One record of a long file could hold all of a very few items.
    return schema.items if is_grid and len(schema.items) > 2 else ()


def _open_training_source(settings: DataSettings) -> Source:
    lines = get_skipped_line_numbers(settings.skip_rows)
    options = TextOptions(settings.encoding, settings.delimiter, has_settings=True)
    is_title_declared = settings.skip_rows == 0 or 1 in lines
    source = _open_source(
        settings.train, settings.header, options, may_have_title=not is_title_declared
    )
    if isinstance(source, NpySource) != bool(settings.labels):
        raise HpoError(
            f"{source.name}: a .npy matrix needs `labels` (--labels), a file with the target of "
            "each row, and no other format takes it. Add or remove `labels`."
        )
    if isinstance(source, NpySource) and settings.labels:
        source = _join_table(source, settings.labels, options)
    if lines and not source.has_lines:
        raise HpoError(f"{source.name} is not text or a workbook. Remove `skip_rows`.")
    source.excluded_lines = lines if isinstance(lines, range) else frozenset(lines)
    return source


def _join_adjacent_table(source: Source, path: Path, options: TextOptions) -> Source:
    """Give a .npy matrix of queries the ids and features in the table of the same name."""
    if isinstance(source, NpySource) and (table_path := find_adjacent_table(Path(path))):
        return _join_table(source, table_path, options)
    return source


def _join_table(matrix: NpySource, path: Path, options: TextOptions) -> Source:
    def open_table(table_path: Path, has_header: bool) -> Source:
        return _open_source(table_path, has_header, options, may_have_title=False)

    return join_label_file(matrix, path, open_table)


def _skip_repeated_lines(source: Source, skipped_lines: SkippedLines) -> None:
    if lines := skipped_lines.find_repeated_lines(source):
        source.excluded_lines = lines
        source.add_note(f"lines skipped, as in the training file: {len(lines):,}.")


def _open_source(
    path: Path,
    has_header: bool | None,
    options: TextOptions,
    expected_columns: Sequence[str] = (),
    *,
    may_have_title: bool = True,
) -> Source:
    detector = partial(
        detect_header,
        has_header=has_header,
        expected_columns=expected_columns,
        may_have_title=may_have_title,
    )
    return open_source(Path(path), has_header, detector, options)
