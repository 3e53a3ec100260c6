"""Validation away from the training rows: buffers in space, and groups of near-duplicates."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from hpo.errors import HpoError
from tests.splitting.tables import (
    make_builder,
    make_clustered_points,
    make_repeated_measurements,
    make_stations,
)

PLAIN_KNN = {"metric": "euclidean", "transform": "none", "kernel": "inverse", "power": 2, "k": 5}


def make_uniform_points(row_count, seed=1):
    return np.random.default_rng(seed).uniform(0, 10, (row_count, 2))


def compute_error_ratio(builder, y_true):
    """Return the plain kNN's test error divided by its validation error."""
    catalog = builder.objective.catalog
    params = catalog.spec.make_params(PLAIN_KNN)
    test_error = np.abs(catalog.fit(params).predict(builder.data.test) - y_true).mean()
    return test_error / builder.objective.evaluate([params])[0].score


def test_queries_lie_as_far_from_their_rows_as_the_test_rows_do():
    points, test_points = make_clustered_points(300, 4), make_uniform_points(500)
    builder = make_builder(make_stations(points), make_stations(test_points), "z")
    assert builder.validation.scheme == "buffered"
    expected = cdist(test_points, points).min(axis=1)
    for split in (builder.splits.search, builder.splits.audit):
        is_usable = split.train_masks[split.query_folds]
        distances = np.where(is_usable, cdist(points[split.rows], points), np.inf).min(axis=1)
        np.testing.assert_allclose(builder.task.splitter.measure_query_distances(split), distances)
        assert 0.85 < distances.mean() / expected.mean() < 1.35
    assert not builder.splits.audit_mask[builder.splits.search.rows].any()


def test_the_estimate_holds_for_clustered_stations_unlike_that_of_random_folds():
    test = make_stations(make_uniform_points(500))
    surveys = [make_stations(make_clustered_points(seed=seed)) for seed in range(5)]

    def compute_mean_ratio(**validation):
        builders = (
            make_builder(train, test, "z", space=PLAIN_KNN, **validation) for train in surveys
        )
        return np.mean([compute_error_ratio(builder, test["z"]) for builder in builders])

    assert 0.75 < compute_mean_ratio() < 1.25
    assert compute_mean_ratio(scheme="kfold") > 3


def test_a_given_buffer_is_in_kilometers_and_crosses_the_antimeridian():
    frame = make_stations(make_uniform_points(300)).rename(columns={"x": "lon", "y": "lat"})
    frame["lon"] = (frame["lon"] + 355) % 360 - 180
    frame.loc[0, "lat"] = np.nan
    builder = make_builder(frame, target="z", buffer=60)
    search = builder.splits.search
    distances = builder.task.splitter.measure_query_distances(search)
    assert distances.min() >= 48
    assert distances.mean() < 120
    assert len(search.rows) == 299


@pytest.mark.parametrize(
    "points, test_points, expected",
    [
        (make_clustered_points(), None, "buffered"),
        (make_uniform_points(300), make_uniform_points(100, 2) + np.array([12, 0]), "buffered"),
        (make_uniform_points(300), None, "kfold"),
        (make_uniform_points(300), make_uniform_points(100, 2), "kfold"),
        (np.random.default_rng(0).normal(size=(2000, 2)), None, "kfold"),
        (np.delete(make_clustered_points(), np.s_[::5], 0), make_clustered_points()[::5], "kfold"),
    ],
)
def test_the_default_scheme(points, test_points, expected):
    test = None if test_points is None else make_stations(test_points)
    builder = make_builder(make_stations(points), test, "z")
    assert builder.validation.scheme == expected
    assert builder.splits.search.train_masks.mean(axis=1).min() >= 0.3


def test_buffers_need_coordinates():
    with pytest.raises(HpoError, match="needs coordinates"):
        _ = make_builder(make_repeated_measurements(), scheme="buffered").splits


@pytest.mark.parametrize("has_test_set", [False, True])
def test_near_duplicates_stay_on_one_side(has_test_set):
    test = make_repeated_measurements(seed=1) if has_test_set else None
    builder = make_builder(make_repeated_measurements(), test)
    np.testing.assert_array_equal(builder.task.groups, np.arange(80).repeat(4))
    assert "no near-duplicate" in builder.task.describe_estimate(builder.splits)


def test_the_estimate_holds_for_new_subjects():
    train, test = make_repeated_measurements(200), make_repeated_measurements(200, seed=1)
    assert 0.8 < compute_error_ratio(make_builder(train, test, space=PLAIN_KNN), test["y"]) < 1.25
    ungrouped = make_builder(train, test, space=PLAIN_KNN, near_duplicates=0)
    assert compute_error_ratio(ungrouped, test["y"]) > 5


def test_rows_stay_independent_where_new_rows_have_near_neighbors_too():
    frame = make_repeated_measurements()
    assert not make_builder(frame.drop(frame.index[::4]), frame[::4]).validation.near_duplicates
    assert not make_builder(make_repeated_measurements(300, 1)).validation.near_duplicates
    rng = np.random.default_rng(0)
    lattice = rng.integers(3, size=(600, 3)) + rng.normal(0, 0.01, (600, 3))
    frame = pd.DataFrame(lattice, columns=[*"abc"]).assign(y=lattice.sum(axis=1))
    assert not make_builder(frame).validation.near_duplicates
