"""The typed arrays that every file and DataFrame is converted to."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hpo.data.blocks import Block, WideRows, concatenate_blocks
from hpo.data.events import Events

UNSEEN = -1  # the code of a category level that is not in the training set
PAD_INDEX = -1  # pads a list of item indices that is shorter than its array row

Arrays = dict[str, np.ndarray]


class DataKind(StrEnum):
    """What the rows and columns of a dataset represent."""

    CHECKLISTS = "checklists"
    INTERACTIONS = "interactions"
    TABLE = "table"

    @property
    def row_noun(self) -> str:
        """The plural noun that messages use for the rows."""
        return _NOUNS[self][0]

    @property
    def column_noun(self) -> str:
        """The plural noun that messages use for the columns."""
        return _NOUNS[self][1]


_NOUNS = {
    DataKind.CHECKLISTS: ("checklists", "species"),
    DataKind.INTERACTIONS: ("users", "items"),
    DataKind.TABLE: ("rows", "features"),
}


class Context(NamedTuple):
    """The location, date and observer of each row. A missing value is NaN or an empty string."""

    latitude: NDArray[np.float64]  # (rows,) degrees
    longitude: NDArray[np.float64]  # (rows,) degrees
    day: NDArray[np.float64]  # (rows,) days since 1970-01-01
    observer: NDArray[np.str_]  # (rows,)

    @classmethod
    def make_missing(cls, row_count: int) -> Context:
        """Return a context of `row_count` rows in which every value is missing."""
        latitude, longitude, day = np.full((3, row_count), np.nan)
        return cls(latitude, longitude, day, np.zeros(row_count, "U1"))

    @classmethod
    def concatenate(cls, *parts: Context) -> Context:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, selection: slice | np.ndarray) -> Context:
        """Return the rows in `selection`: a slice, an index array or a boolean mask."""
        return Context._make(array[selection] for array in self)

    def get_known_mask(self) -> NDArray[np.bool_]:
        """Return a (rows, 3) mask of the rows that have a location, a date and an observer."""
        return np.column_stack([~np.isnan(self.latitude), ~np.isnan(self.day), self.observer != ""])

    def compare_rows(self, other: Context) -> NDArray[np.bool_]:
        """Return a (rows,) mask of the rows that equal those of `other`. NaN equals NaN."""
        equal_fields = [
            (left == right) | ((left != left) & (right != right))
            for left, right in zip(self, other, strict=True)
        ]
        return np.all(equal_fields, axis=0)

    def mask(self, missing_mask: NDArray[np.bool_]) -> Context:
        """Set the values in `missing_mask`, of shape (rows, 3) or (rows, 1), to missing."""
        return self._replace_values(Context.make_missing(1), missing_mask)

    def fill_missing(self, other: Context | None) -> Context:
        """Replace each missing value with the corresponding value of `other`."""
        return self._replace_values(other, ~self.get_known_mask()) if other else self

    def _replace_values(self, other: Context, replace_mask: NDArray[np.bool_]) -> Context:
        # The first mask column, the location, applies to both latitude and longitude.
        field_masks = np.broadcast_to(replace_mask, (len(self.day), 3)).T[[0, 0, 1, 2]]
        return Context._make(map(np.where, field_masks, other, self, strict=True))


@dataclass(frozen=True)
class Dataset:
    """A matrix of users by items, or of table rows by features.

    Counts are float32, in a C-ordered array or a SciPy `csr_array` with sorted indices. Features
    are float64, with NaN for a missing value. A category column holds indices into its `levels`,
    and a date column holds days since 1970-01-01. Queries have the training set's levels.
    A table's texts and vectors are in `blocks`, and not among its `columns`.
    """

    ids: NDArray[np.str_]  # (rows,)
    columns: tuple[str, ...]  # item or feature names, as spelled in the training data
    values: NDArray[np.floating]  # (rows, columns)
    target: NDArray[np.generic] | None = None  # (rows,) float64 values, or labels as str
    groups: NDArray[np.int32] | None = None  # (rows,) codes from 0, in order of first appearance
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by category column name
    dates: tuple[str, ...] = ()  # the names of the date columns
    context: Context | None = None
    label_kind: str | None = None  # `dtype.kind` of labels that were passed in Python
    kind: DataKind = DataKind.CHECKLISTS
    folds: NDArray[np.int32] | None = None  # (rows,) predefined folds; -1 for a row in none
    events: Events | None = None  # the records that sum to `values`, if they have times
    blocks: dict[str, Block] = field(default_factory=dict)  # by the name of the wide feature

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return (*self.columns, *self.blocks)

    @property
    def features(self) -> Any:
        """What a model reads of each row: `values`, or `WideRows` if there are blocks."""
        return WideRows(self.values, self.blocks) if self.blocks else self.values

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate query chunks, which have the same columns and no target or groups."""
        if len(parts) == 1:
            return parts[0]
        vstack = import_module("scipy.sparse" if parts[0].is_sparse else "numpy").vstack
        context = None
        if any(part.context for part in parts):
            contexts = [part.context or Context.make_missing(len(part)) for part in parts]
            context = Context.concatenate(*contexts)
        events = [part.events for part in parts if part.events]
        return replace(
            parts[0],
            ids=np.concatenate([part.ids for part in parts]),
            values=vstack([part.values for part in parts]),
            blocks={
                name: concatenate_blocks([part.blocks[name] for part in parts])
                for name in parts[0].blocks
            },
            context=context,
            events=Events.concatenate(events) if events else None,
        )

    def take(self, selection: slice | np.ndarray) -> Self:
        """Return the rows in `selection`: a slice, an index array or a boolean mask."""
        return replace(
            self,
            ids=self.ids[selection],
            values=self.values[selection],
            blocks={name: block[selection] for name, block in self.blocks.items()},
            target=None if self.target is None else self.target[selection],
            groups=None if self.groups is None else self.groups[selection],
            folds=None if self.folds is None else self.folds[selection],
            context=None if self.context is None else self.context.take(selection),
            events=None if self.events is None else self.events.take(selection),
        )


@dataclass(frozen=True)
class SubmissionTemplate:
    """The ids, line order and header that submission_ids.csv or sample_submission.csv require."""

    header: tuple[str, ...]
    ids: NDArray[np.bytes_]  # (lines,) UTF-8
    cells: NDArray[np.int64]  # (lines,) each line's index into the flattened predictions
    labels: tuple[str, ...] = ()  # the label of each probability column, if there are any

    def drop_rows(self) -> SubmissionTemplate:
        """Return only the header and labels, for queries other than the template's test set."""
        return replace(self, ids=self.ids[:0], cells=self.cells[:0])
