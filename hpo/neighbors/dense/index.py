"""An index whose direct search needs no lines over the soft zero."""

from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np

from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.dense.scan import select_nearest_rows, sum_pairs
from hpo.neighbors.queries import Queries
from hpo.neighbors.simd.alignment import LANE_COUNT, allocate_aligned, round_up_to_lanes

BUILD_LOCK = Lock()  # module-level, because an index must be picklable
_ROWS_PER_BLOCK = 64 * LANE_COUNT  # transformed at once
_SUMS_PER_BATCH = 1 << 16  # they stay in the CPU cache until the selection reads them
_MIN_BATCH_SIZE = 32  # queries that share each read of the rows
_MAX_ROWS = 1 << 15  # with more, the sums leave the CPU cache, and the scan of lines is as fast


class DenseRows(NamedTuple):
    """The transformed rows, padded to whole leaves."""

    leaves: np.ndarray  # (leaves, columns, LANE_COUNT), padded with zeros
    totals: np.ndarray  # (padded rows,) sums of value^power
    groups: np.ndarray  # (padded rows,) float64, padded with NaN


class DenseIndex(BruteForceIndex):
    """Returns the same neighbors as `BruteForceIndex`, and is faster at a soft zero of 1.

    `metric.code` must be one of `scan.METRIC_CODES`, and there must be at least one column.
    """

    def find_nearest(
        self, queries: Queries, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if soft_zero != 1 or len(self.train) > _MAX_ROWS:
            with BUILD_LOCK:
                super().prepare()
            return super().find_nearest(queries, k, soft_zero)
        leaves = self.get_rows().leaves
        points, groups = self.transform_queries(queries)
        batch_size = max(_SUMS_PER_BATCH // len(self.train), _MIN_BATCH_SIZE)
        results = []
        for start in range(0, max(len(points), 1), batch_size):
            batch = slice(start, start + batch_size)
            sums = sum_pairs(self.metric.code, leaves, points[batch])
            results.append(self.select_rows(sums, points[batch], groups[batch], k))
        rows, values = map(np.concatenate, zip(*results, strict=True))
        return rows, values

    def select_rows(
        self, pair_sums: np.ndarray, points: np.ndarray, groups: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `find_nearest`, given the `pair_sums` of transformed queries."""
        rows = self.get_rows()
        totals = np.empty(0)  # a Minkowski distance does not use them
        if not self.metric.is_minkowski:
            totals = np.cumsum(points**self.metric.power, axis=1)[:, -1]  # sums in column order
        return select_nearest_rows(
            self.metric.code, pair_sums, rows.totals, rows.groups, totals, groups, k
        )

    def get_rows(self) -> DenseRows:
        """Return the rows, which are built on first use."""
        with BUILD_LOCK:
            return self._rows

    def prepare(self) -> None:
        """Do nothing: only a search shows which data structure is needed."""

    def transform_queries(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Return the float64 coordinates and the int32 groups of `queries`."""
        points = np.asarray(self.transform(queries.values), np.float64)
        return points, np.asarray(queries.groups, np.int32)

    @cached_property
    def _rows(self) -> DenseRows:
        row_count = len(self.train)
        column_count = self.transform(self.train[:1]).shape[1]
        padded_count = round_up_to_lanes(row_count)
        leaves = allocate_aligned(padded_count * column_count).reshape(-1, column_count, LANE_COUNT)
        row_totals = np.zeros(padded_count)
        for start in range(0, row_count, _ROWS_PER_BLOCK):
            rows = self.transform(self.train[start : start + _ROWS_PER_BLOCK])
            padded = np.zeros((round_up_to_lanes(len(rows)), column_count))
            padded[: len(rows)] = rows
            block = leaves[start // LANE_COUNT : (start + len(padded)) // LANE_COUNT]
            block[:] = padded.reshape(-1, LANE_COUNT, column_count).transpose(0, 2, 1)
            totals = np.add.reduce(block**self.metric.power, axis=1)  # in column order
            row_totals[start : start + len(padded)] = totals.ravel()
        row_groups = np.append(self.groups, np.full(padded_count - row_count, np.nan))
        return DenseRows(leaves, row_totals, row_groups)
