"""The checklists from which the combiner takes its own neighbors."""

from functools import partial

import numpy as np

from hpo.data.dataset import Context, Dataset
from hpo.models.interactions import to_sparse_rows
from hpo.neighbors.base import NeighborIndex
from hpo.neighbors.brute.index import create_count_index
from hpo.neighbors.context.distance import DAYS_PER_YEAR, ContextWeights, compute_context_terms
from hpo.neighbors.context.index import ContextIndex, ContextLayout, ContextTree
from hpo.neighbors.distances import METRICS
from hpo.neighbors.queries import NO_GROUP, Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.transforms import get_count_transform

MAX_NEIGHBORS = 80
# This distance only retrieves candidates, since the combiner learns their weights. It ranges from
# 0 to 1 on any data, and does not depend on the study's space, which may be narrow.
_TRANSFORM = "log"
_METRIC = "bray_curtis"
_SOFT_ZERO = 0.3


def select_extra_neighbors(train: Dataset, test: Dataset | None) -> Dataset:
    """Return the test checklists that can join the pool without leaking a query's targets.

    With groups there are none, since any of them could belong to a query's group. A test checklist
    is also excluded if it is a full or partial copy of the training checklist with the same id.
    """
    if test is None or train.groups is not None:
        return train.take(slice(0))
    _, train_rows, test_rows = np.intersect1d(train.ids, test.ids, return_indices=True)
    test_counts = test.values[test_rows]
    is_copy = ((test_counts == train.values[train_rows]) | (test_counts == 0)).all(axis=1)
    return test.take(np.delete(np.arange(len(test)), test_rows[is_copy]))


class NeighborPool:
    """An index of the training checklists, followed by extra ones.

    A query never gets an extra checklist whose counts equal its own.

    Args:
        train: The training checklists.
        groups: (training rows,) a query excludes the rows of its own group.
        extra: The result of `select_extra_neighbors`.
        neighbor_count: The number of neighbors per query.
        context_weights: If given, the distance includes the context.

    Attributes:
        train_count: The number of rows that are training checklists.
        log_counts: (rows, species).
    """

    def __init__(
        self,
        train: Dataset,
        groups: np.ndarray,
        extra: Dataset,
        neighbor_count: int,
        context_weights: ContextWeights | None = None,
    ) -> None:
        self.train_count = len(train)
        self._neighbor_count = neighbor_count
        # Extra checklists with equal counts share one group.
        self._extra_groups = {
            row.tobytes(): len(train) + index for index, row in enumerate(extra.values)
        }
        counts = np.concatenate([train.values, extra.values])
        groups = np.concatenate([groups, self._find_extra_groups(extra.values)])
        self.log_counts = np.log1p(counts, dtype=np.float32, order="C")
        self._context_tree: ContextTree | None = None
        self._index: NeighborIndex
        transform, metric = get_count_transform(_TRANSFORM), METRICS[_METRIC]
        build_item_index = partial(
            create_count_index, counts, groups, transform, metric, neighbor_count
        )
        if context_weights:
            context = Context.concatenate(
                *(part.context or Context.make_missing(len(part)) for part in (train, extra))
            )
            self._context_tree = ContextTree(context)
            self._days = context.day
            layout = ContextLayout(self._context_tree, counts, partial(to_sparse_rows, _TRANSFORM))
            self._index = ContextIndex(layout, _METRIC, context_weights, groups, build_item_index)
        else:
            self._index = build_item_index()
        self._index.prepare()

    def find_neighbors(self, queries: Queries) -> Neighbors:
        """Return each query's neighbors, the nearest first."""
        extra_groups = self._find_extra_groups(queries.values)
        groups = np.where(queries.groups == NO_GROUP, extra_groups, queries.groups)
        queries = queries._replace(groups=groups)
        return self._index.search(queries, self._neighbor_count, _SOFT_ZERO, rank=True)

    def compute_context_distances(
        self, queries: Queries, neighbors: Neighbors
    ) -> np.ndarray | None:
        """Return (4, queries, neighbors) distances in location, season, observer and years.

        An unknown distance is NaN. The result is None if the pool does not use context.
        """
        tree = self._context_tree
        if tree is None:
            return None
        context = queries.context or Context.make_missing(len(neighbors.rows))
        query_points = tree.encoder.encode(context)[:, None]
        terms = compute_context_terms(query_points, tree.points[neighbors.rows])
        days = np.abs(context.day[:, None] - self._days[neighbors.rows])
        return np.array([*terms, np.log1p(days / DAYS_PER_YEAR)])

    def _find_extra_groups(self, counts: np.ndarray) -> np.ndarray:
        """Return the group of the extra checklist that equals each row, or NO_GROUP."""
        groups = [self._extra_groups.get(row.tobytes(), NO_GROUP) for row in counts]
        return np.array(groups, np.int32)
