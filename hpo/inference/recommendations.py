"""Ranked items for a stream of queries, as records, table rows, JSON objects or CSV."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TextIO

import numpy as np
from joblib import cpu_count

from hpo.data.dataset import PAD_INDEX, DataKind, Dataset
from hpo.inference.explanations import SupportingNeighbor, find_supporting_neighbors
from hpo.inference.item_filter import build_item_mask
from hpo.inference.options import RecommendOptions
from hpo.io.csv_writer import write_blocks
from hpo.models.base import Model

MAX_QUERIES_PER_BLOCK = 8192
MAX_SCORES_PER_BLOCK = 1 << 24  # a model of dense data holds a score for every query and item
MAX_LINES_PER_BLOCK = 1 << 18
PROBABILITY_DECIMALS = 6

# The output's names for the user column and the item column.
COLUMN_NAMES = {
    DataKind.CHECKLISTS: ("checklist", "species"),
    DataKind.INTERACTIONS: ("user", "item"),
}


@dataclass(frozen=True)
class Recommendation:
    """One item for one query. `checklist` equals `user`, and `species` equals `item`."""

    checklist: str
    rank: int
    species: str
    score: float
    neighbours: tuple[SupportingNeighbor, ...] | None = None
    probability: float | None = None  # that the item is missing from the query
    user: str = field(kw_only=True)
    item: str = field(kw_only=True)


class _Block(NamedTuple):
    """Recommendations as parallel lists, in the order of the output's columns."""

    users: list[str]
    ranks: list[int]
    items: list[str]
    scores: list[float]
    probabilities: list[float]
    neighbors: list[tuple[SupportingNeighbor, ...]]  # empty unless `explain` is set


class Recommendations:
    """A single-pass stream of recommendations, which are computed one block of queries at a time.

    Args:
        model: The model that ranks the items and gives their probabilities.
        datasets: The queries, in chunks.
        options: `top`, the item lists, `min_probability` and `likeliest_first` apply here.
        default_top: The number of items per query if `options.top` is None.
        explainer: The model whose neighbors are reported, or None for no explanations.
        encoding: The encoding of an `allow` or `deny` file that is not UTF-8.
    """

    def __init__(
        self,
        model: Model,
        datasets: Iterable[Dataset],
        options: RecommendOptions,
        default_top: int,
        explainer: Model | None,
        encoding: str | None = None,
    ) -> None:
        train = model.task.train
        self._model = model
        self._datasets = datasets
        self._explainer = explainer
        self._kind = train.kind
        self._item_names = np.array(train.columns, object)
        self._allowed = build_item_mask(train.columns, options.allow, options.deny, encoding)
        self._top = min(options.top or default_top, len(train.columns))
        self._min_probability = options.min_probability or 0
        self._likeliest_first = options.likeliest_first
        self._query_count = 0
        self._empty_list_count = 0

    @property
    def header(self) -> list[str]:
        """The names of the output's columns."""
        user_column, item_column = COLUMN_NAMES[self._kind]
        header = [user_column, "rank", item_column, "score", "probability"]
        return [*header, "neighbours"] if self._explainer else header

    def iter_records(self) -> Iterator[Recommendation]:
        for block in self._iter_blocks():
            all_neighbors: list[Any] = block.neighbors or [None] * len(block.users)
            rows = zip(*block[:-1], all_neighbors, strict=True)
            for user, rank, item, score, probability, neighbors in rows:
                yield Recommendation(
                    user, rank, item, score, neighbors, probability, user=user, item=item
                )

    def iter_rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield each recommendation's cells, in the order of `header`."""
        for columns in self._iter_formatted_columns():
            yield from zip(*columns, strict=True)

    def iter_json(self) -> Iterator[dict[str, Any]]:
        """Yield each recommendation as a JSON object with the keys of `header`."""
        header = self.header
        for block in self._iter_blocks():
            columns: list[list[Any]] = list(block[:-1])
            if self._explainer:
                columns.append([list(map(self._to_json, group)) for group in block.neighbors])
            for cells in zip(*columns, strict=True):
                yield dict(zip(header, cells, strict=True))

    def write_csv(self, file: TextIO) -> None:
        write_blocks(file, self.header, self._iter_formatted_columns())

    def describe_empty_lists(self) -> str | None:
        """Return a message if `min_probability` left any query so far without a recommendation."""
        if not (self._min_probability and self._empty_list_count):
            return None
        scope = ""
        if self._query_count > 1:
            scope = (
                f" from {self._empty_list_count:,} of the {self._query_count:,} "
                f"{self._kind.row_noun}"
            )
        item_noun = COLUMN_NAMES[self._kind][1]
        return (
            f"Nothing looks missing{scope}: no {item_noun} has a probability of "
            f"{self._min_probability:g} or more."
        )

    def _to_json(self, neighbor: SupportingNeighbor) -> dict[str, Any]:
        """Return the fields of `neighbor` that are set, with the user and item keys of `header`."""
        keys = dict(zip(("checklist", "species"), COLUMN_NAMES[self._kind], strict=True))
        fields = vars(neighbor).items()
        return {keys.get(name, name): value for name, value in fields if value is not None}

    def _iter_formatted_columns(self) -> Iterator[list[list[Any]]]:
        """Yield each block's columns, with the neighbors formatted as text."""
        for block in self._iter_blocks():
            columns: list[list[Any]] = list(block[:-1])
            if self._explainer:
                columns.append(["; ".join(map(str, group)) for group in block.neighbors])
            yield columns

    def _iter_blocks(self) -> Iterator[_Block]:
        blocks = map(self._rank_block, self._iter_query_blocks())
        if self._likeliest_first:
            yield _sort_by_probability(blocks)
        else:
            yield from blocks

    def _iter_query_blocks(self) -> Iterator[Dataset]:
        block_size = min(MAX_QUERIES_PER_BLOCK, MAX_LINES_PER_BLOCK // self._top + 1)
        if not self._model.task.train.is_sparse:
            block_size = min(block_size, MAX_SCORES_PER_BLOCK // len(self._item_names))
        for dataset in self._datasets:
            self._model.check_rows(dataset)
            for start in range(0, len(dataset), block_size):
                yield dataset.take(slice(start, start + block_size))

    def _rank_block(self, dataset: Dataset) -> _Block:
        queries = self._model.task.make_queries(dataset)
        (items, scores), probabilities = self._model.rank_with_probabilities(
            queries, self._top, self._allowed, cpu_count()
        )
        probabilities = probabilities.round(PROBABILITY_DECIMALS)
        is_recommended = (items != PAD_INDEX) & (probabilities >= self._min_probability)
        self._query_count += len(dataset)
        self._empty_list_count += int((~is_recommended.any(axis=1)).sum())
        neighbors = []
        if self._explainer:
            neighbors = find_supporting_neighbors(self._explainer, queries, items, is_recommended)
        query_indices, positions = is_recommended.nonzero()
        return _Block(
            users=dataset.ids.astype(object)[query_indices].tolist(),
            ranks=(positions + 1).tolist(),
            items=self._item_names[items[is_recommended]].tolist(),
            scores=scores[is_recommended].tolist(),
            probabilities=probabilities[is_recommended].tolist(),
            neighbors=neighbors,
        )


def _sort_by_probability(blocks: Iterable[_Block]) -> _Block:
    """Merge `blocks` into one, by descending probability. Ties keep their order."""
    merged = _Block([], [], [], [], [], [])
    for block in blocks:
        for merged_column, column in zip(merged, block, strict=True):
            merged_column.extend(column)  # type: ignore[attr-defined]
    order = np.argsort(-np.array(merged.probabilities), kind="stable").tolist()
    columns: list[list[Any]] = list(merged)
    return _Block._make([column[index] for index in order] if column else [] for column in columns)
