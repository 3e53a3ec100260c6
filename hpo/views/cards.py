"""The components of a page, as plain values. `report/page.jinja` has one macro for each class.

A `key` is the component's HTML id.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from hpo.views.charts import Chart


class TextTable(NamedTuple):
    """A table of formatted text, which can also be printed to a terminal."""

    title: str
    header: list[str]
    rows: list[list[str]]
    remarks: Sequence[str] = ()


class KeyValueList(NamedTuple):
    key: str
    title: str
    entries: dict[str, str]
    remarks: Sequence[str] = ()


class SearchableTable(NamedTuple):
    """A long table that the browser filters by its first column and sorts by any column."""

    key: str
    title: str
    caption: str
    formats: dict[str, Literal["text", "number", "percent"]]  # by column name
    rows: list[Sequence[Any]]  # None is a missing value


class ConfusionMatrix(NamedTuple):
    key: str
    title: str
    caption: str
    labels: list[str]
    counts: list[list[int]]  # (true labels, predicted labels)


class ShellCommand(NamedTuple):
    key: str
    title: str
    command: str
    remarks: Sequence[str] = ()


type Card = Chart | TextTable | KeyValueList | SearchableTable | ConfusionMatrix | ShellCommand
