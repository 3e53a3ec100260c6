"""Read the file that `groups` names, which has a row id and a group on each line."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hpo.data.data_file import open_file
from hpo.data.layouts.columns import vocabulary
from hpo.data.names import format_names
from hpo.data.parsing.numbers import MISSING_TOKENS
from hpo.data.submissions.keyed import select_columns
from hpo.errors import HpoError


def read_groups(
    path: Path, ids: NDArray[np.str_], encoding: str | None = None
) -> NDArray[np.int32]:
    """Return the group code of each of `ids`. The file may list other ids too."""
    import pandas as pd

    frame = open_file(path, encoding=encoding).read_frame()
    names_by_role = (vocabulary.CHECKLIST_NAMES, vocabulary.SITE_NAMES)
    # The header is included as a row, in case the file has none.
    columns = [
        pd.Series([*frame.get_text(column).to_pylist(), frame.header[column]])
        for column in select_columns(frame, names_by_role, "id and group")
    ]
    file_ids, file_groups = sorted(columns, key=lambda cells: -cells[cells.isin(ids)].nunique())
    is_relevant = file_ids.isin(ids) & ~file_groups.isin(MISSING_TOKENS)
    pairs = pd.DataFrame({"id": file_ids, "group": file_groups})[is_relevant]
    group_by_id = pairs.drop_duplicates().set_index("id")["group"]
    if len(conflicting_ids := group_by_id.index[group_by_id.index.duplicated()]):
        first, second = group_by_id[conflicting_ids[0]].iloc[:2]
        raise HpoError(
            f"{frame.name} puts {conflicting_ids[0]!r} in both {first!r} and {second!r}. Keep one."
        )
    codes, _ = pd.factorize(group_by_id.reindex(ids))
    if missing_ids := ids[codes < 0].tolist():
        raise HpoError(
            f"{frame.name} has no group for {format_names(missing_ids)}. Add a row for each."
        )
    return codes.astype(np.int32)
