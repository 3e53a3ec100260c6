"""Parse one query that is typed on the command line as a list of items."""

import numpy as np

from hpo.data.dataset import Dataset
from hpo.data.item_index import find_item
from hpo.data.limits import MAX_COUNT
from hpo.data.names import format_names, suggest_name
from hpo.data.parsing.numbers import UNCOUNTED_TOKENS, parse_number
from hpo.errors import HpoError


def parse_item_list(
    text: str, items: tuple[str, ...], unknown_names: list[str] | None = None
) -> Dataset:
    """Parse `text`, such as "milk=4, bread", into one row with the columns `items`.

    An item without a count has the count 1. An unknown item is an error, unless `unknown_names`
    is given and another item is known: it is then appended to that list.
    """
    values = np.zeros((1, len(items)), np.float32)
    listed_indices: set[int] = set()
    skipped_names = []
    for entry in filter(None, map(str.strip, text.split(","))):
        name, count_text = entry, "1"
        if "=" in entry and find_item(items, entry) is None:
            name, _, count_text = map(str.strip, entry.rpartition("="))
        if (index := find_item(items, name)) is None:
            skipped_names.append(name)
            continue
        if index in listed_indices:
            raise HpoError(f"{name!r} is listed twice. Give it once, with its total.")
        listed_indices.add(index)
        count = 1 if count_text in UNCOUNTED_TOKENS else parse_number(count_text)
        if count is None or not 0 <= count <= MAX_COUNT:
            raise HpoError(f"The count of {name!r} is {count_text!r}. Give a number of 0 or more.")
        values[0, index] = count
    if skipped_names and (unknown_names is None or not listed_indices):
        hint = suggest_name(skipped_names[0], items) or f" It has {format_names(items)}."
        raise HpoError(f"The training set has no {skipped_names[0]!r}.{hint}")
    if unknown_names is not None:
        unknown_names += skipped_names
    if not values.any():
        raise HpoError(
            f"Nothing was seen: {text[:60]!r} has no count above 0. Give a list such as "
            f'"{items[0]}=4, {items[-1]}".'
        )
    return Dataset(np.array(["seen"]), items, values)
