"""Find the column in which a table's rows are ordered in time, if there is one."""

import numpy as np

from hpo.data.dataset import Dataset
from hpo.data.time_columns import is_birth_name, is_generic_time_name, is_time_name

MIN_ROWS = 30
MIN_DISTINCT_TIMES = 3
FOLLOWING_FRACTION = 0.9  # of the test rows, which must follow the same fraction of training rows
ORDERED_FRACTION = 0.9  # of the steps between adjacent rows, which must have one direction
MIN_CORRELATION = 0.1
MIN_STANDARD_ERRORS = 4
MAX_LABELS = 5  # the most frequent, whose indicators stand for the target
MAX_REGRESSORS = 100
TREND_DEGREE = 5


def find_time_column(
    train: Dataset, test: Dataset | None, *, is_required: bool = False
) -> str | None:
    """Return the column in which `test` follows `train`, or else None.

    Without `test`, return the one in which the target is serially correlated. With `is_required`,
    fall back to the most likely candidate.
    """
    if len(train) < MIN_ROWS and not is_required:
        return None
    candidates = _list_candidates(train)
    for column in candidates:
        name = train.columns[column]
        is_time = name in train.dates or is_time_name(name)
        if test is None:
            is_selected = is_time and _is_serially_correlated(train, column)
        else:
            # A mere row number also increases from the training rows to the test rows.
            is_selected = _is_following(train.values[:, column], test.values[:, column]) and (
                is_time or _is_serially_correlated(train, column)
            )
        if is_selected:
            return name
    return train.columns[candidates[0]] if is_required and candidates else None


def _list_candidates(train: Dataset) -> list[int]:
    """Return the date columns, then numbers that are named as times or that increase."""
    priorities = {}
    for column, name in enumerate(train.columns):
        times = train.values[:, column]
        is_date = name in train.dates
        if name in train.levels or is_birth_name(name):
            continue
        if not (is_date or is_time_name(name) or (times[1:] >= times[:-1]).all()):
            continue
        is_known = ~np.isnan(times)
        distinct_count = len(np.unique(times[is_known]))
        if distinct_count >= MIN_DISTINCT_TIMES and is_known.mean() > 0.5:
            is_ordered = _is_ordered(times[is_known])
            priorities[column] = (is_date, is_time_name(name), is_ordered, distinct_count)
    return sorted(priorities, key=priorities.__getitem__, reverse=True)


def _is_ordered(times: np.ndarray) -> bool:
    """Return whether the file lists `times` in order, in one run or in several long ones."""
    steps = np.diff(times)
    steps = steps[steps != 0]
    return bool(max((steps > 0).mean(), (steps < 0).mean()) >= ORDERED_FRACTION)


def _is_following(train_times: np.ndarray, test_times: np.ndarray) -> bool:
    test_times = test_times[~np.isnan(test_times)]
    if not len(test_times) or test_times.max() <= np.nanmax(train_times):
        return False
    cutoff = np.nanquantile(train_times, FOLLOWING_FRACTION)
    is_majority_earlier = (train_times < cutoff).mean() >= 0.5
    return bool(is_majority_earlier and (test_times >= cutoff).mean() >= FOLLOWING_FRACTION)


def _is_serially_correlated(train: Dataset, column: int) -> bool:
    """Return whether rows that are adjacent in `column` have similar targets or residuals."""
    name = train.columns[column]
    train = train.take(~np.isnan(train.values[:, column]))
    times = train.values[:, column]
    is_ordered = _is_ordered(times)
    if not (is_ordered or name in train.dates or is_generic_time_name(name)):
        return False
    outputs = _encode_target(np.asarray(train.target))
    features = np.delete(train.values, column, axis=1)[:, :MAX_REGRESSORS]
    basis = np.column_stack([np.ones(len(times)), *map(_compute_ranks, features.T)])
    if not (is_ordered or (name in train.dates and is_generic_time_name(name))):
        # A smooth effect of a date such as a hire date is an effect of age, and no dependence.
        trend = np.polynomial.legendre.legvander(2 * _compute_ranks(times) - 1, TREND_DEGREE)
        outputs = _remove_linear_fit(outputs, trend)
        basis = np.hstack([basis, trend])
    residuals = _remove_linear_fit(outputs, basis)
    # Ties are shuffled, since a file may list the rows of one time by their target.
    order = np.lexsort((np.random.default_rng(0).random(len(times)), times))
    pairs = [(order[:-1], order[1:])]
    later_rows = np.flatnonzero(np.diff(times) > 0) + 1
    if len(later_rows) >= ORDERED_FRACTION * len(times):  # several series, one after another
        pairs.append((later_rows - 1, later_rows))
    threshold = max(MIN_CORRELATION, min(MIN_STANDARD_ERRORS / np.sqrt(len(times)), 0.6))
    return any(
        (series[first] * series[second]).mean() > threshold * series.var() + 1e-12
        for series in (*outputs.T, *residuals.T)
        for first, second in pairs
    )


def _encode_target(target: np.ndarray) -> np.ndarray:
    """Return (rows, outputs) centered ranks or label indicators."""
    if target.dtype.kind == "f":
        outputs = _compute_ranks(target)[:, None]
    else:
        labels, counts = np.unique(target, return_counts=True)
        outputs = target[:, None] == labels[np.argsort(-counts, kind="stable")[:MAX_LABELS]]
    return outputs - outputs.mean(axis=0)


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    """Return each value's fraction of smaller values. A missing value is the largest."""
    return np.searchsorted(np.sort(values), values) / len(values)


def _remove_linear_fit(outputs: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the residuals of `outputs` from a least-squares fit on the (rows, terms) `basis`."""
    return outputs - basis @ np.linalg.lstsq(basis, outputs)[0]
