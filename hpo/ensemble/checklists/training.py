"""Fit a stack fold by fold, and score it and its base estimators on held-out rows."""

from collections.abc import Iterable
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from hpo.data.dataset import PAD_INDEX, Arrays
from hpo.ensemble.base import EnsembleConfig
from hpo.ensemble.checklists import clusters, combiner, denoiser
from hpo.ensemble.checklists.base_estimators import BaseEstimators, FoldEstimators, StackPlan
from hpo.ensemble.checklists.clusters import ClusterModel, ClusterParams
from hpo.ensemble.checklists.combiner import Combiner
from hpo.ensemble.checklists.denoiser import Denoiser
from hpo.ensemble.checklists.features import Features
from hpo.ensemble.checklists.neighbor_pool import MAX_NEIGHBORS, select_extra_neighbors
from hpo.ensemble.checklists.out_of_fold import FOLD_COUNT, OutOfFoldSet, sample_out_of_fold_set
from hpo.ensemble.checklists.stack import FittedStack
from hpo.ensemble.comparison import SampleScores
from hpo.ensemble.diversity import select_stack_trials
from hpo.ensemble.threads import advance_in_threads, limit_library_threads, open_thread_pool
from hpo.models.blas import limit_blas_threads
from hpo.models.calibration.items import fit_item_calibration
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.voting.ranking import Ranking
from hpo.splitting.holdout import mask_context
from hpo.splitting.split import Split
from hpo.tasks.recommendation import RecommendationTask

_MAX_TUNING_QUERIES = 1500
_MAX_CALIBRATION_QUERIES = 20_000
_SHORTLIST_MARGIN = 14  # species shortlisted beyond twice the number hidden or recommended


class TrainingResult(NamedTuple):
    stack: FittedStack
    cluster_params: ClusterParams
    validation: SampleScores  # of the trials, the clusters, the denoiser and the stack
    audit: SampleScores | None


class _Chunk(NamedTuple):
    """Queries of one fold, which one thread processes."""

    fold: int
    query_indices: np.ndarray


def train_stack(config: EnsembleConfig) -> TrainingResult:
    """Fit the base estimators, the combiners and the calibration, and score them."""
    task, splits = config.catalog.task, config.splits
    assert isinstance(task, RecommendationTask)
    shortlist_size = 2 * max(task.top, splits.search.hidden.shape[1]) + _SHORTLIST_MARGIN
    largest_group_size = int(np.bincount(task.groups).max())
    plan = StackPlan(
        trials=select_stack_trials(config.ranked_trials, config.catalog.spec),
        neighbor_count=min(MAX_NEIGHBORS, len(task.train) - largest_group_size),
        shortlist_size=min(shortlist_size, len(task.train.columns)),
    )
    rng = np.random.default_rng([config.seed, 1])  # independent of the stream of the study's splits
    out_of_fold = sample_out_of_fold_set(task, splits, plan.shortlist_size, rng)
    extra_neighbors = select_extra_neighbors(task.train, config.test)
    estimators = BaseEstimators(config.catalog, extra_neighbors, plan, is_validation=True)
    with limit_blas_threads(), open_thread_pool(FOLD_COUNT) as executor:
        trainer = _StackTrainer(config, out_of_fold, estimators, rng, executor)
        pool_search = trainer.submit_pool_search()
        cluster_params, fold_estimators = trainer.fit_fold_estimators()
        features, member_items = trainer.compute_features(fold_estimators, pool_search.result())
        stack = FittedStack(plan, fold_estimators, trainer.fit_combiners(features))
        calibration = trainer.submit_calibration(features, stack.combiners)
        validation = trainer.score_validation(stack, features, member_items)
        del features  # the largest arrays, which the audit does not need
        audit = trainer.score_audit(stack) if splits.has_audit else None
        stack = stack._replace(calibration=calibration.result())
    return TrainingResult(stack, cluster_params, validation, audit)


class _StackTrainer:
    """The stages of `train_stack`. They share one random stream, so their order is fixed."""

    def __init__(
        self,
        config: EnsembleConfig,
        out_of_fold: OutOfFoldSet,
        estimators: BaseEstimators,
        rng: np.random.Generator,
        executor: Executor,
    ) -> None:
        assert isinstance(config.catalog.task, RecommendationTask)
        self._config = config
        self._task = config.catalog.task
        self._out_of_fold = out_of_fold
        self._estimators = estimators
        self._rng = rng
        self._executor = executor
        self._fold_count = out_of_fold.fold_count
        self._queries = self._task.get_queries(out_of_fold.split)
        if estimators.has_context:
            context = mask_context(self._queries.context, rng, out_of_fold.validation_count)
            self._queries = self._queries._replace(context=context)

    def submit_pool_search(self) -> Future[Neighbors]:
        """Start searching the pool for all queries, in one thread."""
        return self._executor.submit(self._estimators.pool.find_neighbors, self._queries)

    def fit_fold_estimators(self) -> tuple[ClusterParams, list[FoldEstimators]]:
        """Train the denoisers in the background, while the clusters are tuned on one core."""
        species_count, splitter = len(self._task.train.columns), self._task.splitter
        denoisers, epoch_iterators = [], []
        for fold, rng in enumerate(self._rng.spawn(self._fold_count)):
            model = Denoiser.create_untrained(species_count, rng)
            denoisers.append(model)
            rows = self._out_of_fold.get_training_rows(fold)
            epoch_iterators.append(model.train_epochs(splitter, rows, rng))
        with advance_in_threads(epoch_iterators, denoiser.EPOCHS) as epochs:
            cluster_params, cluster_models = self._fit_clusters()
            self._run_stage("Training the network", epochs, denoiser.EPOCHS)
        return cluster_params, list(map(FoldEstimators, cluster_models, denoisers, strict=True))

    def _fit_clusters(self) -> tuple[ClusterParams, list[ClusterModel]]:
        """Tune the clusters on one fold by the study's scorer, then fit them for every fold."""
        # Imported first, because `limit_library_threads` limits only the libraries that are loaded.
        import sklearn.cluster  # noqa: F401

        task, out_of_fold, rng = self._task, self._out_of_fold, self._rng
        seed = int(rng.integers(2**31))
        samples = []
        for fold in range(self._fold_count):
            rows = rng.permutation(out_of_fold.get_training_rows(fold))[: clusters.MAX_FIT_ROWS]
            samples.append(task.train.values[rows])
        tuning_fold = out_of_fold.query_folds[0]
        fold_queries = np.flatnonzero(out_of_fold.query_folds == tuning_fold)
        tuning_queries = rng.permutation(fold_queries)[:_MAX_TUNING_QUERIES]
        counts = self._queries.values[tuning_queries]
        y_true = task.get_targets(out_of_fold.split.take(tuning_queries))

        def compute_loss(model: ClusterModel) -> float:
            score = task.scorer(task.rank_items(model.predict_scores(counts), counts), y_true)
            return -score if task.scorer.maximize else score

        trials = clusters.iter_tuning_trials(samples[tuning_fold], compute_loss, seed)
        with limit_library_threads():
            _, params = min(self._run_stage("Tuning PCA + k-means", trials, clusters.TUNING_TRIALS))
            return params, [clusters.fit_clusters(sample, params, seed) for sample in samples]

    def compute_features(
        self, fold_estimators: list[FoldEstimators], neighbors: Neighbors
    ) -> tuple[Features, np.ndarray]:
        """Predict each query by the base estimators fitted without its fold.

        Returns:
            Every query's features, and the (estimators, queries, top) species of the validation
            queries.
        """
        query_count = len(self._queries.values)
        validation_count = self._out_of_fold.validation_count
        empty = self._estimators.predict(self._queries.take(slice(0)), fold_estimators)
        member_items = np.empty((len(empty.raw_scores), validation_count, self._task.top), np.int32)
        features = Features(
            *(np.empty((query_count, *array.shape[1:]), array.dtype) for array in empty.features)
        )

        def fill_chunk(chunk: _Chunk) -> None:
            queries = self._queries.take(chunk.query_indices)
            predictions = self._estimators.predict(
                queries, [fold_estimators[chunk.fold]], neighbors.take(chunk.query_indices)
            )
            for array, values in zip(features, predictions.features, strict=True):
                array[chunk.query_indices] = values
            count = np.searchsorted(chunk.query_indices, validation_count)
            member_items[:, chunk.query_indices[:count]] = [
                self._task.rank_items(scores[:count], queries.values[:count])
                for scores in predictions.raw_scores
            ]

        chunks = self._split_chunks(self._out_of_fold.split)
        self._run_stage("Scoring the members", self._executor.map(fill_chunk, chunks), len(chunks))
        return features, member_items

    def fit_combiners(self, features: Features) -> list[Combiner]:
        # With context, most evidence is about the site, and its value differs between species.
        species_count = len(self._task.train.columns) if self._estimators.has_context else 0
        hidden = self._out_of_fold.split.hidden
        models = []
        epoch_iterators = []
        for fold, rng in enumerate(self._rng.spawn(self._fold_count)):
            query_indices = self._out_of_fold.get_training_queries(fold)
            model = Combiner.create_untrained(features, query_indices, rng, species_count)
            models.append(model)
            epoch_iterators.append(model.train_epochs(features, hidden, query_indices, rng))
        with advance_in_threads(epoch_iterators, combiner.EPOCHS) as epochs:
            self._run_stage("Training the combiner", epochs, combiner.EPOCHS)
        return models

    def submit_calibration(self, features: Features, combiners: list[Combiner]) -> Future[Arrays]:
        """Rank each shortlist by the combiner fitted without its fold, and start calibrating."""
        split = self._out_of_fold.split

        def rank_chunk(chunk: _Chunk) -> tuple[Queries, Ranking, np.ndarray]:
            chunk_features = features.take(chunk.query_indices)
            is_unseen = chunk_features.is_unseen
            scores = combiners[chunk.fold].predict_probabilities(chunk_features) * is_unseen
            items = np.where(is_unseen, chunk_features.shortlist, PAD_INDEX)
            order = np.argsort(-scores, axis=1, kind="stable")
            ranking = Ranking(
                np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
            )
            queries = self._queries.take(chunk.query_indices)
            return queries, ranking, split.hidden[chunk.query_indices]

        chunks = self._split_chunks(split.take(slice(_MAX_CALIBRATION_QUERIES)))
        ranked_chunks = list(self._executor.map(rank_chunk, chunks))
        return self._executor.submit(
            fit_item_calibration, self._task, ranked_chunks, scores_are_probabilities=True
        )

    def score_validation(
        self, stack: FittedStack, features: Features, member_items: np.ndarray
    ) -> SampleScores:
        """Score the study's own queries, from the results of `compute_features`."""
        task = self._task
        split = self._out_of_fold.split.take(slice(self._out_of_fold.validation_count))
        stack_items = np.empty_like(member_items[0])

        def rank_chunk(chunk: _Chunk) -> None:
            counts = self._queries.values[chunk.query_indices]
            # No top species is outside the shortlist, so the others' order does not matter.
            scores = stack.select_fold(chunk.fold).score_species(
                features.take(chunk.query_indices), np.zeros(counts.shape)
            )
            stack_items[chunk.query_indices] = task.rank_items(scores, counts)

        chunks = self._split_chunks(split)
        self._run_stage("Validating", self._executor.map(rank_chunk, chunks), len(chunks))
        return self._score_items([*member_items, stack_items], split)

    def score_audit(self, stack: FittedStack) -> SampleScores:
        """Score the audit's queries by the mean of all folds' models, as a new query would be."""
        task, split = self._task, self._config.splits.audit
        queries = task.get_queries(split)

        def rank_chunk(query_indices: np.ndarray) -> list[np.ndarray]:
            chunk = queries.take(query_indices)
            base = self._estimators.predict(chunk, stack.fold_estimators)
            by_model = [*base.raw_scores, stack.score_species(base.features, base.mean_scores)]
            return [task.rank_items(scores, chunk.values) for scores in by_model]

        chunks = self._estimators.split_chunks(np.arange(len(split.rows)))
        items = self._run_stage("Auditing", self._executor.map(rank_chunk, chunks), len(chunks))
        return self._score_items(np.concatenate(items, axis=1), split)

    def _score_items(self, items_by_model: Iterable[np.ndarray], split: Split) -> SampleScores:
        by_model = [self._task.score_samples(items, split) for items in items_by_model]
        return SampleScores(by_model, self._task.groups[split.rows])

    def _split_chunks(self, split: Split) -> list[_Chunk]:
        folds = self._out_of_fold.row_folds[split.rows]
        return [
            _Chunk(fold, query_indices)
            for fold in np.unique(folds).tolist()
            for query_indices in self._estimators.split_chunks(np.flatnonzero(folds == fold))
        ]

    def _run_stage[T](self, stage: str, steps: Iterable[T], step_count: int) -> list[T]:
        """Consume `steps`, reporting progress after each, and return their results."""
        results: list[T] = []
        self._config.on_progress(stage, 0, step_count)
        for result in steps:
            results.append(result)
            self._config.on_progress(stage, len(results), step_count)
        return results
