"""Predict a split's queries for many kNNs, from cached neighbors where possible."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any, cast
from weakref import proxy

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.data.dataset import Arrays
from hpo.models.base import Evaluator, Predictions
from hpo.models.cache import Cache, CacheKey
from hpo.models.knn.factory import KnnFactory
from hpo.models.knn.neighbor_cache import CacheLimits, NeighborCache, SoftZeroCache
from hpo.neighbors.results import Candidates, Neighbors
from hpo.scoring.base import PredictionType
from hpo.splitting.split import Split

MAX_PREDICTIONS_PER_PASS = 1 << 24  # queries × values of k
TYPICAL_DISTANCE_K = 20
MAX_TYPICAL_DISTANCE_QUERIES = 1000  # a sample suffices, as the result is only a range's unit


class KnnEvaluator(Evaluator, ABC):
    """Takes the neighbors from a `NeighborCache`, and aggregates several values of k at once."""

    factory: KnnFactory

    def __init__(
        self,
        factory: KnnFactory,
        split: Split,
        space: Space | None = None,
        cache: Cache | None = None,
        threads: int = 1,
    ) -> None:
        super().__init__(factory, split, space, cache, threads)
        # The parameters that select the index.
        self.index_names = [
            name for name, parameter in factory.spec.items() if parameter.requires_reindex
        ]
        row_count = len(factory.task.train)
        self.cache_limits = CacheLimits.from_space(self.space, len(split.rows), row_count)
        # A reference cycle would keep the arrays until the next garbage collection.
        self._soft_zero_cache = SoftZeroCache(proxy(self))
        self._typical_distances: dict[tuple[object, ...], float] = {}

    @abstractmethod
    def aggregate_neighbors(
        self,
        params: ModelParams,
        neighbors: Neighbors,
        k_values: np.ndarray,
        prediction_type: PredictionType,
    ) -> list[Predictions]:
        """Predict the split's queries from their `neighbors`, for each ascending k."""

    def predict_batch(
        self, batch: Sequence[ModelParams], prediction_type: PredictionType
    ) -> Iterator[Predictions]:
        return self.predict_cached(self._soft_zero_cache, batch, prediction_type)

    def predict_cached(
        self,
        neighbor_cache: NeighborCache,
        batch: Sequence[ModelParams],
        prediction_type: PredictionType,
    ) -> Iterator[Predictions]:
        """Predict for models that differ only in k, with one lookup in `neighbor_cache`.

        A model that the cache does not support is searched directly.
        """
        first = batch[0]
        models = [(params, self.factory.get_neighbor_count(params.k)) for params in batch]
        cached_ks = {k for _, k in models if neighbor_cache.supports(first, k)}
        if not cached_ks:
            yield from super().predict_batch(batch, prediction_type)
            return
        neighbors = neighbor_cache.get_neighbors(first, max(cached_ks), rank=len(cached_ks) > 1)
        models_per_pass = 1
        if prediction_type.is_point:
            max_models = max(1, MAX_PREDICTIONS_PER_PASS // len(self.split.rows))
            models_per_pass = min(max_models, len(models))  # `batched` allocates this many slots
        for pass_models in batched(models, models_per_pass, strict=False):
            by_k: dict[int, Predictions] = {}
            if k_values := sorted(cached_ks.intersection(k for _, k in pass_models)):
                predictions = self.aggregate_neighbors(
                    first, neighbors.truncate(k_values[-1]), np.array(k_values), prediction_type
                )
                by_k = dict(zip(k_values, predictions, strict=True))
            for params, k in pass_models:
                yield by_k[k] if k in by_k else self.predict_uncached(params, prediction_type)

    def find_neighbors(self, params: ModelParams, *, rank: bool = False) -> Neighbors:
        return cast(Neighbors, super().find_neighbors(params, rank=rank))

    def find_candidates(self, params: ModelParams, low: float, high: float) -> Candidates:
        """Return the rows that are among the k nearest at any soft zero from `low` to `high`."""
        batches = [
            model.search.find_candidates(queries, model.k, low, high, self.threads)
            for model, queries in self.iter_fold_models(params)
        ]
        return Candidates.concatenate(batches)

    def get_index_key(self, params: ModelParams) -> CacheKey:
        """Return the values of the parameters that select the index."""
        return {name: getattr(params, name) for name in self.index_names}

    def get_typical_distance(self, values: Mapping[str, Any]) -> float:
        """Return the median positive distance to the 20 nearest rows at soft zero 1, or else 1."""
        index_key = {name: values[name] for name in self.index_names if name in values}

        def measure_distance() -> Arrays:
            params = self.factory.spec.make_params(index_key | {"k": TYPICAL_DISTANCE_K})
            distances = self.find_sample_distances(params)
            positive = distances[(distances > 0) & (distances < np.inf)]
            return {"distance": np.array([np.median(positive) if len(positive) else 1.0])}

        index = tuple(index_key.items())
        if index not in self._typical_distances:
            key = index_key | {"content": "typical distance"}
            arrays = self.cache.get_or_build(key, measure_distance)
            self._typical_distances[index] = arrays["distance"].item()
        return self._typical_distances[index]

    def find_sample_distances(self, params: ModelParams) -> np.ndarray:
        """Return the (queries, k) distances of the queries in `sample_slice`."""
        return self._sample_evaluator.find_neighbors(params).distances

    @property
    def sample_slice(self) -> slice:
        """The positions of the queries from which the typical distance is measured."""
        return slice(None, None, math.ceil(len(self.split.rows) / MAX_TYPICAL_DISTANCE_QUERIES))

    @cached_property
    def _sample_evaluator(self) -> KnnEvaluator:
        sample = self.split.take(self.sample_slice)
        return cast(KnnEvaluator, self.factory.make_evaluator(sample, threads=self.threads))
