"""Date features, encoded as days since 1970-01-01."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import format_setting_hint
from hpo.data.column_types.base import Column, ColumnType
from hpo.data.parsing.dates import (
    MAX_DAY,
    MIN_DAY,
    format_order_remedy,
    infer_date_orders,
    is_ambiguous_date,
    parse_dates,
)
from hpo.data.parsing.rules import ParsingRules
from hpo.errors import HpoError

_YEAR_SAMPLE_SIZE = 200


class DateColumn(ColumnType):
    type: Literal["date"] = "date"
    min_year: int | None = None  # a two-digit year is one of the 100 from this

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.get_value_type() == "date"

    @classmethod
    def fit(cls, column: Column, rules: ParsingRules) -> Self:
        """Center the range of two-digit years on the training dates, which have four digits."""
        if (days := column.to_days()) is None:
            cells = column.to_dictionary()[1]
            sample = cells[:: len(cells) // _YEAR_SAMPLE_SIZE + 1]
            days = parse_dates([(cell or "").strip() for cell in sample], rules.date_order)
        if not len(days := days[np.isfinite(days)]):
            return cls(name=column.name)
        median_year = 1970 + int(np.median(days) // 365.25)
        return cls(name=column.name, min_year=int(np.clip(median_year - 50, 1000, 9900)))

    def encode(self, column: Column, rules: ParsingRules) -> NDArray[np.floating]:
        if (typed_days := column.to_days()) is not None:
            return _check_typed_days(column, typed_days)
        codes, cells = column.to_dictionary()
        texts = [(cell or "").strip() for cell in cells]
        is_missing = np.array([rules.is_missing(text) for text in texts], bool)
        days = np.where(is_missing, np.nan, parse_dates(texts, rules.date_order, self.min_year))
        if (is_invalid := (np.isnan(days) & ~is_missing)[codes]).any():
            row = int(is_invalid.argmax())
            raise _make_date_error(column, row, texts[codes[row]], rules)
        return days[codes]


def _check_typed_days(column: Column, days: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return `days`, in which a number such as 20240331 is parsed. Raise for any other outlier."""
    rows = np.flatnonzero((days < MIN_DAY) | (days >= MAX_DAY + 1))
    if not len(rows):
        return days
    days = days.copy()
    days[rows] = parse_dates([f"{value:.0f}" for value in days[rows]], None)
    if len(invalid_rows := rows[np.isnan(days[rows])]):
        raise HpoError(
            f"{column.locate_row(int(invalid_rows[0]))}: the date is outside the years 1 to 9999. "
            "Correct it, or make it null."
        )
    return days


def _make_date_error(column: Column, row: int, text: str, rules: ParsingRules) -> HpoError:
    prefix = f"{column.locate_row(row)}: {text[:60]!r}"
    if rules.date_order is None and is_ambiguous_date(text):
        orders = infer_date_orders([text])
        return HpoError(
            f"{prefix} could be {' or '.join(orders)}. Write it as 2024-03-31, or create the "
            f"study with {format_order_remedy(orders)}."
        )
    if column.is_typed:
        return HpoError(f"{prefix} is not a date such as 2024-12-31. Correct it, or make it null.")
    return HpoError(
        f"{prefix} is not a {rules.date_order or 'valid'} date. Correct it, or if it marks a "
        f"missing value, create the study with {format_setting_hint('missing', [text[:60]])}."
    )
