"""The regressor and the classifier that weight their neighbors by a Gaussian process."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xxhash

from hpo.config.parameters import ModelParams
from hpo.config.space import Space
from hpo.data.dataset import Arrays
from hpo.models.base import Predictions
from hpo.models.knn.aggregator import Neighborhood
from hpo.models.tabular.aggregator import TabularAggregator
from hpo.models.tabular.feature_map import FeatureMap
from hpo.models.tabular.fold_state import FoldState
from hpo.models.tabular.gp.columns import TRAINED_DISTANCES, apply_anisotropy, get_trained_process
from hpo.models.tabular.gp.solver import Covariance, KrigingSolution, solve_kriging
from hpo.models.tabular.gp.training import TrainedProcess, TrainingSet, train_length_scale
from hpo.models.tabular.label_vote import select_balanced_labels
from hpo.neighbors.distances import METRICS
from hpo.neighbors.results import Neighbors
from hpo.neighbors.transforms import EARTH_RADIUS_KM
from hpo.scoring.base import PredictionType

# Limits on what each fold keeps between trials.
_MAX_SHARED_INPUT_CELLS = 500_000  # rows × inputs of a table whose coordinates are kept
_MAX_SHARED_WEIGHTS = 1_000_000  # queries × k
_DISTANCE_NAMES = ("gp_metric", "weighting", "transform", "metric")
_COVARIANCE_NAMES = ("length_scale", "nugget", "smoothness", "anisotropy", "angle")


class _Geometry(NamedTuple):
    feature_map: FeatureMap
    coordinates: np.ndarray  # (table rows, columns), in the units of the distance


class GaussianProcess(TabularAggregator):
    """Predicts  m(query) + (k* + 1)ᵀ (K + 1 + nugget·I)⁻¹ (y − m(neighbors)).

    The prior mean m is g·f + (1 − g)·(the mean target), for the trend f and its weight g.
    """

    @classmethod
    def make_learner(cls, space: Space) -> Callable[[FoldState], object] | None:
        choices = space["gp_metric"].values if "gp_metric" in space else ()
        names = [name for name in TRAINED_DISTANCES if name in choices]
        return (lambda state: [get_trained_process(n, state) for n in names]) if names else None

    def prepare(self, k: int, prediction_type: PredictionType) -> None:
        _ = self.train_trend, self.covariance, self._scaled_coordinates

    def count_outputs(self, k_values: np.ndarray, prediction_type: PredictionType) -> int:
        if len(k_values) == 1:
            return self.table.label_count
        return len(k_values) * max(self.table.label_count, int(k_values[-1]) // 16)

    def compute_neighbor_weights(self, neighborhood: Neighborhood) -> np.ndarray:
        k_values = np.array([neighborhood.neighbors.rows.shape[1]])
        return self._solve_queries(neighborhood, k_values).weights[0]

    def compute_correlations(self, distances: np.ndarray) -> np.ndarray:
        """Return the correlation function at `distances`, without the nugget and the anisotropy."""
        _, linear, quadratic, _ = self.covariance.to_arguments()
        scaled = distances / self.length_scale
        return (1 + scaled * (linear + quadratic * scaled)) * np.exp(-scaled)

    @property
    def trend_weight(self) -> float:
        if self.params.gp_metric in TRAINED_DISTANCES:
            return self._trained_process.trend_weight
        return self.params.trend

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance of the parameters, with the trained value for each that is "auto"."""
        nugget, smoothness = self.params.nugget, self.params.smoothness
        return Covariance(
            self._trained_process.nugget if nugget == "auto" else nugget,
            self._trained_process.smoothness if smoothness == "auto" else smoothness,
            self._is_manhattan,
        )

    @cached_property
    def length_scale(self) -> float:
        """The parameter `length_scale`, with its trained value if it is "auto"."""
        if self.params.length_scale != "auto":
            return self.params.length_scale
        if self.params.gp_metric in TRAINED_DISTANCES or not self._geometry.coordinates.size:
            return 1.0
        return 1 / self._trained_process.weights[0]

    def _solve_queries(self, neighborhood: Neighborhood, k_values: np.ndarray) -> KrigingSolution:
        def solve_block() -> KrigingSolution:
            feature_map = self._geometry.feature_map
            if neighborhood.query_rows is None:
                columns = feature_map.preprocess(neighborhood.queries.values)
                coordinates = self._scale_coordinates(_to_coordinates(feature_map, columns))
            else:
                coordinates = self._scaled_coordinates[neighborhood.query_rows]
            return self._solve_points(coordinates, neighborhood.neighbors, k_values)

        if neighborhood.query_rows is None or len(k_values) > 1:
            return solve_block()
        # Consecutive trials that differ only in `trend` or `balance` share their solutions.
        key = self._get_key(*_DISTANCE_NAMES, *_COVARIANCE_NAMES), int(k_values[0])
        solutions: dict[bytes, KrigingSolution] = self.state.get_recent("gp solutions", key, dict)
        block_key = neighborhood.query_rows.tobytes()
        solution = solutions.get(block_key) or solve_block()
        if sum(kept.weights.size for kept in solutions.values()) < _MAX_SHARED_WEIGHTS:
            solutions[block_key] = solution
        return solution

    def _solve_points(
        self, query_coordinates: np.ndarray, neighbors: Neighbors, k_values: np.ndarray
    ) -> KrigingSolution:
        return solve_kriging(
            self._scaled_coordinates, query_coordinates, neighbors, k_values, self.covariance
        )

    def _get_key(self, *names: str) -> Hashable:
        return tuple(getattr(self.params, name) for name in names)

    def _scale_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        if self.params.anisotropy not in (None, 1):
            coordinates = apply_anisotropy(coordinates, self.params.anisotropy, self.params.angle)
        return coordinates / self.length_scale

    @cached_property
    def _scaled_coordinates(self) -> np.ndarray:
        return self._scale_coordinates(self._geometry.coordinates)

    @cached_property
    def _geometry(self) -> _Geometry:
        def compute_geometry() -> _Geometry:
            feature_map = self.feature_map
            return _Geometry(feature_map, _to_coordinates(feature_map, feature_map.train_columns))

        if len(self.table.train) * len(self.table.inputs) > _MAX_SHARED_INPUT_CELLS:
            return compute_geometry()
        key = self._get_key(*_DISTANCE_NAMES)
        return self.state.get_recent("gp geometry", key, compute_geometry)

    @cached_property
    def _is_manhattan(self) -> bool:
        return METRICS[self._geometry.feature_map.metric_name].learned_as == "manhattan"

    @cached_property
    def _trained_process(self) -> TrainedProcess:
        """The trained metric or, under another distance, its trained length scale."""
        state = self.state
        if self.params.gp_metric in TRAINED_DISTANCES:
            return get_trained_process(self.params.gp_metric, state)

        def train_covariance() -> Arrays:
            coordinates, groups = (
                self._geometry.coordinates[state.rows],
                self.table.groups[state.rows],
            )
            data = TrainingSet(
                coordinates, state.compute_outputs(), None, groups, self._is_manhattan
            )
            return train_length_scale(data).to_arrays()

        digest = xxhash.xxh3_64_hexdigest(repr(self._get_key(*_DISTANCE_NAMES)).encode())
        return TrainedProcess.from_arrays(state.get_or_learn(f"gp/{digest}", train_covariance))


class GaussianProcessRegression(GaussianProcess):
    @classmethod
    def has_variance(cls, params: ModelParams) -> bool:
        return params.gp_metric == "spatial"

    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        solution = self._solve_queries(neighborhood, k_values)
        if prediction_type is PredictionType.VARIANCE:
            return Predictions(solution.variances)
        rows = neighborhood.neighbors.rows
        prior_mean = (1 - self.trend_weight) * self.state.target_mean
        residuals = self.table.target[rows] - prior_mean
        query_trend = self.predict_query_trend(neighborhood)
        if query_trend is not None and self.train_trend is not None:
            residuals -= self.train_trend[rows, 0]
            prior_mean = prior_mean + query_trend[:, 0]
        values = prior_mean + (solution.weights * residuals).sum(axis=-1)
        return Predictions(self.table.to_target_units(values))


class GaussianProcessClassification(GaussianProcess):
    """A label's score is the prediction of its indicator. All labels share one solve."""

    def prepare(self, k: int, prediction_type: PredictionType) -> None:
        super().prepare(k, prediction_type)
        if prediction_type is PredictionType.PROBABILITIES:
            self.get_label_calibration(k)

    def aggregate(
        self, neighborhood: Neighborhood, k_values: np.ndarray, prediction_type: PredictionType
    ) -> Predictions:
        rows, query_trend = neighborhood.neighbors.rows, self.predict_query_trend(neighborhood)
        weights_by_k = self._solve_queries(neighborhood, k_values).weights
        values = []
        for k, weights in zip(k_values.tolist(), weights_by_k, strict=True):
            scores = self._compute_scores(rows[:, :k], weights[:, :k], query_trend)
            if prediction_type.is_point:
                frequencies = self.state.label_frequencies
                scores = select_balanced_labels(scores, frequencies, self.params.balance)
            elif prediction_type is PredictionType.PROBABILITIES:
                scores = self.get_label_calibration(k).predict_probabilities(scores)
            values.append(scores)
        return Predictions(np.stack(values))

    def _compute_scores(
        self, rows: np.ndarray, weights: np.ndarray, query_trend: np.ndarray | None
    ) -> np.ndarray:
        """Return (queries, labels) scores, which may lie outside [0, 1]."""
        query_count, label_count = len(rows), self.table.label_count
        cells = np.arange(query_count)[:, None] * label_count + self.table.target[rows]
        votes = np.bincount(cells.ravel(), weights.ravel(), query_count * label_count)
        prior_scores = (1 - weights.sum(axis=1, keepdims=True)) * self.state.label_frequencies
        scores = votes.reshape(query_count, label_count) + prior_scores
        if query_trend is not None and self.train_trend is not None:
            labels = self.state.output_labels
            neighbor_trend = np.einsum("qk,qko->qo", weights, self.train_trend[rows])
            correction = query_trend - neighbor_trend - self.trend_weight * prior_scores[:, labels]
            scores[:, labels] += correction
            if label_count == 2:
                scores[:, :1] -= correction
        return scores

    def predict_calibration_scores(
        self, neighbors: Neighbors, trend: np.ndarray | None
    ) -> np.ndarray:
        state = self.state
        coordinates = self._scaled_coordinates[state.rows[state.calibration_positions]]
        weights = self._solve_points(
            coordinates, neighbors, np.array([neighbors.rows.shape[1]])
        ).weights
        return self._compute_scores(neighbors.rows, weights[0], trend)


def _to_coordinates(feature_map: FeatureMap, columns: np.ndarray) -> np.ndarray:
    """Return points whose Manhattan or Euclidean distance corresponds to the map's metric."""
    coordinates = feature_map.scale(columns)
    if feature_map.metric_name == "haversine":
        return coordinates * EARTH_RADIUS_KM
    if feature_map.metric_name == "cosine":
        norms = np.linalg.norm(coordinates, axis=1, keepdims=True)
        return coordinates / np.where(norms > 0, norms, 1)
    return coordinates
