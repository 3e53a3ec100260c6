"""Calibrate a recommender on validation queries, and predict its items' probabilities."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.dataset import PAD_INDEX, Arrays, Context, DataKind, Dataset
from hpo.models.base import ItemExplanation, Model, Predictions
from hpo.models.cache import CacheKey
from hpo.models.calibration.ranking import (
    MIN_RANKING_DEPTH,
    RankingCalibration,
    RankingFeatures,
    select_training_ranks,
)
from hpo.models.catalog import ModelCatalog
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.neighbors.voting.ranking import Ranking
from hpo.scoring.base import PredictionType
from hpo.splitting.holdout import count_row_items, mask_context
from hpo.tasks.recommendation import RecommendationTask

# Part of the cache key. Increment it whenever the fitted arrays would differ.
CALIBRATION_VERSION = 2
CALIBRATION_DEPTH = 100  # ranks that a calibration is fitted on
TARGET_QUERY_COUNT = 20_000
MAX_QUERIES_PER_ROUND = 5000
MAX_ROUNDS = 10
MAX_PAIRS = 4e8  # queries × training rows, over all rounds; one round always runs
CELLS_PER_BLOCK = 1 << 21
ODDS_EPSILON = 1e-4  # keeps the odds of a probability of 1 finite


def calibrate_model(
    catalog: ModelCatalog,
    params: ModelParams,
    audit_mask: np.ndarray | None = None,
    threads: int = 1,
) -> Arrays:
    """Fit the calibration of one model, on queries from the rows outside `audit_mask`.

    The hidden items are sampled anew, because the search selected the model for its score on
    the search's own. Return no arrays if no row can serve as a query.
    """
    task = catalog.task
    assert isinstance(task, RecommendationTask)
    is_eligible = task.splitter.find_eligible_rows()
    eligible_rows = np.flatnonzero(is_eligible if audit_mask is None else is_eligible & ~audit_mask)
    if not len(eligible_rows):
        return {}
    round_size = min(len(eligible_rows), MAX_QUERIES_PER_ROUND)
    round_count = _count_rounds(task.train, round_size)
    rng = np.random.default_rng([task.validation.seed, 2])
    samples = []
    for rows in np.resize(rng.permutation(eligible_rows), (round_count, round_size)):
        split = task.splitter.make_query_split(np.sort(rows), rng)
        evaluator = catalog.get_factory(params).make_evaluator(split, threads=threads)
        if context := evaluator.queries.context:
            evaluator.queries = evaluator.queries._replace(context=mask_context(context, rng))
        ranking = evaluator.rank_items(params, CALIBRATION_DEPTH)
        samples.append((evaluator.queries, ranking, split.hidden))
    return fit_item_calibration(task, samples)


def make_calibration_key(catalog: ModelCatalog, params: ModelParams) -> CacheKey:
    """Return the key of the result of `calibrate_model` in a study's cache."""
    return {
        "holds": "calibration",
        "form": CALIBRATION_VERSION,
        "model": params.to_dict(),
        "hiding": catalog.task.validation.model_dump(mode="json"),
    }


def fit_item_calibration(
    task: RecommendationTask,
    samples: list[tuple[Queries, Ranking, np.ndarray]],
    *,
    scores_are_probabilities: bool = False,
) -> Arrays:
    """Fit a calibration to `samples` of queries, their out-of-fold rankings and hidden items.

    With `scores_are_probabilities`, the scores are estimates between 0 and 1 already.
    """
    extractor = _FeatureExtractor(task, scores_are_probabilities)
    features, hidden_masks, valid_masks = [], [], []
    for queries, ranking, hidden in samples:
        padded = _pad_ranking(ranking)
        ranks = select_training_ranks(padded.items.shape[1])
        items = padded.items[:, ranks]
        features.append(
            extractor.extract_features(queries, Ranking(items, padded.scores[:, ranks]))
        )
        valid_masks.append(items != PAD_INDEX)
        hidden_masks.append(np.any([items == column[:, None] for column in hidden.T], axis=0))
    if not any(mask.any() for mask in valid_masks):
        return {}
    calibration = RankingCalibration.fit(
        RankingFeatures._make(map(np.concatenate, zip(*features, strict=True))),
        ranks,
        np.concatenate(hidden_masks),
        np.concatenate(valid_masks),
    )
    return calibration.to_arrays() | {"chances": np.array(scores_are_probabilities)}


def add_calibration(model: Model, load_calibration: Callable[[], Arrays]) -> Model:
    """Wrap a recommender in `CalibratedModel`. A model of a table has its own probabilities."""
    if isinstance(model.task, RecommendationTask):
        return CalibratedModel(model, load_calibration)
    return model


class CalibratedModel(Model):
    """Wraps a recommender, and adds each item's probability of being missing from a query.

    `load_calibration` is called on first use. If it returns no arrays, the scores serve as the
    probabilities.
    """

    task: RecommendationTask

    def __init__(self, model: Model, load_calibration: Callable[[], Arrays]) -> None:
        assert isinstance(model.task, RecommendationTask)
        self.model = model
        self.task = model.task
        self.fallback_description = model.fallback_description
        self._load_calibration = load_calibration

    @cached_property
    def calibration(self) -> Arrays:  # type: ignore[override]
        return self._load_calibration()

    def predict_queries(
        self, queries: Queries, prediction_type: PredictionType, threads: int = 1
    ) -> Predictions:
        """The probabilities are (queries, items), with 0 for the items that a query has."""
        if prediction_type is not PredictionType.PROBABILITIES:
            return self.model.predict_queries(queries, prediction_type, threads)
        query_count, item_count = len(queries.groups), len(self.task.train.columns)
        matrix = np.zeros((query_count, item_count + 1), np.float32)  # PAD_INDEX is the last column
        block_size = max(CELLS_PER_BLOCK // item_count, 1)
        for start in range(0, query_count, block_size):
            block = slice(start, start + block_size)
            ranking, probabilities = self.rank_with_probabilities(
                queries.take(block), item_count, threads=threads
            )
            np.put_along_axis(matrix[block], ranking.items, probabilities, axis=1)
        return Predictions(matrix[:, :-1])

    def check_rows(self, dataset: Dataset) -> None:
        self.model.check_rows(dataset)

    def rank_items(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> Ranking:
        return self.model.rank_items(queries, top, allowed, threads)

    def explain_items(
        self, queries: Queries, items: np.ndarray, max_count: int, threads: int = 1
    ) -> ItemExplanation | None:
        return self.model.explain_items(queries, items, max_count, threads)

    def find_neighbors(
        self, queries: Queries, threads: int = 1, *, rank: bool = False
    ) -> Neighbors | None:
        return self.model.find_neighbors(queries, threads, rank=rank)

    def rank_with_probabilities(
        self, queries: Queries, top: int, allowed: np.ndarray | None = None, threads: int = 1
    ) -> tuple[Ranking, np.ndarray]:
        """An item's probability depends on neither `top` nor `allowed`."""
        depth = max(top, MIN_RANKING_DEPTH if allowed is None else CALIBRATION_DEPTH)
        unfiltered = self.model.rank_items(queries, depth, None, threads)
        unfiltered_probabilities = self.predict_ranking_probabilities(queries, unfiltered)
        if allowed is None:
            ranking = Ranking(unfiltered.items[:, :top], unfiltered.scores[:, :top])
            return ranking, unfiltered_probabilities[:, :top]
        ranking = self.model.rank_items(queries, top, allowed, threads)
        # Beyond the calibrated depth, the probability is proportional to the score.
        last_scores = np.where(unfiltered.scores[:, -1:] > 0, unfiltered.scores[:, -1:], 1)
        score_ratios = np.minimum(ranking.scores / last_scores, 1)
        probabilities = unfiltered_probabilities[:, -1:] * score_ratios
        for position in range(ranking.items.shape[1]):
            rows, ranks = np.nonzero(unfiltered.items == ranking.items[:, position, None])
            probabilities[rows, position] = unfiltered_probabilities[rows, ranks]
        return ranking, probabilities

    def predict_ranking_probabilities(self, queries: Queries, ranking: Ranking) -> np.ndarray:
        """`ranking` must be unfiltered, and `MIN_RANKING_DEPTH` deep if there are so many items."""
        if not self.calibration:
            return super().predict_ranking_probabilities(queries, ranking)
        features = self._extractor.extract_features(queries, ranking)
        calibration = RankingCalibration.from_arrays(self.calibration)
        probabilities = calibration.predict_probabilities(features)
        return probabilities[:, : ranking.items.shape[1]] * (ranking.items != PAD_INDEX)

    @cached_property
    def _extractor(self) -> _FeatureExtractor:
        return _FeatureExtractor(self.task, bool(self.calibration["chances"]))


class _FeatureExtractor:
    """Computes the `RankingFeatures` of queries and their rankings."""

    def __init__(self, task: RecommendationTask, scores_are_probabilities: bool) -> None:
        total_counts = task.train.values.sum(axis=0, dtype=np.float64)
        mean_counts = total_counts / np.maximum(task.frequency, 1)
        self._item_features = np.log1p([task.frequency, mean_counts]).T
        self._scores_are_probabilities = scores_are_probabilities

    def extract_features(self, queries: Queries, ranking: Ranking) -> RankingFeatures:
        items, scores = _pad_ranking(ranking)
        if self._scores_are_probabilities:
            scores = scores / (1 + ODDS_EPSILON - scores)
        known_context = (queries.context or Context.make_missing(len(items))).get_known_mask()
        query_features = np.column_stack([np.log1p(count_row_items(queries.values)), known_context])
        return RankingFeatures(scores, self._item_features[items], query_features)


def _count_rounds(train: Dataset, round_size: int) -> int:
    """Return how many samples of `round_size` queries to draw. Interactions afford only one."""
    if train.kind is DataKind.INTERACTIONS:
        return 1
    affordable_rounds = MAX_PAIRS / (round_size * len(train))
    return int(np.clip(min(TARGET_QUERY_COUNT / round_size, affordable_rounds), 1, MAX_ROUNDS))


def _pad_ranking(ranking: Ranking) -> Ranking:
    """Pad `ranking` to `MIN_RANKING_DEPTH` ranks, and convert its scores to float64."""
    padding = (0, 0), (0, max(MIN_RANKING_DEPTH - ranking.items.shape[1], 0))
    items = np.pad(ranking.items, padding, constant_values=PAD_INDEX)
    return Ranking(items, np.pad(ranking.scores, padding).astype(np.float64))
