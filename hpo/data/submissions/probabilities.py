"""Read a submission with one probability column per label, together with its solution."""

from pathlib import Path

import numpy as np

from hpo.data.data_file import open_file
from hpo.data.frame import Frame
from hpo.data.names import format_names
from hpo.data.submissions.keyed import (
    ID_AND_VALUE_NAMES,
    match_ids,
    read_unique_ids,
    select_columns,
)
from hpo.data.submissions.label_columns import match_label_columns
from hpo.errors import HpoError


def read_probabilities(submission: Path, solution: Path) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (rows, labels) probabilities and the (rows,) column index of each true label.

    Returns None if `submission` has a single value column. `solution` has one column of labels, or
    a one-hot column for each label. As on Kaggle, each row of probabilities is divided by its sum.
    """
    source = open_file(submission)
    if len(source.header) <= 2:
        return None
    predicted = source.read_frame()
    id_column, *columns = select_columns(predicted, ID_AND_VALUE_NAMES, allow_extra=True)
    if len(columns) == 1:
        return None
    probabilities = _read_normalized_rows(predicted, columns)
    expected = open_file(solution).read_frame()
    expected_id_column, *label_columns = select_columns(
        expected, ID_AND_VALUE_NAMES, allow_extra=True
    )
    ids = read_unique_ids(predicted, id_column)
    expected_ids = read_unique_ids(expected, expected_id_column)
    expected_rows = match_ids(predicted.name, ids, expected.name, expected_ids)
    labels, y_true = _read_true_labels(expected, label_columns)

    column_names = [predicted.header[column] for column in columns]
    index_by_label = match_label_columns(column_names, labels)
    if unmatched := [label for label in labels if label not in index_by_label]:
        raise HpoError(
            f"{predicted.name} has no column for the label {unmatched[0]!r}: it has "
            f"{format_names(column_names)}. Add one."
        )
    label_indices = np.array([index_by_label[label] for label in labels])
    return probabilities, label_indices[y_true[expected_rows]]


def _read_true_labels(frame: Frame, columns: list[int]) -> tuple[list[str], np.ndarray]:
    """Return the distinct labels of a solution, and each row's index into them."""
    if len(columns) == 1:
        labels, y_true = np.unique(frame.get_labels(columns[0]), return_inverse=True)
        return labels.tolist(), y_true
    one_hot = _read_normalized_rows(frame, columns)
    return [frame.header[column] for column in columns], one_hot.argmax(axis=1)


def _read_normalized_rows(frame: Frame, columns: list[int]) -> np.ndarray:
    """Return the non-negative (rows, columns) values, with each row divided by its sum."""
    parsed_columns = [frame.parse_numbers(column) for column in columns]
    frame.resolve_numbers(parsed_columns)
    values = np.column_stack([parsed.values for parsed in parsed_columns])
    totals = values.sum(axis=1, keepdims=True)
    is_valid = ((values >= 0) & (totals > 0) & (totals < np.inf)).all(axis=1)
    if not is_valid.all():
        raise HpoError(
            f"{frame.name} has several columns after its ids, so they must be the labels' "
            f"probabilities, and those of row {is_valid.argmin() + 1} are not. They must be "
            "non-negative, with a positive and finite sum."
        )
    return values / totals
