"""Free-text features. The text stays unparsed, because each fold fits its own vocabulary."""

import re
import unicodedata
from typing import ClassVar, Literal, Self

import numpy as np

from hpo.data.blocks import UNSPACED_SCRIPTS
from hpo.data.column_types.base import Column, ColumnType
from hpo.data.parsing.rules import ParsingRules

MAX_TEXT_LENGTH = 20_000  # characters; the rest of a longer text is dropped
MIN_MEAN_WORDS = 2.5  # ids, codes and the names of people have fewer
MIN_DISTINCT_TEXTS = 4
MIN_DISTINCT_SHORT_TEXTS = 20
MAX_LEVELS = 100  # a column of sentences with more distinct values is text, even if they repeat
MIN_SENTENCE_WORDS = 5
_SAMPLE_SIZE = 500
_SAMPLED_LENGTH = 200
# Two characters of a script without spaces, or else a run of characters that has a letter.
_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]{{1,2}}|[^\W\d_][^\s{UNSPACED_SCRIPTS}]*")


class TextColumn(ColumnType):
    type: Literal["text"] = "text"
    is_wide: ClassVar[bool] = True

    @classmethod
    def accepts(cls, column: Column) -> bool:
        """Free text has several words in a cell, and too many distinct cells for a category."""
        present, is_mostly_distinct = _list_distinct_texts(column)
        if len(present) < MIN_DISTINCT_TEXTS:
            return False
        sample = present[:: len(present) // _SAMPLE_SIZE + 1]
        mean_words = np.mean([len(_WORD.findall(text[:_SAMPLED_LENGTH])) for text in sample])
        if is_mostly_distinct:
            return bool(mean_words >= MIN_MEAN_WORDS)
        return bool(len(present) > MAX_LEVELS and mean_words >= MIN_SENTENCE_WORDS)

    @classmethod
    def accepts_only_feature(cls, column: Column) -> bool:
        """Return whether a table's only feature is text, however short, as names are."""
        present, is_mostly_distinct = _list_distinct_texts(column)
        return is_mostly_distinct and len(present) >= MIN_DISTINCT_SHORT_TEXTS

    @classmethod
    def fit(cls, column: Column, rules: ParsingRules) -> Self:
        return cls(name=column.name)

    def encode(self, column: Column, rules: ParsingRules) -> np.ndarray:
        """Return (rows,) texts, with "" for a missing one."""
        codes, texts = column.to_dictionary()
        return np.array([_clean_text(text or "", rules) for text in texts], object)[codes]


def _list_distinct_texts(column: Column) -> tuple[list[str], bool]:
    """Return the distinct non-empty texts, and whether they number over half of such cells."""
    if column.get_value_type() != "text" or column.is_categorical:
        return [], False
    codes, texts = column.to_dictionary()
    present = [text for text in texts if text]
    return present, bool(2 * len(present) > np.array(list(map(bool, texts)))[codes].sum())


def _clean_text(text: str, rules: ParsingRules) -> str:
    text = text.strip()[:MAX_TEXT_LENGTH]
    if rules.is_missing(text):
        return ""
    # A lone surrogate, which a Python string can hold, has no UTF-8 form.
    return unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
