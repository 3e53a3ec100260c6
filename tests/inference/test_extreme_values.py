"""Features near the limits of float64, such as p-values, beside ordinary ones."""

import numpy as np
import pytest

import hpo
from hpo.neighbors.brute.index import BruteForceIndex
from hpo.neighbors.distances import TABLE_METRICS
from hpo.neighbors.queries import NO_GROUP, Queries
from tests import reference

METRICS = ["manhattan", "euclidean", "cosine", "bray_curtis"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("tiny", [5e-324, 1e-310, 1e-300, 1e-200])
@pytest.mark.parametrize("large", [1, 1e70])
def test_distances_between_rows_that_overlap_only_in_tiny_values(metric, tiny, large):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((150, 8)) < 0.5, tiny, 0)
    X[np.arange(150), rng.integers(8, size=150)] = large * (1 + rng.random(150))
    train, queries = X[:120], X[120:]
    index = BruteForceIndex(train, np.arange(120), np.asarray, TABLE_METRICS[metric], sparse=False)
    neighbors = index.search(Queries(queries, np.full(30, NO_GROUP)), 40, 1.0, rank=True)
    expected = [
        np.sort(reference.compute_distances(metric, query, train, 1))[:40] for query in queries
    ]
    np.testing.assert_allclose(neighbors.distances, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("transformation", ["minmax", "zscore"])
@pytest.mark.parametrize("unit", [1e-300, 1e-160, 1e70])
def test_scaling_makes_the_unit_of_a_column_irrelevant(transformation, unit):
    X, y = np.random.default_rng(0).random((150, 3)), np.arange(120)
    model = hpo.KNNRegressor(transformation=transformation)
    expected, scaled = model.fit(X[:120], y).predict(X[120:]), X * [1, unit, 1]
    np.testing.assert_allclose(model.fit(scaled[:120], y).predict(scaled[120:]), expected)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("row_count", [100, 5000])
def test_a_query_far_outside_a_narrow_column_is_equidistant_from_all_rows(metric, row_count):
    X = np.random.default_rng(0).random((row_count, 3)) * [1, 1e-300, 1]
    model = hpo.KNNRegressor(3, transformation="minmax", metric=metric).fit(X, np.arange(row_count))
    predictions = model.predict(np.tile([1, 1e70, 1], (80, 1)))
    assert np.isfinite(predictions).all()
    if metric in ("manhattan", "euclidean"):
        assert predictions == pytest.approx(1)  # the mean of the first three rows
