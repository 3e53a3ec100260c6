"""The aggregations `gp` and `median`, against scikit-learn, NumPy and finite differences."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern

from hpo import KNNClassifier, KNNRegressor
from hpo.data.dataset import Dataset
from hpo.errors import HpoError
from hpo.models.base import SpaceRequest
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.models.tabular.gp.sample_search import find_sample_neighbors
from hpo.models.tabular.gp.solver import Covariance, compute_loss_gradient, solve_kriging
from hpo.models.tabular.weighted_median import compute_weighted_medians
from hpo.neighbors.results import Neighbors
from hpo.scoring.base import PredictionType
from tests.factories import make_catalog, make_space


def simulate_table(row_count, column_count=3, noise=0.05):
    rng = np.random.default_rng(0)
    X = rng.random((row_count, column_count))
    return X, np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + noise * rng.normal(size=row_count)


def make_dataset(X, y, columns=None):
    columns = columns or tuple(f"f{column}" for column in range(X.shape[1]))
    return Dataset(np.arange(len(X)).astype(str), columns, X, y)


def resolve_space(catalog, given=None):
    splits = catalog.task.make_splits()
    request = SpaceRequest(make_space(given or {}, catalog.task.name), splits.search, None, False)
    return catalog.resolve_space(request), splits


def fit_reference(X, y, length_scale, nugget, smoothness):
    nu = smoothness + 0.5
    kernel = Matern(length_scale * np.sqrt(2 * nu), nu=nu) + ConstantKernel(1.0)
    return GaussianProcessRegressor(kernel, alpha=nugget, optimizer=None).fit(X, y)


@pytest.mark.parametrize(("smoothness", "k"), [(0, 1), (0, 12), (1, 23), (2, "all")])
def test_predictions_equal_scikit_learn_on_the_same_neighbors(smoothness, k):
    X, y = simulate_table(70)
    X, y, queries = X[:60], y[:60] + 5, X[60:]
    covariance = {"length_scale": 0.4, "nugget": 0.03, "smoothness": smoothness}
    model = KNNRegressor(k, aggregation="gp", **covariance).fit(X, y)
    expected = [
        fit_reference(X[rows], y[rows] - y.mean(), **covariance).predict([query])[0] + y.mean()
        for query, rows in zip(queries, model.kneighbors(queries)[1], strict=True)
    ]
    assert_allclose(model.predict(queries), expected, atol=1e-9)


def test_one_factorization_gives_the_weights_and_variances_of_every_k():
    X, y = simulate_table(45)
    X, y, queries = X[:40], y[:40], X[40:]
    distances = cdist(queries, X)
    neighbors = Neighbors(distances.argsort(axis=1)[:, :20], np.sort(distances, axis=1)[:, :20])
    neighbors.distances[:, 17:] = np.inf  # padding, which must get no weight
    k_values = np.array([1, 8, 20])
    solution = solve_kriging(X, queries, neighbors, k_values, Covariance(0.1, 1, False))
    for k, weights, variances in zip(k_values, *solution, strict=True):
        for query, all_rows in enumerate(neighbors.rows):
            rows = all_rows[: min(k, 17)]
            reference = fit_reference(X[rows], y[rows], 1.0, 0.1, 1)
            mean, deviation = reference.predict(queries[[query]], return_std=True)
            assert_allclose(weights[query] @ y[all_rows], mean, atol=1e-10)
            assert_allclose(variances[query], deviation**2 + 0.1, atol=1e-10)


@pytest.mark.parametrize(("smoothness", "is_manhattan"), [(0, True), (0.4, False), (1.6, False)])
def test_the_gradient_matches_finite_differences(smoothness, is_manhattan):
    rng = np.random.default_rng(1)
    coordinates, residuals = rng.normal(size=(2, 30, 3))
    rows = np.array([rng.permutation(30)[:10] for _ in range(7)])
    is_valid = np.arange(9) < rng.integers(6, 10, (7, 1))
    neighbors = Neighbors(rows[:, :-1], np.where(is_valid, 0, np.inf))
    directions = *rng.normal(size=(2, 30, 3)), 0.3, 0 if is_manhattan else 0.7

    def compute_loss(step):
        points, values = coordinates + step * directions[0], residuals + step * directions[1]
        nugget, shifted_smoothness = 0.2 + step * directions[2], smoothness + step * directions[3]
        covariance = Covariance(nugget, shifted_smoothness, is_manhattan)
        solution = solve_kriging(points, points[rows[:, -1]], neighbors, np.array([9]), covariance)
        predictions = np.einsum("qk,qko->qo", solution.weights[0], values[neighbors.rows])
        return ((predictions - values[rows[:, -1]]) ** 2).sum() / 2

    covariance = Covariance(0.2, smoothness, is_manhattan)
    gradient = compute_loss_gradient(coordinates, residuals, rows, is_valid, covariance)
    derivative = sum(map(np.vdot, gradient, directions, strict=True))
    assert derivative == pytest.approx((compute_loss(1e-6) - compute_loss(-1e-6)) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("label_count", [2, 5])
def test_label_scores_are_regressions_of_their_indicators(label_count):
    X, y = simulate_table(90)
    labels = np.argsort(np.argsort(y[:80])) % label_count
    options = {"aggregation": "gp", "length_scale": 0.5, "nugget": 0.1, "smoothness": 1}
    indicators = [
        KNNRegressor(15, **options).fit(X[:80], labels == label).predict(X[80:])
        for label in range(label_count)
    ]
    expected = np.maximum(np.column_stack(indicators), 0)
    model = KNNClassifier(15, **options).fit(X[:80], labels)
    assert_allclose(model.predict_proba(X[80:]), expected / expected.sum(axis=1, keepdims=True))


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    expected = 1 / (1 + np.exp(-2 * X[:, 0] * X[:, 1]))
    labels = rng.random(1500) < expected
    model = KNNClassifier(60, aggregation="gp", gp_metric="euclidean", calibrate=True)
    probabilities = model.fit(X[:1000], labels[:1000]).predict_proba(X[1000:])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.min() > 0
    assert np.abs(probabilities[:, 1] - expected[1000:]).mean() < 0.08


@pytest.mark.parametrize("gp_metric", ["none", "manhattan", "full", "spatial"])
def test_duplicate_rows_and_constant_columns_are_safe(gp_metric):
    X = np.repeat([[0.0, 7.0], [1.0, 7.0], [2.0, 7.0]], 12, axis=0)
    y = 10 * X[:, 0] + np.tile([-1, 1], 18)
    model = KNNRegressor(24, aggregation="gp", gp_metric=gp_metric, nugget=0, smoothness=2)
    assert_allclose(model.fit(X, y).predict(X[::12]), [0, 10, 20], atol=0.05)
    assert np.isfinite(model.predict([[1e30, -1e30], [np.nan, np.nan]])).all()
    assert_allclose(model.fit(np.ones_like(X), np.full(36, 3.0)).predict(X[:1]), 3)


def test_the_full_map_finds_an_oblique_direction():
    X = np.random.default_rng(0).normal(size=(1000, 5))
    y = np.sin(X @ [1.0, -1.0, 1.0, 1.0, -1.0])

    def measure_error(**options):
        predictions = KNNRegressor(**options).fit(X[:800], y[:800]).predict(X[800:])
        return np.sqrt(np.mean((predictions - y[800:]) ** 2))

    by_column = measure_error(k=60, aggregation="gp", gp_metric="euclidean")
    assert by_column < 0.9 * measure_error(k=5, weighting="learned", kernel="inverse")
    assert measure_error(k=60, aggregation="gp", gp_metric="full") < 0.6 * by_column


def test_no_query_is_predicted_from_its_own_target():
    X, y = simulate_table(100)
    given = {"aggregation": "gp", "gp_metric": "full", "k": 20}

    def predict_folds(target):
        catalog = make_catalog(make_dataset(X, target), "regress", audit=0.0, folds=2)
        space, splits = resolve_space(catalog, given)
        catalog = ModelCatalog(catalog.task, catalog.learn(space, splits))
        objective = Objective(catalog, splits.search, space)
        return splits.search, objective.predict(catalog.spec.make_params(given)).values

    split, original = predict_folds(y)
    in_fold = split.query_folds == 0
    y[split.rows[in_fold]] += 100
    changed = predict_folds(y)[1]
    assert_array_equal(changed[in_fold], original[in_fold])
    assert (changed[~in_fold] > original[~in_fold] + 50).all()


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
def test_shared_neighbors_and_factorizations_change_no_prediction(scheme):
    X, y = simulate_table(80)
    labels = np.digitize(y, [-0.3, 0.3]).astype(str)
    catalog = make_catalog(make_dataset(X, labels), "classify", scheme=scheme, audit=0.0, folds=2)
    fixed = {"aggregation": "gp", "transform": "zscore", "metric": "manhattan", "smoothness": 0}
    space, splits = resolve_space(catalog, fixed | {"k": [5, 14]})
    cached = Objective(catalog, splits.search, space).get_evaluator()
    direct = Objective(catalog, splits.search)
    for k_values, nugget, trend in [([5, 14], 1, 0), ([14], 1, 0), ([14], 1, 1), ([14], 0.1, 1)]:
        values = fixed | {"length_scale": 2, "nugget": nugget, "trend": trend}
        batch = [catalog.spec.make_params(values | {"k": k}) for k in k_values]
        results = cached.predict_batch(batch, PredictionType.PROBABILITIES)
        for params, predictions in zip(batch, results, strict=True):
            expected = direct.predict(params, PredictionType.PROBABILITIES).values
            assert_allclose(predictions.values, expected, atol=1e-8)


def test_anisotropy_stretches_the_range_along_its_angle():
    X, y = simulate_table(40, 2)
    frame = pd.DataFrame(X, columns=["x", "y"])
    covariance = {"length_scale": 0.3, "nugget": 0.05, "smoothness": 0}
    options = {"aggregation": "gp", "gp_metric": "spatial", "anisotropy": 4, "angle": 90}
    model = KNNRegressor("all", **options, **covariance).fit(frame[:30], y[:30])
    stretched, mean = X * [2, 0.5], y[:30].mean()
    expected = fit_reference(stretched[:30], y[:30] - mean, **covariance).predict(stretched[30:])
    assert_allclose(model.predict(frame[30:]), expected + mean, atol=1e-9)


def test_degrees_are_measured_in_kilometers_across_the_date_line():
    frame = pd.DataFrame({"lon": [179.5, -179.5, 179.5], "lat": [0.0, 0.0, 2.0]})
    model = KNNRegressor(2, aggregation="gp", gp_metric="spatial").fit(frame, [1.0, 2.0, 3.0])
    assert_allclose(model.kneighbors()[0][0], [111.2, 222.4], rtol=1e-3)


@pytest.mark.parametrize("k", [4, 7])
def test_the_median_with_equal_weights_is_the_ordinary_median(k):
    X, y = simulate_table(60)
    model = KNNRegressor(k, aggregation="median").fit(X[:50], y[:50])
    assert_allclose(model.predict(X[50:]), np.median(y[model.kneighbors(X[50:])[1]], axis=1))


@pytest.mark.parametrize(
    "values",
    [
        10.0 ** np.arange(-100, 100, 5),  # each bisection step excludes only one of these
        1 + np.arange(40) * np.finfo(float).eps,
        np.arange(40) % 3 - 1.0,
    ],
)
@pytest.mark.parametrize("k", [1, 2, 29])
def test_integer_weights_give_the_median_of_repeated_values(values, k):
    rng = np.random.default_rng(0)
    rows, counts = rng.integers(40, size=(51, 30), dtype=np.int32), rng.integers(3, size=(51, 30))
    counts[:, 0] += 1
    expected = [
        np.median(values[query_rows[:k]].repeat(query_counts[:k]))
        for query_rows, query_counts in zip(rows, counts, strict=True)
    ]
    assert_array_equal(compute_weighted_medians(values, rows, counts / 3, k), expected)


def test_the_weighted_median_minimizes_the_weighted_absolute_error():
    X, y = simulate_table(60)
    model = KNNRegressor(9, aggregation="median", kernel="inverse", power=1).fit(X[:50], y[:50])
    distances, rows = model.kneighbors(X[50:])
    losses = (np.abs(y[rows][:, :, None] - y[rows][:, None]) / distances[:, None]).sum(axis=2)
    assert_allclose(model.predict(X[50:]), y[rows[np.arange(10), losses.argmin(axis=1)]])


@pytest.mark.parametrize(
    ("score", "given", "expected"),
    [
        ("mae", {}, ("mean", "median", "gp")),
        ("rmse", {}, ("mean", "gp")),
        ("mae", {"kernel": "uniform"}, ("mean", "median")),
        ("mae", {"nugget": 0.1}, ("gp",)),
    ],
)
def test_the_default_aggregations_follow_the_score_and_the_study_file(score, given, expected):
    catalog = make_catalog(make_dataset(*simulate_table(50)), "regress", score=score)
    assert resolve_space(catalog, given)[0]["aggregation"].values == expected


def test_a_map_searches_range_nugget_and_anisotropy():
    catalog = make_catalog(make_dataset(*simulate_table(50, 2), ("x", "y")), "regress")
    space, _ = resolve_space(catalog)
    assert space["gp_metric"].values == ("spatial",)
    assert all(space[name].size > 1 for name in ("length_scale", "nugget", "anisotropy", "angle"))


def test_the_range_of_regression_kriging_comes_from_the_coordinates_alone():
    X, y = simulate_table(50, 2)
    kinds = np.arange(50.0) % 2
    mixed = make_dataset(np.column_stack([kinds, 1e6 * y, X]), y, ("kind", "size", "x", "y"))
    ranges = [
        resolve_space(make_catalog(train, "regress"), {"gp_metric": "spatial"})[0]["length_scale"]
        for train in (replace(mixed, levels={"kind": ("a", "b")}), make_dataset(X, y, ("x", "y")))
    ]
    assert ranges[0] == ranges[1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"k": "all"}, "Lower k to at most 1000"),
        ({"gp_metric": "spatial"}, "needs two features named"),
    ],
)
def test_an_impossible_process_is_rejected(given, message):
    X, y = simulate_table(1100)
    with pytest.raises(HpoError, match=message):
        resolve_space(make_catalog(make_dataset(X, y), "regress"), given | {"aggregation": "gp"})
    with pytest.raises(HpoError, match=message):
        KNNRegressor(aggregation="gp", **given).fit(X, y)


def test_soft_zero_is_not_a_parameter_of_a_process():
    X, y = simulate_table(100)
    X[X < 0.3] = 0
    catalog = make_catalog(make_dataset(X, y), "regress")
    assert "soft_zero" not in resolve_space(catalog, {"aggregation": "gp"})[0]
    params = catalog.spec.make_params({"aggregation": "gp", "soft_zero": 1})
    assert params.to_dict() == {"aggregation": "gp"}
    predictions = [
        KNNRegressor(aggregation="gp", metric="manhattan", soft_zero=value).fit(X, y).predict(X)
        for value in (0.5, 1)
    ]
    assert_array_equal(*predictions)


@pytest.mark.parametrize(("row_count", "level_count"), [(1, 9), (12, 9), (700, 3), (700, 1000)])
def test_training_sample_has_the_nearest_rows_of_other_groups(row_count, level_count):
    rng = np.random.default_rng(row_count)
    points = rng.integers(level_count, size=(row_count, 3)) / level_count
    groups = np.arange(row_count) // 3
    rows, distances = find_sample_neighbors(points, groups, 100, 31, is_manhattan=False)
    all_distances = np.where(groups[:100, None] == groups, np.inf, cdist(points[:100], points))
    padded = np.pad(all_distances, ((0, 0), (0, 31)), constant_values=np.inf)
    assert_allclose(distances, np.sort(padded)[:, :31], atol=1e-4)
    is_found = np.isfinite(distances)
    assert_allclose(
        np.take_along_axis(all_distances, rows, 1)[is_found], distances[is_found], atol=1e-4
    )
    assert all(
        len(set(found[mask])) == mask.sum() for found, mask in zip(rows, is_found, strict=True)
    )
