"""The checklist stack as an `Ensemble`."""

from typing import Self

import numpy as np

from hpo.data.dataset import Arrays, DataKind, Dataset
from hpo.ensemble.base import Ensemble, EnsembleConfig
from hpo.ensemble.checklists.base_estimators import BaseEstimators
from hpo.ensemble.checklists.explanation import explain_presence_votes
from hpo.ensemble.checklists.neighbor_pool import select_extra_neighbors
from hpo.ensemble.checklists.out_of_fold import FOLD_COUNT
from hpo.ensemble.checklists.serialization import deserialize_stack, serialize_stack
from hpo.ensemble.checklists.stack import FittedStack
from hpo.ensemble.checklists.training import TrainingResult, train_stack
from hpo.ensemble.comparison import Comparison, compare_models, format_trial_name
from hpo.ensemble.threads import open_thread_pool
from hpo.models.base import ItemExplanation, Predictions
from hpo.models.catalog import ModelCatalog
from hpo.neighbors.queries import Queries
from hpo.scoring.base import PredictionType
from hpo.tasks.recommendation import RecommendationTask


class ChecklistEnsemble(Ensemble):
    """Its scores are each species' probability of being missing.

    Args:
        stack: The fitted models of all folds.
        catalog: The models of the training set.
        test: The study's test set, whose checklists serve as additional neighbors.
    """

    version = 1
    task: RecommendationTask

    def __init__(self, stack: FittedStack, catalog: ModelCatalog, test: Dataset | None) -> None:
        assert isinstance(catalog.task, RecommendationTask)
        self.task = catalog.task
        self.calibration = stack.calibration
        self._stack = stack
        extra_neighbors = select_extra_neighbors(self.task.train, test)
        self._estimators = BaseEstimators(catalog, extra_neighbors, stack.plan, is_validation=False)

    @classmethod
    def supports_config(cls, config: EnsembleConfig) -> bool:
        """Require dense checklists, and only trials of the user kNN.

        The stack holds a score for every species, and relies on its trials to exclude a query's
        group without being refitted.
        """
        train = config.catalog.task.train
        if train.kind is DataKind.INTERACTIONS or train.is_sparse:
            return False
        return all(trial.params.model == "user_knn" for trial in config.ranked_trials)

    @classmethod
    def train(cls, config: EnsembleConfig) -> tuple[Comparison, Arrays]:
        result = train_stack(config)
        return compare_stack(config, result), serialize_stack(result.stack)

    @classmethod
    def load(cls, arrays: Arrays, catalog: ModelCatalog, test: Dataset | None) -> Self:
        return cls(deserialize_stack(arrays, catalog.spec), catalog, test)

    def explain_items(
        self, queries: Queries, items: np.ndarray, max_count: int, threads: int = 1
    ) -> ItemExplanation:
        """Return the neighbors to which the combiners give the most attention."""
        stack, pool, parts = self._stack, self._estimators.pool, []
        for indices in self._estimators.split_chunks(np.arange(len(items))):
            base = self._estimators.predict(queries.take(indices), stack.fold_estimators)
            by_fold = [each.compute_neighbor_weights(base.features) for each in stack.combiners]
            weights = np.mean(by_fold, axis=0, dtype=np.float64)
            explanation = explain_presence_votes(
                self.task.train, pool, base.neighbors, weights, items[indices], max_count
            )
            parts.append(explanation[1:])
        return ItemExplanation("user", *map(np.concatenate, zip(*parts, strict=True)))

    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        def predict_chunk(query_indices: np.ndarray) -> np.ndarray:
            chunk = queries.take(query_indices)
            base = self._estimators.predict(chunk, self._stack.fold_estimators)
            scores = self._stack.score_species(base.features, base.mean_scores)
            if prediction_type is PredictionType.SCORES:
                return scores
            return self.task.rank_items(scores, chunk.values)

        chunks = self._estimators.split_chunks(np.arange(len(queries.groups)))
        with open_thread_pool(FOLD_COUNT) as executor:
            return Predictions(np.concatenate(list(executor.map(predict_chunk, chunks))))


def compare_stack(config: EnsembleConfig, result: TrainingResult) -> Comparison:
    """Compare the stack and its base estimators with the best trial, by the study's scorer."""
    trials = result.stack.plan.trials
    members = {
        format_trial_name(trial.number, is_best=index == 0): trial.params.to_dict()
        for index, trial in enumerate(trials)
    }
    members |= {"PCA + k-means": result.cluster_params._asdict(), "network": {}}
    return compare_models(
        config.catalog.task.scorer,
        members,
        result.validation,
        result.audit,
        study_name=config.study_name,
        seed=config.seed,
        best_trial=trials[0].number,
    )
