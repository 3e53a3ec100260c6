"""A preprocessor and a neighbor index, which together map queries to their nearest rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from hpo.neighbors.base import LineIndex, NeighborIndex
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Candidates, Neighbors


@dataclass(frozen=True)
class NeighborSearch:
    """Searches in chunks of queries, so that no full distance matrix is held.

    Results refer to rows of the whole training set, even if only some of them are indexed.
    """

    index: NeighborIndex
    train_rows: np.ndarray | None = None  # the training row of each indexed row; None for all
    # Maps (queries, features) values to the index's columns. None passes them on unchanged.
    preprocessor: Callable[[Any], Any] | None = None

    def find_neighbors(
        self, queries: Queries, k: int, soft_zero: float, threads: int = 1, *, rank: bool = False
    ) -> Neighbors:
        """Return each query's `k` nearest rows, nearest first if `rank` is true."""
        chunks = self.map_neighbors(
            lambda _, neighbors: neighbors, queries, k, soft_zero, threads, rank=rank
        )
        return Neighbors.concatenate(chunks)

    def map_neighbors[T](
        self,
        function: Callable[[Queries, Neighbors], T],
        queries: Queries,
        k: int,
        soft_zero: float,
        threads: int = 1,
        *,
        rank: bool = False,
    ) -> list[T]:
        """Call `function` with each chunk of `queries` and its neighbors, and list the results."""

        def search_chunk(chunk: Queries) -> T:
            neighbors = self.index.search(self.preprocess_queries(chunk), k, soft_zero, rank=rank)
            return function(chunk, neighbors._replace(rows=self.to_train_rows(neighbors.rows)))

        return self.index.map_chunks(search_chunk, queries, threads)

    def find_candidates(
        self, queries: Queries, k: int, low: float, high: float, threads: int = 1
    ) -> Candidates:
        """Return the rows that are among the `k` nearest at any soft zero from `low` to `high`."""
        index = cast(LineIndex, self.index)

        def search_chunk(chunk: Queries) -> Candidates:
            candidates = index.find_candidates(self.preprocess_queries(chunk), k, low, high)
            return candidates._replace(rows=self.to_train_rows(candidates.rows))

        return Candidates.concatenate(index.map_chunks(search_chunk, queries, threads))

    def preprocess_queries(self, queries: Queries) -> Queries:
        """Return `queries` as the index takes them."""
        if self.preprocessor is None:
            return queries
        return queries._replace(values=self.preprocessor(queries.values))

    def to_train_rows(self, indexed_rows: np.ndarray) -> np.ndarray:
        return indexed_rows if self.train_rows is None else self.train_rows[indexed_rows]
