"""Studies and estimators of text, embeddings and sparse matrices."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsRegressor

import hpo
from hpo.data.simulated.wide import simulate_embeddings, simulate_reviews
from hpo.errors import HpoError
from hpo.models.tabular import weight_learning
from hpo.models.wide import fold_state, trend

REVIEWS = simulate_reviews(900)
TRAIN, TEST = REVIEWS[:600], REVIEWS[600:]
FEW_FOLDS = {"folds": 2}
LEARNED = {"weighting": "learned", "trend": 0.9, "kernel": "inverse", "k": 15}


@pytest.fixture(autouse=True)
def _shorten_weight_learning(monkeypatch):
    monkeypatch.setattr(weight_learning, "STEP_COUNT", 40)


def test_text_and_numbers_together_beat_either_alone():
    def compute_error(columns):
        model = hpo.KNNRegressor(**LEARNED).fit(TRAIN[columns], TRAIN["rating"])
        return np.abs(model.predict(TEST[columns]) - TEST["rating"]).mean()

    single_errors = compute_error(["review"]), compute_error(["price", "age"])
    assert compute_error(["review", "price", "age"]) < 0.8 * min(single_errors)


def test_estimators_default_to_the_trend_on_text():
    def compute_error(**params):
        model = hpo.KNNRegressor(**params).fit(TRAIN[["review", "price"]], TRAIN["rating"])
        return np.abs(model.predict(TEST[["review", "price"]]) - TEST["rating"]).mean()

    plain_error = compute_error(trend=0, weighting="none")
    assert compute_error() < 0.8 * plain_error
    assert compute_error(model="wide_knn") == plain_error


def test_a_study_of_text_predicts_the_same_from_its_model_file(create_study, tmp_path, monkeypatch):
    study = create_study(TRAIN[:300], TEST, target="rating", validation=FEW_FOLDS)
    monkeypatch.setattr(fold_state, "learn_trend", None)  # it is stored
    summary = study.run(12, workers=1).summary()
    assert summary.params["model"] == "wide_knn"
    assert summary.features["review"] > summary.features["age"] / 10
    study.save(tmp_path / "model.zip")
    model = hpo.load_model(tmp_path / "model.zip")
    unusual = [None, "", "🙂 ünseen", "word " * 50_000]
    queries = TEST[:8].assign(review=[*TEST["review"][:4], *unusual])
    predictions = model.predict(queries)
    assert np.isfinite(predictions).all()
    assert_array_equal(predictions, study.best_model().predict(queries))
    assert_allclose(predictions, [model.predict(queries[j : j + 1])[0] for j in range(8)], 1e-12)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries), predictions)
    assert (np.diff(model.predict_interval(queries)) > 0).all()
    monkeypatch.setattr(fold_state, "learn_trend", trend.learn_trend)
    refitted = clone(model).fit(TRAIN[:300].drop(columns="rating"), TRAIN["rating"][:300])
    assert_allclose(refitted.predict(queries), predictions, 1e-5)


@pytest.mark.parametrize("scheme", ["kfold", "leave-one-out"])
def test_shuffled_labels_of_duplicated_texts_score_at_chance(create_study, scheme):
    labels = np.random.default_rng(0).permutation(400) % 2
    validation = {"scheme": scheme, "audit": 0.3, "score": "auc"}
    texts = [*TRAIN["review"][:400], *TRAIN["review"][:400].str.upper()]
    study = create_study(texts, target=np.tile(labels, 2), validation=validation)
    summary = study.run(10, workers=1).summary()
    assert all(0.38 < trial.value < 0.62 for trial in study.trials())
    assert summary.estimates[0].low < 0.5 < summary.estimates[0].high


def test_each_fold_has_the_vocabulary_of_its_own_rows(create_study):
    study = create_study(TRAIN["review"][:40], target=np.arange(40) % 2, validation=FEW_FOLDS)
    factory = study.data.catalog.factories["wide_knn"]
    (feature,) = factory.table.features
    for state, _ in factory.partition_split(study.data.splits.search):
        vocabulary = factory.learned[f"{state.inputs.name}/{feature.key}/text/columns"]
        assert_array_equal(vocabulary, np.unique(feature.train_matrix[state.rows].indices))
        assert len(vocabulary) < len(np.unique(feature.train_matrix.indices))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("width", [20, 300])
def test_a_sparse_matrix_predicts_as_in_scikit_learn(metric, width):
    X = sparse.random_array((120, width), density=0.4, format="csr", rng=0)
    y = np.random.default_rng(0).random(100)
    model = hpo.KNNRegressor(4, metric=metric, kernel="inverse", power=1).fit(X[:100].tocoo(), y)
    peer = KNeighborsRegressor(4, metric=metric, weights="distance").fit(X[:100], y)
    assert model.n_features_in_ == width
    for queries in (X[100:], X[100:].toarray()):
        assert_allclose(model.predict(queries), peer.predict(X[100:]), 1e-5)
    with pytest.raises(ValueError, match=r"19 (columns|features)"):
        model.predict(X[:, :19])


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_a_study_of_a_billion_sparse_columns_finds_the_signal(create_study, task):
    counts = CountVectorizer().fit_transform(REVIEWS["review"])
    X = sparse.csr_array((counts.data, counts.indices * 10**6, counts.indptr), (900, 10**9))
    y = counts @ np.random.default_rng(0).normal(size=counts.shape[1])
    y = y > np.median(y) if task == "classify" else y
    study = create_study(X[:600], X[600:], target=y[:600], validation=FEW_FOLDS).run(6, workers=1)
    assert study.best_model().score(X[600:], y[600:]) > 0.75


def test_the_trend_covers_hundreds_of_labels_of_an_embedding_array(create_study):
    rng = np.random.default_rng(0)
    labels = np.arange(1050) % 150
    X = rng.normal(size=(150, 256))[labels] + rng.normal(0, 2.4, (1050, 256))
    study = create_study(X[:900], target=labels[:900], task="classify", validation=FEW_FOLDS)
    model = study.run(4, workers=1).best_model()
    assert (model.model, model.trend > 0) == ("wide_knn", True)
    assert model.score(X[900:], labels[900:]) > 0.9
    assert_allclose(model.predict_proba(X[900:]).sum(axis=1), 1)
    manhattan = create_study(
        X[:90], target=labels[:90] % 2, name="b", space={"metric": "manhattan"}
    )
    assert "model" not in manhattan.definition.space


def test_a_study_that_took_text_as_a_category_resumes_as_it_was(create_study):
    options = {"target": "rating", "space": {"metric": "euclidean", "transform": "zscore"}}
    create_study(TRAIN[:30], text=[], **options)
    assert "review" in create_study(TRAIN[:30], **options).data.train.levels


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"metric": "manhattan"}, "metric cannot be 'manhattan' with text"),
        ({"aggregation": "gp"}, "aggregation cannot be 'gp' with text"),
        ({"model": "knn"}, "cannot use text or vectors"),
        ({"transform": "zscore"}, "applies to numeric columns"),
        ({"weighting": {"reviw": 2}}, "'reviw', which is not a feature"),
    ],
)
def test_a_parameter_that_does_not_apply_to_text_is_explained(create_study, space, message):
    with pytest.raises(HpoError, match=message):
        create_study(TRAIN[["review", "rating"]][:30], target="rating", space=space)


@pytest.mark.parametrize("form", ["texts", "sparse"])
def test_search_cv_scores_wide_input_as_cross_validation_does(form):
    X, y = TRAIN["review"][:60].tolist(), TRAIN["rating"][:60]
    X = CountVectorizer().fit_transform(X) if form == "sparse" else X
    estimator = hpo.KNNRegressor(metric="cosine", trend=0)
    search = hpo.KNNSearchCV(estimator, {"k": [2, 7]}, cv=2).fit(X, y)
    expected = cross_val_score(search.best_estimator_, X, y, cv=2).mean()
    assert search.best_score_ == pytest.approx(expected)


def test_a_fixed_weight_of_zero_removes_the_text_from_the_distance():
    X, y = TRAIN.drop(columns="rating"), TRAIN["rating"]
    model = hpo.KNNRegressor(transform="zscore", weighting={"review": 0}, trend=0).fit(X, y)
    numeric_model = hpo.KNNRegressor(transform="zscore").fit(X.drop(columns="review"), y)
    assert_allclose(model.predict(TEST), numeric_model.predict(TEST))


@pytest.mark.parametrize("texts", [["good day", "bad day"], ["", " "]])
def test_the_smallest_training_sets_fit(texts):
    model = hpo.KNNClassifier(**LEARNED | {"k": 1}, calibrate=True).fit(texts, ["a", "b"])
    assert np.isfinite(model.predict_proba(["good", None])).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["text", "npy"])
def test_every_command_works(project, kind):
    directory = project.directory
    if kind == "text":
        table = REVIEWS.assign(rating=np.where(REVIEWS["rating"] > 0, "good", "bad"))
        table[:600].to_csv(directory / "train.csv", index=False)
        table[600:].drop(columns="rating").to_csv(directory / "test.csv", index=False)
        files, options, y_true = ["train.csv", "test.csv"], ["--target", "rating"], table["rating"]
    else:
        vectors, y_true = simulate_embeddings(900, 48, 12)
        for name, array in (("train", vectors[:600]), ("test", vectors[600:]), ("y", y_true[:600])):
            np.save(directory / f"{name}.npy", array)
        files, options = ["train.npy", "test.npy"], ["--labels", "y.npy"]
    assert "Text and vectors" in project.run("describe", *files, *options).stdout
    project.run("init", *files, *options)
    project.run("run", "study.toml", "--trials", 30, "-o", "submission.csv")
    for command in (["best"], ["stack"], ["report", "-o", "a.html"], ["save", "-o", "model.zip"]):
        project.run(command[0], "study.toml", *command[1:])
    project.run("predict", "model.zip", files[1], "-o", "predicted.csv")
    submission = pd.read_csv(directory / "submission.csv")
    assert submission.equals(pd.read_csv(directory / "predicted.csv"))
    assert (submission.iloc[:, -1].to_numpy() == y_true[600:]).mean() > 0.7
    report = (directory / "a.html").read_text()
    assert not any(review in report for review in REVIEWS["review"])
    with zipfile.ZipFile(directory / "model.zip") as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            np.load(archive.open(name), allow_pickle=False)
