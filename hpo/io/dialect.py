"""Detect a text file's delimiter. CleverCSV chooses if several characters could be it."""

import re
from itertools import groupby

_MAX_LINES = 100
_MAX_SAMPLE_LENGTH = 20_000  # characters that CleverCSV parses with each dialect
_QUOTED_CELL = re.compile(r'(?<![^\s,;|:])(?:"[^"]*")+')
_DOUBLE_COLON = "¦"  # CleverCSV takes only delimiters of one character
_SYMBOLS = ("\t", ";", ",", "|", _DOUBLE_COLON)
_ALIGNED_NUMBERS = re.compile(r"\d {2,}\d")


def detect_delimiter(text: str) -> str:
    """Return the delimiter of `text`, or "," if it has one column. " " means any whitespace."""
    all_lines = _QUOTED_CELL.sub("q", text).replace("::", _DOUBLE_COLON).split("\n")
    lines = [line.strip(" ") for line in all_lines if line.strip()][:_MAX_LINES]
    candidates = _find_candidates(lines) or [","]
    if len(candidates) > 1:
        from clevercsv import Detector  # the import takes longer than reading a typical file

        text = "\n".join(line[: _MAX_SAMPLE_LENGTH // 5] for line in lines) + "\n"
        sample = re.sub(" +", " ", text[:_MAX_SAMPLE_LENGTH].rpartition("\n")[0])
        dialect = Detector().detect(sample, delimiters=candidates, method="consistency")
        candidates = [dialect.delimiter] if dialect and dialect.delimiter else candidates
    return candidates[0].replace(_DOUBLE_COLON, "::")


def _find_candidates(lines: list[str]) -> list[str]:
    """Return the characters that could be the delimiter, as opposed to part of the cells."""
    body = lines[len(lines) // 2 :]  # below any title
    common = [symbol for symbol in _SYMBOLS if 2 * sum(symbol in x for x in lines) >= len(lines)]
    if not common:
        has_spaces = all(" " in line or line.isdecimal() for line in body) and " " in "".join(body)
        return [symbol for symbol in _SYMBOLS if symbol in "".join(body)] + [" "] * has_spaces
    # A symbol inside the cells is absent from the header, so it spans one line less.
    spans = {symbol: _count_consecutive_lines(lines, symbol) for symbol in common}
    symbols = [symbol for symbol in common if spans[symbol] == max(spans.values())]
    return symbols + [" "] * all(map(_ALIGNED_NUMBERS.search, body))


def _count_consecutive_lines(lines: list[str], symbol: str) -> int:
    runs = groupby(symbol in line for line in lines)
    return max((sum(run) for _, run in runs), default=0)
