"""Conformal prediction intervals for any regression model, from its out-of-fold errors.

Each error is divided by its query's *difficulty*, which grows with the standard deviation of the
nearest rows' targets and with their mean distance. A new query's half-width is a quantile of these
nonconformity scores, times its own difficulty. The difficulty is not fitted to the errors, so no
second split is needed. For kriging it is the kriging standard deviation instead, and for a model
without neighbors it is constant.

Both difficulty features are relative to their means under the same model: the final model has more
rows than a fold's and its own feature weights, so its distances are on a different scale.
"""

import math
from typing import NamedTuple, Self, cast

import numpy as np
from joblib import cpu_count

from hpo.config.parameters import ModelParams
from hpo.data.dataset import Arrays, Dataset
from hpo.errors import HpoError
from hpo.models.catalog import ModelCatalog
from hpo.neighbors.results import Neighbors
from hpo.scoring.base import PredictionType
from hpo.splitting.extrapolation import ExtrapolationSplitter
from hpo.splitting.split import Fold, Split
from hpo.tasks.base import Task
from hpo.tasks.tabular import RegressionTask

NEIGHBOR_COUNT = 20
MAX_SAMPLED_QUERIES = 5000  # for the feature means under the final model
# The fractions of an average query's difficulty that are due to target deviation and to distance.
FEATURE_WEIGHTS = np.array([0.6, 0.25])
# For dependent rows, intervals at this level reach it in this fraction of the periods or regions.
REFERENCE_LEVEL = 0.9
COVERED_BLOCK_FRACTION = 0.8


class ConformalScores(NamedTuple):
    feature_means: np.ndarray  # (2,) mean difficulty features under the final model
    nonconformity: np.ndarray  # (queries,) validation errors divided by difficulty, ascending

    @classmethod
    def fit(
        cls, catalog: ModelCatalog, params: ModelParams, split: Split, predictions: np.ndarray
    ) -> Self:
        """Fit on the (queries,) out-of-fold `predictions` of `split`.

        `params` define the distance by which the nearest rows are found.
        """
        task = catalog.task
        errors = np.abs(predictions - task.get_targets(split))
        factory = catalog.get_factory(params)
        if factory.has_variance(params):
            evaluator = factory.make_evaluator(split, threads=cpu_count())
            variances = evaluator.predict_uncached(params, PredictionType.VARIANCE).values
            return cls(
                np.ones(len(FEATURE_WEIGHTS)),
                _sort_scores(errors / np.sqrt(variances), task, split),
            )
        lookup_params = factory.make_lookup_params(params, NEIGHBOR_COUNT)
        if lookup_params is None:
            return cls(np.ones(len(FEATURE_WEIGHTS)), _sort_scores(errors, task, split))

        evaluator = factory.make_evaluator(split, threads=cpu_count())
        fold_features = compute_difficulty_features(task, evaluator.find_neighbors(lookup_params))
        fold_means = _compute_feature_means(fold_features)
        difficulty = _compute_difficulty(fold_features, fold_means)
        if not task.splitter.is_exchangeable:
            # Under the final model a query has its adjacent rows as neighbors, unlike a new row.
            return cls(fold_means, _sort_scores(errors / difficulty, task, split))

        stride = len(errors) // MAX_SAMPLED_QUERIES + 1
        sample = evaluator.queries.take(slice(None, None, stride))
        final_neighbors = factory.fit(lookup_params, Fold()).find_neighbors(sample, cpu_count())
        final_features = compute_difficulty_features(task, final_neighbors)
        return cls(
            _compute_feature_means(final_features), _sort_scores(errors / difficulty, task, split)
        )

    def get_quantile(self, level: float) -> float:
        """Return the score that a new query does not exceed, with probability at least `level`."""
        if not 0 < level < 1:
            raise HpoError(
                f"The interval cannot be {level:g}. Give a level between 0 and 1, such as 0.9."
            )
        query_count = len(self.nonconformity)
        rank = math.ceil(round((query_count + 1) * level, 9))
        if rank > query_count:
            max_level = math.floor(1e4 * query_count / (query_count + 1)) / 1e4
            raise HpoError(
                f"An interval of {level:g} needs more than the model's {query_count:,} validation "
                f"queries. Give at most {max_level}."
            )
        return float(self.nonconformity[rank - 1])

    def to_arrays(self) -> Arrays:
        return {"usual": self.feature_means, "ratios": self.nonconformity}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["usual"], arrays["ratios"])


class ConformalRegressor:
    """Adds intervals to the predictions of the model or ensemble that `scores` were fitted for."""

    def __init__(self, scores: ConformalScores, catalog: ModelCatalog, params: ModelParams) -> None:
        self.scores = scores
        self._task = catalog.task
        factory = catalog.get_factory(params)
        self._has_variance = factory.has_variance(params)
        lookup_params: ModelParams | None = params
        if not self._has_variance:
            lookup_params = factory.make_lookup_params(params, NEIGHBOR_COUNT)
        self._lookup_model = None if lookup_params is None else factory.fit(lookup_params)

    def predict_interval(
        self, predictions: np.ndarray, dataset: Dataset, level: float
    ) -> np.ndarray:
        """Return (rows, 2) lower and upper bounds around the (rows,) `predictions` of `dataset`."""
        half_widths = self.scores.get_quantile(level) * self._predict_difficulty(dataset)
        bounds = np.column_stack([predictions - half_widths, predictions + half_widths])
        return self._task.clip_predictions(bounds)

    def _predict_difficulty(self, dataset: Dataset) -> np.ndarray:
        if self._lookup_model is None:
            return np.ones(len(dataset))
        queries = self._task.make_queries(dataset)
        if self._has_variance:
            variances = self._lookup_model.predict_queries(
                queries, PredictionType.VARIANCE, cpu_count()
            )
            return np.sqrt(variances.values)
        neighbors = self._lookup_model.find_neighbors(queries, cpu_count())
        features = compute_difficulty_features(self._task, neighbors)
        return _compute_difficulty(features, self.scores.feature_means)


def _sort_scores(scores: np.ndarray, task: Task, split: Split) -> np.ndarray:
    """Sort the (queries,) nonconformity `scores`. Those of dependent rows are also widened.

    New rows of one period or region share their errors, so pooled scores would cover them on
    average and often not as a batch. They are scaled to what one of the harder blocks needs.
    """
    splitter = task.splitter
    pooled_quantile = np.quantile(scores, REFERENCE_LEVEL)
    if not (isinstance(splitter, ExtrapolationSplitter) and pooled_quantile > 0):
        return np.sort(scores)
    blocks = splitter.get_batch_blocks(split)
    quantiles = [np.quantile(scores[blocks == block], REFERENCE_LEVEL) for block in set(blocks)]
    hard_quantile = np.quantile(quantiles, COVERED_BLOCK_FRACTION, method="higher")
    return np.sort(scores) * max(1, hard_quantile / pooled_quantile)


def compute_difficulty_features(task: Task, neighbors: Neighbors | None) -> np.ndarray:
    """Return (queries, 2): the deviation of the neighbors' targets, and their mean distance."""
    assert neighbors is not None, "make_lookup_params must describe a model with find_neighbors"
    is_valid = np.isfinite(neighbors.distances)
    targets = cast(RegressionTask, task).target[neighbors.rows]
    deviations = targets.std(axis=1, where=is_valid)
    return np.column_stack([deviations, neighbors.distances.mean(axis=1, where=is_valid)])


def _compute_feature_means(features: np.ndarray) -> np.ndarray:
    """Return the mean of each column of `features`, or 1 for a column of zeros."""
    return np.where(features.any(axis=0), features.mean(axis=0), 1)


def _compute_difficulty(features: np.ndarray, feature_means: np.ndarray) -> np.ndarray:
    return 1 - FEATURE_WEIGHTS.sum() + (features / feature_means * FEATURE_WEIGHTS).sum(axis=1)
