"""The schemes for independent rows, which assign whole groups to the audit and folds at random."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from hpo.errors import HpoError
from hpo.splitting.base import MAX_AUDIT_QUERIES, Splitter, assign_folds
from hpo.splitting.split import NO_FOLD, Split, Splits

HOLDOUT_FRACTION = 0.2
# A group of duplicates distorts the audit if it exceeds this fraction of its stratum's part of the
# audit, and this multiple of the median group.
_MAX_AUDIT_GROUP_FRACTION = 0.1
_MAX_GROUP_SIZE_RATIO = 10


class ShuffledSplitter(Splitter):
    """Reserves a random sample of the groups for the audit. A subclass assigns the rest."""

    @abstractmethod
    def assign_search_folds(
        self, available: np.ndarray, quantiles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the search's queries, and each row's fold or NO_FOLD.

        All arrays are (training rows,). `available` marks the rows outside the audit, and
        `quantiles` gives each row's position in the shuffled order, from 0 to 1.
        """

    def make_splits(self) -> Splits:
        validation = self.validation
        if (group_count := len(np.unique(self.groups))) < 2:
            raise HpoError(
                "Validation needs at least two rows, of different groups, and the training data "
                f"has {len(self.train):,} rows in {group_count} group. Add more data, or check "
                "`group` under [data]."
            )
        rng = np.random.default_rng(validation.seed)
        quantiles = self._shuffle_groups(rng)
        audit_mask = quantiles < (validation.audit or 0)
        search_mask, search_folds = self.assign_search_folds(~audit_mask, quantiles, rng)
        eligible = self.find_eligible_rows()
        if not (search_mask & eligible).any():
            raise HpoError(self._explain_empty_search())

        # A table's preprocessing must be fitted without the audit, which is therefore one fold.
        audit_folds = np.where(audit_mask & (not self.hides_items), 0, NO_FOLD).astype(np.int32)
        search = self._sample_queries(search_mask & eligible, validation.queries, search_folds, rng)
        audit = self._sample_queries(audit_mask & eligible, MAX_AUDIT_QUERIES, audit_folds, rng)
        return Splits(search, audit, audit_mask)

    @cached_property
    def group_strata(self) -> np.ndarray | None:
        """Each group's class, which for a group of duplicate rows is that of its first row.

        It is None where blocks or the user's groups mix the classes.
        """
        if self.strata is None or self.train.groups is not None or self.validation.blocks:
            return None
        return self.strata[np.unique(self.groups, return_index=True)[1]]

    def _shuffle_groups(self, rng: np.random.Generator) -> np.ndarray:
        """Return each row's position from 0 to 1 in a random order of its stratum's groups."""
        sizes = np.bincount(self.groups)
        strata = self.group_strata
        if strata is None:
            strata = np.zeros(len(sizes), int)
            order = rng.permutation(len(sizes))
            if self.validation.blocks and self.validation.audit:
                # A block that is larger than the whole audit goes last, and so stays out of it.
                is_oversized = sizes > self.validation.audit * len(self.train)
                order = order[np.argsort(is_oversized[order], kind="stable")]
        else:
            order = np.lexsort((rng.random(len(sizes)), strata))
        if self.validation.audit and not self.validation.blocks:
            order = self._move_large_groups(order, sizes, strata, self.validation.audit)
        stratum_sizes = np.bincount(strata, sizes)
        stratum_starts = np.cumsum(stratum_sizes) - stratum_sizes
        midpoints = np.cumsum(sizes[order]) - sizes[order] / 2 - stratum_starts[strata[order]]
        quantiles = np.empty(len(sizes))
        quantiles[order] = midpoints / stratum_sizes[strata[order]]
        return quantiles[self.groups]

    def _move_large_groups(
        self, order: np.ndarray, sizes: np.ndarray, strata: np.ndarray, audit: float
    ) -> np.ndarray:
        """Return `order` with each stratum's large groups directly after its part of the audit.

        Such a group would dominate the audit or, by straddling its end, shrink it. It must not go
        last either, where the holdout is. `sizes` and `strata` are (groups,).
        """
        audit_sizes = audit * np.bincount(strata, sizes)
        max_fraction = _MAX_AUDIT_GROUP_FRACTION if self.train.groups is None else 1
        is_large = (sizes > max_fraction * audit_sizes[strata]) & (
            sizes > _MAX_GROUP_SIZE_RATIO * np.median(sizes)
        )
        order = order.copy()
        for stratum in np.unique(strata[is_large]):
            positions = np.flatnonzero(strata[order] == stratum)
            groups = order[positions]
            small, large = groups[~is_large[groups]], groups[is_large[groups]]
            # The search keeps at least half of the other rows.
            audit_size = min(audit_sizes[stratum], sizes[small].sum() / 2)
            audit_end = np.searchsorted(np.cumsum(sizes[small]) - sizes[small] / 2, audit_size)
            order[positions] = np.insert(small, audit_end, large)
        return order

    def _sample_queries(
        self, mask: np.ndarray, limit: int | None, row_folds: np.ndarray, rng: np.random.Generator
    ) -> Split:
        rows = np.sort(rng.permutation(np.flatnonzero(mask))[:limit])
        rows = rows[np.argsort(row_folds[rows], kind="stable")]
        return Split.from_row_folds(rows, self.sample_hidden_items(rows, rng), row_folds)

    def _explain_empty_search(self) -> str:
        if not self.hides_items:
            return (
                f"audit = {self.validation.audit} leaves no rows for the search. "
                "Lower audit in [validation]."
            )
        kind = self.train.kind
        return (
            f"None of the {kind.row_noun} left for validation has {self.validation.min_species} "
            f"{kind.column_noun}. Lower hide, min_{kind.column_noun} or audit in [validation]."
        )


class LeaveOneOutSplitter(ShuffledSplitter):
    """Each query may use all rows outside its own group."""

    name = "leave-one-out"
    default_query_limit = 5000

    def assign_search_folds(
        self, available: np.ndarray, quantiles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return available, np.full(len(available), NO_FOLD, np.int32)


class HoldoutSplitter(ShuffledSplitter):
    """A fifth of the rows are queries, which may use all other rows."""

    name = "holdout"

    def assign_search_folds(
        self, available: np.ndarray, quantiles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        query_mask = available & (quantiles >= min(1 - HOLDOUT_FRACTION, quantiles.max()))
        return query_mask, np.where(query_mask, 0, NO_FOLD).astype(np.int32)


class KFoldSplitter(ShuffledSplitter):
    """Groups are assigned to the folds class by class, or else in order of decreasing size."""

    name = "kfold"

    def describe_scheme(self) -> str:
        return f"{self.validation.folds}-fold"

    def assign_search_folds(
        self, available: np.ndarray, quantiles: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        fold_count = self.validation.folds
        codes, row_groups, sizes = np.unique(
            self.groups[available], return_inverse=True, return_counts=True
        )
        if len(codes) < fold_count:
            raise HpoError(
                f"{fold_count} folds need as many rows or groups, and there are {len(codes)}. "
                'Lower folds in [validation], or use scheme = "leave-one-out".'
            )
        priority = -sizes if self.group_strata is None else self.group_strata[codes]
        row_folds = np.full(len(available), NO_FOLD, np.int32)
        row_folds[available] = assign_folds(priority, fold_count, rng)[row_groups]
        return available, row_folds
