"""Read checklists or user-item data in any layout: a study's files, or a later query file."""

from collections.abc import Sequence
from dataclasses import replace

from hpo.config.data import DataSettings, Layout
from hpo.data.context.columns import read_inline_context
from hpo.data.data_file import DataFile
from hpo.data.dataset import DataKind
from hpo.data.frame import Frame
from hpo.data.layouts import grid
from hpo.data.layouts.baskets import read_baskets
from hpo.data.layouts.count_file import CountFile, reject_log_as_grid
from hpo.data.layouts.count_format import CountFormat
from hpo.data.layouts.counts import (
    align_items,
    check_item_names,
    check_same_items,
    check_shared_items,
    extend_training_items,
)
from hpo.data.layouts.ebird import read_ebird
from hpo.data.layouts.kind import format_layout, has_user_item_layout
from hpo.data.layouts.long import read_long
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.layouts.unused_columns import describe_unused_columns
from hpo.data.names import normalize_name
from hpo.data.schema_inference.footers import reject_footnote
from hpo.data.schema_inference.totals import drop_total_rows
from hpo.errors import HpoError


def read_training_counts(
    sources: Sequence[DataFile], options: ReadOptions
) -> tuple[ParsedFile, CountFormat]:
    """Return the training set in `sources[0]`, and its inferred format.

    The optional test file `sources[1]` is evidence of the layout, may add items to a long training
    file, and must have compatible items. Its rows are read later, by `read_query_counts`.
    """
    train_file = CountFile(sources[0], options.settings)
    test_file = CountFile(sources[1], options.settings, is_query=True) if sources[1:] else None
    layout, reason = train_file.infer_training_layout(test_file)
    if layout != "baskets" and options.stored_format is None:
        reject_footnote(train_file.frame)
    train, count_format = _read_layout(train_file, layout, options, None)
    if reason and layout == "species-columns" and options.stored_format is None:
        reject_log_as_grid(train_file.frame, train)
    train = _attach_inline_context(train, options.settings, is_query=False)
    check_item_names(train.name, train.dataset.columns, train.normalize_item)
    train.inferred_settings["layout"] = layout
    if options.settings.time and not count_format.time:
        raise HpoError(
            f"`time` is {options.settings.time!r}, but {train.name} does not have one record of a "
            "user and an item on each line. Remove `time`, or give such a file."
        )
    if options.is_proposing:
        train.notes += describe_unused_columns(train, count_format)
    if reason:
        name = format_layout(layout, train.inferred_settings.get("id"))
        train.notes.insert(0, f'{train.name}: read with layout = "{name}", because {reason}.')
    if test_file is None:
        return train, count_format

    resolved_settings = options.settings.model_copy(update=train.inferred_settings)
    # `hpo init` writes the resolved settings, so it must read the test file by them.
    if options.is_proposing or layout == "baskets":
        test_file.settings = resolved_settings
    items = train.dataset.columns
    test_options = ReadOptions(test_file.settings, items)
    test_layout = test_file.infer_query_layout(items)
    test, _ = _read_layout(test_file, test_layout, test_options, count_format)
    train = extend_training_items(train, test)
    is_user_item = has_user_item_layout(resolved_settings, train.dataset)
    kind = DataKind.INTERACTIONS if is_user_item else DataKind.CHECKLISTS
    check_shared_items(test, train.dataset.columns, kind.column_noun)
    if not (train.has_only_observed_items or test.has_only_observed_items):
        check_same_items(test, items, kind.column_noun)
    return train, count_format


def has_one_query_per_row(source: DataFile, settings: DataSettings, items: Sequence[str]) -> bool:
    """Return whether `source` has the layout "species-columns", and so can be read in chunks."""
    file = CountFile(source, settings, is_query=True)
    if file.is_baskets or file.is_ebird:
        return False
    return file.infer_query_layout(items, next(source.iter_frames())) == "species-columns"


def read_query_counts(
    source: DataFile,
    chunk: Frame | None,
    settings: DataSettings,
    count_format: CountFormat,
    items: Sequence[str],
    *,
    sparse: bool,
    with_context: bool,
    item_noun: str,
) -> ParsedFile:
    """Read queries into the training set's columns, by the training set's rules.

    Args:
        source: The query file.
        chunk: The rows to read if `has_one_query_per_row`, or None for the whole file.
        settings: The training file's resolved settings.
        count_format: The training file's format.
        items: The training set's columns.
        sparse: Whether to return a sparse matrix.
        with_context: Whether to read the file's context columns.
        item_noun: What messages call the items.
    """
    options = ReadOptions(settings, items)
    if chunk is not None:
        queries = grid.read_query_columns(chunk, options)
    else:
        file = CountFile(source, settings, is_query=True)
        layout = file.infer_query_layout(items)
        if layout == "species-columns":
            queries = grid.read_query_columns(file.frame, options)
        elif layout == "species-rows":
            queries = grid.read_query_rows(_drop_total_species(file, items), options)
        else:
            queries, _ = _read_layout(file, layout, options, count_format)
    if with_context:
        queries = _attach_inline_context(queries, settings, is_query=True)
    return align_items(
        queries,
        items,
        sparse=sparse,
        item_noun=item_noun,
        has_only_observed_items=settings.layout in ("long", "baskets") or bool(settings.columns),
    )


def _read_layout(
    file: CountFile, layout: Layout, options: ReadOptions, count_format: CountFormat | None
) -> tuple[ParsedFile, CountFormat]:
    """Read `file` by `count_format`, or infer the format if that is None. Return both."""
    match layout:
        case "baskets":
            return read_baskets(file.source, options, count_format)
        case "long" if file.is_ebird:
            return read_ebird(file.frame, options, count_format)
        case "long":
            return read_long(file.frame, options, count_format)
        case "species-rows":
            frame = _drop_total_species(file, options.known_columns)
            return grid.read_species_rows(frame, options), count_format or CountFormat()
        case "species-columns":
            return grid.read_species_columns(file.frame, options), count_format or CountFormat()


def _drop_total_species(file: CountFile, items: Sequence[str]) -> Frame:
    """Return the frame of a species-rows file without trailing totals, which are not queries."""
    frame = file.frame
    if not file.is_query:
        return frame  # `CountFile.frame` has dropped them
    last_label = frame.get_cell(len(frame) - 1, grid.find_label_column(frame))
    if normalize_name(last_label) in map(normalize_name, items):
        return frame
    return drop_total_rows(frame, file.source.notes)


def _attach_inline_context(
    parsed: ParsedFile, settings: DataSettings, *, is_query: bool
) -> ParsedFile:
    context = read_inline_context(parsed, settings, is_query=is_query)
    return replace(parsed, dataset=replace(parsed.dataset, context=context))
