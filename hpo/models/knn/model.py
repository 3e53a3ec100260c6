"""The fitted kNN, which runs its components for a trial, an export and an ensemble alike."""

from collections.abc import Callable

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import Dataset
from hpo.models.base import ItemExplanation, Model, Predictions
from hpo.models.knn.aggregator import Aggregator, Neighborhood, aggregate_in_blocks
from hpo.models.knn.factory import KnnFactory
from hpo.models.knn.search import NeighborSearch
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.voting.ranking import Ranking
from hpo.scoring.base import PredictionType


class KnnModel(Model):
    """A neighbor search, a weighting kernel and an aggregator."""

    def __init__(
        self,
        factory: KnnFactory,
        params: ModelParams,
        search: NeighborSearch,
        aggregator: Aggregator,
    ) -> None:
        self.task = factory.task
        self.params = params
        self.k = factory.get_neighbor_count(params.k)
        self.search = search
        self.kernel = factory.make_kernel(params)
        self.aggregator = aggregator
        self.fallback_description = self.kernel.describe_fallback()
        self._factory = factory

    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        k_values = np.array([self.k])

        def predict_chunk(neighborhood: Neighborhood) -> Predictions:
            return aggregate_in_blocks(self.aggregator, neighborhood, k_values, prediction_type)[0]

        self.aggregator.prepare(self.k, prediction_type)
        return Predictions.concatenate(self._map_neighborhoods(predict_chunk, queries, threads))

    def check_rows(self, dataset: Dataset) -> None:
        self._factory.check_params(self.params, dataset)

    def rank_items(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> Ranking:
        ranker = self.aggregator.make_item_ranker(top, allowed)
        if ranker is None:
            return super().rank_items(queries, top, allowed, threads)
        return Ranking.concatenate(self._map_neighborhoods(ranker, queries, threads))

    def explain_items(
        self, queries: Queries, items: np.ndarray, max_count: int, threads: int = 1
    ) -> ItemExplanation | None:
        neighbors = self.find_neighbors(queries, threads, rank=True)
        neighborhood = Neighborhood(queries, neighbors, self.kernel)
        return self.aggregator.explain_items(neighborhood, items, max_count)

    def find_neighbors(
        self, queries: Queries, threads: int = 1, *, rank: bool = False
    ) -> Neighbors:
        soft_zero = self.params.soft_zero
        return self.search.find_neighbors(queries, self.k, soft_zero, threads, rank=rank)

    def compute_neighbor_weights(self, queries: Queries, neighbors: Neighbors) -> np.ndarray:
        return self.aggregator.compute_neighbor_weights(
            Neighborhood(queries, neighbors, self.kernel)
        )

    def _map_neighborhoods[T](
        self, function: Callable[[Neighborhood], T], queries: Queries, threads: int
    ) -> list[T]:
        def apply_to_chunk(chunk: Queries, neighbors: Neighbors) -> T:
            return function(Neighborhood(chunk, neighbors, self.kernel))

        soft_zero = self.params.soft_zero
        return self.search.map_neighbors(apply_to_chunk, queries, self.k, soft_zero, threads)
