"""The combiner's features of a query, its neighbors and its shortlist.

In array shapes, q is the number of queries, k of neighbors, c of shortlisted species and s of all
species. Stored combiners depend on the order of the features.
"""

from typing import NamedTuple

import numpy as np

from hpo.ensemble.checklists.context_features import compute_context_features
from hpo.ensemble.checklists.neighbor_pool import NeighborPool
from hpo.ensemble.checklists.overlaps import (
    SEEN_LOG_OVERLAP,
    UNSEEN_PRESENCE_OVERLAP,
    compute_overlaps,
)
from hpo.ensemble.mlp import compute_softmax
from hpo.neighbors.jit import jit_cached
from hpo.neighbors.results import Neighbors

_KERNEL_WIDTH = 0.045  # of the exponential kernel for the neighborhood's mean


class Features(NamedTuple):
    shortlist: np.ndarray  # (q, c) species indices
    is_unseen: np.ndarray  # (q, c): False where a query has fewer than c unseen species
    species: np.ndarray  # (q, c, species features)
    neighbors: np.ndarray  # (q, neighbor features, k)
    log_counts: np.ndarray  # (q, c, k): the neighbors' log counts of the shortlisted species

    def take(self, selection: slice | np.ndarray) -> Features:
        return Features(*(array[selection] for array in self))


def compute_features(
    query_counts: np.ndarray,
    base_scores: np.ndarray,
    pool: NeighborPool,
    neighbors: Neighbors,
    shortlist: np.ndarray,
    context_distances: np.ndarray | None = None,
) -> Features:
    """Return the combiner's inputs.

    Args:
        query_counts: (q, s).
        base_scores: (estimators, q, s) normalized scores, with the denoiser's last.
        pool: The pool that `neighbors` index.
        neighbors: (q, k), the nearest first.
        shortlist: (q, c) species indices.
        context_distances: (4, q, k), if the stack uses context.
    """
    query_logs = np.log1p(query_counts, dtype=np.float32)
    query_sizes = np.maximum(np.sign(query_logs).sum(axis=1), 1)
    overlaps = compute_overlaps(query_logs, base_scores[-1], pool.log_counts, neighbors.rows)
    is_train = neighbors.rows < pool.train_count
    distances = neighbors.distances.astype(np.float32)

    weights = compute_softmax(-distances / _KERNEL_WIDTH)
    log_sizes = np.log(query_sizes)
    query_mean_logs = query_logs.sum(axis=1) / query_sizes
    query_features = [
        log_sizes,
        query_mean_logs,
        query_mean_logs - (weights * overlaps[:, SEEN_LOG_OVERLAP]).sum(axis=1) / query_sizes,
        (weights * overlaps[:, UNSEEN_PRESENCE_OVERLAP]).sum(axis=1),
        *distances[:, [0, distances.shape[1] // 4, -1]].T,
    ]

    neighbor_features = [
        distances - distances[:, :1],
        np.log(distances + 0.02),
        np.log1p(np.arange(distances.shape[1])),
        ~is_train,
        log_sizes[:, None],
        query_mean_logs[:, None],
        distances[:, -1:],
        *(overlaps - overlaps.mean(axis=2, keepdims=True)).transpose(1, 0, 2),
    ]

    query_indices = np.arange(len(query_logs))[:, None]
    shortlist_scores = base_scores[:, query_indices, shortlist]
    species_features = [*shortlist_scores, *np.log(shortlist_scores + 1e-3)]
    shortlist_logs = _gather_log_counts(
        pool.log_counts, neighbors.rows.astype(np.uint32), shortlist.astype(np.uint32)
    )
    if context_distances is not None:
        context = compute_context_features(context_distances, shortlist_logs, is_train, weights)
        query_features += context.query
        neighbor_features += context.neighbor
        species_features += context.species
    return Features(
        np.ascontiguousarray(shortlist),
        query_counts[query_indices, shortlist] == 0,
        _stack_features(species_features + [feature[:, None] for feature in query_features], 2),
        _stack_features(neighbor_features, 1),
        shortlist_logs,
    )


@jit_cached
def _gather_log_counts(
    pool_logs: np.ndarray, rows: np.ndarray, shortlist: np.ndarray
) -> np.ndarray:
    """Return the (q, c, k) entries of `pool_logs` at (q, k) `rows` and (q, c) `shortlist`."""
    logs = np.empty((*shortlist.shape, rows.shape[1]), np.float32)
    for query in range(len(rows)):
        for j in range(rows.shape[1]):
            row = rows[query, j]
            for i in range(shortlist.shape[1]):
                logs[query, i, j] = pool_logs[row, shortlist[query, i]]
    return logs


def _stack_features(features: list[np.ndarray], axis: int) -> np.ndarray:
    stacked = np.stack(np.broadcast_arrays(*features), axis=axis, dtype=np.float32)
    return np.ascontiguousarray(stacked)
