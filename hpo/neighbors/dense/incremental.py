"""Search for queries that differ from earlier ones in only a few columns."""

import numpy as np

from hpo.neighbors.dense.index import DenseIndex
from hpo.neighbors.dense.scan import sum_pairs
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors

MAX_STORED_SUMS = 1 << 22  # original queries × rows
_MIN_COLUMNS = 24  # with fewer, the selection dominates the cost of a search
_MAX_CHANGED_FRACTION = 0.25  # of the columns, since a changed one is measured twice
_ROUNDING_NOISE = 2.0**-44  # a remainder up to this fraction of a sum counts as 0


class IncrementalSearch:
    """Keeps the sums from the `original` queries to all rows, and replaces the terms that change.

    It searches at a soft zero of 1. Its distances equal those of `index` up to rounding.
    """

    def __init__(self, index: DenseIndex, original: Queries) -> None:
        self._index = index
        self._points, _ = index.transform_queries(original)
        self._sums = sum_pairs(index.metric.code, index.get_rows().leaves, self._points)

    @classmethod
    def try_create(cls, index: object, original: Queries) -> IncrementalSearch | None:
        """Return None unless `index` supports it, and has enough columns to gain from it."""
        if not (isinstance(index, DenseIndex) and index.metric.is_minkowski):
            return None
        is_wide = index.transform(index.train[:1]).shape[1] >= _MIN_COLUMNS
        fits_memory = len(original.groups) * len(index.train) <= MAX_STORED_SUMS
        return cls(index, original) if is_wide and fits_memory else None

    def search(self, queries: Queries, positions: np.ndarray, k: int) -> Neighbors:
        """Return the `k` nearest rows of `queries`, which vary the originals at `positions`."""
        index = self._index
        (points, groups), originals = index.transform_queries(queries), self._points[positions]
        columns = np.flatnonzero((points != originals).any(axis=0))
        if len(columns) > _MAX_CHANGED_FRACTION * points.shape[1]:
            return index.search(queries, k, 1.0)
        leaves = index.get_rows().leaves.take(columns, axis=1)
        original_sums = self._sums[positions]
        sums = original_sums - sum_pairs(index.metric.code, leaves, originals[:, columns])
        sums *= sums > _ROUNDING_NOISE * original_sums
        sums += sum_pairs(index.metric.code, leaves, points[:, columns])
        return Neighbors.from_line_values(index.metric, *index.select_rows(sums, points, groups, k))
