"""The baskets layout: one user per line, as a list of items that may start with an id."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise, zip_longest

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from hpo.data.data_file import DataFile
from hpo.data.layouts.count_format import CountFormat, are_item_ids
from hpo.data.layouts.interactions import Interactions, pivot_interactions
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.names import format_names, normalize_code, normalize_name
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.errors import HpoError
from hpo.io.cells import Cells, to_numpy
from hpo.io.limits import check_record_count
from hpo.io.source import Record

_MIN_LINES_FOR_IDS = 8  # in fewer lines, the first items may look like ids at random
_MIN_LINES_FOR_TITLE = 10
_LINES_PER_BATCH = 50_000
_COMMENT_PREFIXES = ("sep=", "```", "# ")


def is_baskets_file(source: DataFile) -> bool:
    """Return whether the first lines look like baskets.

    Baskets vary in length, have no empty or duplicate cells, and have items at varying positions.
    """
    head = source.head_records
    skipped_lines = _count_preamble_lines(head)
    rows = [row for line, row in head if line > skipped_lines and not _is_comment(row, head)]
    rows = [row[: sum(map(bool, row))] for row in rows]
    lengths = [len(row) for row in rows]
    if len(rows) < 3 or max(map(lengths.count, set(lengths))) > 0.75 * len(rows):
        return False
    positions_by_cell = defaultdict(set)
    for row in rows:
        for position, cell in enumerate(row):
            positions_by_cell[cell].add(position)
    set_like_count = sum(all(row) and len(set(row[1:])) == len(row[1:]) for row in rows)
    moving_count = sum(len(positions_by_cell[cell]) > 1 for row in rows for cell in row)
    # A header is the longest line, and none of its cells occurs again.
    body_cells = {cell.casefold() for row in rows[1:] for cell in row}
    has_header = lengths[0] == max(lengths) and body_cells.isdisjoint(map(str.casefold, rows[0]))
    return (
        set_like_count >= 0.9 * len(rows) and moving_count >= 0.2 * sum(lengths) and not has_header
    )


def read_baskets(
    source: DataFile, options: ReadOptions, count_format: CountFormat | None = None
) -> tuple[ParsedFile, CountFormat]:
    """Read baskets by `count_format`, or infer the format if that is None. Return both."""
    head, notes = source.head_records, list[str]()
    is_known_item = _make_item_predicate(options.known_columns, count_format)
    is_comment: Callable[[list[str]], bool]
    if count_format is None:
        skipped_lines, is_comment = _count_preamble_lines(head), partial(_is_comment, head=head)
    else:
        skipped_lines = _count_query_preamble_lines(head, is_known_item)
        is_comment = partial(_is_query_comment, is_known_item=is_known_item)
    if not skipped_lines and options.settings.header:
        skipped_lines = head[0][0]
    if skipped_lines:
        notes.append(f"{source.name}: the baskets begin below line {skipped_lines}.")
    baskets = _read_lines(source.name, _iter_baskets(source, skipped_lines, is_comment, notes))

    cells = DictionaryColumn.from_cells(pc.list_flatten(baskets))
    lengths = to_numpy(pc.list_value_length(baskets))
    starts = np.cumsum(lengths) - lengths
    first_cells = [cells.texts[code] for code in cells.codes[starts]]
    if count_format is None or count_format.has_basket_ids is None:
        occurrences = np.bincount(cells.codes)[cells.codes[starts]]
        has_ids = _infer_has_ids(source.name, first_cells, occurrences, options.known_columns)
    elif has_ids := count_format.has_basket_ids:
        _check_query_ids(source.name, first_cells, is_known_item)
    count_format = count_format or CountFormat(
        exact_item_names=are_item_ids(cells.texts), has_basket_ids=has_ids
    )

    record_mask = ~cells.missing_mask
    if has_ids:
        notes.append(f"{source.name}: took the first cell of each line as its id.")
        record_mask[starts] = False
        ids = first_cells
    else:
        ids = list(map(str, range(1, len(baskets) + 1)))
    interactions = Interactions(
        users=DictionaryColumn(np.arange(len(baskets), dtype=np.int32).repeat(lengths), ids),
        items=cells,
        counts=np.ones(len(record_mask), np.float32),
        record_mask=record_mask,
        user_mask=np.ones(len(baskets), bool),
        exact_item_names=count_format.exact_item_names,
    )
    return pivot_interactions(source.name, interactions, options.settings, notes), count_format


def _make_item_predicate(
    items: Sequence[str], count_format: CountFormat | None
) -> Callable[[str], bool]:
    """Return a function that tests whether a cell is one of the training set's `items`."""
    is_exact = count_format is not None and count_format.exact_item_names
    normalize = normalize_code if is_exact else normalize_name
    keys = set(map(normalize, items))
    return lambda cell: normalize(cell.strip()) in keys


def _is_numbered_header(row: list[str]) -> bool:
    """Return whether `row` is a header such as Item 1, Item 2, Item 3."""
    row = row[:100]
    stems = {re.sub(r"\d+$", "", cell) for cell in row if cell}
    is_numbered = all(cell.endswith((str(j), str(j + 1))) for j, cell in enumerate(row) if cell)
    return len(row) > 2 and len(stems) == 1 and stems != {""} and is_numbered


def _is_comment(row: list[str], head: Sequence[Record]) -> bool:
    """Return whether `row` is a comment, or a title padded with delimiters as no basket is."""
    has_prefix = row[0].startswith(_COMMENT_PREFIXES)
    if not has_prefix and (len(row) < 3 or any(row[1:])):
        return False
    baskets = [other for _, other in head if any(other[1:])]
    is_item = any(row[0] in basket[1:] for basket in baskets)
    return not is_item and (has_prefix or all(basket[-1] for basket in baskets))


def _is_query_comment(row: list[str], is_known_item: Callable[[str], bool]) -> bool:
    """Like `_is_comment`, but independent of the other lines of the file."""
    return row[0].startswith(_COMMENT_PREFIXES) and not is_known_item(row[0])


def _find_title_end(head: Sequence[Record]) -> int:
    """Return the number of the last of the first lines that an empty line follows, or 0."""
    line_numbers = [line for line, _ in head[:6]]
    return max((a for a, b in pairwise(line_numbers) if b > a + 1), default=0)


def _count_preamble_lines(head: Sequence[Record]) -> int:
    """Return the number of lines in a numbered header and in a title that has no item."""
    title_end = _find_title_end(head)
    title_cells = {cell for line, row in head if line <= title_end for cell in row if cell}
    body_cells = {cell for line, row in head if line > title_end for cell in row if cell}
    if len(head) < _MIN_LINES_FOR_TITLE or not title_cells.isdisjoint(body_cells):
        title_end = 0
    body = ((line, row) for line, row in head if line > title_end and not _is_comment(row, head))
    line, row = next(body, (title_end, []))
    return line if _is_numbered_header(row) else title_end


def _count_query_preamble_lines(
    head: Sequence[Record], is_known_item: Callable[[str], bool]
) -> int:
    """Like `_count_preamble_lines`, but by the training set's items instead of the other lines."""
    title_end = _find_title_end(head)
    if any(is_known_item(cell) for line, row in head if line <= title_end for cell in row):
        title_end = 0
    for line, row in head:
        if line > title_end and not _is_query_comment(row, is_known_item):
            is_header = _is_numbered_header(row) and not any(map(is_known_item, row))
            return line if is_header else title_end
    return title_end


def _iter_baskets(
    source: DataFile,
    skipped_lines: int,
    is_comment: Callable[[list[str]], bool],
    notes: list[str],
) -> Iterator[Record]:
    """Yield the records that are not comments, and then report the comments in `notes`."""
    comments = []
    for line, row in source.source.iter_checked_records(skipped_lines):
        if is_comment(row):
            comments.append(row[0][:60])
        else:
            yield line, row
    if comments:
        notes.append(
            f"{source.name}: left out lines that are no baskets: {format_names(comments)}."
        )


def _read_lines(file_name: str, records: Iterator[Record]) -> Cells:
    """Return `records` as an Arrow array of lists of strings."""
    list_type = pa.list_(pa.string())
    chunks, cell_count = [], 0
    while batch := list(islice(records, _LINES_PER_BATCH)):
        chunk = pa.array([row for _, row in batch], list_type)
        chunks.append(chunk)
        cell_count += len(chunk.values)
        check_record_count(file_name, cell_count, 1)
    if not chunks:
        raise HpoError(f"{file_name} has no baskets. Give it a line of items for each.")
    return pa.chunked_array(chunks, list_type)


def _infer_has_ids(
    file_name: str,
    first_cells: list[str],
    occurrences: NDArray[np.integer],
    known_items: Sequence[str],
) -> bool:
    """Return whether `first_cells` are increasing integers, or numbered names that occur once.

    `occurrences` is the (baskets,) number of times that each first cell occurs in the file.
    """
    integers = [cell for cell in first_cells if re.fullmatch(r"[0-9]{1,18}", cell)]
    is_mostly_integer = len(integers) >= max(_MIN_LINES_FOR_IDS, 0.9 * len(first_cells))
    if is_mostly_integer and (np.diff(np.array(integers, int)) > 0).all():
        if len(integers) == len(first_cells):
            return True
        pairs = enumerate(zip_longest(first_cells, integers))
        index = next(index for index, (cell, integer) in pairs if cell != integer)
        raise HpoError(
            f"{file_name}: the baskets begin with increasing ids, but basket {index + 1:,} begins "
            f"with {first_cells[index][:60]!r}. Give it an id, or remove its line."
        )
    return bool(
        len(first_cells) >= _MIN_LINES_FOR_IDS
        and all(re.search(r"\d", cell) for cell in first_cells)
        and occurrences.max() == 1
        and set(known_items).isdisjoint(first_cells)
    )


def _check_query_ids(file_name: str, ids: list[str], is_known_item: Callable[[str], bool]) -> None:
    """Raise for an id that is empty or is an item. An integer may be both an id and an item."""
    for index, basket_id in enumerate(ids):
        if not basket_id.strip() or (not basket_id.isdecimal() and is_known_item(basket_id)):
            raise HpoError(
                f"{file_name}: the training baskets begin with an id, but basket {index + 1:,} "
                f"begins with {basket_id[:60]!r}. Start each line with its id."
            )
