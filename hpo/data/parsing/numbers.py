"""Parse one cell as a number, allowing thousands separators and missing-value tokens."""

import re
import unicodedata

import numpy as np

MISSING_TOKENS = ("", "NA", "N/A", "#N/A", "NaN", "nan", "<NA>", "NULL")
UNCOUNTED_TOKENS = ("x", "X")  # present, but not counted
OTHER_SEPARATOR = {".": ",", ",": "."}

# These are missing values in a numeric column, but can be levels in a category column.
_NUMERIC_MISSING_TOKENS = {*map(str.lower, MISSING_TOKENS), "none", "-nan", "-", "–", "—", "."}
_SPECIAL_VALUES = (
    dict.fromkeys(_NUMERIC_MISSING_TOKENS, np.nan)
    | {"true": 1.0, "false": 0.0}
    | {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
)
_TO_ASCII = str.maketrans("−’", "-'")
_TO_FLOAT_SYNTAX = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[+-]?(([0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)(e[+-]?[0-9]+)?"
        rf"|[1-9][0-9]{{0,2}}([{thousands} '][0-9]{{3}})+([{decimal}][0-9]*)?)"
    )
    for decimal, thousands in OTHER_SEPARATOR.items()
}


def parse_number(text: str, decimal_separator: str = ".") -> float | None:
    """Return the value of `text`: NaN if it is a missing value, and None if it is not a number."""
    text = text.strip().lower()
    if not text.isascii():
        if "No" in map(unicodedata.category, text):  # NFKC would turn 10² into 102
            return None
        text = unicodedata.normalize("NFKC", text).translate(_TO_ASCII)
    if len(text) < 400 and _NUMBER_PATTERNS[decimal_separator].fullmatch(text):
        return float(text.translate(_TO_FLOAT_SYNTAX[decimal_separator]))
    return _SPECIAL_VALUES.get(text)


def is_word(text: str) -> bool:
    """Return whether `text` is not a number with either separator, a missing value or an X."""
    if text in UNCOUNTED_TOKENS:
        return False
    return parse_number(text) is None and parse_number(text, ",") is None
