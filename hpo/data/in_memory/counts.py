"""Validate an in-memory matrix of counts."""

from typing import Any

import numpy as np

from hpo.data.limits import MAX_COUNT, check_size
from hpo.errors import HpoError


def clean_counts(
    values: Any, items: tuple[str, ...], name: str, notes: list[str], *, sparse: bool
) -> Any:
    """Return float32 counts with zeros for NaN, as a `csr_array` if `sparse` and else dense.

    `values` is a sparse matrix, which is copied, or a C-ordered float32 array, which is modified.
    """
    if not isinstance(values, np.ndarray):
        values = values.astype(np.float32)
        if not sparse:
            check_size(name, *values.shape)
            values = values.toarray()
    if sparse:
        from scipy.sparse import csr_array

        values = csr_array(values)
        values.sum_duplicates()
    counts = values.data if sparse else values.reshape(-1)
    if (is_missing := np.isnan(counts)).any():
        counts[is_missing] = 0
        notes.append(f"{name}: empty or NA counts read as zero: {np.count_nonzero(is_missing):,}.")
    if (is_invalid := (counts < 0) | (counts > MAX_COUNT)).any():
        position = int(is_invalid.argmax())
        row, column = divmod(position, len(items))
        if sparse:
            row, column = values.tocoo().row[position], values.indices[position]
        problem = "negative" if counts[position] < 0 else "too large"
        raise HpoError(
            f"{name}, row {row + 1}, column {items[column]!r}: the count {counts[position]:g} is "
            f"{problem}. Correct it."
        )
    counts += 0  # -0 becomes 0, so that equal counts have equal bytes
    if sparse:
        values.eliminate_zeros()
    return values
