"""Exact Euclidean search of rows that have dense columns, sparse columns or both.

|q − x|² = |q|² + |x|² − 2 q·x. The dense part of q·x is one float32 BLAS product, and the sparse
part comes from an inverted index. Every row that the rounding error of that product could place
among the nearest is measured again in float64, so the result does not depend on the batch.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import numba
import numpy as np
import scipy
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from hpo.models.wide.matrices import Matrix, compute_squared_norms, join_columns, select_columns
from hpo.neighbors.base import NeighborIndex
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors

FLOAT32_EPSILON = 2.0**-24
FLOAT32_TINY = 1e-36  # covers products that underflow
# Relative to the squared norms, a smaller sparse distance is the rounding error of equal rows.
SPARSE_ZERO_TOLERANCE = 1e-12
MAX_PRODUCT_CELLS = 1 << 26  # queries × rows, per thread
MAX_CHUNK_SIZE = 1024  # BLAS packs the training rows once per product, so a larger one is faster
BUCKETS_PER_NEIGHBOR = 8
MIN_BUCKETS = 256
ROWS_PER_SCAN = 64


class Coordinates(NamedTuple):
    dense: np.ndarray  # (rows, columns) float32
    sparse: Matrix  # (rows, columns) float32

    @classmethod
    def from_matrices(cls, matrices: list[Matrix]) -> Coordinates:
        """Join `matrices`, which have the same rows."""
        shape = matrices[0].shape[0], 0
        dense_parts = [matrix for matrix in matrices if not scipy.sparse.issparse(matrix)]
        sparse_parts = [matrix for matrix in matrices if scipy.sparse.issparse(matrix)]
        return cls(
            np.ascontiguousarray(join_columns(dense_parts or [np.empty(shape)]), np.float32),
            join_columns(sparse_parts or [scipy.sparse.csr_array(shape, dtype=np.float32)]),
        )


class ProductIndex(NeighborIndex):
    """`queries.values` must be `Coordinates`. With `is_cosine`, the distance is |q − x|² / 2."""

    def __init__(self, train: Coordinates, groups: np.ndarray, *, is_cosine: bool = False) -> None:
        super().__init__(np.asarray(groups, np.int32))
        self._is_cosine = is_cosine
        self._chunk_size = int(np.clip(MAX_PRODUCT_CELLS // len(groups), 1, MAX_CHUNK_SIZE))
        self._dense = train.dense
        self._norms = _compute_norms(train)
        self._used_columns = np.unique(train.sparse.indices)
        self._postings = _get_components(select_columns(train.sparse, self._used_columns).tocsc())

    def iter_chunks(self, queries: Queries) -> Iterator[Queries]:
        """Yield chunks of equal size. If there are several, each core gets as many."""
        chunk_count = math.ceil(len(queries.groups) / self._chunk_size)
        if chunk_count > 1:
            chunk_count += -chunk_count % cpu_count()
        return queries.iter_chunks(len(queries.groups) // max(chunk_count, 1) + 1)

    def map_chunks[T](
        self, function: Callable[[Queries], T], queries: Queries, threads: int
    ) -> list[T]:
        """Where chunks run in parallel, BLAS threads would only compete with them."""
        is_parallel = threads > 1 and len(queries.groups) > self._chunk_size
        with threadpool_limits(1, "blas") if is_parallel else nullcontext():
            return super().map_chunks(function, queries, threads)

    def search(
        self, queries: Queries, k: int, soft_zero: float, *, rank: bool = False, threads: int = 1
    ) -> Neighbors:
        """Search one chunk of queries. The neighbors are always sorted by distance, then by row."""
        coordinates: Coordinates = queries.values  # type: ignore[assignment]
        has_dense_part = self._dense.shape[1] > 0
        products = coordinates.dense @ self._dense[: None if has_dense_part else 0].T
        rows, squares = _find_nearest(
            products,
            coordinates.dense,
            self._dense,
            *_get_components(select_columns(coordinates.sparse, self._used_columns)),
            *self._postings,
            _compute_norms(coordinates),
            self._norms,
            np.asarray(queries.groups, np.int32),
            self.groups,
            int(k),
        )
        order = np.lexsort((rows, squares))
        rows, squares = (np.take_along_axis(array, order, 1) for array in (rows, squares))
        return Neighbors(rows, squares / 2 if self._is_cosine else np.sqrt(squares))


def _compute_norms(coordinates: Coordinates) -> np.ndarray:
    """Return the (2, rows) squared norms of the dense and of the sparse columns."""
    return np.stack([compute_squared_norms(matrix) for matrix in coordinates])


def _get_components(matrix: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arrays of a compressed matrix, in fixed dtypes so that one kernel serves all."""
    data = matrix.data.astype(np.float32, copy=False)
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), data


@jit_cached
def _find_nearest(
    products: np.ndarray,
    query_dense: np.ndarray,
    train_dense: np.ndarray,
    query_starts: np.ndarray,
    query_columns: np.ndarray,
    query_values: np.ndarray,
    posting_starts: np.ndarray,
    posting_rows: np.ndarray,
    posting_values: np.ndarray,
    query_norms: np.ndarray,
    train_norms: np.ndarray,
    query_groups: np.ndarray,
    train_groups: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unsorted (queries, k) nearest rows, and their squared distances.

    `products` is the (queries, rows) dense products, or (queries, 0) without dense columns.
    """
    row_count = len(train_groups)
    rows = np.zeros((len(query_groups), k), np.int32)
    squares = np.full((len(query_groups), k), np.inf)
    sparse_squares, no_products = np.zeros(row_count), np.zeros(row_count, np.float32)
    minima = np.empty(max(BUCKETS_PER_NEIGHBOR * k, MIN_BUCKETS), np.float32)
    heap_keys, heap_rows = np.empty(k), np.zeros(k, np.int32)
    # Bounds the error of 2 q·x and of the sums below, relative to |q|² + |x|².
    error = (train_dense.shape[1] + 16) * FLOAT32_EPSILON
    # Less 2 q·x, they bound the squared distance, apart from a term in |q|² that all rows share.
    lower_offsets, upper_offsets = np.empty(row_count, np.float32), np.empty(row_count, np.float32)
    has_sparse_part = len(posting_rows) > 0 or query_norms[1].any()
    for query in range(len(query_groups)):
        if has_sparse_part:
            sparse_squares[:] = 0.0
            for entry in range(query_starts[query], query_starts[query + 1]):
                column = query_columns[entry]
                span = slice(posting_starts[column], posting_starts[column + 1])
                value = np.float64(query_values[entry])
                _add_posting(sparse_squares, value, posting_rows[span], posting_values[span])
            _convert_to_squares(sparse_squares, query_norms[1, query], train_norms[1])
        if has_sparse_part or query == 0:
            for row in range(row_count):
                offset = sparse_squares[row] + train_norms[0, row]
                lower_offsets[row], upper_offsets[row] = (1 - error) * offset, (1 + error) * offset

        group = query_groups[query]
        dense_products = products[query] if products.shape[1] else no_products
        _find_bucket_minima(upper_offsets, dense_products, train_groups, group, minima)
        # Each minimum is that of a different row, so k rows are within the k-th smallest.
        heap_keys[:] = np.inf
        for bucket in range(len(minima)):
            if minima[bucket] < heap_keys[0]:
                _replace_largest(heap_keys, heap_rows, np.float64(minima[bucket]), bucket)
        threshold = np.float32(heap_keys[0] + 2 * error * query_norms[0, query] + FLOAT32_TINY)

        for start in range(0, row_count, ROWS_PER_SCAN):
            span = slice(start, start + ROWS_PER_SCAN)
            if not _count_within(lower_offsets[span], dense_products[span], threshold):
                continue
            for row in range(start, min(start + ROWS_PER_SCAN, row_count)):
                bound = lower_offsets[row] - np.float32(2) * dense_products[row]
                if bound <= threshold and train_groups[row] != group:
                    square = _sum_squared_differences(query_dense[query], train_dense[row])
                    square += sparse_squares[row]
                    if square < squares[query, 0]:
                        _replace_largest(squares[query], rows[query], square, row)
    return rows, squares


@jit_internal
def _convert_to_squares(products: np.ndarray, query_norm: float, train_norms: np.ndarray) -> None:
    """Replace the (rows,) sparse `products` with squared distances."""
    for row in range(len(products)):
        norms = query_norm + train_norms[row]
        square = norms - 2 * products[row]
        products[row] = square if square > SPARSE_ZERO_TOLERANCE * norms else 0.0


@jit_internal
def _find_bucket_minima(
    offsets: np.ndarray, products: np.ndarray, groups: np.ndarray, group: int, minima: np.ndarray
) -> None:
    """Write the least offset − 2 product of the rows i, i + len(minima), … outside `group`.

    Unlike a heap of all rows, this vectorizes.
    """
    minima[:] = np.inf
    for start in range(0, len(offsets), len(minima)):
        span = slice(start, start + len(minima))
        span_offsets, span_products, span_groups = offsets[span], products[span], groups[span]
        for bucket in range(len(span_offsets)):
            bound, least = (
                span_offsets[bucket] - np.float32(2) * span_products[bucket],
                minima[bucket],
            )
            minima[bucket] = bound if (bound < least) & (span_groups[bucket] != group) else least


@jit_internal
def _count_within(offsets: np.ndarray, products: np.ndarray, threshold: np.float32) -> int:
    count = 0
    for row in range(len(offsets)):
        count += offsets[row] - np.float32(2) * products[row] <= threshold
    return count


@jit_internal
def _add_posting(sums: np.ndarray, factor: float, rows: np.ndarray, values: np.ndarray) -> None:
    for position in range(len(rows)):
        sums[rows[position]] += factor * values[position]


@numba.njit(fastmath={"reassoc"})
def _sum_squared_differences(left: np.ndarray, right: np.ndarray) -> float:
    """Reassociation vectorizes the sum. Its order depends only on the length, so ties stay ties."""
    total = 0.0
    for column in range(len(left)):
        difference = np.float64(left[column]) - np.float64(right[column])
        total += difference * difference
    return total


@jit_internal
def _replace_largest(keys: np.ndarray, rows: np.ndarray, key: float, row: int) -> None:
    """Replace the root of a max-heap that is ordered by (key, row)."""
    parent = 0
    while 2 * parent + 1 < len(keys):
        child, sibling = 2 * parent + 1, 2 * parent + 2
        if sibling < len(keys):
            wins_tie = (keys[sibling] == keys[child]) & (rows[sibling] > rows[child])
            child += (keys[sibling] > keys[child]) | wins_tie
        if keys[child] <= key:  # rows arrive in ascending order, so `row` wins a tie
            break
        keys[parent], rows[parent] = keys[child], rows[child]
        parent = child
    keys[parent], rows[parent] = key, row
