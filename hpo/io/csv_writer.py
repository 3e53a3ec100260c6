"""Write CSV that is safe to open in a spreadsheet (no formula injection)."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, TextIO

_FORMULA_PREFIX = re.compile(r"(?![+-]\Z)\s*[=+\-@]|[\t\r]")  # a lone sign is text
ESCAPED_FORMULA_PATTERN = r"^'(\s*[=+\-@])"  # its group is the start of the original text
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_rows(file: TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `header` and `rows` to a text file, escaping every cell with `escape_formula`."""
    _create_writer(file).writerows(map(escape_formula, row) for row in chain([header], rows))


def write_blocks(file: TextIO, header: Sequence[str], blocks: Iterable[Iterable[list]]) -> None:
    """Like `write_rows`, for millions of rows.

    Each block is a sequence of equally long columns. A column holds only text or only numbers.
    """
    write_rows(file, header, [])
    for columns in blocks:
        _create_writer(file).writerows(zip(*map(_escape_column, columns), strict=True))


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, and normalize newlines."""
    if not isinstance(cell, str):
        return cell
    is_formula = _FORMULA_PREFIX.match(cell) and not _NUMBER.fullmatch(cell)
    # The csv module quotes only its own line terminator, and a bare CR would start a new row.
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if is_formula else text


def _escape_column(column: list) -> Iterable[object]:
    """Escape each distinct text of `column` once."""
    if not (column and isinstance(column[0], str)):
        return column
    escaped = {text: escape_formula(text) for text in set(column)}
    return map(escaped.__getitem__, column)


def _create_writer(file: TextIO) -> Any:
    return csv.writer(file, lineterminator="\n")
