"""Delimited text. Arrow parses rectangular blocks; the csv module parses the others."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from hpo.errors import HpoError
from hpo.io import limits
from hpo.io.cells import (
    Cells,
    TransposedColumns,
    contains_character,
    from_strings,
    get_max_length,
    to_numpy,
)
from hpo.io.dialect import detect_delimiter
from hpo.io.encoding import make_binary_file_error
from hpo.io.source import (
    BLANK_CHARACTERS,
    MAX_COLUMNAR_WIDTH,
    Batch,
    HeaderDetector,
    Record,
    Source,
    has_content,
)
from hpo.io.streams import iter_blocks

_SAMPLE_LENGTH = 200_000  # the characters from which the dialect is detected
_MIN_BLOCK_LENGTH_PER_COLUMN = 3000  # characters, so that Arrow's chunks are not tiny
_UNIT_SEPARATOR = "\x1f"  # an ASCII character that text files do not contain


@dataclass(frozen=True)
class TextOptions:
    """How to read a text file.

    Attributes:
        encoding: The encoding, if the file is not UTF-8 and has no byte-order mark.
        delimiter: The delimiter. None to detect it.
        preferred_delimiter: Replaces a detected delimiter, if the first line has it.
        single_columns: If one of these is the whole first line, the lines are not split.
        has_settings: Whether [data] applies to the file, so that an error may name its keys.
    """

    encoding: str | None = None
    delimiter: str | None = None
    preferred_delimiter: str | None = None
    single_columns: Collection[str] = ()
    has_settings: bool = False


class DelimitedSource(Source):
    """A text file in the `encoding` that `resolve_encoding` returned."""

    def __init__(
        self,
        path: Path,
        encoding: str,
        has_header: bool | None,
        detect_header: HeaderDetector,
        options: TextOptions,
    ) -> None:
        super().__init__(path.name, has_header, detect_header)
        self._path = path
        self._encoding = encoding
        self._options = options

    @cached_property
    def _sample(self) -> str:
        blocks = iter_blocks(self._path, self._encoding, 0, _SAMPLE_LENGTH, self.excluded_lines)
        block = next((block for _, block in blocks if block.strip()), b"").lstrip(b"\n")
        if b"\0" in block:
            raise make_binary_file_error(self.name)
        return block[: block.find(b"\n", _SAMPLE_LENGTH) + 1 or None].decode()

    @cached_property
    def _first_line(self) -> str:
        return self._sample.partition("\n")[0]

    @cached_property
    def delimiter(self) -> str:
        options = self._options
        if self._first_line.strip() in options.single_columns:
            return _UNIT_SEPARATOR
        if options.preferred_delimiter and options.preferred_delimiter in self._first_line:
            return options.preferred_delimiter
        return options.delimiter or detect_delimiter(self._sample)

    @cached_property
    def _separator(self) -> str:
        """What replaces `delimiter` in a block, because both parsers take one byte."""
        return self.delimiter if len(self.delimiter.encode()) == 1 else _UNIT_SEPARATOR

    def read_lines(self, lines: Collection[int]) -> dict[int, str]:
        blocks = iter_blocks(self._path, self._encoding)
        texts = islice((text for _, block in blocks for text in io.BytesIO(block)), max(lines))
        return {line: text.decode() for line, text in enumerate(texts, 1) if line in lines}

    def disable_quoting(self) -> None:
        """Treat quotes in a tab-separated file as text, unless its header is quoted."""
        self.uses_quoting = self.delimiter != "\t" or '"' in self._first_line

    def _iter_blocks(self, skip_lines: int, min_length: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield the number of lines before each block, and the block."""
        arguments = (self._path, self._encoding, skip_lines, min_length, self.excluded_lines)
        old = "\t" if self.delimiter == " " else self.delimiter
        for line_offset, block in iter_blocks(*arguments):
            yield line_offset, block.replace(old.encode(), self._separator.encode())

    def _make_reader(self, lines: Iterable[bytes], *, strict: bool = False) -> Any:
        quoting: Any = csv.QUOTE_MINIMAL if self.uses_quoting else csv.QUOTE_NONE
        return csv.reader(
            map(bytes.decode, lines),
            delimiter=self._separator,
            skipinitialspace=True,
            quoting=quoting,
            strict=strict,
        )

    def _parse_rows(self, line_offset: int, block: bytes) -> Iterator[Record]:
        reader = self._make_reader(io.BytesIO(block))
        try:
            yield from ((line_offset + reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise HpoError(
                f"{self.name} has a cell of more than {limits.MAX_CELL_LENGTH:,} characters, which "
                "is the limit. Shorten it, or look for a quote that is never closed."
            ) from error

    def iter_rows(self, skip_lines: int = 0) -> Iterator[Record]:
        for line_offset, block in self._iter_blocks(skip_lines):
            yield from self._parse_rows(line_offset, block)

    def iter_checked_records(self, skip_lines: int = 0) -> Iterator[Record]:
        for line_offset, block in self._iter_blocks(skip_lines):
            rows = self._parse_checked_rows(line_offset, block)
            yield from (record for record in rows if has_content(record[1]))

    def iter_batches(self, column_indices: Collection[int] | None) -> Iterator[Batch]:
        width = len(self.header)
        is_wide = width > MAX_COLUMNAR_WIDTH
        min_length = 0 if is_wide else width * _MIN_BLOCK_LENGTH_PER_COLUMN
        for line_offset, block in self._iter_blocks(self.skipped_lines, min_length):
            # Arrow supports neither spaces before a quote nor runs of spaces as a delimiter.
            is_padded = self.uses_quoting and f'{self._separator} "'.encode() in block[:50_000]
            batch = None
            if not (is_padded or self.delimiter == " "):
                parse_block = self._parse_wide_block if is_wide else self._parse_rectangular_block
                batch = parse_block(block)
            if batch is None:
                rows = self._parse_checked_rows(line_offset, block)
                batch = self.convert_to_columns(
                    record for record in rows if self.is_data_row(record[1])
                )
            if column_indices is not None:
                batch = [
                    cells if j in column_indices else pa.nulls(len(cells))
                    for j, cells in enumerate(batch)
                ]
            yield batch

    def _parse_checked_rows(self, line_offset: int, block: bytes) -> Iterator[Record]:
        """Yield a block's rows. Raise if a stray quote has merged several into a cell."""
        lines, start = block.splitlines(keepends=True), 0
        for line, row in self._parse_rows(line_offset, block):
            stop = line - line_offset
            if stop > start + 1:
                self._check_quotes(lines[start:stop], row, line_offset + start + 1)
                self.add_note("a quoted cell that spans lines is read as one cell.")
            start = stop
            yield line, row

    def _check_quotes(self, lines: list[bytes], row: list[str], first_line: int) -> None:
        """Raise unless `row`, parsed from several `lines`, is RFC 4180 with no ditto marks."""
        prefix = f"{self.name}, line {first_line}: a quote opens"
        try:
            list(self._make_reader(lines, strict=True))
        except csv.Error:
            raise HpoError(
                f"{prefix} and is not closed, so the rows below would become one cell. "
                "Close or remove it."
            ) from None
        if any(self._has_ditto_marks(cell, column, len(row)) for column, cell in enumerate(row)):
            raise HpoError(
                f"{prefix} and closes on line {first_line + len(lines) - 1}. These could be ditto "
                "marks in two rows, or enclose one cell. Replace ditto marks with their values, or "
                "remove the line break or delimiter at the start of the cell."
            )

    def _has_ditto_marks(self, cell: str, column: int, column_count: int) -> bool:
        """Return whether the quotes around `cell` could be two whole cells of `column`."""
        separator, ends = self._separator, {cell[:1], cell[-1:]}
        return (
            "\n" in cell
            and separator in ends
            and ends <= {separator, "\n"}
            and cell.rpartition("\n")[2].count(separator) == column
            and cell.count(separator) >= column_count - 1 > 0
        )

    @cached_property
    def _modal_width(self) -> int:
        return mode(len(row) for _, row in self.head_records)

    def _read_with_arrow(
        self, block: bytes, width: int, *, keep_empty_lines: bool = False
    ) -> list[Cells] | None:
        """Return `width` columns, or None if a row is ragged, or a cell too long or multi-line."""
        names = list(map(str, range(width)))
        options = (
            arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=len(block) + 1),
            arrow_csv.ParseOptions(
                delimiter=self._separator,
                quote_char=self.uses_quoting and '"',
                newlines_in_values=True,
                ignore_empty_lines=not keep_empty_lines,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, "utf8"), check_utf8=False),
        )
        try:
            columns = arrow_csv.read_csv(pa.py_buffer(block), *options).columns
        except pa.ArrowInvalid:
            return None
        has_quotes = self.uses_quoting and b'"' in block
        if has_quotes and any(contains_character(cells, "\n") for cells in columns):
            return None
        lengths = (pc.max(pc.binary_length(cells)).as_py() for cells in columns if len(cells))
        return None if any(length > limits.MAX_CELL_LENGTH for length in lengths) else columns

    def _parse_wide_block(self, block: bytes) -> Batch | None:
        """Return the rows, or None unless each line is a data row with a cell for every column.

        Arrow is slow on thousands of columns, so it reads each cell as a line of one column.
        """
        width, separator = len(self.header), self._separator.encode()
        lines = block.splitlines()
        if any(line.count(separator) != width - 1 for line in lines):
            return None
        cell_lines = b"\n".join([*lines, b""]).replace(separator, b"\n")
        if (columns := self._read_with_arrow(cell_lines, 1, keep_empty_lines=True)) is None:
            return None
        cells = columns[0].combine_chunks()
        rows = [cells[start : start + width] for start in range(0, len(cells), width)]
        labels = (row[0].as_py() for row in rows)
        are_data_rows = all(has_content([label]) and label != self.header[0] for label in labels)
        return TransposedColumns(rows, width) if are_data_rows else None

    def _parse_rectangular_block(self, block: bytes) -> Batch | None:
        """Return the columns, or None if a row is ragged, exceeds the header or spans lines."""
        width = len(self.header)
        parsed_width = min(max(width, self._modal_width), MAX_COLUMNAR_WIDTH)
        if (columns := self._read_with_arrow(block, parsed_width)) is None:
            return None
        if self.uses_quoting:
            surplus_columns = (pc.utf8_trim(cells, BLANK_CHARACTERS) for cells in columns[width:])
            has_surplus = any(map(get_max_length, surplus_columns))
            if has_surplus and not self._accept_unnamed_cells(len(columns)):
                return None
        columns = columns[:width]
        drop_mask = np.zeros(len(columns[0]), bool)
        if not self.keeps_empty_rows:
            drop_mask |= _match_rows([""] * width, columns)
        if self.has_header is not False:
            drop_mask |= _match_rows(self.header, columns)
        return [cells.filter(~drop_mask) for cells in columns] if drop_mask.any() else columns


def _match_rows(row: list[str], columns: list[Cells]) -> NDArray[np.bool_]:
    """Return a mask of the rows of `columns` that equal `row`. "" matches any blank cell."""
    mask = np.ones(len(columns[0]), bool)
    for text, cells in zip(row, columns, strict=True):
        compared = cells if text else pc.utf8_trim(cells, BLANK_CHARACTERS)
        mask &= to_numpy(pc.equal(compared, from_strings([text])[0]))
        if not mask.any():
            break
    return mask
