"""Infer the types of a table file's columns, and which of them are not features."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import format_setting_hint
from hpo.config.tasks import TaskName, infer_task, is_low_cardinality
from hpo.data.blocks import count_row_entries
from hpo.data.column_types.base import ColumnType, ValueType
from hpo.data.column_types.category import CategoryColumn
from hpo.data.column_types.date import DateColumn
from hpo.data.column_types.number import NumberColumn
from hpo.data.frame import Frame
from hpo.data.parsing.dates import is_date
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.parsing.number_parser import ParsedColumn
from hpo.data.schema_inference.codes import are_compact_dates
from hpo.data.schema_inference.roles import is_row_counter
from hpo.data.time_columns import is_time_name
from hpo.errors import HpoError
from hpo.io.cells import from_numpy

EMPTY_REASON = "is empty"

_SPLIT_NAMES = {"train", "training", "test", "val", "valid", "validation"}
_ALL_NINES = re.compile(r"-?9{2,}(\.9+)?|-9")


def infer_value_type(frame: Frame, parsed: ParsedColumn) -> ValueType:
    """A few words among numbers are invalid cells of a numeric column, not levels."""
    if not len(parsed.text_rows):
        return "date" if are_compact_dates(frame.header[parsed.column], parsed.values) else "number"
    cells = frame.columns[parsed.column].take(from_numpy(parsed.text_rows))
    words = DictionaryColumn.from_cells(cells)
    if parsed.is_text:
        has_dates = any(map(is_date, words.texts[:20])) and words.match(is_date).mean() > 0.9
        return "date" if has_dates else "text"
    numbers = parsed.values[~np.isnan(parsed.values)]
    are_codes = all(map(_is_code, words.texts))
    is_ordinal = len(np.unique(numbers)) <= 10 and np.bincount(words.codes).min() > 2  # 1, 2, 3+
    are_rare = len(words.texts) <= 2 or 10 * len(parsed.text_rows) < len(numbers)
    return "number" if are_rare and not (are_codes or is_ordinal) else "text"


def _is_code(text: str) -> bool:
    """Return whether `text` is a code such as QX 906."""
    return bool(re.fullmatch(r"[A-Z].*\d", text)) and not re.search("[a-z] ", text)


def infer_table_task(frame: Frame, target_column: int) -> tuple[TaskName, str]:
    """Return the task that suits the target, and the reason."""
    parsed, labels = frame.parse_numbers(target_column), frame.encode_column(target_column)
    distinct_count = len(np.unique(labels.codes[~labels.missing_mask]))
    has_few_values = is_low_cardinality(distinct_count, len(frame))
    is_text = parsed.is_text or bool(has_few_values and len(parsed.text_rows))
    is_integer = not np.nansum(parsed.values[np.isfinite(parsed.values)] % 1)
    return infer_task(distinct_count, len(frame), is_text=is_text, is_integer=is_integer)


def find_exclusion_reason(
    feature: ColumnType,
    values: NDArray[np.floating],
    target: np.ndarray,
    is_test_input: bool = False,
) -> str | None:
    """Return why a column with the encoded `values` is not a feature, or None if it is one.

    `target` has shape (rows,): floats for regression, or integer codes of labels.
    `is_test_input` says that an unlabeled test file has the column.
    """
    if feature.is_wide:
        return None if count_row_entries(values).any() else EMPTY_REASON
    if values.ndim > 1:
        return None
    levels = feature.levels if isinstance(feature, CategoryColumn) else None
    is_present = ~np.isnan(values)
    present_values = values
    if not is_present.all():
        present_values, target = values[is_present], target[is_present]
    if not len(present_values):
        return EMPTY_REASON
    if is_present.all() and len(values) > 1 and (values == values[0]).all():
        return "is constant"
    if levels is not None and len(levels) > max(5, len(present_values) / 2):
        return "holds ids or short texts; to use it as free text, name it in `text` (--text)"
    if levels is not None and {level.lower() for level in levels} <= _SPLIT_NAMES:
        return "marks a split of the rows"
    if (
        isinstance(feature, NumberColumn)
        and is_row_counter(values)
        and not is_time_name(feature.name)
    ):
        return "only numbers the rows"
    if is_test_input or isinstance(feature, DateColumn):
        return None  # the target may well rise with it, but it is not computed from the target
    # The first 500 rows rule out nearly every column.
    if all(
        _is_target_copy(present_values[:row_count], target[:row_count], levels is not None)
        for row_count in (500, None)
    ):
        return "is a copy of the target, or is computed from it"
    return None


@np.errstate(all="ignore")
def _is_target_copy(values: NDArray[np.floating], target: np.ndarray, is_category: bool) -> bool:
    value_count, target_count = len(np.unique(values)), len(np.unique(target))
    if is_category or target.dtype.kind != "f":
        pair_count = len(np.unique(values + 1j * target))
        is_one_to_one = pair_count == value_count == target_count
        return is_one_to_one and len(values) >= max(12, 3 * value_count)
    distinct_count = min(value_count, target_count)
    if distinct_count >= 5 and abs(np.corrcoef(values, target)[0, 1]) > 1 - 1e-9:
        return True
    # A rounded function of the target has ties, but is monotonic in it.
    steps = (np.diff(sign * values[np.lexsort((sign * values, target))]) for sign in (1, -1))
    return distinct_count >= 15 and any((step >= 0).all() for step in steps)


def reject_sentinel_values(frame: Frame, parsed_columns: Sequence[ParsedColumn]) -> None:
    """Raise for a repeated value that is far from the rest of its column, such as -200 or 9999.

    A conventional code such as -999 need not be repeated.
    """
    cells_by_value: dict[float, list[tuple[int, int]]] = {}
    for parsed in parsed_columns:
        values = parsed.values
        for extreme in {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}:
            if _is_sentinel(extreme, values):
                rows = np.flatnonzero(values == extreme)[:2]
                cells = cells_by_value.setdefault(extreme, [])
                cells.extend((int(row), parsed.column) for row in rows)
    if sentinels := [
        value
        for value, cells in cells_by_value.items()
        if len(cells) > 1 or (value <= -99 and _ALL_NINES.fullmatch(f"{value:.7g}"))
    ]:
        codes = [int(value) if value % 1 == 0 else value for value in sentinels]
        raise HpoError(
            f"{frame.locate_cell(*cells_by_value[sentinels[0]][0])}: {codes[0]} "
            "lies far from the other values. If it marks a missing value, set "
            f"{format_setting_hint('missing', codes)}. If it is a measurement, set missing = [] "
            '(--missing "").'
        )


def _is_sentinel(extreme: float, values: NDArray[np.floating]) -> bool:
    if not (_ALL_NINES.fullmatch(f"{extreme:.7g}") or (extreme <= -99 and extreme % 1 == 0)):
        return False
    others = np.unique(values[(values != extreme) & ~np.isnan(values)])
    if len(others) < 3:
        return False
    if extreme <= -99 and others[0] >= 0:
        return True
    distance = np.abs(others - extreme).min()
    return bool(distance > (3 if extreme > -99 else 1) * np.ptp(others))
