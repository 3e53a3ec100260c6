"""An index that uses a k-d tree where a probe shows it to be faster than the scan."""

from functools import cached_property

import numpy as np

from hpo.neighbors.dense.index import BUILD_LOCK, DenseIndex
from hpo.neighbors.distances import Metric
from hpo.neighbors.kd_tree.tree import KDTree, build_tree, search_tree
from hpo.neighbors.queries import Queries
from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.transforms import Transform

MAX_COLUMNS = 128  # wider tables should use DenseIndex
MIN_ROWS = 4096
_MIN_ROWS_PER_NEIGHBOR = 16
_MIN_QUERIES = 64  # in a chunk, to justify building the tree
_PROBE_SIZE = 16  # queries that measure which fraction of the leaves a search visits
_MAX_VISITED_FRACTION = 0.4  # above it the scan is faster, because its queries share each read


class KDTreeIndex(DenseIndex):
    """Returns the same neighbors as `DenseIndex`, and falls back to its scan.

    `metric.is_minkowski` must be true. The tree is used only at a soft zero of 1.
    """

    def __init__(
        self,
        train: np.ndarray,
        groups: np.ndarray,
        transform: Transform,
        metric: Metric,
        *,
        sparse: bool,
    ) -> None:
        super().__init__(train, groups, transform, metric, sparse=sparse)
        self._is_tree_faster: dict[int, bool] = {}  # by k

    def find_nearest(
        self, queries: Queries, k: int, soft_zero: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if soft_zero == 1 and self._should_use_tree(queries, k):
            return self._search_tree(queries, k)[:2]
        return super().find_nearest(queries, k, soft_zero)

    def _should_use_tree(self, queries: Queries, k: int) -> bool:
        """Decide once per `k`, by searching the first queries of the first large enough chunk."""
        if len(self.train) < max(MIN_ROWS, _MIN_ROWS_PER_NEIGHBOR * k):
            return False
        with BUILD_LOCK:
            if k not in self._is_tree_faster and len(queries.values) >= _MIN_QUERIES:
                visited_count = self._search_tree(queries.take(slice(_PROBE_SIZE)), k)[2]
                max_visited = _MAX_VISITED_FRACTION * _PROBE_SIZE * len(self.train) / LANE_COUNT
                self._is_tree_faster[k] = visited_count <= max_visited
        return self._is_tree_faster.get(k, False)

    def _search_tree(self, queries: Queries, k: int) -> tuple[np.ndarray, np.ndarray, int]:
        return search_tree(self._tree, self.metric.power == 2, *self.transform_queries(queries), k)

    @cached_property
    def _tree(self) -> KDTree:
        return build_tree(self.transform(self.train), self.groups)
