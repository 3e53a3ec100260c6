"""The keys of [data] as options, for the commands that read files without a study file."""

import csv
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from hpo.cli.options import Command, add_option_group
from hpo.errors import HpoError

_NAME_LIST = list[str]  # a repeatable option, each of whose values is a comma-separated list
_DATA_OPTIONS: dict[str, tuple[Any, str]] = {
    "target": (str, "The column to predict, for a table."),
    "task": (Literal["recommend", "classify", "regress"], "Overrides the inferred task."),
    "layout": (str, "item-rows, item-columns, long or baskets. Default: inferred from the files."),
    "columns": (str, "A long file's columns: USER,ITEM[,COUNT]."),
    "id": (str, "The column of row ids."),
    "group": (str, 'The column of groups that no split divides, such as sites; "" for none.'),
    "time": (str, 'The column that orders rows or events in time; "" for none.'),
    "fold": (str, "The column with each row's validation fold, for a table."),
    "labels": (Path, "The file with the target of each row, if the data is a .npy matrix."),
    "groups": (Path, "A file with each row's group."),
    "context": (Path, "A file with each list's coordinates, date and observer."),
    "ignore": (_NAME_LIST, "Columns or items to exclude."),
    "features": (_NAME_LIST, "The only columns or items to use."),
    "categorical": (_NAME_LIST, "Numeric columns to treat as categories."),
    "text": (_NAME_LIST, 'Columns of free text; "" for none. Default: inferred.'),
    "missing": (_NAME_LIST, 'Codes for a missing value, such as -200; "" for none.'),
    "header": (bool, "Whether the first row is a header. Without one, the columns are 1, 2, …"),
    "decimal": (str, 'The decimal separator, "." or ",", if numbers are ambiguous.'),
    "dates": (
        Literal["day-first", "month-first", "year-first"],
        "The order in dates such as 01/02/24.",
    ),
    "min_year": (int, "The earliest year that a table's two-digit years can mean."),
    "encoding": (str, "The encoding of text files that are not UTF-8, such as cp1252 or gbk."),
    "delimiter": (str, 'The delimiter, such as ";", "tab" or "space". Default: detected.'),
    "skip_rows": (str, "A count of leading lines to skip (2), or line numbers (2,3 or 1-4,64-64)."),
    "submission_ids": (Path, "The file that maps a submission's ids to cells."),
    "sample_submission": (Path, "The file that defines a submission's header, ids and order."),
}
_MAX_LINE_RANGE = 10_000
_POSITIONAL_ROLES = ("checklist", "species", "count")
_COLUMN_ROLES = (*_POSITIONAL_ROLES, "user", "item")


def add_data_options(command: Command) -> Command:
    """Decorate a command with one option for each [data] key, passed in its `**options`."""
    annotations: dict[str, Any] = {}
    for key, (option_type, help_text) in _DATA_OPTIONS.items():
        # Typer keeps the last of repeated values, so they are collected in order to be rejected.
        parsed_type = list[str] if option_type is str else option_type
        annotations[key] = Annotated[parsed_type | None, Option(help=help_text)]
    return add_option_group(command, annotations)


def parse_data_options(options: dict[str, Any]) -> dict[str, Any]:
    """Convert the options that were given to the values of a study file's [data] section."""
    settings = {key: value for key, value in options.items() if value is not None}
    for key, value in settings.items():
        if _DATA_OPTIONS[key][0] is _NAME_LIST:
            settings[key] = [name for text in value for name in _split_names(text)]
        elif _DATA_OPTIONS[key][0] is str:
            settings[key] = _get_single_value(key, value)
    if "missing" in settings:
        codes = [text for text in settings["missing"] if text != "[]"]
        settings["missing"] = [_parse_missing_code(text) for text in codes]
    if settings.get("time") == "":
        settings["time"] = False
    if "columns" in settings:
        settings["columns"] = _parse_columns(settings["columns"])
    if "skip_rows" in settings:
        settings["skip_rows"] = _parse_skip_rows(settings["skip_rows"])
    return settings


def _get_single_value(key: str, values: list[str]) -> str:
    if len(values) > 1:
        raise HpoError(
            f"--{key.replace('_', '-')} is given {len(values)} times: "
            f"{', '.join(map(repr, values))}. It takes one value, so give it once."
        )
    return values[0]


def _parse_skip_rows(text: str) -> int | list[int]:
    """Parse --skip-rows: one number is a count, and a list or a range has line numbers."""
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    lines: list[int] = []
    for part in text.strip("[], ").split(","):
        bounds = re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *", part)
        part_lines = range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1) if bounds else ()
        if not 0 < len(part_lines) <= _MAX_LINE_RANGE:
            raise HpoError(
                f"--skip-rows cannot be {text!r}. Give a count of leading lines, such as 2, or "
                f"line numbers, such as 2,3 or 1-4. A range has at most {_MAX_LINE_RANGE:,} lines."
            )
        lines += part_lines
    return lines


def _parse_columns(text: str) -> dict[str, str]:
    """Parse --columns, which is either "a,b[,c]" or "user=a,item=b[,count=c]".

    Positional names use the keys `checklist` and `species`, which do not imply a kind of data.
    """
    names = _split_names(text)
    if not 2 <= len(names) <= 3:
        raise HpoError(
            f"--columns takes two or three names, such as user,item or site,taxon,n; got {text!r}."
        )
    assignments = [name.partition("=") for name in names]
    if all(separator and role in _COLUMN_ROLES for role, separator, _ in assignments):
        return {role: column for role, _, column in assignments}
    return dict(zip(_POSITIONAL_ROLES, names, strict=False))


def _split_names(text: str) -> list[str]:
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]


def _parse_missing_code(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text
