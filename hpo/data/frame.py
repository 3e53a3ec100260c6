"""A header and columns of unparsed cells, which can locate each cell in their file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import SKIP_ROWS_HINT, format_setting_hint
from hpo.data.names import format_names, normalize_name, suggest_name
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.parsing.number_parser import CellLocator, NumberParser, ParsedColumn
from hpo.data.parsing.numbers import is_word
from hpo.data.parsing.rules import NumberScale
from hpo.errors import HpoError
from hpo.io.cells import (
    Cells,
    TransposedColumns,
    count_rows,
    from_numpy,
    from_strings,
    get_max_length,
    is_text,
    strip_cells,
    to_numpy,
)
from hpo.io.limits import check_name_length

SAMPLE_ROWS = 200
_MAX_CAPTION_ROWS = 20


@dataclass
class Frame:
    """A file, or one chunk of it. Methods take the indices of rows and columns."""

    name: str  # the file name, for messages
    header: list[str]
    columns: Sequence[Cells]
    number_parser: NumberParser
    locate_cell: CellLocator
    start: int = 0  # the number of rows in earlier chunks
    is_query: bool = False  # if so, no parsing rule may be inferred from the cells
    _parsed: dict[tuple[int, bool], ParsedColumn] = field(default_factory=dict, init=False)
    _resolved: set[tuple[int, bool]] = field(default_factory=set, init=False)

    def __len__(self) -> int:
        return count_rows(self.columns)

    def get_text(self, column: int) -> Cells:
        return strip_cells(self.columns[column])

    def get_sample(self, column: int, row_count: int = SAMPLE_ROWS) -> list[str]:
        """Return the text of the first `row_count` cells."""
        return strip_cells(self.columns[column][:row_count]).to_pylist()

    def get_cell(self, row: int, column: int) -> str:
        return strip_cells(self.columns[column][row : row + 1])[0].as_py()

    def get_names(self, column: int) -> Cells:
        """Return a column of ids or labels as text. Raise if one is too long."""
        cells = self.get_text(column)
        location = f"{self.name}, column {self.header[column]!r}"
        check_name_length(location, len(cells), get_max_length(cells))
        return cells

    def get_labels(self, column: int) -> NDArray[np.str_]:
        """Return `get_names(column)` as a NumPy array."""
        return np.array(self.get_names(column).to_pylist(), str)

    def encode_column(self, column: int) -> DictionaryColumn:
        return DictionaryColumn.from_cells(self.columns[column])

    def parse_numbers(self, column: int, *, counts: bool = False) -> ParsedColumn:
        """Parse a column as numbers. The values are provisional until `resolve_numbers`."""
        if (column, counts) not in self._parsed:
            parsed = self.number_parser.parse_column(column, self.columns[column], counts=counts)
            self._parsed[column, counts] = parsed
        return self._parsed[column, counts]

    def resolve_numbers(
        self,
        parsed_columns: Sequence[ParsedColumn],
        *,
        counts: bool = False,
        scale: NumberScale | None = None,
    ) -> None:
        """Finalize the values of `parsed_columns` in place. Raise if a cell is not a number."""
        unresolved = [
            parsed for parsed in parsed_columns if (parsed.column, counts) not in self._resolved
        ]
        for parsed in unresolved:
            if len(parsed.text_rows):
                raise self._make_number_error(int(parsed.text_rows[0]), parsed.column, counts)
        self.number_parser.resolve_separators(
            unresolved, self.columns, self.locate_cell, counts=counts, scale=scale
        )
        self._resolved.update((parsed.column, counts) for parsed in unresolved)

    def _make_number_error(self, row: int, column: int, counts: bool) -> HpoError:
        text = self.get_cell(row, column)
        verb = "create the study with" if self.is_query else "set"
        missing_hint = format_setting_hint("missing", [text[:40]])
        remedy = f"if it marks a missing value, {verb} {missing_hint}"
        if not is_word(text) and (separator := self.number_parser.decimal_separator):
            remedy = f"check {format_setting_hint('decimal', separator)}"
        elif not counts:
            categorical_hint = format_setting_hint("categorical", [self.header[column]])
            remedy += f". If the column holds labels, {verb} {categorical_hint}"
        location = self.locate_cell(row, column)
        message = f"{location}: {text[:60]!r} is not a number. Correct it, or {remedy}."
        return HpoError(f"{message} {SKIP_ROWS_HINT}" if self._may_be_caption(row) else message)

    def _may_be_caption(self, row: int) -> bool:
        """Return whether `row` is near either end, and has no number."""
        cells = (self.get_cell(row, column) for column in range(min(len(self.header), 100)))
        is_near_end = min(row, len(self) - row) <= _MAX_CAPTION_ROWS
        return is_near_end and all(is_word(cell) for cell in cells if cell)

    def require_complete(self, columns: Sequence[int], start: int = 0) -> None:
        """Raise if a row from `start` on ends before one of `columns`, as in a truncated file."""
        for column in columns:
            cells = self.columns[column][start:]
            if cells.null_count and is_text(cells):
                row = start + int(to_numpy(cells.is_null()).argmax())
                raise HpoError(
                    f"{self.locate_cell(row, column)}: the row ends before this column. Complete "
                    f"or remove the row, and check that the file is whole. {SKIP_ROWS_HINT}"
                )

    def take(self, rows: NDArray[np.integer]) -> Self:
        """Return the frame of the rows with these indices."""
        columns: Sequence[Cells]
        if isinstance(self.columns, TransposedColumns):
            lines = [self.columns.lines[row] for row in rows]
            columns = TransposedColumns(lines, len(self.columns))
        else:
            columns = [cells.take(from_numpy(rows)) for cells in self.columns]

        def locate_cell(row: int, column: int) -> str:
            return self.locate_cell(int(rows[row]), column)

        return replace(self, columns=columns, locate_cell=locate_cell)

    def transpose(self, label_column: int, kept_columns: Sequence[int]) -> Self:
        """Make `label_column` the header, and each of `kept_columns` a row led by its name."""
        rows: Sequence[Cells]
        if isinstance(self.columns, TransposedColumns):
            rows = self.columns.lines
        else:
            rows = TransposedColumns(self.columns, len(self))
        lines = (from_strings(self.header), *rows)
        first, last = kept_columns[0], kept_columns[-1]
        if last - first + 1 == len(kept_columns):
            columns = [line[first : last + 1] for line in lines]
        else:
            indices = from_numpy(np.array(kept_columns))
            columns = [line.take(indices) for line in lines]

        def locate_cell(row: int, column: int) -> str:
            if column == 0:
                return f"{self.name}, the header"
            return self.locate_cell(column - 1, kept_columns[row])

        header = ["checklist", *self.get_labels(label_column).tolist()]
        return replace(self, header=header, columns=columns, locate_cell=locate_cell)

    @cached_property
    def _indices_by_key(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.header):
            indices[normalize_name(name)].append(index)
        return indices

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`: an exact match, or else a normalized one."""
        similar = self._indices_by_key.get(normalize_name(name), [])
        matches = [index for index in similar if self.header[index] == name] or similar
        if len(matches) > 1 and name:
            raise HpoError(
                f"{self.name} has {len(matches)} columns named {name!r}. Rename or merge."
            )
        return matches[0] if matches else None

    def require_column(self, name: str, role: str) -> int:
        """Return `find_column(name)`, or raise an error that mentions the column's `role`."""
        index = self.find_column(name)
        if index is not None:
            return index
        hint = suggest_name(name, self.header)
        hint = hint or f" Its columns are {format_names(self.header, 12)}."
        if self.header[:2] == ["1", "2"]:
            hint += " They are numbered because it has no header; if it has one, set "
            hint += f"{format_setting_hint('header', True)}."
        raise HpoError(f"{self.name} has no column {name!r} ({role}).{hint}")
