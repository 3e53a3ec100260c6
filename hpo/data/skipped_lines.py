"""Apply the training file's `skip_rows` to a test or query file, without dropping a query."""

import re
from typing import TYPE_CHECKING, Self

from hpo.config.base import FrozenModel
from hpo.config.data import SkipRows, get_skipped_line_numbers

if TYPE_CHECKING:
    from hpo.io.source import Source

_MAX_STORED_LINES = 1000


class SkippedLines(FrozenModel):
    """The lines that the training file has above its header and directly below it.

    Another file may have the same lines or none, so its lines are skipped only if they repeat them.

    Attributes:
        leading_count: The number of skipped lines above the header.
        words_by_line: Each line's number, and its words.
    """

    leading_count: int = 0
    words_by_line: tuple[tuple[int, tuple[str, ...]], ...] = ()

    @classmethod
    def from_source(cls, source: Source, skip_rows: SkipRows | None) -> Self:
        lines = list(get_skipped_line_numbers(skip_rows)[:_MAX_STORED_LINES])
        leading_count = sum(line == rank for rank, line in enumerate(lines, 1))
        top_lines = [line for rank, line in enumerate(lines, 1) if line <= rank + 1]
        texts = source.read_lines(top_lines) if top_lines else {}
        words_by_line = tuple((line, _split_words(text)) for line, text in texts.items())
        return cls(leading_count=leading_count, words_by_line=words_by_line)

    def find_repeated_lines(self, source: Source) -> set[int]:
        """Return the numbers of the lines of `source` to skip. It may lack some of the columns."""
        stored_words = dict(self.words_by_line)
        texts = source.read_lines(stored_words) if stored_words else {}
        lines = {
            line
            for line, text in texts.items()
            if any(map(str.isalpha, text)) and set(_split_words(text)) <= set(stored_words[line])
        }
        if lines and min(lines) <= self.leading_count:  # the other lines may hold a date or a name
            lines.update(range(1, self.leading_count + 1))
        return lines


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(re.findall(r"\w+", text)))
