"""The interface of a column type, and of the columns that it reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from hpo.config.base import FrozenModel
from hpo.data.parsing.rules import NumberScale, ParsingRules

ValueType = Literal["number", "date", "text", "vector"]


class Column(ABC):
    """One column of a file or a DataFrame."""

    name: str
    is_typed: bool  # True for a DataFrame, whose training values are taken exactly as they are
    is_categorical = False  # True if its dtype declares it a category

    @abstractmethod
    def get_value_type(self) -> ValueType:
        """Return the type of a training column's cells, from their text or their dtype."""

    @abstractmethod
    def locate_row(self, row: int) -> str:
        """Describe the position of a cell for an error message."""

    @abstractmethod
    def to_numbers(self, scale: NumberScale | None = None) -> NDArray[np.floating]:
        """Return (rows,) numbers, with NaN for a missing value. Raise if a cell is no number."""

    @abstractmethod
    def to_dictionary(self) -> tuple[NDArray[np.integer], Sequence[str | None]]:
        """Return (rows,) indices into the distinct texts, and those texts. None is a null."""

    @abstractmethod
    def to_vectors(self) -> tuple[NDArray[np.integer], NDArray[np.floating]]:
        """Return each cell's length, 0 for a null, and all their numbers. Raise for a non-list."""

    def to_days(self) -> NDArray[np.floating] | None:
        """Return (rows,) days since 1970-01-01, or None if the cells must be parsed as text."""
        return None


class ColumnType(FrozenModel):
    """A feature's type and fitted state. Its fields are stored in the schema.

    To add a type, subclass this with a new `type`, and list the class in `registry.COLUMN_TYPES`.
    """

    type: str
    name: str
    is_wide: ClassVar[bool] = False  # if so, `encode` returns a block of `data/blocks.py`

    @classmethod
    @abstractmethod
    def accepts(cls, column: Column) -> bool:
        """Return whether a training column has this type."""

    @classmethod
    @abstractmethod
    def fit(cls, column: Column, rules: ParsingRules) -> Self:
        """Learn from a training column whatever `encode` needs."""

    @abstractmethod
    def encode(self, column: Column, rules: ParsingRules) -> NDArray[np.floating]:
        """Return (rows,) or (rows, outputs) values, with NaN for a missing value.

        A row's values, or its error, must depend only on its own cell.
        """

    def get_output_names(self) -> tuple[str, ...]:
        """Return the name of each column of `encode`'s result. A block has no columns."""
        return () if self.is_wide else (self.name,)
