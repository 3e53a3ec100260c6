"""Join a table's sample submission to the test rows, on the key that both files have."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from hpo.data.data_file import open_query_file
from hpo.data.dataset import Dataset
from hpo.data.names import normalize_name
from hpo.data.query_file import QueryFile
from hpo.data.schema import Schema, are_row_numbers
from hpo.data.schema_inference.roles import make_row_numbers
from hpo.data.submissions.keyed import match_ids
from hpo.errors import HpoError
from hpo.io.cells import Cells, to_numpy


class QuerySource(NamedTuple):
    """The file that a test set was read from. Its key may be neither the id nor a feature."""

    path: Path
    schema: Schema

    def read_text_columns(self, preferred_name: str) -> dict[str, Cells]:
        """Return the column `preferred_name` if there is one, and otherwise all named columns."""
        name_counts = Counter(open_query_file(self.path, self.schema).header)
        names = [name for name, count in name_counts.items() if name and count == 1]
        key = normalize_name(preferred_name)
        names = [name for name in names if normalize_name(name) == key] or names
        columns = QueryFile(self.path, self.schema, names).read_all().kept
        return dict(zip(names, columns, strict=True))


def find_table_rows(
    file_name: str, key_name: str, keys: Cells, test: Dataset, source: QuerySource | None
) -> NDArray[np.int64]:
    """Return the row of `test` for each of `keys`, the column `key_name` of `file_name`."""
    test_ids = pa.array(test.ids.tolist(), keys.type)
    has_row_numbers = are_row_numbers(test.ids)
    if not has_row_numbers and _count_shared(keys, test_ids) == len(keys):
        return match_ids(file_name, keys, "the test set", test_ids)
    if source and (key_column := _find_key_column(key_name, keys, source)):
        name, test_keys = key_column
        location = f"the test set's column {name!r}"
        if len(pc.unique(test_keys)) < len(test_keys):
            raise HpoError(
                f"{file_name} cannot be joined on {location}, which repeats a value. "
                "Give each test row its own key."
            )
        return match_ids(file_name, keys, location, test_keys)
    # A test table without any key can only be matched by position.
    if has_row_numbers and len(keys) == len(test_ids):
        if _count_shared(keys, test_ids) == 0:
            return np.arange(len(keys))
        if _count_shared(keys, _make_zero_based_numbers(len(keys), keys.type)) == len(keys):
            return to_numpy(keys.cast(pa.int64()))
    return match_ids(file_name, keys, "the test set", test_ids)


def _find_key_column(key_name: str, keys: Cells, source: QuerySource) -> tuple[str, Cells] | None:
    """Return the test column that is named `key_name`, or else that has most of `keys`."""
    columns = {
        name: cells.cast(keys.type) for name, cells in source.read_text_columns(key_name).items()
    }
    for name, cells in columns.items():
        if normalize_name(name) == normalize_name(key_name):
            return name, cells
    # Row numbers occur in any column of small integers, so they identify none.
    if _count_shared(keys, _make_zero_based_numbers(len(keys) + 1, keys.type)) == len(keys):
        return None
    shared_counts = Counter({name: _count_shared(keys, cells) for name, cells in columns.items()})
    for name, shared_count in shared_counts.most_common(1):
        if 2 * shared_count > len(keys):
            return name, columns[name]
    return None


def _make_zero_based_numbers(count: int, text_type: pa.DataType) -> Cells:
    return pa.array(make_row_numbers(count, start=-1).tolist(), text_type)


def _count_shared(keys: Cells, other_keys: Cells) -> int:
    return int(to_numpy(pc.is_in(keys, other_keys)).sum())
