"""The dense index must return the same neighbors as the scan of lines."""

import numpy as np
import pytest

from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.dense.incremental import IncrementalSearch
from hpo.neighbors.dense.index import DenseIndex
from hpo.neighbors.distances import TABLE_METRICS
from hpo.neighbors.queries import NO_GROUP, Queries


def assert_same_neighbors(train, groups, queries, metric, k, soft_zero=1.0):
    actual, expected = (
        index_class(train, groups, np.asarray, TABLE_METRICS[metric], sparse=False).search(
            queries, k, soft_zero
        )
        for index_class in (DenseIndex, BruteForceIndex)
    )
    np.testing.assert_array_equal(actual.rows, expected.rows)
    np.testing.assert_array_equal(actual.distances, expected.distances)


@pytest.mark.parametrize("metric", TABLE_METRICS)
@pytest.mark.parametrize("level_count", [1, 3, 10**9])
@pytest.mark.parametrize(("row_count", "column_count"), [(1, 1), (33, 2), (700, 150), (2100, 5)])
def test_matches_scan_with_ties_and_padding(metric, level_count, row_count, column_count):
    rng = np.random.default_rng(level_count)
    train = 0.1 * rng.integers(level_count, size=(row_count, column_count))
    groups = rng.integers(row_count // 3 + 1, size=row_count)
    query_groups = np.where(np.arange(row_count) % 2, NO_GROUP, groups)
    queries = Queries(train[:70], query_groups[:70])
    for k in {1, min(20, row_count), min(128, row_count), row_count}:
        assert_same_neighbors(train, groups, queries, metric, k)


@pytest.mark.parametrize("unit", [1e-70, 1e-21, 1e19, 1e70])
def test_matches_scan_beyond_float32_range(unit):
    train = unit * np.random.default_rng(0).normal(size=(500, 4))
    groups = np.arange(500)
    assert_same_neighbors(train, groups, Queries(train[:40], groups[:40]), "euclidean", 9)


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
@pytest.mark.parametrize("columns", [[], [3, 17], list(range(30))])
def test_incremental_search_matches_a_new_search(metric, columns):
    rng = np.random.default_rng(0)
    train = rng.integers(3, size=(300, 30)) * rng.choice([0.1, 0.7], 30)
    index = DenseIndex(train, np.arange(300), np.asarray, TABLE_METRICS[metric], sparse=False)
    original = Queries(train[:50].copy(), np.full(50, NO_GROUP))
    original.values[:, columns] = train[50:100, columns]
    positions = np.arange(1, 50, 2)
    variants = Queries(train[positions], original.groups[positions])  # each equals a row
    actual = IncrementalSearch.try_create(index, original).search(variants, positions, 9)
    expected = index.search(variants, 9, 1.0)
    np.testing.assert_array_equal(actual.rows, expected.rows)
    np.testing.assert_allclose(actual.distances, expected.distances, rtol=1e-12)


def test_soft_zero_falls_back_to_scan():
    train = np.random.default_rng(0).integers(3, size=(200, 6)).astype(float)
    groups = np.arange(200)
    assert_same_neighbors(train, groups, Queries(train, groups), "manhattan", 9, soft_zero=0.3)
