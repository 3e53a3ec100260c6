"""`KNNSearchCV` against scikit-learn's own search and its estimator checks."""

import numpy as np
import pandas as pd
import pytest
from optuna.samplers import RandomSampler
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hpo
from hpo import KNNClassifier, KNNRegressor, KNNSearchCV

RNG = np.random.default_rng(0)
X = RNG.normal(size=(123, 3))
VALUES = X[:, 0] - X[:, 1] + RNG.normal(size=len(X))
LABELS = (VALUES > 0.5).astype(int)
GROUPS = RNG.integers(12, size=len(X))
GRID = {"n_neighbors": np.arange(1, 12, 4), "weights": ["uniform", "distance"], "p": [2, 1]}


def assert_same_results(ours, theirs, features):
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, expected in theirs.cv_results_.items():
        if key.endswith("test_score") and not key.startswith("rank"):
            np.testing.assert_allclose(ours.cv_results_[key], expected, rtol=1e-5, err_msg=key)
    assert (ours.best_index_, ours.best_params_) == (theirs.best_index_, theirs.best_params_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    np.testing.assert_array_equal(ours.predict(features), theirs.predict(features))


@pytest.mark.parametrize(
    ("estimator", "y", "options", "groups"),
    [
        (KNeighborsClassifier(), LABELS, {"cv": 3}, None),
        (KNeighborsClassifier(), LABELS, {"cv": GroupKFold(3), "scoring": "roc_auc"}, GROUPS),
        (KNeighborsClassifier(), LABELS, {"cv": 2, "scoring": "neg_brier_score"}, None),
        (
            KNeighborsClassifier(),
            LABELS,
            {"cv": 2, "scoring": make_scorer(fbeta_score, beta=2)},
            None,
        ),
        (KNeighborsRegressor(), VALUES, {"cv": ShuffleSplit(3, random_state=0)}, None),
        (
            KNeighborsRegressor(),
            VALUES,
            {"cv": TimeSeriesSplit(3), "scoring": "neg_max_error"},
            None,
        ),
    ],
)
def test_results_equal_those_of_grid_search(estimator, y, options, groups):
    ours, theirs = (
        search_class(estimator, GRID, **options).fit(X, y, groups=groups)
        for search_class in (KNNSearchCV, GridSearchCV)
    )
    assert_same_results(ours, theirs, X)
    assert ours.score(X, y) == theirs.score(X, y)


def test_native_estimator_keeps_its_other_parameters_on_a_mixed_frame():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.where(X[:, 2] > 0, "up", "down")})
    frame.loc[::9, "b"] = np.nan
    frame.index = GROUPS  # an index may repeat
    estimator = KNNClassifier(metric="manhattan", kernel="exponential", sigma=0.5)
    grid = {"k": [3, 9], "transformation": ["none", "zscore"]}
    y = np.array(["no", "yes"])[LABELS]
    ours, theirs = (cls(estimator, grid, cv=3).fit(frame, y) for cls in (KNNSearchCV, GridSearchCV))
    assert_same_results(ours, theirs, frame)
    assert list(ours.feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize("sampler", [None, RandomSampler(0)])
def test_best_parameters_of_ranges_reproduce_the_best_score(sampler):
    space = {"k": {"low": 2, "high": 30}, "kernel": ["exponential", "triangular"]}
    search = KNNSearchCV(KNNRegressor(), space, n_trials=7, cv=3, sampler=sampler).fit(X, VALUES)
    assert len(search.cv_results_["params"]) == 7
    scores = cross_val_score(KNNRegressor(**search.best_params_), X, VALUES, cv=3)
    assert scores.mean() == pytest.approx(search.best_score_)


def test_default_space_keeps_the_changed_parameters(capsys):
    estimator = KNNClassifier(metric="manhattan", kernel="inverse")
    search = KNNSearchCV(estimator, n_trials=5, cv=3, verbose=1).fit(X, LABELS)
    assert "5/5 settings, best" in capsys.readouterr().out
    assert {"k", "power"} <= search.best_params_.keys() - {"metric", "kernel"}
    assert search.best_estimator_.metric == "manhattan"
    scores = cross_val_score(search.best_estimator_, X, LABELS, cv=3)
    assert scores.mean() == pytest.approx(search.best_score_)


def test_pipeline_under_cross_validation_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ours, theirs = (
        make_pipeline(StandardScaler(), cls(KNeighborsRegressor(), GRID, cv=2))
        for cls in (KNNSearchCV, GridSearchCV)
    )
    expected = cross_val_score(theirs, X, VALUES, cv=2)
    np.testing.assert_allclose(cross_val_score(ours, X, VALUES, cv=2), expected)
    assert list(tmp_path.iterdir()) == []


def assert_same_as_grid_search(estimator, grid, features):
    ours, theirs = (
        cls(estimator, grid, cv=2).fit(features, VALUES) for cls in (KNNSearchCV, GridSearchCV)
    )
    assert_same_results(ours, theirs, features)


def test_pipeline_is_fitted_within_each_fold_and_its_steps_are_searched():
    steps = [("select", SelectKBest(f_regression)), ("scale", None), ("knn", KNeighborsRegressor())]
    grid = {"select__k": [1, 3], "scale": [MinMaxScaler()], "knn__n_neighbors": [3, 9]}
    assert_same_as_grid_search(Pipeline(steps), grid | {"scale__feature_range": [(0, 2)]}, X)


@pytest.mark.parametrize(
    ("output", "level_count"), [("default", 4), ("pandas", 4), ("default", 500)]
)
def test_pipeline_may_give_each_fold_other_columns(output, level_count):
    levels = np.random.default_rng(0).integers(level_count, size=(len(X), 3)).astype(str)
    frame = pd.DataFrame(levels, columns=["a", "b", "c"]).assign(x=X[:, 0])
    frame.loc[0, "a"] = "rare"
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=output == "default")
    columns = make_column_transformer((encoder, ["a", "b", "c"]), (StandardScaler(), ["x"]))
    steps = [("columns", columns.set_output(transform=output)), ("knn", KNeighborsRegressor())]
    grid = {"knn__n_neighbors": [3, 9], "knn__weights": ["distance"]}
    assert_same_as_grid_search(Pipeline(steps), grid, frame)


@pytest.mark.parametrize(
    ("estimator", "grid"), [(KNeighborsRegressor(), GRID), (KNNRegressor(), {"k": [3, 9]})]
)
def test_narrow_sparse_matrix_is_searched(estimator, grid):
    assert_same_as_grid_search(estimator, grid, sparse.csr_array(X))


def test_storage_keeps_one_study_for_each_data_set(tmp_path):
    storage = tmp_path / "studies.db"
    search = KNNSearchCV(KNNRegressor(), {"k": [1, 5]}, cv=2, storage=storage)
    for row_count in (60, 60, 80):
        search.fit(X[:row_count], VALUES[:row_count])
    assert len(hpo.list_studies(storage=storage)) == 2
    assert hpo.load_study(search.study_name_, storage=storage).trial().value == search.best_score_


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (make_pipeline(StandardScaler(), DummyClassifier()), {}, "a Pipeline that ends in"),
        (make_pipeline(KNNClassifier()), {"space": {"k": [1]}}, "'knnclassifier__'"),
        (KNeighborsClassifier(), {"space": {"leaf_size": [1]}}, "cannot search 'leaf_size'"),
        (KNeighborsClassifier(), {"space": {"p": [3]}}, "does not support p = 3"),
        (KNNClassifier(), {"space": [{"k": [1]}]}, "Give one dict"),
        (KNNClassifier(), {"scoring": fbeta_score}, "make_scorer"),
        (KNNClassifier(), {"scoring": "log_loss"}, "get_scorer_names"),
    ],
)
def test_unsupported_search_is_rejected(estimator, options, message):
    with pytest.raises(hpo.HpoError, match=message):
        KNNSearchCV(estimator, **options).fit(X, LABELS)


@pytest.mark.slow
@parametrize_with_checks(
    [
        KNNSearchCV(KNNClassifier(), {"k": [1, 3]}, cv=2),
        KNNSearchCV(KNNRegressor(), {"k": [1, 3]}, cv=2),
        KNNSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=2),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
