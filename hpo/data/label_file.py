"""The table that accompanies a .npy matrix, with the target or other columns of its rows."""

from collections.abc import Callable
from pathlib import Path

from hpo.data.parsing.numbers import parse_number
from hpo.errors import HpoError
from hpo.io.cells import count_rows
from hpo.io.npy import LABEL_COLUMN, NpySource
from hpo.io.source import Source

_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".parquet")

SourceOpener = Callable[[Path, bool], Source]  # takes a path, and whether the file has a header


def find_adjacent_table(path: Path) -> Path | None:
    """Return the table with the name of the .npy file `path`, such as test.csv for test.npy."""
    stem = path.name.rpartition(".npy")[0]
    candidates = (path.with_name(stem + suffix) for suffix in _SUFFIXES)
    return next((candidate for candidate in candidates if stem and candidate.is_file()), None)


def join_label_file(matrix: NpySource, path: Path, open_table: SourceOpener) -> NpySource:
    """Return `matrix` with the columns of the file `path`, whose rows are in the same order.

    The file has no header if it has exactly one line for each row.
    """
    row_count = len(matrix.table)
    table, names = open_table(path, False), [LABEL_COLUMN]
    if not _is_label_list(table, row_count):
        table = open_table(path, True)
        names = table.header
    columns = table.read_columns()
    if count_rows(columns) != row_count:
        raise HpoError(
            f"{matrix.name} has {row_count:,} rows, and {table.name} has {count_rows(columns):,} "
            "below its header. Give each vector one row, in the same order."
        )
    if len({*names, *matrix.header}) <= len(names):
        raise HpoError(
            f"{table.name} has a column name twice, or one named {matrix.header[0]!r} like the "
            f"vectors of {matrix.name}. Rename it."
        )
    return matrix.join_columns(dict(zip(names, columns, strict=True)))


def _is_label_list(table: Source, row_count: int) -> bool:
    """Return whether `table`, read without a header, has one label for each row.

    A file with a header that lacks a row has as many lines, but its first is no label.
    """
    if not table.has_lines or len(table.header) > 1:
        return False
    first, *others = table.read_columns()[0].to_pylist()
    return len(others) + 1 == row_count and (first in others or parse_number(first) is not None)
