"""The fitted hybrid recommender."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import PAD_INDEX, Dataset
from hpo.models.base import ItemExplanation, Model, Predictions
from hpo.models.hybrid.low_rank import LowRankProjection
from hpo.models.hybrid.recency import sum_decayed_counts
from hpo.models.hybrid.summation import sum_terms
from hpo.models.hybrid.terms import HistoryTerm, NeighborTerm, Term, make_identity
from hpo.models.interactions import to_csr, to_sparse_rows
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.sparse_rows import SparseRows
from hpo.neighbors.voting.ranking import Ranking
from hpo.neighbors.voting.sparse import CandidateItems, rank_items_by_votes
from hpo.scoring.base import PredictionType
from hpo.tasks.recommendation import RecommendationTask

SHORTLIST_SIZE = 100  # the highest-scoring items of a query, to which the low-rank term is added
_MAX_QUERIES_PER_CHUNK = 512
_MAX_SCORES_PER_CHUNK = 1 << 24


class HybridModel(Model):
    """Sums `neighbor_terms`, the user's own history and `projection`, as `params` weight them.

    Explanations and neighbors are those of the first term.
    """

    task: RecommendationTask

    def __init__(
        self,
        task: RecommendationTask,
        params: ModelParams,
        neighbor_terms: Sequence[NeighborTerm],
        projection: LowRankProjection | None,
    ) -> None:
        self.task = task
        self.params = params
        self._item_count = item_count = len(task.frequency)
        self._first_model = neighbor_terms[0].model
        self._terms: list[Term] = list(neighbor_terms)
        if params.repeat_weight:
            self._terms.append(HistoryTerm(params.transform, item_count, params.repeat_weight))
        self._has_repeats = bool(task.validation.repeats or params.repeat_weight)
        self._projection = projection
        self._all_items = self._get_candidates(None)

    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        if prediction_type is not PredictionType.SCORES:
            return Predictions(self.rank_items(queries, self.task.top, None, threads).items)

        def score_chunk(chunk: Queries) -> np.ndarray:
            return self._score_items(chunk, self._item_count).to_csr(self._item_count).toarray()

        scores = np.concatenate(self._map_chunks(score_chunk, queries, threads), dtype=np.float64)
        return Predictions(scores)

    def check_rows(self, dataset: Dataset) -> None:
        self._first_model.check_rows(dataset)

    def rank_items(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> Ranking:
        candidates = self._all_items if allowed is None else self._get_candidates(allowed)
        depth = top if allowed is None else self._item_count

        def rank_chunk(chunk: Queries) -> Ranking:
            return self._rank_scores(self._score_items(chunk, depth), chunk, candidates, top)

        return Ranking.concatenate(self._map_chunks(rank_chunk, queries, threads))

    def explain_items(
        self, queries: Queries, items: np.ndarray, max_count: int, threads: int = 1
    ) -> ItemExplanation | None:
        queries = self._weight_queries(queries)
        return self._first_model.explain_items(queries, items, max_count, threads)

    def find_neighbors(
        self, queries: Queries, threads: int = 1, *, rank: bool = False
    ) -> Neighbors | None:
        return self._first_model.find_neighbors(self._weight_queries(queries), threads, rank=rank)

    def prepare(self, queries: Queries, threads: int) -> Queries:
        """Build what the terms need for `queries`, and return them weighted by recency."""
        queries = self._weight_queries(queries)
        for term in self._terms:
            term.prepare(queries, threads)
        return queries

    def _weight_queries(self, queries: Queries) -> Queries:
        if queries.events is None:
            return queries._replace(values=to_csr(queries.values))
        half_life, position_decay = self.params.half_life, self.params.position_decay
        counts = sum_decayed_counts(queries.events, self._item_count, half_life, position_decay)
        return queries._replace(values=counts, events=None)

    def _map_chunks[T](
        self, function: Callable[[Queries], T], queries: Queries, threads: int
    ) -> list[T]:
        chunk_size = min(_MAX_QUERIES_PER_CHUNK, _MAX_SCORES_PER_CHUNK // self._item_count + 1)
        chunks = list(self.prepare(queries, threads).iter_chunks(chunk_size))
        if threads == 1 or len(chunks) == 1:
            return [function(chunk) for chunk in chunks]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, chunks))

    def _score_items(self, queries: Queries, depth: int) -> SparseRows:
        """Return (queries, items) scores, with at least the `depth` highest of each query."""
        terms = [term.get_votes(queries) for term in self._terms]
        if self._projection is None:
            return sum_terms(terms, self._get_excluded_items(queries), depth)
        scores = sum_terms(terms, self._get_excluded_items(queries), max(depth, SHORTLIST_SIZE))
        shortlist = self._rank_scores(scores, queries, self._all_items, SHORTLIST_SIZE)
        gains = self._compute_low_rank_gains(self._projection, queries, shortlist)
        shortlist_items = np.maximum(shortlist.items, 0)  # padding has neither a score nor a gain
        if depth <= SHORTLIST_SIZE:
            return SparseRows.from_padded(shortlist_items, shortlist.scores + gains)
        gain_matrix = SparseRows.from_padded(shortlist_items, gains).to_csr(self._item_count)
        totals = scores.to_csr(self._item_count) + gain_matrix
        return SparseRows.from_arrays(totals.indptr, totals.indices, totals.data)

    def _compute_low_rank_gains(
        self, projection: LowRankProjection, queries: Queries, shortlist: Ranking
    ) -> np.ndarray:
        """Return the shortlist's low-rank scores, scaled to `low_rank_weight` times its sum."""
        rows = to_sparse_rows(self.params.transform, queries.values).to_csr(self._item_count)
        gains = np.maximum(projection.score_items(rows, shortlist.items), 0)
        gains *= shortlist.items != PAD_INDEX
        gain_sums = gains.sum(axis=1, keepdims=True)
        target_sums = self.params.low_rank_weight * shortlist.scores.sum(axis=1, keepdims=True)
        return gains * (target_sums / np.where(gain_sums > 0, gain_sums, 1))

    def _rank_scores(
        self, scores: SparseRows, queries: Queries, candidates: CandidateItems, top: int
    ) -> Ranking:
        voters = make_identity(scores.row_count)
        excluded = self._get_excluded_items(queries)
        return rank_items_by_votes(scores, voters, excluded, candidates, top)

    def _get_excluded_items(self, queries: Queries) -> SparseRows:
        if self._has_repeats:
            no_cells = np.empty(0)
            return SparseRows.from_arrays(np.zeros(len(queries.groups) + 1), no_cells, no_cells)
        return to_sparse_rows("binary", queries.values)

    def _get_candidates(self, allowed: np.ndarray | None) -> CandidateItems:
        factors = np.ones(self._item_count)
        return CandidateItems.from_precedence(self.task.precedence, factors, allowed)
