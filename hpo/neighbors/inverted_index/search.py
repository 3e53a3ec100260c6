"""The compiled search through posting lists.

A query visits only the rows that share a column with it. The distance to any other, *disjoint* row
depends only on that row's total, so the nearest disjoint rows are the first in one fixed order. The
sums, the lines and the tie-breaking are those of the dense scan.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from hpo.neighbors.compiled_distances import (
    DISJOINT_LINE_VALUE,
    compute_terms,
    convert_sums_to_lines,
)
from hpo.neighbors.distances import BRAY_CURTIS, COSINE, EUCLIDEAN, MANHATTAN
from hpo.neighbors.jit import jit_cached, jit_internal
from hpo.neighbors.selection.k_smallest import select_k_smallest
from hpo.neighbors.selection.keys import DISTANCE_TOLERANCE, allocate_key_buffer
from hpo.neighbors.selection.pruning import (
    STREAM_SEGMENT_COUNT,
    PruningPlan,
    filter_lines,
    mark_below_bounds,
    mark_needed_lines,
)
from hpo.neighbors.simd.logarithm import compute_log
from hpo.neighbors.sparse_rows import SparseRows

SYMMETRIC = 0.5  # the asymmetry of the ordinary cosine
_SEED_LINES_PER_NEIGHBOR = 16  # the first lines, which set the bounds for all later ones


class IndexData(NamedTuple):
    """The training rows by column, under one metric."""

    metric_code: int
    postings: SparseRows  # (columns, rows): each column's rows, without stored zeros
    weights: np.ndarray  # (columns,): the factor of each column's terms
    row_totals: np.ndarray  # (rows,) from `compute_row_totals`
    groups: np.ndarray  # (rows,)


class _Accumulators(NamedTuple):
    """Each training row's sums over the columns that it shares with the current query.

    If all values are 1, `row_sums` determines the other two, which are then empty.
    """

    row_sums: np.ndarray  # (rows,) of y^power; 0 for a disjoint row
    pair_sums: np.ndarray  # (rows,) of the metric's term
    query_sums: np.ndarray  # (rows,) of x^power; only for Manhattan and Euclidean


class _Lines(NamedTuple):
    """The current query's lines. Each array is (rows + 1,)."""

    rows: np.ndarray
    intercepts: np.ndarray
    slopes: np.ndarray
    row_totals: np.ndarray


@register_jitable
def _allocate_buffers(row_count: int, is_binary: bool) -> tuple[_Accumulators, _Lines]:
    optional_size = 0 if is_binary else row_count
    size = row_count + 1
    sums = _Accumulators(np.zeros(row_count), np.zeros(optional_size), np.zeros(optional_size))
    return sums, _Lines(np.empty(size, np.int32), np.empty(size), np.empty(size), np.empty(size))


@jit_cached
def compute_row_totals(
    metric_code: int, postings: SparseRows, weights: np.ndarray, row_count: int
) -> np.ndarray:
    """Return the (rows,) weighted sums of y^power.

    They are summed in the order of a search, so Σ₀ is exactly 0 for a subset of the query.
    """
    totals = np.zeros(row_count)
    is_binary = len(postings.values) == 0
    for column in range(len(weights)):
        for cell in range(postings.starts[column], postings.starts[column + 1]):
            y = 1.0 if is_binary else postings.values[cell]
            totals[postings.columns[cell]] += weights[column] * compute_terms(metric_code, y, y)[1]
    return totals


@jit_internal
def _accumulate_column(
    metric_code: int,
    postings: SparseRows,
    column: int,
    x: float,
    weight: float,
    sums: _Accumulators,
    visited: np.ndarray,
    count: np.uint64,
) -> np.uint64:
    """Add one column's terms to `sums`. Append new rows to `visited[:count]`; return the count."""
    is_binary = len(postings.values) == 0
    for cell in range(postings.starts[column], postings.starts[column + 1]):
        row = postings.columns[cell]
        y = 1.0 if is_binary else postings.values[cell]
        pair_term, row_term = compute_terms(metric_code, x, y)
        visited[count] = row
        count += np.uint64(sums.row_sums[row] == 0)
        sums.row_sums[row] += weight * row_term
        sums.pair_sums[row] += weight * pair_term
        if metric_code in (MANHATTAN, EUCLIDEAN):
            sums.query_sums[row] += weight * compute_terms(metric_code, x, x)[1]
    return count


@jit_internal
def _accumulate_binary_column(
    postings: SparseRows,
    column: int,
    weight: float,
    sums: _Accumulators,
    visited: np.ndarray,
    count: np.uint64,
) -> np.uint64:
    """`_accumulate_column` for values that are all 1, which needs one sum instead of three."""
    for cell in range(postings.starts[column], postings.starts[column + 1]):
        row = postings.columns[cell]
        visited[count] = row
        count += np.uint64(sums.row_sums[row] == 0)
        sums.row_sums[row] += weight
    return count


@jit_internal
def _accumulate_query(
    index: IndexData, queries: SparseRows, query: int, sums: _Accumulators, visited: np.ndarray
) -> tuple[int, float]:
    """Add all of a query's columns. Return the number of `visited` rows, and the query's total."""
    code = index.metric_code
    postings = index.postings
    count = np.uint64(0)
    query_total = 0.0
    for cell in range(queries.starts[query], queries.starts[query + 1]):
        column = queries.columns[cell]
        x = queries.values[cell] if len(queries.values) else 1.0
        weight = index.weights[column]
        query_total += weight * compute_terms(code, x, x)[1]
        # A constant code compiles the common metrics to separate loops without branches.
        if len(sums.pair_sums) == 0:
            count = _accumulate_binary_column(postings, column, weight, sums, visited, count)
        elif code == COSINE:
            count = _accumulate_column(COSINE, postings, column, x, weight, sums, visited, count)
        elif code == BRAY_CURTIS:
            count = _accumulate_column(
                BRAY_CURTIS, postings, column, x, weight, sums, visited, count
            )
        else:
            count = _accumulate_column(code, postings, column, x, weight, sums, visited, count)
    return np.int64(count), query_total  # type: ignore[return-value]


@jit_internal
def _append_disjoint_rows(
    order: np.ndarray, groups: np.ndarray, query_group: int, sums: _Accumulators, out: np.ndarray
) -> int:
    """Fill `out` with the first disjoint rows in `order` outside the group. Return their count."""
    count = 0
    for row in order:
        if count == len(out):
            break
        out[count] = row
        count += (sums.row_sums[row] == 0) & (groups[row] != query_group)
    return count


@jit_internal
def _collect_lines(
    index: IndexData,
    query_group: int,
    query_total: float,
    sums: _Accumulators,
    rows: np.ndarray,
    lines: _Lines,
) -> int:
    """Write the lines of the `rows` outside `query_group`, reset `sums`, and return the count."""
    is_binary = len(sums.pair_sums) == 0
    is_minkowski = index.metric_code in (MANHATTAN, EUCLIDEAN)
    count = np.uint64(0)
    row_totals = index.row_totals
    groups = index.groups
    for row in rows:
        row_sum = pair_sum = query_sum = sums.row_sums[row]
        sums.row_sums[row] = 0.0
        if not is_binary:
            pair_sum = sums.pair_sums[row]
            sums.pair_sums[row] = 0.0
        if is_minkowski:
            if is_binary:
                pair_sum = 0.0
            else:
                query_sum = sums.query_sums[row]
                sums.query_sums[row] = 0.0
            pair_sum += query_total - query_sum  # the query's columns in which the row is zero
        lines.rows[count], lines.row_totals[count] = row, row_totals[row]
        lines.intercepts[count] = pair_sum
        lines.slopes[count] = row_sum
        count += np.uint64(groups[row] != query_group)
    convert_sums_to_lines(
        index.metric_code, query_total, lines.row_totals[:count], lines.intercepts, lines.slopes
    )
    return np.int64(count)  # type: ignore[return-value]


@jit_internal
def _evaluate_lines(
    soft_zero: float, asymmetry: float, intercepts: np.ndarray, slopes: np.ndarray
) -> None:
    """Overwrite `intercepts` with the line values or, if asymmetric, with −ln(similarity).

    The squared cosine is p · r. Here p = 1 / (1 + intercept) measures how well the row matches in
    the query's present columns, and r = 1 / (1 + soft_zero · slope · p) is the fraction of the row
    that lies in them. The asymmetric similarity is p^(1 − asymmetry) · r^asymmetry.
    """
    if asymmetry == SYMMETRIC:
        for i in range(len(intercepts)):
            intercepts[i] += soft_zero * slopes[i]
        return
    for i in range(len(intercepts)):
        inverse_p = 1.0 + intercepts[i]
        match_term = (1.0 - asymmetry) * compute_log(inverse_p)
        value = match_term + asymmetry * compute_log(1.0 + soft_zero * slopes[i] / inverse_p)
        intercepts[i] = value if intercepts[i] < DISJOINT_LINE_VALUE else DISJOINT_LINE_VALUE


@jit_cached
def search_postings(
    index: IndexData,
    disjoint_order: np.ndarray,
    queries: SparseRows,
    query_groups: np.ndarray,
    soft_zero: float,
    asymmetry: float,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (queries,) numbers of neighbors, and their concatenated rows and line values.

    `disjoint_order` lists all rows in the order in which disjoint ones become neighbors. If it is
    empty, only rows that share a column with the query are returned.
    """
    row_count = len(index.row_totals)
    is_binary = len(index.postings.values) + len(queries.values) == 0
    sums, lines = _allocate_buffers(row_count, is_binary)
    visited = np.empty(row_count + k + 1, np.uint32)
    selected = np.empty(row_count + 1, np.uint32)
    key_buffer = allocate_key_buffer(row_count)
    keys = lines.intercepts.view(np.int64)
    sizes = np.empty(len(query_groups), np.int64)
    end = 0
    out_rows = np.empty(len(query_groups) * k, np.int32)
    out_values = np.empty(len(query_groups) * k)
    for query, group in enumerate(query_groups):
        count, query_total = _accumulate_query(index, queries, query, sums, visited)
        disjoint_count = k if len(disjoint_order) else 0
        if index.metric_code in (COSINE, BRAY_CURTIS):
            # Under these metrics, every overlapping row is nearer than every disjoint row.
            for row in visited[:count]:
                if disjoint_count == 0:
                    break
                disjoint_count -= index.groups[row] != group and (
                    is_binary or sums.pair_sums[row] > 0
                )
        count += _append_disjoint_rows(
            disjoint_order, index.groups, group, sums, visited[count : count + disjoint_count]
        )
        count = _collect_lines(index, group, query_total, sums, visited[:count], lines)
        _evaluate_lines(soft_zero, asymmetry, lines.intercepts[:count], lines.slopes)
        if count > k:
            tolerance = np.int64(DISTANCE_TOLERANCE)
            select_k_smallest(keys[:count], lines.rows, k, tolerance, key_buffer, selected)
        sizes[query] = min(k, count)
        neighbor_rows = out_rows[end : end + sizes[query]]
        neighbor_values = out_values[end : end + sizes[query]]
        for i in range(len(neighbor_rows)):
            line = selected[i] if count > k else np.uint32(i)
            neighbor_rows[i], neighbor_values[i] = lines.rows[line], lines.intercepts[line]
        end += sizes[query]
    return sizes, out_rows[:end], out_values[:end]


@jit_cached
def find_candidate_lines(
    index: IndexData, queries: SparseRows, query_groups: np.ndarray, plan: PruningPlan
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the intercepts, slopes, rows and sizes of `Candidates` for the plan's first tier.

    It computes the line of every row, so it suits data in which most pairs share a column.
    """
    row_count = len(index.row_totals)
    k = plan.tiers[0]
    is_binary = len(index.postings.values) + len(queries.values) == 0
    sums, lines = _allocate_buffers(row_count, is_binary)
    visited = np.empty(row_count + 1, np.uint32)
    all_rows = np.arange(row_count).astype(np.uint32)
    bounds = np.empty(len(plan.final_knots) + STREAM_SEGMENT_COUNT, np.int64)
    is_needed = np.empty(row_count, np.uint8)
    scratch = np.empty(4 * row_count, np.int64), allocate_key_buffer(row_count)
    # The output has capacity for every pair, but only the pages that are written use memory.
    capacity = len(query_groups) * row_count
    sizes = np.empty((len(query_groups), 1), np.int64)
    end = 0
    out_intercepts = np.empty(capacity)
    out_slopes = np.empty(capacity)
    out_rows = np.empty(capacity, np.int32)
    for query, group in enumerate(query_groups):
        query_total = _accumulate_query(index, queries, query, sums, visited)[1]
        count = _collect_lines(index, group, query_total, sums, all_rows, lines)
        intercepts = lines.intercepts[:count]
        slopes = lines.slopes[:count]

        # Filter cheaply by the bounds of the first lines, then prune the remainder at all knots.
        seeds = min(count, _SEED_LINES_PER_NEIGHBOR * k)
        mark_needed_lines(
            intercepts[:seeds], slopes[:seeds], k, plan.stream_knots, bounds, is_needed, scratch
        )
        mark_below_bounds(
            intercepts[seeds:], slopes[seeds:], plan.stream_knots, bounds, is_needed[seeds:]
        )
        count = filter_lines(intercepts, slopes, lines.rows, is_needed)
        mark_needed_lines(
            intercepts[:count], slopes[:count], k, plan.final_knots, bounds, is_needed, scratch
        )
        sizes[query, 0] = filter_lines(intercepts[:count], slopes[:count], lines.rows, is_needed)

        for i in range(sizes[query, 0]):
            line = intercepts[i], slopes[i], lines.rows[i]
            out_intercepts[end + i], out_slopes[end + i], out_rows[end + i] = line
        end += sizes[query, 0]
    return out_intercepts[:end], out_slopes[:end], out_rows[:end], sizes
