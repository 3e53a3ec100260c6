"""The only way from new input to a `Dataset`: apply a stored schema.

Every query row gives exactly one row, whose values depend only on its cells and the schema.
"""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from hpo.data.query_chunk import QueryChunk
from hpo.data.schema import Schema

__all__ = ["QueryChunk", "iter_queries", "load_queries"]


def iter_queries(source: Any, schema: Schema, *, keep: Sequence[str] = ()) -> Iterator[QueryChunk]:
    """Yield the queries of `source`, with the columns named in `keep` as text.

    `source` is a path, a DataFrame, an array, a sparse matrix or item names. A file with one query
    per row is read a few megabytes at a time. Any other source gives one chunk.
    """
    if isinstance(source, str | PathLike):
        from hpo.data.query_file import QueryFile

        yield from QueryFile(Path(source), schema, keep).iter_chunks()
    else:
        yield load_queries(source, schema, keep=keep)


def load_queries(source: Any, schema: Schema, *, keep: Sequence[str] = ()) -> QueryChunk:
    """Return the rows of `iter_queries` as one chunk."""
    # Each reader is imported only for its own input: files need Arrow, and frames need pandas.
    if isinstance(source, str | PathLike):
        from hpo.data.query_file import QueryFile

        return QueryFile(Path(source), schema, keep).read_all()
    from hpo.data.in_memory.frames import to_pandas
    from hpo.data.in_memory.queries import read_queries

    if schema.items and not keep:
        from hpo.data.in_memory.records import is_record_input, read_records

        source = to_pandas(source)
        if is_record_input(source, schema):
            return read_records(source, schema)
    return read_queries(source, schema, keep)
