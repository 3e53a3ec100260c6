"""Time, predefined and scikit-learn splits, from a study's creation to its predictions."""

import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor

import hpo
from hpo.api.config_template import init_study_file
from hpo.config.study import read_study_file
from hpo.ensemble.blend import _iter_blend_folds
from hpo.errors import HpoError
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_predictions
from hpo.models.conformal import ConformalScores
from hpo.splitting import selection
from tests.splitting.tables import make_builder, make_repeated_measurements, make_series

PLAIN_KNN = {"metric": "euclidean", "transform": "none", "kernel": "uniform", "k": 3}


@pytest.fixture
def locations(tmp_path):
    return {"storage": f"sqlite:///{tmp_path}/studies.db", "cache": tmp_path / "cache"}


def create_plain_study(frame, locations, **options):
    return hpo.create_study(
        frame, name="table", target="y", space=PLAIN_KNN, **locations, **options
    )


def predict_with_scikit_learn(frame, pairs):
    X, y = frame.drop(columns="y").to_numpy(), frame["y"].to_numpy()
    return np.concatenate(
        [KNeighborsRegressor(3).fit(X[train], y[train]).predict(X[test]) for train, test in pairs]
    )


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3, gap=5), ShuffleSplit(3, random_state=0)])
def test_a_scikit_learn_splitter_gives_the_predictions_of_scikit_learn(cv, locations):
    frame = make_repeated_measurements()
    create_plain_study(frame, locations, validation={"cv": cv})
    stored = hpo.load_study("table", **locations)
    expected = predict_with_scikit_learn(frame, cv.split(frame))
    np.testing.assert_allclose(stored.validate(PLAIN_KNN)["prediction"], expected)

    create_plain_study(frame, locations, validation={"cv": cv})
    with pytest.raises(HpoError, match=r"cannot resume.*cv was"):
        create_plain_study(frame, locations, validation={"cv": 4})


@pytest.mark.parametrize(
    "validation, message",
    [
        ({"cv": "five"}, "cannot split"),
        ({"cv": [([0, 1], [1, 2])]}, "a row that is both"),
        ({"cv": [([0, 1], [999])]}, "cannot split"),
        ({"cv": 3, "audit": 0.2}, "Remove audit"),
        ({"scheme": "predefined"}, "needs the folds"),
    ],
)
def test_invalid_folds_are_explained(validation, message, locations):
    with pytest.raises(HpoError, match=message):
        create_plain_study(make_repeated_measurements(), locations, validation=validation)


def test_a_fold_column_is_used_as_given_and_is_no_feature(tmp_path, locations):
    frame = make_repeated_measurements()
    folds = np.resize([10, 2, -1, 2, 10], len(frame))
    frame.assign(part=folds).to_csv(tmp_path / "train.csv", index=False)
    init_study_file(
        tmp_path / "study.toml",
        tmp_path / "train.csv",
        target="y",
        fold="part",
        storage=locations["storage"],
    )
    with (tmp_path / "study.toml").open("a") as file:
        file.write('metric = "euclidean"\n')
    pairs = [(folds != fold, folds == fold) for fold in (2, 10)]
    for study in (
        hpo.open_study_file(tmp_path / "study.toml", name="file", **locations),
        create_plain_study(frame, locations, fold=folds),
    ):
        predictions = study.validate(PLAIN_KNN)["prediction"]
        np.testing.assert_allclose(predictions, predict_with_scikit_learn(frame, pairs))


def test_a_time_ordered_file_from_init_to_predict(tmp_path, locations, caplog):
    frame = make_series(260)
    train, test, later = (tmp_path / f"{name}.csv" for name in ("train", "test", "later"))
    frame[:200].to_csv(train, index=False)
    frame[200:230].drop(columns="y").to_csv(test, index=False)
    frame[200:].drop(columns="y").to_csv(later, index=False)
    path = tmp_path / "study.toml"
    notes = init_study_file(path, train, test, target="y", storage=locations["storage"])
    sentence = next(note for note in notes if note.startswith("The estimate stands for rows up to"))
    settings = read_study_file(path)
    assert (settings.validation.scheme, settings.data.time) == ("time", "date")

    with path.open("a") as file:
        file.write('metric = "euclidean"\ntransform = "zscore"\n')
    study = hpo.open_study_file(path, **locations).run(4, workers=1)
    assert study.summary().scope == sentence
    assert sentence in study.definition.note

    study.save(tmp_path / "model.zip", train=train)
    predictor = Predictor.load(tmp_path / "model.zip")
    with caplog.at_level(logging.INFO, "hpo"):
        write_predictions(predictor, later, tmp_path / "predictions.csv")
    distant_count = 60 - int(predictor.contents.validated_distance)
    assert 26 <= distant_count <= 34
    assert f"{distant_count} of the 60 rows lie beyond the horizon" in caplog.text

    original = study.best_model().predict(frame[200:].drop(columns="y"))
    np.testing.assert_allclose(predictor.predict(later), original, rtol=1e-9)


def test_init_takes_the_series_of_a_panel_as_a_feature(tmp_path, locations):
    frame = pd.concat(make_series(60, seed).assign(store_id=seed) for seed in range(6))
    frame.to_csv(tmp_path / "train.csv", index=False)
    path = tmp_path / "study.toml"
    init_study_file(path, tmp_path / "train.csv", target="y", storage=locations["storage"])
    data = read_study_file(path).data
    assert not data.group
    assert (data.time, data.categorical) == ("date", ("store_id",))


def test_a_stored_study_keeps_its_random_folds(locations, monkeypatch):
    frame = make_series(100)
    options = {"name": "table", "target": "y", "space": PLAIN_KNN | {"k": 70}, **locations}
    with monkeypatch.context() as patch:
        patch.setattr(selection, "find_time_column", lambda *_: None)
        digests = hpo.create_study(frame, **options).definition.digests
    resumed = hpo.create_study(frame, **options).definition
    assert (resumed.validation.scheme, resumed.digests) == ("kfold", digests)


def test_intervals_cover_the_hardest_of_a_few_periods():
    builder = make_builder(make_series(), space=PLAIN_KNN)
    catalog, split = builder.objective.catalog, builder.splits.search
    errors = np.where((split.query_folds == 1) & (np.arange(len(split.rows)) % 4 == 0), 9.0, 1.0)
    predictions = builder.task.get_targets(split) + errors
    scores = ConformalScores.fit(catalog, catalog.spec.make_params(PLAIN_KNN), split, predictions)
    assert np.quantile(errors, 0.9) == 1
    assert scores.get_quantile(0.9) > 6


def test_blend_weights_are_fitted_on_earlier_queries():
    builder = make_builder(make_series())
    split = builder.splits.search
    folds = list(_iter_blend_folds(builder.task, split, seed=0))
    assert len(folds) == len(split.train_masks)
    for is_fitted, in_fold in folds[1:]:
        assert split.rows[is_fitted].max() < split.rows[in_fold].min()
    assert not folds[0][0].any()
