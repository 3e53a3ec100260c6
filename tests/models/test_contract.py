"""The contract of every model and every scorer, checked also on a toy model that is no kNN."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hpo
from hpo.config.space import list_branches
from hpo.data.dataset import DataKind, Dataset
from hpo.inference.estimators import ESTIMATORS
from hpo.models import registry
from hpo.models.base import SpaceRequest
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.models.tabular import weight_learning
from hpo.neighbors.distances import METRICS
from hpo.neighbors.kernels import KERNELS
from hpo.scoring.base import PredictionType
from hpo.scoring.registry import SCORERS
from tests import reference
from tests.factories import make_catalog, make_checklists, make_space
from tests.models.toy_model import TOY_MODELS

ALL_MODELS = (*registry.MODELS, *TOY_MODELS)
RECOMMEND_VALIDATION = {"hide": 2, "top": 3}


def parametrize_models(entries=ALL_MODELS):
    return pytest.mark.parametrize("entry", entries, ids=lambda e: f"{e.task}-{e.name}")


@pytest.fixture(autouse=True)
def register_toy_models(monkeypatch):
    monkeypatch.setattr(registry, "MODELS", ALL_MODELS)
    registry.get_search_space_spec.cache_clear()
    # An estimator's constructor is generated from the registry when its class is defined.
    for task, estimator in ESTIMATORS.items():
        redefined = type(estimator.__name__, (estimator,), {"_task_name": task})
        monkeypatch.setattr(estimator, "__init__", redefined.__init__)
    yield
    registry.get_search_space_spec.cache_clear()


def simulate_dataset(task, row_count=150):
    rng = np.random.default_rng(row_count)
    if task == "recommend":
        return make_checklists(reference.simulate_counts(rng, row_count, 14, 0.4))
    values = rng.random((row_count, 3))
    target = values.sum(axis=1) + 0.1 * rng.random(row_count)
    if task == "classify":
        target = np.array(["a", "b", "c"])[np.digitize(target, [1.2, 1.9])]
    ids = np.arange(row_count).astype(str)
    return Dataset(ids, ("p", "q", "r"), values, target, kind=DataKind.TABLE)


class ModelCase:
    """The default search space of one model on simulated data."""

    def __init__(self, entry, **validation):
        validation |= RECOMMEND_VALIDATION if entry.task == "recommend" else {}
        unlearned = make_catalog(simulate_dataset(entry.task), entry.task, **validation)
        self.task = unlearned.task
        splits = self.task.make_splits()
        given = make_space({"model": entry.name}, entry.task)
        self.space = unlearned.resolve_space(SpaceRequest(given, splits.search, None, False))
        self.catalog = ModelCatalog(self.task, unlearned.learn(self.space, splits))
        self.split = splits.search
        self.factory = self.catalog.factories[entry.name]

    def sample_params(self, count):
        rng, spec = np.random.default_rng(0), self.catalog.spec
        for _ in range(count):
            values = {
                spec.scales.get(name, name): dimension.from_unit(rng.random())
                for name, dimension in self.space.items()
            }
            yield spec.make_params(values)


def sort_top_items(values, prediction_type):
    return np.sort(values) if prediction_type is PredictionType.TOP_ITEMS else values


@parametrize_models()
def test_caching_and_batching_change_no_prediction(entry):
    case = ModelCase(entry)
    cached = case.factory.make_evaluator(case.split, case.space)
    uncached = case.factory.make_evaluator(case.split)
    batched_names = [name for name in case.space if case.catalog.spec[name].batched]
    for base in case.sample_params(8):
        batch = [base.replace(**{name: size}) for name in batched_names for size in (9, 3, 20)]
        batch = batch or [base]
        for prediction_type in case.factory.prediction_types:
            results = cached.predict_batch(batch, prediction_type)
            for params, predictions in zip(batch, results, strict=True):
                expected = uncached.predict_uncached(params, prediction_type).values
                assert_allclose(
                    sort_top_items(predictions.values, prediction_type),
                    sort_top_items(expected, prediction_type),
                    atol=1e-12,
                )


@parametrize_models()
def test_a_prediction_depends_on_no_other_query_and_on_no_thread(entry):
    case = ModelCase(entry)
    queries = case.task.make_queries(simulate_dataset(entry.task, 40))
    for params in case.sample_params(4):
        model = case.catalog.fit(params)
        for prediction_type in case.factory.prediction_types:
            expected = model.predict_queries(queries, prediction_type, threads=2).values
            assert np.isfinite(expected).all()
            for selection in (slice(None, None, -1), slice(1)):
                actual = model.predict_queries(queries.take(selection), prediction_type).values
                assert_allclose(actual, expected[selection])


@parametrize_models()
def test_the_prediction_types_agree(entry):
    case, dataset = ModelCase(entry), simulate_dataset(entry.task, 40)
    for params in case.sample_params(4):
        model = case.catalog.fit(params)
        values = {
            prediction_type: model.predict_rows(dataset, prediction_type).values
            for prediction_type in case.factory.prediction_types
        }
        assert len(model.predict(dataset)) == 40
        if PredictionType.RANKING in values:
            assert_array_equal(
                np.sort(values[PredictionType.RANKING]), np.sort(values[PredictionType.TOP_ITEMS])
            )
            assert not (model.predict(dataset) * dataset.values).any()
        if PredictionType.PROBABILITIES in values:
            assert_allclose(values[PredictionType.PROBABILITIES].sum(axis=1), 1)


@parametrize_models()
def test_each_default_is_valid_and_has_an_effect(entry):
    spec, case = registry.get_search_space_spec(entry.task), ModelCase(entry)
    for parameter in entry.parameters:
        shared = spec[parameter.name]
        assert (parameter.choices, parameter.bounds) == (shared.choices, shared.bounds)
        if parameter.default is not None:
            assert parameter.validate_value(parameter.default, entry.task) == parameter.default
    active = {name for branch in list_branches(case.space, spec) for name in branch.names}
    assert active == case.space.keys()


@parametrize_models([entry for entry in ALL_MODELS if entry.task != "recommend"])
def test_a_fold_sees_no_target_outside_its_train_rows(entry, monkeypatch):
    """The folds are expanding windows, which overlap and omit rows."""
    monkeypatch.setattr(weight_learning, "STEP_COUNT", 20)
    case = ModelCase(entry)
    train, rows = case.task.train, np.arange(60, 130)
    split = replace(
        case.split,
        rows=rows,
        hidden=np.zeros((len(rows), 0), np.int16),
        query_folds=(rows >= 100).astype(np.int32),
        train_masks=np.arange(len(train)) < np.array([[50], [90]]),
    )
    target = train.target.copy()
    target[50:] = target[:49:-1]
    changed = make_catalog(replace(train, target=target), entry.task)
    objectives = [Objective(catalog, split, case.space) for catalog in (case.catalog, changed)]
    prediction_type = PredictionType.PROBABILITIES if entry.task == "classify" else None
    for params in case.sample_params(4):
        before, after = (each.predict(params, prediction_type).values for each in objectives)
        assert_array_equal(before[rows < 100], after[rows < 100])
        assert (before != after).any()


@parametrize_models()
def test_a_model_runs_through_study_save_load_stack_and_report(entry, tmp_path):
    train, test = simulate_dataset(entry.task), simulate_dataset(entry.task, 40)
    train_frame = pd.DataFrame(train.values, columns=list(train.columns))
    test_frame = pd.DataFrame(test.values, columns=list(test.columns))
    study = hpo.create_study(
        train_frame,
        test_frame,
        name="contract",
        task=entry.task,
        target=train.target,
        validation=RECOMMEND_VALIDATION if entry.task == "recommend" else None,
        space={"model": entry.name},
        storage=tmp_path / "studies.db",
        cache=tmp_path / "cache",
    )
    study.run(12, workers=1)
    assert study.params(study.trial(None)).model == entry.name
    assert study.summary()
    assert len(study.validate())

    study.stack()
    for stack in (False, True):
        study.save(tmp_path / "model.hpo", stack=stack)
        loaded, best = hpo.load_model(tmp_path / "model.hpo"), study.best_model(stack=stack)
        predictions = loaded.predict(test_frame)
        assert len(predictions) == len(test_frame)
        assert_array_equal(predictions, best.predict(test_frame))
        if entry.task == "regress":
            low, high = np.asarray(loaded.predict_interval(test_frame, 0.9)).T
            assert ((low < predictions) & (predictions < high)).all()
            assert ((low <= test.target) & (test.target <= high)).mean() >= 0.75
        elif entry.task == "classify":
            assert_allclose(loaded.predict_proba(test_frame), best.predict_proba(test_frame))
        else:
            scores = loaded.decision_function(test_frame)
            assert_allclose(scores, best.decision_function(test_frame))
            recommendations = list(hpo.recommend(study, seen="s0, s3", stack=stack))
            assert all(0 < item.probability < 1 for item in recommendations)
            assert len(recommendations) == RECOMMEND_VALIDATION["top"]
        study.export(tmp_path / "submission.csv", stack=stack)

    hpo.write_report(study, tmp_path / "report.html")
    assert "contract" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("task", "name"), [(task, name) for task, scorers in SCORERS.items() for name in scorers]
)
def test_a_scorer_prefers_the_targets_to_the_baseline_and_every_model_supports_it(task, name):
    for entry in registry.get_model_entries(task):
        case = ModelCase(entry, score=name)
        scorer, y_true = case.task.scorer, case.task.get_targets(case.split)
        assert scorer.prediction_type in case.factory.prediction_types
        (result,) = Objective(case.catalog, case.split).evaluate([next(case.sample_params(1))])
        assert np.isfinite(result.score)
    perfect = case.split.hidden if task == "recommend" else y_true
    if scorer.prediction_type in (PredictionType.PROBABILITIES, PredictionType.SCORES):
        perfect = 0.01 + 0.97 * np.eye(3)[y_true]
    baseline = case.task.predict_baseline(case.split, scorer.prediction_type)
    assert (scorer(perfect, y_true) > scorer(baseline, y_true)) == scorer.maximize
    sample_scores = scorer.score_samples(baseline, y_true)
    assert len(sample_scores) == len(case.split.rows)
    duplicated = np.concatenate([sample_scores[::-1], sample_scores])
    assert scorer.aggregate_scores(duplicated) == pytest.approx(scorer(baseline, y_true))


def test_every_declared_choice_has_its_formula():
    assert registry.get_search_space_spec("recommend")["kernel"].choices == tuple(KERNELS)
    assert registry.get_search_space_spec("regress")["metric"].choices == tuple(METRICS)


def test_the_registry_does_not_import_numba():
    code = "import sys, hpo.models.registry; print({'numba', 'scipy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "kernel", [["gaussian"], ["exponential", "gaussian"], ["gaussian", "uniform"]]
)
def test_kernels_may_share_a_width(kernel):
    catalog = make_catalog(simulate_dataset("recommend"), hide=2)
    split = catalog.task.make_splits().search
    space = catalog.resolve_space(SpaceRequest(make_space({"kernel": kernel}), split, None, False))
    assert {"sigma_scale", "radius_scale"} & space.keys() == {"sigma_scale"}
