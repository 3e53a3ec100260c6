"""The [data] section: file paths and reading options."""

import json
from collections.abc import Collection, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal, override

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from hpo.config.base import FrozenModel, reject_unknown_keys

Layout = Literal["species-rows", "species-columns", "long", "baskets"]
DateOrder = Literal["day-first", "month-first", "year-first"]
Year = Annotated[int, Field(ge=1000, le=9900, strict=True)]
ColumnSpelling = Literal["user-item", "checklist-species"]
SkipRows = int | tuple[int, ...]  # a count of leading lines, or line numbers

SKIP_ROWS_HINT = (
    "If the line is text above or below the table, remove it. In a training file, "
    "skip_rows = [LINE] under [data] (--skip-rows LINE-LINE) skips it."
)
_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
# For user-item data, the names of the layouts whose own names speak of species.
ITEM_LAYOUT_NAMES = {"species-rows": "item-rows", "species-columns": "item-columns"}

TEST_KEYS = ("test", "submission_ids", "sample_submission")
PATH_KEYS = ("train", *TEST_KEYS, "labels", "groups", "context")

_KEY_NAMES: dict[ColumnSpelling, tuple[str, str]] = {
    "user-item": ("user", "item"),
    "checklist-species": ("checklist", "species"),
}


class LongColumns(FrozenModel):
    """The column names of a long file, which has one line per (user, item) pair.

    The input has the keys `user` and `item`, or `checklist` and `species`. `spelling` records
    which, because that determines the kind of data, and serialization writes the same keys.
    """

    user: str
    item: str
    count: str | None = None
    spelling: ColumnSpelling = "user-item"

    @property
    def key_names(self) -> tuple[str, str]:
        """The study file's keys for the fields `user` and `item`."""
        return _KEY_NAMES[self.spelling]

    @property
    def names(self) -> tuple[str, str, str | None]:
        """The user, item and count columns, whatever the spelling of their keys."""
        return self.user, self.item, self.count

    @override
    @classmethod
    def normalize_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        reject_unknown_keys(values, ("user", "item", "checklist", "species", "count"))
        keys = [key for key in values if key != "count"]
        for spelling, (user_key, item_key) in _KEY_NAMES.items():
            if set(keys) == {user_key, item_key}:
                return {
                    "user": values[user_key],
                    "item": values[item_key],
                    "count": values.get("count"),
                    "spelling": spelling,
                }
            if len(keys) == 1 and keys[0] in (user_key, item_key):
                missing_key = item_key if keys[0] == user_key else user_key
                raise ValueError(f"{missing_key} is missing. Add it.")
        raise ValueError(
            f"has the keys {keys}. Give either `user` and `item`, or `checklist` and `species`."
        )

    @model_serializer(mode="wrap")
    def _serialize_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        keys = dict(zip(("user", "item"), self.key_names, strict=True))
        fields = serialize(self)
        fields.pop("spelling", None)
        return {keys.get(name, name): value for name, value in fields.items()}


class DataSettings(FrozenModel):
    """File paths and reading options. Paths are resolved against the study file's directory."""

    train: Path
    test: Path | None = None
    submission_ids: Path | None = None
    sample_submission: Path | None = None
    labels: Path | None = None  # the target and other columns, if `train` is a .npy matrix
    groups: Path | None = None
    context: Literal[False] | Path | None = None  # False also ignores the files' context columns
    group: str | None = None
    id: str | None = None
    time: Literal[False] | str | None = None  # the column that orders rows; False declares none
    fold: str | None = None  # the column of predefined validation folds
    ignore: tuple[str, ...] = ()
    layout: Layout | None = None
    columns: LongColumns | None = None
    target: str | None = None
    features: tuple[str, ...] | None = None
    categorical: tuple[str, ...] = ()  # numeric columns to treat as categories
    text: tuple[str, ...] | None = None  # free-text columns; None infers them
    missing: tuple[int | float | str, ...] | None = None  # missing-value codes; () declares none
    header: bool | None = None
    decimal: Literal[".", ","] | None = None  # for files in which 1,234 is ambiguous
    dates: DateOrder | None = None  # for files in which 01/02/2024 is ambiguous
    min_year: Year | dict[str, Year] | None = None  # of two-digit years: for all columns, or each
    encoding: str | None = None  # of text files that are not UTF-8 and have no byte-order mark
    delimiter: str | None = None
    skip_rows: SkipRows | None = None

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            if encoding is not None:
                "".encode(encoding)
                b"text".decode(encoding, "replace")
        except LookupError, ValueError:
            raise ValueError(
                f'{encoding!r} is not a text encoding. Give a name such as "cp1252" or "gbk".'
            ) from None
        return encoding

    @field_validator("delimiter")
    @classmethod
    def _validate_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter is None or delimiter in _DELIMITER_ALIASES:
            return _DELIMITER_ALIASES.get(delimiter or "")
        if not delimiter or any(char.isalnum() or char in '"\r\n\0' for char in delimiter):
            raise ValueError(f'cannot be {delimiter!r}. Give a symbol such as ";", or "tab".')
        return delimiter

    @field_validator("skip_rows", mode="before")
    @classmethod
    def _validate_skip_rows(cls, value: Any) -> Any:
        if value is None or (type(value) is int and 0 <= value < 1 << 31):
            return value
        if isinstance(value, list | tuple) and all(type(v) is int and v > 0 for v in value):
            return tuple(sorted(set(value)))
        raise ValueError(
            f"cannot be {value!r}. Give a count of leading lines, such as 2, or a list of line "
            "numbers from 1, such as [2, 3]."
        )

    @field_validator("layout", mode="before")
    @classmethod
    def _resolve_layout(cls, layout: Any) -> Any:
        aliases = (name for name, alias in ITEM_LAYOUT_NAMES.items() if alias == layout)
        return next(aliases, layout)

    @property
    def paths(self) -> list[Path]:
        """The paths of all input files that are set."""
        return [path for key in PATH_KEYS if (path := getattr(self, key))]


def get_skipped_line_numbers(skip_rows: SkipRows | None) -> Sequence[int]:
    """Return the increasing line numbers that a value of `skip_rows` stands for."""
    return range(1, skip_rows + 1) if isinstance(skip_rows, int) else skip_rows or ()


def format_skip_rows_hint(line_numbers: Collection[int]) -> str:
    """Like `format_setting_hint`, for skipping `line_numbers`. The option has its own syntax."""
    lines = sorted(line_numbers)
    if lines[-1:] in ([], [len(lines)]):
        return f"skip_rows = {len(lines)} under [data] (--skip-rows {len(lines)})"
    runs = [
        [line for _, line in run]
        for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0])
    ]
    ranges = ",".join(f"{run[0]}-{run[-1]}" for run in runs)
    return f"skip_rows = {lines} under [data] (--skip-rows {ranges})"


def format_setting_hint(key: str, value: object) -> str:
    """Format a [data] setting for a message, as a study file key and as a command-line option."""
    option = key.replace("_", "-")
    return f"{key} = {json.dumps(value, ensure_ascii=False)} under [data] (--{option})"
