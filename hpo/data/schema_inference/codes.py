"""Recognize integer columns that are no quantities: unique codes, and dates such as 20240331."""

import numpy as np

from hpo.data.coordinates import is_coordinate_name
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.parsing.dates import is_compact_date
from hpo.data.time_columns import is_time_name

_MIN_DISTINCT_DATES = 10  # fewer could be valid at random, unless the column is named as a time
_MIN_CODE_ROWS = 20
_MIN_CODE_DIGITS = 5
_MAX_CODE_SPREAD = 0.02  # of unnamed codes, as a fraction of the smallest
_EPOCH_DIGIT_COUNTS = (10, 13, 16, 19)  # seconds to nanoseconds since 1970
_ENTITY_NAMES = (*vocabulary.SITE_NAMES, *vocabulary.SUBJECT_NAMES, "key", "code", "serial", "ref")


def are_compact_dates(name: str, values: np.ndarray) -> bool:
    """Return whether the (rows,) `values` of the column `name` are dates such as 20240331."""
    for sample in (values[:100], values):  # the first rows rule out nearly every column
        distinct = np.unique(sample[~np.isnan(sample)]).tolist()
        if not all(value % 1 == 0 and is_compact_date(f"{value:.0f}") for value in distinct):
            return False
    return len(distinct) >= (1 if is_time_name(name) else _MIN_DISTINCT_DATES)


def is_code_column(frame: Frame, column: int) -> bool:
    """Return whether `column` gives each row its own integer code.

    It must be named after what a row is, such as a plot, or be a leading column of long codes.
    """
    name = frame.header[column]
    is_named = vocabulary.normalize_header(name) in _ENTITY_NAMES
    if not (is_named or column == 0) or len(frame) < _MIN_CODE_ROWS:
        return False
    if not all(cell.isdecimal() for cell in frame.get_sample(column)):
        return False
    codes = frame.encode_column(column).texts
    if len(codes) < len(frame) or not all(code.isdecimal() for code in codes):
        return False
    if is_named:
        return True
    digit_count = len(codes[0])
    if digit_count < _MIN_CODE_DIGITS or any(len(code) != digit_count for code in codes):
        return False
    if is_time_name(name) or is_coordinate_name(name) or digit_count in _EPOCH_DIGIT_COUNTS:
        return False
    values = np.array(codes, float)
    # A measurement seldom varies so little, and has no leading zero.
    is_narrow = np.ptp(values) < _MAX_CODE_SPREAD * values.min()
    return bool(is_narrow or min(codes).startswith("0")) and not are_compact_dates(name, values)
