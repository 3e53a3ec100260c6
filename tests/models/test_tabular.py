"""Mixed tables: what is learned from the target, and that it never leaks into a prediction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from sklearn import metrics
from sklearn.neighbors import KNeighborsRegressor

from hpo import HpoError, KNNClassifier, KNNRegressor
from hpo.data.in_memory.training import load_frames
from hpo.models.cache import MemoryCache
from hpo.models.objective import Objective
from hpo.models.tabular import additive_model, row_cache, weight_learning
from hpo.scoring.base import PredictionType
from hpo.scoring.registry import get_scorer
from tests.factories import make_catalog, make_space

LEARNED = {"weighting": "learned", "metric": "manhattan", "kernel": "exponential", "sigma": 1.0}


@pytest.fixture(autouse=True)
def reduce_step_count(monkeypatch):
    monkeypatch.setattr(weight_learning, "STEP_COUNT", 60)


def simulate_table(row_count=300, seed=0):
    """Return a frame of mixed types, and a target that depends only on `size` and `color`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=row_count),
            "color": rng.choice(["red", "green", "blue"], row_count),
            "shop": rng.integers(80, size=row_count).astype(str),
            "noise": np.where(
                rng.random(row_count) < 0.2, np.nan, 100 * rng.normal(size=row_count)
            ),
            "new": rng.random(row_count) < 0.5,
            "sold": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=row_count), "D"),
        }
    )
    slope = np.where(frame.color == "red", 2, -1)
    return frame, (slope * frame["size"] + 0.2 * rng.normal(size=row_count)).to_numpy()


def make_frame_catalog(task, frame, target, **validation):
    return make_catalog(load_frames(task, frame, target=target).train, task, **validation)


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
@pytest.mark.parametrize("label_count", [0, 2, 3])
def test_no_prediction_depends_on_the_target_of_its_query(scheme, label_count):
    frame, y = simulate_table(150)
    task, prediction_type, balance = "regress", PredictionType.VALUE, {}
    if label_count:
        task, prediction_type, balance = "classify", PredictionType.PROBABILITIES, {"balance": 1}
        y = rankdata(y) * label_count // 151
    catalog = make_frame_catalog(task, frame, y, scheme=scheme, folds=3, audit=0.2)
    splits, train = catalog.task.make_splits(), catalog.task.train
    for split in (splits.search, splits.audit):
        row, target = split.rows[0], train.target.copy()
        target[row] = next(other for other in target if other != target[row])
        original = Objective(catalog, split)
        changed = Objective(make_catalog(replace(train, target=target), task), split)
        for values in (LEARNED | {"trend": 0.7}, {"transform": "rank", "k": 9}):
            params = catalog.spec.make_params(values | balance)
            before = original.predict(params, prediction_type).values
            after = changed.predict(params, prediction_type).values
            assert_array_equal(before[0], after[0])
            if split is splits.search:
                assert (before != after).any()


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
@pytest.mark.parametrize("distance", [LEARNED, {"transform": "zscore"}, {"transform": "none"}])
@pytest.mark.parametrize("columns", [["size", "new"], ["size", "color", "shop", "noise"]])
def test_the_cache_changes_no_prediction(scheme, distance, columns):
    frame, y = simulate_table(90)
    catalog = make_frame_catalog("classify", frame[columns], y > 0, scheme=scheme, folds=2)
    split, space = catalog.task.make_splits().search, make_space({"k": [4, 9]}, "classify")
    evaluator = catalog.factories["knn"].make_evaluator(split, space)
    batch = [catalog.spec.make_params(distance | {"trend": 0.6, "k": k}) for k in (9, 4)]
    for prediction_type in (PredictionType.SCORES, PredictionType.PROBABILITIES):
        results = evaluator.predict_batch(batch, prediction_type)
        for params, predictions in zip(batch, results, strict=True):
            expected = evaluator.predict_uncached(params, prediction_type)
            assert_allclose(predictions.values, expected.values, atol=1e-9)


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
@pytest.mark.parametrize("k", [9, 90])  # the second exceeds the rows that a query may use
def test_a_cache_of_rows_gives_the_same_predictions_in_fewer_bytes(scheme, k, monkeypatch):
    frame, y = simulate_table(90)
    catalog = make_frame_catalog("regress", frame, y, scheme=scheme, folds=2)
    split, space = catalog.task.make_splits().search, make_space({"k": [4, k]}, "regress")
    distances = [
        LEARNED,
        {"transform": "zscore", "metric": "euclidean", "kernel": "inverse", "power": 2},
        {"aggregation": "gp", "gp_metric": "euclidean"},
        LEARNED,
    ]

    def predict_all():
        cache = MemoryCache()
        evaluator = catalog.factories["knn"].make_evaluator(split, space, cache)
        batches = [[catalog.spec.make_params(values | {"k": k})] for values in distances]
        results = [next(evaluator.predict_batch(batch, PredictionType.VALUE)) for batch in batches]
        size = sum(array.nbytes for entry in cache._entries.values() for array in entry.values())
        return [result.values for result in results], size

    expected, full_size = predict_all()
    monkeypatch.setattr(row_cache, "MIN_NEIGHBORS", 0)
    monkeypatch.setattr(row_cache, "MIN_PROCESS_NEIGHBORS", 0)
    actual, size = predict_all()
    assert_array_equal(actual, expected)
    assert size < full_size / 2


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
def test_the_cache_changes_no_typical_distance(scheme, monkeypatch):
    monkeypatch.setattr("hpo.models.knn.evaluator.MAX_TYPICAL_DISTANCE_QUERIES", 30)
    catalog = make_frame_catalog("regress", *simulate_table(90), scheme=scheme, folds=2)
    split, space = catalog.task.make_splits().search, make_space({"k": [4, 25]}, "regress")
    monkeypatch.setattr(row_cache, "MIN_PROCESS_NEIGHBORS", 0)
    process = {"aggregation": "gp", "gp_metric": "euclidean"}
    for values in (LEARNED, {"transform": "rank", "metric": "cosine"}, process):
        expected = Objective(catalog, split).get_typical_distance(values)
        assert Objective(catalog, split, space).get_typical_distance(values) == expected


@pytest.mark.parametrize("task", ["regress", "classify"])
def test_the_trend_does_not_depend_on_its_block_size(task, monkeypatch):
    frame, y = simulate_table()

    def fit_trend():
        catalog = make_frame_catalog(task, frame, y if task == "regress" else y > 0)
        ((state, _), *_) = catalog.factories["knn"].partition_split(
            catalog.task.make_splits().search
        )
        return state._fitted_trend[1]

    expected = fit_trend()
    monkeypatch.setattr(additive_model, "MAX_BLOCK_CELLS", 2000)
    assert_allclose(fit_trend(), expected, atol=1e-9)


def test_learned_weights_ignore_noise_and_a_trend_extrapolates():
    X, y = simulate_table(500)
    X_test, y_test = simulate_table(200, 1)

    def compute_rmse(**params):
        predictions = KNNRegressor(**params).fit(X, y).predict(X_test)
        return metrics.root_mean_squared_error(y_test, predictions)

    assert compute_rmse(transform="zscore") > 0.7
    assert compute_rmse(**LEARNED) < 0.4
    assert compute_rmse(**LEARNED | {"metric": "euclidean"}) < 0.45
    line = np.linspace(0, 1, 50)[:, None]
    model = KNNRegressor(trend=1).fit(line, 3 * line[:, 0])
    assert model.predict([[1.3]]) == pytest.approx(3.9, 0.02)


def test_the_trend_follows_its_formula():
    frame, y = simulate_table(120)
    X = frame[["size", "new"]].to_numpy(float)
    estimator = KNNRegressor(6, trend=0.4).fit(X[:100], y[:100])
    trend = 0.4 * estimator._predictor.model.aggregator.state.predict_trend(X)[:, 0]
    residual_model = KNeighborsRegressor(6).fit(X[:100], y[:100] - trend[:100])
    assert_allclose(estimator.predict(X[100:]), trend[100:] + residual_model.predict(X[100:]))


def test_ranks_and_fixed_weights_equal_a_rescaled_table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(61, 3)), columns=list("abc"))
    y = rng.normal(size=61)
    scaled = (X.rank() - 0.5) / len(X) * [np.pi, 1, 0]
    model = KNNRegressor(
        4, transform="rank", weighting={"a": np.pi, "c": 0}, kernel="gaussian", sigma=1
    )
    expected = KNNRegressor(4, kernel="gaussian", sigma=1).fit(scaled, y).predict(scaled)
    assert_allclose(model.fit(X, y).predict(X), expected)
    with pytest.raises(HpoError, match="weighting names 'd', which is not a feature"):
        KNNRegressor(weighting={"d": 1}).fit(X, y)
    with pytest.raises(HpoError, match="weighting of 'a' cannot be -1"):
        KNNRegressor(weighting={"a": -1}).fit(X, y)


@pytest.mark.parametrize(
    "params",
    [LEARNED | {"trend": 1}, {"transform": "sqrt", "metric": "bray_curtis"}, {"soft_zero": 0.5}],
)
def test_no_new_value_fails_a_batch_or_changes_another_row(params):
    X, y = simulate_table(100)
    X = X.assign(size=X["size"].abs(), noise=X.noise.abs(), empty=np.nan, constant="x")
    model = KNNClassifier(**params, calibrate=True).fit(X, np.where(y > 0, "up", "down"))
    outliers = X[:3].assign(
        size=[-4, 1e300, np.nan], color=["teal", None, 7], sold=[None, "1066-10-14", None]
    )
    probabilities = model.predict_proba(pd.concat([outliers, X[:5]]).iloc[:, ::-1])
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert_allclose(probabilities[3:], model.predict_proba(X[:5]))


@pytest.mark.parametrize("seed", range(12))
def test_tiny_and_degenerate_tables_get_finite_predictions(seed):
    rng = np.random.default_rng(seed)
    X, y = simulate_table(int(rng.choice([1, 2, 3, 12])), seed)
    X = X[rng.choice(X.columns, rng.integers(1, 4), replace=False)].assign(constant=1.0)
    y = y * rng.choice([0, 1e-200, 1, 1e200])
    params = LEARNED | {"k": "all", "trend": 1, "metric": rng.choice(["manhattan", "cosine"])}
    assert np.isfinite(KNNRegressor(**params).fit(X, y).predict(X)).all()
    classifier = KNNClassifier(**params, calibrate=True).fit(X, np.arange(len(X)) % (1 + seed % 4))
    assert_allclose(classifier.predict_proba(X).sum(axis=1), 1)


def test_probabilities_are_calibrated_even_for_one_neighbor():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 1))
    y = rng.random(3000) < np.where(X[:, 0] > 0.5, 0.3, 0.02)
    baseline_loss = metrics.log_loss(y[2000:], [y.mean()] * 1000)
    for k in (1, 40):
        model = KNNClassifier(k, calibrate=True).fit(X[:2000], y[:2000])
        probabilities = model.predict_proba(X[2000:])
        assert probabilities[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)
        assert metrics.log_loss(y[2000:], probabilities) < baseline_loss


def test_more_labels_than_the_trend_has_outputs():
    rng = np.random.default_rng(0)
    y = np.arange(720) % 120
    X = np.column_stack([y // 12, y % 12, 9 * rng.normal(size=720)]) + rng.normal(0, 0.05, (720, 3))
    model = KNNClassifier(3, **LEARNED, trend=0.3).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.9


def test_other_features_combine_with_the_distance_in_kilometers():
    # The query is 111.2 km and 10 hours from the first row, and 222.4 km from the second.
    train = pd.DataFrame({"hour": [10, 0], "lon": [-179.5, 179.5], "lat": [0, 2]})
    query = pd.DataFrame({"hour": [0], "lon": [179.5], "lat": [0]})
    for km_per_hour, expected in [(19.2, 1), (19.3, 2)]:
        model = KNNRegressor(1, metric="haversine", weighting={"hour": km_per_hour})
        assert model.fit(train, [1, 2]).predict(query) == [expected]


def test_learned_weights_keep_locations_in_kilometers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"lat": rng.uniform(60, 62, 300), "lon": rng.uniform(5, 9, 300), "year": 0})
    estimator = KNNRegressor(1, **LEARNED | {"metric": "haversine"}).fit(X, X.lat * X.lon)
    model = estimator._predictor.model
    query = replace(model.task.train.take([0]), values=np.array([[63.0, 7, 0]]))
    angles = metrics.pairwise.haversine_distances(np.radians([[63, 7]]), np.radians(X.iloc[:, :2]))
    distance = model.find_row_neighbors(query).distances[0, 0]
    assert distance == pytest.approx(6371.0088 * angles.min(), 1e-4)


@pytest.mark.parametrize("label_count", [2, 4])
def test_the_scorers_equal_scikit_learn(label_count):
    rng = np.random.default_rng(label_count)
    y_true = rng.integers(label_count, size=200)
    votes = rng.multinomial(6, [1 / label_count] * label_count, 200)
    probabilities = (votes + 1) / (6 + label_count)
    scores = probabilities[:, 1] if label_count == 2 else probabilities
    labels = probabilities.argmax(axis=1)
    for name, predictions, expected in [
        ("auc", probabilities, metrics.roc_auc_score(y_true, scores, multi_class="ovr")),
        ("log_loss", probabilities, metrics.log_loss(y_true, probabilities)),
        ("balanced_accuracy", labels, metrics.balanced_accuracy_score(y_true, labels)),
    ]:
        assert get_scorer("classify", name)(predictions, y_true) == pytest.approx(expected)
    rmsle = metrics.root_mean_squared_log_error(y_true, labels)
    assert get_scorer("regress", "rmsle")(labels, y_true) == pytest.approx(rmsle)


def test_under_rmsle_the_logarithms_are_averaged():
    model = KNNRegressor(2, log_target=True).fit([[0], [1]], [0, 99])
    assert model.predict([[0.5]]) == pytest.approx([9])
    with pytest.raises(HpoError, match="rmsle score needs a target of 0 or more"):
        model.fit([[0], [1]], [-1, 1])
