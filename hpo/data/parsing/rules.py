"""The rules by which the text of a table's cells is interpreted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import DateOrder
from hpo.data.parsing.numbers import MISSING_TOKENS, parse_number


class NumberScale(NamedTuple):
    """A summary of a column's training values, which tells whether 4.500 can be 4.5 or 4500."""

    max_magnitude: float = np.inf
    is_integer: bool = False


@dataclass(frozen=True)
class ParsingRules:
    missing_codes: Sequence[float | str] = ()  # in addition to `MISSING_TOKENS`
    date_order: DateOrder | None = None

    @cached_property
    def numeric_missing_codes(self) -> list[float]:
        """The values of those missing codes that are numbers."""
        values = (parse_number(str(code)) for code in self.missing_codes)
        return [value for value in values if value is not None]

    def is_missing(self, text: str) -> bool:
        """Return whether `text` is a missing value in a category or date column."""
        if text in MISSING_TOKENS or text in self.missing_codes:
            return True
        return bool(self.missing_codes) and parse_number(text) in self.numeric_missing_codes

    def mask_missing_codes(self, values: NDArray[np.floating]) -> None:
        """Replace the numeric missing codes in `values` with NaN, in place."""
        for code in self.numeric_missing_codes:
            values[values == code] = np.nan
