"""Read a DataFrame, an array or a sparse matrix of queries by a schema."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpo.data.column_types.table import make_table
from hpo.data.dataset import Context, DataKind, Dataset
from hpo.data.in_memory.columns import FrameColumn, FrameReader
from hpo.data.in_memory.counts import clean_counts
from hpo.data.in_memory.frames import (
    TEST_NAME,
    find_column_indices,
    get_id_index,
    get_row_ids,
    has_column_names,
    match_positions,
    to_pandas,
    to_table,
)
from hpo.data.in_memory.wide_input import (
    get_matrix_feature,
    is_matrix,
    is_sequence,
    read_matrix,
    wrap_texts,
)
from hpo.data.limits import check_size
from hpo.data.names import format_names, suggest_name
from hpo.data.query_chunk import QueryChunk
from hpo.data.schema import Schema, are_row_numbers
from hpo.errors import HpoError


def read_queries(data: Any, schema: Schema, keep: Sequence[str] = ()) -> QueryChunk:
    """A row number does not identify a user, so users that are only numbered get empty ids."""
    chunk = read_test_set(data, schema, keep)
    dataset = chunk.dataset
    if schema.kind is DataKind.TABLE or (schema.has_row_ids and not are_row_numbers(dataset.ids)):
        return chunk
    return chunk._replace(dataset=replace(dataset, ids=np.zeros(len(dataset), "U1")))


def read_test_set(data: Any, schema: Schema, keep: Sequence[str] = ()) -> QueryChunk:
    """Match a DataFrame's columns to the schema's by name, and an array's by position."""
    if not keep and _is_numeric_table(data, schema):
        return _read_numeric_array(data, schema)
    data = to_pandas(data)
    if not keep and (feature := get_matrix_feature(schema.features)) and is_matrix(data):
        return QueryChunk(read_matrix(data, feature), [], ())
    if len(schema.features) == 1 and schema.features[0].type == "text" and is_sequence(data):
        data = wrap_texts(data, schema.features[0].name)
    table = to_table(data, TEST_NAME, allow_sparse=schema.kind is not DataKind.TABLE)
    is_named = has_column_names(data)
    if is_named:
        indices = find_column_indices(table, schema.input_columns)
    else:
        indices = match_positions(table.shape[1], schema.input_columns)
    reader = FrameReader(table, TEST_NAME, schema) if isinstance(table, pd.DataFrame) else None
    ids = get_row_ids(table)
    if reader and schema.id_column in table.columns and get_id_index(table) is None:
        ids = np.array(_get_text(reader, schema.id_column or ""), str)
    notes: list[str] = []
    if reader and schema.kind is DataKind.TABLE:
        dataset = reader.read_table(ids, schema.features, indices)
        dataset.values[np.isinf(dataset.values)] = np.nan
    else:
        values = reader.encode_counts(schema.items, indices) if reader else table
        values = clean_counts(values, schema.items, TEST_NAME, notes, sparse=schema.is_sparse)
        dataset = Dataset(ids, schema.items, values, kind=schema.kind)
        if reader and schema.has_context and table.shape[1] > len(indices):
            context = _read_context(reader, dataset, schema, set(indices), notes)
            dataset = replace(dataset, context=context)
    return QueryChunk(dataset, _get_kept_columns(reader if is_named else None, keep), tuple(notes))


def _is_numeric_table(data: Any, schema: Schema) -> bool:
    """Return whether `data` is a float64 array with one column for each of only number features."""
    return (
        type(data) is np.ndarray
        and data.dtype == np.float64
        and data.size > 0
        and data.shape[1:] == (len(schema.features),)
        and all(feature.type == "number" for feature in schema.features)
    )


def _read_numeric_array(array: np.ndarray, schema: Schema) -> QueryChunk:
    """Skip the conversion to a DataFrame, which takes longer than predicting a few rows."""
    check_size(TEST_NAME, *array.shape)
    values = np.array(array, order="C")
    schema.parsing_rules.mask_missing_codes(values)
    values[np.isinf(values)] = np.nan
    return QueryChunk(make_table(get_row_ids(array), schema.features, values), [], ())


def _get_text(reader: FrameReader, name: str) -> list[str]:
    names = reader.frame.columns.tolist()
    if name not in names:
        hint = suggest_name(name, names) or f" Its columns are {format_names(names, 12)}."
        raise HpoError(f"{reader.name} has no column {name!r} (to keep).{hint}")
    return FrameColumn(reader, names.index(name), name).to_text()


def _get_kept_columns(reader: FrameReader | None, keep: Sequence[str]) -> list[Any]:
    if not keep:
        return []
    if reader is None:
        raise HpoError(f"{TEST_NAME} has no column names, so `keep` cannot be {list(keep)}.")
    import pyarrow as pa

    return [pa.chunked_array([_get_text(reader, name)], pa.string()) for name in keep]


def _read_context(
    reader: FrameReader, dataset: Dataset, schema: Schema, item_indices: set[int], notes: list[str]
) -> Context | None:
    """Read the columns that are not items as the context columns of a file would be read."""
    from hpo.data.context.columns import read_inline_context
    from hpo.data.frame import Frame
    from hpo.data.layouts.result import ParsedFile
    from hpo.data.parsing.query_number_parser import QueryNumberParser
    from hpo.io.cells import from_strings

    names = [name for index, name in enumerate(reader.frame.columns) if index not in item_indices]

    def locate_cell(row: int, column: int) -> str:
        return f"{reader.name}, column {names[column]!r}, row {row + 1}"

    columns = [from_strings(_get_text(reader, name)) for name in names]
    parser = QueryNumberParser(missing_codes=schema.missing_codes)
    frame = Frame(reader.name, names, columns, parser, locate_cell, is_query=True)
    parsed = ParsedFile(reader.name, dataset, notes, frame=frame)
    return read_inline_context(parsed, schema.to_settings(Path()), is_query=True)
