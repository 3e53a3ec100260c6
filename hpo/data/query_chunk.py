"""The result of reading queries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hpo.data.dataset import Dataset


class QueryChunk(NamedTuple):
    dataset: Dataset
    kept: list[Any]  # the columns named by `keep`, as Arrow chunked arrays of text
    notes: tuple[str, ...]

    @classmethod
    def concatenate(cls, chunks: Sequence[QueryChunk]) -> QueryChunk:
        """Concatenate the rows of `chunks`, and keep each distinct note once."""
        import pyarrow as pa

        kept = [
            pa.chunked_array([array for cells in parts for array in cells.chunks], parts[0].type)
            for parts in zip(*(chunk.kept for chunk in chunks), strict=True)
        ]
        notes = dict.fromkeys(note for chunk in chunks for note in chunk.notes)
        return cls(Dataset.concatenate([chunk.dataset for chunk in chunks]), kept, tuple(notes))
