"""Size limits for input files."""

from pathlib import Path
from typing import IO

from hpo.errors import HpoError
from hpo.machine import get_memory_limits

MAX_RECORDS = 200_000_000  # lines in a file
MAX_LINE_LENGTH = 16_000_000  # characters
MAX_CELL_LENGTH = 131_072  # the csv module's field size limit
MAX_NAME_LENGTH = 500  # of an id or label; a NumPy string array is as wide as its longest element
MAX_DECOMPRESSED_BYTES = 256_000_000  # or MAX_COMPRESSION_RATIO times the file size, if larger
MAX_COMPRESSION_RATIO = 100
BYTES_PER_CELL = 20  # the memory that a search uses per cell, over all its representations
_MAX_UNCHECKED_CELLS = 10_000_000


def check_memory(name: str, cell_count: int) -> None:
    """Raise if `cell_count` cells of the input `name` do not fit in this machine's memory."""
    if cell_count <= _MAX_UNCHECKED_CELLS:
        return
    required_bytes = cell_count * BYTES_PER_CELL
    total_bytes = get_memory_limits().total
    if required_bytes > total_bytes:
        raise HpoError(
            f"{name} has {cell_count:,} cells, which need about {required_bytes / 1e9:.1f} GB, "
            f"and this machine has {total_bytes / 1e9:.1f} GB. Use a subset of the data, or a "
            "larger machine."
        )


def check_record_count(name: str, record_count: int, column_count: int) -> None:
    if record_count > MAX_RECORDS:
        raise HpoError(
            f"{name} has more than {MAX_RECORDS:,} lines, which is the limit. Use a subset."
        )
    check_memory(name, record_count * column_count)


def _get_max_decompressed_size(path: Path) -> int:
    return max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)


def check_decompressed_size(path: Path, size: int) -> None:
    if size > (max_size := _get_max_decompressed_size(path)):
        raise HpoError(
            f"{path.name} unpacks to more than {max_size / 1e6:,.0f} MB, which is the limit for a "
            "compressed file of its size. Decompress it first."
        )


def check_stream_size(path: Path, file: IO[bytes]) -> None:
    """Raise if `file`, the decompressed content of `path`, is too large. Rewind it otherwise."""
    file.seek(_get_max_decompressed_size(path))
    if file.read(1):
        check_decompressed_size(path, file.tell())
    file.seek(0)


def check_name_length(location: str, name_count: int, max_length: int) -> None:
    """Raise if `name_count` ids or labels of up to `max_length` characters are too large."""
    if max_length > MAX_NAME_LENGTH:
        raise HpoError(
            f"{location}: an id, name or label has {max_length:,} characters, and the limit is "
            f"{MAX_NAME_LENGTH}. Shorten it."
        )
    check_memory(location, name_count * max_length * 4 // BYTES_PER_CELL)
