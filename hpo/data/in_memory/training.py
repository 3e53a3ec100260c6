"""Read a study's data from DataFrames, arrays and SciPy matrices, and infer its schema.

A column's dtype determines its type. Unlike in a file, no column or row is dropped for its name.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpo.config import tasks
from hpo.config.data import LongColumns
from hpo.config.tasks import TaskName
from hpo.data import limits
from hpo.data.column_types.base import ColumnType
from hpo.data.column_types.registry import infer_column_type
from hpo.data.column_types.text import TextColumn
from hpo.data.dataset import DataKind, Dataset
from hpo.data.fold_column import encode_folds
from hpo.data.in_memory.columns import FrameColumn, FrameReader
from hpo.data.in_memory.counts import clean_counts
from hpo.data.in_memory.frames import (
    TEST_NAME,
    TRAINING_NAME,
    get_id_dtype,
    get_row_ids,
    has_column_names,
    has_default_index,
    make_positional_names,
    to_pandas,
    to_table,
)
from hpo.data.in_memory.queries import read_test_set
from hpo.data.in_memory.records import (
    find_record_columns,
    is_record_input,
    load_training_records,
    read_records,
)
from hpo.data.in_memory.wide_input import (
    TEXT_NAME,
    describe_sparse_matrix,
    is_sparse_matrix,
    is_text_sequence,
    is_wide_sparse_matrix,
    read_matrix,
    wrap_texts,
)
from hpo.data.layouts.kind import is_shop_id
from hpo.data.names import format_names, suggest_name
from hpo.data.schema import Schema
from hpo.data.schema_inference.kind import infer_kind
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError


def load_frames(
    task: TaskName,
    train: Any,
    test: Any = None,
    target: Any = None,
    groups: Any = None,
    fold: Any = None,
    *,
    text: Sequence[str] | None = None,
    stored_schema: Schema | None = None,
) -> TrainTestData:
    """Each row is a user or a sample. `target`, `groups` and `fold` are a column name or an array.

    An array's columns are named x0, x1 and so on. Rows without an index are numbered from 1.
    `text` names the free-text columns. A resumed study's `stored_schema` keeps a table without
    wide features as it is.
    """
    tasks.check_target(task, target is not None)
    notes: list[str] = []
    is_narrow = stored_schema and not any(feature.is_wide for feature in stored_schema.features)
    if text is None and is_narrow:
        text = ()
    elif text is None and is_text_sequence(train):
        text = [TEXT_NAME]
    if task == "recommend":
        if columns := find_record_columns(to_pandas(train)):
            return _load_records(to_pandas(train), columns, test, groups)
        table = to_table(train, TRAINING_NAME, allow_sparse=True)
    else:
        table = _to_feature_table(train, allow_sparse=not is_narrow)
    if test is not None:
        test = _assign_test_column_names(to_pandas(test), table, task)
    group_column = None
    if groups is not None:
        group_column, table = _pop_column(table, groups, "groups")
    fold_column = None
    if fold is not None:
        if target is None:
            raise HpoError("`fold` is for tables. To keep rows together, use `groups` instead.")
        fold_column, table = _pop_column(table, fold, "fold")
    if target is None:
        data = _load_counts(table, notes)
    else:
        target_column, table = _pop_column(table, target, "target")
        if not isinstance(target, str) and isinstance(table, pd.DataFrame):
            table = _drop_target_copies(table, target_column, notes)
        data = load_features(table, text)
    dataset = data.train
    if group_column is not None:
        dataset = replace(dataset, groups=_encode_groups(group_column))
    if fold_column is not None:
        labels = fold_column.to_numpy(object, na_value="").astype(str)
        dataset = replace(dataset, folds=encode_folds(labels))
    name = target if isinstance(target, str) else getattr(target, "name", None)
    target_name = str(name) if name else None
    if target is not None:
        dataset = _attach_target(dataset, target_column, target_name or "target", task, notes)
    test_set = None
    if test is not None:
        test_set, _, test_notes = read_test_set(test, data.schema)
        notes += test_notes
    schema = data.schema.model_copy(update={"has_default_index": has_default_index(train)})
    return TrainTestData(dataset, test_set, None, tuple(notes), target_name, schema=schema)


def infer_task(train: Any, target: Any) -> tuple[TaskName, str]:
    """Return the task that suits `target`, by the same rule as for files, and the reason."""
    column, _ = _pop_column(_to_feature_table(train), target, "target")
    cells = column.dropna().infer_objects()
    is_text = cells.dtype.kind not in "iufm"
    is_integer = cells.dtype.kind in "iuf" and bool((cells % 1 == 0).all())
    return tasks.infer_task(cells.nunique(), len(column), is_text=is_text, is_integer=is_integer)


def load_features(data: Any, text: Sequence[str] | None = None) -> TrainTestData:
    """Return a table without a target, in which every column of `data` is a feature.

    `text` names the free-text columns. If it is None, they are inferred.
    """
    if isinstance(data, pd.DataFrame) and len(data) and not data.shape[1]:
        raise HpoError(f"{TRAINING_NAME} has no feature besides the target. Add a column.")
    table = _to_feature_table(data)
    features: list[ColumnType]
    if is_sparse_matrix(table):
        features = [matrix_feature := describe_sparse_matrix(table)]
        dataset = read_matrix(table, matrix_feature)
    else:
        reader = FrameReader(table, TRAINING_NAME)
        features = _fit_features(reader, [TEXT_NAME] if is_text_sequence(data) else text)
        dataset = reader.read_table(get_row_ids(table), features, range(len(features)))
    values = dataset.values
    for index in np.flatnonzero(np.isinf(values).any(axis=0)).tolist():
        _reject_infinite(values[:, index], f"{TRAINING_NAME}, column {dataset.columns[index]!r}")
    schema = Schema.from_columns(dataset, None, features=features, id_dtype=get_id_dtype(table))
    return TrainTestData(dataset, schema=schema)


def _to_feature_table(data: Any, *, allow_sparse: bool = True) -> Any:
    """Return a DataFrame, or a CSR matrix for a sparse matrix of many columns."""
    data = wrap_texts(data) if is_text_sequence(data) else data
    return to_table(data, TRAINING_NAME, allow_sparse=allow_sparse and is_wide_sparse_matrix(data))


def _fit_features(reader: FrameReader, text: Sequence[str] | None) -> list[ColumnType]:
    names = reader.frame.columns.tolist()
    text = [text] if isinstance(text, str) else text
    for name in set(text or ()) - set(names):
        hint = suggest_name(str(name), names) or f" Its features are {format_names(names)}."
        raise HpoError(f"{TRAINING_NAME} has no feature {name!r} (named by `text`).{hint}")
    features = []
    for index, name in enumerate(names):
        column = FrameColumn(reader, index, name)
        inferred_type = infer_column_type(
            column, infer_text=text is None, is_only_feature=len(names) == 1
        )
        column_type = TextColumn if name in (text or ()) else inferred_type
        features.append(column_type.fit(column, reader.rules))
    return features


def _load_records(
    train: pd.DataFrame, columns: LongColumns, test: Any, groups: Any
) -> TrainTestData:
    if not (groups is None or isinstance(groups, str)):
        raise HpoError("For a DataFrame with one record in each row, `groups` must name a column.")
    data = load_training_records(train, columns, groups)
    if test is None:
        return data
    test = to_pandas(test)
    read = read_records if is_record_input(test, data.schema) else read_test_set
    test_set, _, test_notes = read(test, data.schema)
    return replace(data, test=test_set, notes=(*data.notes, *test_notes))


def _load_counts(table: Any, notes: list[str]) -> TrainTestData:
    row_count, column_count = table.shape
    if not column_count:
        raise HpoError(f"{TRAINING_NAME} has no column of counts. Add one for each item.")
    if isinstance(table, pd.DataFrame):
        items, is_sparse = tuple(table.columns), False
        values = FrameReader(table, TRAINING_NAME).encode_counts(items, range(column_count))
    else:
        items, values = make_positional_names(column_count), table
        is_sparse = limits.should_be_sparse(row_count, column_count, table.nnz)
    values = clean_counts(values, items, TRAINING_NAME, notes, sparse=is_sparse)
    dataset = Dataset(get_row_ids(table), items, values)
    dataset = replace(dataset, kind=infer_kind("recommend", None, dataset))
    if isinstance(table, pd.DataFrame) and is_shop_id(str(table.index.name)):
        dataset = replace(dataset, kind=DataKind.INTERACTIONS)
    schema = Schema.from_dataset(dataset, id_dtype=get_id_dtype(table))
    return TrainTestData(dataset, schema=schema)


def _assign_test_column_names(test: Any, train: Any, task: TaskName) -> Any:
    """An array as wide as `train` gets its column names, including the target's and the groups'."""
    if has_column_names(test) or is_text_sequence(test) or not isinstance(train, pd.DataFrame):
        return test
    table = to_table(test, TEST_NAME, allow_sparse=task == "recommend")
    if isinstance(table, pd.DataFrame) and table.shape[1] == train.shape[1]:
        return table.set_axis(train.columns, axis=1)
    return test


def _pop_column(table: Any, argument: Any, parameter: str) -> tuple[pd.Series, Any]:
    """Return the column that `argument` names or holds, and `table` without that column."""
    names = list(table.columns) if isinstance(table, pd.DataFrame) else []
    if isinstance(argument, str):
        if argument in names:
            return table[argument].reset_index(drop=True), table.drop(columns=argument)
        if names and argument in table.index.names:
            return pd.Series(table.index.get_level_values(argument)), table
        hint = suggest_name(argument, names) or f" Its columns are {format_names(names)}."
        raise HpoError(
            f"{TRAINING_NAME} has no column {argument!r} (named by `{parameter}`).{hint}"
        )
    cells, row_count = np.asarray(argument), table.shape[0]
    if cells.shape not in ((row_count,), (row_count, 1)):
        raise HpoError(
            f"The {parameter} has the shape {cells.shape}. It needs {row_count:,} values, one for "
            "each row."
        )
    if isinstance(argument, pd.Series):
        column = argument.reset_index(drop=True)
    else:
        if cells.dtype.kind in "US":
            cells = np.asarray(argument, object)  # or a list's NaN would become the label "nan"
        column = pd.Series(cells.reshape(row_count))
    name = str(column.name)
    if name in names and _have_equal_cells(table[name], column):
        table = table.drop(columns=name)
    return column, table


def _have_equal_cells(first: pd.Series, second: pd.Series) -> bool:
    for rows in (slice(16), slice(None)):  # the first rows rule out nearly every column
        left, right = (part.iloc[rows].to_numpy(object, na_value=None) for part in (first, second))
        if any(isinstance(cell, np.ndarray) for cell in left[:16]) or not (left == right).all():
            return False
    return True


def _drop_target_copies(frame: pd.DataFrame, target: pd.Series, notes: list[str]) -> pd.DataFrame:
    """A target that is passed as an array is often still a column of the frame."""
    copies = [name for name in frame.columns if _have_equal_cells(frame[name], target)]
    if copies:
        notes.append(f"{TRAINING_NAME}: left out {format_names(copies)}, which is the target.")
    return frame.drop(columns=copies)


def _encode_groups(groups: pd.Series) -> NDArray[np.int32]:
    codes = pd.factorize(groups)[0]
    if (codes < 0).any():
        row = codes.argmin() + 1
        raise HpoError(f"{TRAINING_NAME}, row {row}: the group is missing. Fill it in.")
    return codes.astype(np.int32)


def _attach_target(
    dataset: Dataset, column: pd.Series, name: str, task: TaskName, notes: list[str]
) -> Dataset:
    """Set the target, and drop the rows in which it is missing."""
    has_target = column.notna().to_numpy()
    target: np.ndarray
    if task == "regress":
        target = FrameColumn(FrameReader(column.to_frame(), "The target"), 0, name).to_numbers()
        _reject_infinite(target, "The target")
        has_target = ~np.isnan(target)
    else:
        target = np.array([str(label) for label in column.astype(object)])
        dataset = replace(dataset, label_kind=np.array(column[has_target].tolist()).dtype.kind)
    if not has_target.any():
        raise HpoError(
            f"The target is missing in every row of the column {name!r}. Give the rows their "
            "targets."
        )
    dataset = replace(dataset, target=target)
    if has_target.all():
        return dataset
    dropped_count = np.count_nonzero(~has_target)
    notes.append(f"{TRAINING_NAME}: left out rows without a target: {dropped_count:,}.")
    dataset = dataset.take(has_target)
    if dataset.groups is None:
        return dataset
    return replace(dataset, groups=_encode_groups(pd.Series(dataset.groups)))


def _reject_infinite(values: np.ndarray, location: str) -> None:
    if (is_infinite := np.isinf(values)).any():
        raise HpoError(
            f"{location}, row {is_infinite.argmax() + 1}: the value is infinite "
            f"({is_infinite.sum():,} in this column). Correct it, or make it NaN."
        )
