"""The user's own splits: a column of folds, or the folds of a scikit-learn splitter."""

from itertools import islice
from typing import Any

import numpy as np
import xxhash

from hpo.config.study import Validation
from hpo.data.train_test import TrainTestData
from hpo.errors import HpoError
from hpo.splitting.base import Splitter
from hpo.splitting.split import NO_FOLD, Split, Splits

MAX_FOLDS = 1000
MAX_MASK_CELLS = 200_000_000  # folds × rows


class PredefinedSplitter(Splitter):
    """Takes the folds from the training set's fold column. They cover every row, so no audit."""

    name = "predefined"
    is_exchangeable = False

    @classmethod
    def resolve_settings(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        if data.train.folds is None and given.cv is None:
            raise HpoError(
                '[validation] scheme = "predefined" needs the folds. Name their column with `fold` '
                "under [data] (--fold), or choose another scheme."
            )
        if given.audit:
            raise HpoError(
                f"[validation] audit = {given.audit} would remove rows from the folds that "
                f"`{'cv' if given.cv else 'fold'}` gives. Remove audit."
            )
        return {"audit": 0.0}

    def make_splits(self) -> Splits:
        row_folds = self.train.folds
        if row_folds is None:
            raise HpoError(
                "The folds of `cv` exist only for the rows of the study that was created with it. "
                "Give the splitter to `create_study`, or a column as `fold`."
            )
        folds = np.unique(row_folds[row_folds != NO_FOLD])
        if not len(folds) or (row_folds == folds[0]).all():
            raise HpoError(
                "The column that `fold` names has fewer than two distinct values. Give at least "
                "two folds, or one fold and -1 for the rows that only train."
            )
        _check_fold_count(len(folds), len(row_folds), "fold")
        rows = np.flatnonzero(row_folds != NO_FOLD)
        train_masks = row_folds != folds[:, None]
        split = Split.from_train_masks(rows, np.searchsorted(folds, row_folds[rows]), train_masks)
        return make_unaudited_splits(split, self.validation)

    def describe_scheme(self) -> str:
        return "predefined folds"

    def describe_estimate(self, splits: Splits) -> str:
        key = "`cv` in `validation`" if self.validation.cv else "`fold` under [data]"
        return f"The estimate stands for the folds that you gave; {key} changes that."


def make_unaudited_splits(search: Split, validation: Validation) -> Splits:
    """Return `search` without an audit, with at most `validation.queries` of its queries."""
    order = np.random.default_rng(validation.seed).permutation(len(search.rows))
    search = search.take(np.sort(order[: validation.queries]))
    row_count = search.train_masks.shape[1]
    audit = Split.from_train_masks(search.rows[:0], search.rows[:0], search.train_masks[:0])
    return Splits(search, audit, np.zeros(row_count, bool))


def run_cross_validator(cv: Any, X: Any, target: np.ndarray, groups: np.ndarray | None) -> Split:
    """Return the folds of `cv`: a scikit-learn splitter, a number, or (train, test) index pairs."""
    from sklearn.model_selection import check_cv

    masks: list[np.ndarray] = []
    query_rows = []
    try:
        splitter = check_cv(cv, target, classifier=target.dtype.kind != "f")
        pairs = splitter.split(X, target, groups)
        for train_rows, test_rows in islice(pairs, MAX_FOLDS + 1):
            _check_fold_count(len(masks) + 1, len(target), "cv")
            masks.append(np.zeros(len(target), bool))
            masks[-1][train_rows] = True
            query_rows.append(np.arange(len(target))[test_rows])
    except HpoError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise HpoError(
            f"`cv` cannot split the {len(target):,} rows that have a target: {error}"
        ) from error
    for fold, (mask, rows) in enumerate(zip(masks, query_rows, strict=True)):
        if not (mask.any() and len(rows)) or mask[rows].any():
            raise HpoError(
                f"Fold {fold} of `cv` has no training row, no test row, or a row that is both. "
                "Give folds of two disjoint sets of rows."
            )
    if not masks:
        raise HpoError("`cv` yields no fold. Give a splitter, or a list of (train, test) indices.")
    query_folds = np.repeat(np.arange(len(masks)), list(map(len, query_rows)))
    return Split.from_train_masks(np.concatenate(query_rows), query_folds, np.array(masks))


def compute_split_digest(split: Split) -> str:
    """Return a checksum of the folds, which stands for the splitter in a study's settings."""
    arrays = (split.rows.astype("<i8"), split.query_folds.astype("<i4"), split.train_masks)
    return xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in arrays))


def _check_fold_count(fold_count: int, row_count: int, key: str) -> None:
    limit = min(MAX_FOLDS, MAX_MASK_CELLS // row_count)
    if fold_count > limit:
        raise HpoError(
            f"`{key}` gives more than {limit:,} folds. Give fewer, or use `group` with "
            'scheme = "leave-one-out".'
        )
