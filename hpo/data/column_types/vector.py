"""Vector features: an embedding in each cell, or the rows of a sparse matrix."""

from typing import Any, ClassVar, Literal, Self

import numpy as np

from hpo.data.blocks import Block
from hpo.data.column_types.base import Column, ColumnType
from hpo.data.parsing.rules import ParsingRules
from hpo.errors import HpoError

MAX_VECTOR_MAGNITUDE = 1e15  # sums of squares must fit in float32
MAX_SPARSE_WIDTH = 2**31 - 1


class VectorColumn(ColumnType):
    """A missing value, like a missing vector, is read as zeros."""

    type: Literal["vector"] = "vector"
    is_wide: ClassVar[bool] = True
    width: int
    is_sparse: bool = False

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.get_value_type() == "vector"

    @classmethod
    def fit(cls, column: Column, rules: ParsingRules) -> Self:
        lengths, _ = column.to_vectors()
        return cls(name=column.name, width=int(lengths[(lengths > 0).argmax()]))

    def encode(self, column: Column, rules: ParsingRules) -> Block:
        lengths, values = column.to_vectors()
        is_present = lengths > 0
        if (is_invalid := is_present & (lengths != self.width)).any():
            row = int(is_invalid.argmax())
            raise HpoError(
                f"{column.locate_row(row)}: the vector has {lengths[row]:,} values, and the first "
                f"training row's has {self.width:,}. Give every row a vector of the same encoder."
            )
        matrix = values.reshape(np.count_nonzero(is_present), self.width)
        if not is_present.all():
            present_rows, matrix = matrix, np.zeros((len(lengths), self.width), values.dtype)
            matrix[is_present] = present_rows
        return self.convert_matrix(matrix)

    def convert_matrix(self, matrix: Any) -> Block:
        """Return a copy of the dense or sparse (rows, width) `matrix`, as a block."""
        if matrix.dtype.kind not in "biuf":
            raise HpoError(f"{self.name!r} has the dtype {matrix.dtype}. Give real numbers.")
        if self.width > MAX_SPARSE_WIDTH:
            raise HpoError(
                f"{self.name!r} has {self.width:,} columns, and the limit is "
                f"{MAX_SPARSE_WIDTH:,}. Remove the empty ones."
            )
        with np.errstate(over="ignore"):
            if not self.is_sparse:
                return self._clean_values(np.array(matrix, np.float32, order="C"))
            from scipy.sparse import csr_array

            block = csr_array(matrix, dtype=np.float32, copy=True)
        block.sum_duplicates()
        self._clean_values(block.data)
        block.eliminate_zeros()
        return block

    def _clean_values(self, values: np.ndarray) -> np.ndarray:
        """Replace NaN with 0 in place, and raise for a value that is too large."""
        values[np.isnan(values)] = 0
        if (magnitude := max(values.max(initial=0), -values.min(initial=0))) > MAX_VECTOR_MAGNITUDE:
            raise HpoError(
                f"{self.name!r} has a value of magnitude {magnitude:g}, and the limit is "
                f"{MAX_VECTOR_MAGNITUDE:g}. Correct it, or rescale the vectors."
            )
        return values
