"""The exception for user errors, and helpers for its messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

PASSWORD_OPTION = re.compile(r"(?:pass(?:word|wd)?|pwd)\s*[=:]", re.IGNORECASE)
# A database URL that was parsed as a path has only one slash after the scheme.
_URL_CREDENTIALS = re.compile(r"((?:postgres[\w+]*:/+|\w://)[^\s:/@]*:)\S*@")
_URL_PASSWORD_OPTION = re.compile(r"(\w:/\S*?(?:pass(?:word|wd)?|pwd)=)[^\s'\"]*", re.IGNORECASE)


class HpoError(ValueError):
    """An error that the user can fix. The message names the cause and the remedy.

    Messages may quote user input, so the password of any URL in `message` is redacted.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(hide_passwords(message))


def hide_passwords(text: str) -> str:
    """Return `text` with the password of each URL replaced by ***."""
    text = _URL_PASSWORD_OPTION.sub(r"\1***", text)
    return _URL_CREDENTIALS.sub(r"\1***@", text)


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the closest of `known_names`, or "" if none is close."""
    known_names = list(known_names)
    # Transposed letters are the likeliest typo, but difflib rates them no closer than others.
    anagrams = [known for known in known_names if sorted(known) == sorted(name)]
    matches = get_close_matches(name, anagrams, n=1) or get_close_matches(name, known_names, n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
