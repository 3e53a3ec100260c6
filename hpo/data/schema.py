"""The stored description of a study's input: its columns, and how their values are parsed."""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import SerializeAsAny, field_validator

from hpo.config.base import FrozenModel
from hpo.config.data import DataSettings, DateOrder, Layout, LongColumns
from hpo.data.column_types.base import ColumnType
from hpo.data.column_types.category import CategoryColumn
from hpo.data.column_types.date import DateColumn
from hpo.data.column_types.number import NumberColumn
from hpo.data.column_types.registry import load_column_type
from hpo.data.dataset import DataKind, Dataset
from hpo.data.layouts.count_format import CountFormat
from hpo.data.parsing.rules import ParsingRules
from hpo.data.skipped_lines import SkippedLines


class Schema(FrozenModel):
    """Inferred once from the training data, and applied unchanged to every query.

    It holds no path, so it does not change when the files move.
    """

    kind: DataKind
    features: tuple[SerializeAsAny[ColumnType], ...] = ()  # of a table
    items: tuple[str, ...] = ()  # of checklists or interactions
    is_sparse: bool = False
    has_context: bool = False

    # The structure of the training file, and the roles of its other columns.
    layout: Layout | None = None
    long_columns: LongColumns | None = None
    count_format: CountFormat = CountFormat()
    has_header: bool | None = None  # None: detected in each file
    id_column: str | None = None  # "": rows are numbered even if a column looks like an id
    group_column: str | None = None
    target_column: str | None = None
    ignored_columns: tuple[str, ...] = ()
    selected_items: tuple[str, ...] | None = None  # the `features` setting of counts

    # How cells are parsed.
    missing_codes: tuple[int | float | str, ...] = ()
    date_order: DateOrder | None = None  # None: a date such as 01/02/2024 is an error
    # Set by migrations, if the training file's order was not stored: each query file supplies it.
    infers_date_order: bool = False
    decimal_separator: Literal[".", ","] | None = None  # None: the training data did not show it
    is_decimal_declared: bool = False  # by the `decimal` setting
    # Set by migrations, if the training file's separator was not stored: each query file shows it.
    infers_decimal_separator: bool = False
    has_thousands_separators: bool = False
    delimiter: str | None = None  # of the training file, if it is text
    is_delimiter_declared: bool = False  # by the `delimiter` setting
    encoding: str | None = None  # of files that are not UTF-8 and have no byte-order mark
    skipped_lines: SkippedLines = SkippedLines()  # by `skip_rows`

    has_row_ids: bool = True  # False if the training rows are only numbered
    id_dtype: str | None = None  # the NumPy dtype of a training DataFrame's index, unless text
    has_default_index: bool = False  # that index was 0, 1, 2, …, so the ids are row numbers

    @field_validator("features", mode="before")
    @classmethod
    def _load_features(cls, features: Any) -> Any:
        return [
            load_column_type(feature) if isinstance(feature, dict) else feature
            for feature in features
        ]

    @classmethod
    def from_dataset(
        cls, train: Dataset, settings: DataSettings | None = None, **fields: Any
    ) -> Schema:
        """Describe `train`, which was read with `settings`, or passed in Python if that is None.

        What only the cells of the training file show, such as an undeclared decimal separator,
        stays undetermined unless `fields` has it.
        """
        if train.kind is DataKind.TABLE:
            fields["features"] = _describe_features(train)
        else:
            fields["count_format"] = CountFormat.from_dataset(train, settings)
        return cls.from_columns(train, settings, **fields)

    @classmethod
    def from_columns(cls, train: Dataset, settings: DataSettings | None, **fields: Any) -> Schema:
        """Like `from_dataset`, given `features` or `count_format` and any other `fields`."""
        is_table = train.kind is DataKind.TABLE
        defaults: dict[str, Any] = {
            "kind": train.kind,
            "items": () if is_table else train.columns,
            "is_sparse": train.is_sparse,
            "has_context": train.context is not None,
            "has_row_ids": not are_row_numbers(train.ids),
            "decimal_separator": "." if is_table else None,
        }
        if settings is not None:
            defaults |= {
                "layout": settings.layout,
                "long_columns": settings.columns,
                "has_header": settings.header,
                "id_column": settings.id,
                "group_column": settings.group,
                "target_column": settings.target,
                "ignored_columns": settings.ignore,
                "selected_items": None if is_table else settings.features,
                "missing_codes": settings.missing or (),
                "date_order": settings.dates,
                "decimal_separator": settings.decimal,
                "is_decimal_declared": settings.decimal is not None,
                "is_delimiter_declared": settings.delimiter is not None,
                "encoding": settings.encoding,
            }
        return cls(**defaults | fields)

    def with_date_order(self, order: DateOrder) -> Self:
        # `model_copy` would keep the cached `parsing_rules`.
        return self.model_validate(self.model_dump() | {"date_order": order})

    def with_kind(self, kind: DataKind) -> Self:
        return self.model_copy(update={"kind": kind})

    @cached_property
    def input_columns(self) -> tuple[str, ...]:
        """The names of the features or items in the input."""
        return self.items or tuple(feature.name for feature in self.features)

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """The columns of a `Dataset` with this schema."""
        return self.items or tuple(
            name for feature in self.features for name in feature.get_output_names()
        )

    @cached_property
    def parsing_rules(self) -> ParsingRules:
        return ParsingRules(self.missing_codes, self.date_order)

    def to_settings(self, path: Path) -> DataSettings:
        """Return the settings by which the layouts and the context reader read the file `path`."""
        return DataSettings(
            train=path,
            layout=self.layout,
            columns=self.long_columns,
            header=self.has_header,
            id=self.id_column,
            group=self.group_column,
            target=self.target_column,
            ignore=self.ignored_columns,
            features=self.input_columns if self.features else self.selected_items,
            missing=self.missing_codes,
            dates=self.date_order,
            decimal=self.decimal_separator if self.is_decimal_declared else None,
            encoding=self.encoding,
        )

    def restore_ids(self, ids: NDArray[np.str_]) -> np.ndarray:
        """Convert training ids back to the labels of the DataFrame index that they came from."""
        if self.has_default_index:
            return ids.astype(np.int64) - 1
        return ids if self.id_dtype is None else ids.astype(self.id_dtype)


def are_row_numbers(ids: NDArray[np.str_]) -> bool:
    """Return whether `ids` are "1", "2" and so on."""
    if not len(ids) or ids[0] != "1" or ids[-1] != str(len(ids)):
        return False
    return np.array_equal(ids, np.arange(1, len(ids) + 1).astype(f"U{len(ids[-1])}"))


def _describe_features(train: Dataset) -> list[ColumnType]:
    features: list[ColumnType] = []
    for index, name in enumerate(train.columns):
        if name in train.levels:
            features.append(CategoryColumn.from_levels(name, train.levels[name]))
        elif name in train.dates:
            features.append(DateColumn(name=name))
        else:
            features.append(NumberColumn.from_values(name, train.values[:, index]))
    return features
