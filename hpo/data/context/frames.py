"""Context that is passed in Python, as a DataFrame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hpo.data.context.table import ContextTable
from hpo.data.dataset import Context
from hpo.data.frame import Frame
from hpo.data.parsing.number_parser import NumberParser
from hpo.errors import HpoError


def read_frame_contexts(
    context_frame: Any, inputs: Sequence[Any], row_counts: Sequence[int], *, required: bool = False
) -> list[Context]:
    """Return the context of each of `inputs`.

    Args:
        context_frame: A DataFrame. Its rows are matched with those of `inputs` by index label if
            all of those have unique labels, and otherwise by position.
        inputs: The frames or arrays of counts, as the user passed them.
        row_counts: The number of rows in each of `inputs`.
        required: Whether to raise if the context of the first input is entirely missing.
    """
    import pandas as pd

    from hpo.data.in_memory.frames import to_pandas

    context_frame = to_pandas(context_frame)
    if not isinstance(context_frame, pd.DataFrame):
        raise HpoError(
            "context must be a DataFrame with any of latitude and longitude, date and observer; "
            f"got {type(context_frame).__name__}."
        )
    labeled_inputs = [data for data in inputs if isinstance(data, pd.DataFrame)]
    ids = np.array([str(label) for data in labeled_inputs for label in data.index], str)
    total_row_count = sum(row_counts)
    if len(np.unique(ids)) < total_row_count:
        if len(context_frame) not in (row_counts[0], total_row_count):
            raise HpoError(
                f"context has {len(context_frame):,} rows. The checklists have no unique labels, "
                f"so it needs {total_row_count:,}: one for each, in order, the test set's last."
            )
        ids = np.arange(total_row_count).astype(str)
        context_frame = context_frame.reset_index(drop=True)
        context_frame = context_frame.drop(columns="checklist", errors="ignore")
    first_ids, *other_ids = np.split(ids, np.cumsum(row_counts)[:-1])
    table = ContextTable.from_frame(_convert_to_frame(context_frame), prefer_first_column=True)
    table = table.select_id_column(first_ids)
    if not np.isin(first_ids, table.ids).any():
        raise table.make_no_context_error(first_ids)
    return [table.lookup(first_ids, required=required), *map(table.lookup, other_ids)]


def _convert_to_frame(data: Any) -> Frame:
    """Convert a pandas DataFrame to text cells, with its index as the first column."""
    import pandas as pd

    header = ["", *map(str, data.columns)]
    columns = [pa.array(map(str, data.index), pa.string())]
    for _, column in data.items():
        cells = ["" if pd.isna(cell) else str(cell) for cell in column]
        columns.append(pa.array(cells, pa.string()))

    def locate_cell(row: int, column: int) -> str:
        return f"context, row {row + 1}, column {header[column]!r}"

    return Frame("context", header, columns, NumberParser("."), locate_cell)
