"""A column of a table file, as the input of a column type."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import format_setting_hint
from hpo.data.column_types.base import Column, ValueType
from hpo.data.frame import Frame
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.parsing.rules import NumberScale
from hpo.data.schema_inference.features import infer_value_type
from hpo.errors import HpoError
from hpo.io.vectors import flatten_vectors, is_vector


class FileColumn(Column):
    """The column `index` of `frame`."""

    is_typed = False

    def __init__(self, frame: Frame, index: int) -> None:
        self.name = frame.header[index]
        self._frame = frame
        self._index = index

    @cached_property
    def _value_type(self) -> ValueType:
        if is_vector(self._frame.columns[self._index]):
            return "vector"
        return infer_value_type(self._frame, self._frame.parse_numbers(self._index))

    @cached_property
    def _dictionary(self) -> DictionaryColumn:
        return self._frame.encode_column(self._index)

    def get_value_type(self) -> ValueType:
        return self._value_type

    def locate_row(self, row: int) -> str:
        return self._frame.locate_cell(row, self._index)

    def to_numbers(self, scale: NumberScale | None = None) -> NDArray[np.floating]:
        parsed = self._frame.parse_numbers(self._index)
        self._frame.require_complete([self._index])
        self._frame.resolve_numbers([parsed], scale=scale)
        if (is_infinite := np.isinf(parsed.values)).any():
            verb = "create the study with" if self._frame.is_query else "set"
            hint = format_setting_hint("missing", ["inf", "-inf"])
            raise HpoError(
                f"{self.locate_row(int(is_infinite.argmax()))}: the value is infinite. Correct it, "
                f"or if it marks a missing value, {verb} {hint}."
            )
        return parsed.values

    def to_vectors(self) -> tuple[NDArray[np.integer], NDArray[np.floating]]:
        cells = self._frame.columns[self._index]
        if not is_vector(cells):
            raise HpoError(
                f"{self.locate_row(0)}: the cell is not a list of numbers, as in the training "
                "data. Give a Parquet file with a list column, or a .npy file."
            )
        return flatten_vectors(cells)

    def to_dictionary(self) -> tuple[NDArray[np.integer], Sequence[str | None]]:
        return self._dictionary
