"""The training rows behind predictions, for `kneighbors` and `hpo predict --explain`."""

from typing import TYPE_CHECKING

import numpy as np
from joblib import cpu_count

from hpo.data.dataset import Dataset
from hpo.errors import HpoError
from hpo.inference.contents import ModelContents
from hpo.models.base import Model
from hpo.neighbors.results import Neighbors

if TYPE_CHECKING:
    from hpo.ensemble.base import Ensemble

EXPLAINED_NEIGHBOR_COUNT = 5
_EXPLANATION_FIELDS = ("neighbor", "target", "distance", "weight")
_PAIRS_PER_BATCH = 1 << 21  # queries × k


def find_nearest_rows(
    contents: ModelContents, dataset: Dataset | None, neighbor_count: object = None
) -> Neighbors:
    """Return each row's nearest training rows under the trial's distance, nearest first.

    If `dataset` is None, the queries are the training rows, and none is its own neighbor.
    `neighbor_count` defaults to the trial's k.
    """
    params, task = contents.params, contents.catalog.task
    max_count = len(task.train) - (dataset is None)
    if neighbor_count is None:
        neighbor_count = max_count if params.k == "all" else min(params.k, max_count)
    if not (isinstance(neighbor_count, int | np.integer) and 1 <= neighbor_count <= max_count):
        raise HpoError(
            f"n_neighbors cannot be {neighbor_count!r}. Give a whole number from 1 to {max_count}."
        )
    factory = contents.catalog.get_factory(params)
    lookup_params = factory.make_lookup_params(params, int(neighbor_count))
    if lookup_params is None:
        raise HpoError(
            f"kneighbors needs neighboring rows, and model = {params.model!r} has none. "
            "Choose a model that searches the training rows."
        )
    model = factory.fit(lookup_params)
    if dataset is None:
        queries = task.make_queries(task.train)
        queries = queries._replace(groups=np.arange(len(task.train), dtype=np.int32))
        neighbors = model.find_neighbors(queries, cpu_count(), rank=True)
    else:
        neighbors = model.find_row_neighbors(dataset)
    assert neighbors is not None, "make_lookup_params must describe a model with find_neighbors"
    return neighbors


class NeighborExplainer:
    """Lists the training rows with the largest weights in a table's predictions.

    In an ensemble, a row's weight is the weighted mean of its weights in the members.

    Attributes:
        column_names: The id, target, distance and weight of each listed row, as `neighbor_1`,
            `target_1`, `distance_1`, `weight_1`, `neighbor_2` and so on.
    """

    def __init__(self, contents: ModelContents, ensemble: Ensemble | None = None) -> None:
        self._train = contents.catalog.task.train
        if self._train.target is None:
            raise HpoError("--explain applies to this model's ranked lists. Add --top N.")
        self._targets = self._train.target
        members = (ensemble and ensemble.get_weighted_members()) or [(contents.params, 1.0)]
        self._members = [(contents.catalog.fit(params), weight) for params, weight in members]
        row_count = len(self._train)
        k_values = [getattr(params, "k", EXPLAINED_NEIGHBOR_COUNT) for params, _ in members]
        neighbor_counts = [row_count if k == "all" else min(k, row_count) for k in k_values]
        self._pair_count = sum(neighbor_counts)  # per query
        self._listed_count = min(max(neighbor_counts), EXPLAINED_NEIGHBOR_COUNT)
        self.column_names = [
            f"{field}_{rank + 1}"
            for rank in range(self._listed_count)
            for field in _EXPLANATION_FIELDS
        ]

    def compute_columns(self, dataset: Dataset) -> list[np.ndarray]:
        """Return a (rows,) array for each of `column_names`."""
        batch_size = max(1, _PAIRS_PER_BATCH // self._pair_count)
        batches = [
            self._explain_batch(dataset.take(slice(start, start + batch_size)))
            for start in range(0, max(len(dataset), 1), batch_size)
        ]
        rows, distances, weights = map(np.concatenate, zip(*batches, strict=True))
        fields = self._train.ids[rows], self._targets[rows], distances, weights
        return [field[:, rank].copy() for rank in range(rows.shape[1]) for field in fields]

    def _explain_batch(self, dataset: Dataset) -> list[np.ndarray]:
        by_member = [_find_weighted_neighbors(*member, dataset) for member in self._members]
        rows, distances, weights = map(np.hstack, zip(*by_member, strict=True))
        is_first = np.ones(rows.shape, bool)
        if len(by_member) > 1:
            rows, distances, weights, is_first = _sum_repeated_rows(rows, distances, weights)
        priorities = np.where(is_first, -np.abs(weights), 1)
        order = np.argsort(priorities, axis=1, kind="stable")[:, : self._listed_count]
        return [np.take_along_axis(array, order, 1) for array in (rows, distances, weights)]


def _find_weighted_neighbors(model: Model, weight: float, dataset: Dataset) -> list[np.ndarray]:
    """Return the (rows, k) neighbors, their distances, and their weights times `weight`."""
    neighbors = model.find_row_neighbors(dataset)
    if neighbors is None:
        raise HpoError("--explain needs neighboring rows, and this model has none. Leave it out.")
    queries = model.task.make_queries(dataset)
    return [*neighbors, weight * model.compute_neighbor_weights(queries, neighbors)]


def _sum_repeated_rows(
    rows: np.ndarray, distances: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """Sort by row, and give each row's first entry its total weight. Also return their mask.

    That entry has the distance of the member that gives the row the largest weight.
    """
    order = np.lexsort((-np.abs(weights), rows))
    rows, distances, weights = (np.take_along_axis(a, order, 1) for a in (rows, distances, weights))
    is_first = np.ones(rows.shape, bool)
    is_first[:, 1:] = rows[:, 1:] != rows[:, :-1]
    totals = np.zeros(weights.shape)
    totals[is_first] = np.add.reduceat(weights.ravel(), np.flatnonzero(is_first))
    return [rows, distances, totals, is_first]
