"""Find the rows of a table that have the same text or the same vectors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpo.data.blocks import Block, count_row_entries, get_block_kind, get_text_key
from hpo.data.dataset import Dataset
from hpo.splitting.duplicates import encode_keys, encode_rows

# A text in more than this fraction of the rows, and more than this many, is a stock phrase such as
# "no comment". New rows have it too, and as one group it would unbalance the folds.
MAX_TEXT_FRACTION = 0.05
MIN_STOCK_PHRASE_ROWS = 20


def replace_blocks_with_codes(dataset: Dataset) -> Dataset:
    """Return `dataset` with one column in place of each block, which is equal for equal cells."""
    if not dataset.blocks:
        return dataset
    values = np.column_stack([dataset.values, *map(_encode_block, dataset.blocks.values())])
    return replace(dataset, columns=dataset.feature_names, values=values, blocks={})


def iter_text_groups(train: Dataset) -> Iterator[np.ndarray]:
    """For each text feature that has duplicates, yield (rows,) codes that are equal for them."""
    max_count = max(MIN_STOCK_PHRASE_ROWS, MAX_TEXT_FRACTION * len(train))
    for block in train.blocks.values():
        if get_block_kind(block) != "text":
            continue
        codes = _encode_block(block)
        counts = np.bincount(codes)[codes]
        is_duplicate = (counts > 1) & (counts <= max_count) & (count_row_entries(block) > 0)
        if is_duplicate.any():
            yield encode_keys(np.where(is_duplicate, codes, -1 - np.arange(len(codes))).tolist())


def _encode_block(block: Block) -> np.ndarray:
    is_text = get_block_kind(block) == "text"
    return encode_keys(map(get_text_key, block)) if is_text else encode_rows(block)
