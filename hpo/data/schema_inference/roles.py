"""Infer the id and group columns of a frame that has one user or sample per row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.result import ReadOptions
from hpo.data.names import find_first_duplicate, format_names
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.parsing.numbers import is_word
from hpo.data.schema_inference.codes import is_code_column
from hpo.errors import HpoError
from hpo.io.cells import from_numpy, to_bytes

MIN_GROUPS = 5  # one for each fold


@dataclass
class ColumnRoles:
    """Column indices."""

    values: list[int]  # candidate items or features
    ids: list[int]  # candidate ids, the most likely first
    group: int | None
    target: int | None
    time: int | None = None  # of a training table; it is always a feature
    fold: int | None = None  # of a training table


def assign_roles(frame: Frame, options: ReadOptions, *, counts: bool) -> ColumnRoles:
    """A training file must have the columns that the settings name; a query file need not."""
    settings, header = options.settings, frame.header
    is_training = not options.known_columns

    def find_named_column(name: str | None, key: str) -> int | None:
        if not name:
            return None
        if is_training:
            return frame.require_column(name, f"named by `{key}`")
        return frame.find_column(name)

    target = find_named_column(settings.target, "target")
    declared_id = find_named_column(settings.id, "id")
    group = find_named_column(settings.group, "group")
    ignored = {find_named_column(name, "ignore") for name in settings.ignore} - {None}
    feature_matches = (find_named_column(name, "features") for name in settings.features or ())
    features = [column for column in feature_matches if column is not None]
    if is_training and target in features:
        raise HpoError(
            f"The target {settings.target!r} cannot be a feature. Remove it from `features`."
        )
    time = fold = None
    if is_training and not counts:
        time = find_named_column(settings.time or None, "time")
        fold = find_named_column(settings.fold, "fold")
        if target is not None and target in (time, fold):
            raise HpoError(
                f"The target {settings.target!r} cannot also be `time` or `fold`. Name another."
            )
        ignored.discard(time)
    if declared_id not in (None, time) and declared_id in (*features, target):
        raise HpoError(f"The id {settings.id!r} cannot also be a feature or the target.")
    if is_training and (conflicts := [header[column] for column in features if column in ignored]):
        raise HpoError(f"{format_names(conflicts)}: in both `features` and `ignore`. Remove one.")

    assigned = {declared_id, target, time, fold, *ignored, *features}
    unassigned = [
        column
        for column, name in enumerate(header)
        if column not in assigned and (name or any(frame.get_sample(column)))
    ]
    known = {frame.find_column(name) for name in options.known_columns}
    ids = _find_id_candidates(frame, [j for j in unassigned if j not in known], counts)
    if options.is_proposing and is_training and settings.group is None and not settings.groups:
        categorical = {frame.find_column(name) for name in settings.categorical}
        allowed = set(unassigned) - categorical
        candidates = (column for column in find_group_candidates(header) if column in allowed)
        group = next((j for j in candidates if can_group(frame.encode_column(j))), None)
    if settings.features is None:
        features = [column for column in unassigned if column not in ids and column != group]
    ids = ids if declared_id is None else [declared_id]
    return ColumnRoles(features, ids, group, target, time, fold)


def find_group_candidates(header: Sequence[str]) -> list[int]:
    named = vocabulary.find_columns(header, vocabulary.SITE_NAMES + vocabulary.SUBJECT_NAMES)
    return named + [column for column, name in enumerate(header) if vocabulary.is_id(name)]


def can_group(column: DictionaryColumn, min_groups: int = MIN_GROUPS) -> bool:
    """Return whether most cells are present, some repeat, and at least `min_groups` differ."""
    codes = column.codes[~column.missing_mask]
    distinct_count = int(np.count_nonzero(np.bincount(codes)))
    return min_groups <= distinct_count < len(codes) and 2 * len(codes) > len(column.codes)


def encode_groups(frame: Frame, column: int) -> NDArray[np.int32]:
    """Return (rows,) group codes. A row whose group is missing forms a group by itself."""
    groups = frame.encode_column(column)
    is_missing = groups.missing_mask
    if not is_missing.any():
        return groups.codes
    keys = np.where(is_missing, ~np.arange(len(frame)), groups.codes)
    return DictionaryColumn.from_cells(from_numpy(keys)).codes


def _find_id_candidates(frame: Frame, columns: list[int], counts: bool) -> list[int]:
    header = frame.header
    named = vocabulary.find_columns(header, vocabulary.CHECKLIST_NAMES if counts else ["id"])
    if counts:
        named += vocabulary.find_columns(
            header[:2], vocabulary.USER_NAMES + vocabulary.BASKET_NAMES
        )
    candidates = [column for column in named if column in columns]
    named_columns = [column for column in columns if not vocabulary.is_unnamed(header[column])]
    candidates += [column for column in named_columns if vocabulary.is_id(header[column])]
    candidates += [
        column
        for column in vocabulary.find_columns(header, vocabulary.SERIAL_NAMES)
        if column in columns and _is_serial(frame, column)
    ]
    if not (counts or frame.is_query):
        candidates += [column for column in named_columns if is_code_column(frame, column)]
    if named_columns and _is_leading_id(frame, named_columns[0], counts):
        candidates.append(named_columns[0])
    candidates += [column for column in columns if vocabulary.is_unnamed(header[column])]
    return list(dict.fromkeys(candidates))


def _is_leading_id(frame: Frame, column: int, counts: bool) -> bool:
    """Return whether the first named column holds ids, although its name does not say so."""
    if column > 1:
        return False
    cells, is_serial = frame.get_sample(column), _is_serial(frame, column)
    # R names the row names X when it reads its own file back.
    if frame.header[column] == "X" and frame.find_column("Y") is None and is_serial:
        return True
    is_label = len(set(cells)) == len(cells) and bool(find_text_columns(frame, [column]))
    is_increasing = len(cells) >= 10 and is_serial and cells == sorted(cells, key=int)
    return counts and (is_label or is_increasing)


def _is_serial(frame: Frame, column: int) -> bool:
    """Return whether the sampled cells are distinct non-negative integers."""
    cells = frame.get_sample(column)
    are_integers = all(cell.isdecimal() and len(cell) < 99 for cell in cells)
    return are_integers and len(set(cells)) == len(cells)


def find_text_columns(frame: Frame, columns: Iterable[int]) -> list[int]:
    """Return those of `columns` in which most of the sampled cells are words."""
    text_columns = []
    for column in columns:
        cells = [cell for cell in frame.get_sample(column) if cell not in ("", "NA")]
        if 2 * sum(map(is_word, cells)) > len(cells):
            text_columns.append(column)
    return text_columns


def is_unique_id(frame: Frame, column: int) -> bool:
    texts = frame.encode_column(column).texts
    return len(texts) == len(frame) and "" not in texts


def is_required_id(frame: Frame, roles: ColumnRoles, column: int) -> bool:
    """Return whether `column` is the id by its name, even if its cells repeat."""
    key = vocabulary.normalize_header(frame.header[column])
    return len(roles.ids) == 1 and key in ("", "id", "checklist") and column != roles.group


def choose_ids(
    frame: Frame, roles: ColumnRoles, declared_id: str | None
) -> tuple[str | None, NDArray[np.str_]]:
    """Return the name and cells of the first unique id candidate, or None and row numbers.

    `declared_id` is the `id` setting, where "" asks for row numbers.
    """
    for column in roles.ids if declared_id != "" else ():
        if is_unique_id(frame, column):
            return frame.header[column], frame.get_labels(column)
        is_declared = declared_id and frame.find_column(declared_id) == column
        if is_declared or is_required_id(frame, roles, column):
            require_unique_ids(frame, column)
    return None, make_row_numbers(len(frame), frame.start)


def require_unique_ids(frame: Frame, column: int) -> None:
    """Raise for the first empty id in `column`, or else for the first repeated one."""
    if is_unique_id(frame, column):
        return
    ids = frame.get_text(column).to_pylist()
    row = ids.index("") if "" in ids else find_first_duplicate(ids) or 0
    problem = f"the id {ids[row]!r} occurs twice" if ids[row] else "the id is empty"
    raise HpoError(
        f"{frame.locate_cell(row, column)}: {problem}. Give each row its own id, or put the column "
        "in `ignore` (--ignore) to have the rows numbered."
    )


def make_row_numbers(row_count: int, start: int = 0) -> NDArray[np.str_]:
    """Return the numbers from `start + 1` as text. Arrow formats them faster than NumPy."""
    numbers = from_numpy(np.arange(start + 1, start + row_count + 1))
    digits = to_bytes(numbers.cast(pa.string()))
    return digits.view(np.uint8).astype(np.uint32).view(f"U{digits.itemsize}")


def is_row_counter(values: NDArray[np.floating]) -> bool:
    """Return whether `values` are at least 10 consecutive integers."""
    if len(values) < 10 or not float(values[0]).is_integer():
        return False
    return bool(values[-1] - values[0] == len(values) - 1 and (np.diff(values) == 1).all())
