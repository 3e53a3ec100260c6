"""The interface of the component that combines weighted neighbors into predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpo.models.base import ItemExplanation, Predictions
from hpo.models.knn.kernel import WeightingKernel
from hpo.neighbors.kernels import KernelWeights
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.voting.ranking import Ranking
from hpo.scoring.base import PredictionType


class Neighborhood(NamedTuple):
    """The input of an aggregator: queries, their neighbors and the kernel that weights them."""

    queries: Queries  # as given, before the preprocessor
    neighbors: Neighbors
    kernel: WeightingKernel
    # (queries,) the training row of each validation query, by which an aggregator can look up
    # values that it has precomputed. None where the rows are not known.
    query_rows: np.ndarray | None = None

    def compute_weights(self, dtype: type = np.float64) -> KernelWeights:
        return self.kernel.compute_weights(self.neighbors, dtype)

    def take(self, selection: slice | np.ndarray) -> Neighborhood:
        query_rows = None if self.query_rows is None else self.query_rows[selection]
        return Neighborhood(
            self.queries.take(selection), self.neighbors.take(selection), self.kernel, query_rows
        )


ItemRanker = Callable[[Neighborhood], Ranking]


class Aggregator(ABC):
    """Combines the neighbors' targets into predictions. Only `aggregate` must be implemented."""

    # The query-neighbor pairs aggregated at once, sized for the CPU cache.
    max_pairs_per_block = 1 << 17

    @abstractmethod
    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        """Predict from the first k neighbors, for each k of the ascending `k_values`.

        The values have the shape (k_values, queries, ...). If there are several `k_values`, the
        neighbors are sorted by distance. Several threads may call this at once.
        """

    def prepare(self, k: int, prediction_type: PredictionType) -> None:  # noqa: B027
        """Compute lazily built state now, before several threads call `aggregate`."""

    def count_outputs(self, k_values: np.ndarray, prediction_type: PredictionType) -> int:
        """Return how many numbers `aggregate` holds per query, which limits the block size."""
        return 1

    def compute_neighbor_weights(self, neighborhood: Neighborhood) -> np.ndarray:
        """Return the (queries, k) weight of each neighbor in its query's prediction."""
        weights = neighborhood.compute_weights().values
        return weights / sum_weights(weights)

    def make_item_ranker(self, top: int, allowed: np.ndarray | None) -> ItemRanker | None:
        """Return a function that ranks items without dense scores, or None to rank the scores."""
        return None

    def explain_items(
        self, neighborhood: Neighborhood, items: np.ndarray, max_count: int
    ) -> ItemExplanation | None:
        """See `Model.explain_items`. The neighbors are sorted by distance."""
        return None


def aggregate_in_blocks(
    aggregator: Aggregator,
    neighborhood: Neighborhood,
    k_values: np.ndarray,
    prediction_type: PredictionType,
) -> list[Predictions]:
    """Run `aggregator` on blocks of queries, and return the predictions for each of `k_values`."""
    query_count, neighbor_count = neighborhood.neighbors.rows.shape
    width = max(neighbor_count, aggregator.count_outputs(k_values, prediction_type))
    block_size = max(1, aggregator.max_pairs_per_block // width)
    blocks = [
        aggregator.aggregate(
            neighborhood.take(slice(start, start + block_size)), k_values, prediction_type
        )
        for start in range(0, max(query_count, 1), block_size)
    ]
    values_by_k = np.concatenate([block.values for block in blocks], axis=1)
    fallback_count = sum(block.fallback_count for block in blocks)
    return [Predictions(values, fallback_count) for values in values_by_k]


def sum_weights(weights: np.ndarray) -> np.ndarray:
    """Return the (queries, 1) sums of (queries, k) `weights`, floored above 0 for division."""
    return np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
