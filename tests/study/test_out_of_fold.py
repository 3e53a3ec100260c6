"""Out-of-fold predictions, and a new study that starts from an old one on other data."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import hpo
from hpo.data.simulated.checklists import simulate_competition
from hpo.study.out_of_fold import write_out_of_fold

SPACE = {"transform": ["none", "log"], "metric": "manhattan"}
SPECIES_COUNT = 30


def compute_mae(frame):
    pairs = zip(frame.truth, frame.prediction, strict=True)
    return np.mean([len({*y_true} ^ {*y_pred}) for y_true, y_pred in pairs]) / SPECIES_COUNT


def test_the_frame_equals_scikit_learns_cross_validation(create_study):
    X, y = datasets.load_wine(return_X_y=True, as_frame=True)
    study = create_study(X, target=y, task="classify", space=SPACE).run(12, workers=1)
    best = study.validate()
    assert (best.truth == best.prediction).mean() == pytest.approx(study.trial().value)
    assert best.equals(study.validate(study.trial().params))

    params = {"transform": "zscore", "metric": "euclidean", "k": 120, "kernel": "inverse"}
    frame = study.validate(params).set_index("id").loc[X.index]
    expected = cross_val_predict(hpo.KNNClassifier(**params), X, y, cv=PredefinedSplit(frame.fold))
    assert (frame.prediction.tolist(), frame.truth.tolist()) == (expected.tolist(), y.tolist())
    np.testing.assert_allclose(frame.filter(like="probability_").sum(axis=1), 1)
    assert len(study.trials()) == 12
    with pytest.raises(hpo.HpoError, match="Did you mean 'sigma'"):
        study.validate({"sigam": 1})


@pytest.mark.parametrize("index", [range(150), range(450, 0, -3), [f"r{i}" for i in range(150)]])
def test_ids_are_the_labels_of_the_training_frames_index(create_study, index):
    X, y = datasets.load_iris(return_X_y=True, as_frame=True)
    X.index = y.index = pd.Index(index)
    frame = create_study(X, target=y, space=SPACE).validate({"k": 3})
    assert sorted(frame.id) == sorted(X.index)
    assert y.loc[frame.id].tolist() == frame.truth.tolist()


def test_checklists_give_lists_of_species(create_study, tmp_path):
    counts = simulate_competition(0, SPECIES_COUNT, 300, 1).train.values
    study = create_study(counts, space=SPACE).run(6, workers=1)
    write_out_of_fold(study, tmp_path / "folds.csv", 2)
    converters = dict.fromkeys(["truth", "prediction"], json.loads)
    frame = pd.read_csv(tmp_path / "folds.csv", converters=converters)
    assert compute_mae(frame) == pytest.approx(study.trial(2).value)
    assert frame.prediction.tolist() == study.validate(study.params(2)).prediction.tolist()


def test_the_parameters_of_a_summary_construct_an_estimator(create_study):
    X, y = datasets.load_diabetes(return_X_y=True)
    study = create_study(X, target=y, task="regress").run(15, workers=1)
    model = hpo.KNNRegressor(**study.summary().params).fit(X, y)
    np.testing.assert_allclose(model.predict(X * 1.1), study.best_model().predict(X * 1.1))


def test_on_new_data_the_old_best_points_are_rescored_first(create_study):
    counts = simulate_competition(0, SPECIES_COUNT, 400, 1).train.values
    old = create_study(counts[:300], space=SPACE).run(40, workers=1)
    new = create_study(counts, space=SPACE, name="new", start_from="t").run(25, workers=1)
    old_best, new_first = old.rank_trials()[:20], new.trials()[:20]
    assert [trial.params for trial in old_best] == [trial.params for trial in new_first]
    expected = compute_mae(new.validate(new_first[0].params))
    assert old_best[0].value != new_first[0].value == pytest.approx(expected)
