"""Compiled sums over species, which compare each neighbor with its query and with its peers.

They are the terms from which the combiner learns its own distance: the species that a neighbor
shares with the query and those that it adds, by presence, by count and by the denoiser's score.

A neighbor's *peers* are the query's other neighbors. Repeat visits to a site are similar, and their
weighted mean describes the site better than one visit. Shapes are named as in `features`.
"""

from typing import NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.simd.exponential import compute_exp
from hpo.neighbors.simd.logarithm import compute_log
from hpo.neighbors.simd.matmul import multiply_matrices

OVERLAP_COUNT = 22
# The indices of the two overlaps from which the features of the query are derived.
UNSEEN_PRESENCE_OVERLAP, SEEN_LOG_OVERLAP = 2, 4

_PEER_SIMILARITY = np.float32(0.6)  # at which a peer has the same weight as the neighbor itself
_PEER_KERNEL_WIDTH = np.float32(0.12)
_NEAREST_PEER_COUNT = 5
_EPSILON = np.float32(1e-6)
_PRESENCE_SMOOTHING = 0.03  # added to the peers' mean presence before its logarithm is taken
# The rows of `_Buffers.species_weights`.
_SEEN, _QUERY_LOG, _UNSEEN, _LIKELY = range(4)


class _Buffers(NamedTuple):
    """Scratch space for one query.

    Only the *active* species, which the query or a neighbor has, contribute to a sum. They fill the
    leading entries of each s axis, with the query's species first.
    """

    species: np.ndarray  # (s,) indices
    totals: np.ndarray  # (s,) the sum of the neighbors' log counts, in the original order
    species_weights: np.ndarray  # (4, s)
    logs: np.ndarray  # (s, k) the neighbors' log counts
    presence: np.ndarray  # (s, k)
    smoothed: np.ndarray  # (s, k) a weighted mean over each neighbor's peers
    terms: np.ndarray  # (s, k)
    peer_weights: np.ndarray  # (k, k): a column for each neighbor, which sums to 1
    peer_values: np.ndarray  # (k,)


def compute_overlaps(
    query_logs: np.ndarray, denoiser_scores: np.ndarray, pool_logs: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return (q, OVERLAP_COUNT, k) sums.

    Args:
        query_logs: (q, s) float32 log counts.
        denoiser_scores: (q, s) float32 normalized scores.
        pool_logs: (pool rows, s) float32 log counts.
        rows: (q, k) the neighbors' rows in `pool_logs`, the nearest first.
    """
    species_count, k = query_logs.shape[1], rows.shape[1]
    buffers = _Buffers(
        species=np.empty(species_count, np.uint32),
        totals=np.empty(species_count, np.float32),
        species_weights=np.empty((4, species_count), np.float32),
        logs=np.empty((species_count, k), np.float32),
        presence=np.empty((species_count, k), np.float32),
        smoothed=np.empty((species_count, k), np.float32),
        terms=np.empty((species_count, k), np.float32),
        peer_weights=np.empty((k, k), np.float32),
        peer_values=np.empty(k, np.float32),
    )
    overlaps = np.zeros((len(rows), OVERLAP_COUNT, k), np.float32)
    _write_overlaps(
        np.ascontiguousarray(query_logs),
        np.minimum(5 * denoiser_scores, 1, order="C"),
        np.ascontiguousarray(pool_logs),
        np.ascontiguousarray(rows, np.uint32),
        (buffers, overlaps),
    )
    return overlaps


@jit_cached
def _write_overlaps(
    query_logs: np.ndarray,
    likely: np.ndarray,
    pool_logs: np.ndarray,
    rows: np.ndarray,
    outputs: tuple[_Buffers, np.ndarray],
) -> None:
    buffers, overlaps = outputs
    for query in range(len(rows)):
        seen_count, active_count = _gather_species(
            query_logs[query], likely[query], pool_logs, rows[query], buffers
        )
        _compute_peer_weights(buffers, active_count, overlaps[query, 19:])
        _sum_species(buffers, seen_count, active_count, overlaps[query])


@jit_internal
def _gather_species(
    query_logs: np.ndarray,
    likely: np.ndarray,
    pool_logs: np.ndarray,
    rows: np.ndarray,
    buffers: _Buffers,
) -> tuple[int, int]:
    """Fill `buffers` up to `presence`, and return the numbers of seen and of active species."""
    species, totals, weights, logs, presence = buffers[:5]
    for column in range(len(totals)):
        totals[column] = 0
    for row in rows:
        for column in range(len(totals)):
            totals[column] += pool_logs[row, column]
    active_count = 0
    for column in range(len(totals)):
        if query_logs[column] > 0:
            species[active_count] = column
            active_count += 1
    seen_count = active_count
    for column in range(len(totals)):
        if query_logs[column] == 0 and totals[column] > 0:
            species[active_count] = column
            active_count += 1

    for i in range(active_count):
        column = species[i]
        weights[_SEEN, i] = i < seen_count
        weights[_QUERY_LOG, i] = query_logs[column]
        weights[_UNSEEN, i] = i >= seen_count
        weights[_LIKELY, i] = likely[column]
        for j in range(len(rows)):
            logs[i, j] = pool_logs[rows[j], column]
    for cell in range(active_count * len(rows)):
        presence.flat[cell] = logs.flat[cell] > 0
    return seen_count, active_count


@jit_internal
def _compute_peer_weights(buffers: _Buffers, active_count: int, out: np.ndarray) -> None:
    """Fill `buffers.peer_weights`, and write three features to `out`, which is (3, k) zeros.

    They are the logarithm of the effective number of peers, and the mean similarity, from −1 to 1,
    to the nearest neighbors and to all of them.
    """
    centered, weights, squared_norms = buffers.terms, buffers.peer_weights, buffers.peer_values
    k = len(weights)
    for i in range(active_count):
        mean = buffers.totals[buffers.species[i]] / np.float32(k)
        for j in range(k):
            centered[i, j] = buffers.logs[i, j] - mean
    multiply_matrices(centered[:active_count].T, centered[:active_count], weights)
    for j in range(k):
        squared_norms[j] = weights[j, j]
    for peer in range(k):
        peer_norm = squared_norms[peer]
        for j in range(k):
            product = weights[peer, j]
            weights[peer, j] = (product + product) / (peer_norm + squared_norms[j] + _EPSILON)
    _average_rows(weights[:_NEAREST_PEER_COUNT], out[1])
    _average_rows(weights, out[2])

    for cell in range(k * k):
        weights.flat[cell] = compute_exp(
            (weights.flat[cell] - _PEER_SIMILARITY) / _PEER_KERNEL_WIDTH
        )
    totals = out[0]
    for peer in range(k):
        weights[peer, peer] = 1
    _add_rows(weights, totals)
    for peer in range(k):
        for j in range(k):
            weights[peer, j] /= totals[j]
    for j in range(k):
        totals[j] = compute_log(np.float64(totals[j]))


@jit_internal
def _add_rows(matrix: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(matrix)):
        for j in range(len(totals)):
            totals[j] += matrix[row, j]


@jit_internal
def _average_rows(matrix: np.ndarray, means: np.ndarray) -> None:
    """`means` must be zero."""
    _add_rows(matrix, means)
    for j in range(len(means)):
        means[j] /= np.float32(len(matrix))


@jit_internal
def _sum_species(buffers: _Buffers, seen_count: int, active_count: int, out: np.ndarray) -> None:
    """Write the first 19 overlaps to `out`. Each is a row of species weights times some terms."""
    logs, presence, smoothed, terms, peer_weights = buffers[3:8]
    query_logs = buffers.species_weights[_QUERY_LOG]
    all_weights = buffers.species_weights[:, :active_count]
    seen_and_unseen = all_weights[_SEEN::_UNSEEN]
    seen = all_weights[:_QUERY_LOG, :seen_count]
    unseen = all_weights[_UNSEEN:_LIKELY]
    k = len(peer_weights)
    seen_cell_count, active_cell_count = seen_count * k, active_count * k

    multiply_matrices(all_weights, presence, out[0:4])
    multiply_matrices(all_weights, logs, out[4:8])
    _write_squares(logs, active_cell_count, terms)
    multiply_matrices(seen_and_unseen, terms, out[8:10])
    for i in range(seen_count):
        for j in range(k):
            terms[i, j] = min(logs[i, j], query_logs[i])
    multiply_matrices(seen, terms, out[10:11])

    residuals = smoothed  # of the peers' mean log counts, from the query's
    multiply_matrices(logs[:active_count], peer_weights, residuals[:active_count])
    for i in range(seen_count):
        for j in range(k):
            residuals[i, j] -= query_logs[i]
    multiply_matrices(seen_and_unseen, residuals, out[11:13])
    for cell in range(seen_cell_count):
        terms.flat[cell] = abs(residuals.flat[cell])
    multiply_matrices(seen, terms, out[13:14])
    _write_squares(residuals, seen_cell_count, terms)
    multiply_matrices(seen, terms, out[14:15])

    multiply_matrices(presence[:active_count], peer_weights, smoothed[:active_count])
    multiply_matrices(unseen, smoothed, out[15:16])
    _write_squares(smoothed, active_cell_count, terms)
    multiply_matrices(unseen, terms, out[16:17])
    for cell in range(seen_cell_count):
        terms.flat[cell] = compute_log(smoothed.flat[cell] + _PRESENCE_SMOOTHING)
    multiply_matrices(all_weights[:_UNSEEN, :seen_count], terms, out[17:19])


@jit_internal
def _write_squares(values: np.ndarray, cell_count: int, out: np.ndarray) -> None:
    for cell in range(cell_count):
        out.flat[cell] = values.flat[cell] * values.flat[cell]
