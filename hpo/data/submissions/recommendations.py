"""Read the output of `hpo recommend`, together with a file of held-out items."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpo.config.data import DataSettings
from hpo.data.data_file import open_file
from hpo.data.dataset import Dataset
from hpo.data.frame import Frame
from hpo.data.layouts.columns.records import infer_long_columns, make_long_columns
from hpo.data.layouts.interactions import read_required_column
from hpo.data.layouts.long import read_long
from hpo.data.layouts.result import ReadOptions
from hpo.data.names import format_names, normalize_name
from hpo.errors import HpoError

_HEADERS = (("user", "rank", "item"), ("checklist", "rank", "species"))


class MatchedRecommendations(NamedTuple):
    """Two sparse matrices, with one row for each user who has a held-out item.

    Attributes:
        ranked: (users, ranks). 1 + the recommended item's column in `held_out`; an item that
            nobody holds out has the column after the last. 0 means no recommendation.
        held_out: (users, items) counts.
        missing_users: The ids of the users who have no recommendations.
    """

    ranked: Any
    held_out: Any
    missing_users: list[str]


def is_recommendation_file(path: Path) -> bool:
    return _find_header(open_file(path).header) is not None


def read_recommendations(recommendations: Path, held_out: Path) -> MatchedRecommendations:
    """Align the file `recommendations` with the long file `held_out`, by user id and item name."""
    from scipy.sparse import csr_array

    source = open_file(recommendations)
    names = _find_header(source.header) or _HEADERS[0]
    frame = source.read_frame(
        [column for column, name in enumerate(source.header) if normalize_name(name) in names]
    )
    user_column, rank_column, item_column = (
        frame.require_column(name, "that `hpo recommend` writes") for name in names
    )
    users = read_required_column(frame, user_column)
    items = read_required_column(frame, item_column)
    ranks = _read_ranks(frame, rank_column, users.codes, items.codes)

    expected = _read_held_out(held_out)
    expected_counts = csr_array(expected.values)
    scored_rows = np.flatnonzero(np.diff(expected_counts.indptr))
    ids = expected.ids[scored_rows].tolist()
    row_by_id = {user_id: row for row, user_id in enumerate(ids)}
    column_by_key = {normalize_name(item): column for column, item in enumerate(expected.columns)}
    # `escape_formula` may have prefixed an id with an apostrophe.
    rows = np.array(
        [row_by_id.get(user, row_by_id.get(user.removeprefix("'"), -1)) for user in users.texts]
    )
    if (rows < 0).all():
        raise HpoError(
            f"{frame.name} is for {format_names(users.texts, 3)}, and {held_out.name} for "
            f"{format_names(ids, 3)}. They have no list in common. Use the same ids in both."
        )
    columns = np.array(
        [column_by_key.get(normalize_name(item), len(column_by_key)) for item in items.texts]
    )
    is_scored = rows[users.codes] >= 0
    cells = rows[users.codes[is_scored]], ranks[is_scored] - 1
    ranked = csr_array((columns[items.codes[is_scored]] + 1, cells), (len(ids), ranks.max()))
    missing_users = [ids[row] for row in np.setdiff1d(range(len(ids)), rows)]
    return MatchedRecommendations(ranked, expected_counts[scored_rows], missing_users)


def _find_header(header: list[str]) -> tuple[str, ...] | None:
    """Return the user, rank and item column names of `hpo recommend` that `header` has."""
    keys = set(map(normalize_name, header))
    return next((names for names in _HEADERS if keys.issuperset(names)), None)


def _read_held_out(path: Path) -> Dataset:
    frame = open_file(path, DataSettings(train=path)).read_frame()
    columns = infer_long_columns(frame)
    if columns is None and len(frame.header) != 2:
        raise HpoError(
            f"{frame.name} has the columns {format_names(frame.header, 12)}. Recommendations are "
            "scored against a long file of held-out items: give one with the columns user,item."
        )
    columns = columns or make_long_columns(*frame.header)
    settings = DataSettings(train=path, layout="long", columns=columns, time=False)
    parsed, _ = read_long(frame, ReadOptions(settings))
    return parsed.dataset


def _read_ranks(
    frame: Frame, column: int, user_codes: np.ndarray, item_codes: np.ndarray
) -> np.ndarray:
    """Return the (lines,) ranks. Each user's must be 1, 2, 3, … and have no duplicate item."""
    if not len(frame):
        raise HpoError(f"{frame.name} has no recommendations. Write them with `hpo recommend`.")
    ranks, lengths = frame.parse_numbers(column).values, np.bincount(user_codes)
    order = np.lexsort((ranks, user_codes))
    starts = np.cumsum(lengths) - lengths
    expected_ranks = np.arange(len(order)) - starts[user_codes[order]] + 1
    if len(mismatches := np.flatnonzero(ranks[order] != expected_ranks)):
        row = int(order[mismatches[0]])
        raise HpoError(
            f"{frame.locate_cell(row, column)}: the rank is {frame.get_cell(row, column)[:40]!r}, "
            f"where {expected_ranks[mismatches[0]]} was due. "
            "Number each list's recommendations 1, 2, 3, …"
        )
    pairs = user_codes.astype(np.int64) * (int(item_codes.max()) + 1) + item_codes
    order = np.argsort(pairs, kind="stable")
    if len(duplicate_rows := order[1:][np.diff(pairs[order]) == 0]):
        location = frame.locate_cell(int(duplicate_rows.min()), column)
        raise HpoError(f"{location}: this list has had that recommendation already. Remove one.")
    return ranks.astype(np.int64)
