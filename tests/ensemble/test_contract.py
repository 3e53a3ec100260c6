"""The `Ensemble` interface, with members that are not kNN models and share no kNN parameter."""

from dataclasses import replace

import numpy as np
import pytest

from hpo.config.parameters import Bounds, Parameter
from hpo.data.dataset import DataKind, Dataset
from hpo.data.simulated.checklists import simulate_competition
from hpo.ensemble.base import CandidateTrial, EnsembleConfig
from hpo.ensemble.blend import BlendEnsemble, _select_class_weights
from hpo.ensemble.registry import (
    load_ensemble,
    read_comparison,
    select_ensemble_kind,
    train_ensemble,
)
from hpo.models import registry
from hpo.models.base import Model, ModelFactory, Predictions
from hpo.models.objective import Objective
from hpo.scoring.base import PredictionType
from hpo.storage.arrays import pack_arrays, unpack_arrays
from tests.ensemble.factories import StackFixture
from tests.factories import make_catalog

FEATURE_COUNT = 3


class ToyModel(Model):
    """Thresholds or copies one feature of a table, or scores items by their training frequency."""

    def __init__(self, task, column):
        self.task = task
        self.column = column

    def predict_queries(self, queries, prediction_type, threads=1):
        if self.task.name == "recommend":
            scores = np.tile(self.task.frequency / len(self.task.train), (len(queries.groups), 1))
            if prediction_type is PredictionType.SCORES:
                return Predictions(scores)
            return Predictions(self.task.rank_items(scores, queries.values))
        values = queries.values[:, self.column].astype(float)
        return Predictions((values > 0).astype(int) if self.task.name == "classify" else values)


class ToyFactory(ModelFactory):
    prediction_types = (PredictionType.LABEL, PredictionType.VALUE, PredictionType.SCORES)

    def fit(self, params, fold=None):
        return ToyModel(self.task, params.column)


@pytest.fixture(autouse=True)
def toy_registration(monkeypatch):
    parameters = (Parameter("column", "the feature", bounds=Bounds(0, 9, integer=True), default=0),)
    entries = [
        registry.ModelEntry("toy", task, parameters, f"{__name__}:ToyFactory")
        for task in ("recommend", "classify", "regress")
    ]
    monkeypatch.setattr(registry, "MODELS", (*registry.MODELS, *entries))
    registry.get_search_space_spec.cache_clear()
    yield
    registry.get_search_space_spec.cache_clear()


def make_toy_config(train, task, column_count=FEATURE_COUNT):
    catalog = make_catalog(train, task, audit=0.2)
    trials = [
        CandidateTrial(column, catalog.spec.make_params({"model": "toy", "column": column}))
        for column in range(column_count)
    ]
    return EnsembleConfig("toy", catalog, None, catalog.task.make_splits(), trials)


def make_table(task):
    """The target depends on the mean of the features, so a blend beats each single feature."""
    values = np.random.default_rng(0).normal(size=(400, FEATURE_COUNT)).astype(np.float32)
    mean = values.mean(axis=1).astype(float)
    target = np.where(mean > 0, "positive", "negative") if task == "classify" else mean
    ids = np.arange(len(values)).astype(str)
    return Dataset(ids, ("a", "b", "c"), values, target, kind=DataKind.TABLE)


def train_and_load(config):
    comparison, arrays = train_ensemble(config)
    arrays = unpack_arrays(pack_arrays(arrays))
    assert read_comparison(arrays) == comparison
    assert comparison.stack_wins
    return comparison, load_ensemble(arrays, config.catalog, config.test)


def score_audit(ensemble, config):
    task, audit = config.catalog.task, config.splits.audit
    predictions = ensemble.predict_queries(task.get_queries(audit), task.scorer.prediction_type)
    return task.scorer(predictions.values, task.get_targets(audit))


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.filterwarnings("error")
def test_blend_combines_toy_models(task):
    config = make_toy_config(make_table(task), task)
    comparison, ensemble = train_and_load(config)
    names = [entry.model for entry in comparison.models]
    assert names == ["trial 0 (best)", "trial 1", "trial 2", "stack"]
    assert score_audit(ensemble, config) == pytest.approx(comparison.models[-1].audit.value)


def test_reranker_combines_a_toy_model_with_an_untuned_knn():
    train = replace(simulate_competition(0, 30, 600, 1).train, groups=None)
    config = make_toy_config(train, "recommend", column_count=1)
    comparison, ensemble = train_and_load(config)
    names = [entry.model for entry in comparison.models]
    assert names == ["trial 0 (best)", "untuned user_knn", "stack"]
    assert ensemble.calibration
    # The comparison's item frequencies exclude the hidden items, so the two scores differ a little.
    best, *_, stack = comparison.models
    audit_mae = score_audit(ensemble, config)
    assert audit_mae == pytest.approx(stack.audit.value, rel=0.05)
    assert audit_mae < best.audit.value


def test_blend_predicts_out_of_fold_for_conformal_intervals():
    config = make_toy_config(make_table("regress"), "regress")
    catalog, split = config.catalog, config.splits.search
    # With k = 1, an in-fold prediction would equal its target.
    members = [{"model": "toy", "column": 1}, {"transform": "zscore", "k": 1}]
    member_params = [catalog.spec.make_params(values) for values in members]
    trials = [CandidateTrial(number, params) for number, params in enumerate(member_params)]
    _, arrays = BlendEnsemble.train(config._replace(ranked_trials=trials))
    ensemble = BlendEnsemble.load(arrays, catalog, None)
    objective = Objective(catalog, split)
    member_predictions = [objective.predict(params).values for params in ensemble.member_params]
    predictions = ensemble.predict_out_of_fold(objective)
    np.testing.assert_allclose(predictions, arrays["weights"] @ member_predictions, atol=1e-6)
    in_fold = ensemble.predict(catalog.task.train)[split.rows]
    assert np.abs(predictions - objective.y_true).mean() > np.abs(in_fold - objective.y_true).mean()


def test_checklist_stack_is_selected_only_for_the_user_knn_on_checklists():
    fixture = StackFixture.from_simulation(row_count=60)
    config = fixture.make_config()
    assert select_ensemble_kind(config) == "recommend"
    item_trial = CandidateTrial(9, fixture.catalog.spec.make_params({"model": "item_knn"}))
    with_item_knn = config._replace(ranked_trials=[*config.ranked_trials, item_trial])
    assert select_ensemble_kind(with_item_knn) == "baskets"
    interactions = StackFixture(replace(fixture.task.train, kind=DataKind.INTERACTIONS))
    assert select_ensemble_kind(interactions.make_config()) == "baskets"


def test_class_weights_recover_the_blend_that_generated_the_labels():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.3] * 3, size=(3, 20_000))
    expected = np.array([0.75, 0.0, 0.25])
    y_true = rng.multinomial(1, np.tensordot(expected, probabilities, 1)).argmax(axis=1)
    np.testing.assert_array_equal(_select_class_weights(probabilities, y_true), expected)
