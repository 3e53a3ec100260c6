"""Convert (user, item, count) records to a count matrix, for long, baskets and eBird files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import SKIP_ROWS_HINT, DataSettings
from hpo.data import limits
from hpo.data.dataset import Dataset
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.columns.status import read_status
from hpo.data.layouts.counts import read_counts
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.names import format_names, normalize_code, normalize_name
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.schema_inference.roles import MIN_GROUPS
from hpo.errors import HpoError
from hpo.io.cells import from_numpy
from hpo.io.limits import check_name_length

_GROUP_NAMES = ("localityid", "locationid", *vocabulary.SITE_NAMES)


@dataclass
class Interactions:
    """The records of one file. A user is one row of the result: a customer or a checklist."""

    users: DictionaryColumn  # (records,)
    items: DictionaryColumn  # (records,)
    counts: NDArray[np.floating]  # (records,)
    record_mask: NDArray[np.bool_]  # (records,) the records to include
    user_mask: NDArray[np.bool_]  # (users,) the users to include
    exact_item_names: bool = False  # see `CountFormat`


def read_required_column(frame: Frame, column: int) -> DictionaryColumn:
    """Return `column` dictionary-encoded, and raise if any cell is empty."""
    cells = frame.encode_column(column)
    if "" in cells.texts:
        row = int(cells.match(lambda text: not text).argmax())
        raise HpoError(
            f"{frame.locate_cell(row, column)}: the cell is empty. Fill it in, or remove the row. "
            f"{SKIP_ROWS_HINT}"
        )
    return cells


def read_record_counts(
    frame: Frame, count_column: int | None, status_column: str | None, notes: list[str]
) -> NDArray[np.floating]:
    """Return the (records,) counts, which are 1 without a `count_column`.

    A record that the status column marks as absent is 0, and one marked as present is at least 1.
    """
    status = read_status(frame, status_column)
    if count_column is None:
        counts = np.ones(len(frame), np.float32)
    else:
        parsed = frame.parse_numbers(count_column, counts=True)
        counts = read_counts(frame, [parsed], notes, status.is_present if status else None)[:, 0]
    if status is None:
        return counts
    if status.is_absent.any():
        counts[status.is_absent] = 0
        notes.append(f"{frame.name}: records marked as absent count 0: {status.is_absent.sum():,}.")
    counts[status.is_present & (counts == 0)] = 1
    return counts


def collapse_by_user(
    users: DictionaryColumn, cells: DictionaryColumn
) -> tuple[DictionaryColumn, NDArray[np.int32]]:
    """Reduce `cells`, a column that should be constant within each user, to one value per user.

    Returns:
        The (users,) values, with "" for a user that has none; and the user code of each record
        that conflicts with its user's value.
    """
    is_known = ~cells.missing_mask
    codes = np.full(len(users.texts), len(cells.texts), np.int32)
    codes[users.codes[is_known]] = cells.codes[is_known]
    conflicting_users = users.codes[is_known & (codes[users.codes] != cells.codes)]
    return DictionaryColumn(codes, [*cells.texts, ""]), conflicting_users


def attach_source_rows(
    parsed: ParsedFile, frame: Frame, users: DictionaryColumn, user_mask: NDArray[np.bool_]
) -> None:
    """Link each row of `parsed` to the first of its records in `frame`."""
    first_records = np.zeros(len(user_mask), np.int64)
    first_records[users.codes[::-1]] = np.arange(len(frame))[::-1]
    parsed.frame, parsed.source_rows = frame, first_records[user_mask]


def attach_groups(
    parsed: ParsedFile,
    frame: Frame,
    users: DictionaryColumn,
    user_mask: NDArray[np.bool_],
    options: ReadOptions,
) -> None:
    """Set the groups of a training file, from `group` or from a column that `hpo init` selects."""
    settings = options.settings
    if options.known_columns:
        return
    candidates = []
    if settings.group:
        candidates = [frame.require_column(settings.group, "named by `group`")]
    elif options.is_proposing and settings.group is None and not settings.groups:
        candidates = vocabulary.find_columns(frame.header, _GROUP_NAMES)
    for column in candidates:
        groups, conflicting_users = collapse_by_user(users, frame.encode_column(column))
        ungrouped_users = np.flatnonzero(groups.missing_mask & user_mask)
        invalid_users = [*conflicting_users[:1], *ungrouped_users[:1]]
        if settings.group and invalid_users:
            problem = "two groups" if len(conflicting_users) else "no group"
            raise HpoError(
                f"{frame.name}: {users.texts[invalid_users[0]]!r} has {problem} in the column "
                f"{frame.header[column]!r}. Give it one, or remove `group`."
            )
        codes, group_names = DictionaryColumn.from_cells(from_numpy(groups.codes[user_mask]))
        if settings.group or (MIN_GROUPS <= len(group_names) < len(codes) and not invalid_users):
            parsed.dataset = replace(parsed.dataset, groups=codes)
            parsed.inferred_settings["group"] = frame.header[column]
            return


def pivot_interactions(
    file_name: str, interactions: Interactions, settings: DataSettings, notes: list[str]
) -> ParsedFile:
    """Sum the included records into a (users, items) matrix. `features` and `ignore` name items.

    Users are in order of first appearance. So are items if the file has a record for every cell.
    Otherwise that order is arbitrary, and the items are sorted by name.
    """
    users, items, user_mask = interactions.users, interactions.items, interactions.user_mask
    normalize = normalize_code if interactions.exact_item_names else normalize_name
    keys = list(map(normalize, items.texts))
    is_selected = _select_items(keys, settings, normalize)
    record_mask = interactions.record_mask & user_mask[users.codes] & is_selected[items.codes]
    rows = (np.cumsum(user_mask, dtype=np.int32) - 1)[users.codes[record_mask]]
    item_codes, counts = items.codes[record_mask], interactions.counts[record_mask]

    name_by_key: dict[str, str] = {}
    variants = []
    for code in np.flatnonzero(np.bincount(item_codes, minlength=1)):
        name = items.texts[code]
        if name_by_key.setdefault(keys[code], name) != name:
            variants.append(name)
    if variants:
        notes.append(
            f"{file_name}: took as other spellings of earlier names: {format_names(variants)}."
        )
    for names in (users.texts, name_by_key.values()):
        check_name_length(file_name, len(names), max(map(len, names), default=0))
    user_count, item_count = int(user_mask.sum()), len(name_by_key)
    sparse = limits.should_be_sparse(user_count, item_count, int(np.count_nonzero(counts)))
    limits.check_size(file_name, user_count, item_count, len(counts) if sparse else None)

    def get_record_columns(ordered_keys: list[str]) -> NDArray[np.int32]:
        column_by_key = {key: column for column, key in enumerate(ordered_keys)}
        return np.array([column_by_key.get(key, 0) for key in keys], np.int32)[item_codes]

    ordered_keys = list(name_by_key)
    cells = np.sort(rows.astype(np.int64) * item_count + get_record_columns(ordered_keys))
    if duplicate_count := int(np.count_nonzero(cells[1:] == cells[:-1])):
        notes.append(
            f"{file_name}: records added to an earlier one of the same pair: {duplicate_count:,}."
        )
    if len(counts) - duplicate_count < user_count * item_count:
        ordered_keys.sort(key=lambda key: name_by_key[key].casefold().replace("_", " "))
    columns = get_record_columns(ordered_keys)
    values = _sum_counts(rows, columns, counts, (user_count, item_count), sparse=sparse)
    ids = np.array(users.texts, str)[user_mask]
    dataset = Dataset(ids, tuple(name_by_key[key] for key in ordered_keys), values)
    return ParsedFile(
        file_name, dataset, notes, has_only_observed_items=True, normalize_item=normalize
    )


def _select_items(
    keys: list[str], settings: DataSettings, normalize: Callable[[str], str]
) -> NDArray[np.bool_]:
    """Return a mask of the normalized item names `keys` that `features` and `ignore` allow."""
    selected = set(map(normalize, settings.features) if settings.features else keys)
    selected -= set(map(normalize, settings.ignore))
    return np.array([key in selected for key in keys], bool)


def _sum_counts(
    rows: NDArray[np.int32],
    columns: NDArray[np.int32],
    counts: NDArray[np.floating],
    shape: tuple[int, int],
    *,
    sparse: bool,
) -> Any:
    if sparse:
        from scipy.sparse import csr_array

        matrix = csr_array((counts, (rows, columns)), shape=shape)
        matrix.eliminate_zeros()
        return matrix
    values = np.zeros(shape, np.float32)
    np.add.at(values.reshape(-1), rows.astype(np.int64) * shape[1] + columns, counts)
    return values
