"""The k-d tree must return the same neighbors as the scan."""

import numpy as np
import pytest

from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.distances import TABLE_METRICS
from hpo.neighbors.kd_tree.index import KDTreeIndex
from hpo.neighbors.kd_tree.ordering import compute_tree_order
from hpo.neighbors.queries import NO_GROUP, Queries


def create_indexes(train, groups, metric):
    """Return a tree index and a brute-force index of the same rows."""
    return [
        index_class(train, groups, np.asarray, TABLE_METRICS[metric], sparse=False)
        for index_class in (KDTreeIndex, BruteForceIndex)
    ]


def has_used_scan(index):
    return "_rows" in vars(index)


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
@pytest.mark.parametrize("level_count", [5, 80, 10**9])
@pytest.mark.parametrize("minor_column_count", [0, 17])
def test_tree_matches_scan(metric, level_count, minor_column_count):
    rng = np.random.default_rng(level_count)
    divisors = np.repeat([8, 1000], [2, minor_column_count])
    train = 5e6 + rng.integers(level_count, size=(5000, len(divisors))) / divisors
    groups = rng.integers(2000, size=5000)
    queries = Queries(train[:300], groups[:300])
    tree_index, scan_index = create_indexes(train, groups, metric)
    for k in (1, 20):
        actual = tree_index.search(queries, k, 1.0, rank=True)
        expected = scan_index.search(queries, k, 1.0, rank=True)
        np.testing.assert_array_equal(actual.rows, expected.rows)
        np.testing.assert_array_equal(actual.distances, expected.distances)
    assert not has_used_scan(tree_index)


def test_tree_pads_query_whose_group_leaves_too_few_rows():
    train = np.random.default_rng(0).random((5000, 3))
    groups = np.maximum(np.arange(5000) - 4996, 0)
    queries = Queries(train[::-1][:80], np.repeat([NO_GROUP, 0], 40))
    tree_index, scan_index = create_indexes(train, groups, "euclidean")
    actual = tree_index.search(queries, 5, 1.0, rank=True)
    expected = scan_index.search(queries, 5, 1.0, rank=True)
    assert not has_used_scan(tree_index)
    assert np.isinf(actual.distances[40:, 3:]).all()
    np.testing.assert_array_equal(actual.distances, expected.distances)
    np.testing.assert_array_equal(actual.rows[:, :3], expected.rows[:, :3])


def test_high_dimensional_rows_fall_back_to_scan():
    train = np.random.default_rng(0).random((5000, 40))
    groups = np.arange(5000)
    tree_index, _ = create_indexes(train, groups, "euclidean")
    assert tree_index.search(Queries(train[:99], groups[:99]), 5, 1.0).rows.shape == (99, 5)
    assert has_used_scan(tree_index)


@pytest.mark.parametrize("row_count", [0, 1, 33, 4000])
def test_tree_order_puts_close_rows_in_one_leaf(row_count):
    coordinates = np.random.default_rng(row_count).permutation(row_count) // 3
    order = compute_tree_order(np.column_stack([np.ones(row_count), coordinates]), 96)
    assert sorted(order) == list(range(row_count))
    for start in range(0, row_count, 32):
        leaf = slice(start, start + 32)
        assert sorted(coordinates[order[leaf]]) == sorted(coordinates)[leaf]
