"""Compose the wide kNN from the tabular kNN's parts, and from its own trend and distance."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import cast

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Range, Space
from hpo.data.dataset import Dataset
from hpo.data.embedding_columns import is_wide_table
from hpo.models.base import SpaceRequest
from hpo.models.knn.search import NeighborSearch
from hpo.models.knn.space import adapt_knn_space, make_plain_params
from hpo.models.parameters import WIDE_MODEL
from hpo.models.tabular.absolute_time import adapt_time_space, add_time_baselines
from hpo.models.tabular.factory import KnnClassifierFactory, KnnRegressorFactory, TabularKnnFactory
from hpo.models.tabular.fold_state import FoldState
from hpo.models.wide.distance import WideDistance
from hpo.models.wide.fold_state import WideFoldState
from hpo.models.wide.space import check_space, check_values, select_wide_dimensions
from hpo.models.wide.table import WideTable
from hpo.neighbors.queries import Queries
from hpo.neighbors.results import Neighbors
from hpo.splitting.split import Split

MAX_DEFAULT_K = 100
BLENDED_BASELINE = {
    "model": WIDE_MODEL,
    "weighting": "learned",
    "metric": "cosine",
    "kernel": "exponential",
    "sigma": 0.1,
}
BASELINE_TRENDS = (0.7, 1.0)


class WideKnnFactory(TabularKnnFactory):
    model_name = WIDE_MODEL
    state_type = WideFoldState

    @cached_property
    def table(self) -> WideTable:
        return WideTable(self.task, self.calendar_feature)

    def build_state_search(
        self, params: ModelParams, state: FoldState, rows: np.ndarray | None, groups: np.ndarray
    ) -> NeighborSearch:
        wide_state = cast(WideFoldState, state)
        distance, fold = WideDistance(params, wide_state), wide_state.inputs
        has_all_rows = len(groups) != len(state.rows)
        inputs = fold.get_table_inputs() if has_all_rows else fold.get_train_inputs()
        return NeighborSearch(distance.build_index(inputs, groups), rows, distance.transform)

    def search_calibration_neighbors(
        self, params: ModelParams, state: FoldState, k: int, threads: int = 1
    ) -> Neighbors:
        rows = state.rows[state.calibration_positions]
        groups = self.table.groups
        search = self.build_state_search(params, state, state.rows, groups[state.rows])
        queries = Queries(self.task.train.features[rows], groups[rows])
        return search.find_neighbors(queries, min(k, len(state.rows)), 1.0, threads, rank=True)

    def make_state_learner(self, space: Space) -> Callable[[FoldState], object] | None:
        weightings = space["weighting"].values if "weighting" in space else ["none"]
        metrics = space["metric"].values if "metric" in space else ["euclidean"]
        needs_trend = "trend" in space and max(space["trend"].numeric_values) > 0
        for feature in self.table.features:
            _ = feature.train_matrix  # before several threads need it

        def learn_state(state: FoldState) -> None:
            wide_state = cast(WideFoldState, state)
            if needs_trend:
                _ = wide_state.trend_arrays
            for weighting, metric in product(weightings, metrics):
                values = {"model": WIDE_MODEL, "weighting": weighting, "metric": metric}
                WideDistance(self.spec.make_params(values), wide_state)

        return learn_state

    def is_expensive_to_fit(self, params: ModelParams) -> bool:
        return True

    def check_params(self, params: ModelParams, dataset: Dataset) -> None:
        if dataset is self.task.train:
            check_values(self.table, {name: [value] for name, value in params.to_dict().items()})

    def adapt_model_space(self, space: Space, request: SpaceRequest) -> Space:
        check_space(self.table, request.given)
        if not ("k" in request.given or request.is_grid):
            space = space | {"k": Range(1, MAX_DEFAULT_K, 1, log=True)}
        changes = adapt_knn_space(self, space, request, grid_kernel=self.grid_kernel)
        changes["model"] = request.given.get("model", Choices((WIDE_MODEL,)))
        changes |= adapt_time_space(self.task, request)
        return changes | select_wide_dimensions(self.table, space, request)

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        """Return the plain kNN, and models in which the neighbors correct most of the trend."""
        if not self._is_wide:
            return {}
        plain = make_plain_params(self, split).replace(model=WIDE_MODEL)
        k = min(plain.k, MAX_DEFAULT_K)
        baselines = {"plain kNN": plain} | {
            f"trend {trend:g}": self.spec.make_params(BLENDED_BASELINE | {"trend": trend, "k": k})
            for trend in BASELINE_TRENDS
        }
        return add_time_baselines(self.task, baselines)

    @cached_property
    def _is_wide(self) -> bool:
        return is_wide_table(self.task.train)


class WideClassifierFactory(WideKnnFactory, KnnClassifierFactory):
    """The classifier's declarations, on the wide kNN."""


class WideRegressorFactory(WideKnnFactory, KnnRegressorFactory):
    """The regressor's declarations, on the wide kNN."""
