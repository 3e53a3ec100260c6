"""Detect the layout of a file of checklists or user-item data."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain

from hpo.config.data import DataSettings, Layout
from hpo.data.data_file import DataFile
from hpo.data.frame import Frame
from hpo.data.layouts.baskets import is_baskets_file
from hpo.data.layouts.columns import records, vocabulary
from hpo.data.layouts.columns.vocabulary import find_columns, normalize_header
from hpo.data.layouts.ebird import find_ebird_columns, reject_unsupported_download
from hpo.data.layouts.grid import find_label_column
from hpo.data.layouts.kind import is_shop_id
from hpo.data.layouts.result import ParsedFile
from hpo.data.limits import MAX_COLUMNS
from hpo.data.names import format_names, normalize_name
from hpo.data.schema_inference.totals import drop_total_rows
from hpo.errors import HpoError

_NUMBERED_SPECIES = re.compile(r"(?i)(.*[\W_])?(sp|spp|species|taxon|otu|asv|bird|item)[\W_]*\d+")
_LABEL_SAMPLE_SIZE = 100
_MAX_LOG_VALUE_COLUMNS = 3  # such as an item id, a rating and a time
_MAX_LOG_KEY_COLUMNS = 4  # the user and the item may follow a record id and a time
_MIN_LOG_ROWS = 12
_MIN_ZERO_FRACTION = 0.05  # of a species' counts
_MAX_UNPROJECTED_COLUMNS = 12  # of a long file; of a wider one, only relevant columns are loaded


class CountFile:
    """A file of counts in any layout.

    Args:
        source: The opened file.
        settings: The [data] settings.
        is_query: Whether the rows are to be predicted, in which case none is dropped.
    """

    def __init__(self, source: DataFile, settings: DataSettings, *, is_query: bool = False) -> None:
        self.source, self.settings, self.name = source, settings, source.name
        self.is_query = is_query
        reject_unsupported_download(source)

    @cached_property
    def is_baskets(self) -> bool:
        settings = self.settings
        if settings.layout == "baskets":
            # A query file may be long although the training file has baskets.
            _, first_row = self.source.head_records[0]
            has_item_column = records.find_item_column(first_row) is not None
            return not (has_item_column and records.find_user_columns(first_row))
        if settings.layout or settings.columns:
            # The configured layout is that of the training file, and a query file may differ.
            may_differ = self.is_query and settings.header is not False
            return may_differ and is_baskets_file(self.source)
        return is_baskets_file(self.source)

    @cached_property
    def is_ebird(self) -> bool:
        """Whether this is an eBird export that `columns` does not describe as a long file."""
        columns, header = self.settings.columns, self.source.header
        is_configured = columns and normalize_name(columns.item) in map(normalize_name, header)
        return not is_configured and bool(find_ebird_columns(header))

    @cached_property
    def frame(self) -> Frame:
        """The file's cells. A training file's rows of totals are dropped."""
        # Only a personal download has submission ids.
        if self.is_ebird and not find_columns(self.source.header, ["submissionid"]):
            self.source.disable_quoting()  # the Basic Dataset has unescaped quotes in its cells
        frame = self.source.read_frame(self._find_relevant_columns())
        return frame if self.is_query else drop_total_rows(frame, self.source.notes)

    def _find_relevant_columns(self) -> set[int] | None:
        """Return the columns to load, or None for all. Exports of records can have gigabytes."""
        settings, header = self.settings, self.source.header
        if len(header) > records.MAX_LONG_COLUMNS:
            return None
        configured = [name for name in settings.columns.names if name] if settings.columns else []
        names_by_role = (
            vocabulary.SPECIFIC_CHECKLIST_NAMES,
            vocabulary.SPECIES_NAMES,
            vocabulary.COUNT_NAMES,
        )
        if configured:
            is_long = set(configured) <= set(header)
        else:
            is_long = all(find_columns(header, names) for names in names_by_role)
        is_long &= settings.layout in (None, "long") and len(header) > _MAX_UNPROJECTED_COLUMNS
        if not (self.is_ebird or is_long):
            return None
        relevant_names = [
            *chain(*names_by_role, *vocabulary.CONTEXT_NAMES.values()),
            *vocabulary.STATUS_NAMES,
            *vocabulary.SITE_NAMES,
            *map(normalize_header, (*configured, *settings.ignore, settings.group or "")),
        ]
        header_without_units = [vocabulary.strip_unit(name) for name in header]
        return {
            *find_columns(header, relevant_names),
            *find_columns(header_without_units, relevant_names),
            *find_ebird_columns(header).values(),
        }

    def infer_training_layout(self, test: CountFile | None) -> tuple[Layout, str]:
        """Return the layout and the reason for it, which is "" if the settings specify it."""
        settings = self.settings
        if settings.layout == "baskets" or self.is_baskets:
            return "baskets", "" if settings.layout else "its lines are lists of different lengths"
        if self.is_ebird:
            return "long", "it is an eBird export"
        if settings.layout or settings.columns:
            return settings.layout or "long", ""
        if _is_long(self.frame):
            return "long", "each row pairs a list with one of its members"
        column_labels, row_labels = _get_labels(self.frame, _LABEL_SAMPLE_SIZE)
        header_layout = _infer_layout_from_labels(self.frame, column_labels, row_labels)
        if test is not None and not test.is_baskets:
            test_keys = map(normalize_name, chain(*_get_labels(test.frame)))
            # Both files may number their checklists from 1, so shared integers are no evidence.
            shared_keys = {key for key in test_keys if not key.isdigit()}
            if layout := _infer_layout_from_keys(column_labels, row_labels, shared_keys):
                labels = column_labels if layout == "species-columns" else row_labels
                if header_layout in (None, layout) or not _are_ids(labels):
                    return layout, f"{test.name} shares those labels"
        if header_layout and self.source.has_header is not False:
            return header_layout, "of its header and row labels"
        header_remark = ", and it has no header" if self.source.has_header is False else ""
        raise HpoError(
            f"Cannot tell whether the species or items of {self.name} are its rows "
            f"({format_names(row_labels, 3)}) or its columns ({format_names(column_labels, 3)})"
            f'{header_remark}. Set layout = "species-rows", "species-columns", "long" or '
            '"baskets" under [data] (--layout). '
            "If it is an ordinary table, name the column to predict with --target."
        )

    def infer_query_layout(self, items: Sequence[str], frame: Frame | None = None) -> Layout:
        """Return the layout, which may differ from that of the training file with these `items`.

        `frame` is the first chunk, to decide without reading the whole file.
        """
        if self.is_baskets:
            return "baskets"
        if self.is_ebird:
            return "long"
        frame = frame or self.frame
        if records.has_long_columns(frame, self.settings.columns):
            return "long"
        column_labels, row_labels = _get_labels(frame)
        keys = set(map(normalize_name, items))
        column_matches = len(keys.intersection(map(normalize_name, column_labels)))
        row_matches = len(keys.intersection(map(normalize_name, row_labels)))
        if column_matches < min(3, len(keys)) and _is_long(frame):
            return "long"
        if column_matches != row_matches:
            return "species-columns" if column_matches > row_matches else "species-rows"
        return (
            self.settings.layout
            or _infer_layout_from_labels(frame, column_labels, row_labels)
            or "species-columns"
        )


def reject_log_as_grid(frame: Frame, grid: ParsedFile) -> None:
    """Raise if the few "species" that were found in the columns of `frame` may describe events.

    A log begins with users and items that repeat, or has a rating or an id that is never zero.
    """
    species = grid.dataset.columns
    if len(species) > _MAX_LOG_VALUE_COLUMNS or len(frame) < _MIN_LOG_ROWS:
        return
    has_repeated_keys = any(
        records.has_duplicates(frame, column, 0.8)
        for column, name in enumerate(frame.header[:_MAX_LOG_KEY_COLUMNS])
        if name not in species and not vocabulary.is_survey_metadata(name)
    )
    values = grid.dataset.values
    is_rating_or_id = ((values == 0).mean(axis=0) < _MIN_ZERO_FRACTION) & (values.std(axis=0) > 0)
    if has_repeated_keys or is_rating_or_id.any() or len(species) == 1:
        raise HpoError(
            f"{frame.name} may have one event on each row, but the roles of its columns "
            f"({format_names(frame.header, 12)}) cannot be inferred. Give --columns USER,ITEM. If "
            f"{format_names(species)} are items or species, give --layout item-columns, and for an "
            "ordinary table, name the column to predict with --target."
        )


def _is_long(frame: Frame) -> bool:
    item_column = records.find_item_column(frame.header)
    if item_column is not None and records.has_duplicates(frame, item_column, 0.8):
        # A species in a grid may be named "Book", but its column holds counts, not names.
        has_species_column = find_columns(frame.header, vocabulary.SPECIES_NAMES)
        if has_species_column or frame.parse_numbers(item_column).is_text:
            return True
    return records.infer_long_columns(frame) is not None


def _get_labels(frame: Frame, max_rows: int = MAX_COLUMNS) -> tuple[list[str], list[str]]:
    """Return the non-empty column labels and row labels of a grid."""
    label_column = find_label_column(frame)
    column_labels = [name for name in frame.header[label_column + 1 :] if name]
    row_labels = [name for name in frame.get_sample(label_column, max_rows) if name]
    return column_labels or frame.header, row_labels


def _infer_layout_from_keys(
    column_labels: list[str], row_labels: list[str], species_keys: Collection[str]
) -> Layout | None:
    """Return the layout if the labels of exactly one axis are mostly in `species_keys`."""

    def is_mostly_known(labels: list[str]) -> bool:
        sample = labels[:_LABEL_SAMPLE_SIZE]
        return 2 * sum(normalize_name(label) in species_keys for label in sample) > len(sample)

    has_species_columns = is_mostly_known(column_labels)
    if has_species_columns == is_mostly_known(row_labels):
        return None
    return "species-columns" if has_species_columns else "species-rows"


def _are_ids(labels: list[str]) -> bool:
    """Return whether nearly all `labels` contain digits, other than as in sp1, sp2."""
    sample = labels[:_LABEL_SAMPLE_SIZE]
    sample = [label for label in sample if not vocabulary.is_survey_metadata(label)]
    numbered = [label for label in sample if re.search(r"\d", label)]
    id_count = sum(not _NUMBERED_SPECIES.fullmatch(label) for label in numbered)
    return id_count > 0.8 * len(sample)


def _infer_layout_from_labels(
    frame: Frame, column_labels: list[str], row_labels: list[str]
) -> Layout | None:
    if vocabulary.is_species_column(frame.header[find_label_column(frame)]):
        return "species-rows"
    if is_shop_id(frame.header[find_label_column(frame)]):
        return "species-columns"
    if (has_id_columns := _are_ids(column_labels)) != _are_ids(row_labels):
        return "species-rows" if has_id_columns else "species-columns"
    if {label.lower() for label in row_labels} == {"true", "false"}:
        return "species-columns"
    has_metadata_column = any(
        vocabulary.is_survey_metadata(name)
        and not vocabulary.is_total(name)
        and normalize_header(name) != "id"
        for name in frame.header[:_LABEL_SAMPLE_SIZE]
    )
    return "species-columns" if has_metadata_column else None
