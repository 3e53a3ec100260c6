"""Files with typed columns, which Arrow reads: Parquet, directories of Parquet, and Feather."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from hpo.errors import HpoError
from hpo.io import limits
from hpo.io.arrow_types import convert_to_cells
from hpo.io.cells import strip_cells
from hpo.io.compression import open_decompressed
from hpo.io.source import HEAD_ROWS, Batch, Record, Source

_UNNAMED_INDEXES = ("__index_level_0__", "__null_dask_index__")
_INT96_UNIT = "us"  # Arrow's default, nanoseconds, overflows outside the years 1677 to 2262


class Contents(NamedTuple):
    schema: Any
    row_count: int
    batches: Iterable[Any]  # read on demand


class ArrowSource(Source):
    """Numeric columns keep their types. A pandas index that identifies the rows comes first."""

    format_name: str
    has_lines = False

    def __init__(self, path: Path) -> None:
        super().__init__(path.name, True, lambda records: (0, True))
        self._path = path
        self._range_index = range(0)
        with self._read_contents() as (schema, row_count, batches):
            names = schema.names
            limits.check_record_count(self.name, row_count, len(names))
            index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
            order = sorted(range(len(names)), key=lambda j: names[j] not in index_columns)
            if row_count and len(index_columns) == 1 and index_columns[0] in _UNNAMED_INDEXES:
                labels = pa.chunked_array([batch[index_columns[0]] for batch in batches])
                if len(labels.unique()) < row_count:
                    del order[0]
            self._column_order = order
            self.header = ["" if names[j] in _UNNAMED_INDEXES else names[j].strip() for j in order]
            # A RangeIndex is stored as metadata, not as a column.
            for metadata in (entry for entry in index_columns if isinstance(entry, dict)):
                index = range(metadata["start"], metadata["stop"], metadata["step"])
                if len(index) == row_count and (metadata["name"] or index != range(row_count)):
                    self._range_index = index
                    self.header = [metadata["name"] or "", *self.header]
        if not (row_count and self.header):
            raise HpoError(f"{self.name} is empty. It needs at least one row and one column.")

    @abstractmethod
    def _open_contents(self) -> AbstractContextManager[Contents]:
        """Open the file. Its batches can be read until the context exits."""

    @contextmanager
    def _read_contents(self) -> Iterator[Contents]:
        try:
            with self._open_contents() as contents:
                yield contents
        except HpoError:
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            raise HpoError(
                f"Cannot read {self._path} as {self.format_name}: {error}. Save it again."
            ) from error

    def iter_batches(self, column_indices: Collection[int] | None) -> Iterator[Batch]:
        offset = 0
        with self._read_contents() as contents:
            for batch in contents.batches:
                batch.validate(full=True)
                columns = [batch[j] for j in self._column_order]
                if index := self._range_index[offset : offset + len(batch)]:
                    columns.insert(0, pa.array(index))
                offset += len(batch)
                yield list(map(convert_to_cells, columns))

    def iter_rows(self, skip_lines: int = 0) -> Iterator[Record]:
        rows = chain([self.header], self._iter_text_rows())
        return islice(enumerate(rows, 1), skip_lines, None)

    def iter_records(self, skip_lines: int = 0) -> Iterator[Record]:
        """Yield every row, because a row of nulls in a typed file is never a separator."""
        return self.iter_rows(skip_lines)

    def _iter_text_rows(self) -> Iterator[list[str]]:
        """Convert `HEAD_ROWS` rows at a time, because most callers read only the first."""
        for batch in self.iter_batches(None):
            for start in range(0, len(batch[0]), HEAD_ROWS):
                slices = (cells[start : start + HEAD_ROWS] for cells in batch)
                columns = [strip_cells(cells).to_pylist() for cells in slices]
                yield from map(list, zip(*columns, strict=True))

    def locate_row(self, row_index: int) -> str:
        return f"row {row_index + 1}"


class ParquetSource(ArrowSource):
    format_name = "Parquet"

    @contextmanager
    def _open_contents(self) -> Iterator[Contents]:
        from pyarrow.parquet import ParquetFile

        with open_decompressed(self._path) as stream:
            file = ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit=_INT96_UNIT)
            batches = file.iter_batches(use_threads=False)
            yield Contents(file.schema_arrow, file.metadata.num_rows, batches)


class ParquetDirectorySource(ArrowSource):
    """The parts that Dask, Spark or pandas write. A directory `key=value` adds the column `key`."""

    format_name = "a directory of Parquet files"

    @contextmanager
    def _open_contents(self) -> Iterator[Contents]:
        from pyarrow import dataset

        file_format = dataset.ParquetFileFormat(coerce_int96_timestamp_unit=_INT96_UNIT)
        found = dataset.dataset(self._path, format=file_format, partitioning="hive")
        parts = sorted(found.get_fragments(), key=lambda part: _make_natural_key(part.path))
        schemas = [found.schema, *(part.physical_schema for part in parts)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        ordered = dataset.FileSystemDataset(parts, schema, file_format, found.filesystem)
        yield Contents(schema, ordered.count_rows(), ordered.to_batches(use_threads=False))


class FeatherSource(ArrowSource):
    format_name = "Feather"

    @contextmanager
    def _open_contents(self) -> Iterator[Contents]:
        with open_decompressed(self._path) as stream:
            file = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            batches = map(file.get_batch, range(file.num_record_batches))
            yield Contents(file.schema, file.count_rows(), batches)


def _make_natural_key(path: str) -> str:
    """Return a key that sorts part.2 before part.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)
