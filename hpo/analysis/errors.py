"""Error analysis: a model's predictions on a split against the targets, in a form for each task."""

from functools import partial, singledispatch
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from hpo.config.parameters import ModelParams
from hpo.data.coordinates import find_coordinates, find_latitude_longitude, find_planar_coordinates
from hpo.data.dataset import PAD_INDEX
from hpo.models.cache import Cache
from hpo.models.calibration.items import CalibratedModel, calibrate_model, make_calibration_key
from hpo.models.calibration.ranking import MIN_RANKING_DEPTH
from hpo.models.objective import Objective
from hpo.neighbors.voting.ranking import Ranking
from hpo.scoring.base import PredictionType
from hpo.scoring.registry import SCORERS
from hpo.tasks.base import Task
from hpo.tasks.recommendation import RecommendationTask
from hpo.tasks.tabular import ClassificationTask, RegressionTask


class RecommendationErrors(NamedTuple):
    """Each dictionary has two keys: the model's name, and then the task's `baseline_name`."""

    hidden_counts: np.ndarray  # (items,) how often each item was hidden
    recommended_counts: np.ndarray  # (items,) how often the model recommended each item
    hit_counts: dict[str, np.ndarray]  # (items,) how often each item was hidden and recommended
    hit_rates: dict[str, np.ndarray]  # (top,) the fraction of queries with a hit at each rank
    scores: dict[str, dict[str, float]]  # by every scorer of the task
    probabilities: np.ndarray  # (recommendations,) the model's calibrated probabilities
    is_hit: np.ndarray  # (recommendations,) whether the recommended item was hidden


class ClassificationErrors(NamedTuple):
    labels: list[str]
    y_true: np.ndarray  # (queries,) indices into `labels`
    y_pred: np.ndarray  # (queries,) indices into `labels`
    scores: np.ndarray | None  # (queries, labels) uncalibrated scores, which AUC ranks
    probabilities: np.ndarray | None  # (queries, labels)


class RegressionErrors(NamedTuple):
    ids: np.ndarray  # (queries,)
    y_true: np.ndarray  # (queries,)
    y_pred: np.ndarray  # (queries,)
    coordinates: dict[str, np.ndarray]  # (queries,) easting and northing by column name, or {}
    is_geographic: bool  # whether `coordinates` are longitude and latitude in degrees

    @property
    def residuals(self) -> np.ndarray:
        return self.y_true - self.y_pred


type ErrorAnalysis = RecommendationErrors | ClassificationErrors | RegressionErrors


class _Request(NamedTuple):
    """The arguments of `analyze_errors`."""

    objective: Objective
    params: ModelParams
    model_name: str
    audit_mask: np.ndarray
    cache: Cache
    ranking: Ranking | None


def rank_recommendations(objective: Objective, params: ModelParams) -> Ranking:
    """Rank as many items for each query as `analyze_errors` needs, at least the task's `top`."""
    task = objective.task
    assert isinstance(task, RecommendationTask)
    depth = min(max(task.top, MIN_RANKING_DEPTH), objective.y_true.item_count)
    return objective.get_evaluator(params.model).rank_items(params, depth)


def analyze_errors(
    objective: Objective,
    params: ModelParams,
    model_name: str,
    audit_mask: np.ndarray,
    cache: Cache,
    ranking: Ranking | None = None,
) -> ErrorAnalysis:
    """Analyze the errors of the model `params` on `objective.split`.

    Args:
        model_name: The model's key in the result's dictionaries.
        audit_mask: (training rows,) marks the rows that must not be used for calibration.
        cache: May hold the model's calibration.
        ranking: The result of `rank_recommendations`, if it is already known.
    """
    request = _Request(objective, params, model_name, audit_mask, cache, ranking)
    return _analyze_task_errors(objective.task, request)


@singledispatch
def _analyze_task_errors(task: Task, request: _Request) -> ErrorAnalysis:
    raise NotImplementedError(f"No error analysis is registered for {type(task).__name__}.")


@_analyze_task_errors.register
def _analyze_recommendations(task: RecommendationTask, request: _Request) -> RecommendationErrors:
    objective, params, model_name, audit_mask, cache, ranking = request
    catalog, split, held_out = objective.catalog, objective.split, objective.y_true
    evaluator = objective.get_evaluator(params.model)
    ranking = ranking or rank_recommendations(objective, params)
    fit_calibration = partial(calibrate_model, catalog, params, audit_mask, cpu_count())
    calibration = cache.get_or_build(make_calibration_key(catalog, params), fit_calibration)
    model = CalibratedModel(catalog.fit(params), lambda: calibration)
    probabilities = model.predict_ranking_probabilities(evaluator.queries, ranking)

    top_items = {
        model_name: ranking.items[:, : task.top],
        task.baseline_name: task.predict_baseline(split, PredictionType.RANKING),
    }
    hits = {name: held_out.find_hits(items).T for name, items in top_items.items()}
    is_recommended = top_items[model_name] != PAD_INDEX

    def count_items(items: np.ndarray) -> np.ndarray:
        return np.bincount(items[items != PAD_INDEX], minlength=held_out.item_count)

    def compute_scores(items: np.ndarray) -> dict[str, float]:
        return {name: scorer(items, held_out) for name, scorer in SCORERS[task.name].items()}

    return RecommendationErrors(
        hidden_counts=count_items(split.hidden),
        recommended_counts=count_items(top_items[model_name]),
        hit_counts={name: count_items(items[hits[name]]) for name, items in top_items.items()},
        hit_rates={name: is_hit.mean(axis=0) for name, is_hit in hits.items()},
        scores={name: compute_scores(items) for name, items in top_items.items()},
        probabilities=probabilities[:, : task.top][is_recommended],
        is_hit=hits[model_name][is_recommended],
    )


@_analyze_task_errors.register
def _analyze_classification(task: ClassificationTask, request: _Request) -> ClassificationErrors:
    objective, params = request.objective, request.params
    supported_types = objective.catalog.get_factory(params).prediction_types

    def predict_if_supported(prediction_type: PredictionType) -> np.ndarray | None:
        if prediction_type not in supported_types:
            return None
        return objective.predict(params, prediction_type).values

    return ClassificationErrors(
        labels=task.labels.tolist(),
        y_true=objective.y_true,
        y_pred=objective.predict(params, PredictionType.LABEL).values,
        scores=predict_if_supported(PredictionType.SCORES),
        probabilities=predict_if_supported(PredictionType.PROBABILITIES),
    )


@_analyze_task_errors.register
def _analyze_regression(task: RegressionTask, request: _Request) -> RegressionErrors:
    objective, params = request.objective, request.params
    train, rows = task.train, objective.split.rows
    # The haversine metric implies latitude and longitude, whatever the columns are named.
    uses_haversine = params.to_dict().get("metric") == "haversine"
    geographic_columns = (
        find_coordinates(train) if uses_haversine else find_latitude_longitude(train)
    )
    north_east_columns = geographic_columns or find_planar_coordinates(train) or []
    return RegressionErrors(
        ids=train.ids[rows],
        y_true=objective.y_true,
        y_pred=objective.predict(params, PredictionType.VALUE).values,
        coordinates={
            train.columns[column]: train.values[rows, column]
            for column in reversed(north_east_columns)
        },
        is_geographic=bool(geographic_columns),
    )
