"""The choice of a neighbor index for a table's columns."""

import numpy as np

from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.dense.index import DenseIndex
from hpo.neighbors.dense.scan import METRIC_CODES
from hpo.neighbors.distances import TABLE_METRICS
from hpo.neighbors.kd_tree.index import MAX_COLUMNS, KDTreeIndex
from hpo.neighbors.transforms import Transform


def build_index(
    columns: np.ndarray, groups: np.ndarray, scale: Transform, metric_name: str
) -> BruteForceIndex:
    """Index `scale(columns)`, whose rows are in `groups`. It takes unscaled queries."""
    metric = TABLE_METRICS[metric_name]
    index_type = BruteForceIndex
    if metric.code in METRIC_CODES and columns.shape[1]:
        suits_tree = metric.is_minkowski and columns.shape[1] <= MAX_COLUMNS
        index_type = KDTreeIndex if suits_tree else DenseIndex
    return index_type(columns, groups, scale, metric, sparse=False)
