"""The result of a splitter: queries, their folds, and the training rows of each fold."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from hpo.data.dataset import Arrays

NO_FOLD = -1


class Fold(NamedTuple):
    """A range of a split's queries, which one fitted model predicts."""

    train_rows: np.ndarray | None = None  # the training rows that they may use; None for all
    queries: slice = slice(None)  # their positions in the split


@dataclass(frozen=True)
class Split:
    """Training rows that serve as validation queries.

    A query never uses a row of its own group. In a split with folds, it is further limited to
    the rows in its fold's mask, which can be any set: the other folds, earlier rows, or the rows
    beyond a radius.
    """

    rows: np.ndarray  # (queries,) indices into the training set, in order of fold
    hidden: np.ndarray  # (queries, max hidden) held-out items, padded; no columns for tables
    query_folds: np.ndarray  # (queries,) each query's fold, or NO_FOLD in a split without folds
    train_masks: np.ndarray  # (folds, training rows) the rows that each fold's queries may use

    @classmethod
    def from_rows(cls, rows: np.ndarray, hidden: np.ndarray) -> Self:
        """Return a split without folds, in which a query may use all other groups."""
        return cls(rows, hidden, np.full(len(rows), NO_FOLD, np.int32), np.zeros((0, 0), bool))

    @classmethod
    def from_row_folds(cls, rows: np.ndarray, hidden: np.ndarray, row_folds: np.ndarray) -> Self:
        """Return a split in which a query may use every row outside its own fold.

        `row_folds` is (training rows,): each row's fold, or NO_FOLD for one that all may use.
        """
        folds = np.arange(row_folds.max(initial=NO_FOLD) + 1)
        return cls(rows, hidden, row_folds[rows], row_folds != folds[:, None])

    @classmethod
    def from_train_masks(
        cls, rows: np.ndarray, query_folds: np.ndarray, train_masks: np.ndarray
    ) -> Self:
        """Return a split of a table's `rows`, sorted by fold. Folds without queries are dropped."""
        order = np.argsort(query_folds, kind="stable")
        folds, codes = np.unique(query_folds[order], return_inverse=True)
        hidden = np.zeros((len(rows), 0), np.int16)
        return cls(rows[order], hidden, codes.astype(np.int32), train_masks[folds])

    @property
    def has_folds(self) -> bool:
        return len(self.train_masks) > 0

    def take(self, selection: slice | np.ndarray) -> Self:
        """Return the split of the selected queries."""
        return replace(
            self,
            rows=self.rows[selection],
            hidden=self.hidden[selection],
            query_folds=self.query_folds[selection],
        )

    def iter_folds(self, groups: np.ndarray, *, refit: bool) -> Iterator[Fold]:
        """Yield the folds in the order of the queries. `groups` is (training rows,).

        A split without folds yields a single fold of all rows or, for a model that must `refit`
        to leave a group out, one fold for each run of queries of the same group.
        """
        if not (self.has_folds or refit):
            yield Fold()
            return
        keys = self.query_folds if self.has_folds else groups[self.rows]
        starts = np.flatnonzero(np.diff(keys, prepend=NO_FOLD))
        for start, stop in zip(starts, [*starts[1:], len(keys)], strict=False):
            mask = self.train_masks[keys[start]] if self.has_folds else groups != keys[start]
            yield Fold(np.flatnonzero(mask).astype(np.int32), slice(start, stop))

    def count_available_rows(self, groups: np.ndarray) -> int:
        """Return the minimum, over the queries, of the number of rows that a query may use."""
        if self.has_folds:
            return int(self.train_masks.sum(axis=1)[self.query_folds].min())
        return len(groups) - int(np.bincount(groups)[groups[self.rows]].max())


class Splits(NamedTuple):
    """The queries that score the search, and those that are reserved to audit its result."""

    search: Split
    audit: Split
    audit_mask: np.ndarray  # (training rows,) every reserved row, whether it is a query or not

    @property
    def has_audit(self) -> bool:
        return len(self.audit.rows) > 0

    @property
    def evaluation_split(self) -> Split:
        """The queries that a chosen model is evaluated on: the audit's, if there is one."""
        return self.audit if self.has_audit else self.search

    def merge_splits(self) -> Split:
        """Return the folds of the search, followed by those of the audit. Both must have folds."""
        audit_folds = self.audit.query_folds + len(self.search.train_masks)
        return Split.from_train_masks(
            np.concatenate([self.search.rows, self.audit.rows]),
            np.concatenate([self.search.query_folds, audit_folds]),
            np.concatenate([self.search.train_masks, self.audit.train_masks]),
        )

    def to_arrays(self) -> Arrays:
        arrays = {"audited": self.audit_mask}
        for name, split in (("search", self.search), ("audit", self.audit)):
            arrays |= {f"{name}_{f.name}": getattr(split, f.name) for f in fields(Split)}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        search, audit = (
            Split(*(arrays[f"{name}_{field.name}"] for field in fields(Split)))
            for name in ("search", "audit")
        )
        return cls(search, audit, arrays["audited"])
