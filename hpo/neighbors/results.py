"""The output of a neighbor search: neighbors, or the candidates to select them from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpo.neighbors.distances import Metric
from hpo.neighbors.selection.keys import DISTANCE_TOLERANCE
from hpo.neighbors.selection.top_k import select_lowest_lines

_CELLS_PER_BLOCK = 1 << 15  # sorted at once, so that the temporary arrays stay in the CPU cache


class Neighbors(NamedTuple):
    """Each query's nearest training rows, unsorted unless the search was asked to rank them.

    A query with fewer than k eligible rows is padded with row 0 at an infinite distance.
    """

    rows: np.ndarray  # (queries, k)
    distances: np.ndarray  # (queries, k)

    @classmethod
    def from_line_values(cls, metric: Metric, rows: np.ndarray, values: np.ndarray) -> Neighbors:
        """Convert (queries, k) line values to distances. Padding is last, and stays infinite."""
        if np.isfinite(values[:, -1]).all():
            return cls(rows, metric.to_distance(values))
        is_valid = np.isfinite(values)
        distances = metric.to_distance(np.where(is_valid, values, 0))
        return cls(rows, np.where(is_valid, distances, np.inf))

    @classmethod
    def concatenate(cls, chunks: Sequence[Neighbors]) -> Neighbors:
        """Concatenate the neighbors of consecutive chunks of queries."""
        return cls(*map(np.concatenate, zip(*chunks, strict=True)))

    def take(self, selection: slice | np.ndarray) -> Neighbors:
        """Return the neighbors of the queries that `selection` selects."""
        return Neighbors(self.rows[selection], self.distances[selection])

    def truncate(self, k: int) -> Neighbors:
        """Return each query's first `k` neighbors, which are the nearest if they are ranked."""
        return Neighbors(self.rows[:, :k], self.distances[:, :k])


class Candidates(NamedTuple):
    """The distance matrix, pruned to the lines needed up to some k over a range of soft zeros.

    A query's lines are contiguous. Those that a smaller tier needs come first, so a selection with
    a small k reads only a prefix.
    """

    intercepts: np.ndarray  # (lines,)
    slopes: np.ndarray  # (lines,)
    rows: np.ndarray  # (lines,): the training row of each line
    sizes: np.ndarray  # (queries, tiers): the number of lines that each tier needs
    tiers: np.ndarray  # (tiers,): values of k, descending

    @classmethod
    def concatenate(cls, chunks: Sequence[Candidates]) -> Candidates:
        """Concatenate the candidates of consecutive chunks of queries, which have equal tiers."""
        if len(chunks) == 1:
            return chunks[0]
        return cls(
            np.concatenate([chunk.intercepts for chunk in chunks]),
            np.concatenate([chunk.slopes for chunk in chunks]),
            np.concatenate([chunk.rows for chunk in chunks]),
            np.concatenate([chunk.sizes for chunk in chunks]),
            chunks[0].tiers,
        )

    @classmethod
    def from_buffers(cls, buffers: Sequence[np.ndarray], tiers: np.ndarray) -> Candidates:
        """Copy the first four fields out of a scan's oversized buffers, so that those are freed."""
        intercepts, slopes, rows, sizes = (buffer.copy() for buffer in buffers)
        return cls(intercepts, slopes, rows, sizes, tiers)

    def select_nearest(self, soft_zero: float, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (queries, k) rows and line values of the `k` lowest lines at `soft_zero`."""
        starts = np.cumsum(self.sizes[:, 0]) - self.sizes[:, 0]
        smallest_sufficient_tier = np.flatnonzero(self.tiers >= k)[-1]
        counts = self.sizes[:, smallest_sufficient_tier]
        return select_lowest_lines(
            self.intercepts, self.slopes, self.rows, starts, counts, float(soft_zero), int(k)
        )


def sort_neighbors(
    rows: np.ndarray, values: np.ndarray, tolerance: int = DISTANCE_TOLERANCE
) -> tuple[np.ndarray, np.ndarray]:
    """Sort (queries, k) `rows` and `values` by (value, row), so any prefix is the nearest.

    Consecutive values within `tolerance` units in the last place count as equal.
    """
    sorted_rows, sorted_values = np.empty(rows.shape, rows.dtype), np.empty(values.shape)
    block_size = max(1, _CELLS_PER_BLOCK // max(rows.shape[1], 1))
    for start in range(0, len(rows), block_size):
        block = slice(start, start + block_size)
        sorted_rows[block], sorted_values[block] = _sort_block(
            rows[block], values[block], tolerance
        )
    return sorted_rows, sorted_values


def _sort_block(
    rows: np.ndarray, values: np.ndarray, tolerance: int
) -> tuple[np.ndarray, np.ndarray]:
    rows, values = _sort_by_keys(values, rows, values)
    starts_new_run = np.diff(values.view(np.int64), axis=1) > tolerance
    tied_queries = np.flatnonzero(~starts_new_run.all(axis=1))
    run_ids = np.zeros((len(tied_queries), rows.shape[1]), np.int64)
    np.cumsum(starts_new_run[tied_queries], axis=1, out=run_ids[:, 1:])
    tied_rows = rows[tied_queries]
    rows[tied_queries], values[tied_queries] = _sort_by_keys(
        run_ids << 32 | tied_rows, tied_rows, values[tied_queries]
    )
    return rows, values


def _sort_by_keys(
    keys: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort each query's entries by `keys`. Flat indices are faster than `np.take_along_axis`."""
    order = np.argsort(keys, axis=1)
    order += np.arange(len(keys))[:, None] * keys.shape[1]
    return rows.take(order), values.take(order)
