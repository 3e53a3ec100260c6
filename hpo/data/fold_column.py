"""Encode a column of predefined validation folds."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

# A row with one of these cells is in no fold, and is a training row of every fold.
_TRAIN_ONLY_LABELS = ("", "na", "nan", "-1", "-1.0", "train", "training")


def encode_folds(labels: NDArray[np.str_]) -> NDArray[np.int32]:
    """Return (rows,) indices into the sorted distinct `labels`, or -1. Numerals sort as numbers."""
    labels = np.strings.strip(labels)
    has_fold = ~np.isin(np.strings.lower(labels), _TRAIN_ONLY_LABELS)
    keys: np.ndarray = labels[has_fold]
    with suppress(ValueError):
        keys = keys.astype(np.float64)
    folds = np.full(len(labels), -1, np.int32)
    folds[has_fold] = np.unique(keys, return_inverse=True)[1]
    return folds
