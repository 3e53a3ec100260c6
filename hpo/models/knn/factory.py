"""The interface of a factory that composes `KnnModel`s."""

from abc import abstractmethod

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.models.base import ModelFactory
from hpo.models.knn.kernel import WeightingKernel
from hpo.models.knn.search import NeighborSearch
from hpo.splitting.split import Fold


class KnnFactory(ModelFactory):
    """Chooses the components of a kNN over training rows."""

    @abstractmethod
    def build_search(
        self, params: ModelParams, rows: np.ndarray | None, groups: np.ndarray
    ) -> NeighborSearch:
        """Index the training `rows`, or all rows for None. `groups` has one entry for each."""

    @abstractmethod
    def make_kernel(self, params: ModelParams) -> WeightingKernel:
        """Return the kernel that weights the neighbors."""

    def make_lookup_params(self, params: ModelParams, k: int) -> ModelParams:
        return params.replace(k=k)

    def get_neighbor_count(self, k: int | str) -> int:
        """Resolve the parameter `k`, which may be "all" or exceed the number of training rows."""
        row_count = len(self.task.train)
        return row_count if isinstance(k, str) else min(k, row_count)

    def get_indexed_rows(self, fold: Fold | None) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the `rows` and `groups` of `build_search` for `fold`, or for the final model."""
        if fold is None:
            # A new query excludes at most one training row, its own, and not a whole group.
            return None, np.arange(len(self.task.train))
        if fold.train_rows is None:
            return None, self.task.groups
        return fold.train_rows, self.task.groups[fold.train_rows]
