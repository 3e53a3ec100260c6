"""The study's score of any model on one split: the only view that the search has of the models."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.models.base import Evaluator, ModelFactory, Predictions
from hpo.models.cache import Cache
from hpo.models.catalog import ModelCatalog
from hpo.models.selection.registry import create_criteria
from hpo.scoring.base import PredictionType, ScoreError, check_finite_score, round_score
from hpo.splitting.split import Split


class TrialResult(NamedTuple):
    score: float | None  # None if it failed, and then the attribute "error" has the reason
    attributes: dict[str, Any]  # stored with the trial


class Objective:
    """Scores models on the queries of `split`.

    The models of `space` share neighbor searches through `cache`. Without `space`, every model
    is evaluated from scratch.
    """

    def __init__(
        self,
        catalog: ModelCatalog,
        split: Split,
        space: Space | None = None,
        cache: Cache | None = None,
        threads: int = 1,
    ) -> None:
        self.catalog = catalog
        self.split = split
        self.task = catalog.task
        self.y_true = self.task.get_targets(split)
        self._space = space or {}
        self._criteria = create_criteria(catalog, split, self._space)
        self._cache = cache
        self._threads = threads
        self._evaluators: dict[ModelFactory, Evaluator] = {}

    def evaluate(self, batch: Sequence[ModelParams]) -> list[TrialResult]:
        """Score models that differ only in the batched parameter."""
        return self.evaluate_grid([batch])[0]

    def evaluate_grid(self, batches: Sequence[Sequence[ModelParams]]) -> list[list[TrialResult]]:
        """Score each of `batches`, which are related as `Evaluator.predict_grid` requires."""
        required_types = (criterion.prediction_type for criterion in self._criteria)
        prediction_type = next(filter(None, required_types), self.task.scorer.prediction_type)
        grid = self._get_model_evaluator(batches[0][0]).predict_grid(batches, prediction_type)
        return [
            list(map(self._score_predictions, batch, predictions, strict=True))
            for batch, predictions in zip(batches, grid, strict=True)
        ]

    def predict(
        self, params: ModelParams, prediction_type: PredictionType | None = None
    ) -> Predictions:
        """Return one model's predictions, by default of the type that the scorer requires."""
        prediction_type = prediction_type or self.task.scorer.prediction_type
        batch = self._get_model_evaluator(params).predict_batch([params], prediction_type)
        return self._clip_predictions(next(batch))

    def _get_model_evaluator(self, params: ModelParams) -> Evaluator:
        return self.get_evaluator(params.model, params.to_dict())

    def _clip_predictions(self, predictions: Predictions) -> Predictions:
        values = self.task.clip_query_predictions(predictions.values, self.split)
        return predictions._replace(values=values)

    def score_samples(self, params: ModelParams) -> np.ndarray:
        """Return the scorer's per-query results for one model."""
        return self.task.scorer.score_samples(self.predict(params).values, self.y_true)

    def check_params(self, params: ModelParams) -> None:
        """Raise `HpoError` if `params`, from outside the space, do not apply to the data."""
        self.catalog.get_factory(params).check_params(params, self.task.train)

    def get_typical_distance(self, values: Mapping[str, Any]) -> float:
        """Return the unit of the scale parameters, under the distance that `values` select."""
        return self.get_evaluator(values.get("model"), values).get_typical_distance(values)

    def get_starting_params(self) -> list[ModelParams]:
        """Return the models that a search tries first, if the space contains them."""
        return self.catalog.get_starting_params(self._space, self.split)

    def prepare(self) -> None:
        """Load the code and build the data structures that the models of the space share."""
        self.catalog.compile_code(self._space)
        for model in self.catalog.list_model_names(self._space):
            self.get_evaluator(model).prepare()

    def make_subsample(self, selection: np.ndarray, cache: Cache | None = None) -> Objective:
        """Return the objective of the queries in the ascending `selection`, with its own `cache`.

        It shares the fits of those evaluators so far that implement `Evaluator.make_subsample`.
        """
        split = self.split.take(selection)
        objective = Objective(self.catalog, split, self._space, cache, self._threads)
        for factory, evaluator in self._evaluators.items():
            if subsample := evaluator.make_subsample(selection):
                objective._evaluators[factory] = subsample
        return objective

    def shares_fits_with_subsample(self, values: Mapping[str, Any]) -> bool:
        """Return whether a subsample scores the model in `values` without fitting it again."""
        return self.get_evaluator(values.get("model")).make_subsample(np.arange(1)) is not None

    def get_evaluator(
        self, model: str | None = None, values: Mapping[str, Any] | None = None
    ) -> Evaluator:
        """Return the evaluator of the named or default `model`, for its parameter `values`."""
        name = model or str(self.catalog.spec["model"].default)
        factory = self.catalog.factories[name].select_variant(values or {})
        if factory not in self._evaluators:
            self._evaluators[factory] = factory.make_evaluator(
                self.split, self._space, self._cache, self._threads
            )
        return self._evaluators[factory]

    def _score_predictions(self, params: ModelParams, predictions: Predictions) -> TrialResult:
        scorer, split = self.task.scorer, self.split
        attributes: dict[str, Any] = {
            "fallback_share": predictions.fallback_count / len(split.rows)
        }
        values = scorer_input = self._clip_predictions(predictions).values
        for criterion in self._criteria:
            scorer_input = criterion.to_scorer_input(scorer_input)
        sample_scores = scorer.score_samples(scorer_input, self.y_true)
        try:
            if self.task.validation.average_folds and split.has_folds:
                folds = (split.query_folds == fold for fold in range(len(split.train_masks)))
                fold_scores = [
                    scorer.aggregate_scores(sample_scores[mask]) for mask in folds if mask.any()
                ]
                attributes["fold_scores"] = fold_scores
                score = float(np.mean(fold_scores))
            else:
                score = scorer.aggregate_scores(sample_scores)
            for criterion in self._criteria:
                attributes |= criterion.compute_attributes(params, values, sample_scores)
            # Rounding makes models with equal errors tie exactly, whichever queries they err on.
            return TrialResult(round_score(check_finite_score(scorer.name, score)), attributes)
        except ScoreError as error:
            return TrialResult(None, {"error": str(error)})
