"""Assign the stack's folds, and sample the queries that the combiner is trained on."""

from typing import NamedTuple

import numpy as np

from hpo.data.dataset import PAD_INDEX
from hpo.errors import HpoError
from hpo.splitting.base import assign_folds
from hpo.splitting.split import NO_FOLD, Split, Splits
from hpo.tasks.recommendation import RecommendationTask

FOLD_COUNT = 3
_MAX_VALIDATION_QUERIES = 5000  # taken from the study's search split
# Limits on the number of newly sampled queries:
_MAX_SAMPLES_PER_ROW = 4
_MAX_SHORTLIST_CELLS = 720_000  # queries × shortlist size, which bounds the memory
_MAX_SEARCH_COST = 1.2e10  # queries × training rows × species per row, which bounds the time
_MIN_COST_LIMITED_QUERIES = 5000  # _MAX_SEARCH_COST never lowers the number below this


class OutOfFoldSet(NamedTuple):
    """Training checklists with hidden species: the study's own queries, then newly sampled ones."""

    split: Split  # without folds, so a query's neighbors exclude only its own group
    row_folds: np.ndarray  # (training rows,) the fold for fitted models; NO_FOLD for audit rows
    validation_count: int  # the number of leading queries that are the study's own

    @property
    def fold_count(self) -> int:
        return int(self.row_folds.max()) + 1

    @property
    def query_folds(self) -> np.ndarray:
        return self.row_folds[self.split.rows]

    def get_training_rows(self, fold: int) -> np.ndarray:
        """Return the training rows that the base estimators of `fold` are fitted to."""
        return np.flatnonzero((self.row_folds != fold) & (self.row_folds != NO_FOLD))

    def get_training_queries(self, fold: int) -> np.ndarray:
        """Return the indices of the queries that the combiner of `fold` is fitted to."""
        return np.flatnonzero(self.query_folds != fold)


def sample_out_of_fold_set(
    task: RecommendationTask, splits: Splits, shortlist_size: int, rng: np.random.Generator
) -> OutOfFoldSet:
    """Assign the rows outside the audit to folds, and sample queries from them."""
    is_eligible = task.splitter.find_eligible_rows() & ~splits.audit_mask
    row_folds = _assign_row_folds(task.groups, is_eligible, rng)
    row_folds = np.where(splits.audit_mask, NO_FOLD, row_folds)

    mean_row_size = np.count_nonzero(task.train.values, axis=1)[is_eligible].mean()
    cost_limit = _MAX_SEARCH_COST / (len(task.train) * mean_row_size)
    sample_count = int(
        min(
            max(cost_limit, _MIN_COST_LIMITED_QUERIES),
            _MAX_SHORTLIST_CELLS / shortlist_size,
            _MAX_SAMPLES_PER_ROW * is_eligible.sum(),
        )
    )
    search_order = rng.permutation(len(splits.search.rows))
    validation = splits.search.take(np.sort(search_order[:_MAX_VALIDATION_QUERIES]))
    sampled_rows = np.resize(rng.permutation(np.flatnonzero(is_eligible)), sample_count)
    sampled_hidden = task.splitter.sample_hidden_items(sampled_rows, rng)
    split = Split.from_rows(
        np.concatenate([validation.rows, sampled_rows]),
        _concatenate_padded([validation.hidden, sampled_hidden]),
    )
    return OutOfFoldSet(split, row_folds, len(validation.rows))


def _assign_row_folds(
    groups: np.ndarray, is_eligible: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's fold. Whole groups are assigned, by descending count of eligible rows."""
    group_sizes = np.bincount(groups, is_eligible)
    group_count = int(np.count_nonzero(group_sizes))
    if group_count < 2:
        raise HpoError(
            "A stack needs validation checklists from at least two rows or groups, and this study "
            f"has {group_count}. Add data, or lower hide, min_species or audit in a new study."
        )
    return assign_folds(-group_sizes, min(FOLD_COUNT, group_count), rng)[groups]


def _concatenate_padded(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate (queries, width) arrays of species, padded to one width with PAD_INDEX."""
    width = max(array.shape[1] for array in arrays)
    return np.concatenate(
        [
            np.pad(array, ((0, 0), (0, width - array.shape[1])), constant_values=PAD_INDEX)
            for array in arrays
        ]
    )
