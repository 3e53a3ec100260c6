"""A neighbor cache for large tables, which stores the neighbors' rows but not their distances.

The rows are a third of the bytes and nearly all of the search's cost. A worker measures their
distances again, to the same bits, whenever its trials move to another index.
"""

from functools import partial
from typing import cast

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import Arrays
from hpo.models.cache import CacheKey
from hpo.models.knn.evaluator import KnnEvaluator
from hpo.models.knn.search import NeighborSearch
from hpo.models.parameters import TABULAR_MODEL
from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.distances import TABLE_METRICS
from hpo.neighbors.jit import jit_cached
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.simd.intrinsics import prefetch

# The range of queries × k in which it is used. Below it, an index takes at most 100 MB with its
# distances. Above it, workers should share the distances in a file instead of each holding them.
MIN_NEIGHBORS = 1 << 23
MAX_NEIGHBORS = 1 << 25
MIN_PROCESS_NEIGHBORS = 1 << 20  # under a `gp_metric`, whose distances need no second measurement
_QUERIES_PER_CHUNK = 2048
_CELLS_PER_CACHE_LINE = 8


class NeighborRowCache:
    """Has one entry of sorted rows per index, and holds the distances of the latest in memory."""

    def __init__(self, evaluator: KnnEvaluator) -> None:
        self._evaluator = evaluator
        self._limits = evaluator.cache_limits
        self._latest: tuple[CacheKey, Neighbors] | None = None

    def is_suitable(self, params: ModelParams) -> bool:
        """Return whether the split is large, and the distance of `params` is a sum over columns."""
        neighbor_count = len(self._evaluator.split.rows) * self._limits.max_k
        min_count = MIN_PROCESS_NEIGHBORS if params.metric is None else MIN_NEIGHBORS
        return (
            min_count < neighbor_count <= MAX_NEIGHBORS
            and self._limits.min_soft_zero == 1
            and params.model == TABULAR_MODEL
            and (params.metric is None or TABLE_METRICS[params.metric].is_minkowski)
        )

    def supports(self, params: ModelParams, k: int) -> bool:
        return self._limits.contains(k, params.soft_zero)

    def get_neighbors(self, params: ModelParams, k: int, *, rank: bool) -> Neighbors:
        params = params.replace(k=self._limits.max_k)
        key = self._evaluator.get_index_key(params) | {"k": params.k, "content": "neighbor rows"}
        if self._latest is None or self._latest[0] != key:
            self._latest = None  # frees the distances before the next are allocated
            arrays = self._evaluator.cache.get_or_build(key, partial(self._search_rows, params))
            rows, counts = arrays["rows"], arrays["counts"]
            # A process with its own metric reads the distances only to recognize padding.
            if params.metric is None and counts.min() == rows.shape[1]:
                self._latest = key, Neighbors(rows, np.broadcast_to(0.0, rows.shape))
            else:
                self._latest = key, self._measure_neighbors(params, rows, counts)
        return self._latest[1].truncate(k)

    def _search_rows(self, params: ModelParams) -> Arrays:
        """Return the (queries, k) rows, and the (queries,) counts of those that are not padding."""

        def drop_distances(_: Queries, neighbors: Neighbors) -> tuple[np.ndarray, np.ndarray]:
            return neighbors.rows, np.isfinite(neighbors.distances).sum(axis=1)

        chunks, threads = [], self._evaluator.threads
        for model, queries in self._evaluator.iter_fold_models(params):
            chunks += model.search.map_neighbors(
                drop_distances, queries, model.k, params.soft_zero, threads, rank=True
            )
        rows, counts = map(np.concatenate, zip(*chunks, strict=True))
        return {"rows": rows, "counts": counts}

    def _measure_neighbors(
        self, params: ModelParams, rows: np.ndarray, counts: np.ndarray
    ) -> Neighbors:
        distances = np.empty(rows.shape)
        start = 0
        for model, queries in self._evaluator.iter_fold_models(params):
            search: NeighborSearch = model.search
            index = cast(BruteForceIndex, search.index)
            points = index.transform(index.train)
            positions = np.arange(len(self._evaluator.factory.task.train), dtype=np.int32)
            if search.train_rows is not None:
                positions[search.train_rows] = np.arange(len(points))
            for chunk in queries.iter_chunks(_QUERIES_PER_CHUNK):
                span = slice(start, start + len(chunk.groups))
                values = _compute_line_values(
                    points,
                    index.transform(search.preprocess_queries(chunk).values),
                    positions[rows[span]],
                    counts[span],
                    index.metric.power == 2,
                )
                neighbors = Neighbors.from_line_values(index.metric, rows[span], values)
                distances[span] = neighbors.distances
                start = span.stop
        return Neighbors(rows, distances)


@jit_cached
def _compute_line_values(
    points: np.ndarray, queries: np.ndarray, rows: np.ndarray, counts: np.ndarray, squared: bool
) -> np.ndarray:
    """Return the (queries, k) sums to the `rows` of `points`, infinite beyond each of `counts`."""
    values = np.empty(rows.shape)
    for query in range(len(queries)):
        next_rows = rows[min(query + 1, len(queries) - 1)]
        for neighbor in range(rows.shape[1]):
            for column in range(0, points.shape[1] + _CELLS_PER_CACHE_LINE, _CELLS_PER_CACHE_LINE):
                prefetch(points[next_rows[neighbor]], column)
            row = np.uint32(rows[query, neighbor])
            total = 0.0 if neighbor < counts[query] else np.inf
            for column in range(points.shape[1]):
                difference = abs(points[row, column] - queries[query, column])
                total += difference * difference if squared else difference
            values[query, neighbor] = total
    return values
