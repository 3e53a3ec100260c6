"""Find duplicate rows, which must stay on one side of every split.

A query that has its duplicate among its neighbors is predicted far better than a new row would be.
But where few distinct rows are possible, as with two binary features, rows are equal by chance, and
new rows will be too. Grouping those would understate the score. So equal rows count as duplicates
only if independent columns would be expected to produce less than one other such row.

Two cases need other evidence. Data that consists mostly of repeats is either discrete or a copied
table, and is judged as a whole. And one very frequent row whose target varies, such as a row of
zeros, is a mode of the distribution: its occurrences are independent, and new data has it too.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from hpo.data.dataset import Dataset

_MIN_DISTINCT_ROWS = 10  # data with fewer is treated as discrete
_MAX_MEAN_REPEATS = 10  # data with more is treated as discrete, unless `_is_copied_table`
_MIN_SINGLE_TARGET_FRACTION = 0.8  # of the repeated rows of a copied table
_MAX_MATCH_PROBABILITY = 0.25  # that a new row equals one of a copied table at random
# A very frequent row is this fraction of the data, and this multiple of the median repeat count.
_MIN_MODE_FRACTION = 0.05
_MIN_MODE_RATIO = 10
_MIN_TEST_DUPLICATES = 10  # distinct test rows that equal a training row
_MAX_TEST_DUPLICATE_FRACTION = 0.95  # a test set with more may be a part of the training file
_TEST_DUPLICATE_RATIO_RANGE = (2 / 3, 3 / 2)  # of the test rows' fraction to the training rows'


class _DistinctRows(NamedTuple):
    """The distinct pairs of features and target. Arrays are (distinct rows,) unless noted."""

    first_rows: np.ndarray
    row_codes: np.ndarray  # (rows,) indices into the distinct rows
    repeats: np.ndarray
    feature_codes: np.ndarray
    target_codes: np.ndarray

    @classmethod
    def from_codes(cls, feature_codes: np.ndarray, target_codes: np.ndarray) -> Self:
        keys = feature_codes.astype(np.int64) * len(feature_codes) + target_codes
        _, first_rows, row_codes, repeats = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        return cls(
            first_rows, row_codes, repeats, feature_codes[first_rows], target_codes[first_rows]
        )

    def count_occurrences(self) -> np.ndarray:
        """Return the number of rows that have each feature code."""
        return np.bincount(self.feature_codes, self.repeats)

    def count_targets(self) -> np.ndarray:
        """Return the number of distinct targets that occur with each feature code."""
        return np.bincount(self.feature_codes)


def group_duplicate_rows(train: Dataset) -> np.ndarray | None:
    """Return (rows,) codes that are equal for duplicate rows, or None if there are none."""
    row_count = len(train)
    feature_codes = encode_rows(train.values)
    distinct_count = feature_codes.max() + 1
    if distinct_count == row_count or distinct_count < _MIN_DISTINCT_ROWS:
        return None
    target_codes = np.zeros(row_count, int)
    if train.target is not None:
        target_codes = np.unique(train.target, return_inverse=True)[1]
    distinct = _DistinctRows.from_codes(feature_codes, target_codes)
    if row_count <= _MAX_MEAN_REPEATS * distinct_count:
        repeats = distinct.repeats[distinct.row_codes]
        expected_matches = _estimate_random_matches(train.values, target_codes, repeats)
        is_duplicate = (repeats > 1) & (expected_matches < 1)
        # A row with a duplicate's features and another target joins its group. Otherwise it would
        # be the duplicate's only neighbor at distance 0, and bias the score downward.
        is_grouped = np.isin(feature_codes, feature_codes[is_duplicate])
    elif _is_copied_table(train, distinct):
        is_grouped = np.ones(row_count, bool)
    else:
        return _group_whole_copies(train, distinct)
    is_grouped &= ~_find_modes(distinct)[feature_codes]
    if not is_grouped.any():
        return None
    return encode_keys(np.where(is_grouped, feature_codes, -1 - np.arange(row_count)).tolist())


def has_equal_duplicate_rates(train: Dataset, test: Dataset | None) -> bool:
    """Return whether test rows equal a training row about as often as training rows equal another.

    Folds that ignore duplicates then resemble the test set, and grouped folds do not.
    """
    if test is None or train.blocks or train.is_sparse:
        return False
    train_codes, test_codes = np.split(
        encode_rows(np.concatenate([train.values, test.values])), [len(train)]
    )
    is_test_duplicate = np.isin(test_codes, train_codes)
    if len(np.unique(test_codes[is_test_duplicate])) < _MIN_TEST_DUPLICATES:
        return False
    test_fraction = is_test_duplicate.mean()
    train_fraction = (np.bincount(train_codes)[train_codes] > 1).mean()
    low, high = train_fraction * np.array(_TEST_DUPLICATE_RATIO_RANGE)
    return bool(low <= test_fraction <= min(high, _MAX_TEST_DUPLICATE_FRACTION))


def encode_rows(values: Any) -> np.ndarray:
    """Number the distinct rows of a dense or CSR matrix, in order of first appearance."""
    if isinstance(values, np.ndarray):
        # Adding 0 turns -0.0 into 0.0.
        return encode_keys(map(xxhash.xxh3_128_digest, np.add(values, 0, order="C")))
    cells = np.column_stack([values.indices.astype(np.int32), values.data.view(np.int32)])
    spans = map(slice, values.indptr[:-1].tolist(), values.indptr[1:].tolist(), strict=True)
    return encode_keys(xxhash.xxh3_128_digest(cells[span].tobytes()) for span in spans)


def encode_keys(keys: Iterable[Hashable]) -> np.ndarray:
    """Number the distinct keys, in order of first appearance."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(key, len(codes)) for key in keys], np.int32)


def _group_whole_copies(train: Dataset, distinct: _DistinctRows) -> np.ndarray | None:
    """Group a table that looks discrete, if it is several complete copies of a smaller one.

    Every repeat count is then a multiple of their number, which a noisy target would not produce.
    """
    copy_count = np.gcd.reduce(distinct.repeats)
    if copy_count == 1 or distinct.count_targets().max() == 1:
        return None
    # Equal rows are interchangeable, so any `copy_count` of them are the copies of one original.
    copies = np.argsort(distinct.row_codes, kind="stable").reshape(-1, copy_count)
    original_groups = group_duplicate_rows(train.take(copies[:, 0]))
    if original_groups is None:
        original_groups = np.arange(len(copies))
    groups = np.empty(len(train), int)
    groups[copies] = original_groups[:, None]
    return encode_keys(groups.tolist())


def _find_modes(distinct: _DistinctRows) -> np.ndarray:
    """Return a mask, by feature code, of the very frequent rows whose target varies."""
    counts = distinct.count_occurrences()
    min_count = max(_MIN_MODE_FRACTION * counts.sum(), _MIN_MODE_RATIO * np.median(counts))
    return (counts > min_count) & (distinct.count_targets() > 1)


def _is_copied_table(train: Dataset, distinct: _DistinctRows) -> bool:
    """Return whether data that consists mostly of repeats was copied, rather than is discrete.

    Independent rows with equal features differ in their target, unless the features determine it.
    They then cover most combinations of the columns' values, and a copied table does not.
    """
    is_repeated = distinct.count_occurrences()[distinct.feature_codes] > 1
    # Where one label is dominant, most repeats have only that label in either case.
    is_minority = distinct.target_codes != np.bincount(distinct.target_codes).argmax()
    evidence = is_repeated & is_minority if (is_repeated & is_minority).any() else is_repeated
    target_counts = distinct.count_targets()
    has_single_target = target_counts[distinct.feature_codes[evidence]] == 1
    if has_single_target.mean() < _MIN_SINGLE_TARGET_FRACTION:
        is_target_continuous = 2 * (distinct.target_codes.max() + 1) > len(distinct.repeats)
        has_few_targets = target_counts.mean() <= _MAX_MEAN_REPEATS
        return bool(is_target_continuous and has_few_targets and np.median(distinct.repeats) > 1)

    values = train.values[distinct.first_rows]
    if values.shape[1] == 1 and not train.is_sparse:  # one column has no combinations to cover
        return bool(np.nansum(values % 1))
    probabilities = _estimate_row_probabilities(values, np.zeros(values.shape[0], int))
    match_probabilities = np.minimum(probabilities * values.shape[0], 1)
    return bool(match_probabilities[is_repeated].mean() < _MAX_MATCH_PROBABILITY)


def _estimate_random_matches(
    values: np.ndarray, target_codes: np.ndarray, repeats: np.ndarray
) -> np.ndarray:
    """Return the expected number of rows that equal each row, were the columns independent.

    `repeats` is the (rows,) number of equal rows, which includes the row itself.
    """
    probabilities = _estimate_row_probabilities(values, repeats)
    return probabilities * (np.bincount(target_codes)[target_codes] - repeats)


def _estimate_row_probabilities(values: Any, excluded_counts: np.ndarray) -> np.ndarray:
    """Return the product of the frequencies of each row's values.

    The (rows,) `excluded_counts` are subtracted from the counts of that row's non-zero values.
    """
    row_count, column_count = values.shape
    rows, columns = values.nonzero()
    value_codes = np.unique(values[rows, columns], return_inverse=True)[1]
    _, cell_codes, frequencies = np.unique(
        value_codes * column_count + columns, return_inverse=True, return_counts=True
    )
    zero_counts = row_count - np.bincount(columns, minlength=column_count)
    zero_log_probabilities = np.log(np.maximum(zero_counts, 1) / row_count)
    with np.errstate(divide="ignore"):
        log_probabilities = np.log((frequencies[cell_codes] - excluded_counts[rows]) / row_count)
    log_ratios = log_probabilities - zero_log_probabilities[columns]
    return np.exp(zero_log_probabilities.sum() + np.bincount(rows, log_ratios, row_count))
