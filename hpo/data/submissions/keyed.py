"""Helpers for files with one line per id, which may have millions of lines."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pyarrow import compute as pc

from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.names import format_names
from hpo.errors import HpoError
from hpo.io.cells import Cells, to_numpy

ID_AND_VALUE_NAMES = (["id"], ["expected"])


def select_columns(
    frame: Frame,
    names_by_role: Sequence[Sequence[str]],
    example: str = "Id and Expected",
    *,
    allow_extra: bool = False,
) -> list[int]:
    """Return one column for each role, by name if possible and otherwise by position.

    Args:
        frame: The file.
        names_by_role: The usual normalized names of each role's column.
        example: The expected column names, for the error message.
        allow_extra: Whether selection by position may return more columns than there are roles.
    """
    header, role_count = frame.header, len(names_by_role)
    matches = [vocabulary.find_columns(header, names) for names in names_by_role]
    if all(matches):
        return [columns[0] for columns in matches]
    columns = [j for j, name in enumerate(header) if name or any(frame.get_sample(j))]
    if len(columns) > role_count:
        # Kaggle's solution files mark their public and private rows in "Usage".
        columns = [column for column in columns if header[column] != "Usage"]
    while len(columns) > role_count and _is_row_index(header[columns[0]]):
        del columns[0]
    if len(columns) < role_count or (len(columns) > role_count and not allow_extra):
        raise HpoError(
            f"{frame.name} has the columns {format_names([header[j] for j in columns])}. "
            f"It needs {role_count}, such as {example}."
        )
    frame.require_complete(columns)
    return columns


def _is_row_index(name: str) -> bool:
    """Return whether `name` is that of the row numbers that R or pandas writes."""
    key = vocabulary.normalize_header(name)
    return key != "rowid" and (vocabulary.is_unnamed(name) or key in ("x", "index"))


def read_unique_ids(frame: Frame, column: int) -> Cells:
    """Return the cells of `column`, and raise if any is empty or a duplicate."""
    ids = frame.get_names(column)
    if pc.min(pc.binary_length(ids)).as_py() == 0:
        raise HpoError(
            f"{frame.name} has a row without an id in the column {frame.header[column]!r}. "
            "Give it one, or remove the row."
        )
    # Ids such as row_9, row_10 increase by (length, text), which proves uniqueness without hashing.
    length_changes = np.diff(to_numpy(pc.binary_length(ids)))
    is_greater_text = to_numpy(pc.greater(ids[1:], ids[:-1]))
    is_increasing = (length_changes > 0) | ((length_changes == 0) & is_greater_text)
    if not is_increasing.all() and len(pc.unique(ids)) < len(ids):
        series = ids.to_pandas()
        duplicates = format_names(series[series.duplicated()].unique(), 3)
        raise HpoError(f"{frame.name} has duplicate ids: {duplicates}. Give each id one row.")
    return ids


def match_ids(name: str, ids: Cells, other_name: str, other_ids: Cells) -> NDArray[np.int64]:
    """Return the index in `other_ids` of each of `ids`. Both must hold the same unique ids."""
    if len(ids) == len(other_ids) and pc.all(pc.equal(ids, other_ids)).as_py():
        return np.arange(len(ids))
    import pandas as pd

    index, other_index = pd.Index(ids.to_pandas()), pd.Index(other_ids.to_pandas())
    indices = other_index.get_indexer(index)
    problems = []
    if len(missing := other_index.delete(indices[indices >= 0])):
        problems.append(f"is missing {len(missing):,} of its ids ({format_names(missing, 3)})")
    if len(extra := index[indices < 0]):
        problems.append(f"has {len(extra):,} extra ({format_names(extra, 3)})")
    if problems:
        raise HpoError(
            f"{name} does not match {other_name}: it {' and '.join(problems)}. "
            "Use files that were made for the same test set."
        )
    return indices
