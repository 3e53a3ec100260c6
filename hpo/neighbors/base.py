"""The interfaces of a neighbor index."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hpo.neighbors.distances import Metric
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Candidates, Neighbors, sort_neighbors

_PAIRS_PER_CHUNK = 1 << 23
_MIN_CHUNK_SIZE = 128
_MAX_CHUNK_SIZE = 1024


class NeighborIndex(ABC):
    """Training rows prepared for exact neighbor search. `groups` is (rows,), each row's group."""

    def __init__(self, groups: np.ndarray) -> None:
        self.groups = groups

    @abstractmethod
    def search(
        self, queries: Queries, k: int, soft_zero: float, *, rank: bool = False, threads: int = 1
    ) -> Neighbors:
        """Return each query's `k` nearest rows outside its group; with `rank`, nearest first."""

    def prepare(self) -> None:  # noqa: B027 (an optional hook)
        """Build any lazily computed state now, before several threads need it at once."""

    def iter_chunks(self, queries: Queries) -> Iterator[Queries]:
        """Split `queries` into chunks whose slice of the distance matrix has a bounded size."""
        chunk_size = np.clip(_PAIRS_PER_CHUNK // len(self.groups), _MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE)
        return queries.iter_chunks(int(chunk_size))

    def map_chunks[T](
        self, function: Callable[[Queries], T], queries: Queries, threads: int
    ) -> list[T]:
        """Return the result of `function` for each chunk of `queries`, in order."""
        chunks = list(self.iter_chunks(queries))
        if threads == 1 or len(chunks) == 1:
            return [function(chunk) for chunk in chunks]
        self.prepare()
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, chunks))


class LineIndex(NeighborIndex):
    """An index whose distances are lines over the soft zero, so its candidates can be cached."""

    def __init__(self, groups: np.ndarray, metric: Metric) -> None:
        super().__init__(np.asarray(groups, np.int32))
        self.metric = metric

    @abstractmethod
    def find_nearest(
        self, queries: Queries, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the unsorted (queries, k) rows and line values for one chunk of queries."""

    @abstractmethod
    def find_candidates(self, queries: Queries, k: int, low: float, high: float) -> Candidates:
        """Return the lines that one chunk needs for up to `k` and soft zeros in [low, high]."""

    def search(
        self, queries: Queries, k: int, soft_zero: float, *, rank: bool = False, threads: int = 1
    ) -> Neighbors:
        def search_chunk(chunk: Queries) -> Neighbors:
            rows, values = self.find_nearest(chunk, k, soft_zero)
            if rank:
                rows, values = sort_neighbors(rows, values)
            return Neighbors.from_line_values(self.metric, rows, values)

        return Neighbors.concatenate(self.map_chunks(search_chunk, queries, threads))
