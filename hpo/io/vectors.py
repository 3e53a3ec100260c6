"""Columns whose cells are lists of numbers, such as embeddings."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc


def is_vector(cells: Any) -> bool:
    data_type = cells.type
    if not isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return False
    return pa.types.is_floating(data_type.value_type) or pa.types.is_integer(data_type.value_type)


def flatten_vectors(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's length, which is 0 for a null, and the numbers of all cells."""
    lengths = pc.list_value_length(cells).fill_null(0)
    values = pc.list_flatten(cells)
    return lengths.to_numpy(zero_copy_only=False), values.to_numpy(zero_copy_only=False)


def describe_vectors(cells: Any) -> Any:
    """Return a short text for each cell. Printing its numbers would take longer than a study."""
    lengths = pc.list_value_length(cells).cast(pa.string())
    return pc.binary_join_element_wise("vector of length", lengths, " ").fill_null("")
