"""The `allow` and `deny` lists, as a mask of the items that may be recommended."""

import csv
import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpo.data.names import format_names, normalize_name, suggest_name
from hpo.errors import HpoError
from hpo.inference.options import ItemNames

MAX_PARSED_LENGTH = 1000  # characters of a line that are parsed as CSV
MAX_QUOTED_LENGTH = 100  # characters of an unknown name that a message quotes

log = logging.getLogger(__name__)


def build_item_mask(
    items: Sequence[str],
    allow: ItemNames | None,
    deny: ItemNames | None,
    encoding: str | None = None,
) -> np.ndarray | None:
    """Return the (items,) mask of items in `allow` and not in `deny`, or None if both are None.

    `encoding` is that of a file of names which is not UTF-8.
    """
    if allow is None and deny is None:
        return None
    allowed, denied = np.ones(len(items), bool), np.zeros(len(items), bool)
    if allow is not None:
        allowed = _match_items(items, _read_names(allow, encoding), "allow")
    if deny is not None:
        denied = _match_items(items, _read_names(deny, encoding), "deny")
    mask = allowed & ~denied
    if not mask.any():
        raise HpoError(
            f"`allow` and `deny` leave nothing to recommend: {allowed.sum():,} of the "
            f"{len(items):,} items are allowed, and {denied.sum():,} are denied. Allow more."
        )
    return mask


def _match_items(items: Sequence[str], lines: list[str], option: str) -> np.ndarray:
    """Return the (items,) mask of the items in `lines`. Messages refer to the list as `option`."""
    exact_indices = {name: index for index, name in enumerate(items)}
    normalized_indices = {normalize_name(name): index for name, index in exact_indices.items()}

    def find_index(name: str) -> int | None:
        return exact_indices.get(name, normalized_indices.get(normalize_name(name)))

    mask = np.zeros(len(items), bool)
    unknown_names = []
    for line in lines:
        index = find_index(line)
        if index is None:
            # A spreadsheet quotes some names, and may write further columns after them.
            fields = next(csv.reader([line[:MAX_PARSED_LENGTH]]), [])
            index = find_index(fields[0]) if fields else None
        if index is None:
            unknown_names.append(line[:MAX_QUOTED_LENGTH])
        else:
            mask[index] = True
    if unknown_names:
        message = f"The training set lacks {format_names(unknown_names)}, of the names to {option}."
        message += suggest_name(unknown_names[0], items)
        if not mask.any():
            raise HpoError(f"{message} Give one of its names on each line.")
        log.info("%s", message)
    return mask


def _read_names(names: ItemNames, encoding: str | None) -> list[str]:
    """Return `names`, or the stripped, non-empty lines of that file, which may be compressed."""
    if not isinstance(names, str | Path):
        return list(map(str, names))
    from hpo.io.compression import open_decompressed
    from hpo.io.encoding import resolve_encoding

    with open_decompressed(path := Path(names)) as file:
        text = io.TextIOWrapper(file, resolve_encoding(path, file, encoding))
        return [name for line in text if (name := line.strip("\ufeff\0").strip())]
