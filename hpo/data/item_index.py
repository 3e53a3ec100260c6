"""Find training items by name, in time that does not depend on their number."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from hpo.data.dataset import DataKind
from hpo.data.names import format_names, normalize_name


@lru_cache(maxsize=8)
def index_items(items: tuple[str, ...], normalize: Callable[[str], str]) -> dict[str, int]:
    """Return the index of each of `items` by its normalized name. Callers must not modify it."""
    return {normalize(item): index for index, item in enumerate(items)}


def find_item(items: tuple[str, ...], name: str) -> int | None:
    """Return the index of the item `name`: an exact match, or else a normalized one."""
    index = index_items(items, str).get(name)
    return index_items(items, normalize_name).get(normalize_name(name)) if index is None else index


def describe_unknown_items(names: Sequence[str], kind: DataKind) -> tuple[str, ...]:
    if not names:
        return ()
    noun = kind.column_noun
    return (f"Skipped the {noun} that the training set lacks: {format_names(names, 20)}.",)
