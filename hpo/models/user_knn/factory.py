"""Compose a user kNN from its parameters."""

from copy import copy
from dataclasses import replace

import numpy as np

from hpo.config.parameters import ModelParams, SearchSpaceSpec
from hpo.config.space import Space
from hpo.data.dataset import Arrays, DataKind, Dataset
from hpo.errors import HpoError
from hpo.models.base import SpaceRequest
from hpo.models.cache import Cache
from hpo.models.interactions import InteractionMatrix
from hpo.models.knn.aggregator import Aggregator
from hpo.models.knn.factory import KnnFactory
from hpo.models.knn.kernel import WeightingKernel
from hpo.models.knn.model import KnnModel
from hpo.models.knn.search import NeighborSearch
from hpo.models.knn.space import adapt_knn_space, make_plain_params
from hpo.models.parameters import CONTEXT_WEIGHTS, COSINE_KNN, WINNING_RECIPE
from hpo.models.user_knn.context import ContextIndexBuilder
from hpo.models.user_knn.context_space import (
    get_context_baselines,
    get_context_space,
    make_asymmetry_error,
)
from hpo.models.user_knn.evaluator import UserKnnEvaluator
from hpo.models.user_knn.indexes import (
    DenseIndexBuilder,
    IndexBuilder,
    IndexRequest,
    SparseIndexBuilder,
    build_supported_index,
)
from hpo.models.user_knn.item_votes import DenseItemVote, ItemPopularity, SparseItemVote, VoteStore
from hpo.models.user_knn.space import get_interaction_space
from hpo.neighbors.warmup import compile_kernels
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Fold, Split
from hpo.tasks.recommendation import RecommendationTask


class UserKnnFactory(KnnFactory):
    prediction_types = (PredictionType.TOP_ITEMS, PredictionType.RANKING, PredictionType.SCORES)
    task: RecommendationTask

    def __init__(self, task: RecommendationTask, spec: SearchSpaceSpec, learned: Arrays) -> None:
        super().__init__(task, spec, learned)
        train = task.train
        self.matrix = InteractionMatrix(train.values)
        self._votes = VoteStore(task, self.matrix)
        self._popularity = ItemPopularity(task.frequency, task.precedence)
        # In order of preference: the first builder that supports a model builds its index.
        self._index_builders: list[IndexBuilder] = [
            DenseIndexBuilder(train),
            SparseIndexBuilder(self.matrix),
        ]
        if train.context:
            context_builder = ContextIndexBuilder(train, train.context, self._index_builders)
            self._index_builders = [context_builder, *self._index_builders]

    def compile_code(self) -> None:
        if not self.task.train.is_sparse:
            compile_kernels()

    def fit(self, params: ModelParams, fold: Fold | None = None) -> KnnModel:
        search = self.build_search(params, *self.get_indexed_rows(fold))
        return KnnModel(self, params, search, self.make_aggregator(params))

    def build_search(
        self, params: ModelParams, rows: np.ndarray | None, groups: np.ndarray
    ) -> NeighborSearch:
        self._check_context_available(params)
        k = self.get_neighbor_count(params.k)
        request = IndexRequest(params, k, rows, groups, self._popularity.frequency)
        return NeighborSearch(build_supported_index(self._index_builders, request), rows)

    def make_kernel(self, params: ModelParams) -> WeightingKernel:
        kernel = WeightingKernel.from_params(params)
        if not params.voter_discount:
            return kernel
        return replace(
            kernel, row_lengths=self.matrix.row_lengths, length_discount=params.voter_discount
        )

    def make_aggregator(self, params: ModelParams) -> Aggregator:
        if self.task.train.is_sparse or params.voter_discount or params.popularity_discount:
            return SparseItemVote(params, self._votes, self._popularity)
        return DenseItemVote(params, self._votes)

    def make_evaluator(
        self, split: Split, space: Space | None = None, cache: Cache | None = None, threads: int = 1
    ) -> UserKnnEvaluator:
        return UserKnnEvaluator(self._exclude_hidden_items(split), split, space, cache, threads)

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        train = self.task.train
        if train.kind is DataKind.INTERACTIONS:
            k = min(COSINE_KNN["k"], split.count_available_rows(self.task.groups))
            baselines = {"cosine kNN": self.spec.make_params(COSINE_KNN | {"k": k})}
        else:
            baselines = {
                "winning recipe": self.spec.make_params(WINNING_RECIPE),
                "plain kNN": make_plain_params(self, split),
            }
        if train.context:
            baselines |= get_context_baselines(train.context, self.spec)
        return baselines

    def adapt_search_space(self, space: Space, request: SpaceRequest) -> Space:
        context_space = get_context_space(self.task.train, self.spec, request)
        if context_space is not None:
            # A search that uses context has the defaults of checklists, for any kind of data.
            return context_space | adapt_knn_space(self, space, request)
        changes = get_interaction_space(self.task, self.spec, request)
        models = (space | changes).get("model")
        if models and not models.match_value("user_knn"):
            return changes
        return changes | adapt_knn_space(self, space | changes, request)

    def check_params(self, params: ModelParams, dataset: Dataset) -> None:
        weight_names = _list_context_weights(params)
        if weight_names and params.metric == "cosine" and params.asymmetry != 0.5:
            raise make_asymmetry_error(weight_names[0])

    def _check_context_available(self, params: ModelParams) -> None:
        if not self.task.train.context and (names := _list_context_weights(params)):
            weights = ", ".join(f"{name} = {getattr(params, name):g}" for name in names)
            raise HpoError(
                f"This model has {weights}, but the training checklists have no place, season or "
                "observer. Give their context, or set those weights to 0."
            )

    def _exclude_hidden_items(self, split: Split) -> UserKnnFactory:
        """Return a factory in which no hidden item counts towards its own weight or discount."""
        task = self.task
        if task.hides_from_all_rows:
            return UserKnnFactory(task.remove_hidden_items(split), self.spec, self.learned)
        factory = copy(self)  # shares the index builders and the votes
        factory._popularity = ItemPopularity(task.count_visible_items(split), task.precedence)
        return factory


def _list_context_weights(params: ModelParams) -> list[str]:
    """Return the names of the context weights that are above 0."""
    return [name for name in CONTEXT_WEIGHTS.values() if getattr(params, name)]
