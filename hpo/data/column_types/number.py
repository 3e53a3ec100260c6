"""Numeric features, including booleans and durations."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from hpo.data.column_types.base import Column, ColumnType
from hpo.data.parsing.rules import NumberScale, ParsingRules


class NumberColumn(ColumnType):
    """The fields are the `NumberScale` of the training values."""

    type: Literal["number"] = "number"
    max_magnitude: float = 0.0
    is_integer: bool = False

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.get_value_type() == "number"

    @classmethod
    def fit(cls, column: Column, rules: ParsingRules) -> Self:
        return cls.from_values(column.name, column.to_numbers())

    @classmethod
    def from_values(cls, name: str, values: NDArray[np.floating]) -> Self:
        values = np.ascontiguousarray(values)
        is_finite = np.isfinite(values)
        values = values if is_finite.all() else values[is_finite]
        max_magnitude = max(values.max(initial=0), -values.min(initial=0))
        # The first values rule out most columns.
        is_integer = all((np.rint(sample) == sample).all() for sample in (values[:100], values))
        return cls(name=name, max_magnitude=float(max_magnitude), is_integer=is_integer)

    def encode(self, column: Column, rules: ParsingRules) -> NDArray[np.floating]:
        return column.to_numbers(NumberScale(self.max_magnitude, self.is_integer))
