"""The neighbors behind a checklist stack's recommendations."""

import numpy as np

from hpo.data.dataset import Dataset
from hpo.ensemble.checklists.neighbor_pool import NeighborPool
from hpo.models.base import ItemExplanation
from hpo.neighbors.results import Neighbors


def explain_presence_votes(
    train: Dataset,
    pool: NeighborPool,
    neighbors: Neighbors,
    weights: np.ndarray,
    items: np.ndarray,
    max_count: int,
) -> ItemExplanation:
    """Return the training rows with the largest of the (queries, k) `weights` that have each item.

    The pool's test checklists count in an item's total vote, but are not listed.
    """
    rows = neighbors.rows[:, None]
    votes = weights[:, None] * (pool.log_counts[rows, items[..., None]] > 0)
    fractions = votes / np.maximum(votes.sum(axis=2, keepdims=True), 1e-30)
    is_train = rows < pool.train_count
    fractions *= is_train
    order = np.argsort(-fractions, axis=2, kind="stable")[..., :max_count]
    rows, distances, fractions = (
        np.take_along_axis(array, order, 2)
        for array in (rows * is_train, neighbors.distances[:, None], fractions)
    )
    counts = train.values[rows, items[..., None]]
    return ItemExplanation("user", train.ids[rows], counts, distances, fractions)
