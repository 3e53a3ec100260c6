import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import neighbors, preprocessing
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from hpo import HpoError, KNNClassifier, KNNRecommender, KNNRegressor
from tests import reference
from tests.factories import WINNING_RECIPE

SCALERS = {
    "none": preprocessing.FunctionTransformer(),
    "minmax": preprocessing.MinMaxScaler(),
    "zscore": preprocessing.StandardScaler(),
}


@parametrize_with_checks([KNNClassifier(), KNNRegressor(), KNNRegressor(kernel="inverse")])
def test_scikit_learn_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [
        KNNClassifier(weighting="learned", trend=0.5, metric="manhattan"),
        KNNRegressor(weighting="learned", trend=1.0),
        KNNClassifier(transformation="rank"),
    ]
)
def test_scikit_learn_checks_pass_with_learned_preprocessing(estimator, check):
    check(estimator)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    row_count=st.sampled_from([4, 20, 700]),
    neighbor_fraction=st.sampled_from([0, 0.1, 0.5, 1]),
    column_count=st.integers(2, 9),
    scaling=st.sampled_from(list(SCALERS)),
    metric=st.sampled_from(["manhattan", "euclidean", "cosine", "bray_curtis"]),
    is_weighted=st.booleans(),
)
def test_predictions_equal_those_of_scikit_learn(
    seed, row_count, neighbor_fraction, column_count, scaling, metric, is_weighted
):
    rng, k = np.random.default_rng(seed), 1 + int(neighbor_fraction * (row_count - 2))
    X = rng.random((row_count, column_count)) * 10.0 ** rng.integers(-1, 2, column_count)
    queries = rng.random((30, column_count)) * X.max(axis=0)
    if metric != "cosine":  # scikit-learn's cosine distance from a row to itself is not exactly 0
        queries[:3] = X[:3]
    if metric == "bray_curtis" or (metric == "cosine" and row_count < 700):
        scaling = "none"
    arguments = {"transformation": scaling, "metric": metric, "power": 1}
    arguments["kernel"] = "inverse" if is_weighted else "uniform"
    sklearn_arguments = {
        "metric": metric.replace("_", ""),
        "weights": "distance" if is_weighted else "uniform",
        "algorithm": "kd_tree" if metric == "euclidean" else "brute",
    }

    def fit_both(estimator_class, sklearn_class, y):
        pipeline = make_pipeline(clone(SCALERS[scaling]), sklearn_class(k, **sklearn_arguments))
        return estimator_class(k, **arguments).fit(X, y), pipeline.fit(X, y)

    values = rng.normal(size=row_count)
    model, pipeline = fit_both(KNNRegressor, neighbors.KNeighborsRegressor, values)
    np.testing.assert_allclose(model.predict(queries), pipeline.predict(queries), atol=1e-6)
    labels = rng.choice([2, 10, 7], row_count)
    model, pipeline = fit_both(KNNClassifier, neighbors.KNeighborsClassifier, labels)
    expected = pipeline.predict_proba(queries)
    np.testing.assert_allclose(model.predict_proba(queries), expected, atol=1e-6)
    np.testing.assert_array_equal(model.predict(queries), pipeline.predict(queries))


@pytest.mark.parametrize("metric", ["manhattan", "euclidean"])
def test_soft_zero_applies_where_the_untransformed_query_is_zero(metric):
    rng = np.random.default_rng(0)
    X, queries = (rng.normal(3, 1, (n, 6)) * (rng.random((n, 6)) < 0.6) for n in (600, 40))
    y = rng.normal(size=600)
    X[:, 0] += rng.random(600)
    scale = preprocessing.StandardScaler().fit(X).transform
    expected = []
    for query, scaled_query in zip(queries, scale(queries), strict=True):
        weights = np.where(query == 0, 0.2, 1)
        distances = reference.compute_distances(metric, scaled_query, scale(X), weights)
        expected.append(y[np.argsort(distances)[:4]].mean())
    model = KNNRegressor(4, transformation="zscore", metric=metric, soft_zero=0.2)
    np.testing.assert_allclose(model.fit(X, y).predict(queries), expected)


def test_large_offsets_lose_no_accuracy():
    rng = np.random.default_rng(0)
    X, queries = (rng.integers(10**5, size=(n, 2)) / 1024 for n in (300, 50))
    y, model = rng.normal(size=300), KNNRegressor("all", kernel="inverse")
    expected = model.fit(X, y).predict(queries)
    np.testing.assert_array_equal(model.fit(X + 7e6, y).predict(queries + 7e6), expected)


@pytest.mark.parametrize("columns", [["lat", "lon"], ["lon", "lat"]])
def test_haversine_is_in_kilometers(columns):
    # From (0, 179.5): 111.2 km across the date line, and 222.4 km due north.
    coordinates = pd.DataFrame({"lat": [0, 2, 60], "lon": [-179.5, 179.5, 0]})[columns]
    query = pd.DataFrame({"lat": [0], "lon": [179.5]})[columns]
    for cutoff, expected in [(111.3, 30), (222.3, 30), (222.5, 20)]:
        model = KNNRegressor("all", metric="haversine", kernel="inverse", power=1, cutoff=cutoff)
        assert model.fit(coordinates, [30, 0, 999]).predict(query) == pytest.approx([expected])


def test_a_negative_value_is_rejected_in_training_and_clipped_to_zero_in_a_query():
    model = KNNRegressor(1, transformation="log").fit(pd.DataFrame({"depth": [1, 2]}), [1, 2])
    assert model.predict(pd.DataFrame({"depth": [-5, 3]})).tolist() == [1, 2]
    with pytest.raises(HpoError, match=r"log transform needs non-negative.*'depth'"):
        model.fit(pd.DataFrame({"depth": [-0.5]}), [1])


def test_the_recommender_is_the_winning_recipe_and_matches_items_by_name():
    rng, species = np.random.default_rng(0), [f"Bird {letter}" for letter in "abcdefghijklmn"]
    train, test = (reference.simulate_counts(rng, n, 14) for n in (300, 40))
    model = clone(KNNRecommender()).fit(pd.DataFrame(train, columns=species))
    queries = pd.DataFrame(test, columns=species)[species[::-1]]
    expected = reference.recommend(train, test, WINNING_RECIPE, digits=12)
    np.testing.assert_array_equal(model.predict(queries), expected[:, ::-1])
    np.testing.assert_array_equal(model.predict(pl.from_pandas(queries)), expected[:, ::-1])
    uniform = KNNRecommender("all", kernel="uniform").fit(train)
    np.testing.assert_allclose(uniform.predict_proba(test)[0], (train > 0).mean(axis=0))
    np.testing.assert_allclose(uniform.decision_function(test)[0], np.log1p(train).mean(0), 1e-6)


@pytest.mark.parametrize("train_library", [pd, pl])
@pytest.mark.parametrize("query_library", [pd, pl])
def test_columns_are_matched_by_name_in_any_dataframe(train_library, query_library):
    train = train_library.DataFrame({"a": [0.0, 9.0, 0.0], "b": [9.0, 0.0, 9.0], "c": list("xxy")})
    model = KNNRegressor(1).fit(train, [1, 2, 3])
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    queries = query_library.DataFrame({"c": list("xy"), "b": [0.0, 9.0], "a": [9.0, 0.0]})
    assert model.predict(queries).tolist() == [2, 3]
