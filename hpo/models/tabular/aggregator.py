"""The base class of the aggregators for tables.

To add one, subclass `TabularAggregator` in a new module and list it in
`parameters.TABULAR_AGGREGATORS`.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.models.calibration.labels import LabelCalibration
from hpo.models.knn.aggregator import Aggregator, Neighborhood
from hpo.models.knn.kernel import WeightingKernel
from hpo.models.knn.search import NeighborSearch
from hpo.models.tabular.feature_map import FeatureMap
from hpo.models.tabular.fold_state import FoldState
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.scoring.base import PredictionType


class TabularAggregator(Aggregator):
    """An aggregator with access to one fold's `state`, its trend and its coordinates.

    `find_calibration_neighbors` maps k to the neighbors of the state's calibration rows. An
    evaluator passes one that uses its cache.
    """

    def __init__(
        self,
        params: ModelParams,
        state: FoldState,
        kernel: WeightingKernel,
        find_calibration_neighbors: Callable[[int], Neighbors] | None = None,
    ) -> None:
        self.params = params
        self.state = state
        self.table = state.table
        self.kernel = kernel
        self._calibrations: dict[int, LabelCalibration] = {}  # by k
        self.find_calibration_neighbors = find_calibration_neighbors or partial(
            search_calibration_neighbors, params, state
        )

    @classmethod
    def uses_fold_state(cls, params: ModelParams, prediction_type: PredictionType) -> bool:
        """Return whether predictions depend on `state`, and not only on the neighbors' targets.

        If they do not, an evaluator aggregates the queries of all folds in one call.
        """
        return True

    @classmethod
    def make_learner(cls, space: Space) -> Callable[[FoldState], object] | None:
        """Return a function that calls `state.get_or_learn` for all that `space` needs, or None.

        It runs once for each fold when a study is created, and all workers share the result.
        """
        return None

    @classmethod
    def has_variance(cls, params: ModelParams) -> bool:
        """Return whether `aggregate` supports `PredictionType.VARIANCE`."""
        return False

    @property
    def trend_weight(self) -> float:
        """The factor of the trend."""
        return self.params.trend

    @cached_property
    def feature_map(self) -> FeatureMap:
        """The fold's feature map. Its `transform` gives the coordinates of queries."""
        return FeatureMap.fit(self.params, self.state, all_rows=True)

    @cached_property
    def train_coordinates(self) -> np.ndarray:
        """The (table rows, columns) coordinates, which `Neighbors.rows` indexes."""
        return self.feature_map.scale(self.feature_map.train_columns)

    @cached_property
    def train_trend(self) -> np.ndarray | None:
        """The (table rows, outputs) trend times `trend_weight`, or None if that is 0."""
        return self.trend_weight * self.state.table_trend if self.trend_weight else None

    def predict_query_trend(self, neighborhood: Neighborhood) -> np.ndarray | None:
        """Return the (queries, outputs) counterpart of `train_trend`."""
        if not self.trend_weight:
            return None
        if neighborhood.query_rows is not None:
            return self.trend_weight * self.state.table_trend[neighborhood.query_rows]
        return self.trend_weight * self.state.predict_query_trend(neighborhood.queries.values)

    def get_label_calibration(self, k: int) -> LabelCalibration:
        """Return the calibration of the scores from `k` neighbors, which is fitted on first use."""
        if k not in self._calibrations:
            trend = None
            if self.trend_weight:
                trend = self.trend_weight * self.state.get_calibration_trend()
            scores = self.predict_calibration_scores(self.find_calibration_neighbors(k), trend)
            self._calibrations[k] = self._fit_label_calibration(scores)
        return self._calibrations[k]

    def predict_calibration_scores(
        self, neighbors: Neighbors, trend: np.ndarray | None
    ) -> np.ndarray:
        """Return a classifier's (calibration rows, labels) scores, from those rows' `trend`."""
        raise NotImplementedError(f"{type(self).__name__} has no label scores.")

    def _fit_label_calibration(self, scores: np.ndarray) -> LabelCalibration:
        """Fit a calibration to the (calibration rows, labels) leave-one-out `scores`."""
        state = self.state
        y_true = self.table.target[state.rows[state.calibration_positions]]
        # The sample is balanced by label, and these weights restore the labels' frequencies.
        sample_weights = state.label_frequencies[y_true] / np.bincount(y_true)[y_true]
        return LabelCalibration.fit(scores, y_true, sample_weights, state.label_frequencies)


def search_calibration_neighbors(
    params: ModelParams, state: FoldState, k: int, threads: int = 1
) -> Neighbors:
    """Return each calibration row's `k` nearest of `state.rows` in other groups, nearest first."""
    groups = state.table.groups[state.rows]
    positions = state.calibration_positions
    feature_map = FeatureMap.fit(params, state)
    search = NeighborSearch(feature_map.build_index(groups), state.rows)
    queries = Queries(feature_map.train_columns[positions], groups[positions])
    return search.find_neighbors(queries, min(k, len(groups)), params.soft_zero, threads, rank=True)
