"""Parse cells as days since 1970-01-01."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import DateOrder, format_setting_hint

_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d{4}-\d\d$"
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b")
_MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH_NAME = rf"(?:\d\d?[ -]{_MONTH_NAME}[ -]|{_MONTH_NAME}\.? \d\d?,? )"
_WITH_MONTH_NAME = rf"{_DAY_AND_MONTH_NAME}\d{{2,4}}"
_TIME_OF_DAY = r"\d\d?\.(?:00|1[3-9]|[2-5]\d)\.\d\d$"  # such as 18.30.00
_DATE = re.compile(
    f"(?!{_TIME_OF_DAY})(?:{_YEAR_FIRST}|{_YEAR_LAST.pattern}|{_WITH_MONTH_NAME})(?:$|[ T,]+\\d)",
    re.IGNORECASE,
)
_MONTH_NAME_AND_SHORT_YEAR = re.compile(rf"{_DAY_AND_MONTH_NAME}(\d\d)\b", re.IGNORECASE)
# 20240331, optionally with the hour, the minute and the second.
_COMPACT_DATE = re.compile(
    r"((?:1[89]|2[01])\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
    r"(?:([01]\d|2[0-3])([0-5]\d)?([0-5]\d)?)?(?:\.0+)?"
)
_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_DEFAULT_MIN_YEAR = 1970
# Full-width characters, which East Asian input methods produce.
_TO_HALF_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x3000: ord(" ")}
MIN_DAY, MAX_DAY = (day.toordinal() - _EPOCH_ORDINAL for day in (date.min, date.max))


class _DateFields(NamedTuple):
    year: str  # of two or four digits
    month: int
    day: int


def is_date(text: str) -> bool:
    """Return whether `text` is spelled as a date. A compact date is also a number, so it is not."""
    return _DATE.match(_to_half_width(text)) is not None


def is_compact_date(text: str) -> bool:
    return _COMPACT_DATE.fullmatch(_to_half_width(text)) is not None


def get_record_min_year() -> int:
    """Return the `min_year` of observations and transactions, which are at most a year ahead."""
    return datetime.now(UTC).year - 98


def infer_date_orders(texts: Sequence[str]) -> list[DateOrder]:
    """Return the orders in which dates such as 01/02/24 are valid: several if they are ambiguous.

    If no order fits all `texts`, those that fit the most are returned. If every order gives the
    same dates, none is.
    """
    candidates = [fields for text in texts if (fields := _get_fields_by_order(text))]
    counts = Counter(order for fields in candidates for order in fields)
    orders = [order for order in _ORDERS if counts[order] == max(counts.values(), default=None)]
    are_equivalent = len(orders) > 1 and all(
        len({fields.get(order) for order in orders}) == 1 for fields in candidates
    )
    return [] if are_equivalent else orders


def is_ambiguous_date(text: str) -> bool:
    """Return whether `text` is different dates in different orders."""
    return len(set(_get_fields_by_order(text).values())) > 1


def format_order_remedy(orders: Sequence[DateOrder]) -> str:
    """Return the setting `dates` with each of `orders`, for a message."""
    alternatives = (f', or "{order}"' for order in orders[1:])
    return format_setting_hint("dates", orders[0]) + "".join(alternatives)


def find_two_digit_years(texts: Sequence[str], order: DateOrder | None) -> list[int]:
    """Return the year of each of `texts` that has no century."""
    years = []
    for text in map(_to_half_width, texts):
        if (fields := _select_fields(text, order)) and len(fields.year) == 2:
            years.append(int(fields.year))
        elif match := _MONTH_NAME_AND_SHORT_YEAR.match(text):
            years.append(int(match[1]))
    return years


def parse_dates(
    texts: Sequence[str], order: DateOrder | None, min_year: int | None = None
) -> NDArray[np.float64]:
    """Return the days of each text, or NaN if it is not a date. A time of day is a fraction.

    If `order` is None, each text is parsed in the only order that is valid for it, and an
    ambiguous one gives NaN. A two-digit year is one of the 100 from `min_year`, by default 1970.
    No result depends on the other texts.
    """
    days = np.full(len(texts), np.nan)
    unparsed: dict[int, str] = {}
    for index, text in enumerate(map(_to_half_width, texts)):
        if (normalized := _normalize_date(text, order, min_year)) is None:
            continue
        with suppress(ValueError):  # ISO dates are common, and pandas is slow for a few values
            days[index] = date.fromisoformat(normalized).toordinal() - _EPOCH_ORDINAL
            continue
        unparsed[index] = normalized
    if unparsed:
        days[list(unparsed)] = _parse_with_pandas(list(unparsed.values()))
    return days


def _to_half_width(text: str) -> str:
    return text if text.isascii() else text.translate(_TO_HALF_WIDTH)


def _get_fields_by_order(text: str) -> dict[DateOrder, _DateFields]:
    """Return the fields of a date such as 01/02/24, in each order that is valid for it."""
    if (match := _YEAR_LAST.match(_to_half_width(text))) is None:
        return {}
    first, second, third = match.groups()
    by_order: dict[DateOrder, _DateFields] = {
        "day-first": _DateFields(third, int(second), int(first)),
        "month-first": _DateFields(third, int(first), int(second)),
    }
    if len(first) == len(third) == 2:
        by_order["year-first"] = _DateFields(first, int(second), int(third))
    return {
        order: fields
        for order, fields in by_order.items()
        if 1 <= fields.month <= 12 and 1 <= fields.day <= 31
    }


def _select_fields(text: str, order: DateOrder | None) -> _DateFields | None:
    by_order = _get_fields_by_order(text)
    if order is not None:
        return by_order.get(order)
    distinct = set(by_order.values())
    return distinct.pop() if len(distinct) == 1 else None


def _normalize_date(text: str, order: DateOrder | None, min_year: int | None) -> str | None:
    """Rewrite 31/03/24 as 2024-03-31, which leaves pandas nothing to guess. None is no date."""
    if not is_date(text):
        if (match := _COMPACT_DATE.fullmatch(text)) is None:
            return None
        year, month, day, hour, minute, second = match.groups("00")
        return f"{year}-{month}-{day}" + (f" {hour}:{minute}:{second}" if match[4] else "")
    if match := _YEAR_LAST.match(text):
        if (fields := _select_fields(text, order)) is None:
            return None
        year = _add_century(fields.year, min_year or _DEFAULT_MIN_YEAR)
        return f"{year}-{fields.month:02}-{fields.day:02}{text[match.end() :]}"
    if min_year and (match := _MONTH_NAME_AND_SHORT_YEAR.match(text)):
        return text[: match.start(1)] + _add_century(match[1], min_year) + text[match.end() :]
    return text


def _add_century(year: str, min_year: int) -> str:
    return str(min_year + (int(year) - min_year) % 100) if len(year) == 2 else year


def _parse_with_pandas(texts: list[str]) -> NDArray[np.float64]:
    import pandas as pd

    times = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
    return convert_to_days(times.tz_localize(None).to_numpy())


def convert_to_days(times: NDArray[np.datetime64]) -> NDArray[np.float64]:
    """Convert UTC times to days since 1970-01-01. NaT becomes NaN."""
    return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "D"), np.float64)
