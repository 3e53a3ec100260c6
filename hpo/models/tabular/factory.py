"""Compose the kNN classifier and the kNN regressor from their parameters."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import numpy as np
from joblib import cpu_count

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Range, Space
from hpo.data.dataset import Arrays, Dataset
from hpo.models.base import SpaceRequest
from hpo.models.blas import limit_blas_threads
from hpo.models.cache import Cache
from hpo.models.knn.factory import KnnFactory
from hpo.models.knn.kernel import WeightingKernel
from hpo.models.knn.model import KnnModel
from hpo.models.knn.search import NeighborSearch
from hpo.models.knn.space import adapt_knn_space, make_plain_params
from hpo.models.parameters import TABULAR_AGGREGATORS, TABULAR_MODEL
from hpo.models.table_models import reject_wide_features, select_table_models
from hpo.models.tabular.absolute_time import adapt_time_space, add_time_baselines, find_time_feature
from hpo.models.tabular.aggregator import TabularAggregator, search_calibration_neighbors
from hpo.models.tabular.checks import check_distance, select_distances
from hpo.models.tabular.evaluator import TabularKnnEvaluator
from hpo.models.tabular.feature_map import FeatureMap
from hpo.models.tabular.fold_state import FoldState, partition_queries
from hpo.models.tabular.gp.space import (
    adapt_aggregation_space,
    check_gp_params,
    get_default_k_range,
    list_gp_baselines,
)
from hpo.models.tabular.table import Table
from hpo.models.tabular.warmup import compile_table_code
from hpo.neighbors.distances import METRICS
from hpo.neighbors.results import Neighbors
from hpo.neighbors.transforms import TRANSFORMS
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold, Split, Splits

MAX_LEARNING_THREADS = 4  # each holds a few hundred MB on a large table
MAX_K_WITH_TREND = 200  # the residuals of a trend are mostly noise, and need more neighbors
MIN_BALANCED_RATIO = 2 / 3  # of the rarest label's count to the most frequent one's
GP_BALANCES = {"balanced_accuracy": 1.0, "f1_macro": 0.5}  # of the first trials, by score
LEARNED_BASELINE = {
    "weighting": "learned",
    "metric": "manhattan",
    "trend": 0.5,
    "kernel": "exponential",
    "sigma": 1.0,
}

_import_class = lru_cache(resolve_name)  # it is called for every trial


class TabularKnnFactory(KnnFactory):
    """The factory for both tasks. Its subclasses only declare how they differ."""

    model_name: ClassVar[str] = TABULAR_MODEL
    state_type: ClassVar[type[FoldState]] = FoldState
    grid_kernel: ClassVar[str]  # the kernel of a grid that names neither a kernel nor a width
    calendar_feature: int | None = None  # the time column, in the variant that ignores its value

    @cached_property
    def table(self) -> Table:
        return Table(self.task, self.calendar_feature)

    def select_variant(self, values: Mapping[str, Any]) -> Self:
        return self._calendar_variant if values.get("absolute_time") == "ignored" else self

    @cached_property
    def _calendar_variant(self) -> Self:
        variant = type(self)(self.task, self.spec, self.learned)
        variant.calendar_feature = find_time_feature(self.task)
        return variant

    def fit(self, params: ModelParams, fold: Fold | None = None) -> KnnModel:
        return self.compose_model(params, fold, self._make_state(fold.train_rows if fold else None))

    def compose_model(self, params: ModelParams, fold: Fold | None, state: FoldState) -> KnnModel:
        """Return the model that searches the rows of `fold`, and takes all else from `state`."""
        search = self.build_state_search(params, state, *self.get_indexed_rows(fold))
        find_neighbors = partial(self.search_calibration_neighbors, params, state)
        kernel = self.make_kernel(params)
        aggregator = self.get_aggregator_type(params)(params, state, kernel, find_neighbors)
        return KnnModel(self, params, search, aggregator)

    def build_search(
        self, params: ModelParams, rows: np.ndarray | None, groups: np.ndarray
    ) -> NeighborSearch:
        return self.build_state_search(params, self._make_state(rows), rows, groups)

    def build_state_search(
        self, params: ModelParams, state: FoldState, rows: np.ndarray | None, groups: np.ndarray
    ) -> NeighborSearch:
        """Index `state.rows`, or the whole table if `groups` has more entries than those."""
        feature_map = FeatureMap.fit(params, state, all_rows=len(groups) != len(state.rows))
        return NeighborSearch(feature_map.build_index(groups), rows, feature_map.preprocess)

    def search_calibration_neighbors(
        self, params: ModelParams, state: FoldState, k: int, threads: int = 1
    ) -> Neighbors:
        return search_calibration_neighbors(params, state, k, threads)

    def partition_split(self, split: Split) -> list[tuple[FoldState, np.ndarray | slice]]:
        """Return each fold's state, with the positions of the queries that it predicts."""
        return partition_queries(self.table, split, self.learned, self.state_type)

    def make_kernel(self, params: ModelParams) -> WeightingKernel:
        if params.kernel is None:  # the aggregator computes the weights itself
            return WeightingKernel("uniform", 0.0, None)
        return WeightingKernel.from_params(params, falls_back_to_nearest=True)

    def get_aggregator_type(self, params: ModelParams) -> type[TabularAggregator]:
        return self._load_aggregator_type(getattr(params, "aggregation", None))

    def has_variance(self, params: ModelParams) -> bool:
        return self.get_aggregator_type(params).has_variance(params)

    def make_evaluator(
        self, split: Split, space: Space | None = None, cache: Cache | None = None, threads: int = 1
    ) -> TabularKnnEvaluator:
        return TabularKnnEvaluator(self, split, space, cache, threads)

    def learn(self, space: Space, splits: Splits | None) -> Arrays:
        """Fit what `space` needs for each fold, for the audit and for all rows."""
        learn_state = self.make_state_learner(space)
        if learn_state is None:
            return {}
        learned: Arrays = {}
        choices = space["absolute_time"].values if "absolute_time" in space else [None]
        tables = [self.select_variant({"absolute_time": choice}).table for choice in choices]
        row_sets = [self._get_all_rows()]
        for split in (splits.search, splits.audit) if splits else ():
            row_sets += [state.rows for state, _ in self.partition_split(split)]

        def learn_rows(rows: np.ndarray) -> None:
            for table in tables:
                learn_state(self.state_type(table, rows, learned))  # which is then freed

        thread_count = min(cpu_count(), MAX_LEARNING_THREADS)
        with limit_blas_threads(), ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(learn_rows, row_sets))
        return dict(sorted(learned.items()))

    def make_state_learner(self, space: Space) -> Callable[[FoldState], object] | None:
        """Return a function that fits a state's trend, weights and aggregators, if any is used."""
        metrics = []
        if "weighting" in space and "learned" in space["weighting"].values:
            metrics = sorted({METRICS[str(name)].learned_as for name in space["metric"].values})
        needs_trend = metrics or ("trend" in space and max(space["trend"].numeric_values) > 0)
        aggregations = space["aggregation"].values if "aggregation" in space else [None]
        learners = [
            learner
            for name in aggregations
            if (learner := self._load_aggregator_type(name).make_learner(space))
        ]
        if not (needs_trend or learners):
            return None
        if metrics or learners:
            compile_table_code(aggregations, len(self.task.train))

        def learn_state(state: FoldState) -> None:
            if needs_trend:
                _ = state.trend
            for metric in metrics:
                state.get_learned_columns(metric, state.compute_train_inputs())
            for learner in learners:
                learner(state)

        return learn_state

    def requires_refit(self, params: ModelParams) -> bool:
        return self.is_expensive_to_fit(params) or TRANSFORMS[params.transform].is_fitted

    def is_expensive_to_fit(self, params: ModelParams) -> bool:
        """Return whether the distance learns more from the rows than a shift and a scale."""
        train = self.task.train
        is_mixed = len(self.table.inputs) > len(train.columns) or train.levels
        is_learned = params.weighting in ("learned", None)  # None under a `gp_metric`
        return bool(is_mixed or is_learned or params.transform == "rank")

    def check_params(self, params: ModelParams, dataset: Dataset) -> None:
        """Only the training set is checked. A new row's out-of-range values are clipped."""
        if dataset is self.task.train:
            reject_wide_features(dataset)
            check_distance(self.table, params)
            if params.aggregation == "gp":
                check_gp_params(self.table, params)

    def adapt_search_space(self, space: Space, request: SpaceRequest) -> Space:
        is_searched = self.model_name in select_table_models(self.task.train, request.given)
        return self.adapt_model_space(space, request) if is_searched else {}

    def adapt_model_space(self, space: Space, request: SpaceRequest) -> Space:
        """Like `adapt_search_space`, for a study that searches this model."""
        changes = adapt_aggregation_space(self.table, self.task.scorer.name, space, request)
        space = space | changes
        has_process = "gp_metric" in changes
        if (has_process or "trend" in space) and not ("k" in request.given or request.is_grid):
            space["k"] = Range(1, MAX_K_WITH_TREND, 1, log=True)
            if has_process:
                space["k"] = get_default_k_range(changes["gp_metric"])
        changes |= adapt_knn_space(
            self, space, request, grid_kernel=self.grid_kernel, extend_k=not has_process
        )
        changes |= adapt_time_space(self.task, request)
        return changes | select_distances(self.table, space, request)

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        """Return the plain kNN, and the models whose loss the learned distances minimize."""
        if self.task.train.blocks:
            return {}
        plain = make_plain_params(self, split)
        learned = self.spec.make_params(LEARNED_BASELINE | {"k": min(100, plain.k * 2)})
        processes = list_gp_baselines(self.table, split.count_available_rows(self.task.groups))
        baselines = {"plain kNN": plain, "learned kNN": learned} | {
            name: self.spec.make_params(values) for name, values in processes.items()
        }
        return add_time_baselines(self.task, baselines)

    def _load_aggregator_type(self, name: object) -> type[TabularAggregator]:
        """Import the aggregator `name`, or the task's default aggregator for None."""
        paths = TABULAR_AGGREGATORS[self.task.name]
        return _import_class(next(iter(paths.values())) if name is None else paths[str(name)])

    def _make_state(self, rows: np.ndarray | None) -> FoldState:
        rows = self._get_all_rows() if rows is None else rows
        return self.state_type(self.table, rows, self.learned)

    def _get_all_rows(self) -> np.ndarray:
        return np.arange(len(self.task.train), dtype=np.int32)


class KnnClassifierFactory(TabularKnnFactory):
    prediction_types = (PredictionType.LABEL, PredictionType.PROBABILITIES, PredictionType.SCORES)
    grid_kernel = "uniform"

    def adapt_search_space(self, space: Space, request: SpaceRequest) -> Space:
        """`balance` is searched only where it can change the score: for imbalanced labels."""
        changes = super().adapt_search_space(space, request)
        if changes and "balance" in space and "balance" not in request.given:
            scorer = self.task.scorer
            # The most probable label already maximizes accuracy.
            if (
                self._is_balanced
                or scorer.name == "accuracy"
                or not scorer.prediction_type.is_point
            ):
                changes["balance"] = Choices((0.0,))
        return changes

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        """A process gets too few trials to search `balance`, so it starts with a suitable one."""
        balance = 0.0 if self._is_balanced else GP_BALANCES.get(self.task.scorer.name, 0.0)
        return {
            name: params.replace(balance=balance) if params.aggregation == "gp" else params
            for name, params in super().get_baselines(split).items()
        }

    @cached_property
    def _is_balanced(self) -> bool:
        label_counts = np.bincount(self.table.target)
        return bool(label_counts.min() >= MIN_BALANCED_RATIO * label_counts.max())


class KnnRegressorFactory(TabularKnnFactory):
    prediction_types = (PredictionType.VALUE,)
    grid_kernel = "inverse"
