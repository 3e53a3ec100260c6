"""Find the columns that hold context, and parse their cells.

An invalid cell in a context file is an error. In a data file's own columns, which the user did not
configure as context, it becomes a missing value with a note.
"""

import re
from collections.abc import Collection
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import DataSettings, DateOrder
from hpo.data.dataset import Context
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.interactions import collapse_by_user
from hpo.data.layouts.result import ParsedFile
from hpo.data.names import normalize_code
from hpo.data.parsing.dates import (
    format_order_remedy,
    get_record_min_year,
    infer_date_orders,
    parse_dates,
)
from hpo.data.parsing.numbers import MISSING_TOKENS
from hpo.errors import HpoError

DEGREE_BOUNDS = {"latitude": (-90, 90), "longitude": (-180, 360)}
_DATE_PARTS = ("year", "month", "day")
# The roles behind each column of `Context.get_known_mask`.
_ROLES_BY_FIELD = (tuple(DEGREE_BOUNDS), ("date", *_DATE_PARTS), ("observer",))
_TIME_SUFFIX = re.compile(r"[ T,]+\d\d?:\d\d.*")
_MAX_CONFLICT_FRACTION = 0.05  # of a long training file's checklists, in one column


def find_context_columns(frame: Frame, species: Collection[str] = ()) -> dict[str, int]:
    """Return the column index of each context role, ignoring the columns named in `species`."""
    header = ["" if name in species else vocabulary.strip_unit(name) for name in frame.header]
    columns = {
        role: matches[0]
        for role, names in vocabulary.CONTEXT_NAMES.items()
        if (matches := vocabulary.find_columns(header, names))
    }
    if "date" in columns or not columns.keys() >= set(_DATE_PARTS):
        return {role: column for role, column in columns.items() if role not in _DATE_PARTS}
    return columns


def normalize_observer(name: str) -> str:
    """Return an observer's name independent of its case, spacing and Unicode form."""
    words = normalize("NFKC", name).casefold().split()
    return normalize_code(" ".join(words).rstrip("."))


def read_inline_context(
    parsed: ParsedFile, settings: DataSettings, *, is_query: bool = False
) -> Context | None:
    """Return the context in the data file's own columns, or None if it has none.

    In a long file, a column that varies within checklists describes the records, as the date of a
    rating does. A training file loses the whole column. With `is_query`, each checklist is judged
    by its own records, and dates are parsed in the order `settings.dates`.
    """
    if (frame := parsed.frame) is None or settings.context is False:
        return None
    is_grid = parsed.source_rows is None
    columns = find_context_columns(frame, set(parsed.dataset.columns) if is_grid else ())
    conflicts = _find_conflicts(parsed, frame, columns)
    if not is_query:
        max_conflicts = _MAX_CONFLICT_FRACTION * len(parsed.dataset)
        varying = {role for role, mask in conflicts.items() if mask.sum() > max_conflicts}
        if not varying.isdisjoint(_DATE_PARTS):
            varying.update(_DATE_PARTS)
        columns = {role: column for role, column in columns.items() if role not in varying}
    if not (columns and (row_frame := parsed.get_row_frame())):
        return None
    parser = ContextParser(
        row_frame, columns, settings.dates, notes=parsed.notes, infer_date_order=not is_query
    )
    context = parser.parse()
    if is_query:
        conflict_mask = np.zeros((len(parsed.dataset), len(_ROLES_BY_FIELD)), bool)
        for field, roles in enumerate(_ROLES_BY_FIELD):
            for role in conflicts.keys() & roles:
                conflict_mask[:, field] |= conflicts[role]
        context = context.mask(conflict_mask)
    else:
        parsed.inferred_settings["dates"] = parser.date_order
    return context if context.get_known_mask().any() else None


def _find_conflicts(
    parsed: ParsedFile, frame: Frame, columns: dict[str, int]
) -> dict[str, NDArray[np.bool_]]:
    """Return, by role, a (rows,) mask of a long file's checklists whose records disagree."""
    long_columns = parsed.inferred_settings.get("columns")
    if not (columns and long_columns):
        return {}
    users = frame.encode_column(frame.require_column(long_columns.user, "named by `columns`"))
    conflicts = {}
    for role, column in columns.items():
        _, conflicting_users = collapse_by_user(users, frame.encode_column(column))
        conflicts[role] = np.bincount(conflicting_users, minlength=len(users.texts)) > 0
    return conflicts


class ContextParser:
    """Parses one context row from each row of a frame.

    Args:
        frame: The cells.
        columns: The result of `find_context_columns`.
        date_order: The order of day and month, if it is known.
        notes: If given, invalid cells become missing and are reported here instead of raised.
        infer_date_order: Whether to infer an unknown `date_order` from all dates together.
            Otherwise each date is parsed by itself, and an ambiguous one is invalid.
    """

    def __init__(
        self,
        frame: Frame,
        columns: dict[str, int],
        date_order: DateOrder | None,
        *,
        notes: list[str] | None = None,
        infer_date_order: bool = True,
    ) -> None:
        self.date_order = date_order
        self._frame, self._columns, self._notes = frame, columns, notes
        self._infer_date_order = infer_date_order
        self._missing_tokens = {*MISSING_TOKENS, *map(str, frame.number_parser.missing_codes)}

    def parse(self) -> Context:
        columns, context = self._columns, Context.make_missing(len(self._frame))
        if axes := sorted(columns.keys() & DEGREE_BOUNDS.keys()):
            context = context._replace(**{axis: self._parse_degrees(axis) for axis in axes})
            is_incomplete = np.isnan(context.latitude) != np.isnan(context.longitude)
            if len(axes) == 1:
                rule = "a location needs both a latitude and a longitude"
                remedy = "Add the other column, with that name"
                self._report_invalid(is_incomplete, columns[axes[0]], rule, remedy)
            context.latitude[is_incomplete] = context.longitude[is_incomplete] = np.nan
        if "date" in columns or "day" in columns:
            context = context._replace(day=self._parse_days())
        if "observer" in columns:
            context = context._replace(observer=self._parse_observers())
        return context

    def _parse_degrees(self, axis: str) -> np.ndarray:
        parsed = self._frame.parse_numbers(self._columns[axis])
        low, high = DEGREE_BOUNDS[axis]
        is_invalid = (parsed.values < low) | (parsed.values > high)
        is_invalid[parsed.text_rows] = True
        rule = f"a {axis} must be decimal degrees from {low} to {high}"
        self._report_invalid(is_invalid, parsed.column, rule)
        return np.where(is_invalid, np.nan, parsed.values)

    def _parse_days(self) -> np.ndarray:
        if "date" in self._columns:
            column = self._columns["date"]
            codes, texts = self._frame.encode_column(column)
        else:
            column = self._columns["day"]
            codes, texts = self._join_date_parts()
        has_value = np.array([text not in self._missing_tokens for text in texts], bool)[codes]
        if self._infer_date_order and not self.date_order:
            orders = infer_date_orders(texts)
            if len(orders) > 1:
                remedy = f"Set {format_order_remedy(orders)}"
                rule = f"the dates could be {' or '.join(orders)}"
                self._report_invalid(has_value, column, rule, remedy)
                return np.full(len(codes), np.nan)
            self.date_order = next(iter(orders), None)
        # The time is removed first, because its zone could shift the date.
        dates = [_TIME_SUFFIX.sub("", text) for text in texts]
        days = parse_dates(dates, self.date_order, get_record_min_year())[codes]
        rule = "a date must be one such as 2024-03-31"
        self._report_invalid(has_value & np.isnan(days), column, rule)
        return np.where(has_value, days, np.nan)

    def _join_date_parts(self) -> tuple[np.ndarray, list[str]]:
        """Return the year, month and day columns as (rows,) codes into distinct ISO dates."""
        parts = [self._frame.get_labels(self._columns[part]) for part in _DATE_PARTS]
        dates, codes = np.unique(np.column_stack(parts), axis=0, return_inverse=True)
        texts = [
            "-".join(map(normalize_code, date)) if self._missing_tokens.isdisjoint(date) else ""
            for date in dates.tolist()
        ]
        return codes, texts

    def _parse_observers(self) -> np.ndarray:
        column = self._columns["observer"]
        self._frame.get_names(column)  # raises if a name is too long
        codes, texts = self._frame.encode_column(column)
        names = ["" if text in self._missing_tokens else normalize_observer(text) for text in texts]
        return np.array(names, str)[codes]

    def _report_invalid(
        self,
        is_invalid: np.ndarray,
        column: int,
        rule: str,
        remedy: str = "Correct or empty such cells",
    ) -> None:
        if not is_invalid.any():
            return
        frame, row = self._frame, int(is_invalid.argmax())
        if self._notes is None:
            cell = frame.get_cell(row, column)[:40]
            raise HpoError(
                f"{frame.locate_cell(row, column)}: cannot take {cell!r}, as {rule}. {remedy}."
            )
        self._notes.append(
            f"{frame.name}: left {is_invalid.sum():,} of the cells in {frame.header[column]!r} out "
            f"of the context, as {rule}. {remedy}."
        )
