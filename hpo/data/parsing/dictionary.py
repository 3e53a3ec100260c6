"""Dictionary encoding, so that each distinct text of a column is parsed only once."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hpo.data.parsing.numbers import MISSING_TOKENS
from hpo.io.cells import Cells, get_chunks, strip_cells, to_numpy


class DictionaryColumn(NamedTuple):
    """A column as (rows,) indices into its distinct texts, in order of first appearance."""

    codes: NDArray[np.int32]
    texts: list[str]

    @classmethod
    def from_cells(cls, cells: Cells) -> Self:
        """Encode `cells`, ignoring surrounding whitespace. Null becomes an empty string."""
        chunked = pa.chunked_array(get_chunks(cells), cells.type)
        encoded = chunked.dictionary_encode(null_encoding="encode").combine_chunks()
        stripped = strip_cells(encoded.dictionary).dictionary_encode()
        codes = to_numpy(stripped.indices)[to_numpy(encoded.indices)]
        return cls(codes, stripped.dictionary.to_pylist())

    def match(self, predicate: Callable[[str], object]) -> NDArray[np.bool_]:
        """Return a (rows,) mask of the cells whose text satisfies `predicate`."""
        return np.array([bool(predicate(text)) for text in self.texts], bool)[self.codes]

    @property
    def missing_mask(self) -> NDArray[np.bool_]:
        return self.match(MISSING_TOKENS.__contains__)
