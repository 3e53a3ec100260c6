"""The calibration of item probabilities, and the logistic solver."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

from hpo.data.simulated.checklists import simulate_competition
from hpo.models.calibration.items import CalibratedModel, calibrate_model
from hpo.models.calibration.labels import LabelCalibration
from hpo.models.calibration.logistic import RIDGE_PENALTY, LogisticRegression
from hpo.scoring.base import PredictionType
from hpo.splitting.holdout import remove_hidden_items, sample_items
from hpo.storage.arrays import pack_arrays, unpack_arrays
from tests import reference
from tests.factories import RECOMMEND_SPEC, make_catalog, make_checklists, make_knn_params

PARAMS = make_knn_params("log", "bray_curtis", 0.3, 30, "exponential", sigma=0.04, vote="count")


def fit_calibrated_model(catalog, params):
    arrays = unpack_arrays(pack_arrays(calibrate_model(catalog, params)))
    return CalibratedModel(catalog.fit(params), lambda: arrays)


@pytest.fixture(scope="module")
def calibrated_case():
    """A calibrated model, test queries, and the (queries, items) mask of their hidden items."""
    survey = replace(simulate_competition(5, 50, 4000, 1).train, groups=None)
    catalog = make_catalog(survey.take(slice(1000)), hide={"low": 0, "high": 3})
    model = fit_calibrated_model(catalog, PARAMS)
    rng, complete = np.random.default_rng(0), survey.take(slice(1000, None))
    hidden = sample_items(complete.values, rng.integers(4, size=len(complete)), "uniform", rng)
    test = replace(complete, values=remove_hidden_items(complete.values.copy(), hidden))
    return model, model.task.make_queries(test), test.values != complete.values


def test_probabilities_match_the_hit_rates(calibrated_case):
    model, queries, is_hidden = calibrated_case
    ranking, probabilities = model.rank_with_probabilities(queries, 3)
    hits = np.take_along_axis(is_hidden, ranking.items, 1)
    for quintile in np.array_split(np.argsort(probabilities, axis=None), 5):
        expected = probabilities.flat[quintile].mean()
        assert hits.flat[quintile].mean() == pytest.approx(expected, abs=0.04)
    is_flagged, is_complete = probabilities[:, 0] > 0.5, ~is_hidden.any(axis=1)
    assert is_flagged[is_complete].mean() < min(0.2, is_flagged[~is_complete].mean() / 2)


def test_the_probabilities_of_all_items_sum_to_the_hidden_count(calibrated_case):
    model, queries, is_hidden = calibrated_case
    matrix = model.predict_queries(queries, PredictionType.PROBABILITIES).values
    ranking, probabilities = model.rank_with_probabilities(queries, 10)
    assert_allclose(np.take_along_axis(matrix, ranking.items, 1), probabilities, 1e-6)
    assert not matrix[queries.values != 0].any()
    assert matrix.sum() == pytest.approx(is_hidden.sum(), rel=0.05)
    assert (np.diff(probabilities) <= 0).all()


def test_a_probability_depends_on_neither_the_batch_nor_the_filter(calibrated_case):
    model, queries, _ = calibrated_case
    matrix = model.predict_queries(queries.take(slice(90)), PredictionType.PROBABILITIES).values
    for top, allowed in [(1, None), (4, np.arange(50) % 3 == 0)]:
        ranking, probabilities = model.rank_with_probabilities(
            queries.take(slice(40)), top, allowed
        )
        assert_allclose(probabilities, np.take_along_axis(matrix[:40], ranking.items, 1), 1e-6)


@pytest.mark.parametrize(
    "row_count, item_count, hide", [(3, 2, 1), (12, 4, 0.5), (40, 9, {"low": 0, "high": 9})]
)
@pytest.mark.parametrize(
    "params", [make_knn_params(k=1), RECOMMEND_SPEC.make_params({"model": "item_knn", "k": 3})]
)
def test_tiny_datasets_get_probabilities(row_count, item_count, hide, params):
    counts = reference.simulate_counts(np.random.default_rng(1), row_count, item_count, 0.7)
    model = fit_calibrated_model(make_catalog(make_checklists(counts), hide=hide), params)
    matrix = model.predict_rows(make_checklists(counts, "new"), PredictionType.PROBABILITIES).values
    assert ((matrix[counts == 0] > 0) & (matrix[counts == 0] < 1)).all()


def test_the_logistic_regression_equals_scikit_learn():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(5000, 3)) * [1, 10, 0.1]
    y_true = inputs @ [1, -0.2, 0] + rng.logistic(size=5000) > 1
    standardized = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    expected = linear_model.LogisticRegression(alpha=RIDGE_PENALTY, tol=1e-8)
    assert_allclose(
        LogisticRegression.fit_predict(np.array_split(inputs, 3), y_true)[0].predict_log_odds(
            inputs
        ),
        expected.fit(standardized, y_true).decision_function(standardized),
        atol=0.02,  # our targets are smoothed
    )


@pytest.mark.parametrize("frequencies", [[0.5, 0.5], [0.1, 0.3, 0.6]])
def test_an_uninformative_vote_is_calibrated_to_the_label_frequencies(frequencies):
    frequencies = np.array(frequencies)
    y_true = np.repeat(np.arange(len(frequencies)), (100 * frequencies).astype(int))
    fractions = np.full((100, len(frequencies)), 1 / len(frequencies))
    calibration = LabelCalibration.fit(fractions, y_true, np.ones(100), frequencies)
    assert_allclose(calibration.predict_probabilities(fractions[:1])[0], frequencies, atol=1e-4)
