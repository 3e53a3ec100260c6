"""A column of cells is an Arrow array: text, or the numeric type that a Parquet file declares.

`pa.array`, `Array.to_numpy` and Python scalars in Arrow compute functions all import pandas,
which takes as long as reading a typical data set. The conversions here share buffers instead.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from hpo.io.vectors import describe_vectors, is_vector

Cells = Any  # pa.Array or pa.ChunkedArray; null is a cell that a short row does not have

# Arrow would start a thread to receive Ctrl-C, after which workers could not be forked. Files are
# read in blocks, so Python's own handler runs soon enough.
pa.enable_signal_handlers(False)

_MAX_COMBINED_BYTES = 100_000_000


def get_chunks(cells: Cells) -> list[Any]:
    return getattr(cells, "chunks", [cells])


def combine_chunks(cells: Cells) -> Cells:
    """Return one contiguous array, which is faster to process, unless it would be too large."""
    if len(get_chunks(cells)) > 1 and cells.get_total_buffer_size() < _MAX_COMBINED_BYTES:
        return cells.combine_chunks()
    return cells


def to_numpy(cells: Cells) -> np.ndarray:
    """Convert numbers or booleans to a NumPy array, which may be read-only. Null becomes NaN."""
    if cells.null_count and cells.type == pa.float64():
        nan = pa.Array.from_buffers(cells.type, 1, [None, pa.py_buffer(np.array([np.nan]))])[0]
        cells = pc.coalesce(cells, nan)
    if cells.null_count or not len(cells):
        return cells.to_numpy(zero_copy_only=False)
    if cells.type == pa.bool_():
        return to_numpy(cells.cast(pa.uint8())).view(bool)
    arrays = [np.from_dlpack(chunk) for chunk in get_chunks(cells) if len(chunk)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def from_strings(texts: Sequence[str]) -> Cells:
    """Convert a non-empty sequence of strings to a column."""
    data = "\0".join(texts).encode()
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)]
    cells = pc.split_pattern(pa.Array.from_buffers(pa.string(), 1, buffers), "\0").values
    return cells if len(cells) == len(texts) else pa.array(texts, pa.string())


def is_numeric(cells: Cells) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def is_text(cells: Cells) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def to_text(cells: Cells) -> Cells:
    if is_text(cells):
        return cells
    if pa.types.is_integer(cells.type):
        return strip_cells(cells.cast(pa.string()))
    if is_vector(cells):
        return describe_vectors(cells)
    if cells.type == pa.float32():  # 0.1, not the 0.10000000149011612 of a Python float
        cells = cells.cast(pa.string()).cast(pa.float64())
    return pa.array(["" if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())


def strip_cells(cells: Cells) -> Cells:
    """Return the cells as text without surrounding whitespace. Null becomes an empty string."""
    cells = pc.utf8_trim_whitespace(to_text(cells))
    return cells.fill_null("") if cells.null_count else cells


def contains_character(cells: Cells, character: str) -> bool:
    """Return whether any text cell contains `character`, by searching the data buffers."""
    for chunk in filter(len, get_chunks(cells)):
        _, offset_buffer, data = chunk.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32 if chunk.type == pa.string() else np.int64)
        start, stop = offsets[[chunk.offset, chunk.offset + len(chunk)]]
        if stop > start and character.encode() in data[start:stop].to_pybytes():
            return True
    return False


def replace_commas(cells: Cells) -> Cells:
    """Replace commas with periods in the data buffers, ten times faster than Arrow's kernel."""
    new_chunks = []
    for chunk in get_chunks(cells):
        *other_buffers, data = chunk.buffers()
        old_bytes = np.frombuffer(data or b"", np.uint8)
        new_bytes = old_bytes + (old_bytes == ord(",")).view(np.uint8) * (ord(".") - ord(","))
        buffers = [*other_buffers, pa.py_buffer(new_bytes)]
        new_chunks.append(
            pa.Array.from_buffers(chunk.type, len(chunk), buffers, offset=chunk.offset)
        )
    return pa.chunked_array(new_chunks, cells.type)


def to_bytes(cells: Cells) -> NDArray[np.bytes_]:
    """Convert text cells to a NumPy array of UTF-8 byte strings."""
    width = pc.max(pc.binary_length(cells)).as_py()
    padded = pa.concat_arrays(get_chunks(pc.ascii_rpad(cells, width, "\0")))
    return np.frombuffer(padded.buffers()[2], f"S{width}", len(cells)).copy()


def from_numpy(values: np.ndarray) -> Cells:
    """Convert a 1-D array. Bytes become text, booleans become 0 and 1, and NaN becomes null."""
    if values.dtype.kind == "U":
        return from_strings(values.tolist())
    values = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else None)
    if values.dtype.kind == "O" or (values.dtype.kind == "f" and np.isnan(values).any()):
        return pa.array(values, from_pandas=True)
    is_bytes = values.dtype.kind == "S"
    arrow_type = pa.binary(values.itemsize) if is_bytes else pa.from_numpy_dtype(values.dtype)
    buffers = [None, pa.py_buffer(values.view(np.uint8))]
    cells = pa.Array.from_buffers(arrow_type, len(values), buffers)
    return pc.ascii_rtrim(cells.cast(pa.binary()).cast(pa.string()), "\0") if is_bytes else cells


def get_max_length(cells: Cells) -> int:
    """Return the number of characters in the longest text cell."""
    return pc.max(pc.utf8_length(cells)).as_py() or 0


class TransposedColumns(Sequence[Cells]):
    """A lazy transpose of `lines`, which are arrays of `length` cells each."""

    def __init__(self, lines: Sequence[Cells], length: int) -> None:
        self.lines = lines
        self._length = length

    @cached_property
    def _flattened(self) -> Cells:
        lines = (to_text(line).cast(pa.large_string()) for line in self.lines)
        chunks = [chunk for line in lines for chunk in get_chunks(line)]
        return pa.chunked_array(chunks, "large_utf8").combine_chunks()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Cells:
        start = range(self._length)[index]  # raises the IndexError that ends an iteration
        if 100 * len(self.lines) < self._length:  # for a few long lines, slicing beats a copy
            slices = (to_text(line[start : start + 1]) for line in self.lines)
            return pa.concat_arrays([chunk for cells in slices for chunk in get_chunks(cells)])
        indices = np.arange(start, len(self._flattened), self._length)
        return self._flattened.take(from_numpy(indices))


def count_rows(columns: Sequence[Cells]) -> int:
    return len(columns.lines if isinstance(columns, TransposedColumns) else columns[0])
