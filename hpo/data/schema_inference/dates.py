"""Infer how a training table writes its dates, and stop where its cells do not show it."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from hpo.config.data import DateOrder, format_setting_hint
from hpo.data.column_types.base import Column
from hpo.data.names import format_names
from hpo.data.parsing.dates import (
    find_two_digit_years,
    format_order_remedy,
    infer_date_orders,
    is_ambiguous_date,
    parse_dates,
)
from hpo.errors import HpoError

_MAX_DATE_LABELS = 11  # twelve could be the months of a year
_NEAR_FUTURE_YEARS = 10  # a column's dates may well begin or end this far ahead
_MAX_FUTURE_YEARS = 50
_MIN_UNUSED_YEARS = 10  # of the 100 that two digits can spell


def infer_date_order(columns: Sequence[Column]) -> DateOrder | None:
    """Return the only order in which all dates are valid, or None if no date needs one."""
    orders = infer_date_orders([text for column in columns for text in _get_texts(column)])
    if len(orders) < 2:
        return next(iter(orders), None)
    for column in columns:
        codes, texts = column.to_dictionary()[0], _get_texts(column)
        if (is_ambiguous := np.array([is_ambiguous_date(text) for text in texts])[codes]).any():
            row = int(is_ambiguous.argmax())
            raise HpoError(
                f"{column.locate_row(row)}: {texts[codes[row]][:60]!r} could be "
                f"{' or '.join(orders)}, and no other date shows which. "
                f"Set {format_order_remedy(orders)}."
            )
    return None


def find_date_labels(columns: Sequence[Column], notes: list[str]) -> list[str]:
    """Return the names of ambiguous `columns` that can be categories, which need no order.

    That holds for a few consecutive days, as in a short export, and only if it holds for all
    `columns`. A run in January is excluded, because it is also the first of several months.
    """
    if any(len(column.to_dictionary()[1]) > _MAX_DATE_LABELS for column in columns):
        return []
    orders = infer_date_orders([text for column in columns for text in _get_texts(column)])
    if len(orders) < 2 or not all(
        any(_is_short_run(_get_texts(column), order) for order in orders) for column in columns
    ):
        return []
    names = [column.name for column in columns]
    notes.append(
        f"Took {format_names(names)} as categories, because the dates could be "
        f"{' or '.join(orders)}. To use them as dates, set {format_order_remedy(orders)}."
    )
    return names


def _is_short_run(texts: list[str], order: DateOrder) -> bool:
    days = parse_dates(texts, order)
    days = np.unique(days[~np.isnan(days)] // 1)
    is_january = days.astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12 == 0
    return bool((np.diff(days) == 1).all() and not is_january.any())


def infer_min_year(column: Column, order: DateOrder | None, notes: list[str]) -> int | None:
    """Return the first of the 100 years that the column's two-digit years mean, if it has any.

    The years are taken to be consecutive, so the range begins within the longest run of unused
    ones, and to begin no later than the current year.
    """
    years = np.unique(find_two_digit_years(_get_texts(column), order))
    if not len(years):
        return None
    steps = np.diff(years, append=years[0] + 100)
    longest_step, *other_steps = sorted(steps.tolist(), reverse=True)
    current_year = datetime.now(UTC).year
    first_year = current_year - (current_year - int(np.roll(years, -1)[steps.argmax()])) % 100
    last_year = first_year + 100 - longest_step
    has_clear_start = longest_step > max(_MIN_UNUSED_YEARS, 2 * max(other_steps, default=0))
    could_be_next_century = (
        first_year + 100 <= current_year + _NEAR_FUTURE_YEARS
        and last_year + 100 <= current_year + _MAX_FUTURE_YEARS
    )
    could_be_previous_century = last_year > current_year + _NEAR_FUTURE_YEARS
    if not has_clear_start or could_be_next_century or could_be_previous_century:
        raise HpoError(
            f"{column.locate_row(0)}: the two-digit years of this column do not show their "
            "century. Write them with four digits, or give the earliest possible year, such as "
            f"{format_setting_hint('min_year', first_year)}."
        )
    notes.append(
        f"Read the two-digit years of {column.name!r} as {first_year} to {last_year}. "
        "`min_year` (--min-year) overrides it."
    )
    return first_year - longest_step // 2


def _get_texts(column: Column) -> list[str]:
    return [(text or "").strip() for text in column.to_dictionary()[1]]
