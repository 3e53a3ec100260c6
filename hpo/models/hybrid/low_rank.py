"""A low-rank projection of a user's items onto the leading singular vectors of all users."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count

from hpo.neighbors.jit import jit_cached

POWER_ITERATIONS = 6
MAX_FITTED_CELLS = 1 << 22  # a larger matrix is fitted on evenly spaced users
_OVERSAMPLING = 1.14
_COLUMNS_PER_BLOCK = 64  # of a dense matrix, so that a block fits in the CPU cache
_MIN_RELATIVE_EIGENVALUE = 1e-11  # a direction below it is rounding error in float32
_QUERIES_PER_BLOCK = 8  # their gathered item vectors fit in the CPU cache


class LowRankProjection:
    """Scores a row x by x D^−½ V Vᵀ D^½, where D holds the numbers of users of each item.

    V is the first `rank` right singular vectors of the binary (users, items) CSR `counts`, with
    each cell divided by the square roots of its row's and its column's size. `vectors` is V, if it
    was computed before from the same `counts` and `rank`.
    """

    def __init__(self, counts: Any, rank: int, vectors: np.ndarray | None = None) -> None:
        counts = counts[:: max(math.ceil(counts.nnz / MAX_FITTED_CELLS), 1)]
        frequency = np.bincount(counts.indices, minlength=counts.shape[1])
        self._root_frequency = np.sqrt(np.maximum(frequency, 1))
        if vectors is None:
            vectors = compute_singular_vectors(self._normalize_counts(counts), rank)
        self.vectors = vectors  # (items, at most rank)

    def score_items(self, rows: Any, items: np.ndarray) -> np.ndarray:
        """Score the (queries, positions) `items`, for (queries, items) CSR `rows`."""
        scaled_rows = rows.astype(np.float32)
        scaled_rows.data /= self._root_frequency[rows.indices]
        embeddings = scaled_rows @ self.vectors
        scores = np.empty(items.shape)
        for start in range(0, len(items), _QUERIES_PER_BLOCK):
            block = slice(start, start + _QUERIES_PER_BLOCK)
            scores[block] = np.vecdot(self.vectors[items[block]], embeddings[block, None])
        return scores * self._root_frequency[items]

    def _normalize_counts(self, counts: Any) -> Any:
        row_sizes = np.diff(counts.indptr)
        normalized = counts.astype(np.float32)
        scales = np.sqrt(np.repeat(row_sizes, row_sizes)) * self._root_frequency[counts.indices]
        normalized.data[:] = 1 / scales
        return normalized


def compute_singular_vectors(matrix: Any, rank: int) -> np.ndarray:
    """Return the (columns, at most `rank`) leading right singular vectors, by subspace iteration.

    It orthonormalizes by the Gram matrix. That takes one matrix product, where the LU and QR
    factorizations of scikit-learn's `randomized_svd` take most of its time.
    """
    transposed = matrix.T.tocsr()
    width = math.ceil(_OVERSAMPLING * rank)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], width), np.float32)
    for _ in range(POWER_ITERATIONS // 2):
        basis = _orthonormalize(_multiply_chain([matrix, transposed] * 2, basis))
    projected = _multiply_chain([matrix], basis)
    _, rotation = np.linalg.eigh(projected.T @ projected)
    return basis @ np.ascontiguousarray(rotation[:, ::-1][:, :rank])


def _multiply_chain(matrices: list[Any], basis: np.ndarray) -> np.ndarray:
    """Multiply `basis` from the left by each float32 CSR matrix in turn, using all cores."""
    product = np.empty((matrices[-1].shape[0], basis.shape[1]), np.float32)

    def multiply_block(start: int) -> None:
        columns = slice(start, start + _COLUMNS_PER_BLOCK)
        width = basis[:, columns].shape[1]
        block = np.pad(basis[:, columns], ((0, 0), (0, _COLUMNS_PER_BLOCK - width)))
        for matrix in matrices:
            block = _multiply_block(matrix.indptr, matrix.indices, matrix.data, block)
        product[:, columns] = block[:, :width]

    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(multiply_block, range(0, basis.shape[1], _COLUMNS_PER_BLOCK)))
    return product


@jit_cached
def _multiply_block(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """Return a CSR matrix times `block`. SciPy's product does not use wide vector instructions."""
    product = np.zeros((len(starts) - 1, _COLUMNS_PER_BLOCK), np.float32)
    for row in range(len(product)):
        for cell in range(starts[row], starts[row + 1]):
            value, column = values[np.uint64(cell)], np.uint64(columns[np.uint64(cell)])
            for i in range(_COLUMNS_PER_BLOCK):
                product[row, i] += value * block[column, i]
    return product


def _orthonormalize(basis: np.ndarray) -> np.ndarray:
    precise_basis = basis.astype(np.float64)  # the Gram matrix squares the condition number
    eigenvalues, rotation = np.linalg.eigh(precise_basis.T @ precise_basis)
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0)
    return basis @ (rotation[:, is_kept] / np.sqrt(eigenvalues[is_kept])).astype(np.float32)
