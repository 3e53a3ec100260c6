"""A table of context that is looked up by checklist id."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import DataSettings, DateOrder
from hpo.data.context.columns import ContextParser, find_context_columns
from hpo.data.data_file import open_file
from hpo.data.dataset import Arrays, Context
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.names import format_names
from hpo.errors import HpoError


@dataclass(frozen=True)
class ContextTable:
    """Context by checklist id. It may have extra checklists, and may lack some.

    Attributes:
        name: What messages call the table.
        id_columns: The (rows,) columns that may hold the ids. `lookup` uses the first.
        context: The context of each row.
    """

    name: str
    id_columns: tuple[NDArray[np.str_], ...]
    context: Context

    @classmethod
    def from_frame(
        cls, frame: Frame, date_order: DateOrder | None = None, *, prefer_first_column: bool = False
    ) -> Self:
        """Parse `frame`. With `prefer_first_column`, its first column is a DataFrame's index."""
        columns = find_context_columns(frame)
        other_columns = [j for j in range(len(frame.header)) if j not in columns.values()]
        if not (columns and other_columns):
            raise HpoError(
                f"{frame.name} has the columns {format_names(frame.header, 12)}. Context needs "
                "checklist, and any of latitude and longitude, date and observer."
            )
        named_columns = vocabulary.find_columns(frame.header, vocabulary.CHECKLIST_NAMES)
        # R and pandas write row numbers before the ids, so either of two columns may hold them.
        candidates = named_columns[:1] or other_columns[:2]
        frame.require_complete(candidates)
        id_columns = [frame.get_labels(column) for column in candidates]
        context = ContextParser(frame, columns, date_order).parse()
        is_ambiguous = len(id_columns) == 2 and not prefer_first_column
        if is_ambiguous and _has_ids_in_second_column(id_columns, context):
            id_columns.reverse()
        return cls(frame.name, tuple(id_columns), context)

    @classmethod
    def from_file(cls, path: Path, settings: DataSettings | None = None) -> Self:
        """Read a context file. `settings` supplies the date order and the missing codes."""
        if settings is None:
            return cls.from_frame(open_file(path).read_frame())
        file_settings = settings.model_copy(update={"header": True, "decimal": None})
        return cls.from_frame(open_file(path, file_settings).read_frame(), settings.dates)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        context = Context._make(arrays[field] for field in Context._fields)
        return cls("The stored context file", (arrays["ids"],), context)

    def to_arrays(self) -> Arrays:
        return {"ids": self.ids, **self.context._asdict()}

    @property
    def ids(self) -> NDArray[np.str_]:
        return self.id_columns[0]

    def select_id_column(self, reference_ids: np.ndarray) -> Self:
        """Return the table keyed by the first column that has the most of `reference_ids`."""
        ids = max(self.id_columns, key=lambda column: np.isin(reference_ids, column).sum())
        return replace(self, id_columns=(ids,))

    def drop_ids(self, ids: np.ndarray) -> Self:
        """Return the table without the rows of `ids`."""
        row_mask = ~np.isin(self.ids, ids)
        return replace(self, id_columns=(self.ids[row_mask],), context=self.context.take(row_mask))

    def lookup(self, ids: np.ndarray, *, required: bool = False) -> Context:
        """Return the context of each of `ids`, which is missing for those that the table lacks.

        With `required`, raise if all of it is missing.
        """
        is_conflicting = _find_conflicting_rows(self.ids, self.context) & np.isin(self.ids, ids)
        if is_conflicting.any():
            names = format_names(np.unique(self.ids[is_conflicting]).tolist(), 3)
            raise HpoError(f"{self.name} has rows that differ for {names}. Keep one for each.")
        context = lookup_context(self.ids, self.context, ids)
        if required and not context.get_known_mask().any():
            raise self.make_no_context_error(ids)
        return context

    def make_no_context_error(self, ids: np.ndarray) -> HpoError:
        return HpoError(
            f"{self.name} has no context for the checklists {format_names(ids.tolist(), 3)}. "
            f"It names {format_names(self.ids.tolist(), 3)}. Use the same names in both."
        )


def lookup_context(ids: np.ndarray, context: Context, requested_ids: np.ndarray) -> Context:
    """Return the row of `context` for each of `requested_ids`, or a missing row if not in `ids`."""
    row_by_id = {row_id: row for row, row_id in enumerate(ids.tolist())}
    rows = np.array([row_by_id.get(row_id, -1) for row_id in requested_ids.tolist()], np.intp)
    return Context.concatenate(context, Context.make_missing(1)).take(rows)


def _find_conflicting_rows(ids: np.ndarray, context: Context) -> NDArray[np.bool_]:
    """Return a (rows,) mask of the rows that differ from the first row with the same id."""
    _, first_rows, codes = np.unique(ids, return_index=True, return_inverse=True)
    return ~context.compare_rows(context.take(first_rows[codes]))


def _has_ids_in_second_column(id_columns: list[NDArray[np.str_]], context: Context) -> bool:
    """Decide between two unnamed id columns from the table alone, not from the ids requested."""
    first, second = id_columns
    if any(not cell or re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in second.tolist()):
        return False
    if _find_conflicting_rows(second, context).any():
        return False
    is_row_number = np.char.isdecimal(first).all() and first[0] in ("0", "1")
    return bool(is_row_number or len(np.unique(second)) > len(np.unique(first)))
