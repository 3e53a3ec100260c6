"""Category features, encoded as indices into their levels."""

import math
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from hpo.data.column_types.base import Column, ColumnType
from hpo.data.dataset import UNSEEN
from hpo.data.names import normalize_code
from hpo.data.parsing.numbers import parse_number
from hpo.data.parsing.rules import ParsingRules

_MAX_EXACT_DIGITS = 15  # longer numeric codes can collide as float64


class CategoryColumn(ColumnType):
    """A cell matches a level exactly, or else after normalization, or else as a number.

    The last rule matches the 1234 that pandas or Parquet makes of the level "01234".
    """

    type: Literal["category"] = "category"
    levels: tuple[str, ...]
    ignores_case: bool = True  # False if two levels differ only in case or Unicode form

    @classmethod
    def accepts(cls, column: Column) -> bool:
        return column.get_value_type() == "text"

    @classmethod
    def fit(cls, column: Column, rules: ParsingRules) -> Self:
        texts = {text for text in column.to_dictionary()[1] if text is not None}
        if not column.is_typed:
            spellings = (normalize_code(text) for text in texts if not rules.is_missing(text))
            # Each level keeps the spelling that sorts first.
            by_key = {normalize_level(text): text for text in sorted(spellings, reverse=True)}
            texts = set(by_key.values())
        return cls.from_levels(column.name, sorted(texts))

    @classmethod
    def from_levels(cls, name: str, levels: Sequence[str]) -> Self:
        ignores_case = len(set(map(normalize_level, levels))) == len(levels)
        return cls(name=name, levels=tuple(levels), ignores_case=ignores_case)

    def encode(self, column: Column, rules: ParsingRules) -> NDArray[np.floating]:
        codes, texts = column.to_dictionary()
        return np.array([self._encode_text(text, rules) for text in texts], np.float64)[codes]

    def _encode_text(self, text: str | None, rules: ParsingRules) -> float:
        if text is None:
            return np.nan
        if text in self._index_by_level:
            return self._index_by_level[text]
        text = text.strip()
        if rules.is_missing(text):
            return np.nan
        text = normalize_code(text)
        index = self._index_by_level.get(text, self._index_by_key.get(self._get_key(text)))
        if index is None and (number := _parse_numeric_code(text)) is not None:
            index = self._index_by_number.get(number)
        return UNSEEN if index is None else index

    def _get_key(self, text: str) -> str:
        return normalize_level(text) if self.ignores_case else text

    @cached_property
    def _index_by_level(self) -> dict[str, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        return {self._get_key(level.strip()): index for index, level in enumerate(self.levels)}

    @cached_property
    def _index_by_number(self) -> dict[float | None, int]:
        """A number that several levels spell, as "01" and "001" do, matches none of them."""
        indices: dict[float | None, int] = {}
        for index, number in enumerate(map(_parse_numeric_code, self.levels)):
            indices[number] = UNSEEN if number in indices else index
        return indices


def normalize_level(text: str) -> str:
    """Fold the case of a word. A code such as A1 or Gd keeps its case, which may be significant."""
    text = unicodedata.normalize("NFKC", text)
    if len(text) < 3 or any(map(str.isdigit, text)):
        return text
    return text.casefold().rstrip(".")


def _parse_numeric_code(text: str) -> float | None:
    if len(text) > _MAX_EXACT_DIGITS:
        return None
    number = parse_number(text, "," if "," in text else ".")
    return number if number is not None and math.isfinite(number) else None
