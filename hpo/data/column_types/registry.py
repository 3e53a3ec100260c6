"""The available column types."""

from typing import Any

from hpo.data.column_types.base import Column, ColumnType
from hpo.data.column_types.category import CategoryColumn
from hpo.data.column_types.date import DateColumn
from hpo.data.column_types.number import NumberColumn
from hpo.data.column_types.text import TextColumn
from hpo.data.column_types.vector import VectorColumn

# A training column gets the first type that accepts it.
COLUMN_TYPES: list[type[ColumnType]] = [
    NumberColumn,
    DateColumn,
    VectorColumn,
    TextColumn,
    CategoryColumn,
]


def infer_column_type(
    column: Column, *, infer_text: bool = True, is_only_feature: bool = False
) -> type[ColumnType]:
    """Without `infer_text`, free text is a category."""
    if infer_text and is_only_feature and TextColumn.accepts_only_feature(column):
        return TextColumn
    candidates = (entry for entry in COLUMN_TYPES if infer_text or entry is not TextColumn)
    return next(column_type for column_type in candidates if column_type.accepts(column))


def load_column_type(fields: dict[str, Any]) -> ColumnType:
    """Restore a column type from its stored `fields`."""
    for column_type in COLUMN_TYPES:
        if column_type.model_fields["type"].default == fields.get("type"):
            return column_type.model_validate(fields)
    raise ValueError(
        f"the column {fields.get('name')!r} has the unknown type {fields.get('type')!r}"
    )
