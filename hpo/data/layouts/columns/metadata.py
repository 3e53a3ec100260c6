"""Detect the columns of a survey sheet that hold metadata and not species counts."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpo.data.frame import SAMPLE_ROWS, Frame
from hpo.data.layouts.columns import vocabulary
from hpo.data.parsing.number_parser import ParsedColumn
from hpo.data.schema_inference.roles import can_group

type ValuesByColumn = dict[int, NDArray[np.floating]]
type ReasonsByColumn = dict[int, str]  # each reason completes the sentence "The column ..."

_MIN_ROWS = 8  # with fewer rows, a species may be never zero, or constant per site, at random


class _NameStyle(NamedTuple):
    has_several_words: bool
    has_digit: bool
    is_capitalized: bool
    is_uppercase: bool

    @classmethod
    def from_name(cls, name: str) -> _NameStyle:
        has_several_words = bool(re.search(r"[^\W\d][\s_.]+\w", name))
        has_digit = bool(re.search(r"\d", name))
        return cls(has_several_words, has_digit, name[:1].isupper(), name.isupper())


def detect_metadata_columns(
    frame: Frame, parsed_columns: Sequence[ParsedColumn], group_column: int | None
) -> ReasonsByColumn:
    """Return the `parsed_columns` that do not look like species, each with the reason."""
    reasons = {}
    for parsed in parsed_columns:
        if parsed.is_text:
            example = frame.get_cell(parsed.text_rows[0], parsed.column)[:40]
            reasons[parsed.column] = f"holds text such as {example!r}"
        elif vocabulary.is_survey_metadata(frame.header[parsed.column]):
            reasons[parsed.column] = "is named like a detail of the survey"

    def get_remaining() -> ValuesByColumn:
        return {p.column: p.values for p in parsed_columns if p.column not in reasons}

    counts = get_remaining()
    measurements = [j for j, values in counts.items() if _is_measurement(values[:SAMPLE_ROWS])]
    if 2 * len(measurements) < len(counts):  # otherwise all species may be given as densities
        for column in measurements:
            reasons[column] = f"holds values such as {frame.get_cell(0, column)!r}, unlike counts"
    if len(frame) >= _MIN_ROWS:
        reasons |= _find_never_zero_columns(frame.header, get_remaining())
        reasons |= _find_site_attributes(frame, get_remaining(), group_column)
    reasons |= find_total_columns(get_remaining())
    return dict(sorted(reasons.items()))


def _is_measurement(values: NDArray[np.floating]) -> bool:
    """Return whether a column is never zero, and is mostly fractional or always at least 1000."""
    finite = values[np.isfinite(values)]
    if len(values) < 3 or 2 * len(finite) <= len(values) or not finite.all():
        return False
    is_large = len(finite) >= _MIN_ROWS and finite.min() >= 1000
    return bool(is_large or 2 * np.count_nonzero(finite % 1) > len(finite))


def _find_never_zero_columns(header: Sequence[str], counts: ValuesByColumn) -> ReasonsByColumn:
    """Return the columns that are never zero and also differ in name, size or position.

    A common species may be on every checklist, so being never zero is not sufficient.
    """
    typical = [
        column
        for column, values in counts.items()
        if (values == 0).any() or np.isnan(values).mean() > 0.1
    ]
    if not 2 <= len(typical) < len(counts):
        return {}
    presence_counts = [np.count_nonzero(counts[column] > 0) for column in typical]
    is_sparse = 2 * np.median(presence_counts) <= len(counts[typical[0]])
    style_counts = Counter(_NameStyle.from_name(header[column]) for column in typical)
    max_count = max(np.nanmax(counts[column], initial=0) for column in typical)
    reasons = {}
    for column in counts.keys() - set(typical):
        style = _NameStyle.from_name(header[column])
        is_at_edge = not typical[0] < column < typical[-1]
        has_rare_style = style_counts[style] <= len(typical) // 20
        is_outlier = has_rare_style or np.nanmedian(counts[column]) > 3 * max_count
        # Only a name such as "Zebra Dove" or "sp12" is evidence of a species by itself.
        has_species_name = style.has_several_words or style.has_digit
        if (is_outlier and (is_at_edge or is_sparse)) or (
            is_at_edge and is_sparse and not has_species_name
        ):
            reasons[column] = "is never zero, unlike the counts around it"
    return reasons


def _find_site_attributes(
    frame: Frame, counts: ValuesByColumn, group_column: int | None
) -> ReasonsByColumn:
    """Return the columns that are constant within each site and vary between sites."""
    site_columns = set(vocabulary.find_columns(frame.header, vocabulary.SITE_NAMES))
    if group_column is not None:
        site_columns.add(group_column)
    reasons = {}
    for site_column in site_columns:
        sites = frame.encode_column(site_column)
        if not can_group(sites, min_groups=3) or len(frame) - len(sites.texts) < _MIN_ROWS:
            continue
        first_visit = np.unique(sites.codes, return_index=True)[1][sites.codes]
        is_revisit = first_visit != np.arange(len(frame))
        for column, values in counts.items():
            if (
                (values == values[first_visit]).all()
                and (values != values[0]).any()
                and values[is_revisit].mean() > 0.5
            ):
                reasons[column] = f"is constant within each {frame.header[site_column]!r}"
    return reasons if 2 * len(reasons) < len(counts) else {}


def find_total_columns(counts: ValuesByColumn) -> ReasonsByColumn:
    """Return up to two columns that are the sum, or the nonzero count, of all other columns."""
    row_count = len(next(iter(counts.values()), ()))
    if len(counts) < 4 or row_count < 5:
        return {}
    sample = np.nan_to_num([values[:SAMPLE_ROWS] for values in counts.values()])  # (columns, rows)
    # A sum is the maximum of each row. A nonzero count omits at most the two total columns.
    is_large = (sample >= sample.max(axis=0)) | (sample >= np.count_nonzero(sample, axis=0) - 2)
    candidates = [j for j, matches in zip(counts, is_large.all(axis=1), strict=True) if matches]
    candidates = sorted(candidates, key=lambda column: -np.nansum(counts[column]))[:4]
    singles = [[j] for j in candidates]
    pairs = [[j, k] for j in candidates for k in candidates if j < k]
    for total_columns in singles + pairs:
        others = sample[[column not in total_columns for column in counts]]
        sums, nonzero_counts = others.sum(axis=0), np.count_nonzero(others, axis=0)
        totals = [counts[column][:SAMPLE_ROWS] for column in total_columns]
        if nonzero_counts.max() > 1 and all(
            np.allclose(total, sums) or np.allclose(total, nonzero_counts) for total in totals
        ):
            return dict.fromkeys(total_columns, "is a total of the other columns")
    return {}
