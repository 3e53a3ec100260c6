"""The status column of a long file, which marks each record as present or absent."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.errors import HpoError


class RecordStatus(NamedTuple):
    """Three (records,) masks. A record with a missing status is in none of them."""

    is_absent: NDArray[np.bool_]
    is_present: NDArray[np.bool_]
    is_invalid: NDArray[np.bool_]


def infer_status_column(frame: Frame) -> str | None:
    """Return the value of `CountFormat.status_column` for the training file `frame`."""
    candidates = vocabulary.find_columns(frame.header, vocabulary.STATUS_NAMES)
    for column in candidates:
        if not _parse_status(frame, column).is_invalid.any():
            return frame.header[column]
    return "" if candidates else None


def read_status(frame: Frame, status_column: str | None) -> RecordStatus | None:
    """Return each record's status, or None if `frame` has no status column.

    `status_column` is that of the training file. If `frame` lacks it, any column that is named
    like a status column is used, unless `status_column` is "".
    """
    if status_column == "":
        return None
    column = frame.find_column(status_column) if status_column else None
    if column is None:
        column = next(iter(vocabulary.find_columns(frame.header, vocabulary.STATUS_NAMES)), None)
    return None if column is None else _parse_status(frame, column)


def _parse_status(frame: Frame, column: int) -> RecordStatus:
    cells = frame.encode_column(column)
    is_absent = cells.match(lambda text: _normalize_status(text) in vocabulary.FALSE_VALUES)
    is_present = cells.match(lambda text: _normalize_status(text) in vocabulary.TRUE_VALUES)
    is_invalid = ~(is_absent | is_present | cells.missing_mask)
    # Darwin Core defines the values of occurrenceStatus, so any other value is an error.
    if is_invalid.any() and frame.header[column].lower() == "occurrencestatus":
        row = int(is_invalid.argmax())
        raise HpoError(
            f"{frame.locate_cell(row, column)}: {frame.get_cell(row, column)!r} is not present or "
            "absent. Correct it."
        )
    return RecordStatus(is_absent, is_present, is_invalid)


def _normalize_status(text: str) -> str:
    return text.lower().replace(" ", "")
