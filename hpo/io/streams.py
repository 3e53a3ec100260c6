"""Decode a text file in blocks of whole lines."""

import io
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from hpo.errors import HpoError
from hpo.io import limits
from hpo.io.compression import open_decompressed

CHARACTERS_PER_BLOCK = 1_000_000


def iter_blocks(
    path: Path,
    encoding: str,
    skip_lines: int = 0,
    min_length: int = 0,
    excluded_lines: Collection[int] = (),
) -> Iterator[tuple[int, bytes]]:
    """Yield UTF-8 blocks that end at a newline outside quotes, after the number of earlier lines.

    A block has at least `min_length` characters. The lines with the numbers `excluded_lines`
    become empty, so that the others keep their numbers.
    """
    line_count = 0
    with open_decompressed(path) as file, io.TextIOWrapper(file, encoding) as text:

        def read_lines(length: int) -> bytes:
            nonlocal line_count
            start, end = text.read(length), text.readline(limits.MAX_LINE_LENGTH + 1)
            if len(end) > limits.MAX_LINE_LENGTH:
                raise HpoError(
                    f"{path.name} has a line of more than {limits.MAX_LINE_LENGTH:,} characters, "
                    "which is the limit. Check that it is a table, or save it as a long file."
                )
            data = (start + end).removeprefix("\ufeff").encode()
            if excluded_lines:
                lines = enumerate(io.BytesIO(data), line_count + 1)
                data = b"".join(b"\n" if i in excluded_lines else line for i, line in lines)
            line_count += _count_character(data, "\n")
            return data

        for _ in range(skip_lines):
            read_lines(0)
        line_offset = line_count
        while block := read_lines(max(CHARACTERS_PER_BLOCK, min_length)):
            quote_count, tail = _count_character(block, '"'), bytearray()
            while quote_count % 2 and len(tail) <= 4 * limits.MAX_CELL_LENGTH:
                if not (line := read_lines(0)):
                    break
                quote_count += line.count(b'"')
                tail += line
            yield line_offset, block + tail
            line_offset = line_count


def _count_character(block: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))
