"""What a notebook user expects of a study's summary and of its trials' parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.utils import get_tags

import hpo
from hpo.api.config_template import init_study_file

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(120, 2)), columns=["<b>a</b>", "b"])
Y = X.sum(axis=1) + RNG.normal(size=len(X)) / 4


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    space = {"transform": "zscore", "metric": "manhattan", "kernel": "exponential"}
    paths = {"storage": directory / "studies.db", "cache": directory / "cache"}
    return hpo.create_study(X, target=Y, name="table", space=space, **paths).run(5, workers=1)


def test_summary_is_readable_as_text_and_as_html(study):
    summary = study.summary()
    assert str(summary).startswith(f"The best trial of 'table' is {summary.trial}, with")
    assert "\n  <b>a</b>  " in str(summary)
    assert "<td>&lt;b&gt;a&lt;/b&gt;</td>" in summary._repr_html_()
    assert "<th>95% interval</th>" in summary._repr_html_()


def test_trial_parameters_make_the_best_model(study):
    expected = study.best_model().predict(X + 0.1)
    assert "sigma_scale" in study.trial().params
    for params in (study.trial().params, study.params(), study.to_optuna().best_params):
        for estimator in (hpo.KNNRegressor(**params), hpo.KNNRegressor().set_params(**params)):
            np.testing.assert_allclose(estimator.fit(X, Y).predict(X + 0.1), expected)


def test_save_accepts_parameters(study, tmp_path):
    params = {"k": 17, "transformation": "none", "sigma": 0.3}
    study.save(tmp_path / "model.hpo", params=params)
    model = hpo.load_model(tmp_path / "model.hpo")
    expected = hpo.KNNRegressor(metric="manhattan", kernel="exponential", **params).fit(X, Y)
    np.testing.assert_allclose(model.predict(X + 0.1), expected.predict(X + 0.1))
    frame = study.validate(params)
    assert model.origin_["value"] == pytest.approx((frame.truth - frame.prediction).abs().mean())
    with pytest.raises(hpo.HpoError, match="Give only one"):
        study.save(tmp_path / "model.hpo", params=params, trial=0)


@pytest.mark.parametrize("estimator_class", [hpo.KNNRegressor, hpo.KNNRecommender])
def test_input_tags_say_what_fit_accepts(estimator_class):
    counts = np.random.default_rng(0).poisson(2, (12, 4)).astype(float)

    def is_accepted(values):
        try:
            estimator_class(k=2).fit(
                values, None if "Recommender" in str(estimator_class) else Y[:12]
            )
        except TypeError, ValueError:
            return False
        return True

    tags = get_tags(estimator_class()).input_tags
    assert is_accepted(counts)
    assert tags.sparse == is_accepted(csr_array(counts))
    assert tags.positive_only != is_accepted(counts - 1)
    assert tags.allow_nan == is_accepted(np.where(counts == 3, np.nan, counts))


@pytest.mark.parametrize(("rare_count", "is_proposed"), [(10, True), (40, False)])
def test_init_proposes_a_score_for_an_imbalanced_target(tmp_path, rare_count, is_proposed):
    labels = np.where(Y.rank() <= rare_count, "fraud", "ok")
    X.assign(y=labels).to_csv(tmp_path / "train.csv", index=False)
    study_file = tmp_path / "study.toml"
    notes = init_study_file(
        study_file, tmp_path / "train.csv", target="y", storage=tmp_path / "s.db"
    )
    assert any("very imbalanced: always predicting 'ok'" in note for note in notes) == is_proposed
    assert ('\nscore = "balanced_accuracy"' in study_file.read_text()) == is_proposed
