"""Parse the numbers of queries by the training data's format, each cell by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import format_setting_hint
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.parsing.number_parser import (
    CellLocator,
    NumberParser,
    ParsedColumn,
    describe_ambiguous_cell,
    find_ambiguous_cells,
    proves_separator,
    reparse_as_thousands,
)
from hpo.data.parsing.numbers import OTHER_SEPARATOR
from hpo.data.parsing.rules import NumberScale, ParsingRules
from hpo.errors import HpoError
from hpo.io.cells import Cells

if TYPE_CHECKING:
    from hpo.data.schema import Schema

# The decimal separator that usually goes with a delimiter.
_SEPARATOR_BY_DELIMITER: dict[str | None, str] = {",": ".", ";": ","}
_MAX_EXTRAPOLATION = 3  # a plausible value is at most this multiple of the largest in training


@dataclass
class QueryNumberParser(NumberParser):
    """Only cells such as 4.500 and 4,500 need a rule; every other number has one possible value.

    With `expected_separator`, those cells are parsed as in training. That is only safe if the
    queries use the same format, so a cell that proves the other separator is an error. Without
    it, either separator is accepted, and an ambiguous cell is an error unless the training values
    rule out thousands. `trusted_separator` is always decimal.
    """

    expected_separator: str | None = None
    trusted_separator: str | None = None
    allows_thousands: bool = False

    @classmethod
    def from_schema(
        cls, schema: Schema, delimiter: str | None = None, *, is_workbook: bool = False
    ) -> NumberParser:
        """Return the parser for a file with `delimiter`, or for typed data if that is None."""
        missing_codes = schema.missing_codes
        if schema.is_decimal_declared:
            return cls(schema.decimal_separator, missing_codes=missing_codes)
        expected: str | None = schema.decimal_separator
        usual = _SEPARATOR_BY_DELIMITER.get(delimiter)
        if schema.infers_decimal_separator:
            return NumberParser(default_separator=usual or ".", missing_codes=missing_codes)
        is_other_locale = delimiter != schema.delimiter and usual not in (None, expected)
        if expected is None or is_other_locale or is_workbook:
            is_trusted = bool(schema.features) and not schema.has_thousands_separators
            return cls(missing_codes=missing_codes, trusted_separator=usual if is_trusted else None)
        return cls(
            missing_codes=missing_codes,
            expected_separator=expected,
            trusted_separator=expected if expected == usual else None,
            allows_thousands=schema.has_thousands_separators,
        )

    def resolve_separators(
        self,
        parsed_columns: Sequence[ParsedColumn],
        columns: Sequence[Cells],
        locate_cell: CellLocator,
        *,
        counts: bool,
        scale: NumberScale | None = None,
    ) -> None:
        if self.decimal_separator:
            return
        for parsed in parsed_columns:
            if not parsed.separators:
                continue
            cells = columns[parsed.column]
            self._reject_other_separator(parsed, cells, locate_cell, counts)
            for separator in parsed.separators.replace(self.trusted_separator or "", ""):
                self._resolve_column(parsed, cells, separator, scale or NumberScale(), locate_cell)

    def _reject_other_separator(
        self, parsed: ParsedColumn, cells: Cells, locate_cell: CellLocator, counts: bool
    ) -> None:
        if self.expected_separator is None:
            return
        other = OTHER_SEPARATOR[self.expected_separator]
        if parsed.proven_separators is None:
            is_proven = parsed.separators == other and proves_separator(cells, other)
        else:
            is_proven = other in parsed.proven_separators
        if not is_proven:
            return
        dictionary = DictionaryColumn.from_cells(cells)
        mask = dictionary.match(lambda text: self.parse_text(text, counts=counts)[2] == other)
        if mask.any():
            row = int(mask.argmax())
            raise HpoError(
                f"{locate_cell(row, parsed.column)}: {dictionary.texts[dictionary.codes[row]]!r} "
                f"has the decimal separator {other!r}, and the training data has "
                f"{self.expected_separator!r}. Write the numbers with {self.expected_separator!r}."
            )

    def _resolve_column(
        self,
        parsed: ParsedColumn,
        cells: Cells,
        separator: str,
        scale: NumberScale,
        locate_cell: CellLocator,
    ) -> None:
        """Resolve the cells of one column in which `separator` is ambiguous."""
        is_ambiguous = find_ambiguous_cells(cells, separator) & ~np.isnan(parsed.values)
        if not is_ambiguous.any():
            return
        may_be_thousands = _is_plausible_as_thousands(parsed.values, scale)
        is_thousands = self.expected_separator not in (None, separator)
        if is_thousands:
            is_invalid = ~(may_be_thousands & self.allows_thousands)
        elif self.expected_separator is None:
            is_invalid = may_be_thousands
        else:
            is_fraction = np.rint(parsed.values) != parsed.values
            is_invalid = may_be_thousands & scale.is_integer & is_fraction
        if (is_invalid := is_invalid & is_ambiguous).any():
            row = int(is_invalid.argmax())
            raise HpoError(
                f"{describe_ambiguous_cell(parsed, cells, row, locate_cell)}. Write it without a "
                "thousands separator or with a fourth decimal, or create the study with "
                f'{format_setting_hint("decimal", ".")}, or ",".'
            )
        if is_thousands:
            reparse_as_thousands(parsed, is_ambiguous)
            ParsingRules(self.missing_codes).mask_missing_codes(parsed.values)


def _is_plausible_as_thousands(
    values: NDArray[np.floating], scale: NumberScale
) -> NDArray[np.bool_]:
    if scale.max_magnitude >= 1000:
        return np.ones(len(values), bool)
    return np.abs(values) <= _MAX_EXTRAPOLATION * scale.max_magnitude / 1000
