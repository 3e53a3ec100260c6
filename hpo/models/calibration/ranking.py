"""Map the scores of a ranking to each item's probability of being hidden.

A score alone is not enough: the top score is high even if a query lacks nothing. So a logistic
regression also gets the item's rank and popularity, the query's length and its leading scores. A
running minimum then keeps the probabilities in the order of the ranking, and a final increasing
curve restores the calibration that the minimum distorts.
"""

from typing import NamedTuple, Self

import numpy as np

from hpo.data.dataset import Arrays
from hpo.models.calibration.logistic import LogisticRegression, apply_sigmoid

MIN_RANKING_DEPTH = 6  # the scores of the leading ranks are features of the whole query
DEEP_RANK_COUNT = 5  # ranks sampled beyond those, where few items are hidden
SCORE_KNOT_QUANTILES = (0.3, 0.55, 0.75, 0.9, 0.97)  # the knots of the log score's spline
CURVE_KNOTS = (-5.0, -3.0, -1.5, -0.5, 0.5, 1.5, 3.0)  # of the final curve, in log odds
# This fraction of the median top score is added to every score, so that 0 has a logarithm.
SCORE_OFFSET_FRACTION = 0.001
CELLS_PER_BLOCK = 1 << 12


class RankingFeatures(NamedTuple):
    """The inputs of a calibration, for rankings of at least `MIN_RANKING_DEPTH` ranks."""

    scores: np.ndarray  # (queries, ranks), descending; 0 for padding
    item_features: np.ndarray  # (queries, ranks, features)
    query_features: np.ndarray  # (queries, features)

    def take(self, selection: slice | np.ndarray) -> RankingFeatures:
        return RankingFeatures(*(array[selection] for array in self))


class RankingCalibration(NamedTuple):
    score_offset: np.ndarray  # ()
    knots: np.ndarray  # of the log scores
    regression: LogisticRegression
    curve: np.ndarray  # (2, points): log odds before and after the final curve, both ascending

    @classmethod
    def fit(
        cls,
        features: RankingFeatures,
        ranks: np.ndarray,
        is_hidden: np.ndarray,
        is_valid: np.ndarray,
    ) -> Self:
        """Fit to the (queries, ranks) mask `is_hidden`. `is_valid` is false for padding.

        The arrays have only the `ranks` from `select_training_ranks`.
        """
        query_count, y_true = len(is_hidden), is_hidden[is_valid]

        top_scores = features.scores[:, 0]
        score_offset = np.array(1.0)
        if top_scores.any():
            score_offset = np.array(SCORE_OFFSET_FRACTION * np.median(top_scores[top_scores > 0]))
        log_scores = np.log(features.scores[is_valid] + score_offset)
        knots = np.quantile(log_scores, SCORE_KNOT_QUANTILES)
        input_blocks = (
            _build_inputs(features.take(block), score_offset, knots, ranks)[is_valid[block]]
            for block in _split_queries(query_count, len(ranks))
        )
        log_odds = np.full(is_valid.shape, np.inf)
        regression, log_odds[is_valid] = LogisticRegression.fit_predict(input_blocks, y_true)

        log_odds = np.minimum.accumulate(log_odds, axis=1)[is_valid]
        curve = _fit_curve(log_odds, y_true, query_count)
        return cls(score_offset, knots, regression, curve)

    def predict_probabilities(self, features: RankingFeatures) -> np.ndarray:
        """Return (queries, ranks) probabilities, which never increase along a ranking."""
        query_count, depth = features.scores.shape
        log_odds = np.empty((query_count, depth))
        ranks = np.arange(depth)
        for block in _split_queries(query_count, depth):
            inputs = _build_inputs(features.take(block), self.score_offset, self.knots, ranks)
            log_odds[block] = self.regression.predict_log_odds(inputs)
        return apply_sigmoid(np.interp(np.minimum.accumulate(log_odds, axis=1), *self.curve))

    def to_arrays(self) -> Arrays:
        arrays = {"floor": self.score_offset, "knots": self.knots, "curve": self.curve}
        return arrays | self.regression._asdict()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        regression = LogisticRegression(*(arrays[name] for name in LogisticRegression._fields))
        return cls(arrays["floor"], arrays["knots"], regression, arrays["curve"])


def select_training_ranks(depth: int) -> np.ndarray:
    """Return the leading ranks, and a few deeper ones below `depth`."""
    deep_ranks = np.geomspace(MIN_RANKING_DEPTH, depth, DEEP_RANK_COUNT).astype(int) - 1
    return np.union1d(np.arange(MIN_RANKING_DEPTH), deep_ranks)


def _split_queries(query_count: int, rank_count: int) -> list[slice]:
    """Return blocks of queries whose regression inputs fit in the CPU cache."""
    block_size = max(1, CELLS_PER_BLOCK // rank_count)
    return [slice(start, start + block_size) for start in range(0, query_count, block_size)]


def _fit_curve(log_odds: np.ndarray, y_true: np.ndarray, query_count: int) -> np.ndarray:
    """Return the (2, points) increasing piecewise-linear curve that recalibrates `log_odds`."""
    knots = np.clip(CURVE_KNOTS, log_odds.min(), log_odds.max())
    points = np.sort([log_odds.min(), *knots, log_odds.max()])
    regression, _ = LogisticRegression.fit_predict([_build_spline_basis(log_odds, knots)], y_true)
    heights = np.maximum.accumulate(regression.predict_log_odds(_build_spline_basis(points, knots)))
    # A sample of n queries cannot support odds above n + 1.
    return np.array([points, np.minimum(heights, np.log1p(query_count))])


def _build_inputs(
    features: RankingFeatures, score_offset: np.ndarray, knots: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Return the (queries, ranks, inputs) regression inputs. `ranks` are those of `features`.

    They are a spline of the log score, the other features, and those features' interactions with
    the log score.
    """
    leading_scores = np.log(features.scores[:, [0, 1, 2, MIN_RANKING_DEPTH - 1]] + score_offset)
    query_features = np.column_stack([features.query_features, leading_scores])
    rank_features = np.column_stack([np.log1p(ranks), ranks[:, None] == np.arange(3)])
    log_scores = np.log(features.scores + score_offset)
    blocks = (query_features[:, None], rank_features, features.item_features)
    covariates = np.concatenate(
        [np.broadcast_to(block, (*log_scores.shape, block.shape[-1])) for block in blocks], axis=-1
    )
    interactions = covariates * (log_scores - knots[2])[..., None]
    spline = _build_spline_basis(log_scores, knots)
    return np.concatenate([spline, covariates, interactions], axis=-1)


def _build_spline_basis(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the (..., knots + 1) basis of piecewise-linear functions of `values`."""
    return np.maximum(values[..., None], np.append(-np.inf, knots))
