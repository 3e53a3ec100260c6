"""The user kNN's aggregators. An item's score is the weighted mean of the neighbors' votes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from threading import Lock

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.base import ItemExplanation, Predictions
from hpo.models.interactions import InteractionMatrix, score_all_items, to_sparse_rows
from hpo.models.knn.aggregator import Aggregator, ItemRanker, Neighborhood, sum_weights
from hpo.models.knn.kernel import WeightingKernel
from hpo.models.parameters import VOTES
from hpo.neighbors.kernels import ApproximateFloat64
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.transforms import TRANSFORMS, get_count_transform
from hpo.neighbors.voting.attribution import find_top_voters
from hpo.neighbors.voting.dense import VoteMatrix, select_top_unseen_items, sum_votes
from hpo.neighbors.voting.grid import MAX_ITEMS, MAX_WEIGHTINGS, select_top_items_for_weightings
from hpo.neighbors.voting.ranking import Ranking
from hpo.neighbors.voting.screening import QuantizedVotes, quantize_votes, screen_top_items
from hpo.neighbors.voting.sparse import CandidateItems, rank_items_by_votes
from hpo.scoring.base import PredictionType
from hpo.tasks.recommendation import RecommendationTask

CELLS_PER_BLOCK = 1 << 17
PAIRS_PER_GRID_BLOCK = 1 << 16  # query-neighbor pairs that are weighted by all kernels at once
MAX_CACHED_VOTES = 1 << 22  # non-zero votes, over all transforms that are kept in memory
MIN_CACHED_TRANSFORMS = 3  # trials alternate between the three values of `vote`
# Limits on screening a batch of several values of k:
MIN_SCREENED_K = 40  # fewer neighbors often tie, which only the exact vote resolves
MAX_SCREENING_PASSES = 3  # the sum of the screened values, relative to the largest


@dataclass
class DenseVotes:
    matrix: VoteMatrix
    item_count: int

    @cached_property
    def quantized(self) -> QuantizedVotes | None:
        """The same votes in 16 bits, where screening is faster."""
        return quantize_votes(self.matrix, self.item_count)


class VoteStore:
    """The training rows' votes under each transform, built on first use. It is thread-safe."""

    _lock = Lock()  # a class attribute, so that instances can be pickled

    def __init__(self, task: RecommendationTask, matrix: InteractionMatrix) -> None:
        self.task = task
        self.matrix = matrix
        self._dense_votes: dict[str, DenseVotes] = {}  # by transform, least recently used first
        vote_count = max(task.frequency.sum(), 1)
        self._capacity = max(MIN_CACHED_TRANSFORMS, MAX_CACHED_VOTES // vote_count)

    def get_sparse_votes(self, params: ModelParams) -> SparseRows:
        return self.matrix.get_rows(_get_vote_transform(params))

    def get_dense_votes(self, params: ModelParams) -> DenseVotes:
        transform = _get_vote_transform(params)
        with self._lock:
            votes = self._dense_votes.pop(transform, None)
            if votes is None:
                counts = self._dense_votes.get("none")
                if len(self._dense_votes) >= self._capacity:
                    del self._dense_votes[next(iter(self._dense_votes))]
                if counts and (formula := TRANSFORMS[transform].elementwise):
                    matrix = counts.matrix._replace(votes=formula(counts.matrix.votes))
                    votes = DenseVotes(matrix, counts.item_count)
                else:
                    votes = _build_dense_votes(self.task.train.values, transform)
            self._dense_votes[transform] = votes
        return votes


class ItemPopularity:
    """Derives the `popularity_discount` factors from the (items,) `frequency`."""

    def __init__(self, frequency: np.ndarray, precedence: np.ndarray) -> None:
        self.frequency = np.maximum(frequency, 1.0)
        self._precedence = precedence
        self._last_candidates: tuple[float, CandidateItems] | None = None

    def get_candidates(self, discount: float, allowed: np.ndarray | None = None) -> CandidateItems:
        """Return the `allowed` items, with the factor frequency^-`discount` on each score."""
        last = self._last_candidates
        if allowed is None and last and last[0] == discount:
            return last[1]
        factors = self.frequency**-discount
        candidates = CandidateItems.from_precedence(self._precedence, factors, allowed)
        if allowed is None:
            self._last_candidates = discount, candidates
        return candidates


class DenseItemVote(Aggregator):
    """Sums the votes into a score for every item. It supports no discounts."""

    max_pairs_per_block = 1 << 19  # it reads each pair only a few times, so fewer calls are faster

    def __init__(self, params: ModelParams, store: VoteStore) -> None:
        self._params = params
        self._store = store
        self._task = store.task

    def prepare(self, k: int, prediction_type: PredictionType) -> None:
        if prediction_type.is_point:
            _ = self._store.get_dense_votes(self._params).quantized

    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        votes = self._store.get_dense_votes(self._params)
        if prediction_type.is_point:
            return self._find_top_items(votes, neighborhood, k_values)
        rows = neighborhood.neighbors.rows
        weights, fallback_count = neighborhood.compute_weights()
        item_count = len(self._task.train.columns)
        values_by_k = []
        for k in k_values:
            totals = sum_votes(votes.matrix, rows[:, :k], weights[:, :k])[:, :item_count]
            values = totals / sum_weights(weights[:, :k])
            if prediction_type is PredictionType.RANKING:
                values = self._task.rank_items(values, neighborhood.queries.values)
            values_by_k.append(values)
        return Predictions(np.stack(values_by_k), fallback_count)

    def explain_items(
        self, neighborhood: Neighborhood, items: np.ndarray, max_count: int
    ) -> ItemExplanation:
        return _explain_votes(self._params, self._store, neighborhood, items, max_count)

    def can_share_vote(self, others: Sequence[Aggregator]) -> bool:
        """Return whether `find_top_items_by_kernel` also gives the results of `others`."""
        transform = _get_vote_transform(self._params)
        return len(self._task.precedence) <= MAX_ITEMS and all(
            isinstance(other, DenseItemVote) and _get_vote_transform(other._params) == transform
            for other in others
        )

    def find_top_items_by_kernel(
        self,
        queries: Queries,
        neighbors: Neighbors,
        kernels: Sequence[WeightingKernel],
        k_values: np.ndarray,
    ) -> list[Predictions]:
        """Return for each of `kernels` the top items that `aggregate` would, in fewer passes."""
        if len(kernels) > MAX_WEIGHTINGS:
            return [
                predictions
                for group in batched(kernels, MAX_WEIGHTINGS, strict=False)
                for predictions in self.find_top_items_by_kernel(
                    queries, neighbors, group, k_values
                )
            ]
        task, matrix = self._task, self._store.get_dense_votes(self._params).matrix
        query_count, k = neighbors.rows.shape
        items = np.empty((len(kernels), len(k_values), query_count, task.top), np.int16)
        is_certain = np.empty((len(kernels), query_count), bool)
        fallback_counts = np.zeros(len(kernels), int)
        block_size = max(1, PAIRS_PER_GRID_BLOCK // k)
        for start in range(0, query_count, block_size):
            block = slice(start, start + block_size)
            nearest, seen = neighbors.take(block), queries.values[block] != 0
            weightings = np.empty((len(kernels), *nearest.rows.shape))
            for index, kernel in enumerate(kernels):
                weightings[index], fallback_count = kernel.compute_weights(
                    nearest, ApproximateFloat64
                )
                fallback_counts[index] += fallback_count
            items[:, :, block], is_certain[:, block] = select_top_items_for_weightings(
                matrix, nearest.rows, weightings, seen, task.precedence, task.top, k_values
            )
        for kernel, kernel_items, certain_mask in zip(kernels, items, is_certain, strict=True):
            if len(uncertain := np.flatnonzero(~certain_mask)):
                neighborhood = Neighborhood(queries, neighbors, kernel).take(uncertain)
                kernel_items[:, uncertain] = self._select_top_items(
                    matrix, neighborhood, k_values
                ).values
        return list(map(Predictions, items, fallback_counts.tolist(), strict=True))

    def _find_top_items(
        self, votes: DenseVotes, neighborhood: Neighborhood, k_values: np.ndarray
    ) -> Predictions:
        """Screen the values of k for which that is faster than the exact vote."""
        exact_count = _count_unscreened(k_values)
        if exact_count == len(k_values) or votes.quantized is None:
            return self._select_top_items(votes.matrix, neighborhood, k_values)
        exact_ks, screened_ks = k_values[:exact_count], k_values[exact_count:]
        screened = self._screen_top_items(votes.matrix, votes.quantized, neighborhood, screened_ks)
        if not exact_count:
            return screened
        nearest = neighborhood._replace(neighbors=neighborhood.neighbors.truncate(exact_ks[-1]))
        exact = self._select_top_items(votes.matrix, nearest, exact_ks)
        return screened._replace(values=np.concatenate([exact.values, screened.values]))

    def _select_top_items(
        self, matrix: VoteMatrix, neighborhood: Neighborhood, k_values: np.ndarray
    ) -> Predictions:
        task, rows = self._task, neighborhood.neighbors.rows
        weights, fallback_count = neighborhood.compute_weights()
        seen = neighborhood.queries.values != 0
        items = select_top_unseen_items(
            matrix, rows, weights, seen, task.precedence, task.top, k_values
        )
        return Predictions(items, fallback_count)

    def _screen_top_items(
        self,
        matrix: VoteMatrix,
        quantized: QuantizedVotes,
        neighborhood: Neighborhood,
        k_values: np.ndarray,
    ) -> Predictions:
        """Select in float32, and repeat in float64 only the queries with a near tie."""
        rows = neighborhood.neighbors.rows
        weights, fallback_count = neighborhood.compute_weights(np.float32)
        seen = neighborhood.queries.values != 0
        items = np.empty((len(k_values), len(rows), self._task.top), np.int16)
        is_certain = np.ones(len(rows), bool)
        for index, k in enumerate(k_values):
            k_rows, k_weights = (
                np.ascontiguousarray(rows[:, :k]),
                np.ascontiguousarray(weights[:, :k]),
            )
            items[index], has_margin = screen_top_items(
                quantized, k_rows, k_weights, seen, self._task.top
            )
            is_certain &= has_margin
        if len(uncertain := np.flatnonzero(~is_certain)):
            exact = self._select_top_items(matrix, neighborhood.take(uncertain), k_values)
            items[:, uncertain] = exact.values
        return Predictions(items, fallback_count)


class SparseItemVote(Aggregator):
    """Visits only the items that the neighbors have, and applies `popularity_discount`."""

    def __init__(self, params: ModelParams, store: VoteStore, popularity: ItemPopularity) -> None:
        self._params = params
        self._store = store
        self._popularity = popularity

    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        weights, fallback_count = neighborhood.compute_weights()
        candidates = self._popularity.get_candidates(self._params.popularity_discount)
        queries, top = neighborhood.queries, self._store.task.top
        values_by_k = []
        for k in k_values:
            k_rows, k_weights = neighborhood.neighbors.rows[:, :k], weights[:, :k]
            if prediction_type is PredictionType.SCORES:
                values = self._score_items(k_rows, k_weights, candidates)
            else:
                values = self._rank_items(k_rows, k_weights, queries, candidates, top).items
            values_by_k.append(values)
        return Predictions(np.stack(values_by_k), fallback_count)

    def make_item_ranker(self, top: int, allowed: np.ndarray | None) -> ItemRanker:
        candidates = self._popularity.get_candidates(self._params.popularity_discount, allowed)
        return partial(self._rank_neighborhood, candidates, top)

    def explain_items(
        self, neighborhood: Neighborhood, items: np.ndarray, max_count: int
    ) -> ItemExplanation:
        return _explain_votes(self._params, self._store, neighborhood, items, max_count)

    def _score_items(
        self, rows: np.ndarray, weights: np.ndarray, candidates: CandidateItems
    ) -> np.ndarray:
        voters = SparseRows.from_padded(rows, weights)
        votes = self._store.get_sparse_votes(self._params)
        return score_all_items(voters, votes, candidates) / sum_weights(weights)

    def _rank_neighborhood(
        self, candidates: CandidateItems, top: int, neighborhood: Neighborhood
    ) -> Ranking:
        rows = neighborhood.neighbors.rows
        weights = neighborhood.compute_weights().values
        return self._rank_items(rows, weights, neighborhood.queries, candidates, top)

    def _rank_items(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        queries: Queries,
        candidates: CandidateItems,
        top: int,
    ) -> Ranking:
        voters = SparseRows.from_padded(rows, weights)
        votes = self._store.get_sparse_votes(self._params)
        seen = to_sparse_rows("binary", queries.values)
        items, totals = rank_items_by_votes(votes, voters, seen, candidates, top)
        return Ranking(items, totals / sum_weights(weights))


def _count_unscreened(k_values: np.ndarray) -> int:
    """Return how many of the ascending `k_values` are faster without screening.

    The exact vote serves all of them in one pass, whereas screening needs a pass for each.
    """
    if len(k_values) == 1:
        return 0
    small_count = int(np.searchsorted(k_values, MIN_SCREENED_K))
    is_affordable = k_values[small_count:].sum() <= MAX_SCREENING_PASSES * k_values[-1]
    return small_count if is_affordable else len(k_values)


def _explain_votes(
    params: ModelParams,
    store: VoteStore,
    neighborhood: Neighborhood,
    items: np.ndarray,
    max_count: int,
) -> ItemExplanation:
    """Return the `max_count` neighbors with the largest weighted votes for each of `items`."""
    train, neighbors = store.task.train, neighborhood.neighbors
    voters = SparseRows.from_padded(neighbors.rows, neighborhood.compute_weights().values)
    votes = store.get_sparse_votes(params)
    positions, _, fractions = find_top_voters(votes, voters, items, len(train.columns), max_count)
    rows = neighbors.rows.ravel()[positions]
    columns = np.broadcast_to(items[..., None], rows.shape)
    counts = train.values[rows.ravel(), columns.ravel()].reshape(rows.shape)
    distances = neighbors.distances.ravel()[positions]
    return ItemExplanation("user", train.ids[rows], counts, distances, fractions)


def _get_vote_transform(params: ModelParams) -> str:
    """Return the name of the transform that maps a neighbor's counts to its votes."""
    return VOTES[params.vote] or params.transform


def _build_dense_votes(counts: np.ndarray, transform: str) -> DenseVotes:
    row_count, item_count = counts.shape
    block_size = max(1, CELLS_PER_BLOCK // item_count)
    matrices = []
    for start in range(0, row_count, block_size):
        block = get_count_transform(transform)(counts[start : start + block_size])
        rows, items = np.divmod(np.flatnonzero(block != 0), item_count)
        matrices.append(VoteMatrix.from_cells(block.shape, rows, items, block[rows, items]))
    return DenseVotes(VoteMatrix.concatenate(matrices), item_count)
