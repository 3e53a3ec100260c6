"""Detect rows of totals at the end of a training file."""

import numpy as np

from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.parsing.numbers import parse_number

_MAX_CHECKED_COLUMNS = 50


def drop_total_rows(frame: Frame, notes: list[str]) -> Frame:
    """Drop the last rows if they are labeled as totals, or are the sums of the rows above."""
    while len(frame) > 1 and _has_total_row(frame):
        notes.append(f"{frame.name}: left out a row of totals at the end.")
        frame = frame.take(np.arange(len(frame) - 1))
    return frame


def _has_total_row(frame: Frame) -> bool:
    header = frame.header[:_MAX_CHECKED_COLUMNS]
    last_row = [frame.get_cell(len(frame) - 1, column) for column in range(len(header))]
    filled_columns = [
        column
        for column, name in enumerate(header)
        if last_row[column] and not vocabulary.is_unnamed(name)
    ]
    for column in (0, *filled_columns[:1]):
        label = last_row[column]
        if vocabulary.is_summary(label) and frame.get_sample(column, len(frame)).count(label) == 1:
            return True
    numeric_columns = [column for column in filled_columns if _is_nonzero(last_row[column])]
    if len(numeric_columns) < 2 or len(frame) <= 5:
        return False
    return all(_is_last_cell_sum(frame, column) for column in numeric_columns)


def _is_nonzero(text: str) -> bool:
    value = parse_number(text) or parse_number(text, ",")
    return bool(value) and value == value


def _is_last_cell_sum(frame: Frame, column: int) -> bool:
    values = frame.parse_numbers(column).values
    terms = values[:-1][np.isfinite(values[:-1])]
    return bool(np.count_nonzero(terms) >= 3 and np.isclose(values[-1], terms.sum(), rtol=1e-4))
