"""Input that is one wide feature as a whole: a list of texts, or a matrix of vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hpo.data.column_types.base import ColumnType
from hpo.data.column_types.table import make_table
from hpo.data.column_types.vector import VectorColumn
from hpo.data.dataset import Dataset
from hpo.data.in_memory.frames import TEST_NAME, get_row_ids
from hpo.errors import HpoError

TEXT_NAME = "text"
MATRIX_NAME = "features"
# A sparse matrix with at most this many columns is an ordinary table, with every metric.
MAX_DENSIFIED_WIDTH = 100


def is_sparse_matrix(data: Any) -> bool:
    return not isinstance(data, pd.DataFrame) and hasattr(data, "tocsr")


def is_wide_sparse_matrix(data: Any) -> bool:
    return is_sparse_matrix(data) and data.ndim == 2 and data.shape[1] > MAX_DENSIFIED_WIDTH


def is_matrix(data: Any) -> bool:
    """Return whether `data` is a sparse matrix or an array of numbers, with two dimensions."""
    is_array = isinstance(data, np.ndarray) and data.dtype.kind in "biuf"
    return (is_array or is_sparse_matrix(data)) and data.ndim == 2


def is_sequence(data: Any) -> bool:
    """Return whether `data` is a list, an array or a Series of single cells."""
    if isinstance(data, list | tuple):
        return all(map(pd.api.types.is_scalar, data))
    return len(getattr(data, "shape", ())) == 1 and not is_sparse_matrix(data)


def is_text_sequence(data: Any) -> bool:
    return is_sequence(data) and any(isinstance(cell, str) for cell in data)


def is_wide_input(data: Any) -> bool:
    """Return whether `data` is a list of texts, or a sparse matrix that stays sparse."""
    return is_text_sequence(data) or is_wide_sparse_matrix(data)


def wrap_texts(data: Any, name: str = TEXT_NAME) -> pd.DataFrame:
    """Return the one-dimensional `data` as a DataFrame with the column `name`."""
    series = data if isinstance(data, pd.Series) else pd.Series(list(data), dtype=object)
    return series.to_frame(name)


def describe_sparse_matrix(matrix: Any) -> VectorColumn:
    return VectorColumn(name=MATRIX_NAME, width=matrix.shape[1], is_sparse=True)


def get_matrix_feature(features: Sequence[ColumnType]) -> VectorColumn | None:
    """Return the only feature if it is a vector, so that a plain matrix can be the input."""
    return features[0] if len(features) == 1 and isinstance(features[0], VectorColumn) else None


def read_matrix(matrix: Any, feature: VectorColumn) -> Dataset:
    """Return the table whose `feature` has the rows of the dense or sparse `matrix`."""
    if matrix.shape[1] != feature.width:
        raise HpoError(
            f"{TEST_NAME} has {matrix.shape[1]:,} columns, and the training data's "
            f"{feature.name!r} has {feature.width:,}. Give vectors of the same encoder."
        )
    if is_sparse_matrix(matrix) and not feature.is_sparse:
        matrix = matrix.toarray()
    blocks = {feature.name: feature.convert_matrix(matrix)}
    return make_table(get_row_ids(matrix), [feature], np.empty((matrix.shape[0], 0)), blocks)
