"""A column of a DataFrame, as the input of a column type."""

from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hpo.data.column_types.base import Column, ColumnType, ValueType
from hpo.data.column_types.number import NumberColumn
from hpo.data.column_types.table import make_table
from hpo.data.dataset import Dataset
from hpo.data.parsing.dates import convert_to_days
from hpo.data.parsing.rules import NumberScale, ParsingRules
from hpo.data.schema import Schema
from hpo.errors import HpoError

_NUMERIC_KINDS = "biuf"
_INFERRED_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")
_INFERRED_DATES = ("datetime64", "datetime", "date", "period")
_MAX_SMALL_FRAME_CELLS = 2000


class FrameReader:
    """Reads the columns of one DataFrame, by `schema` or, without one, as training data.

    pandas takes longer to return one column than a model takes to predict one row. So numeric
    columns are converted together, as are all cells of a small frame.
    """

    def __init__(self, frame: pd.DataFrame, name: str, schema: Schema | None = None) -> None:
        self.frame = frame
        self.name = name
        self.schema = schema
        self.rules = schema.parsing_rules if schema else ParsingRules()
        self.dtypes = frame.dtypes.tolist()

    @cached_property
    def small_frame_cells(self) -> list[list[Any]] | None:
        """The cells as Python objects, by column, or None if the frame is large."""
        if self.frame.size > _MAX_SMALL_FRAME_CELLS:
            return None
        return self.frame.to_numpy(object).T.tolist()

    def read_table(
        self, ids: NDArray[np.str_], features: Sequence[ColumnType], indices: Sequence[int]
    ) -> Dataset:
        """Return a table of new arrays of `features`, which are the columns `indices`."""
        scalar_indices: list[int] = []
        encoded, wide_blocks = {}, {}
        for feature, index in zip(features, indices, strict=True):
            if type(feature) is not NumberColumn or self.dtypes[index].kind not in _NUMERIC_KINDS:
                values = feature.encode(FrameColumn(self, index, feature.name), self.rules)
                if feature.is_wide:
                    wide_blocks[feature.name] = values
                    continue
                encoded[len(scalar_indices)] = values
            scalar_indices.append(index)
        matrix = self._assemble_matrix(scalar_indices, encoded, np.float64)
        return make_table(ids, features, matrix, wide_blocks)

    def encode_counts(self, items: Sequence[str], indices: Sequence[int]) -> np.ndarray:
        """Return a new C-ordered float32 matrix of `items`, which are the columns `indices`."""
        blocks = {
            position: FrameColumn(self, index, items[position]).to_numbers(counts=True)
            for position, index in enumerate(indices)
            if self.dtypes[index].kind not in _NUMERIC_KINDS
        }
        with np.errstate(over="ignore"):
            return self._assemble_matrix(indices, blocks, np.float32)

    def _assemble_matrix(
        self, indices: Sequence[int], blocks: dict[int, np.ndarray], dtype: type
    ) -> np.ndarray:
        """`blocks` has the encoded columns by position in `indices`. The others are numeric."""
        numeric_indices = [index for j, index in enumerate(indices) if j not in blocks]
        numbers: np.ndarray = np.array(self._take_numbers(numeric_indices, dtype), dtype, order="C")
        self.rules.mask_missing_codes(numbers)
        if not blocks:
            return numbers
        numeric_columns = iter(numbers.T)
        columns = [blocks[j] if j in blocks else next(numeric_columns) for j in range(len(indices))]
        return np.ascontiguousarray(np.column_stack(columns), dtype)

    def _take_numbers(self, indices: list[int], dtype: type) -> np.ndarray:
        if not indices:
            return np.empty((len(self.frame), 0), dtype)
        is_whole_frame = indices == list(range(len(self.dtypes)))
        frame = self.frame if is_whole_frame else self.frame.take(indices, axis=1)
        return frame.to_numpy(dtype, na_value=np.nan)


class FrameColumn(Column):
    """The column `index` of `reader.frame`. Its text cells are parsed like those of a file."""

    is_typed = True

    def __init__(self, reader: FrameReader, index: int, name: str) -> None:
        self.name = name
        self._reader = reader
        self._index = index
        self._dtype = reader.dtypes[index]
        self.is_categorical = isinstance(self._dtype, pd.CategoricalDtype)

    @cached_property
    def _series(self) -> pd.Series:
        return self._reader.frame.iloc[:, self._index]

    @cached_property
    def _inferred_type(self) -> str:
        return pd.api.types.infer_dtype(self._series.dropna())

    @cached_property
    def _distinct_cells(self) -> tuple[NDArray[np.integer], list[Any]]:
        """(rows,) indices into the distinct cells, and those cells, with None for a null."""
        try:
            if (all_cells := self._reader.small_frame_cells) is None:
                codes, uniques = pd.factorize(self._series, use_na_sentinel=False)
                cells = uniques.tolist()
            else:
                code_by_cell: dict[Any, int] = {}
                column = all_cells[self._index]
                codes = np.array([code_by_cell.setdefault(x, len(code_by_cell)) for x in column])
                cells = list(code_by_cell)
        except (TypeError, NotImplementedError) as error:
            raise HpoError(
                f"The column {self.name!r} holds lists or the like. Give each cell one value."
            ) from error
        return codes, [None if pd.isna(cell) is True else cell for cell in cells]

    def get_value_type(self) -> ValueType:
        if self._dtype.kind in _NUMERIC_KINDS or self._inferred_type in _INFERRED_NUMBERS:
            return "number"
        if self._inferred_type.startswith("timedelta"):
            return "number"
        if self._inferred_type in _INFERRED_DATES:
            return "date"
        return "vector" if any(map(_is_vector, self._series.dropna().iloc[:10])) else "text"

    def locate_row(self, row: int) -> str:
        return f"{self._reader.name}, column {self.name!r}, row {row + 1}"

    def to_numbers(
        self, scale: NumberScale | None = None, *, counts: bool = False
    ) -> NDArray[np.floating]:
        """A duration is converted to days."""
        if self._dtype.kind == "c":
            raise HpoError(
                f"{self._reader.name}, column {self.name!r}: complex numbers are not supported. "
                "Give their real parts."
            )
        if self._dtype.kind in _NUMERIC_KINDS:
            values = self._series.to_numpy(np.float64, na_value=np.nan, copy=True)
        elif self._dtype.kind == "m" or (
            self._dtype.kind == "O" and self._inferred_type.startswith("timedelta")
        ):
            values = np.array(pd.to_timedelta(self._series) / pd.Timedelta(days=1), np.float64)
        else:
            values = self._convert_objects(scale, counts)
        self._reader.rules.mask_missing_codes(values)
        return values

    def _convert_objects(self, scale: NumberScale | None, counts: bool) -> NDArray[np.floating]:
        codes, cells = self._distinct_cells
        values = np.full(len(cells), np.nan)
        texts: dict[int, str] = {}
        for code, cell in enumerate(cells):
            if isinstance(cell, Real | Decimal | np.bool_):
                values[code] = float(cell)
            elif cell is not None:
                texts[code] = str(cell)
        if texts:
            values[list(texts)] = self._parse_texts(texts, scale, counts)
        return values[codes]

    def _parse_texts(
        self, texts: dict[int, str], scale: NumberScale | None, counts: bool
    ) -> NDArray[np.floating]:
        """Parse the distinct `texts`, whose keys are their codes in `_distinct_cells`."""
        from hpo.data.parsing.number_parser import NumberParser
        from hpo.data.parsing.query_number_parser import QueryNumberParser
        from hpo.io.cells import from_strings

        def locate_cell(position: int, column: int) -> str:
            code = list(texts)[position]
            return self.locate_row(int((self._distinct_cells[0] == code).argmax()))

        schema = self._reader.schema
        parser = QueryNumberParser.from_schema(schema) if schema else NumberParser(".")
        cells = from_strings(list(texts.values()))
        parsed = parser.parse_column(0, cells, counts=counts)
        if len(parsed.text_rows):
            position = int(parsed.text_rows[0])
            raise HpoError(
                f"{locate_cell(position, 0)}: {cells[position].as_py()[:40]!r} is not a number. "
                "Correct it, or leave the column out."
            )
        parser.resolve_separators([parsed], [cells], locate_cell, counts=counts, scale=scale)
        return parsed.values

    def to_dictionary(self) -> tuple[NDArray[np.integer], Sequence[str | None]]:
        codes, cells = self._distinct_cells
        return codes, [None if cell is None else format_cell(cell) for cell in cells]

    def to_vectors(self) -> tuple[NDArray[np.integer], NDArray[np.floating]]:
        vectors = []
        for row, cell in enumerate(self._series.tolist()):
            is_null = pd.isna(cell) is True or (isinstance(cell, list) and not cell)
            if not (is_null or _is_vector(cell, min_length=0)):
                raise HpoError(
                    f"{self.locate_row(row)}: the cell is not a list of numbers. Correct it, or "
                    "make it null."
                )
            vectors.append(np.empty(0, np.float32) if is_null else np.asarray(cell))
        return np.array(list(map(len, vectors))), np.concatenate(vectors)

    def to_text(self) -> list[str]:
        """Return the text of every cell, with "" for a null."""
        codes, texts = self.to_dictionary()
        return [texts[code] or "" for code in codes.tolist()]

    def to_days(self) -> NDArray[np.floating] | None:
        if self._dtype.kind in _NUMERIC_KINDS:  # already days, or only missing values
            return self.to_numbers()
        if isinstance(self._dtype, pd.PeriodDtype):
            return convert_to_days(self._series.dt.to_timestamp().to_numpy())
        if isinstance(self._dtype, np.dtype) and self._dtype.kind == "M":
            return convert_to_days(self._series.to_numpy())
        is_object = pd.api.types.is_object_dtype(self._dtype)
        if self._dtype.kind == "M" or (is_object and self._inferred_type == "datetime"):
            times = pd.to_datetime(self._series, utc=True)
            return convert_to_days(times.dt.tz_localize(None).to_numpy())
        return None


def _is_vector(cell: Any, min_length: int = 1) -> bool:
    if not isinstance(cell, list | tuple | np.ndarray):
        return False
    try:
        array = np.asarray(cell)
    except ValueError:  # nested lists of several lengths
        return False
    return array.ndim == 1 and len(array) >= min_length and array.dtype.kind in "iuf"


def format_cell(cell: Any) -> str:
    """Format 10.0 as "10", because one NaN makes pandas store a column of integers as floats."""
    return str(int(cell) if isinstance(cell, float | np.floating) and cell % 1 == 0 else cell)
