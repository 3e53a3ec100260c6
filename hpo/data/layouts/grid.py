"""The grid layouts: a matrix of counts, with the species as its columns or as its rows."""

from dataclasses import replace
from itertools import chain

import numpy as np

from hpo.config.data import format_setting_hint
from hpo.data.dataset import Dataset
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.columns.metadata import detect_metadata_columns, find_total_columns
from hpo.data.layouts.counts import check_item_names, read_counts
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.limits import check_size
from hpo.data.names import format_names, normalize_name
from hpo.data.schema_inference.roles import (
    ColumnRoles,
    assign_roles,
    choose_ids,
    encode_groups,
    find_text_columns,
    is_row_counter,
)
from hpo.errors import HpoError

_MAX_LABEL_COLUMNS = 8  # species names and codes precede the counts
_TAXONOMY_NAMES = (*vocabulary.SPECIES_NAMES, "taxonomicorder", "taxonorder", "aou")


def read_species_columns(frame: Frame, options: ReadOptions) -> ParsedFile:
    """Read a grid with one checklist per row, inferring which columns are species."""
    settings, header, notes = options.settings, frame.header, list[str]()
    is_training = not options.known_columns
    check_size(frame.name, len(frame), len(header))
    roles = assign_roles(frame, options, counts=True)
    parsed_columns = [frame.parse_numbers(column, counts=True) for column in roles.values]
    id_like_columns = [column for column in roles.ids if column != roles.group]
    metadata: dict[int, str] = {}
    if settings.features is None:
        known = {frame.find_column(name) for name in options.known_columns}
        counters = [
            parsed.column
            for parsed in parsed_columns
            if parsed.column not in known and is_row_counter(parsed.values)
        ]
        id_like_columns += counters
        parsed_columns = [parsed for parsed in parsed_columns if parsed.column not in counters]
        detected = detect_metadata_columns(frame, parsed_columns, roles.group)
        metadata = {column: reason for column, reason in detected.items() if column not in known}
        parsed_columns = [parsed for parsed in parsed_columns if parsed.column not in metadata]
    ignore = (*settings.ignore, *(header[column] for column in metadata))
    if metadata and is_training and not options.is_proposing:
        reasons = "; ".join(f"{header[j]!r} {reason}" for j, reason in list(metadata.items())[:8])
        raise HpoError(
            f"{frame.name} has columns that hold no counts: {reasons}. Set "
            f"{format_setting_hint('ignore', ignore)}. To keep them, list all columns of counts in "
            "`features`."
        )
    for column, reason in metadata.items():
        notes.append(f"{frame.name}: left out {header[column]!r}, which {reason}.")

    species = tuple(header[parsed.column] for parsed in parsed_columns)
    check_item_names(frame.name, species)
    frame.require_complete([parsed.column for parsed in parsed_columns])
    values = read_counts(frame, parsed_columns, notes)
    id_name, ids = choose_ids(frame, roles, settings.id)
    if unused := [header[j] for j in id_like_columns if header[j] not in ("", id_name)]:
        notes.append(f"{frame.name}: left out ids and row numbers: {format_names(unused, 20)}.")
    if settings.features is None and is_training and len(frame) >= 8:
        never_zero = [species[j] for j in np.flatnonzero(values.all(axis=0))]
        if never_zero and 2 * np.count_nonzero(values) < values.size:
            notes.append(
                f"{frame.name}: took as counts, though never zero: {format_names(never_zero)}."
            )
    inferred_settings = {"id": id_name or None, "ignore": ignore, "features": species}
    groups = None
    if is_training and roles.group is not None:
        inferred_settings["group"] = header[roles.group]
        groups = encode_groups(frame, roles.group)
    dataset = Dataset(ids, species, values, groups=groups)
    return ParsedFile(frame.name, dataset, notes, inferred_settings, frame=frame)


def read_species_rows(frame: Frame, options: ReadOptions) -> ParsedFile:
    """Read a grid with one species per row, inferring which rows are species."""
    settings = options.settings
    transposed, excluded_names = _transpose_grid(frame, settings.ignore)
    # `ignore` names checklists, which are columns, and species, which are rows.
    ignored_rows = tuple(name for name in settings.ignore if frame.find_column(name) is None)
    has_metadata_rows = any(
        vocabulary.is_survey_metadata(name) and not vocabulary.is_total(name)
        for name in transposed.header[1:]
    )
    if has_metadata_rows or ignored_rows or settings.group or settings.features is not None:
        row_settings = settings.model_copy(update={"ignore": ignored_rows})
        parsed = read_species_columns(transposed, replace(options, settings=row_settings))
        ignore = dict.fromkeys((*settings.ignore, *parsed.inferred_settings["ignore"]))
        parsed.inferred_settings |= {"id": None, "ignore": tuple(ignore)}
    else:
        parsed, total_names = _read_without_metadata(transposed, options)
        excluded_names += total_names
    _note_excluded_columns(parsed, excluded_names)
    return parsed


def read_query_columns(frame: Frame, options: ReadOptions) -> ParsedFile:
    """Read a grid with one query per row. The header alone determines the species.

    Only `options.known_columns` are parsed. Other columns that may be species are returned as
    zeros, so that `align_items` can report them.
    """
    settings, header, notes = options.settings, frame.header, list[str]()
    check_size(frame.name, len(frame), len(header))
    roles = assign_roles(frame, options, counts=True)
    id_name, ids = choose_ids(frame, roles, settings.id)
    matches = {frame.find_column(name) for name in options.known_columns}
    known = [column for column in range(len(header)) if column in matches]
    reserved = {*known, *roles.ids, roles.group, *map(frame.find_column, settings.ignore)}
    unknown_names = [
        name
        for column, name in enumerate(header)
        if name and column not in reserved and not vocabulary.is_survey_metadata(name)
    ]
    species = (*(header[column] for column in known), *unknown_names)
    if not species:
        check_item_names(frame.name, species)
    values = np.zeros((len(frame), len(species)), np.float32)
    if known:
        frame.require_complete(known)
        parsed_columns = [frame.parse_numbers(column, counts=True) for column in known]
        values[:, : len(known)] = read_counts(frame, parsed_columns, notes)
    dataset = Dataset(ids, species, values)
    return ParsedFile(frame.name, dataset, notes, {"id": id_name or None}, frame=frame)


def read_query_rows(frame: Frame, options: ReadOptions) -> ParsedFile:
    """Like `read_query_columns`, for a grid with one species per row and one query per column."""
    transposed, excluded_names = _transpose_grid(frame, options.settings.ignore)
    settings = options.settings.model_copy(update={"id": transposed.header[0]})
    parsed = read_query_columns(transposed, replace(options, settings=settings))
    _note_excluded_columns(parsed, excluded_names)
    return parsed


def find_label_column(frame: Frame) -> int:
    """Return the column that holds the species names if the species are rows."""
    leading_names = frame.header[:_MAX_LABEL_COLUMNS]
    non_empty = [j for j, name in enumerate(leading_names) if name or any(frame.get_sample(j))]
    by_name = vocabulary.find_columns(leading_names, vocabulary.SPECIES_NAMES)
    by_content = (column for column in non_empty if find_text_columns(frame, [column]))
    return next(chain(by_name, by_content, non_empty), 0)


def _transpose_grid(frame: Frame, ignore: tuple[str, ...]) -> tuple[Frame, list[str]]:
    """Return `frame` with one checklist per row, and the names of the columns that are none."""
    header, label_column = frame.header, find_label_column(frame)
    check_size(frame.name, len(header) - 1, len(frame))
    attribute_columns = _find_species_attributes(frame, label_column)
    ignored_columns = set(map(frame.find_column, ignore))
    excluded = {label_column, *attribute_columns, *ignored_columns}
    count_columns = [column for column in range(len(header)) if column not in excluded]
    if not count_columns:
        raise HpoError(f"{frame.name} has no column of counts. Check `layout` under [data].")
    transposed = frame.transpose(label_column, count_columns)
    names = transposed.header[1:]
    if "" in names:
        location = frame.locate_cell(names.index(""), label_column)
        problem = "this row has no name" if any(names) else "the rows have no names"
        raise HpoError(f"{location}: {problem}. Write each one's name there, or remove the row.")
    attribute_names = [
        header[column]
        for column in attribute_columns
        if header[column] and column not in ignored_columns
    ]
    return transposed, attribute_names


def _find_species_attributes(frame: Frame, label_column: int) -> list[int]:
    """Return the leading and last columns that describe the species and are not checklists."""

    def is_attribute(column: int) -> bool:
        name = frame.header[column]
        key = vocabulary.normalize_header(name)
        if key in _TAXONOMY_NAMES or (vocabulary.is_survey_metadata(name) and len(key) > 1):
            return True
        cells = [cell for cell in frame.get_sample(column) if cell]
        if not name and not cells:
            return True
        return all(cell[0].isalpha() for cell in cells) and bool(find_text_columns(frame, [column]))

    last = len(frame.header) - 1
    candidates = sorted({*range(min(_MAX_LABEL_COLUMNS, last)), last} - {label_column})
    return [column for column in candidates if column < label_column or is_attribute(column)]


def _note_excluded_columns(parsed: ParsedFile, names: list[str]) -> None:
    if names:
        parsed.notes.append(
            f"{parsed.name}: left out what is not a count: {format_names(names, 20)}."
        )


def _read_without_metadata(frame: Frame, options: ReadOptions) -> tuple[ParsedFile, list[str]]:
    """Read every column after the ids as a species, except totals, whose names are returned."""
    header, notes = frame.header, list[str]()
    known_keys = set(map(normalize_name, options.known_columns))
    frame.require_complete(range(1, len(header)))
    parsed_columns = [frame.parse_numbers(j, counts=True) for j in range(1, len(header))]
    totals = {column for column, name in enumerate(header) if vocabulary.is_total(name)}
    counts = {p.column: p.values for p in parsed_columns if p.column not in totals}
    sums = find_total_columns(counts)
    totals |= {column for column in sums if normalize_name(header[column]) not in known_keys}
    parsed_columns = [parsed for parsed in parsed_columns if parsed.column not in totals]
    species = tuple(header[parsed.column] for parsed in parsed_columns)
    check_item_names(frame.name, species)
    _, ids = choose_ids(frame, ColumnRoles([], [0], None, None), None)
    dataset = Dataset(ids, species, read_counts(frame, parsed_columns, notes))
    return ParsedFile(frame.name, dataset, notes), [header[column] for column in sorted(totals)]
