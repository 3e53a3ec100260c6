"""The items that are most similar to one item, by the cosine of their sets of users."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

import numpy as np

from hpo.data.dataset import Dataset
from hpo.data.item_index import find_item
from hpo.data.names import format_names, suggest_name
from hpo.errors import HpoError
from hpo.inference.item_filter import build_item_mask
from hpo.inference.options import RecommendOptions
from hpo.inference.recommendations import COLUMN_NAMES
from hpo.io.csv_writer import write_blocks
from hpo.models.interactions import InteractionMatrix


class SimilarItem(NamedTuple):
    rank: int
    item: str
    similarity: float  # the cosine, from 0 to 1
    shared_count: int  # the users that have both items


class SimilarItems:
    """A list of similar items, with the output methods of `Recommendations`."""

    def __init__(self, train: Dataset, records: list[SimilarItem]) -> None:
        self._records = records
        item_column = COLUMN_NAMES[train.kind][1]
        self.header = ["rank", item_column, "similarity", f"shared_{train.kind.row_noun}"]

    def iter_records(self) -> Iterator[SimilarItem]:
        return iter(self._records)

    iter_rows = iter_records

    def iter_json(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.header, record, strict=True)) for record in self._records)

    def write_csv(self, file: TextIO) -> None:
        columns = [list(column) for column in zip(*self._records, strict=True)]
        write_blocks(file, self.header, [columns] if columns else [])

    def describe_empty_lists(self) -> str | None:
        return None if self._records else "No other item occurs together with that one."


def find_similar_items(
    train: Dataset,
    matrix: InteractionMatrix,
    options: RecommendOptions,
    default_top: int,
    encoding: str | None = None,
) -> SimilarItems:
    """Rank the items that share a user with `options.similar_to`. `matrix` is that of `train`."""
    name = str(options.similar_to).strip()
    item = find_item(train.columns, name)
    if item is None:
        hint = suggest_name(name, train.columns) or f" It has {format_names(train.columns)}."
        raise HpoError(f"The training set has no {name!r} to find similar ones to.{hint}")
    users = matrix.get_columns("binary").take(np.array([item])).columns
    user_items = matrix.get_rows("binary").take(users).columns
    shared_counts = np.bincount(user_items, minlength=len(train.columns))
    shared_counts[item] = 0
    allowed = build_item_mask(train.columns, options.allow, options.deny, encoding)
    if allowed is not None:
        shared_counts *= allowed
    items = np.flatnonzero(shared_counts)
    similarities = shared_counts[items] / np.sqrt(len(users) * matrix.item_frequency[items])
    order = np.lexsort((-shared_counts[items], -similarities))[: options.top or default_top]
    records = [
        SimilarItem(rank, train.columns[other], similarity, int(shared_counts[other]))
        for rank, (other, similarity) in enumerate(
            zip(items[order].tolist(), similarities[order].tolist(), strict=True), 1
        )
    ]
    return SimilarItems(train, records)
