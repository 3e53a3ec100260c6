"""Diagnose a table that has metadata above its header, or more than one header row."""

from collections.abc import Sequence

from hpo.config.data import DataSettings, format_skip_rows_hint, get_skipped_line_numbers
from hpo.data.data_file import DataFile
from hpo.data.names import normalize_name
from hpo.data.parsing.numbers import is_word
from hpo.io.source import Record

_MAX_HEADER_ROWS = 60
_MAX_CHECKED_COLUMNS = 100
_MIN_DATA_ROWS = 3


def describe_extra_header_rows(file: DataFile, settings: DataSettings) -> str | None:
    """Return a message that names the lines to skip, or None if the header seems right."""
    header = file.header
    if not (file.has_header and file.source.has_lines):
        return None
    header_line, records = file.source.skipped_lines, file.head_records
    split = min(_MAX_HEADER_ROWS, max(len(records) // 2, len(records) - 10))
    top, body = records[:split], records[split:]
    exempt_keys = set(map(normalize_name, (*settings.categorical, *settings.ignore)))
    exempt_columns = {j for j, name in enumerate(header) if normalize_name(name) in exempt_keys}
    columns = [j for j in _find_numeric_columns(body) if j not in exempt_columns]
    words_by_line = {
        line: words
        for line, row in top
        if line > header_line and row[: len(header)] != header
        if (words := _get_words_above_numbers(row, columns, settings.missing or ()))
    }

    # One word that is repeated could be a code for a missing value.
    has_extra_rows = len(set().union(*words_by_line.values())) > 1
    if settings.target:
        key = normalize_name(settings.target)
        target_lines = [line for line, row in top if key in map(normalize_name, row)]
        if target_lines and header_line not in target_lines:
            header_line, has_extra_rows = target_lines[-1], True
    elif words_by_line and records[_find_record(records, header_line) + 1][0] not in words_by_line:
        header_line = min(words_by_line)  # the first header has its own row of values

    extra_lines = []
    for line, _ in top[_find_record(records, header_line) + 1 :]:
        if line not in words_by_line:
            break
        extra_lines.append(line)
    is_header_moved = header_line != file.source.skipped_lines
    if not (has_extra_rows and (extra_lines or is_header_moved)):
        return None
    problems = [f"the header seems to be line {header_line}"] if is_header_moved else []
    if extra_lines:
        numbers = " and ".join(map(str, extra_lines))
        subject = f"lines {numbers} have" if extra_lines[1:] else f"line {numbers} has"
        problems.append(f"{subject} text in columns of numbers, like another header")
    skipped = {*get_skipped_line_numbers(settings.skip_rows), *range(1, header_line), *extra_lines}
    return f"{file.name}: {', and '.join(problems)}. Set {format_skip_rows_hint(skipped)}."


def _find_record(records: Sequence[Record], line: int) -> int:
    return [record_line for record_line, _ in records].index(line)


def _find_numeric_columns(body: Sequence[Record]) -> list[int]:
    """Return the columns that have no letters except in numbers and missing values."""
    if len(body) < _MIN_DATA_ROWS:
        return []
    width = min(_MAX_CHECKED_COLUMNS, max(len(row) for _, row in body))
    columns = ([row[j] for _, row in body if j < len(row) and row[j]] for j in range(width))
    return [
        j
        for j, cells in enumerate(columns)
        if 2 * len(cells) > len(body) and not any(map(_is_text, cells))
    ]


def _get_words_above_numbers(
    row: list[str], columns: list[int], missing_codes: Sequence[float | str]
) -> set[str]:
    """Return the non-empty cells of `row` in `columns` if all are text, or else an empty set."""
    cells = {row[j] for j in columns if j < len(row) and row[j]}
    return cells if all(_is_text(cell) and cell not in missing_codes for cell in cells) else set()


def _is_text(cell: str) -> bool:
    """Return False for a number, a missing value, and digits with signs, as in a date."""
    if any(map(str.isalpha, cell)):
        return is_word(cell)
    return cell in ("%", "‰", "°", "$", "€", "£")
