"""Read a submission's ids, order and header from submission_ids.csv and sample_submission.csv."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from hpo.config.tasks import TaskName
from hpo.data.data_file import open_file
from hpo.data.dataset import Dataset, SubmissionTemplate
from hpo.data.frame import Frame
from hpo.data.layouts.columns.vocabulary import find_columns
from hpo.data.names import format_names, normalize_name, suggest_name
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.data.submissions.keyed import (
    ID_AND_VALUE_NAMES,
    match_ids,
    read_unique_ids,
    select_columns,
)
from hpo.data.submissions.label_columns import match_label_columns
from hpo.data.submissions.sample_keys import QuerySource, find_table_rows
from hpo.data.submissions.writer import DEFAULT_HEADER
from hpo.errors import HpoError
from hpo.io.cells import Cells, to_bytes, to_numpy

_REMEDY = "Use the file that was made for this test set."


def load_template(
    test: Dataset,
    task: TaskName,
    submission_ids: Path | None,
    sample_submission: Path | None,
    train: Dataset | None = None,
    source: QuerySource | None = None,
    encoding: str | None = None,
) -> SubmissionTemplate | None:
    """Return the template for `test`, or None if neither file is given.

    `submission_ids` defines the ids and their order. `sample_submission` defines the header, and
    the ids too if it is the only file. Its probability columns must match the labels of `train`.
    `source` is the file of `test`, in which a table's sample may have its key. `encoding` is the
    setting of that name.
    """
    template = mapped_ids = None
    if submission_ids is not None and task != "recommend":
        raise HpoError(
            "submission_ids maps ids to species and checklists, which a table lacks. "
            "Give sample_submission instead."
        )

    def read_frame(path: Path | None) -> Frame | None:
        return None if path is None else open_file(path, encoding=encoding).read_frame()

    with ThreadPoolExecutor(1) as pool:  # each file has a row for every cell of the test set
        pending_sample = pool.submit(read_frame, sample_submission)
        if (mapping := read_frame(submission_ids)) is not None:
            template, mapped_ids = _read_id_mapping(mapping, test)
    if (frame := pending_sample.result()) is None:
        return template
    target = train.target if train is not None and task == "classify" else None
    columns = select_columns(frame, ID_AND_VALUE_NAMES, allow_extra=target is not None)
    id_column, *value_columns = columns
    header = tuple(frame.header[column] for column in columns)
    if template is not None and mapped_ids is not None:
        if not pa.chunked_array(mapped_ids).equals(pa.chunked_array(frame.get_text(id_column))):
            mapping_name = Path(str(submission_ids)).name
            match_ids(frame.name, read_unique_ids(frame, id_column), mapping_name, mapped_ids)
        return replace(template, header=header)
    ids = read_unique_ids(frame, id_column)
    if task == "recommend":
        cells = _find_grid_cells(frame.name, ids, test)
    else:
        cells = find_table_rows(frame.name, header[0], ids, test, source)
    labels: tuple[str, ...] = ()
    if target is not None:
        labels = _find_probability_labels(frame, value_columns, np.unique(target).tolist())
    return SubmissionTemplate(header, to_bytes(ids), cells, labels)


def _find_probability_labels(
    frame: Frame, columns: list[int], labels: list[str]
) -> tuple[str, ...]:
    """Return the label whose probability each of `columns` holds, or () for a column of labels."""
    if len(columns) == 1:
        values = frame.parse_numbers(columns[0]).values
        has_only_labels = set(frame.encode_column(columns[0]).texts) <= set(labels)
        has_probabilities = ((values > 0) & (values < 1)).any() and not has_only_labels
        return (labels[-1],) if has_probabilities and len(labels) == 2 else ()
    names = [frame.header[column] for column in columns]
    index_by_label = match_label_columns(names, labels)
    if not len(index_by_label) == len(labels) == len(names):
        raise HpoError(
            f"{frame.name} has the columns {format_names(names, 12)} after its ids. It needs one "
            f"column of labels, or a column for each of {format_names(labels, 12)}."
        )
    return tuple(sorted(labels, key=index_by_label.__getitem__))


def _read_id_mapping(frame: Frame, test: Dataset) -> tuple[SubmissionTemplate, Cells]:
    """Read a file that maps each id to a checklist and a species. Also return its ids as text."""
    columns = select_columns(frame, (["id"], ["rowname"], ["colname"]), "Id, row_name and col_name")
    id_column = next((j for j in find_columns(frame.header, ["id"]) if j in columns), columns[0])
    ids = read_unique_ids(frame, id_column)
    species_keys, species_count = set(map(normalize_name, test.columns)), len(test.columns)

    def compute_species_fraction(column: DictionaryColumn) -> float:
        return float(np.mean([normalize_name(text) in species_keys for text in column.texts[:100]]))

    # The species are in row_name or in col_name, depending on the test file's layout.
    name_columns = [frame.encode_column(column) for column in columns if column != id_column]
    species, checklists = sorted(name_columns, key=compute_species_fraction, reverse=True)
    cells = _lookup_names(frame.name, checklists, test.ids.tolist(), "checklist") * species_count
    cells += _lookup_names(frame.name, species, test.columns, "species")
    # If any cell lacks an id, one of the first len(ids) + 1 does, so larger indices need no count.
    min_length = min(len(ids) + 1, len(test) * species_count)
    id_counts = np.bincount(cells[cells <= len(ids)], minlength=min_length)
    if (id_counts != 1).any():
        cell = int((id_counts != 1).argmax())
        row, column = divmod(cell, species_count)
        raise HpoError(
            f"{frame.name} has {id_counts[cell] or 'no'} ids for {test.columns[column]!r} on "
            f"{str(test.ids[row])!r}. It needs one for each of the test set's "
            f"{len(test):,} checklists × {species_count:,} species. {_REMEDY}"
        )
    header = (frame.header[id_column] or DEFAULT_HEADER[0], DEFAULT_HEADER[1])
    return SubmissionTemplate(header, to_bytes(ids), cells), ids


def _lookup_names(
    file_name: str, cells: DictionaryColumn, names: Sequence[str], noun: str
) -> NDArray[np.int64]:
    """Return the index in `names` of each of `cells`, matched exactly or else normalized."""
    index_by_name = {name: index for index, name in enumerate(names)}
    index_by_key = {}
    if not index_by_name.keys() >= set(cells.texts):
        index_by_key = {normalize_name(name): index for name, index in index_by_name.items()}

    def find_index(text: str) -> int:
        if text in index_by_name:
            return index_by_name[text]
        return index_by_key.get(normalize_name(text), -1)

    indices = np.array([find_index(text) for text in cells.texts])
    if unknown := [cells.texts[code] for code in np.flatnonzero(indices < 0)]:
        suggestion = suggest_name(unknown[0], names) if noun == "species" else ""
        raise HpoError(
            f"{file_name} names a {noun} that the test set lacks: {format_names(unknown)}."
            f"{suggestion} {_REMEDY}"
        )
    return indices[cells.codes]


def _find_grid_cells(file_name: str, ids: Cells, test: Dataset) -> NDArray[np.int64]:
    """Return the flat cell index of each id: a number (row_7) or two names (test1_Zebra_Dove)."""
    cell_count = len(test) * len(test.columns)
    if len(ids) != cell_count:
        raise HpoError(
            f"{file_name} has {len(ids):,} rows, but the test set has {len(test):,} checklists × "
            f"{len(test.columns):,} species = {cell_count:,} cells. {_REMEDY}"
        )
    prefix = ids[0].as_py().rstrip("0123456789")
    suffixes = pc.utf8_slice_codeunits(ids, len(prefix), len(prefix) + 18)
    if pc.all(pc.and_(pc.starts_with(ids, prefix), pc.ascii_is_decimal(suffixes))).as_py():
        numbers = to_numpy(suffixes.cast(pa.int64()))
        cells = numbers - numbers.min()
        if np.array_equal(np.sort(cells), np.arange(cell_count)):
            return cells
    keys = [normalize_name(re.sub(r"[:|/]", "_", text)) for text in ids.to_pylist()]
    for pattern in ("{0}_{1}", "{1}_{0}"):
        pairs = product(test.ids.tolist(), test.columns)
        cell_by_key = {normalize_name(pattern.format(*pair)): i for i, pair in enumerate(pairs)}
        if cell_by_key.keys() == set(keys) and len(cell_by_key) == len(keys):
            return np.array([cell_by_key[key] for key in keys])
    raise HpoError(
        f"The ids of {file_name} neither number the cells (row_1, row_2, …) nor name their "
        "checklist and species. Give submission_ids, with the columns Id, row_name and col_name."
    )
