"""A target without negative values gets no negative prediction or bound."""

import numpy as np
import pandas as pd
import pytest

import hpo

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((200, 2)), columns=["warmth", "wet"])
COUNTS = np.maximum(60 * X.warmth - 50 * X.wet + RNG.normal(size=200), 0).round()
# An additive trend extrapolates below 0 on the cold and wet rows.
QUERIES = pd.DataFrame(RNG.random((50, 2)), columns=X.columns)
SPACE = {"transform": "none", "metric": "euclidean", "kernel": "uniform", "trend": 1.0}


def run_study(directory, target, **validation):
    return hpo.create_study(
        X,
        target=target,
        task="regress",
        name="counts",
        validation=validation,
        search={"sampler": "grid"},
        space=SPACE | {"k": [60, 90, 120]},
        storage=directory / "studies.db",
        cache=directory / "cache",
    ).run(workers=1)


def test_predictions_bounds_and_scores_are_clipped(tmp_path):
    study = run_study(tmp_path, COUNTS)
    model = study.best_model()
    assert model.predict(QUERIES).min() == model.predict_interval(QUERIES).min() == 0
    assert model.fit(X, COUNTS).predict(QUERIES).min() == 0
    predictions = study.validate().sort_values("id").prediction.to_numpy()
    assert predictions.min() == 0
    assert study.trial().value == pytest.approx(np.abs(predictions - COUNTS).mean())
    study.stack()
    assert study.best_model(stack=True).predict(QUERIES).min() == 0


@pytest.mark.parametrize(("shift", "validation"), [(0, {"clip": False}), (-0.01, {})])
def test_nothing_is_clipped_if_the_target_can_be_negative(tmp_path, shift, validation):
    assert (
        run_study(tmp_path, COUNTS + shift, **validation).best_model().predict(QUERIES).min() < -1
    )
