"""Studies of mixed tables, from their files or frames to their submissions and stacks."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import hpo
from hpo.api.config_template import init_study_file
from hpo.api.scoring import score_submission
from hpo.models.tabular import fold_state, weight_learning
from tests.models.test_tabular import LEARNED, simulate_table

STEP_COUNT = 40


@pytest.fixture(autouse=True)
def _shorten_weight_learning(monkeypatch):
    monkeypatch.setattr(weight_learning, "STEP_COUNT", STEP_COUNT)


def test_a_shuffled_target_has_an_auc_of_one_half_despite_a_thousand_levels(create_study):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": rng.permutation(3000) % 1000, "x": rng.normal(size=3000)})
    validation = {"score": "auc", "audit": 0.3, "folds": 3}
    options = {"task": "classify", "validation": validation, "space": {"k": [5, 40]}}
    study = create_study(X.astype({"code": str}), target=rng.random(3000) < 0.5, **options)
    summary = study.run(50, workers=1).summary()
    assert {trial.params["weighting"] for trial in study.trials()} == {"none", "learned"}
    assert all(0.45 < trial.value < 0.55 for trial in study.trials())
    assert summary.estimates[0].low < 0.5 < summary.estimates[0].high
    stack = study.stack().models[-1]
    assert 0.45 < stack.validation.value < 0.55
    assert 0.45 < stack.audit.value < 0.55


def test_learned_arrays_are_fitted_once_and_stored(create_study, locations):
    X, y = simulate_table(200)
    space = LEARNED | {"trend": [0, 1], "k": 9}
    create_study(X, X, target=y, task="regress", space=space, validation={"audit": 0.2, "folds": 2})
    with pytest.MonkeyPatch.context() as patch:
        for function_name in ("fit_additive_model", "learn_columns"):
            patch.setattr(fold_state, function_name, None)
        study = hpo.load_study("t", **locations).run(4, workers=1)
        assert list(study.summary().features)[:2] in (["size", "color"], ["color", "size"])
        predictions = study.best_model().predict(X)
        study.best_model().predict_interval(X)
    refitted = hpo.KNNRegressor(**study.best_model().get_params()).fit(X, y)
    assert_allclose(refitted.predict(X), predictions)


def test_a_space_that_names_its_distance_gains_no_optional_parameter(create_study):
    X, y = simulate_table(60)
    optional = {"weighting", "trend", "balance"}
    for name, options, expected in [
        ("default", {}, optional),
        ("metric", {"space": {"metric": "manhattan"}}, set()),
        ("grid", {"search": {"sampler": "grid"}, "space": {"k": [1, 2]}}, set()),
        ("named", {"space": {"transform": "none", "weighting": {"size": 2}}}, {"weighting"}),
    ]:
        study = create_study(X, target=y > 1, task="classify", name=name, **options)
        space = study.definition.space
        assert optional & space.keys() == expected
        assert ("rank" in space["transform"]) == (name == "default")


def test_the_threshold_is_tuned_for_a_rare_label(create_study):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = X[:, 0] + rng.normal(size=1500) > 2.3
    validation = {"score": "balanced_accuracy", "folds": 2}
    study = create_study(X[:900], target=y[:900], task="classify", validation=validation)
    model = study.run(60, workers=1).best_model()
    assert metrics.balanced_accuracy_score(y[900:], model.predict(X[900:])) > 0.75
    untuned = model.set_params(balance=0).fit(X[:900], y[:900])
    assert metrics.balanced_accuracy_score(y[900:], untuned.predict(X[900:])) < 0.65


@pytest.mark.parametrize(
    "labels", [["2", "10"], [2, 10], [1.0, 2.0], [False, True], ["True", " a"]]
)
def test_best_model_accepts_the_training_frame_and_keeps_the_label_type(create_study, labels):
    X, y = simulate_table(40)
    frame = X.assign(y=[labels[is_positive] for is_positive in (y > 0).tolist()])
    space = {"transform": "zscore", "metric": "euclidean", "kernel": "uniform", "k": 1}
    study = create_study(frame, target="y", task="classify", space=space).run(workers=1)
    predictions = study.best_model().predict(frame.iloc[:, ::-1]).tolist()
    assert list(map(repr, predictions)) == list(map(repr, frame.y.tolist()))


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"]])
def test_a_sample_submission_with_fractions_gets_probabilities(tmp_path, locations, labels):
    X, y = simulate_table(300)
    X = X.assign(id=[f"r{index}" for index in range(300)])
    X["y"] = np.array(labels)[np.digitize(y, [0, 1][: len(labels) - 1])]
    sample_columns = ["y"] if len(labels) == 2 else labels[::-1]
    train, test, solution, output = (
        tmp_path / f"{name}.csv" for name in ("train", "test", "solution", "output")
    )
    X[:220].to_csv(train, index=False)
    X[220:].drop(columns="y").to_csv(test, index=False)
    X[220:][["id", "y"]][::-1].to_csv(solution, index=False)
    sample = X[220:][["id"]].assign(**dict.fromkeys(sample_columns, 0.25))
    sample.to_csv(tmp_path / "sample_submission.csv", index=False)
    init_study_file(tmp_path / "study.toml", train, test, target="y")
    study = hpo.open_study_file(tmp_path / "study.toml", **locations).run(25, workers=1)
    study.stack()
    for stack in (False, True):
        study.export(output, stack=stack)
        submission, scores = pd.read_csv(output), score_submission(output, solution)
        assert list(submission) == list(sample)
        probabilities = submission.y if len(labels) == 2 else submission[labels]
        assert scores["log_loss"] == pytest.approx(metrics.log_loss(X.y[220:], probabilities))
        auc = metrics.roc_auc_score(X.y[220:], probabilities, multi_class="ovr")
        assert scores["auc"] == pytest.approx(auc)
        assert scores["log_loss"] < 0.5
    study.export(output)
    expected = study.best_model().predict_proba(X[220:])
    assert_allclose(pd.read_csv(output)[sample_columns[0]], expected[:, -1])


def test_the_stack_is_the_weighted_mean_of_its_members(create_study, tmp_path):
    X, y = simulate_table(300)
    y = y + np.random.default_rng(1).normal(size=300)
    space = {"transform": ["zscore", "rank"], "metric": "manhattan", "k": [1, 2], "trend": [0, 1]}
    options = {"task": "regress", "space": space, "search": {"sampler": "grid"}}
    study = create_study(X, X[:9], target=y, validation={"audit": 0.2}, **options).run(workers=1)
    comparison, test = study.stack(), study.load_test_set()
    assert comparison.stack_wins
    assert comparison.models[0].validation.value == pytest.approx(study.trial().value)
    assert comparison.models[-1].audit.difference < 0
    expected = sum(
        member.params["weight"] * study.fit_model(int(member.model.split()[1])).predict(test)
        for member in comparison.models[:-1]
    )
    study.export(tmp_path / "out.csv", stack=True)
    assert_allclose(pd.read_csv(tmp_path / "out.csv").Expected, expected)
    with pytest.raises(hpo.HpoError, match="leave out --probabilities"):
        study.export(tmp_path / "out.csv", probabilities=True)


@pytest.mark.parametrize("min_longitude", [5, 176])
def test_spatial_blocks_are_not_split_and_haversine_is_searched(create_study, min_longitude):
    rng = np.random.default_rng(0)
    east, north = (axis.ravel() for axis in np.mgrid[0.05:8:0.1, -0.95:1:0.5])
    X = pd.DataFrame({"depth": rng.random(len(east)), "lat": north})
    X["lon"] = (min_longitude + east + 180) % 360 - 180
    validation = {"blocks": 4, "folds": 3, "audit": 0.25}
    study = create_study(X, target=np.sin(east), task="regress", validation=validation)
    assert "haversine" in study.definition.space["metric"]
    splits = study.data.splits
    row_folds = np.where(splits.audit_mask, 9, -1)
    row_folds[splits.search.rows] = splits.search.query_folds
    folds_by_block = pd.Series(row_folds).groupby(east // 2).unique()
    assert_array_equal(np.sort(folds_by_block.explode()), [0, 1, 2, 9])
    with pytest.raises(hpo.HpoError, match="blocks needs coordinates"):
        create_study(X[["depth"]], target=east, task="regress", validation=validation, name="u")


@pytest.mark.parametrize("seed", range(5))
def test_the_audit_keeps_its_fraction_when_one_block_has_half_the_rows(create_study, seed):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.random((200, 2)), rng.random((200, 2)) / 20])
    X = pd.DataFrame(points, columns=["x", "y"])
    options = {"task": "regress", "space": {"transform": "none", "metric": "euclidean"}}
    validation = {"blocks": 5, "audit": 0.3, "seed": seed}
    study = create_study(X, target=X.x + X.y, validation=validation, **options)
    assert study.data.splits.audit_mask.mean() == pytest.approx(0.3, abs=0.03)


def test_a_mixed_table_is_described(tmp_path):
    X, y = simulate_table(80)
    X.assign(y=y).to_csv(tmp_path / "train.csv", index=False)
    X[:4].assign(color=["teal", "red", "red", "red"]).to_csv(tmp_path / "test.csv", index=False)
    table = hpo.describe_files(tmp_path / "train.csv", tmp_path / "test.csv", target="y")[0].table
    noise = next(feature for feature in table.features if feature.name == "noise")
    assert (noise.gaps, noise.train.mean) == (X.noise.isna().sum(), pytest.approx(X.noise.mean()))
    color = table.categories[0]
    assert (color.commonest, color.unseen_share) == (X.color.value_counts().to_dict(), 0.25)
    assert [feature.name for feature in table.features if feature.is_date] == ["sold"]
