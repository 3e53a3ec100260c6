"""Read the time column of a long file of user-item data."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import DataSettings
from hpo.data.events import Events
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.count_format import CountFormat, TimeFormat
from hpo.data.layouts.interactions import Interactions
from hpo.data.layouts.kind import has_user_item_layout
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.parsing.dates import (
    format_order_remedy,
    get_record_min_year,
    infer_date_orders,
    is_ambiguous_date,
    is_compact_date,
    is_date,
    parse_dates,
)
from hpo.data.parsing.numbers import MISSING_TOKENS
from hpo.errors import HpoError

_SECONDS_PER_DAY = 86_400
# Unix times from 1973 on, in nanoseconds, microseconds, milliseconds and seconds.
_MIN_UNIX_SECONDS = 1e8
_UNITS_PER_SECOND = (1e9, 1e6, 1e3, 1.0)
_MIN_COMPACT_DATE = 1900_01_01
_TIME_NAMES = (
    *("timestamp", "eventtime", "datetime", "date", "time", "unixtime", "unixreviewtime"),
    *("ts", "createdat", "epoch", "day", "week"),
)
_TIME_SUFFIXES = ("timestamp", "time", "date")
# Of the users with several records. Below it, the column describes users, as a birth date does.
_MIN_VARYING_FRACTION = 0.1


def attach_events(
    parsed: ParsedFile,
    frame: Frame,
    interactions: Interactions,
    options: ReadOptions,
    count_format: CountFormat,
) -> CountFormat:
    """Give `parsed.dataset` its events, and return `count_format` with the time column."""
    if not options.known_columns:
        time_format = _attach_training_events(parsed, frame, interactions, options.settings)
        return count_format.model_copy(update={"time": time_format})
    if time_format := count_format.time:
        if frame.find_column(time_format.column) is None:
            parsed.notes.append(
                f"{frame.name} has no column {time_format.column!r}, so all of a user's items "
                "count as equally recent."
            )
        else:
            events = _read_events(parsed, frame, interactions, time_format)
            parsed.dataset = replace(parsed.dataset, events=events)
    return count_format


def _attach_training_events(
    parsed: ParsedFile, frame: Frame, interactions: Interactions, settings: DataSettings
) -> TimeFormat | None:
    resolved_settings = settings.model_copy(update=parsed.inferred_settings)
    if settings.time:
        columns = [frame.require_column(settings.time, "named by `time`")]
    elif settings.time is None and has_user_item_layout(resolved_settings, parsed.dataset):
        columns = _find_time_columns(frame, resolved_settings)
    else:
        return None
    for column in columns:
        if not (settings.time or _has_varying_values(frame, column, interactions)):
            continue
        time_format = _infer_time_format(frame, column, settings)
        events = _read_events(parsed, frame, interactions, time_format)
        parsed.dataset = replace(parsed.dataset, events=events)
        parsed.inferred_settings["time"] = time_format.column
        if not settings.time:
            parsed.notes.append(
                f"{frame.name}: took {time_format.column!r} as the time of each record. "
                "`time` (--time) overrides it."
            )
        return time_format
    return None


def _find_time_columns(frame: Frame, settings: DataSettings) -> list[int]:
    """Return the unused columns of dates, or of numbers named like a time, the likeliest first."""
    used_names = {*(settings.columns.names if settings.columns else ()), *settings.ignore}
    named_columns = vocabulary.find_columns(frame.header, _TIME_NAMES)
    columns = []
    for column in dict.fromkeys([*named_columns, *range(len(frame.header))]):
        name = frame.header[column]
        sample = [text for text in frame.get_sample(column) if text not in MISSING_TOKENS]
        if name in used_names or not sample:
            continue
        if all(map(is_date, sample)):
            columns.append(column)
        elif column in named_columns or _is_time_name(name):
            numbers = frame.parse_numbers(column)
            # A small number in `time` or `watch_time` is more often a duration.
            is_calendar_unit = vocabulary.normalize_header(name) in ("timestamp", "day", "week")
            is_large = (numbers.values >= _MIN_COMPACT_DATE).mean() > 0.5
            if not len(numbers.text_rows) and (is_calendar_unit or is_large):
                columns.append(column)
    return columns


def _is_time_name(name: str) -> bool:
    """The columns of a file without a header are named by their numbers."""
    return name.isdecimal() or vocabulary.normalize_header(name).endswith(_TIME_SUFFIXES)


def _has_varying_values(frame: Frame, column: int, interactions: Interactions) -> bool:
    """Return whether `column` varies within users."""
    users, codes = interactions.users.codes, frame.encode_column(column).codes
    last_codes = np.zeros(len(interactions.user_mask), codes.dtype)
    last_codes[users] = codes
    varying_count = np.count_nonzero(np.bincount(users[codes != last_codes[users]]))
    return bool(varying_count > _MIN_VARYING_FRACTION * (np.bincount(users) > 1).sum())


def _infer_time_format(frame: Frame, column: int, settings: DataSettings) -> TimeFormat:
    name, numbers = frame.header[column], frame.parse_numbers(column)
    if numbers.is_text:
        texts, date_order = frame.encode_column(column).texts, settings.dates
        if date_order is None and len(orders := infer_date_orders(texts)) == 1:
            date_order = orders[0]
        min_year = settings.min_year
        if isinstance(min_year, dict):
            min_year = min_year.get(name)
        return TimeFormat(column=name, date_order=date_order, min_year=min_year)
    values = numbers.values[np.isfinite(numbers.values)]
    if not len(values):
        raise HpoError(f"{frame.name}: the column {name!r}, named by `time`, is empty. Fill it in.")
    if all(text in MISSING_TOKENS or is_compact_date(text) for text in frame.get_sample(column)):
        return TimeFormat(column=name)
    median = np.median(values)
    for units_per_second in _UNITS_PER_SECOND:
        if median >= _MIN_UNIX_SECONDS * units_per_second:
            return TimeFormat(column=name, units_per_day=units_per_second * _SECONDS_PER_DAY)
    return TimeFormat(column=name, units_per_day=1.0)


def _read_times(frame: Frame, time_format: TimeFormat) -> NDArray[np.float64]:
    """Return the (records,) times, with NaN for an empty cell."""
    column = frame.require_column(time_format.column, "named by `time`")
    if time_format.units_per_day and not (numbers := frame.parse_numbers(column)).is_text:
        frame.resolve_numbers([numbers])
        times = np.asarray(numbers.values, np.float64) / time_format.units_per_day
        is_invalid = np.isinf(times)
    else:
        cells = frame.encode_column(column)
        min_year = time_format.min_year or get_record_min_year()
        times = parse_dates(cells.texts, time_format.date_order, min_year)[cells.codes]
        is_invalid = np.isnan(times) & ~cells.missing_mask
    if not is_invalid.any():
        return times
    row = int(is_invalid.argmax())
    text = frame.get_cell(row, column)
    prefix = f"{frame.locate_cell(row, column)}: {text[:60]!r}"
    if time_format.date_order is None and is_ambiguous_date(text):
        raise HpoError(
            f"{prefix} could have the day or the month first. Write it as 2024-03-31, or create "
            f"the study with {format_order_remedy(infer_date_orders([text]))}."
        )
    raise HpoError(
        f"{prefix} is not a time such as 2024-03-31 18:30. Correct it, or create the study with "
        "time = false under [data]."
    )


def _read_events(
    parsed: ParsedFile, frame: Frame, interactions: Interactions, time_format: TimeFormat
) -> Events:
    """Return the records that `parsed.dataset` sums. One without a time is its user's earliest."""
    normalize, user_mask = parsed.normalize_item, interactions.user_mask
    index_by_key = {normalize(item): index for index, item in enumerate(parsed.dataset.columns)}
    item_indices = [index_by_key.get(normalize(text), -1) for text in interactions.items.texts]
    items = np.array(item_indices, np.int32)[interactions.items.codes]
    mask = interactions.record_mask & user_mask[interactions.users.codes] & (items >= 0)
    users = (np.cumsum(user_mask) - 1)[interactions.users.codes[mask]]
    times = _read_times(frame, time_format)[mask]
    if (is_missing := np.isnan(times)).any():
        earliest_times = np.full(len(parsed.dataset), np.nan)
        np.fmin.at(earliest_times, users, times)
        times[is_missing] = np.nan_to_num(earliest_times)[users[is_missing]]
        parsed.notes.append(
            f"{frame.name}: records without {time_format.column!r} count as their user's "
            f"earliest: {is_missing.sum():,}."
        )
    counts = interactions.counts[mask]
    return Events.from_records(users, items[mask], counts, times, len(parsed.dataset))
