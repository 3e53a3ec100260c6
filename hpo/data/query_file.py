"""Read a file of queries by a schema."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpo.config.data import DataSettings
from hpo.data.column_types.table import assemble_table
from hpo.data.data_file import open_query_file
from hpo.data.dataset import DataKind
from hpo.data.file_column import FileColumn
from hpo.data.frame import Frame
from hpo.data.layouts.count_data import has_one_query_per_row, read_query_counts
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.limits import check_size
from hpo.data.query_chunk import QueryChunk
from hpo.data.query_dates import detect_date_order
from hpo.data.schema import Schema
from hpo.data.schema_inference.roles import (
    assign_roles,
    is_required_id,
    is_unique_id,
    make_row_numbers,
    require_unique_ids,
)
from hpo.errors import HpoError
from hpo.io.cells import get_chunks

_ID_SAMPLE_ROWS = 10_000


class QueryFile:
    """The file's structure is determined once, on opening, so that every chunk is read alike."""

    def __init__(self, path: Path, schema: Schema, keep: Sequence[str] = ()) -> None:
        self._file = open_query_file(path, schema)
        if schema.infers_date_order and (order := detect_date_order(self._file, schema)):
            schema = schema.with_date_order(order)
        self._schema = schema
        self._keep = keep
        self._settings = schema.to_settings(path)
        source = self._file.source
        source.keeps_empty_rows = True
        self._has_row_per_query = schema.kind is DataKind.TABLE or has_one_query_per_row(
            self._file, self._settings, schema.items
        )
        source.keeps_empty_rows = False
        self._id_column = self._find_id_column() if self._has_row_per_query else None
        # Where rows are numbered, a row of empty cells is a query, or later numbers would shift.
        # Where they have ids, a row with neither an id nor a value is a separator.
        source.keeps_empty_rows = self._has_row_per_query and self._id_column is None

    def iter_chunks(self) -> Iterator[QueryChunk]:
        if not self._has_row_per_query:
            yield self.read_all()
            return
        for frame in self._file.iter_frames():
            yield self._make_chunk(self._parse_rows(frame), is_first=frame.start == 0)

    def read_all(self, *, unique_ids: bool = False) -> QueryChunk:
        """Read the whole file. With `unique_ids`, a repeated or empty id is an error."""
        if not self._has_row_per_query:
            return self._make_chunk(self._parse_counts(None, self._settings), is_first=True)
        frame = self._file.read_frame()
        parsed = self._parse_rows(frame)
        if unique_ids and self._id_column is not None:
            require_unique_ids(frame, self._id_column)
        return self._make_chunk(parsed, is_first=True)

    def _find_id_column(self) -> int | None:
        """Return the schema's id column, or else one that the first rows show to be an id."""
        schema, header = self._schema, self._file.read_head(0)
        if schema.id_column == "":
            return None
        if schema.id_column and (column := header.find_column(schema.id_column)) is not None:
            return column
        has_other_columns = not set(header.header) <= set(schema.input_columns)
        has_rows = self._file.head_records[-1][0] > self._file.source.skipped_lines
        if not (has_other_columns and has_rows):
            return None
        head = self._file.read_head(_ID_SAMPLE_ROWS)
        options = ReadOptions(self._settings, schema.input_columns)
        roles = assign_roles(head, options, counts=schema.kind is not DataKind.TABLE)
        for column in roles.ids:
            if is_required_id(head, roles, column) or is_unique_id(head, column):
                return column
        return None

    def _parse_rows(self, frame: Frame) -> ParsedFile:
        """Parse a frame that has one query per row."""
        if self._id_column is None:
            ids = make_row_numbers(len(frame), frame.start)
        else:
            ids = frame.get_labels(self._id_column)
        if self._schema.kind is DataKind.TABLE:
            dataset = assemble_table(ids, self._schema.features, self._encode_features(frame))
            return ParsedFile(frame.name, dataset, frame=frame)
        ignored = self._settings.ignore
        if self._id_column is not None:
            ignored = (*ignored, frame.header[self._id_column])
        settings = self._settings.model_copy(update={"id": "", "ignore": ignored})
        parsed = self._parse_counts(frame, settings)
        return replace(parsed, dataset=replace(parsed.dataset, ids=ids))

    def _encode_features(self, frame: Frame) -> list[np.ndarray]:
        features, rules = self._schema.features, self._schema.parsing_rules
        check_size(frame.name, len(frame), len(self._schema.column_names))
        columns = [
            FileColumn(frame, frame.require_column(feature.name, "a feature of the training set"))
            for feature in features
        ]
        if self._schema.infers_decimal_separator:  # a cell of any column can then prove it
            names = [feature.name for feature in features if feature.type == "number"]
            frame.resolve_numbers(
                [frame.parse_numbers(frame.require_column(name, "a feature")) for name in names]
            )
        pairs = zip(features, columns, strict=True)
        return [feature.encode(column, rules) for feature, column in pairs]

    def _parse_counts(self, frame: Frame | None, settings: DataSettings) -> ParsedFile:
        schema = self._schema
        kept_names = [name for name in self._keep if name not in schema.items]
        parsed = read_query_counts(
            self._file,
            frame,
            settings.model_copy(update={"ignore": (*settings.ignore, *kept_names)}),
            schema.count_format,
            schema.items,
            sparse=schema.is_sparse,
            with_context=schema.has_context,
            item_noun=schema.kind.column_noun,
        )
        return replace(parsed, dataset=replace(parsed.dataset, kind=schema.kind))

    def _make_chunk(self, parsed: ParsedFile, *, is_first: bool) -> QueryChunk:
        kept = []
        if self._keep:
            if (frame := parsed.get_row_frame()) is None:
                raise HpoError(
                    f"{parsed.name} has no columns to keep in its layout. Leave out --keep."
                )
            for name in self._keep:
                cells = frame.get_text(frame.require_column(name, "to keep"))
                kept.append(pa.chunked_array(get_chunks(cells), cells.type))
        file_notes = self._file.notes if is_first else []
        return QueryChunk(parsed.dataset, kept, (*file_notes, *parsed.notes))
