"""The interface of every file format: a header, and data rows in batches of columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, zip_longest

import pyarrow as pa

from hpo.config.data import SKIP_ROWS_HINT
from hpo.errors import HpoError
from hpo.io import limits
from hpo.io.cells import Cells, TransposedColumns, count_rows, from_strings, get_chunks

Record = tuple[int, list[str]]  # the number of a row's last line, and its cells
Batch = Sequence[Cells]
# Given the first records, returns the index of the table's first one, and whether it is a header.
HeaderDetector = Callable[[Sequence[Record]], tuple[int, bool]]

BLANK_CHARACTERS = " \t\xa0,;-"  # a cell that has no other characters is empty
MAX_COLUMNAR_WIDTH = 3000  # a file with more columns is stored row by row
HEAD_ROWS = 200


class Source(ABC):
    """An open file. `has_header` is None until `detect_header` has decided it."""

    has_lines = True  # False for a format that stores its header apart from the rows

    def __init__(self, name: str, has_header: bool | None, detect_header: HeaderDetector) -> None:
        self.name = name
        self.has_header = has_header
        self.notes: list[str] = []
        self.excluded_lines: Collection[int] = ()  # by `skip_rows`; set before any row is read
        self.uses_quoting = True  # whether quotes enclose cells
        self.keeps_empty_rows = False  # whether a row of empty cells is data; a blank line never is
        self.skipped_lines = 0  # the number of lines above the first data row
        self._detect_header = detect_header
        self._header_cell_count = 0  # with the empty cells at its end

    @cached_property
    def delimiter(self) -> str | None:
        """None for a binary format."""
        return None

    @abstractmethod
    def iter_rows(self, skip_lines: int = 0) -> Iterator[Record]:
        """Yield every row below the first `skip_lines` lines, including empty ones."""

    @abstractmethod
    def iter_batches(self, column_indices: Collection[int] | None) -> Iterator[Batch]:
        """Yield the data rows. Columns that are not in `column_indices` may be null."""

    def read_lines(self, lines: Collection[int]) -> dict[int, str]:
        """Return the text of the lines with these numbers, even if they are excluded."""
        return {}

    def add_note(self, note: str) -> None:
        """Report something about this file once, however often its rows are read."""
        if (text := f"{self.name}: {note}") not in self.notes:
            self.notes.append(text)

    def disable_quoting(self) -> None:  # noqa: B027
        """Treat quotes as text, for exports that never quote and whose cells may contain them."""

    def iter_records(self, skip_lines: int = 0) -> Iterator[Record]:
        """Yield the non-empty rows below the first `skip_lines` lines."""
        return ((line, row) for line, row in self.iter_rows(skip_lines) if has_content(row))

    def iter_checked_records(self, skip_lines: int = 0) -> Iterator[Record]:
        """Like `iter_records`, but raise if a stray quote merges several lines."""
        return self.iter_records(skip_lines)

    @cached_property
    def head_records(self) -> list[Record]:
        """The first non-empty rows, with whitespace stripped from their cells."""
        records: list[Record] = []
        cell_count = 0
        for line, row in islice(self.iter_records(), HEAD_ROWS):
            # A spreadsheet in another locale can leave stray commas at the end of a line.
            row[-1] = row[-1] if row[-1].strip(BLANK_CHARACTERS) else ""
            records.append((line, list(map(str.strip, row))))
            cell_count += len(row)
            max_cells = 20_000 if len(records) >= 12 else 50_000 if len(records) > 3 else 5_000_000
            if cell_count > max_cells:
                break
        if not records:
            raise HpoError(f"{self.name} is empty. It needs a header and rows of data.")
        return records

    @cached_property
    def header(self) -> list[str]:
        """The column names. Those of a file without a header are "1", "2" and so on."""
        records = self.head_records
        is_declared = self.has_header is not None
        index, self.has_header = self._detect_header(records)
        if not self.has_header:
            if not is_declared:
                self.notes.append(
                    f"{self.name}: the first row looks like data, so the columns are named 1, 2, …"
                )
            if index:
                self.skipped_lines = records[index - 1][0]
                lines = f"lines 1 to {self.skipped_lines}" if self.skipped_lines > 1 else "line 1"
                self.add_note(
                    f"left out {lines} as a title. `skip_rows` (--skip-rows) overrides it."
                )
            width = max(j + 1 for _, row in records[index:] for j, cell in enumerate(row) if cell)
            return [str(j + 1) for j in range(width)]
        self.skipped_lines, header = records[index][0], list(records[index][1])
        if index:
            self.notes.append(
                f"{self.name}: took line {self.skipped_lines} as the header, below a title."
            )
        body = [row for _, row in records[index + 1 :]]
        if {len(row) for row in body} == {len(header) + 1} and any(row[-1] for row in body):
            header = ["", *header]  # R writes no header cell above the row names
        self._header_cell_count = len(header)
        while header and not header[-1]:
            header.pop()
        if not header or max(map(len, header)) > limits.MAX_NAME_LENGTH:
            raise HpoError(
                f"{self.name}, line {self.skipped_lines}: a name in the header must have 1 to "
                f"{limits.MAX_NAME_LENGTH} characters. Check that the file is a table. "
                f"{SKIP_ROWS_HINT}"
            )
        return header

    def is_data_row(self, row: list[str]) -> bool:
        """Return False for an empty row, and for a header that repeats in concatenated files."""
        if not (has_content(row) or (self.keeps_empty_rows and self._has_all_cells(row))):
            return False
        return self.has_header is False or row[: len(self.header)] != self.header

    def _has_all_cells(self, row: list[str]) -> bool:
        return len(row) >= len(self.header)

    def convert_to_columns(self, records: Iterable[Record]) -> Batch:
        width = len(self.header)
        rows, last_line = [], 0
        for last_line, row in records:
            has_surplus = any(cell.strip(BLANK_CHARACTERS) for cell in row[width:])
            if has_surplus and self.uses_quoting and not self._accept_unnamed_cells(len(row)):
                raise self._make_long_row_error(last_line, len(row))
            rows.append(row[:width])
        cell_count = sum(map(len, rows))
        if len(rows) * width > 1e6 + 20 * cell_count:
            raise HpoError(
                f"{self.name} has rows far shorter than its header: up to line {last_line:,} they "
                f"average {cell_count / len(rows):,.0f} cells, and the header has {width:,}. "
                "Complete them."
            )
        if width > MAX_COLUMNAR_WIDTH:
            padded = ([from_strings(row), pa.nulls(width - len(row), pa.string())] for row in rows)
            return TransposedColumns(list(map(pa.concat_arrays, padded)), width)
        return [pa.array(cells[1:], pa.string()) for cells in zip_longest(self.header, *rows)]

    def _accept_unnamed_cells(self, cell_count: int) -> bool:
        """Return whether the header has `cell_count` cells. If so, report the unnamed ones."""
        if cell_count > self._header_cell_count:
            return False
        self.add_note(f"left out the cells after {self.header[-1]!r}, whose column has no name.")
        return True

    def _make_long_row_error(self, line: int, cell_count: int) -> HpoError:
        return HpoError(
            f"{self.name}, line {line}: the row has {cell_count:,} cells and the header has "
            f"{max(len(self.header), self._header_cell_count):,}. Quote any cell that holds the "
            "delimiter, or check `delimiter` (--delimiter). If each line is a basket, set "
            f'layout = "baskets" under [data] (--layout). {SKIP_ROWS_HINT}'
        )

    def locate_row(self, row_index: int) -> str:
        """Describe the position of a data row for an error message."""
        rows = self.iter_rows(self.skipped_lines)
        data_rows = (record for record in rows if self.is_data_row(record[1]))
        fallback = (self.skipped_lines + row_index + 1, [""])
        line, cells = next(islice(data_rows, row_index, None), fallback)
        label = cells[0].strip()
        return f"line {line}" + (f" ({label[:60]!r})" if label[:1].isalpha() else "")

    def iter_nonempty_batches(
        self, column_indices: Collection[int] | None = None
    ) -> Iterator[tuple[Batch, int]]:
        """Yield each batch that has rows, with the number of rows before it."""
        offset = 0
        for batch in self.iter_batches(column_indices):
            if row_count := count_rows(batch):
                yield batch, offset
                offset += row_count
        if not offset:
            raise HpoError(f"{self.name} has a header but no rows. Check that it is whole.")

    def read_columns(
        self, column_indices: Collection[int] | None = None, min_rows: int | None = None
    ) -> Batch:
        """Read the whole file, or its batches until they have `min_rows` rows.

        Columns that are not in `column_indices` may be null.
        """
        width = len(self.header)
        batches: list[Batch] = []
        for batch, offset in self.iter_nonempty_batches(column_indices):
            batches.append(batch)
            limits.check_record_count(self.name, offset, len(column_indices or self.header))
            if min_rows is not None and offset + count_rows(batch) >= min_rows:
                break
        if isinstance(batches[0], TransposedColumns):
            lines = [line for batch in batches for line in batch.lines]  # type: ignore[attr-defined]
            return TransposedColumns(lines, width)
        return [
            pa.chunked_array([chunk for batch in batches for chunk in get_chunks(batch[j])])
            for j in range(width)
        ]


def has_content(row: list[str]) -> bool:
    return any(cell.strip(BLANK_CHARACTERS).strip() for cell in row)
