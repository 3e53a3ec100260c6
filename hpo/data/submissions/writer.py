"""Write predictions as a CSV submission, through Arrow."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from hpo.data.dataset import Dataset, SubmissionTemplate
from hpo.data.names import find_first_duplicate
from hpo.errors import HpoError
from hpo.io.atomic import atomic_write
from hpo.io.csv_writer import escape_formula

DEFAULT_HEADER = ("Id", "Expected")
_LINES_PER_BLOCK = 1_000_000
_POSSIBLE_FORMULA = r"^\s*([=@]|[+-](?s:.*)[^\d.,])|[\t\r]"


class SubmissionWriter:
    """Writes a header, and then batches of predictions.

    Text that a spreadsheet would evaluate is escaped. With a template that has ids, the header,
    the ids and the labels are not, because a grader compares them verbatim.

    Args:
        file: The output.
        template: Defines the header. If it has ids, it also defines the order of the lines, and
            all rows must be written in one batch.
        labels: The sorted class labels, if the predictions are their probabilities. The template
            selects the columns to write. By default, that is the second of two labels, or all.
        extra_names: The names of additional columns.
    """

    def __init__(
        self,
        file: BinaryIO,
        template: SubmissionTemplate | None,
        labels: Sequence[str],
        extra_names: Sequence[str],
    ) -> None:
        header = template.header if template else DEFAULT_HEADER
        self._label_indices = []
        if labels:
            default_labels = labels[-1:] if len(labels) == 2 else labels
            output_labels = template.labels if template and template.labels else default_labels
            if len(header) != len(output_labels) + 1:
                header = (header[0], *output_labels)
            self._label_indices = [labels.index(label) for label in output_labels]
        names = [*header, *extra_names]
        if extra_names and (duplicate := find_first_duplicate(names)) is not None:
            raise HpoError(
                f"The output would have the column {names[duplicate]!r} twice. "
                "Leave it out of --keep."
            )
        self._template = template if template and len(template.ids) else None
        self._file, self._line_count = file, 0
        line = io.StringIO()
        cells = [*(header if self._template else map(escape_formula, header))]
        csv.writer(line, lineterminator="\n").writerow([*cells, *map(escape_formula, extra_names)])
        file.write(line.getvalue().encode())

    def write_batch(
        self, dataset: Dataset, predictions: NDArray[np.generic], extra_columns: Sequence[Any] = ()
    ) -> None:
        """Write the predictions for the rows of `dataset`.

        Args:
            dataset: The queries.
            predictions: (rows,) labels or values, or (rows, labels) probabilities, with one line
                per row; or (rows, items) indicators or probabilities, with one line per cell.
            extra_columns: NumPy or Arrow columns of length rows, copied to each line of a row.
        """
        if len(predictions) != len(dataset):
            raise ValueError(f"There are {len(predictions)} predictions for {len(dataset)} rows.")
        value_columns = [predictions[:, j] for j in self._label_indices]
        value_columns = value_columns or [predictions.reshape(-1)]
        has_line_per_cell = predictions.ndim == 2 and not self._label_indices
        lines_per_row = predictions.shape[1] if has_line_per_cell else 1
        extra_columns = [_escape_text_column(column) for column in extra_columns]
        line_count = len(value_columns[0])
        for start in range(0, line_count, _LINES_PER_BLOCK):
            block = slice(start, min(start + _LINES_PER_BLOCK, line_count))
            ids: Any
            if self._template:
                cells, ids = self._template.cells[block], self._template.ids[block]
            elif has_line_per_cell:
                cells = np.arange(block.start, block.stop)
                ids = _make_cell_ids(self._line_count + 1, len(cells))
            else:
                cells, ids = np.arange(block.start, block.stop), dataset.ids[block]
            values = [column[cells] for column in value_columns]
            extras = [column.take(cells // lines_per_row) for column in extra_columns]
            columns = [ids, *values]
            if not (self._template or has_line_per_cell):
                columns = [_escape_text_column(column) for column in columns]
            self._write_columns([*columns, *extras])
            self._line_count += len(cells)

    def _write_columns(self, columns: Sequence[Any]) -> None:
        """Write NumPy or Arrow arrays. Bytes are UTF-8 text, and NaN is an empty cell."""
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        from hpo.io.cells import contains_character, from_numpy, is_text

        arrays = [from_numpy(c) if isinstance(c, np.ndarray) else c for c in columns]
        # Arrow quotes either all text cells or none.
        needs_quotes = any(
            contains_character(cells, character)
            for cells in filter(is_text, arrays)
            for character in '",\r\n'
        )
        options = arrow_csv.WriteOptions(
            include_header=False, quoting_style="needed" if needs_quotes else "none"
        )
        buffer = pa.BufferOutputStream()
        arrow_csv.write_csv(pa.Table.from_arrays(arrays, [""] * len(arrays)), buffer, options)
        self._file.write(buffer.getvalue())


def _make_cell_ids(first_number: int, count: int) -> Any:
    """Return `count` Arrow strings, such as row_1, row_2, starting at `first_number`."""
    from pyarrow import compute as pc

    from hpo.io.cells import from_numpy

    numbers = from_numpy(np.arange(first_number, first_number + count)).cast("string")
    return pc.binary_replace_slice(numbers, 0, 0, "row_")


def _escape_text_column(column: Any) -> Any:
    """Escape formulas in a NumPy or Arrow column, if it holds text."""
    import pyarrow as pa
    from pyarrow import compute as pc

    from hpo.io.cells import from_numpy

    if isinstance(column, np.ndarray):
        if column.dtype.kind != "U":
            return column
        column = from_numpy(column)
    if not pc.any(pc.match_substring_regex(column, _POSSIBLE_FORMULA)).as_py():
        return column
    return pa.array(map(escape_formula, column.to_pylist()), pa.string())


@contextmanager
def open_submission_writer(
    path: Path,
    template: SubmissionTemplate | None,
    labels: Sequence[str] = (),
    extra_names: Sequence[str] = (),
) -> Iterator[SubmissionWriter]:
    """Yield a writer whose file replaces `path` when the block exits without an exception."""
    with atomic_write(path) as file:
        yield SubmissionWriter(file, template, labels, extra_names)


def write_submission(
    path: Path,
    predictions: NDArray[np.generic],
    test: Dataset,
    template: SubmissionTemplate | None,
    labels: Sequence[str] = (),
) -> None:
    with open_submission_writer(path, template, labels) as writer:
        writer.write_batch(test, predictions)
