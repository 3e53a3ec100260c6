"""Turn rows of counts into queries by hiding some of their items. Counts are dense or sparse."""

from typing import Any

import numpy as np

from hpo.config.study import Hide, HideRange, Validation
from hpo.data.dataset import PAD_INDEX, Context

# The fractions of the queries that lose their location, their date, their observer, and all three.
_CONTEXT_DROPOUT = (0.03, 0.03, 0.05, 0.08)


def count_row_items(counts: np.ndarray) -> np.ndarray:
    """Return the (rows,) number of items with a non-zero count."""
    return (counts != 0).sum(axis=1)


def get_hide_bounds(hide: Hide) -> tuple[int, int | None]:
    """Return the minimum and maximum number of hidden items. A fraction has no maximum."""
    if isinstance(hide, HideRange):
        return hide.low, hide.high
    return (1, None) if isinstance(hide, float) else (hide, hide)


def sample_holdout_items(
    counts: np.ndarray, validation: Validation, rng: np.random.Generator
) -> np.ndarray:
    """Sample items by `hide` and `hide_rule`. Each row must have at least `min_species` items."""
    hide = validation.hide
    sizes: Any = hide
    if isinstance(hide, HideRange):
        sizes = rng.integers(hide.low, np.minimum(hide.high + 1, count_row_items(counts)))
    elif isinstance(hide, float):
        item_counts = count_row_items(counts)
        sizes = np.clip(np.rint(hide * item_counts).astype(int), 1, item_counts - 1)
    return sample_items(counts, sizes, validation.hide_rule, rng)


def sample_items(
    counts: np.ndarray, sizes: int | np.ndarray, rule: str, rng: np.random.Generator
) -> np.ndarray:
    """Sample `sizes` items of each row without replacement.

    With `rule` "count" the weights are the counts, and otherwise they are equal. The result is
    (rows, max size) items, padded with PAD_INDEX.
    """
    rows, items = _find_present_cells(counts)
    # Efraimidis-Spirakis sampling: take the items with the lowest keys Exp(1) / weight.
    keys = rng.exponential(size=len(rows))
    if rule == "count" and len(rows):
        keys /= counts[rows, items]
    items = items[np.argsort(rows + keys / (2 + 2 * keys))]  # by row, and then by key
    offsets = np.arange(np.max(sizes, initial=1))
    positions = np.searchsorted(rows, np.arange(counts.shape[0]))[:, None] + offsets
    leading_items = items[positions % max(len(rows), 1)]
    hidden = np.where(offsets < np.reshape(sizes, (-1, 1)), leading_items, PAD_INDEX)
    return hidden.astype(np.int16 if counts.shape[1] < 2**15 else np.int32)


def _find_present_cells(counts: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return `counts.nonzero()`, which for a dense matrix is several times slower."""
    if not isinstance(counts, np.ndarray):
        return counts.nonzero()
    return np.divmod(np.flatnonzero(counts != 0), counts.shape[1])


def get_hidden_cells(hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the query and the item of each entry of `hidden` that is not padding."""
    is_item = hidden != PAD_INDEX
    return np.nonzero(is_item)[0], hidden[is_item]


def remove_hidden_items(
    counts: Any, hidden: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """Set the hidden items to zero in place. `rows` maps those of `hidden` to those of `counts`."""
    queries, items = get_hidden_cells(hidden)
    cell_rows = queries if rows is None else rows[queries]
    if isinstance(counts, np.ndarray):
        counts[cell_rows, items] = 0
    elif len(cell_rows):
        is_stored = counts[cell_rows, items] != 0  # SciPy would insert any other cell that is set
        counts[cell_rows[is_stored], items[is_stored]] = 0
        counts.eliminate_zeros()
    return counts


def mask_context(context: Context, rng: np.random.Generator, start: int = 0) -> Context:
    """Drop random parts of the context from index `start` on, so that a model learns both cases."""
    dropped = rng.random((len(context.day), 4)) < _CONTEXT_DROPOUT
    dropped[:start] = False
    return context.mask(dropped[:, :3] | dropped[:, 3:])
