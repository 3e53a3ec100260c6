"""The sparse matrix format of the compiled code."""

from typing import Any, NamedTuple

import numpy as np

from hpo.neighbors.arrays import as_read_only


class SparseRows(NamedTuple):
    """A matrix in compressed sparse row (CSR) format. A *cell* is a stored entry.

    Indices are unsigned, so Numba emits no checks for negative ones. Construct it with a `from_*`
    method, so that all instances have the same Numba type and share compiled code.
    """

    starts: np.ndarray  # (rows + 1,) uint64: each row's first cell
    columns: np.ndarray  # (cells,) uint32
    values: np.ndarray  # (cells,) float64, or empty if every value is 1

    @classmethod
    def from_arrays(cls, starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> SparseRows:
        """Convert the three fields to their dtypes, without copying where possible."""
        if columns.dtype == np.int32:
            columns = columns.view(np.uint32)
        return cls(
            as_read_only(starts, np.uint64),
            as_read_only(columns, np.uint32),
            as_read_only(values, np.float64),
        )

    @classmethod
    def from_csr(cls, matrix: Any, values: np.ndarray | None = None) -> SparseRows:
        """Convert a SciPy `matrix` with sorted indices. `values` replaces its (cells,) data."""
        if values is None:
            values = matrix.data
        is_binary = (values == 1).all()
        return cls.from_arrays(matrix.indptr, matrix.indices, np.empty(0) if is_binary else values)

    @classmethod
    def from_padded(cls, columns: np.ndarray, values: np.ndarray) -> SparseRows:
        """Convert (rows, cells per row) `columns` and `values`, padded with the value 0."""
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        return cls.from_arrays(starts, columns.ravel(), values.ravel())

    @classmethod
    def concatenate(cls, chunks: list[SparseRows]) -> SparseRows:
        """Stack matrices that store their values. Empties `chunks`, to limit the peak memory."""
        starts = np.cumsum(np.concatenate([[0], *(chunk.sizes for chunk in chunks)]))
        end = int(starts[-1])
        columns = np.empty(end, np.uint32)
        values = np.empty(end)
        while chunks:
            chunk = chunks.pop()
            start = end - len(chunk.columns)
            columns[start:end] = chunk.columns
            values[start:end] = chunk.values
            end = start
        return cls.from_arrays(starts, columns, values)

    @property
    def row_count(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> np.ndarray:
        """(rows,) the number of cells in each row."""
        return np.diff(self.starts.view(np.int64))

    def get_values(self) -> np.ndarray:
        """Return the (cells,) values, also if they are all 1 and therefore not stored."""
        return self.values if len(self.values) else np.ones(len(self.columns))

    def with_values(self, values: np.ndarray) -> SparseRows:
        """Return a matrix with the same cells and the given (cells,) `values`."""
        return self._replace(values=as_read_only(values, np.float64))

    def drop_zeros(self) -> SparseRows:
        """Return the matrix without the cells whose value is 0."""
        if self.values.all():
            return self
        is_nonzero = self.values != 0
        starts = np.append(0, is_nonzero.cumsum())[self.starts]
        return SparseRows.from_arrays(starts, self.columns[is_nonzero], self.values[is_nonzero])

    def to_csr(self, column_count: int) -> Any:
        """Return a SciPy array of shape (rows, column_count)."""
        from scipy.sparse import csr_array

        # With 64-bit starts, SciPy would copy the columns to the same dtype.
        starts = self.starts.astype(np.int32 if len(self.columns) < 2**31 else np.int64)
        values = self.values if len(self.values) else np.ones(len(self.columns), bool)
        shape = (self.row_count, column_count)
        return csr_array((values, self.columns.view(np.int32), starts), shape)

    def transpose(self, column_count: int) -> SparseRows:
        """Return the transpose, which has `column_count` rows."""
        return SparseRows.from_csr(self.to_csr(column_count).tocsc())

    def take(self, selection: slice | np.ndarray) -> SparseRows:
        """Return the rows that a slice, an index array or a mask selects."""
        starts = self.starts.view(np.int64)
        source_starts = starts[:-1][selection]
        sizes = starts[1:][selection] - source_starts
        ends = np.cumsum(sizes)
        cells = np.arange(sizes.sum()) + np.repeat(source_starts - ends + sizes, sizes)
        values = self.values[cells] if len(self.values) else self.values
        return SparseRows.from_arrays(np.append(0, ends), self.columns[cells], values)
