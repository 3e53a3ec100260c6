"""Parse the columns of a training file as numbers, and infer its decimal separator."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from hpo.config.data import format_setting_hint
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.parsing.numbers import (
    MISSING_TOKENS,
    UNCOUNTED_TOKENS,
    parse_number,
)
from hpo.data.parsing.rules import NumberScale, ParsingRules
from hpo.errors import HpoError
from hpo.io.cells import (
    Cells,
    combine_chunks,
    contains_character,
    from_strings,
    is_numeric,
    replace_commas,
    strip_cells,
    to_numpy,
    to_text,
)

CellLocator = Callable[[int, int], str]  # describes the cell at (row, column) for a message

_AMBIGUOUS_PATTERN = r"^[+−]?[1-9][0-9]{{0,2}}[{}][0-9]{{3}}$"
_ACCOUNTING_NEGATIVE = re.compile(r"^\(([$€£¥]?[\d.,]+)\)$|^([\d.,]*\d)-$")
_UNIT = re.compile(r"^(-?)[$€£¥]\s?|\s?[$€£¥%]$")
# In a table's numeric column, a question mark and spreadsheet errors are missing values.
_UNKNOWN_VALUE = re.compile(r"\?|#[A-Z/0]+[!?]")


class ParsedColumn(NamedTuple):
    """A column parsed as numbers, with the separator of 1.234 or 1,234 taken as decimal."""

    column: int
    values: NDArray[np.floating]  # (rows,) NaN for missing values and text
    text_rows: NDArray[np.intp]  # the rows that are neither numbers nor missing
    separators: str = ""  # which of "." and "," may occur
    # The decimal separators that some cell requires. None if that has not been computed.
    proven_separators: frozenset[str] | None = frozenset()
    uncounted_count: int = 0  # the number of counts given as X

    @property
    def is_text(self) -> bool:
        """Whether the column has more text cells than numbers."""
        text_count = len(self.text_rows)
        return bool(text_count and text_count > (~np.isnan(self.values)).sum())


@dataclass
class NumberParser:
    """Parses the numbers of one file, and records the separators that they use."""

    decimal_separator: str | None = None  # the `decimal` setting
    default_separator: str = "."  # applies if no cell proves a decimal separator
    missing_codes: Sequence[float | str] = ()
    proven_separators: set[str] = field(default_factory=set, init=False)
    has_thousands_separators: bool = field(default=False, init=False)
    uses_default_separator: bool = field(default=False, init=False)

    def parse_column(self, column: int, cells: Cells, *, counts: bool) -> ParsedColumn:
        """Parse each cell by itself. Counts become float32, and other numbers float64."""
        parsed = self._parse_with_arrow(column, cells)
        if parsed is None:
            parsed = self._parse_distinct_texts(column, cells, counts)
        with np.errstate(over="ignore"):
            values: NDArray[np.floating] = parsed.values.astype(
                np.float32 if counts else np.float64
            )
        if self.missing_codes:
            codes = ParsingRules(self.missing_codes).numeric_missing_codes
            # The float32 -999.9 of a typed file differs from the float64 -999.9.
            code_type = np.float32 if cells.type == pa.float32() else np.float64
            values[np.isin(parsed.values, np.array(codes, code_type))] = np.nan
        return parsed._replace(values=values)

    def _parse_with_arrow(self, column: int, cells: Cells) -> ParsedColumn | None:
        """The fast path. Return None unless every cell is a plain number or a missing token."""
        no_rows = np.empty(0, np.intp)
        if is_numeric(cells):
            return ParsedColumn(column, to_numpy(cells.cast(pa.float64(), safe=False)), no_rows)
        cells = combine_chunks(to_text(cells))
        separators = "".join(filter(lambda separator: contains_character(cells, separator), ".,"))
        if separators not in ("", *(self.decimal_separator or ".,")):
            return None
        if separators == "," and any("," in str(code) for code in self.missing_codes):
            return None
        if contains_character(cells, "N") or pc.min(pc.binary_length(cells)).as_py() == 0:
            is_missing = pc.is_in(cells, from_strings(MISSING_TOKENS))
            cells = pc.if_else(is_missing, pa.nulls(1, cells.type)[0], cells)
        with suppress(pa.ArrowInvalid):
            cells = replace_commas(cells) if separators == "," else cells
            cells[:50].cast(pa.float64())  # casting a whole text column is slow to fail
            values = to_numpy(cells.cast(pa.float64()))
            return ParsedColumn(column, values, no_rows, separators, None)
        return None

    def _parse_distinct_texts(self, column: int, cells: Cells, counts: bool) -> ParsedColumn:
        dictionary = DictionaryColumn.from_cells(cells)
        values = np.full(len(dictionary.texts), np.nan)
        is_text = np.zeros(len(dictionary.texts), bool)
        proven_separators = set()
        for index, text in enumerate(dictionary.texts):
            values[index], is_text[index], separator = self.parse_text(text, counts=counts)
            if separator:
                proven_separators.add(separator)
        uncounted_count = 0
        if counts:
            uncounted_count = int(dictionary.match(UNCOUNTED_TOKENS.__contains__).sum())
        return ParsedColumn(
            column,
            values[dictionary.codes],
            np.flatnonzero(is_text[dictionary.codes]),
            ".,",
            frozenset(proven_separators),
            uncounted_count,
        )

    def parse_text(self, text: str, *, counts: bool) -> tuple[float, bool, str | None]:
        """Return the value, whether `text` is no number, and the decimal separator it proves."""
        if text in self.missing_codes or (not counts and _UNKNOWN_VALUE.fullmatch(text)):
            return np.nan, False, None
        if not counts:
            text = _UNIT.sub(r"\1", _ACCOUNTING_NEGATIVE.sub(r"-\1\2", text))
        elif text in UNCOUNTED_TOKENS:
            text = "1"
        candidates = self.decimal_separator or (
            ",." if "," in text else ".," if "." in text else "."
        )
        values = {
            separator: value
            for separator in candidates
            if (value := parse_number(text, separator)) is not None
        }
        if not values:
            return np.nan, True, None
        separator, value = next(iter(values.items()))
        return value, False, separator if len(values) < len(candidates) else None

    def resolve_separators(
        self,
        parsed_columns: Sequence[ParsedColumn],
        columns: Sequence[Cells],
        locate_cell: CellLocator,
        *,
        counts: bool,
        scale: NumberScale | None = None,
    ) -> None:
        """Decide what 1,234 and 1.234 mean, and correct the parsed values in place.

        Cells that are valid with only one decimal separator decide. Without any, the default
        separator is decimal and the other is an error. In counts, which seldom have three
        decimals, both are errors. `scale` is only used for queries.
        """
        if self.decimal_separator:
            return
        parsed_columns = [parsed for parsed in parsed_columns if parsed.separators]
        for parsed in parsed_columns:
            self._record_proven_separators(parsed, columns[parsed.column])
        decimal_separators = self.proven_separators
        if not (decimal_separators or counts):
            decimal_separators = {self.default_separator}
            self.uses_default_separator |= bool(parsed_columns)
        for parsed in parsed_columns:
            cells = columns[parsed.column]
            for separator in parsed.separators:
                if decimal_separators == {separator}:
                    continue
                mask = find_ambiguous_cells(cells, separator) & ~np.isnan(parsed.values)
                if mask.any() and len(self.proven_separators) != 1:
                    row = int(mask.argmax())
                    raise HpoError(
                        f"{describe_ambiguous_cell(parsed, cells, row, locate_cell)}. Name the "
                        f'decimal separator: {format_setting_hint("decimal", ".")}, or ",".'
                    )
                if mask.any():
                    reparse_as_thousands(parsed, mask)
                    self.has_thousands_separators = True

    def _record_proven_separators(self, parsed: ParsedColumn, cells: Cells) -> None:
        if parsed.proven_separators is not None:
            self.proven_separators |= parsed.proven_separators
        elif parsed.separators not in self.proven_separators and any(
            proves_separator(sample, parsed.separators) for sample in (cells[:200], cells)
        ):
            self.proven_separators.add(parsed.separators)

    def get_inferred_separator(self, *, counts: bool) -> str | None:
        """Return the decimal separator of the resolved columns, or None if it is undetermined."""
        if self.decimal_separator:
            return self.decimal_separator
        if self.proven_separators:
            return next(iter(self.proven_separators)) if len(self.proven_separators) == 1 else None
        if counts or not (self.uses_default_separator or self.default_separator == "."):
            return None
        return self.default_separator


def find_ambiguous_cells(cells: Cells, separator: str) -> NDArray[np.bool_]:
    """Return a mask of the cells in which `separator` could be decimal or mark thousands."""
    digits = pc.utf8_trim(strip_cells(cells), "$€£¥%()- \xa0")
    return to_numpy(pc.match_substring_regex(digits, _AMBIGUOUS_PATTERN.format(separator)))


def proves_separator(cells: Cells, separator: str) -> bool:
    """Return whether `separator` must be decimal in any of `cells`, which are plain numbers."""
    has_separator = to_numpy(pc.match_substring(strip_cells(cells), separator))
    return bool((has_separator & ~find_ambiguous_cells(cells, separator)).any())


def reparse_as_thousands(parsed: ParsedColumn, mask: NDArray[np.bool_]) -> None:
    """Change the values in `mask` from 1.234 to 1234, in place."""
    parsed.values[mask] = np.rint(parsed.values[mask].astype(float) * 1000)


def describe_ambiguous_cell(
    parsed: ParsedColumn, cells: Cells, row: int, locate_cell: CellLocator
) -> str:
    text, value = str(cells[row]).strip(), parsed.values[row]
    return f"{locate_cell(row, parsed.column)}: {text!r} could be {value:g} or {value * 1000:g}"
