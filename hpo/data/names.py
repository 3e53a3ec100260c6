"""Match column, item and level names regardless of how they were typed."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

_IGNORED_CHARACTERS = str.maketrans(dict.fromkeys("'’‘ʻ\u200b\ufeff"))
_INTEGRAL_FLOAT = re.compile(r"^(-?\d+)[.,]0+$")
_SEPARATORS = re.compile(r"[\s_.,\-‐–]+")
_SPACE_NOT_BETWEEN_DIGITS = re.compile(r"(?<!\d) | (?!\d)")


def normalize_name(name: str) -> str:
    """Return `name` without case, Unicode form, spaces, underscores and light punctuation.

    R writes "Red-tailed Hawk" as Red.tailed.Hawk. Numbers stay separate: otu_1_1 is not otu_11.
    """
    if name.isascii() and name.isalnum():
        return name.lower()
    folded = unicodedata.normalize("NFKC", name).casefold().translate(_IGNORED_CHARACTERS)
    return _SPACE_NOT_BETWEEN_DIGITS.sub("", _SEPARATORS.sub(" ", folded)) or name.strip()


def normalize_code(code: str) -> str:
    """Return an id or level unchanged, except 10 for the 10.0 that pandas writes beside a NaN."""
    return _INTEGRAL_FLOAT.sub(r"\1", code)


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest of `known_names`, or "" if none is close."""
    names_by_key = {normalize_name(known_name): known_name for known_name in known_names}
    matches = get_close_matches(normalize_name(name), names_by_key, n=1, cutoff=0.7)
    return f" Did you mean {names_by_key[matches[0]]!r}?" if matches else ""


def format_names(names: Sequence[str], limit: int = 5) -> str:
    """Quote the first `limit` names for a message, and count the others."""
    quoted = ", ".join(repr(str(name)) for name in islice(names, limit))
    return quoted + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def find_first_duplicate(names: Iterable[str]) -> int | None:
    """Return the index of the first name that equals an earlier one."""
    seen: set[str] = set()
    for index, name in enumerate(names):
        if name in seen:
            return index
        seen.add(name)
    return None
