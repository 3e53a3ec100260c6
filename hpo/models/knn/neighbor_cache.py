"""Strategies by which the trials of one split share their neighbor searches."""

import math
import time
from collections import Counter
from typing import NamedTuple, Protocol, Self

from hpo.config.parameters import ModelParams, SearchSpaceSpec
from hpo.config.space import Space
from hpo.data.dataset import Arrays
from hpo.models.cache import Cache, CacheKey
from hpo.neighbors.distances import METRICS
from hpo.neighbors.results import Candidates, Neighbors, sort_neighbors

MAX_CACHED_NEIGHBORS = 1 << 26  # per transform and metric; a larger k is searched directly
CANDIDATES_PER_NEIGHBOR = 4  # the size of cached candidates, relative to cached neighbors
# Finding the candidates for a range of soft zeros costs about this many direct searches.
SEARCHES_PER_BUILD = 6
# After a trial that searched the same index, a search counts this many times, as more will follow.
REPEATED_SEARCH_WEIGHT = 5
BUILD_TIMEOUT_IN_SEARCHES = 20  # how long to wait for another worker's build
# In a space with at most this many indexes, each gets enough trials to repay its candidates.
MAX_EAGER_INDEXES = 4
MAX_RECENT_RESULTS = 8  # that a worker keeps in memory
MAX_RECENT_NEIGHBORS = 1 << 21  # in all of those but the latest
MAX_CACHED_DISTANCES = 32  # a space with more distances rarely repeats one


class CacheLimits(NamedTuple):
    """The range of k and of the soft zero for which neighbors are cached."""

    max_k: int
    min_soft_zero: float
    max_soft_zero: float

    @classmethod
    def from_space(cls, space: Space, query_count: int, row_count: int) -> Self:
        soft_zeros = space["soft_zero"].numeric_values if "soft_zero" in space else [1.0]
        low, high = min(soft_zeros), max(soft_zeros)
        if "k" not in space:
            return cls(0, low, high)
        capacity = MAX_CACHED_NEIGHBORS // query_count
        if low != high:
            capacity //= CANDIDATES_PER_NEIGHBOR
        numeric_ks = space["k"].numeric_values
        has_all = space["k"].match_value("all") is not None
        max_k = max([*numeric_ks, row_count] if has_all else numeric_ks)
        if max_k > capacity:
            max_k = min(capacity, max(numeric_ks, default=0))
        return cls(int(max_k), low, high)

    @property
    def is_soft_zero_fixed(self) -> bool:
        return self.min_soft_zero == self.max_soft_zero

    def contains(self, k: int, soft_zero: float) -> bool:
        return k <= self.max_k and self.min_soft_zero <= soft_zero <= self.max_soft_zero


class NeighborSource(Protocol):
    """The part of a `KnnEvaluator` that a cache uses to fill its entries."""

    space: Space
    cache: Cache
    threads: int
    cache_limits: CacheLimits
    index_names: list[str]

    def get_index_key(self, params: ModelParams) -> CacheKey: ...

    def find_neighbors(self, params: ModelParams, *, rank: bool = False) -> Neighbors: ...

    def find_candidates(self, params: ModelParams, low: float, high: float) -> Candidates: ...


class NeighborCache(Protocol):
    """Supplies the neighbors of all queries of a split, faster than a search for each trial."""

    def supports(self, params: ModelParams, k: int) -> bool:
        """Return whether `get_neighbors` accepts these arguments."""

    def get_neighbors(self, params: ModelParams, k: int, *, rank: bool) -> Neighbors:
        """Return the `k` nearest rows of each query, nearest first if `rank` is true."""


class SoftZeroCache:
    """Has one entry per index, which serves every k and soft zero of the space.

    If the space fixes the soft zero, an entry holds sorted neighbors. Otherwise it holds the
    candidates, whose distances are linear in the soft zero.
    """

    def __init__(self, evaluator: NeighborSource) -> None:
        self._evaluator = evaluator
        self._limits = evaluator.cache_limits
        space = evaluator.space
        index_count = math.prod(space[name].size for name in evaluator.index_names if name in space)
        self._build_threshold = 0 if index_count <= MAX_EAGER_INDEXES else SEARCHES_PER_BUILD
        self._search_counts: Counter[tuple[object, ...]] = Counter()  # by index
        self._last_search_seconds = 1.0
        self._last_index: tuple[object, ...] | None = None  # if the last trial searched it
        self._recent_results: dict[tuple[object, ...], Neighbors] = {}  # the latest is last

    def supports(self, params: ModelParams, k: int) -> bool:
        return self._limits.contains(k, params.soft_zero)

    def skip_direct_searches(self, params: ModelParams) -> None:
        """Build the candidates for the index of `params` on its first request."""
        index = tuple(self._evaluator.get_index_key(params).values())
        self._search_counts[index] = self._build_threshold

    def get_neighbors(self, params: ModelParams, k: int, *, rank: bool) -> Neighbors:
        max_k, low, high = self._limits
        index_key = self._evaluator.get_index_key(params)
        key = index_key | {"k": max_k, "soft_zero": [low, high]}
        if self._limits.is_soft_zero_fixed:
            return _get_sorted_neighbors(self._evaluator, params, key).truncate(k)
        index = tuple(index_key.values())
        request = (index, params.soft_zero, k, rank)
        neighbors = self._recent_results.pop(request, None)
        if neighbors is not None:
            self._last_index = None
        else:
            if arrays := self._get_cached_candidates(params, key, index):
                neighbors = _select_neighbors(Candidates(**arrays), params, k, rank=rank)
            else:
                start_time = time.monotonic()
                neighbors = self._evaluator.find_neighbors(params.replace(k=k), rank=rank)
                self._last_search_seconds = time.monotonic() - start_time
            self._last_index = index
        self._store_result(request, neighbors)
        return neighbors

    def _store_result(self, request: tuple[object, ...], neighbors: Neighbors) -> None:
        """Keep `neighbors`, since a search often returns to a point's k and soft zero."""
        results = self._recent_results
        while results and (
            len(results) >= MAX_RECENT_RESULTS
            or sum(result.rows.size for result in results.values()) > MAX_RECENT_NEIGHBORS
        ):
            del results[next(iter(results))]
        results[request] = neighbors

    def _get_cached_candidates(
        self, params: ModelParams, key: CacheKey, index: tuple[object, ...]
    ) -> Arrays | None:
        """Return the candidates, which are built once direct searches would cost as much.

        A single-threaded worker searches directly while another worker builds them. A worker
        with several threads shares its cores with the builder, and so waits.
        """
        evaluator = self._evaluator
        max_k, low, high = self._limits

        def build_candidates() -> Arrays:
            return evaluator.find_candidates(params.replace(k=max_k), low, high)._asdict()

        should_wait = evaluator.threads > 1 and self._search_counts[index] <= self._build_threshold
        timeout = BUILD_TIMEOUT_IN_SEARCHES * self._last_search_seconds if should_wait else 0
        self._search_counts[index] += REPEATED_SEARCH_WEIGHT if index == self._last_index else 1
        should_build = self._search_counts[index] > self._build_threshold
        build = build_candidates if should_build else None
        return evaluator.cache.find(key | {"content": "candidates"}, build, timeout)


class PerDistanceCache:
    """Has one entry of sorted neighbors for each combination of the distance's parameters.

    It works with any index, but only if the space has few combinations, as a grid may.
    """

    def __init__(self, evaluator: NeighborSource, spec: SearchSpaceSpec) -> None:
        self._evaluator = evaluator
        self._distance_names = [
            name
            for name, parameter in spec.items()
            if not (parameter.reuses_neighbors or parameter.batched or name == "model")
        ]
        space = evaluator.space
        self._distance_count = math.prod(
            space[name].size for name in self._distance_names if name in space
        )

    def supports(self, params: ModelParams, k: int) -> bool:
        max_k = self._evaluator.cache_limits.max_k
        return k <= max_k and self._distance_count <= MAX_CACHED_DISTANCES

    def get_neighbors(self, params: ModelParams, k: int, *, rank: bool) -> Neighbors:
        key = {name: getattr(params, name) for name in self._distance_names}
        key["k"] = self._evaluator.cache_limits.max_k
        return _get_sorted_neighbors(self._evaluator, params, key).truncate(k)


def _get_sorted_neighbors(
    evaluator: NeighborSource, params: ModelParams, key: CacheKey
) -> Neighbors:
    """Return the neighbors for the largest cached k, and search for them on a cache miss."""

    def build_neighbors() -> Arrays:
        max_k_params = params.replace(k=evaluator.cache_limits.max_k)
        return evaluator.find_neighbors(max_k_params, rank=True)._asdict()

    arrays = evaluator.cache.get_or_build(key | {"content": "neighbors"}, build_neighbors)
    return Neighbors(**arrays)


def _select_neighbors(
    candidates: Candidates, params: ModelParams, k: int, *, rank: bool
) -> Neighbors:
    rows, line_values = candidates.select_nearest(params.soft_zero, k)
    if rank:
        rows, line_values = sort_neighbors(rows, line_values)
    return Neighbors.from_line_values(METRICS[params.metric], rows, line_values)
