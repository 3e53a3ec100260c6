"""Convert in-memory input to a pandas DataFrame, and find its columns and row ids."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpo.data.limits import check_size
from hpo.data.names import find_first_duplicate, format_names, normalize_name, suggest_name
from hpo.errors import HpoError

TRAINING_NAME = "The training data"
TEST_NAME = "The test data"


def is_dataframe(data: Any) -> bool:
    """Return whether `data` is a DataFrame of pandas or of any library that narwhals supports."""
    return isinstance(data, pd.DataFrame) or _wrap_foreign_frame(data) is not None


def to_pandas(data: Any) -> Any:
    """Convert another library's DataFrame to pandas. Return any other input unchanged."""
    if (frame := _wrap_foreign_frame(data)) is None:
        return data
    return (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).to_pandas()


def _wrap_foreign_frame(data: Any) -> Any:
    if isinstance(data, pd.DataFrame | np.ndarray | list):
        return None
    frame = nw.from_native(data, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def to_table(data: Any, name: str, *, allow_sparse: bool = False) -> Any:
    """Return a DataFrame with distinct string column names, or a CSR matrix if `allow_sparse`.

    Unnamed columns become x0, x1 and so on. `name` describes `data` in error messages.
    """
    data = to_pandas(data)
    is_frame = isinstance(data, pd.DataFrame)
    is_sparse = not is_frame and hasattr(data, "tocsr")
    if not (is_frame or is_sparse):
        data = _to_array(data, name)
    if data.ndim != 2:
        raise HpoError(f"{name} has the shape {data.shape}. It must be (rows, columns).")
    if 0 in data.shape:
        raise HpoError(f"{name} is empty. It needs at least one row and one column.")
    if is_sparse and allow_sparse:
        return data.tocsr()
    check_size(name, *data.shape)
    if not has_column_names(data):
        frame = pd.DataFrame(data.toarray() if is_sparse else data)
        return frame.set_axis(make_positional_names(data.shape[1]), axis=1)
    labels = data.columns.tolist()
    names = list(map(str, labels))
    if (duplicate := find_first_duplicate(names)) is not None:
        raise HpoError(f"{name} has the column {names[duplicate]!r} twice. Merge or rename them.")
    return data if names == labels else data.set_axis(names, axis=1)


def _to_array(data: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise HpoError(f"{name} has rows of different lengths. Make them equal.") from error
    # NumPy converts a list's numbers to text if any other cell is text.
    return np.asarray(data, object) if array.dtype.kind in "US" else array


def has_column_names(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) and not _is_default_index(data.columns)


def _is_default_index(index: pd.Index) -> bool:
    """Return whether the labels are 0, 1, 2 and so on."""
    return index.dtype.kind in "iuf" and np.array_equal(index, np.arange(len(index)))


def make_positional_names(column_count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(column_count))


def find_column_indices(data: Any, column_names: Sequence[str]) -> list[int]:
    """Return the index in `data` of each training column: by name, or for an array by position."""
    data = to_pandas(data)
    if has_column_names(data):
        return match_columns(tuple(map(str, data.columns.tolist())), column_names)
    return match_positions(np.shape(data)[1], column_names)


def match_positions(column_count: int, expected_names: Sequence[str]) -> list[int]:
    if column_count != len(expected_names):
        raise HpoError(
            f"{TEST_NAME} has {column_count} columns and the training data has "
            f"{len(expected_names)}. Give the same columns, in the same order."
        )
    return list(range(column_count))


def match_columns(names: Sequence[str], expected_names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each expected name, matched exactly or else normalized."""
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = [index_by_name.get(name, -1) for name in expected_names]
    if -1 not in indices:
        return indices
    index_by_key = {normalize_name(name): index for index, name in enumerate(names)}
    indices = [
        index_by_key.get(normalize_name(name), -1) if index < 0 else index
        for name, index in zip(expected_names, indices, strict=True)
    ]
    if -1 not in indices:
        return indices
    if tuple(expected_names) == make_positional_names(len(expected_names)):
        return match_positions(len(names), expected_names)  # the training data was an array
    missing = [name for name, index in zip(expected_names, indices, strict=True) if index < 0]
    matched = set(indices)
    unmatched = [name for index, name in enumerate(names) if index not in matched]
    raise HpoError(
        f"{TEST_NAME} lacks the training data's {format_names(missing)}."
        f"{suggest_name(missing[0], unmatched)} Give both the same columns."
    )


def has_default_index(data: Any) -> bool:
    """Return whether `data` is a pandas DataFrame with the unnamed index 0, 1, 2 and so on."""
    if not isinstance(data, pd.DataFrame):
        return False
    return not any(data.index.names) and _is_default_index(data.index)


def get_id_index(data: Any) -> pd.Index | None:
    """Return the index, if it is unique and is not merely pandas' default."""
    if not isinstance(data, pd.DataFrame) or not data.index.is_unique:
        return None
    return None if has_default_index(data) else data.index


def get_row_ids(data: Any) -> NDArray[np.str_]:
    """Return the labels of `get_id_index` as text, or else row numbers from 1."""
    if (index := get_id_index(data)) is None:
        row_count = data.shape[0]
        return np.arange(1, row_count + 1).astype(f"U{len(str(row_count))}")
    if isinstance(index, pd.MultiIndex):
        return np.array(["/".join(map(str, labels)) for labels in index])
    return np.array(list(map(str, index.tolist())))


def get_id_dtype(data: Any) -> str | None:
    """Return the NumPy dtype that `get_row_ids` can be converted back to, unless that is text."""
    if (index := get_id_index(data)) is None:
        return None
    dtype = index.to_numpy().dtype
    return dtype.name if dtype.kind in "iufM" else None
