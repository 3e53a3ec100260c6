"""eBird exports: the Basic Dataset, MyEBirdData.csv, and the output of the R package auk."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from hpo.data.data_file import DataFile
from hpo.data.frame import Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.layouts.columns.status import infer_status_column
from hpo.data.layouts.count_format import CountFormat
from hpo.data.layouts.interactions import (
    Interactions,
    attach_groups,
    attach_source_rows,
    collapse_by_user,
    pivot_interactions,
    read_record_counts,
    read_required_column,
)
from hpo.data.layouts.result import ParsedFile, ReadOptions
from hpo.data.names import normalize_name
from hpo.data.parsing.dictionary import DictionaryColumn
from hpo.errors import HpoError
from hpo.io.cells import contains_character, to_text

# Each role's normalized column name in the Basic Dataset, then in a personal download.
_NAMES_BY_ROLE = {
    "checklist": ("samplingeventidentifier", "submissionid"),
    "auk_checklist": ("checklistid",),
    "common_name": ("commonname",),
    "count": ("observationcount", "count"),
    "scientific_name": ("scientificname",),
    "category": ("category",),
    "complete": ("allspeciesreported", "allobsreported"),
    "approved": ("approved",),
    "shared_id": ("groupidentifier",),
}
_MAX_COLUMNS = 100
_UNIDENTIFIED_CATEGORIES = ("hybrid", "slash", "spuh")
_BRACKETED_SUFFIX = re.compile(r"\s*[(\[].*")
_UNIDENTIFIED_NAME = re.compile(r"\bsp\.|/| x ")


def find_ebird_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the column index of each role, or {} if `header` is not that of an eBird export."""
    if len(header) > _MAX_COLUMNS:
        return {}
    columns = {
        role: matches[0]
        for role, names in _NAMES_BY_ROLE.items()
        if (matches := vocabulary.find_columns(header, names))
    }
    has_taxon = {"common_name", "scientific_name", "category"} & columns.keys()
    return columns if has_taxon and {"checklist", "count"} <= columns.keys() else {}


def reject_unsupported_download(source: DataFile) -> None:
    """Raise if `source` is an eBird download that has no observations."""
    cells = [cell for _, row in source.head_records[:5] for cell in row[:_MAX_COLUMNS]]
    has_effort = vocabulary.find_columns(cells, _NAMES_BY_ROLE["complete"][:1])
    if any(cell.startswith("Frequency of observations in") for cell in cells):
        description = "an eBird bar chart: it holds frequencies, not checklists"
    elif has_effort and not vocabulary.find_columns(cells, vocabulary.SPECIES_NAMES):
        description = "an eBird sampling-event file: it describes checklists, but has no species"
    else:
        return
    raise HpoError(
        f"{source.name} is {description}. "
        "Give the Basic Dataset's observations, or MyEBirdData.csv."
    )


def read_ebird(
    frame: Frame, options: ReadOptions, count_format: CountFormat | None = None
) -> tuple[ParsedFile, CountFormat]:
    """Read an eBird export by `count_format`, or infer the format if that is None. Return both.

    Subspecies are rolled up to species, and unidentified or unapproved records are dropped. In a
    training file, incomplete checklists are dropped and copies of a shared checklist are merged.
    """
    columns, notes = find_ebird_columns(frame.header), list[str]()
    if "common_name" not in columns:
        columns["common_name"] = frame.require_column("SCIENTIFIC NAME", "nor one of common names")
    # auk joins the event ids of a shared checklist with commas, and gives the group its own id.
    if "auk_checklist" in columns and contains_character(
        to_text(frame.columns[columns["checklist"]]), ","
    ):
        columns["checklist"] = columns["auk_checklist"]
    checklists = read_required_column(frame, columns["checklist"])
    taxa = read_required_column(frame, columns["common_name"])
    count_format = count_format or CountFormat(status_column=infer_status_column(frame))
    counts = read_record_counts(frame, columns["count"], count_format.status_column, notes)
    record_mask, statistics = _filter_records(frame, columns, taxa)
    species = _choose_species_names(frame, columns, taxa, options.known_columns)

    checklist_mask = np.ones(len(checklists.texts), bool)
    interactions = Interactions(checklists, species, counts, record_mask, checklist_mask)
    if "complete" in columns and not options.known_columns:
        interactions.user_mask = _find_complete_checklists(frame, columns["complete"], checklists)
        statistics["incomplete checklists dropped"] = int((~interactions.user_mask).sum())
    if "shared_id" in columns and not options.known_columns:
        shared_ids, _ = collapse_by_user(checklists, frame.encode_column(columns["shared_id"]))
        statistics["copies of shared checklists merged"] = _merge_copies(interactions, shared_ids)
    notes += [f"{frame.name}: {label}: {count:,}." for label, count in statistics.items() if count]
    parsed = pivot_interactions(frame.name, interactions, options.settings, notes)
    attach_source_rows(parsed, frame, checklists, interactions.user_mask)
    attach_groups(parsed, frame, checklists, interactions.user_mask, options)
    return parsed, count_format


def _filter_records(
    frame: Frame, columns: dict[str, int], taxa: DictionaryColumn
) -> tuple[NDArray[np.bool_], dict[str, int]]:
    """Return a (records,) mask of the approved, identified records, and counts for the notes."""

    def match_records(role: str, predicate: Callable[[str], bool]) -> NDArray[np.bool_]:
        if role not in columns:
            return np.zeros(len(frame), bool)
        return frame.encode_column(columns[role]).match(lambda text: predicate(text.lower()))

    is_rejected = match_records("approved", lambda text: text in vocabulary.FALSE_VALUES)
    is_unidentified = taxa.match(_is_unidentified)
    is_unidentified |= match_records("category", lambda text: text in _UNIDENTIFIED_CATEGORIES)
    is_subspecies = taxa.match(_BRACKETED_SUFFIX.search)
    is_subspecies |= match_records("category", lambda text: text not in ("species", ""))
    record_mask = ~is_rejected & ~is_unidentified
    masks = {
        "records of subspecies and forms rolled up to their species": is_subspecies & record_mask,
        "records dropped as not identified to species": is_unidentified,
        "records dropped as not approved": is_rejected & ~is_unidentified,
    }
    return record_mask, {label: int(mask.sum()) for label, mask in masks.items()}


def _is_unidentified(name: str) -> bool:
    """Return whether a taxon is above the species level, or is a hybrid of two species.

    A slash or an " x " inside brackets is between subspecies of one species.
    """
    species_name = _BRACKETED_SUFFIX.sub("", name)
    return "hybrid)" in name.lower() or bool(_UNIDENTIFIED_NAME.search(species_name))


def _choose_species_names(
    frame: Frame, columns: dict[str, int], taxa: DictionaryColumn, known_species: Sequence[str]
) -> DictionaryColumn:
    """Return each record's common name, or its binomial if `known_species` has only that."""
    common_names = [_BRACKETED_SUFFIX.sub("", text) for text in taxa.texts]
    if "scientific_name" not in columns or not known_species:
        return DictionaryColumn(taxa.codes, common_names)
    known_keys = set(map(normalize_name, known_species))
    scientific = frame.encode_column(columns["scientific_name"])
    binomials = [" ".join(text.split()[:2]) for text in scientific.texts]
    has_known_common_name, has_known_binomial = (
        np.array([normalize_name(name) in known_keys for name in names], bool)[codes]
        for names, codes in ((common_names, taxa.codes), (binomials, scientific.codes))
    )
    uses_binomial = has_known_binomial & ~has_known_common_name
    codes = np.where(uses_binomial, len(common_names) + scientific.codes, taxa.codes)
    return DictionaryColumn(codes.astype(np.int32), common_names + binomials)


def _find_complete_checklists(
    frame: Frame, column: int, checklists: DictionaryColumn
) -> NDArray[np.bool_]:
    """Return a (checklists,) mask of those on which all detected species were reported."""
    flags, _ = collapse_by_user(checklists, frame.encode_column(column))
    is_complete = flags.match(lambda text: text.lower() in vocabulary.TRUE_VALUES)
    if not is_complete.any():
        raise HpoError(
            f"{frame.name} has no complete checklist, and only those can train a model. "
            "Download checklists on which all species were reported."
        )
    return is_complete


def _merge_copies(interactions: Interactions, shared_ids: DictionaryColumn) -> int:
    """Merge the checklists with equal `shared_ids` into the first, in place.

    Each species keeps its records from the first copy that has it. Returns the number of
    checklists that were merged into another.
    """
    import pandas as pd

    checklist_codes = interactions.users.codes
    indices = np.arange(len(interactions.user_mask), dtype=np.int32)
    is_shared = interactions.user_mask & ~shared_ids.missing_mask
    first_copy = indices.copy()
    shared_groups = pd.Series(indices[is_shared]).groupby(shared_ids.codes[is_shared])
    first_copy[is_shared] = shared_groups.transform("min")

    is_observed = interactions.record_mask & (interactions.counts > 0)
    records = np.flatnonzero(is_observed & is_shared[checklist_codes])
    record_checklists = checklist_codes[records]
    # Several taxa roll up to one species name, so the names are factorized again.
    species_codes, _ = pd.factorize(np.array(interactions.items.texts, object))
    group_keys = [first_copy[record_checklists], species_codes[interactions.items.codes[records]]]
    first_reporter = pd.Series(record_checklists).groupby(group_keys).transform("min")
    interactions.record_mask[records] = record_checklists == first_reporter

    is_merged = first_copy != indices
    interactions.users = DictionaryColumn(first_copy[checklist_codes], interactions.users.texts)
    interactions.user_mask = interactions.user_mask & ~is_merged
    return int(is_merged.sum())
