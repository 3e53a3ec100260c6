"""Decide whether two rows with the same id are the same checklist."""

import numpy as np
from numpy.typing import NDArray

from hpo.data.dataset import Dataset


def match_rows_by_id(
    dataset: Dataset, other: Dataset
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Compare each row of `dataset` with the row of `other` that has its id.

    Returns:
        Two (rows,) masks: the rows whose id is in `other`, and those that are also the same
        checklist. Two rows are if their counts agree on at least 3/4 of the shorter one's items.
    """
    row_by_id = {row_id: row for row, row_id in enumerate(other.ids.tolist())}
    other_rows = np.array([row_by_id.get(row_id, -1) for row_id in dataset.ids.tolist()], np.intp)
    has_id = other_rows >= 0
    rows = np.flatnonzero(has_id)
    counts, other_counts = dataset.values[rows], other.values[other_rows[rows]]
    in_both = (counts != 0) * (other_counts != 0)
    equal_count = in_both.sum(axis=1) - (in_both * (counts != other_counts)).sum(axis=1)
    min_length = np.minimum((counts != 0).sum(axis=1), (other_counts != 0).sum(axis=1))
    is_same = np.zeros(len(dataset), bool)
    is_same[rows] = 4 * equal_count >= 3 * min_length
    return has_id, is_same
