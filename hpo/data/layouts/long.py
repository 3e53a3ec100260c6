"""The long layout: one record per row, with a user, an item and optionally a count."""

import shlex

import numpy as np

from hpo.config.data import LongColumns
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.columns.records import resolve_long_columns
from hpo.data.layouts.columns.status import infer_status_column
from hpo.data.layouts.count_format import CountFormat, are_item_ids
from hpo.data.layouts.event_times import attach_events
from hpo.data.layouts.excluded_records import exclude_records, may_have_returns
from hpo.data.layouts.interactions import (
    Interactions,
    attach_groups,
    attach_source_rows,
    collapse_by_user,
    pivot_interactions,
    read_record_counts,
    read_required_column,
)
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.names import find_first_duplicate, format_names
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.errors import HpoError

# A column with one of these names may be a counter that restarts at each site or date.
_COUNTER_NAMES = ("visit", "sample", "survey", "event", "list", "id")
# A column with one of these names is constant within a checklist.
_CHECKLIST_ATTRIBUTE_NAMES = (
    "date",
    "year",
    *(name for name in vocabulary.SITE_NAMES if name != "group"),
)


def read_long(
    frame: Frame, options: ReadOptions, count_format: CountFormat | None = None
) -> tuple[ParsedFile, CountFormat]:
    """Read a long file by `count_format`, or infer the format if that is None. Return both."""
    settings, notes = options.settings, list[str]()
    is_training = not options.known_columns
    known_format = count_format or options.stored_format
    may_be_log = known_format is None or known_format.is_item_log
    names = resolve_long_columns(
        frame, settings.columns, is_training=is_training, may_be_log=may_be_log
    )
    is_inferred = names is not settings.columns
    user_column, item_column, count_column = _require_columns(frame, names)
    # Any row may omit trailing empty cells, but a short last row is a footnote or is truncated.
    frame.require_complete([item_column], start=len(frame) - 1)
    is_item_log = known_format.is_item_log if known_format else may_have_returns(names)
    if is_item_log:
        frame = exclude_records(frame, user_column, count_column, notes)
    users, items = read_required_column(frame, user_column), frame.encode_column(item_column)
    if is_inferred and vocabulary.normalize_header(names.user) in _COUNTER_NAMES:
        _check_ids_do_not_restart(frame, names.user, users)
    if options.is_proposing and is_training and len(users.texts) == len(frame):
        raise HpoError(
            f"{frame.name} has one row for each {names.user!r}, so no list has two members. "
            f"Give each {names.item!r} a row of its own, or name other columns with --columns."
        )
    try:
        count_format = count_format or CountFormat(
            exact_item_names=vocabulary.is_item_column(names.item) and are_item_ids(items.texts),
            status_column=infer_status_column(frame),
            is_item_log=is_item_log,
        )
        counts = read_record_counts(frame, count_column, count_format.status_column, notes)
    except HpoError as error:
        pair = shlex.quote(f"{names.user},{names.item}")
        raise HpoError(f"{error} To count each row as 1, give --columns {pair}.") from error

    # A record without an item or a count declares a user who has no items.
    lacks_item = items.missing_mask
    if lacks_item.any():
        if count_column is not None and (is_invalid := lacks_item & (counts > 0)).any():
            location = frame.locate_cell(int(is_invalid.argmax()), item_column)
            raise HpoError(f"{location}: the name is missing. Fill it in, or remove the row.")
        user_ids = [users.texts[code] for code in np.unique(users.codes[lacks_item])]
        notes.append(
            f"{frame.name}: rows without {names.item!r} add nothing to {format_names(user_ids)}."
        )
    if is_inferred:
        count_rule = f"{names.count!r} as the count" if names.count else "each row as a count of 1"
        notes.append(
            f"{frame.name}: took each {names.user!r} as a list of {names.item!r}, and "
            f"{count_rule}. `columns` (--columns) overrides it."
        )
    user_mask = np.ones(len(users.texts), bool)
    interactions = Interactions(
        users, items, counts, ~lacks_item, user_mask, count_format.exact_item_names
    )
    parsed = pivot_interactions(frame.name, interactions, settings, notes)
    attach_source_rows(parsed, frame, users, user_mask)
    attach_groups(parsed, frame, users, user_mask, options)
    parsed.inferred_settings["columns"] = names
    return parsed, attach_events(parsed, frame, interactions, options, count_format)


def _require_columns(frame: Frame, names: LongColumns) -> tuple[int, int, int | None]:
    """Return the indices of the user, item and count columns, which must differ."""
    indices = [frame.require_column(name, "named by `columns`") for name in names.names if name]
    if not (names.user and names.item):
        raise HpoError(f"`columns` needs non-empty names for {format_names(names.key_names)}.")
    if (second := find_first_duplicate(map(str, indices))) is not None:
        keys = (*names.key_names, "count")
        first = indices.index(indices[second])
        raise HpoError(
            f"`columns` maps both `{keys[first]}` and `{keys[second]}` to the column "
            f"{frame.header[indices[second]]!r}. Name two different columns."
        )
    return indices[0], indices[1], indices[2] if names.count else None


def _check_ids_do_not_restart(frame: Frame, user_name: str, users: DictionaryColumn) -> None:
    """Raise if one id has several sites or dates, as a per-site visit number does."""
    for column in vocabulary.find_columns(frame.header, _CHECKLIST_ATTRIBUTE_NAMES):
        _, conflicting_users = collapse_by_user(users, frame.encode_column(column))
        if len(conflicting_users):
            raise HpoError(
                f"{frame.name}: {user_name} {users.texts[conflicting_users[0]]!r} has more than "
                f"one {frame.header[column]!r}, so it may not be one list. Add a column of "
                "unique ids and name it in `columns` (--columns), or name this one there to sum "
                "those records."
            )
