"""The best trial, with an estimate of its score on queries that the search did not select on."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hpo.config.base import FrozenModel
from hpo.config.parameters import ModelParams, Value
from hpo.data.dataset import PAD_INDEX, DataKind, Dataset
from hpo.io.text import TextBlock, TextTable, format_params, render_html, render_text
from hpo.scoring.base import PredictionType
from hpo.scoring.bootstrap import Estimate, estimate_scores
from hpo.scoring.registry import get_scorer
from hpo.splitting.split import Split, Splits
from hpo.storage.trials import Trial
from hpo.study.estimate_table import tabulate_estimates
from hpo.study.reader import StudyReader

if TYPE_CHECKING:
    from hpo.models.catalog import ModelCatalog
    from hpo.models.objective import Objective
    from hpo.neighbors.voting.ranking import Ranking

BEST_TRIAL = "best trial"
_MAX_FEATURES = 10
_MAX_CONFUSION_LABELS = 100  # a larger confusion matrix is unreadable


class Summary(FrozenModel):
    study: str
    trial: int
    score: str
    value: float  # on the search's own queries
    params: dict[str, Value]
    fallback_share: float
    brier_score: float | None = None  # if it selected the trial among about equally accurate ones
    is_reference: bool = False  # an untuned model, which forward validation kept
    audited: bool  # False if there is no audit, and the estimates reuse the search's queries
    queries: int
    estimates: list[Estimate]  # the best trial first, and then the baselines
    scope: str | None = None  # a sentence on which new rows the estimates stand for
    # For user-item data, the fraction of all items that each model recommends to some query.
    coverage: dict[str, float] | None = None
    labels: list[str] | None = None
    confusion: list[list[int]] | None = None  # a row for each true label
    features: dict[str, float] | None = None  # for a table, each feature's relative importance

    def __str__(self) -> str:
        return render_text(self._list_blocks())

    def _repr_html_(self) -> str:
        """A notebook shows this."""
        return render_html(self._list_blocks())

    def _list_blocks(self) -> list[TextBlock]:
        blocks: list[TextBlock] = [
            f"The best trial of {self.study!r} is {self.trial}, "
            f"with validation {self.score} {self.value:.7g}:",
            f"  {format_params(self.params)}",
        ]
        if self.is_reference:
            blocks.append(
                "  It is an untuned model. The search did not improve on it by two standard "
                "errors over blocks of time."
            )
        elif self.brier_score is not None:
            blocks.append(
                "  Of the trials within one standard error of the highest accuracy, it has the "
                f"lowest Brier score, {self.brier_score:.4g}."
            )
        if self.fallback_share:
            blocks.append(
                f"  {self.fallback_share:.1%} of queries had no row within the radius or cutoff."
            )
        if self.audited:
            blocks.append(f"Audit, on {self.queries:,} queries that the search never scored:")
        else:
            blocks.append(
                f"There is no audit. These reuse the {self.queries:,} validation queries, "
                "so they are biased toward the best trial:"
            )
        blocks += tabulate_estimates(
            self.estimates, self.score, "model", "the {}".format, self.coverage
        )
        if self.scope:
            blocks.append(self.scope)
        if self.features:
            blocks.append(
                "The features that matter most, by the rise in error when one is shuffled:"
            )
            importances = [(name, f"{value:.1%}") for name, value in self.features.items() if value]
            blocks.append(TextTable(["feature", "importance"], importances[:_MAX_FEATURES]))
        if self.labels and self.confusion:
            blocks.append("Confusion matrix on the same queries:")
            rows = [(label, *row) for label, row in zip(self.labels, self.confusion, strict=True)]
            blocks.append(TextTable(["true \\ predicted", *self.labels], rows))
        return blocks


def summarize_study(study: StudyReader, *, keep: bool) -> Summary:
    """Return the summary of the best trial. With `keep`, store it for the next call."""
    trial = study.trial()
    if stored := study.stored.load_arrays("summary"):
        summary = Summary.model_validate_json(stored["json"].item())
        if summary.trial == trial.number and summary.estimates[-1].difference:
            return summary.model_copy(update={"study": study.name})
    summary, ranking = _evaluate_trial(study, trial)
    if keep and study.stored.database.is_writable:
        arrays = ranking._asdict() if ranking else {}
        study.stored.save_arrays("summary", arrays | {"json": np.array(summary.model_dump_json())})
    return summary


def load_ranking(study: StudyReader, summary: Summary) -> Ranking | None:
    """Return the recommendations that `summary` scored, if they were stored with it."""
    from hpo.neighbors.voting.ranking import Ranking

    stored = study.stored.load_arrays("summary") or {}
    if "items" not in stored:
        return None
    is_same_trial = Summary.model_validate_json(stored["json"].item()).trial == summary.trial
    return Ranking(stored["items"], stored["scores"]) if is_same_trial else None


def score_split(catalog: ModelCatalog, params: ModelParams | None, split: Split) -> np.ndarray:
    """Return the per-query scores of a model on `split`. None selects the task's baseline."""
    objective = _make_objective(catalog, split)
    return catalog.task.scorer.score_samples(_predict_queries(objective, params), objective.y_true)


def _make_objective(catalog: ModelCatalog, split: Split) -> Objective:
    from joblib import cpu_count

    from hpo.models.objective import Objective

    return Objective(catalog, split, threads=cpu_count())


def _evaluate_trial(study: StudyReader, trial: Trial) -> tuple[Summary, Ranking | None]:
    from hpo.analysis.feature_importance import compute_feature_importances

    task, catalog, splits = study.data.task, study.data.catalog, study.data.splits
    split, params = splits.evaluation_split, study.params(trial)
    objective = _make_objective(catalog, split)
    baselines = list(catalog.get_baselines(splits.search).items())[:1]
    models = {BEST_TRIAL: params, **dict(baselines), task.baseline_name: None}
    y_pred, ranking = _predict_best_trial(objective, params)
    predictions = {
        name: y_pred if name == BEST_TRIAL else _predict_queries(objective, model)
        for name, model in models.items()
    }
    labels, confusion = _compute_confusion(objective, params, y_pred)
    summary = Summary(
        study=study.name,
        trial=trial.number,
        score=study.definition.score,
        value=trial.value,
        params=params.to_dict(),
        fallback_share=trial.attributes.get("fallback_share", 0.0),
        brier_score=trial.attributes.get("brier_score"),
        is_reference=trial.attributes.get("is_reference", False),
        audited=splits.has_audit,
        queries=len(split.rows),
        estimates=_estimate_models(objective, splits, models, predictions),
        scope=task.describe_estimate(splits),
        coverage=_compute_coverage(task.train, predictions),
        labels=labels,
        confusion=confusion,
        features=compute_feature_importances(catalog, params, splits.search) or None,
    )
    return summary, ranking


def _predict_best_trial(
    objective: Objective, params: ModelParams
) -> tuple[np.ndarray, Ranking | None]:
    """Return the predictions, and for a recommender the ranking whose top items they are."""
    from hpo.analysis.errors import rank_recommendations
    from hpo.tasks.recommendation import RecommendationTask

    if not isinstance(objective.task, RecommendationTask):
        return objective.predict(params).values, None
    ranking = rank_recommendations(objective, params)
    return ranking.items[:, : objective.task.top], ranking


def _predict_queries(objective: Objective, params: ModelParams | None) -> np.ndarray:
    """Return a model's predictions on `objective.split`. None selects the task's baseline."""
    if params is None:
        task = objective.task
        return task.predict_baseline(objective.split, task.scorer.prediction_type)
    return objective.predict(params).values


def _estimate_models(
    objective: Objective,
    splits: Splits,
    models: dict[str, ModelParams | None],
    predictions: dict[str, np.ndarray],
) -> list[Estimate]:
    """Score each model's predictions. The MAE of recommendations comes with their recall."""
    task, y_true = objective.task, objective.y_true
    sample_scores = {
        model: task.scorer.score_samples(y_pred, y_true) for model, y_pred in predictions.items()
    }
    groups = task.splitter.get_resampling_groups(objective.split)
    estimates = [
        task.splitter.widen_estimate(
            estimate,
            task.scorer,
            splits,
            sample_scores[estimate.model],
            partial(score_split, objective.catalog, models[estimate.model]),
        )
        for estimate in estimate_scores(task.scorer, sample_scores, groups)
    ]
    if task.scorer is not get_scorer("recommend", "mae"):
        return estimates
    compute_recall = get_scorer("recommend", "recall")
    return [
        estimate.model_copy(update={"recall": compute_recall(predictions[estimate.model], y_true)})
        for estimate in estimates
    ]


def _compute_coverage(train: Dataset, items: dict[str, np.ndarray]) -> dict[str, float] | None:
    if train.kind is not DataKind.INTERACTIONS:
        return None
    return {
        model: len(np.setdiff1d(model_items, PAD_INDEX)) / len(train.columns)
        for model, model_items in items.items()
    }


def _compute_confusion(
    objective: Objective, params: ModelParams, y_pred: np.ndarray
) -> tuple[list[str] | None, list[list[int]] | None]:
    """Return a classifier's labels and confusion matrix. `y_pred` is of the scorer's type."""
    from hpo.tasks.tabular import ClassificationTask

    task = objective.task
    if not isinstance(task, ClassificationTask) or len(task.labels) > _MAX_CONFUSION_LABELS:
        return None, None
    if task.scorer.prediction_type is not PredictionType.LABEL:
        y_pred = objective.predict(params, PredictionType.LABEL).values
    confusion = np.zeros((len(task.labels), len(task.labels)), int)
    np.add.at(confusion, (objective.y_true, y_pred), 1)
    return task.labels.tolist(), confusion.tolist()
