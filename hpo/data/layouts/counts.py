"""What all count layouts share: validating counts, and aligning items by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpo.config.data import format_setting_hint
from hpo.data import limits
from hpo.data.dataset import Dataset
from hpo.data.frame import Frame
from hpo.data.item_index import index_items
from hpo.data.layouts.result import ParsedFile
from hpo.data.names import find_first_duplicate, format_names, normalize_name, suggest_name
from hpo.data.parsing.number_parser import ParsedColumn
from hpo.errors import HpoError


def read_counts(
    frame: Frame,
    parsed_columns: Sequence[ParsedColumn],
    notes: list[str],
    is_present: NDArray[np.bool_] | None = None,
) -> NDArray[np.floating]:
    """Return the validated (rows, columns) counts of `parsed_columns`, and append to `notes`.

    A missing count is 1 in the rows of the (rows,) mask `is_present`, and otherwise 0.
    """
    frame.resolve_numbers(parsed_columns, counts=True)
    values = np.stack([parsed.values for parsed in parsed_columns], axis=1)
    uncounted_count = sum(parsed.uncounted_count for parsed in parsed_columns)
    if np.isnan(values.max()):
        is_missing = np.isnan(values)
        values[is_missing] = 0
        if is_present is not None:
            values[is_missing & is_present[:, None]] = 1
            uncounted_count += int(is_missing[is_present].sum())
        if zero_count := np.count_nonzero(values[is_missing] == 0):
            notes.append(f"{frame.name}: empty or NA counts read as zero: {zero_count:,}.")
    if not 0 <= values.min() <= values.max() <= limits.MAX_COUNT:
        is_invalid = (values < 0) | (values > limits.MAX_COUNT)
        row, index = divmod(int(is_invalid.argmax()), len(parsed_columns))
        count = f"{values[row, index]:g}"
        problem = "negative" if values[row, index] < 0 else "too large"
        raise HpoError(
            f"{frame.locate_cell(row, parsed_columns[index].column)}: the count {count} is "
            f"{problem}. Correct it, or if it marks a missing value, set "
            f"{format_setting_hint('missing', [count])}."
        )
    if uncounted_count:
        notes.append(
            f"{frame.name}: records present but not counted (X) read as 1: {uncounted_count:,}."
        )
    values += 0  # turns -0.0 into 0.0, so that equal counts have equal bytes
    return values


def check_item_names(
    file_name: str, items: Sequence[str], normalize: Callable[[str], str] = normalize_name
) -> None:
    """Raise if `items` is empty, or has two names that are equal after `normalize`."""
    if not items:
        raise HpoError(
            f"{file_name} has no species or items. Check its header, `layout` and `ignore`."
        )
    keys = list(map(normalize, items))
    if (duplicate := find_first_duplicate(keys)) is not None:
        name = items[keys.index(keys[duplicate])]
        variant = "" if name == items[duplicate] else f" (also as {items[duplicate]!r})"
        raise HpoError(f"{file_name} has the name {name!r} twice{variant}. Merge or rename them.")


def reindex_items(parsed: ParsedFile, items: Sequence[str], *, sparse: bool) -> Dataset:
    """Return the dataset of `parsed` with the columns `items`, and zeros for those it lacks."""
    dataset, normalize = parsed.dataset, parsed.normalize_item
    index_by_key = index_items(tuple(items), normalize)
    targets = np.array([index_by_key.get(normalize(item), -1) for item in dataset.columns], int)
    if sparse == dataset.is_sparse and np.array_equal(targets, np.arange(len(items))):
        return replace(dataset, columns=tuple(items))
    sources = np.flatnonzero(targets >= 0)
    if not sparse:
        limits.check_size(parsed.name, len(dataset), len(items))
    values: Any
    if sparse or dataset.is_sparse:
        from scipy.sparse import csr_array

        ones = np.ones(len(sources), np.float32)
        selection = csr_array((ones, (sources, targets[sources])), shape=(len(targets), len(items)))
        values = csr_array(dataset.values) @ selection
        values = values.sorted_indices() if sparse else values.toarray()
    else:
        values = np.zeros((len(dataset), len(items)), np.float32)
        values[:, targets[sources]] = dataset.values[:, sources]
    events = dataset.events and dataset.events.map_items(targets)
    return replace(dataset, columns=tuple(items), values=values, events=events)


def subtract_items(
    items: Sequence[str], others: Sequence[str], normalize: Callable[[str], str]
) -> list[str]:
    """Return the `items` that are not in `others`, comparing names after `normalize`."""
    other_keys = set(map(normalize, others))
    return [item for item in items if normalize(item) not in other_keys]


def extend_training_items(train: ParsedFile, test: ParsedFile) -> ParsedFile:
    """Give a long training file the item order and the unobserved items of a test grid."""
    if test.has_only_observed_items or not train.has_only_observed_items:
        return train
    train_items, test_items = train.dataset.columns, test.dataset.columns
    normalize = train.normalize_item
    unobserved = subtract_items(test_items, train_items, normalize)
    if len(unobserved) == len(test_items):
        return train
    spelling_by_key = {normalize(item): item for item in train_items}
    items = [spelling_by_key.get(normalize(item), item) for item in test_items]
    items += subtract_items(train_items, test_items, normalize)
    notes = list(train.notes)
    if unobserved:
        notes.append(f"{train.name} has no record of {format_names(unobserved, 20)}.")
    dataset = reindex_items(train, items, sparse=train.dataset.is_sparse)
    return replace(train, dataset=dataset, notes=notes)


def check_shared_items(test: ParsedFile, items: Sequence[str], item_noun: str) -> None:
    """Raise if `test` has items, but none of the training set's `items`."""
    test_items = test.dataset.columns
    unknown = subtract_items(test_items, items, test.normalize_item)
    if test_items and len(unknown) == len(test_items):
        raise HpoError(
            f"{test.name} shares no {item_noun} with the training set: it has "
            f"{format_names(test_items, 3)}, and the training set has {format_names(items, 3)}. "
            "Use the same names in both, and check `layout`."
        )


def check_same_items(test: ParsedFile, items: Sequence[str], item_noun: str) -> None:
    """Raise unless `test` has exactly the training set's `items`, in any order."""
    extra = subtract_items(test.dataset.columns, items, test.normalize_item)
    missing = subtract_items(items, test.dataset.columns, test.normalize_item)
    problems = [f"has {format_names(extra)}, which the training set lacks"] if extra else []
    problems += [f"lacks the training set's {format_names(missing)}"] if missing else []
    if problems:
        suggestion = suggest_name(extra[0], missing) if extra else ""
        raise HpoError(
            f"The {item_noun} differ: {test.name} {', and '.join(problems)}.{suggestion} "
            f"Give both files the same {item_noun}."
        )


def align_items(
    test: ParsedFile,
    items: Sequence[str],
    *,
    sparse: bool,
    item_noun: str,
    has_only_observed_items: bool,
) -> ParsedFile:
    """Return `test` with the columns of the training set.

    Args:
        test: A parsed test or query file.
        items: The training set's columns.
        sparse: Whether to return a sparse matrix.
        item_noun: What messages call the items.
        has_only_observed_items: Whether the training file lists only the items that occur, as a
            long file does. Otherwise a `test` grid must have all of `items`.
    """
    test_items, notes = test.dataset.columns, list(test.notes)
    extra = subtract_items(test_items, items, test.normalize_item)
    missing = subtract_items(items, test_items, test.normalize_item)
    # The items of a long file depend on its rows, and a user may have only unknown items.
    if not test.has_only_observed_items:
        check_shared_items(test, items, item_noun)
        if missing and not has_only_observed_items:
            check_same_items(test, items, item_noun)
    if extra:
        notes.append(
            f"{test.name}: left out {len(extra):,} {item_noun} that the training set lacks: "
            f"{format_names(extra, 20)}."
        )
    if missing and not test.has_only_observed_items:
        notes.append(
            f"{test.name}: took the {item_noun} it lacks as zero: {format_names(missing)}."
        )
    has_same_items = not (extra or missing or test.has_only_observed_items)
    if has_same_items and list(map(normalize_name, test_items)) != list(map(normalize_name, items)):
        notes.append(
            f"{test.name} has its {item_noun} in another order. They are matched by name, and "
            "without submission_ids a submission follows the training set's order."
        )
    return replace(test, dataset=reindex_items(test, items, sparse=sparse), notes=notes)
