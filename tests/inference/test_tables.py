"""Studies of numeric tables, checked against scikit-learn and against the formulas."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, metrics, neighbors
from sklearn.model_selection import LeaveOneOut, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hpo

SKLEARN_SCORES = {
    "accuracy": metrics.accuracy_score,
    "f1_macro": partial(metrics.f1_score, average="macro"),
    "mae": metrics.mean_absolute_error,
    "rmse": metrics.root_mean_squared_error,
}


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
@pytest.mark.parametrize("score", SKLEARN_SCORES)
def test_trial_scores_equal_those_of_a_scikit_learn_pipeline(create_study, scheme, score):
    rng, is_classification = np.random.default_rng(0), score in ("accuracy", "f1_macro")
    X = rng.standard_t(2, (70, 3)) * [1, 50, 0.01]
    y = rng.choice(["a", "b", "c"], 70) if is_classification else rng.normal(size=70)
    study = create_study(
        X,
        target=y,
        task="classify" if is_classification else "regress",
        validation={"scheme": scheme, "score": score},
        search={"sampler": "grid"},
        space={"transform": "zscore", "k": [1, 4, 15], "kernel": "inverse", "power": 1},
    ).run(workers=1)
    split = study.data.splits.search
    row_folds = split.query_folds[np.argsort(split.rows)]
    cv = PredefinedSplit(row_folds) if scheme == "kfold" else LeaveOneOut()
    knn = neighbors.KNeighborsClassifier if is_classification else neighbors.KNeighborsRegressor
    expected = []
    for k in (1, 4, 15):
        pipeline = make_pipeline(StandardScaler(), knn(k, weights="distance"))
        expected.append(SKLEARN_SCORES[score](y, cross_val_predict(pipeline, X, y, cv=cv)))
    values = [trial.value for trial in study.trials()]
    assert values == pytest.approx(expected)
    assert study.to_optuna().best_value == (max if is_classification else min)(values)


def test_a_study_from_frames_gives_a_fitted_model(create_study):
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    study = create_study(X, target=y, task="classify").run(60)
    first, summary, model = study.params(0), study.summary(), study.best_model()
    assert (first.k, first.kernel, first.transform) == (13, "uniform", "none")
    assert summary.estimates[1].value == pytest.approx(study.trial(0).value)
    assert np.trace(summary.confusion) / 178 == pytest.approx(summary.value)
    assert summary.value > 0.95
    refitted = hpo.KNNClassifier(**model.get_params()).fit(X, y)
    np.testing.assert_array_equal(model.predict(X * 1.1), refitted.predict(X * 1.1))


def test_twenty_rows_are_enough_for_a_study(create_study):
    X = np.random.default_rng(0).normal(size=(20, 2))
    study = create_study(X, target=X.sum(axis=1), task="regress").run(40, workers=1)
    assert len(study.trials()) == 40
    assert study.summary().value < study.summary().estimates[-1].value


def test_choices_that_need_non_negative_values_are_dropped_or_rejected(create_study):
    frame = pd.DataFrame({"a": np.arange(30.0) ** 2, "b": np.arange(30.0) % 7, "y": range(30)})

    def resolve_space(name, *data, **options):
        return create_study(
            *data, target="y", task="regress", name=name, **options
        ).definition.space

    assert "log" in resolve_space("t", frame)["transform"]
    space = resolve_space("u", frame, frame - 1)
    assert space["transform"] == ["none", "minmax", "zscore", "rank"]
    assert "bray_curtis" not in space["metric"]
    space = resolve_space("v", frame, space={"metric": "bray_curtis"})
    assert space["transform"] == ["none", "log", "sqrt"]
    space = resolve_space("w", frame, space={"soft_zero": 0.5})
    assert space["metric"] == ["manhattan", "euclidean"]
    for data, space, message in [
        (frame - 1, {"transform": "sqrt"}, "sqrt transform needs non-negative"),
        (frame - 1, {"metric": "bray_curtis"}, "bray_curtis metric needs non-negative"),
        (frame, {"metric": "bray_curtis", "transform": "zscore"}, "'a' under the zscore"),
        (frame, {"metric": "cosine", "soft_zero": 0.5}, "needs manhattan or euclidean"),
        (frame, {"metric": "haversine"}, "'a' is beyond ±90"),
    ]:
        with pytest.raises(hpo.HpoError, match=message):
            resolve_space("x", data, space=space)


def test_a_tie_goes_to_the_first_label_in_numeric_order(create_study):
    frame = pd.DataFrame({"x": [-1.0, 1, 50, 60, 70, 80.5], "y": [10, 9, 10, 9, 10, 9]})
    options = {"task": "classify", "search": {"sampler": "grid"}, "space": {"k": 2}}
    model = create_study(frame, target="y", **options).run().best_model()
    assert model.predict(pd.DataFrame({"x": [0.0]})).tolist() == [9]


@pytest.mark.in_process
def test_inverse_distance_weighting_from_files(project):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((90, 3)) * 1000 + [2e5, 6e6, 0], columns=["x", "y", "zinc"])
    frame[:70].to_csv(project.directory / "train.csv")
    frame[70:].to_csv(project.directory / "test.csv")
    assert "regress" in project.run("init", "train.csv", "test.csv", "--target", "zinc").stdout
    text = (project.directory / "study.toml").read_text().replace('"racing"', '"grid"')
    (project.directory / "study.toml").write_text(text + 'k = "all"\npower = 3\n')
    project.run("run", "study.toml", "-o", "out.csv")
    train, test = frame[:70].to_numpy(), frame[70:].to_numpy()
    weights = np.linalg.norm(test[:, None, :2] - train[:, :2], axis=2) ** -3
    submission = pd.read_csv(project.directory / "out.csv")
    np.testing.assert_allclose(submission["Expected"], weights @ train[:, 2] / weights.sum(axis=1))
    assert submission["Id"].tolist() == list(range(70, 90))
