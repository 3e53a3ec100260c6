"""Spreadsheet files: xlsx, xls and ods."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from hpo.errors import HpoError
from hpo.io import limits
from hpo.io.source import Batch, HeaderDetector, Record, Source

_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


class WorkbookSource(Source):
    """The largest visible sheet of a workbook, with every cell converted to text.

    Numbers are formatted with `decimal_separator`. While that is None they have a period, and
    1.234 is formatted as 1.2340 so that it cannot be parsed as 1234.
    """

    def __init__(
        self, path: Path, file: IO[bytes], has_header: bool | None, detect_header: HeaderDetector
    ) -> None:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

        super().__init__(path.name, has_header, detect_header)
        self.decimal_separator: str | None = None
        try:
            with CalamineWorkbook.from_filelike(file) as workbook:
                sheets = [
                    workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                    for metadata in workbook.sheets_metadata
                    if metadata.visible == SheetVisibleEnum.Visible
                ]
        except CalamineError as error:
            raise HpoError(
                f"Cannot read {path} as a workbook: {error}. Save it again as xlsx or CSV."
            ) from error
        self._rows: list[list[Any]] = []
        if sheets := [sheet for sheet in sheets if sheet.height]:
            sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
            limits.check_memory(self.name, (sheet.total_height + 1) * (sheet.total_width + 1))
            self._rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        if len(sheets) > 1:
            self.notes.append(
                f"{self.name}: read {sheet.name!r}, the largest of {len(sheets)} sheets."
            )

    def has_ambiguous_text(self) -> bool:
        """Return whether a text cell is a number such as 1.200, which could mean 1200."""
        cells = (cell for row in self._rows for cell in row)
        return any(isinstance(cell, str) and _AMBIGUOUS_NUMBER.fullmatch(cell) for cell in cells)

    def _format_cell(self, cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        text = str(int(cell)) if cell.is_integer() else repr(cell)  # the id 1 is stored as 1.0
        if self.decimal_separator:
            return text.replace(".", self.decimal_separator)
        return f"{text}0" if _AMBIGUOUS_NUMBER.fullmatch(text) else text

    def iter_rows(self, skip_lines: int = 0) -> Iterator[Record]:
        rows = ([self._format_cell(cell) for cell in row] for row in self._rows[skip_lines:])
        records = enumerate(rows, skip_lines + 1)
        return ((line, row) for line, row in records if line not in self.excluded_lines)

    def read_lines(self, lines: Collection[int]) -> dict[int, str]:
        rows = enumerate(self._rows[: max(lines)], 1)
        return {line: " ".join(map(self._format_cell, row)) for line, row in rows if line in lines}

    def iter_batches(self, column_indices: Collection[int] | None) -> Iterator[Batch]:
        if self.header:  # detecting the header sets `skipped_lines`
            rows = self.iter_rows(self.skipped_lines)
            yield self.convert_to_columns(record for record in rows if self.is_data_row(record[1]))
