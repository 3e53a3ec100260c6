"""Map the sparse matrix of a wide feature to vectors, by statistics of one fold's rows."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from hpo.data.dataset import Arrays
from hpo.models.wide.matrices import (
    Matrix,
    compute_squared_norms,
    join_columns,
    normalize_rows,
    replace_entries,
    select_columns,
)
from hpo.models.wide.ngrams import HASH_COUNT

MAX_TEXT_TERMS = 500_000  # the most frequent are kept


class Encoder(ABC):
    """Its whole fitted state is `arrays`, the result of `learn`."""

    name: ClassVar[str]  # a part of the names of its stored arrays

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    @classmethod
    @abstractmethod
    def learn(cls, matrix: Matrix) -> Arrays:
        """Return the statistics of the training rows `matrix`."""

    @abstractmethod
    def transform(self, matrix: Matrix) -> Matrix:
        """Return a vector for each row of `matrix`, which depends on no other row."""


class IdentityEncoder(Encoder):
    """For dense vectors, whose scale the encoder that made them has chosen."""

    name = "identity"

    @classmethod
    def learn(cls, matrix: Matrix) -> Arrays:
        return {}

    def transform(self, matrix: Matrix) -> Matrix:
        return matrix


class MaxAbsEncoder(Encoder):
    """Scales each column by its largest magnitude, and all by the mean length of a row.

    It is linear, so a target that is linear in the columns stays so.
    """

    name = "maxabs"

    @classmethod
    def learn(cls, matrix: Matrix) -> Arrays:
        columns, positions = np.unique(matrix.indices, return_inverse=True)
        maxima = np.zeros(len(columns))
        np.maximum.at(maxima, positions, np.abs(matrix.data, dtype=np.float64))
        scaled = replace_entries(matrix, matrix.data / maxima[positions])
        mean_length = np.sqrt(compute_squared_norms(scaled).mean()) or 1.0
        return {"columns": columns, "weights": 1 / (maxima * mean_length)}

    def transform(self, matrix: Matrix) -> Matrix:
        selected = select_columns(matrix, self.arrays["columns"])
        return replace_entries(selected, selected.data * self.arrays["weights"][selected.indices])


class TfidfEncoder(Encoder):
    """Sublinear TF-IDF of counts, with rows of unit length. Unseen columns are ignored."""

    name = "tfidf"
    max_columns: ClassVar[int | None] = None

    @classmethod
    def learn(cls, matrix: Matrix) -> Arrays:
        columns, frequencies = np.unique(matrix.indices, return_counts=True)
        kept = np.sort(np.argsort(-frequencies, kind="stable")[: cls.max_columns])
        idf = 1 + np.log((1 + matrix.shape[0]) / (1 + frequencies[kept]))
        return {"columns": columns[kept], "weights": idf.astype(np.float32)}

    def transform(self, matrix: Matrix) -> Matrix:
        return normalize_rows(self._weight_counts(matrix))

    def _weight_counts(self, matrix: Matrix) -> Matrix:
        counts = select_columns(matrix, self.arrays["columns"])
        # A query may have a value that is no count. Below 1, the term frequency is the value.
        frequencies = np.minimum(counts.data, 1) + np.log(np.maximum(counts.data, 1))
        return replace_entries(counts, frequencies * self.arrays["weights"][counts.indices])


class TextEncoder(TfidfEncoder):
    """TF-IDF of `count_ngrams`, in which words and characters each have half the weight."""

    name = "text"
    max_columns = MAX_TEXT_TERMS

    def transform(self, matrix: Matrix) -> Matrix:
        weighted = self._weight_counts(matrix)
        word_count = np.searchsorted(self.arrays["columns"], HASH_COUNT)
        halves = [weighted[:, :word_count], weighted[:, word_count:]]
        return join_columns(list(map(normalize_rows, halves))) * np.float32(np.sqrt(0.5))
