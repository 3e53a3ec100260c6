"""What a column's name says about its relation to time."""

import re

_GENERIC_WORDS = {"date", "datetime", "time", "timestamp", "ts", "t", "dt", "ds", "utc"}
_PERIOD_WORDS = {"year", "yr", "quarter", "month", "week", "day", "hour", "minute", "second"}
_STEP_WORDS = {"period", "step", "timestep", "epoch", "era", "tick"}
_BIRTH = re.compile(r"birth|born|(^|[^a-z])dob([^a-z]|$)")


def is_time_name(name: str) -> bool:
    """Return whether `name` contains a word such as time, year or step."""
    words = {word.removesuffix("s") for word in _split_words(name)} | _split_words(name)
    return not words.isdisjoint(_GENERIC_WORDS | _PERIOD_WORDS | _STEP_WORDS)


def is_generic_time_name(name: str) -> bool:
    """Return whether `name` is only a word such as date, and so means the time of the row."""
    words = _split_words(name)
    return bool(words) and words <= _GENERIC_WORDS


def is_birth_name(name: str) -> bool:
    return bool(_BIRTH.search(name.lower()))


def _split_words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
