"""Infer which columns of a long file hold the user, the item and the count."""

from collections.abc import Sequence

import numpy as np

from hpo.config.data import LongColumns
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.columns.vocabulary import find_columns, normalize_header
from hpo.data.names import format_names
from hpo.data.parsing.dates import is_date
from hpo.data.parsing.numbers import MISSING_TOKENS
from hpo.errors import HpoError

MAX_LONG_COLUMNS = 300
_MAX_MISSING_USERS = 0.5  # the fraction of rows; a column with more is not chosen as the user
_MAX_RATING = 10
_SHAPE_SAMPLE_ROWS = 200_000
_DUPLICATE_SAMPLE_ROWS = 20_000


def find_item_column(header: Sequence[str]) -> int | None:
    """Return the column that is named like a species or an item column."""
    if len(header) > MAX_LONG_COLUMNS:
        return None
    return next(iter(find_columns(header, vocabulary.SPECIES_NAMES + vocabulary.ITEM_NAMES)), None)


def find_user_columns(header: Sequence[str]) -> list[int]:
    """Return the columns that are named like a user, basket or checklist, the likeliest first.

    Checklist names take precedence only beside a species column: beside an item column, `event`
    is more often an event type than an id.
    """
    survey_names = vocabulary.SPECIFIC_CHECKLIST_NAMES
    shop_names = vocabulary.BASKET_NAMES + vocabulary.USER_NAMES
    if find_columns(header, vocabulary.SPECIES_NAMES):
        columns = find_columns(header, (*survey_names, *shop_names, "id"))
        return [column for column in columns if column not in _find_rank_columns(header)]
    return find_columns(header, (*shop_names, *survey_names, "id"))


def _find_rank_columns(header: Sequence[str]) -> list[int]:
    """Return the columns that classify the species. There, an `order` is not a shop's."""
    has_species_column = find_columns(header, vocabulary.SPECIES_NAMES)
    return find_columns(header, vocabulary.TAXONOMIC_RANK_NAMES) if has_species_column else []


def has_duplicates(frame: Frame, column: int, max_distinct_fraction: float = 1.0) -> bool:
    """Return whether less than `max_distinct_fraction` of the non-empty cells are distinct."""
    cells = [cell for cell in frame.get_sample(column, _DUPLICATE_SAMPLE_ROWS) if cell]
    return len(set(cells)) < max_distinct_fraction * len(cells)


def make_long_columns(user: str, item: str, count: str | None = None) -> LongColumns:
    """Return inferred columns, with the spelling that does not imply a kind of data."""
    return LongColumns.model_validate({"checklist": user, "species": item, "count": count})


def infer_long_columns(frame: Frame, *, may_be_log: bool = True) -> LongColumns | None:
    """Return the columns of a long file, if their names or their values are unambiguous.

    With `may_be_log`, an unnamed rating is no count, and a dated customer precedes an invoice.
    """
    header = frame.header
    if len(header) > MAX_LONG_COLUMNS:
        return None
    item = find_item_column(header)
    count = next(iter(find_columns(header, vocabulary.COUNT_NAMES)), None)
    named = [j for j, name in enumerate(header) if not vocabulary.is_unnamed(name)]
    users = find_user_columns(header)
    if not users and len(named) <= 3:
        users = find_columns(header, vocabulary.SITE_NAMES)
    # An `id` that is unique in every row identifies the records, not the users.
    generic_ids = find_columns(header, ["id"]) if len(named) > 3 else []
    users = [j for j in users if j not in generic_ids or has_duplicates(frame, j)]
    users = [j for j in users if not _is_mostly_empty(frame, j)]
    users.sort(key=lambda column: "" in frame.get_sample(column))
    if may_be_log and _has_dates(frame) and not find_columns(header, vocabulary.SPECIES_NAMES):
        # The dates tell a customer's baskets apart, so the invoice is not needed.
        users.sort(key=lambda j: normalize_header(header[j]) not in vocabulary.USER_NAMES)
    unused = (count, *_find_rank_columns(header))
    if (
        item is not None
        and users
        and (count is not None or len(named) == 2 or has_duplicates(frame, users[0]))
    ):
        pair = [users[0], item]
    elif pair := _infer_pair_from_values(frame, [j for j in named if j not in unused], item):
        count_candidates = [j for j in named if j not in pair and _can_be_count(frame, j)]
        if count is None and len(count_candidates) == 1:
            count = count_candidates[0]
            if may_be_log and _is_headerless(frame) and _may_be_rating(frame, count):
                return LongColumns(user=header[pair[0]], item=header[pair[1]])
    else:
        return None
    count_name = None if count is None else header[count]
    return make_long_columns(header[pair[0]], header[pair[1]], count_name)


def _infer_pair_from_values(frame: Frame, columns: list[int], item: int | None) -> list[int]:
    """Return [user, item]: two leading id columns whose values repeat while their pairs seldom do.

    `item` is the item column if its name identifies it. The result is empty if there is no pair.
    """
    if len(columns) > 7:
        return []
    header = frame.header
    sample = frame.take(np.arange(min(len(frame), _SHAPE_SAMPLE_ROWS)))
    columns = [j for j in columns if j == item or not vocabulary.is_rating(header[j])]
    if columns and not has_duplicates(sample, columns[0]):
        columns = columns[1:]  # the first column is a record id
    pair = sorted(columns[:2], key=lambda column: column == item)
    if not 2 <= len(columns) <= 4 or item not in (None, *pair):
        return []
    parsed_pair = [sample.parse_numbers(column) for column in pair]
    users, items = map(sample.encode_column, pair)
    pair_count = len(np.unique(users.codes.astype(np.int64) * len(items.texts) + items.codes))
    min_pair_fraction = 0.75 if item is None else 0.5
    item_name = header[pair[1]]
    if not (
        max(len(users.texts), len(items.texts)) < pair_count
        and pair_count >= min_pair_fraction * len(sample)
        and all(p.is_text or (p.values == p.values.round()).all() for p in parsed_pair)
        and not vocabulary.is_survey_metadata(item_name.removesuffix("id").removesuffix("ID"))
    ):
        return []
    # A grid of a few species can pass those checks too, but it is unsorted and has many zeros.
    is_id = parsed_pair[1].is_text or pair[1] == item or vocabulary.is_id(item_name)
    if is_id or _is_headerless(frame):
        return pair
    is_sorted_by_user = (np.diff(users.codes) >= 0).all() and len(sample) >= 3 * len(users.texts)
    is_grid = (
        len(columns) > 3
        or not (is_sorted_by_user or len(sample) > 200)
        or (parsed_pair[1].values == 0).mean() > 0.1
    )
    return [] if is_grid else pair


def _is_mostly_empty(frame: Frame, column: int) -> bool:
    if set(MISSING_TOKENS).isdisjoint(frame.get_sample(column)):
        return False
    return bool(frame.encode_column(column).missing_mask.mean() >= _MAX_MISSING_USERS)


def _has_dates(frame: Frame) -> bool:
    first_row = (frame.get_cell(0, column) for column in range(len(frame.header)))
    return any(map(is_date, first_row))


def _is_headerless(frame: Frame) -> bool:
    return frame.header[:2] == ["1", "2"]


def _may_be_rating(frame: Frame, column: int) -> bool:
    """Return whether the values are on a short scale. Zeros and ones mark absence and presence."""
    return bool(1 < frame.parse_numbers(column, counts=True).values.max() <= _MAX_RATING)


def _can_be_count(frame: Frame, column: int) -> bool:
    name = frame.header[column]
    if vocabulary.is_rating(name) or vocabulary.is_survey_metadata(name) or vocabulary.is_id(name):
        return False
    parsed = frame.parse_numbers(column, counts=True)
    return not len(parsed.text_rows) and bool(((parsed.values >= 0) & (parsed.values < 1e6)).all())


def has_long_columns(frame: Frame, columns: LongColumns | None) -> bool:
    """Return whether `frame` has both the user and the item column of `columns`."""
    if columns is None:
        return False
    return None not in (frame.find_column(columns.user), frame.find_column(columns.item))


def resolve_long_columns(
    frame: Frame, configured: LongColumns | None, *, is_training: bool, may_be_log: bool
) -> LongColumns:
    """Return the `configured` columns, or infer them. A query file may have other ones."""
    if configured and is_training:
        return configured
    if configured and has_long_columns(frame, configured):
        if not configured.count or frame.find_column(configured.count) is not None:
            return configured
        count_columns = find_columns(frame.header, vocabulary.COUNT_NAMES)
        count = frame.header[count_columns[0]] if count_columns else None
        return configured.model_copy(update={"count": count})
    if inferred := infer_long_columns(frame, may_be_log=may_be_log):
        return inferred
    if configured and frame.find_column(configured.item) is not None:
        return configured  # the reader reports the missing user column
    raise HpoError(
        f"{frame.name} has the long layout, but the roles of its columns "
        f"({format_names(frame.header, 12)}) cannot be inferred. Give --columns USER,ITEM,COUNT, "
        'or set columns = { user = "...", item = "...", count = "..." } under [data]. The count '
        "is optional. For checklists, the keys are `checklist` and `species`."
    )
