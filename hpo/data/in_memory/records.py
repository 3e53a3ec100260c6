"""Read user-item data that is not a matrix: a long DataFrame, or lists of item names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array

from hpo.config.data import DataSettings, LongColumns
from hpo.data.dataset import DataKind, Dataset
from hpo.data.frame import Frame
from hpo.data.in_memory.frames import TEST_NAME, TRAINING_NAME, make_positional_names
from hpo.data.item_index import describe_unknown_items, find_item, index_items
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.columns.records import MAX_LONG_COLUMNS
from hpo.data.layouts.count_format import CountFormat
from hpo.data.layouts.counts import reindex_items
from hpo.data.layouts.long import read_long
from hpo.data.layouts.result import ReadOptions
from hpo.data.limits import MAX_COUNT
from hpo.data.names import normalize_code, normalize_name
from hpo.data.parsing.number_parser import NumberParser
from hpo.data.query_chunk import QueryChunk
from hpo.data.schema import Schema
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError


def find_record_columns(data: Any, schema: Schema | None = None) -> LongColumns | None:
    """Return the columns of `data` if it is a long pandas DataFrame, with a record in each row.

    They are those of the training file, or else are named like a user and an item.
    """
    if not isinstance(data, pd.DataFrame) or data.shape[1] > MAX_LONG_COLUMNS:
        return None
    header = list(map(str, data.columns))
    if schema and (columns := schema.long_columns) and {columns.user, columns.item} <= {*header}:
        return columns
    users = vocabulary.find_columns(header, vocabulary.USER_NAMES + vocabulary.BASKET_NAMES)
    items = vocabulary.find_columns(header, vocabulary.ITEM_NAMES)
    if not (users and items) or (schema and find_item(schema.items, header[items[0]]) is not None):
        return None
    counts = vocabulary.find_columns(header, vocabulary.COUNT_NAMES)
    count = header[counts[0]] if counts else None
    return LongColumns(user=header[users[0]], item=header[items[0]], count=count)


def is_record_input(data: Any, schema: Schema) -> bool:
    """Return whether `data` names its items in its cells, so that `read_records` applies."""
    if schema.kind is DataKind.TABLE:
        return False
    return bool(find_record_columns(data, schema) or _find_item_lists(data, schema))


def read_records(data: Any, schema: Schema) -> QueryChunk:
    """Read queries for which `is_record_input` holds. Unknown items are skipped with a note."""
    if columns := find_record_columns(data, schema):
        return _read_long_queries(data, columns, schema)
    return _read_item_lists(_find_item_lists(data, schema), schema)


def load_training_records(
    data: pd.DataFrame, columns: LongColumns, group: str | None
) -> TrainTestData:
    """Read a long DataFrame as a long training file is read."""
    settings = DataSettings(train=Path(), layout="long", columns=columns, group=group)
    parsed, count_format = read_long(_to_frame(data, TRAINING_NAME), ReadOptions(settings))
    train = replace(parsed.dataset, kind=DataKind.INTERACTIONS)
    schema = Schema.from_columns(train, settings, count_format=count_format)
    return TrainTestData(train, notes=tuple(parsed.notes), schema=schema)


def _read_long_queries(data: pd.DataFrame, columns: LongColumns, schema: Schema) -> QueryChunk:
    settings = DataSettings(train=Path(), layout="long", columns=columns)
    frame = replace(_to_frame(data, TEST_NAME), is_query=True)
    count_format: CountFormat = schema.count_format
    parsed, _ = read_long(frame, ReadOptions(settings, schema.items), count_format)
    known_keys = index_items(schema.items, parsed.normalize_item)
    unknown_names = [
        name for name in parsed.dataset.columns if parsed.normalize_item(name) not in known_keys
    ]
    dataset = reindex_items(parsed, schema.items, sparse=schema.is_sparse)
    notes = (*parsed.notes, *describe_unknown_items(unknown_names, schema.kind))
    return QueryChunk(replace(dataset, kind=schema.kind), [], notes)


def _to_frame(data: pd.DataFrame, name: str) -> Frame:
    if data.empty:
        raise HpoError(f"{name} is empty. It needs at least one record.")
    header = list(map(str, data.columns))

    def locate_cell(row: int, column: int) -> str:
        return f"{name}, column {header[column]!r}, row {row + 1}"

    columns = [_to_text(data.iloc[:, index]) for index in range(len(header))]
    return Frame(name, header, columns, NumberParser(decimal_separator="."), locate_cell)


def _to_text(column: pd.Series) -> pa.Array:
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all() and column.abs().max() < 2**63:
        column = column.astype("Int64")  # ids beside a NaN, which would be written as 1e+12
    try:
        cells = pa.array(column).cast(pa.string())
    except pa.ArrowException, OverflowError:  # such as a mixture of numbers and text
        cells = pa.array(column.map(str, na_action="ignore"), pa.string())
    return cells.fill_null("")


def _find_item_lists(data: Any, schema: Schema) -> list[Any]:
    """Return one collection of item names for each query, or none if `data` is something else."""
    if isinstance(data, Mapping | set | frozenset):
        return [data]
    if isinstance(data, np.ndarray | pd.Series | pd.Index) and data.ndim == 1:
        data = data.tolist()
    if not isinstance(data, list | tuple):
        return []
    item_lists = [data] if all(isinstance(entry, str | Real) for entry in data) else list(data)
    if not all(isinstance(entry, list | tuple | set | frozenset | Mapping) for entry in item_lists):
        return []
    return [] if _are_count_rows(item_lists, schema) else item_lists


def _are_count_rows(rows: list[Any], schema: Schema) -> bool:
    """Numbers are item ids only for named user-item data, in lists that are not of its width."""
    if not all(isinstance(row, list | tuple) for row in rows):
        return False
    has_matrix_width = {*map(len, rows)} == {len(schema.items)}
    cells = (cell for row in rows for cell in row)
    if any(isinstance(cell, str) for cell in cells):
        return has_matrix_width and not any(_has_known_item(row, schema) for row in rows)
    has_item_ids = schema.kind is DataKind.INTERACTIONS and schema.items[
        :1
    ] != make_positional_names(1)
    return not has_item_ids or has_matrix_width


def _has_known_item(names: Sequence[Any], schema: Schema) -> bool:
    return any(
        isinstance(name, str) and find_item(schema.items, name) is not None for name in names
    )


def _read_item_lists(item_lists: Sequence[Any], schema: Schema) -> QueryChunk:
    """A mapping gives each item's count. In any other collection, each occurrence counts 1."""
    normalize = normalize_code if schema.count_format.exact_item_names else normalize_name
    index_by_key = index_items(schema.items, normalize)
    rows, items, counts = [], [], []
    unknown_names: dict[str, None] = {}  # an ordered set
    for row, item_list in enumerate(item_lists):
        is_mapping = isinstance(item_list, Mapping)
        for name in item_list:
            count = item_list[name] if is_mapping else 1
            if not (isinstance(count, Real) and 0 <= float(count) <= MAX_COUNT):
                raise HpoError(f"The count of {name!r} is {count!r}. Give a number of 0 or more.")
            if (item := index_by_key.get(normalize(str(name).strip()))) is None:
                unknown_names[str(name)] = None
            elif count:
                rows.append(row)
                items.append(item)
                counts.append(count)
    shape = len(item_lists), len(schema.items)
    values = csr_array((counts, (rows, items)), shape, np.float32)
    ids = np.arange(1, len(item_lists) + 1).astype(str)
    dataset = Dataset(
        ids, schema.items, values if schema.is_sparse else values.toarray(), kind=schema.kind
    )
    return QueryChunk(dataset, [], describe_unknown_items(list(unknown_names), schema.kind))
