"""Operations on float32 matrices that are either C-ordered arrays or SciPy `csr_array`s."""

from typing import Any

import numpy as np
import scipy

Matrix = Any


def compute_squared_norms(matrix: Matrix) -> np.ndarray:
    """Return the (rows,) float64 sums of squares."""
    if not scipy.sparse.issparse(matrix):
        return np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64)
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    squares = np.square(matrix.data, dtype=np.float64)
    return np.bincount(rows, squares, matrix.shape[0]).astype(np.float64, copy=False)


def replace_entries(matrix: Matrix, data: np.ndarray) -> Matrix:
    """Return a sparse matrix with the structure of `matrix`, and the entries `data`."""
    data = data.astype(np.float32, copy=False)
    return scipy.sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def normalize_rows(matrix: Matrix) -> Matrix:
    """Scale each row to unit length, and append a column that is 1 for a row of zeros.

    Without that column, a row of zeros would be nearer to most queries than any other row.
    """
    norms = np.sqrt(compute_squared_norms(matrix))
    is_empty = norms == 0
    norms[is_empty] = 1
    if scipy.sparse.issparse(matrix):
        scaled = replace_entries(matrix, matrix.data / np.repeat(norms, np.diff(matrix.indptr)))
        return append_column(scaled, is_empty)
    normalized = np.empty((len(matrix), matrix.shape[1] + 1), np.float32)
    np.divide(matrix, norms[:, None], out=normalized[:, :-1], casting="same_kind")
    normalized[:, -1] = is_empty
    return normalized


def append_column(matrix: Matrix, column: np.ndarray) -> Matrix:
    """Return the sparse `matrix`, followed by the (rows,) `column`."""
    return join_columns([matrix, scipy.sparse.csr_array(column[:, None], dtype=np.float32)])


def join_columns(matrices: list[Matrix]) -> Matrix:
    """Concatenate matrices that have the same rows, and are all sparse or all dense."""
    if len(matrices) == 1:
        return matrices[0]
    if scipy.sparse.issparse(matrices[0]):
        return scipy.sparse.hstack(matrices, format="csr")
    return np.hstack(matrices)


def select_columns(matrix: Matrix, columns: np.ndarray) -> Matrix:
    """Return the ascending `columns` of a sparse matrix.

    Unlike SciPy's indexing, it allocates nothing in proportion to the width of `matrix`.
    """
    positions = np.searchsorted(columns, matrix.indices).astype(np.int32)
    is_selected = positions < len(columns)
    is_selected[is_selected] = columns[positions[is_selected]] == matrix.indices[is_selected]
    indptr = np.append(0, np.cumsum(is_selected))[matrix.indptr].astype(np.int32)
    components = matrix.data[is_selected], positions[is_selected], indptr
    return scipy.sparse.csr_array(components, shape=(matrix.shape[0], len(columns)))


def to_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
