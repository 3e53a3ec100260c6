"""Detect a footnote that a spreadsheet has padded to the width of the table."""

import re

from hpo.config.data import SKIP_ROWS_HINT
from hpo.data.frame import Frame
from hpo.errors import HpoError

_MAX_CHECKED_COLUMNS = 50
_FOOTNOTE = re.compile(r"(?i)[*©†]|(source|note|generated|exported|copyright)s?\b|.*: |(\S+ ){6}")


def reject_footnote(frame: Frame) -> None:
    """Raise if the last row has only a sentence, which would become an id or a label."""
    row = len(frame) - 1
    columns = range(min(len(frame.header), _MAX_CHECKED_COLUMNS))
    first_cell, *other_cells = (frame.get_cell(row, column) for column in columns)
    if other_cells and not any(other_cells) and _FOOTNOTE.match(first_cell):
        raise HpoError(
            f"{frame.locate_cell(row, 0)}: the row has only this text, like a footnote. "
            f"{SKIP_ROWS_HINT} If it is data, fill in another of its cells."
        )
