"""Recognize an embedding that was given as ordinary numeric columns, as in an array or a CSV."""

import numpy as np

from hpo.data.dataset import DataKind, Dataset

MIN_EMBEDDING_WIDTH = 256
MAX_DEVIATION_RATIO = 10  # of a column's standard deviation to the median one
MAX_LENGTH_VARIATION = 0.25  # the coefficient of variation of the rows' lengths
_SAMPLE_SIZE = 500


def find_embedding_columns(train: Dataset) -> np.ndarray:
    """Return the indices of the columns that form one embedding, or none.

    They are hundreds of complete columns with fractional values of both signs on one scale, in
    which all rows have a similar length. Measurements rarely are.
    """
    no_columns = np.empty(0, np.intp)
    if train.kind is not DataKind.TABLE or len(train.columns) < MIN_EMBEDDING_WIDTH:
        return no_columns
    sample = train.values[:: len(train) // _SAMPLE_SIZE + 1]
    with np.errstate(all="ignore"):
        is_candidate = (sample % 1 > 0).mean(axis=0) > 0.9
        is_candidate &= ~np.isnan(train.values.sum(axis=0))
        deviations = sample.std(axis=0)
        if np.count_nonzero(is_candidate) < MIN_EMBEDDING_WIDTH:
            return no_columns
        ratios = deviations / np.median(deviations[is_candidate])
        is_candidate &= (ratios < MAX_DEVIATION_RATIO) & (ratios > 1 / MAX_DEVIATION_RATIO)
        vectors = sample[:, is_candidate]
        lengths = np.linalg.norm(vectors, axis=1)
    is_embedding = (
        vectors.shape[1] >= MIN_EMBEDDING_WIDTH
        and ((vectors.min(axis=0) < 0) & (vectors.max(axis=0) > 0)).mean() > 0.5
        and lengths.std() < MAX_LENGTH_VARIATION * lengths.mean()
    )
    return np.flatnonzero(is_candidate) if is_embedding else no_columns


def is_wide_table(train: Dataset) -> bool:
    """Return whether `train` has text, vectors or an embedding in its numeric columns."""
    return bool(train.blocks) or len(find_embedding_columns(train)) > 0
