"""An index of sparse rows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from hpo.neighbors.arrays import as_read_only
from hpo.neighbors.base import LineIndex
from hpo.neighbors.distances import COSINE, Metric
from hpo.neighbors.inverted_index.search import (
    SYMMETRIC,
    IndexData,
    compute_row_totals,
    find_candidate_lines,
    search_postings,
)
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Candidates, sort_neighbors
from hpo.neighbors.selection.pruning import PruningPlan
from hpo.neighbors.sparse_rows import SparseRows

_NEIGHBORS_PER_CHUNK = 1 << 18  # about as many as the CPU cache holds
_MIN_CHUNK_SIZE = 8
_MAX_CHUNK_SIZE = 1024


class InvertedIndex(LineIndex):
    """Finds the same neighbors as a dense index, in time and memory that follow the nonzero cells.

    Args:
        columns: The (columns, rows) transpose of the transformed rows, without stored zeros.
        groups: (rows,) each row's group.
        to_rows: Converts `Queries.values` to transformed sparse rows.
        metric: The distance.
        k: The largest number of neighbors that will be requested. It sets the chunk size.
        weights: (columns,) the factor of each column's terms in the metric's sums.
        asymmetry: The exponent of the asymmetric cosine. Other metrics ignore it.
    """

    def __init__(
        self,
        columns: SparseRows,
        groups: np.ndarray,
        to_rows: Callable[[Any], SparseRows],
        metric: Metric,
        *,
        k: int,
        weights: np.ndarray,
        asymmetry: float = SYMMETRIC,
    ) -> None:
        self._asymmetry = float(asymmetry) if metric.code == COSINE else SYMMETRIC
        if self._asymmetry != SYMMETRIC:
            metric = metric._replace(to_distance=_from_negative_log_similarity)
        super().__init__(as_read_only(groups, np.int32), metric)
        self._to_rows = to_rows
        self._max_k = k
        weights = as_read_only(weights, np.float64)
        row_totals = as_read_only(compute_row_totals(metric.code, columns, weights, len(groups)))
        self._data = IndexData(metric.code, columns, weights, row_totals, self.groups)

    def find_nearest(
        self, queries: Queries, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        # The distance to a disjoint row grows with its total, or else is the same for all of them.
        depends_on_total = self.metric.is_minkowski and soft_zero > 0
        disjoint_order = self._rows_by_total if depends_on_total else self._all_rows
        sizes, rows, values = self._search_postings(queries, k, soft_zero, disjoint_order)
        if len(rows) == len(sizes) * k:
            return rows.reshape(-1, k), values.reshape(-1, k)
        is_valid = np.arange(k) < sizes[:, None]
        padded_rows = np.zeros(is_valid.shape, np.int32)
        padded_values = np.full(is_valid.shape, np.inf)
        padded_rows[is_valid] = rows
        padded_values[is_valid] = values
        return padded_rows, padded_values

    def find_overlapping(self, queries: Queries, k: int, soft_zero: float) -> SparseRows:
        """Return (queries, rows) distances to the `k` nearest rows that share a column."""
        sizes, rows, values = self._search_postings(queries, k, soft_zero, self._all_rows[:0])
        starts = np.append(0, sizes.cumsum())
        return SparseRows.from_arrays(starts, rows, self.metric.to_distance(values))

    def find_candidates(self, queries: Queries, k: int, low: float, high: float) -> Candidates:
        plan = PruningPlan.from_range(k, low, high)
        buffers = find_candidate_lines(self._data, *self._convert_queries(queries), plan)
        return Candidates.from_buffers(buffers, plan.tiers[:1])

    def iter_chunks(self, queries: Queries) -> Iterator[Queries]:
        chunk_size = np.clip(_NEIGHBORS_PER_CHUNK // self._max_k, _MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE)
        return queries.iter_chunks(int(chunk_size))

    def _search_postings(
        self, queries: Queries, k: int, soft_zero: float, disjoint_order: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cells, groups = self._convert_queries(queries)
        return search_postings(
            self._data, disjoint_order, cells, groups, float(soft_zero), self._asymmetry, int(k)
        )

    def _convert_queries(self, queries: Queries) -> tuple[SparseRows, np.ndarray]:
        return self._to_rows(queries.values), np.asarray(queries.groups, np.int32)

    @cached_property
    def _all_rows(self) -> np.ndarray:
        return np.arange(len(self.groups), dtype=np.int32)

    @cached_property
    def _rows_by_total(self) -> np.ndarray:
        rows, _ = sort_neighbors(self._all_rows[None], self._data.row_totals[None])
        return rows[0]


def _from_negative_log_similarity(values: np.ndarray) -> np.ndarray:
    return 1 - np.exp(-values)
