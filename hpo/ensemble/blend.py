"""The ensemble for tables: a weighted mean of diverse trials.

The weights and the class balance are fitted to the members' out-of-fold predictions. For the
comparison, each validation query is predicted by weights that were fitted without it, and nothing
is fitted to the audit.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from joblib import cpu_count

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Space
from hpo.data.dataset import Arrays, Dataset
from hpo.ensemble.base import CandidateTrial, Ensemble, EnsembleConfig
from hpo.ensemble.comparison import Comparison, SampleScores, compare_models, format_trial_name
from hpo.ensemble.diversity import get_index_key, select_blend_trials
from hpo.models.base import Predictions
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.models.tabular.label_vote import select_balanced_labels
from hpo.neighbors.queries import Queries
from hpo.scoring.base import PredictionType
from hpo.splitting.base import assign_folds
from hpo.splitting.split import Split
from hpo.tasks.base import Task
from hpo.tasks.tabular import ClassificationTask

_MAX_PREDICTION_CELLS = 50_000_000  # members × queries × labels
_SELECTION_ROUNDS = 20  # so every weight is a multiple of 1/20
_FOLD_COUNT = 5
_BALANCE_GRID = np.linspace(0, 1.2, 13)


class Blender(NamedTuple):
    """The fitted parameters of a blend."""

    weights: np.ndarray  # (members,), with a sum of 1
    balance: float  # the exponent of the label frequencies that divide the probabilities
    label_frequencies: np.ndarray  # (labels,) among the fitted queries; empty for regression

    def combine_predictions(
        self, member_predictions: np.ndarray, prediction_type: PredictionType
    ) -> np.ndarray:
        """Blend (members, queries) values or (members, queries, labels) probabilities."""
        terms = (
            weight * predictions
            for weight, predictions in zip(self.weights, member_predictions, strict=True)
            if weight
        )
        mean = np.asarray(sum(terms))
        if prediction_type is PredictionType.LABEL:
            return select_balanced_labels(mean, self.label_frequencies, self.balance)
        return mean


class BlendEnsemble(Ensemble):
    """Averages its members' values, or their class probabilities."""

    version = 1

    def __init__(
        self, catalog: ModelCatalog, member_params: Sequence[ModelParams], blender: Blender
    ) -> None:
        self.task = catalog.task
        self.blender = blender
        self.member_params = member_params
        self._members = [catalog.fit(params) for params in member_params]
        self._member_types = [_get_member_type(catalog, params) for params in member_params]

    @classmethod
    def train(cls, config: EnsembleConfig) -> tuple[Comparison, Arrays]:
        task, splits = config.catalog.task, config.splits
        scored_type = task.scorer.prediction_type
        trials = _select_trials(config)
        inputs, predictions = _predict_members(config, trials, splits.search, "Scoring the members")
        blender = _fit_blender(task, inputs, task.get_targets(splits.search))
        held_out = _predict_cross_validated(task, splits.search, inputs, blender, config.seed)

        # The best trial is the comparison's reference, so it is reported even with a weight of 0.
        reported = [index for index, weight in enumerate(blender.weights) if weight or index == 0]
        trials = [trials[index] for index in reported]
        predictions = [predictions[index] for index in reported]
        blender = blender._replace(weights=blender.weights[reported])
        validation = _score_samples(task, splits.search, [*predictions, held_out])
        audit = None
        if splits.has_audit:
            inputs, predictions = _predict_members(config, trials, splits.audit, "Auditing")
            blended = blender.combine_predictions(inputs, scored_type)
            audit = _score_samples(task, splits.audit, [*predictions, blended])

        weighted_trials = list(zip(trials, blender.weights.tolist(), strict=True))
        members = {}
        for trial, weight in weighted_trials:
            name = format_trial_name(trial.number, is_best=trial is trials[0])
            members[name] = trial.params.to_dict() | {"weight": weight}
        comparison = compare_models(
            task.scorer,
            members,
            validation,
            audit,
            study_name=config.study_name,
            seed=config.seed,
            best_trial=trials[0].number,
            wins_ties=True,
        )
        stored_members = [trial.params.to_dict() for trial, weight in weighted_trials if weight]
        return comparison, {
            "members": np.array(json.dumps(stored_members)),
            "weights": blender.weights[blender.weights > 0],
            "balance": np.array(blender.balance),
            "frequencies": blender.label_frequencies,
        }

    @classmethod
    def load(cls, arrays: Arrays, catalog: ModelCatalog, test: Dataset | None) -> Self:
        stored_members = json.loads(arrays["members"].item())
        member_params = [catalog.spec.make_params(values) for values in stored_members]
        blender = Blender(arrays["weights"], float(arrays["balance"]), arrays["frequencies"])
        return cls(catalog, member_params, blender)

    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        inputs = [
            _to_blend_input(self.task, member.predict_queries(queries, member_type, threads))
            for member, member_type in zip(self._members, self._member_types, strict=True)
        ]
        return Predictions(self.blender.combine_predictions(np.array(inputs), prediction_type))

    def get_weighted_members(self) -> list[tuple[ModelParams, float]]:
        return list(zip(self.member_params, self.blender.weights.tolist(), strict=True))

    def predict_out_of_fold(self, objective: Objective) -> np.ndarray:
        inputs = [
            _to_blend_input(self.task, objective.predict(params, member_type))
            for params, member_type in zip(self.member_params, self._member_types, strict=True)
        ]
        return self.blender.combine_predictions(np.array(inputs), self.task.prediction_type)


def _get_member_type(catalog: ModelCatalog, params: ModelParams) -> PredictionType:
    """Return the type of prediction to request from a member: probabilities, if it has them."""
    is_classifier = isinstance(catalog.task, ClassificationTask)
    supported_types = catalog.get_factory(params).prediction_types
    if is_classifier and PredictionType.PROBABILITIES in supported_types:
        return PredictionType.PROBABILITIES
    return catalog.task.prediction_type


def _to_blend_input(task: Task, predictions: Predictions) -> np.ndarray:
    """Return a member's values or probabilities. Labels become one-hot probabilities."""
    if isinstance(task, ClassificationTask) and predictions.values.ndim == 1:
        return np.eye(len(task.labels))[predictions.values]
    return task.clip_predictions(predictions.values)


def _select_trials(config: EnsembleConfig) -> list[CandidateTrial]:
    """Return diverse trials, as many as the memory limit allows their predictions."""
    task = config.catalog.task
    trials = select_blend_trials(config.ranked_trials, config.catalog.spec, len(task.train))
    label_count = len(task.labels) if isinstance(task, ClassificationTask) else 1
    cells_per_trial = len(config.splits.search.rows) * label_count
    return trials[: max(2, _MAX_PREDICTION_CELLS // cells_per_trial)]


def _predict_members(
    config: EnsembleConfig, trials: list[CandidateTrial], split: Split, stage: str
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the trials' predictions on `split`: as inputs of the blend, and for the scorer."""
    catalog, task = config.catalog, config.catalog.task
    blend_inputs: list[np.ndarray] = []
    scorer_inputs = []
    for _, group in groupby(trials, lambda trial: get_index_key(trial.params, catalog.spec)):
        batch = [trial.params for trial in group]
        objective = _get_objective(config, split, batch)
        for params in batch:
            config.on_progress(stage, len(blend_inputs), len(trials))
            member_type = _get_member_type(catalog, params)
            predictions = objective.predict(params, member_type)
            blend_inputs.append(_to_blend_input(task, predictions))
            if member_type is not task.scorer.prediction_type:
                predictions = objective.predict(params)
            scorer_inputs.append(predictions.values)
    config.on_progress(stage, len(trials), len(trials))
    return np.array(blend_inputs), scorer_inputs


def _get_objective(config: EnsembleConfig, split: Split, batch: list[ModelParams]) -> Objective:
    """Return an objective on `split` in which `batch` shares one neighbor search."""
    if config.cached_objective and split is config.splits.search:
        return config.cached_objective
    space: Space = {
        name: Choices(tuple(getattr(params, name) for params in batch))
        for name, parameter in config.catalog.spec.items()
        if parameter.batched and all(getattr(params, name) is not None for params in batch)
    }
    return Objective(config.catalog, split, space, threads=cpu_count())


def _predict_cross_validated(
    task: Task, split: Split, inputs: np.ndarray, full_blender: Blender, seed: int
) -> np.ndarray:
    """Blend each fold of the queries with weights that are fitted to the queries it may use.

    If all queries are in one group, there is only one fold, and `full_blender` is used.
    """
    scored_type = task.scorer.prediction_type
    y_true = task.get_targets(split)
    predictions = full_blender.combine_predictions(inputs, scored_type)
    for is_fitted, in_fold in _iter_blend_folds(task, split, seed):
        if is_fitted.any():
            blender = _fit_blender(task, inputs[:, is_fitted], y_true[is_fitted])
        else:  # as in the first fold of forward validation: the best trial predicts alone
            blender = full_blender._replace(weights=np.eye(len(inputs))[0], balance=0.0)
        predictions[in_fold] = blender.combine_predictions(inputs[:, in_fold], scored_type)
    return predictions


def _iter_blend_folds(
    task: Task, split: Split, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (queries,) masks of the queries to fit weights on, and of those that they predict."""
    if not task.splitter.is_exchangeable:
        fitted_masks = split.train_masks[:, split.rows]
        if fitted_masks.any():
            for fold, is_fitted in enumerate(fitted_masks):
                yield is_fitted, split.query_folds == fold
            return
    groups = np.unique(task.splitter.get_resampling_groups(split), return_inverse=True)[1]
    priority = np.zeros(groups.max() + 1)
    folds = assign_folds(priority, _FOLD_COUNT, np.random.default_rng(seed))[groups]
    if folds.any():
        for fold in np.unique(folds):
            yield folds != fold, folds == fold


def _score_samples(task: Task, split: Split, predictions: list[np.ndarray]) -> SampleScores:
    by_model = [task.score_samples(values, split) for values in predictions]
    return SampleScores(by_model, task.splitter.get_resampling_groups(split))


def _fit_blender(task: Task, inputs: np.ndarray, y_true: np.ndarray) -> Blender:
    """Fit to (members, queries) values or (members, queries, labels) probabilities.

    Class weights minimize the Brier score under every scorer, because a count of correct labels
    is too coarse to select weights by.
    """
    scorer = task.scorer
    if not isinstance(task, ClassificationTask):
        sign = -1 if scorer.maximize else 1
        weights = _select_weights(inputs, lambda mean: sign * scorer(mean, y_true))
        return Blender(weights, 0.0, np.empty(0))

    weights = _select_class_weights(inputs, y_true)
    label_counts = np.bincount(y_true, minlength=len(task.labels)) + 0.5
    frequencies = label_counts / label_counts.sum()
    # The most probable label already maximizes accuracy, and probabilities are not balanced.
    if scorer.prediction_type is not PredictionType.LABEL or scorer.name == "accuracy":
        return Blender(weights, 0.0, frequencies)

    def score_blender(blender: Blender) -> float:
        return scorer(blender.combine_predictions(inputs, PredictionType.LABEL), y_true)

    blenders = [Blender(weights, balance, frequencies) for balance in _BALANCE_GRID.tolist()]
    return (max if scorer.maximize else min)(blenders, key=score_blender)


def _select_class_weights(probabilities: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Return the weights that minimize the Brier score of (members, queries, labels) values."""
    errors = probabilities.copy()
    errors[:, np.arange(len(y_true)), y_true] -= 1
    products = np.einsum("aql,bql->ab", errors, errors)
    # A blend of the rows of the identity is its weights, and the score is a quadratic form of them.
    return _select_weights(np.eye(len(errors)), lambda weights: weights @ products @ weights)


def _select_weights(inputs: np.ndarray, compute_loss: Callable[[np.ndarray], float]) -> np.ndarray:
    """Return (members,) weights by greedy forward selection with replacement (Caruana et al.).

    `compute_loss` receives a weighted mean of the rows of `inputs`, which has one for each member.
    """
    selection_counts = np.zeros(len(inputs))
    total = np.zeros(inputs.shape[1])
    for size in range(1, _SELECTION_ROUNDS + 1):
        best_index = np.argmin([compute_loss((total + member) / size) for member in inputs])
        selection_counts[best_index] += 1
        total += inputs[best_index]
    return selection_counts / _SELECTION_ROUNDS
