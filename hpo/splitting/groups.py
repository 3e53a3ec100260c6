"""The groups of rows that validation keeps on one side of every split."""

import numpy as np

from hpo.data.dataset import Dataset
from hpo.splitting.blocks import assign_spatial_blocks
from hpo.splitting.duplicates import encode_keys, group_duplicate_rows
from hpo.splitting.wide_duplicates import iter_text_groups, replace_blocks_with_codes


def get_row_groups(train: Dataset) -> np.ndarray:
    """Return the (rows,) groups that the user gave, or else one group for each row."""
    return np.arange(len(train), dtype=np.int32) if train.groups is None else train.groups


def build_validation_groups(
    train: Dataset, blocks: int | None = None, *, group_duplicates: bool = True
) -> np.ndarray:
    """Merge the user's groups that share duplicate rows or, with `blocks`, a spatial block."""
    groups = _merge_duplicates(train) if group_duplicates else get_row_groups(train)
    if blocks:
        groups = merge_groups(groups, assign_spatial_blocks(train, blocks))
    return groups


def _merge_duplicates(train: Dataset) -> np.ndarray:
    """Merge the user's groups that share duplicate rows or duplicate texts."""
    groups = get_row_groups(train)
    if (duplicates := group_duplicate_rows(replace_blocks_with_codes(train))) is not None:
        groups = duplicates if train.groups is None else merge_groups(groups, duplicates)
    for text_groups in iter_text_groups(train):
        merged = merge_groups(groups, text_groups)
        # Shared texts can chain most rows together, which would leave nothing to validate on.
        if np.bincount(merged).max() <= max(len(train) / 3, int(np.bincount(groups).max())):
            groups = merged
    return groups


def merge_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the finest grouping that splits no group of `first` and none of `second`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    row_count = len(first)
    edges = coo_array(
        (np.ones(row_count), (first, second + row_count)), shape=(2 * row_count, 2 * row_count)
    )
    components = connected_components(edges, directed=False)[1]
    return encode_keys(components[first].tolist())
