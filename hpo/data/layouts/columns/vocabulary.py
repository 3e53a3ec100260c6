"""Known column names, and predicates that infer a column's role from its name."""

import re
from collections.abc import Sequence
from functools import lru_cache


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _add_id_suffixes(text: str) -> tuple[str, ...]:
    suffixes = ("", "id", "no", "number", "code", "name", "description")
    return tuple(stem + suffix for stem in text.split() for suffix in suffixes)


# Complete names as `normalize_header` returns them, in descending order of precedence.
SPECIES_NAMES = _split_names(
    "species commonname speciesname taxon taxonname englishname scientificname latinname "
    "speciescode speciesid taxonid taxa bird spp sp vernacularname"
)
ITEM_NAMES = _add_id_suffixes(
    "item items product movie film song track artist book article game anime sku isbn asin"
) + _split_names("stockcode iid")
USER_NAMES = _add_id_suffixes("user customer member client reviewer visitor") + _split_names("uid")
BASKET_NAMES = _add_id_suffixes("transaction basket order invoice receipt session cart playlist")
CHECKLIST_NAMES = _split_names(
    "checklist checklistid checklists submissionid samplingeventidentifier eventid visitid "
    "sampleid surveyid visit sample survey event list listid id"
)
SPECIFIC_CHECKLIST_NAMES = tuple(name for name in CHECKLIST_NAMES if name != "id")
COUNT_NAMES = _split_names(
    "count counts observationcount individualcount abundance individuals howmany number n "
    "quantity total value freq qty organismquantity plays"
)
# Numeric columns that are never counts.
RATING_NAMES = _split_names("rating ratings stars score price unitprice timestamp time")
TAXONOMIC_RANK_NAMES = _split_names("kingdom phylum class order ordername family subfamily genus")
STATUS_NAMES = _split_names(
    "occurrencestatus speciesobserved presenceabsence presence present detected observed status"
)
TRUE_VALUES = _split_names("1 1.0 1,0 true t yes y present presence detected")
FALSE_VALUES = _split_names("0 0.0 0,0 false f no n absent absence notdetected")
SITE_NAMES = _split_names(
    "group site siteid sitename sitecode locality localityid location locationid route routeid "
    "plot plotid station stationid transect hotspot"
)
CONTEXT_NAMES = {
    "latitude": ("latitude", "lat", "decimallatitude", "latitud"),
    "longitude": ("longitude", "lon", "long", "lng", "decimallongitude", "longitud"),
    "date": ("date", "observationdate", "eventdate", "surveydate", "datetime", "datum", "fecha"),
    "observer": ("observer", "observerid", "observers", "observername", "recorder", "recordedby"),
    **{part: (part,) for part in ("year", "month", "day")},
}
SUBJECT_NAMES = (
    _add_id_suffixes("patient subject participant person household individual") + USER_NAMES
)
# These are ids if their values are unique.
SERIAL_NAMES = _split_names("no nr num number index idx obs observation sample case record")
_TOTAL_NAMES = _split_names("total totals sum grandtotal summe gesamt totaal totale somme suma")
_SUMMARY_NAMES = (*_TOTAL_NAMES, "mean", "average", "median")
_ROW_INDEX_NAME = re.compile(r"|unnamed\d*|row(names?|number|num|no|id)?|indexlevel\d|\d*\.\.\.1")

# A name is survey metadata if it has one of these tokens, and otherwise only qualifier tokens.
# "Wind speed" and "long" are metadata; "Snow Goose" and "Long-tailed Duck" are not.
_METADATA_TOKENS = _split_names(
    "date datetime timestamp time year yr month day week doy julian jday season hour hours minute "
    "minutes duration effort distance area lat latitude lon long lng longitude x y easting "
    "northing utm coord coords coordinate coordinates gps elev elevation alt altitude depth slope "
    "aspect site plot route station transect point stop locality location region state county "
    "country province zone block group habitat observer observers recorder protocol weather "
    "temp temperature wind cloud rain rainfall precipitation humidity visibility noise notes note "
    "comment comments remarks total totals sum richness visit sample survey checklist event "
    "replicate id index complete count datum jahr fecha latitud longitud breite hoehe"
)
_QUALIFIER_TOKENS = _split_names(
    "of at in start end started ended begin mean min max avg decimal dec dd deg degrees m km ft "
    "mi ha mm c f h hr hrs mins s asl wgs no nr num number n name code type speed cover pct "
    "percent air observation obs sampling traveled travelled covered species birds "
    "individuals all reported identifier utc local spp sp ind abundance taxa"
)
_ALLOWED_TOKENS = frozenset(_METADATA_TOKENS + _QUALIFIER_TOKENS)
_TYPE_SUFFIX = re.compile(r":(token|float)(_seq)?$", re.IGNORECASE)  # as in RecBole's files
_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


@lru_cache(maxsize=1 << 15)
def normalize_header(name: str) -> str:
    """Return `name` casefolded, with only its letters and digits."""
    return re.sub(r"[\W_]", "", _TYPE_SUFFIX.sub("", name).casefold())


def strip_unit(name: str) -> str:
    """Remove a bracketed unit, as in "Elevation (m)"."""
    return re.sub(r"\(.*\)|\[.*\]", "", name)


def _tokenize_name(name: str) -> list[str]:
    name = _TYPE_SUFFIX.sub("", name)
    # The 84 of "WGS84" would be a token that is not a qualifier.
    return [token.lower() for token in _TOKEN.findall(name.replace("84", ""))]


def find_columns(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the indices of the columns with one of the normalized `names`, in their order."""
    matches = [
        (names.index(key), column)
        for column, name in enumerate(header)
        if (key := normalize_header(name)) in names
    ]
    return [column for _, column in sorted(matches)]


def is_unnamed(name: str) -> bool:
    """Return whether `name` is a header that R or pandas writes above the row index."""
    if name in ("", "...1"):
        return True
    key = normalize_header(name)
    return bool(key and _ROW_INDEX_NAME.fullmatch(key))


def is_id(name: str) -> bool:
    return is_unnamed(name) or _tokenize_name(name)[-1:] in (["id"], ["identifier"], ["uuid"])


def is_species_column(name: str) -> bool:
    return normalize_header(name) in SPECIES_NAMES


def is_item_column(name: str) -> bool:
    """Return whether a column with this name may hold item ids, as opposed to species names."""
    if is_species_column(name):
        return False
    return normalize_header(name) in ITEM_NAMES or is_id(name) or name.isdecimal()


def is_rating(name: str) -> bool:
    return normalize_header(name) in RATING_NAMES


def is_total(name: str) -> bool:
    return normalize_header(name) in _TOTAL_NAMES


def is_summary(label: str) -> bool:
    return normalize_header(label) in _SUMMARY_NAMES


def is_survey_metadata(name: str) -> bool:
    """Return whether `name` describes the survey (date, weather, effort) and not a species."""
    tokens = set(_tokenize_name(strip_unit(name)))
    return tokens <= _ALLOWED_TOKENS and not tokens.isdisjoint(_METADATA_TOKENS)
