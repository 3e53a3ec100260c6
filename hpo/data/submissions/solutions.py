"""Read a submission with one value per id, together with its solution."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pyarrow import compute as pc

from hpo.data.data_file import open_file
from hpo.data.names import format_names
from hpo.data.parsing.numbers import is_word
from hpo.data.submissions.keyed import (
    ID_AND_VALUE_NAMES,
    match_ids,
    read_unique_ids,
    select_columns,
)
from hpo.errors import HpoError
from hpo.io.cells import Cells, contains_character
from hpo.io.csv_writer import ESCAPED_FORMULA_PATTERN


def read_predictions_and_solution(
    submission: Path, solution: Path
) -> tuple[NDArray[np.generic], NDArray[np.generic]]:
    """Return the (rows,) predicted and expected values, in the solution's order.

    They are float64 if both files hold numbers, and otherwise text.
    """
    predicted, expected = _ValueFile(submission), _ValueFile(solution)
    order = np.argsort(match_ids(predicted.name, predicted.ids, expected.name, expected.ids))
    # With a numeric solution, a rare word among the predictions is an invalid cell, not a class.
    if expected.compute_text_fraction() == 0 and predicted.compute_text_fraction() < 0.01:
        return predicted.parse_numbers()[order], expected.parse_numbers()
    return predicted.get_labels()[order], expected.get_labels()


def _unescape_formulas(cells: Cells) -> Cells:
    """Remove the apostrophe that keeps an id or a label text in a spreadsheet."""
    if not contains_character(cells, "'"):
        return cells
    return pc.replace_substring_regex(cells, ESCAPED_FORMULA_PATTERN, r"\1")


class _ValueFile:
    """A file with a column of unique ids and a column of non-missing values."""

    def __init__(self, path: Path) -> None:
        self._frame = open_file(path).read_frame()
        id_column, self._value_column = select_columns(self._frame, ID_AND_VALUE_NAMES)
        self.name, self.ids = self._frame.name, read_unique_ids(self._frame, id_column)
        self.ids = _unescape_formulas(self.ids)
        self._values = self._frame.encode_column(self._value_column)
        self._reject_missing(self._values.missing_mask)

    def compute_text_fraction(self) -> float:
        is_text = self._values.match(lambda text: is_word(text) or text.isalpha() or text == "-")
        return float(is_text.mean())

    def parse_numbers(self) -> NDArray[np.floating]:
        parsed = self._frame.parse_numbers(self._value_column)
        self._frame.resolve_numbers([parsed])
        self._reject_missing(~np.isfinite(parsed.values))
        return parsed.values

    def get_labels(self) -> NDArray[np.str_]:
        return np.array(
            _unescape_formulas(self._frame.get_names(self._value_column)).to_pylist(), str
        )

    def _reject_missing(self, is_missing: NDArray[np.bool_]) -> None:
        if is_missing.any():
            ids = format_names(self.ids.filter(is_missing).to_pylist(), 3)
            raise HpoError(f"{self.name} has no value for {ids}. Add it.")
