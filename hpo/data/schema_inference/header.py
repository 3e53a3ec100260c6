"""Find the header among the first rows of a file."""

import re
from collections.abc import Sequence
from itertools import pairwise

from hpo.data.names import normalize_name
from hpo.data.parsing.numbers import is_word, parse_number
from hpo.io.source import Record

_MAX_TITLE_ROWS = 40
_MAX_CHECKED_COLUMNS = 100


def detect_header(
    records: Sequence[Record],
    has_header: bool | None,
    expected_columns: Sequence[str] = (),
    *,
    may_have_title: bool = True,
) -> tuple[int, bool]:
    """Return the index of the table's first record, and whether that record is a header.

    `has_header` is the `header` setting. A record that has all `expected_columns` is the header,
    whatever the records below it hold.
    """
    if has_header is False:
        return 0, False
    lines = [line for line, _ in records]
    rows = [row for _, row in records]
    if expected_columns and max(map(len, rows)) >= len(expected_columns):
        expected_keys = set(map(normalize_name, expected_columns))
        # Numeric names, as in a file without a header, could also be a row of data.
        if any(map(is_word, expected_columns)):
            for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
                if expected_keys <= set(map(normalize_name, set(row))):
                    return index, True
    index = _skip_title(rows[:_MAX_TITLE_ROWS], lines[:_MAX_TITLE_ROWS]) if may_have_title else 0
    return index, has_header or not _is_data_row(rows[index], rows[index + 1 :])


def _skip_title(rows: Sequence[list[str]], lines: Sequence[int]) -> int:
    """Return the index of the first of `rows` that is not a title. They end on `lines`."""
    cell_counts = [sum(map(bool, row)) for row in rows]
    # An empty top-left cell counts as a cell of the header.
    widths = [count + (not row[0]) for row, count in zip(rows, cell_counts, strict=True)]
    is_all_words = [all(is_word(cell) for cell in row[:50] if cell) for row in rows]
    follows_blank_line = [False, *(line > previous + 1 for previous, line in pairwise(lines))]
    is_double_spaced = all(follows_blank_line[1:])
    max_cell_count = max(cell_counts)
    has_numeric_body = not is_all_words[-1]

    def has_header_below(index: int) -> bool:
        """Look for a row of words that is wider or follows a blank line; both, in a text table."""
        for later in range(index + 1, min(index + 8, len(rows))):
            is_wider = cell_counts[later] > widths[index]
            is_separated = follows_blank_line[later] and not is_double_spaced
            is_candidate = is_all_words[later] and widths[later] >= widths[index]
            if is_candidate and is_wider + is_separated + has_numeric_body >= 2:
                return True
        return False

    for index, row in enumerate(rows[:-1]):
        # R writes a one-column table as one name above rows of a row name and a value.
        is_r_header = max_cell_count == cell_counts[index + 1] == 2 and not is_all_words[index + 1]
        is_narrow = 2 * widths[index] <= max_cell_count and not is_r_header
        is_comment = row[0].startswith("# ") and cell_counts[index] != cell_counts[-1]
        if not (is_narrow or is_comment or has_header_below(index)):
            return index
    return cell_counts.index(max_cell_count)


def _is_data_row(first_row: list[str], body: Sequence[list[str]]) -> bool:
    """Return whether the numbers of `first_row` are in the range of `body`, and its words recur."""
    if not first_row[0] or not body or first_row in body:
        return False
    cells = first_row[:_MAX_CHECKED_COLUMNS]
    integers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 20]
    if len(integers) > 2 and all(right == left + 1 for left, right in pairwise(integers)):
        return False  # numbered columns, or years
    votes = []
    for column, cell in enumerate(cells):
        texts = [row[column] for row in body if column < len(row) and row[column]]
        values = [value for text in texts if (value := _parse_value(text)) is not None]
        if 2 * len(values) <= len(texts):
            if len(set(texts)) < len(texts):
                votes.append(cell in texts)
        elif (first_value := _parse_value(cell)) is not None:
            spread = max(values) - min(values)
            votes.append(min(values) - spread <= first_value <= max(values) + spread)
        elif any(map(str.isalpha, cell)) and cell != "NA":
            return False
    # Increasing integers after a word in the top-left cell are the ids of checklists.
    corner = first_row[0]
    has_corner_label = is_word(corner) and not re.search(r"\d", corner)
    are_increasing = len(integers) > 1 and integers == sorted(set(integers))
    if has_corner_label and are_increasing and all(row[0] != corner for row in body):
        return False
    return 2 * sum(votes) >= max(1, len(votes))


def _parse_value(text: str) -> float | None:
    """Return the number in `text`, or None for text and for a missing value."""
    value = parse_number(text, "," if "," in text else ".")
    return value if value == value else None
