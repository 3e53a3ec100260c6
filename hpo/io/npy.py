"""NumPy's .npy files: a matrix is one column of vectors, and a flat array one column of labels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from hpo.errors import HpoError
from hpo.io.arrow_files import ArrowSource, Contents
from hpo.io.cells import Cells
from hpo.io.compression import open_decompressed, peek_bytes

MAGIC = b"\x93NUMPY"
VECTOR_COLUMN = "embedding"
LABEL_COLUMN = "label"
_ROWS_PER_BATCH = 8192


class NpySource(ArrowSource):
    format_name = "a NumPy array"

    def __init__(self, path: Path, table: pa.Table | None = None) -> None:
        self.table = _read_table(path) if table is None else table
        super().__init__(path)

    def join_columns(self, columns: dict[str, Cells]) -> NpySource:
        """Return a source that has `columns`, of as many rows, before its own."""
        own_columns = dict(zip(self.table.column_names, self.table.columns, strict=True))
        return NpySource(self._path, pa.table(columns | own_columns))

    @contextmanager
    def _open_contents(self) -> Iterator[Contents]:
        yield Contents(self.table.schema, len(self.table), self.table.to_batches(_ROWS_PER_BATCH))


def is_npy_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_decompressed(path) as file:
        return peek_bytes(file, len(MAGIC)).startswith(MAGIC)


def _read_table(path: Path) -> pa.Table:
    try:
        with open_decompressed(path) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError) as error:
        raise HpoError(
            f"Cannot read {path} as a NumPy array: {error}. Save numbers or strings with np.save."
        ) from error
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    if array.shape[1:] in ((), (1,)) and array.dtype.kind in "biufUS":
        return pa.table({LABEL_COLUMN: array.ravel()})
    if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
        raise HpoError(
            f"{path.name} has the shape {array.shape} and the dtype {array.dtype}. Save numbers "
            "of the shape (rows, dimensions), or labels of the shape (rows,)."
        )
    with np.errstate(over="ignore"):
        values = array.astype(np.float32, copy=False).ravel()
    return pa.table({VECTOR_COLUMN: pa.FixedSizeListArray.from_arrays(values, array.shape[1])})
