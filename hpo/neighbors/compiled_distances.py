"""The compiled formulas of the metrics in `distances`.

x is a query and y a training row. Σ₁ sums over the query's present columns, and Σ₀ over the others.
A metric is computed in three stages:

1. `compute_terms` gives each column's terms of two sums: the *pair sum* Σ₁ f(x, y), and the
   *row sum* Σ₁ y^power. Σ₀ y^power is then the row's total minus its row sum.
2. `convert_sums_to_lines` turns the sums into a line, intercept + soft zero · slope. For cosine and
   Bray-Curtis the line is a ratio minus 1, which keeps small distances accurate.
3. `Metric.to_distance` maps the line's value to the distance.

The context search adds other terms to the distance, so it cannot compare line values. It uses the
*vector formulas* at the end of this module, which compute distances directly.

A new line needs a code with a branch in `compute_terms`, `sum_terms` and `convert_sums_to_lines`,
and its rule for disjoint rows in `inverted_index`. A new `Metric.vector_code` needs a branch in
both vector formulas.
"""

import numpy as np

from hpo.neighbors.distances import (
    BRAY_CURTIS,
    COSINE,
    EUCLIDEAN,
    JACCARD,
    MANHATTAN,
    SIGNED_COSINE,
)
from hpo.neighbors.jit import jit_inline, jit_internal
from hpo.neighbors.simd import vector
from hpo.neighbors.simd.alignment import LANE_COUNT
from hpo.neighbors.simd.vector import Vector
from hpo.neighbors.sparse_rows import SparseRows

COLUMNS_PER_PASS = 4  # the columns that `sum_terms` adds in one pass over a tile
DISJOINT_LINE_VALUE = 2.0**996  # of a pair that shares no column; its distance is exactly 1
_ROUNDING_NOISE = 2.0**-45  # a distance up to this, computed from a ratio, counts as 0


@jit_internal
def compute_terms(metric_code: int, x: float, y: float) -> tuple[float, float]:
    """Return one column's terms of the pair sum and of the row sum."""
    if metric_code == MANHATTAN:
        return abs(x - y), y
    if metric_code == EUCLIDEAN:
        return (x - y) * (x - y), y * y
    if metric_code == BRAY_CURTIS:
        return (x if x < y else y), y
    if metric_code == COSINE:
        return x * y, y * y
    # Formatting the value would allocate, which a `jit_internal` function cannot do.
    raise NotImplementedError("compute_terms has no branch for this `metric_code`.")


@jit_inline
def _add_four_columns(
    metric_code: int,
    x: np.ndarray,
    tile: np.ndarray,
    columns: np.ndarray,
    pair_sums: np.ndarray,
    row_sums: np.ndarray,
) -> None:
    """Add the terms of four `columns` in order, loading and storing each sum only once."""
    x0, x1, x2, x3 = x[columns[0]], x[columns[1]], x[columns[2]], x[columns[3]]
    y0, y1, y2, y3 = tile[columns[0]], tile[columns[1]], tile[columns[2]], tile[columns[3]]
    for i in range(len(y0)):
        pair0, row0 = compute_terms(metric_code, x0, y0[i])
        pair1, row1 = compute_terms(metric_code, x1, y1[i])
        pair2, row2 = compute_terms(metric_code, x2, y2[i])
        pair3, row3 = compute_terms(metric_code, x3, y3[i])
        pair_sums[i] = pair_sums[i] + pair0 + pair1 + pair2 + pair3
        row_sums[i] = row_sums[i] + row0 + row1 + row2 + row3


@jit_internal
def sum_terms(
    metric_code: int,
    x: np.ndarray,
    tile: np.ndarray,
    columns: np.ndarray,
    pair_sums: np.ndarray,
    row_sums: np.ndarray,
) -> None:
    """Write the (rows,) `pair_sums` and `row_sums` of a query `x` and a (columns, rows) `tile`.

    The sums run over the indices in `columns`, whose length is a multiple of COLUMNS_PER_PASS.
    """
    for i in range(tile.shape[1]):
        pair_sums[i] = row_sums[i] = 0.0
    for start in range(0, len(columns), COLUMNS_PER_PASS):
        pass_columns = columns[start : start + COLUMNS_PER_PASS]
        # A constant code compiles to a separate loop without branches, which vectorizes. Without
        # `int`, Numba would also analyze the function again for each literal.
        if metric_code == MANHATTAN:
            _add_four_columns(int(MANHATTAN), x, tile, pass_columns, pair_sums, row_sums)
        elif metric_code == EUCLIDEAN:
            _add_four_columns(int(EUCLIDEAN), x, tile, pass_columns, pair_sums, row_sums)
        elif metric_code == BRAY_CURTIS:
            _add_four_columns(int(BRAY_CURTIS), x, tile, pass_columns, pair_sums, row_sums)
        elif metric_code in (COSINE, SIGNED_COSINE):
            _add_four_columns(int(COSINE), x, tile, pass_columns, pair_sums, row_sums)
        else:
            raise NotImplementedError("sum_terms has no branch for this `metric_code`.")


@jit_internal
def convert_sums_to_lines(
    metric_code: int,
    query_total: float,
    row_totals: np.ndarray,
    pair_sums: np.ndarray,
    row_sums: np.ndarray,
) -> None:
    """Overwrite `pair_sums` with the lines' intercepts, and `row_sums` with their slopes.

    `query_total` and the (rows,) `row_totals` are sums of value^power over all columns.
    """
    if metric_code in (MANHATTAN, EUCLIDEAN):
        for i in range(len(row_totals)):
            row_sums[i] = row_totals[i] - row_sums[i]
    elif metric_code == SIGNED_COSINE:
        # intercept = 1 − Σxy / √(Σx² Σy²), or 1 if either row is zero; slope = 0
        for i in range(len(row_totals)):
            norm_product = np.sqrt(query_total * row_totals[i])
            distance = 1.0 - pair_sums[i] / norm_product if norm_product > 0 else 1.0
            pair_sums[i] = distance if distance > _ROUNDING_NOISE else 0.0
            row_sums[i] = 0.0
    elif metric_code == COSINE:
        # intercept = Σx² Σ₁y² / (Σxy)² − 1; slope = Σx² Σ₀y² / (Σxy)²
        for i in range(len(row_totals)):
            scale = query_total / (pair_sums[i] * pair_sums[i])
            pair_sums[i], row_sums[i] = _compute_ratio_line(
                scale, row_sums[i], row_totals[i] - row_sums[i]
            )
    elif metric_code == BRAY_CURTIS:
        # intercept = Σ₁(x + y) / 2Σmin − 1; slope = Σ₀y / 2Σmin
        for i in range(len(row_totals)):
            scale = 0.5 / pair_sums[i]
            pair_sums[i], row_sums[i] = _compute_ratio_line(
                scale, query_total + row_sums[i], row_totals[i] - row_sums[i]
            )
    else:
        raise NotImplementedError("convert_sums_to_lines has no branch for this `metric_code`.")


@jit_internal
def _compute_ratio_line(scale: float, present_sum: float, absent_sum: float) -> tuple[float, float]:
    """Return the intercept, present_sum · scale − 1, and the slope, absent_sum · scale.

    `scale` is infinite or NaN if the pair sum is 0 or too small to divide by. Such a pair counts
    as disjoint.
    """
    intercept = min(present_sum * scale - 1.0, DISJOINT_LINE_VALUE)
    slope = min(absent_sum * scale, DISJOINT_LINE_VALUE)
    intercept = intercept if intercept > _ROUNDING_NOISE else 0.0
    return (
        intercept if scale < np.inf else DISJOINT_LINE_VALUE,
        slope if scale < np.inf else 0.0,
    )


@jit_inline
def sum_vector_terms(
    vector_code: int,
    counts: tuple[np.ndarray, np.ndarray],
    leaf: int,
    cells: SparseRows,
    query: int,
) -> tuple[Vector, Vector]:
    """Return the pair sums and the row sums of one query in `cells` and the rows of one leaf.

    `counts` is a `context.blocks.LeafCounts`, which has one row in each lane.
    """
    slots, values = counts
    pair_sums = row_sums = vector.broadcast(0.0)
    for cell in range(cells.starts[query], cells.starts[query + 1]):
        x = cells.values[cell]
        y = vector.load(values, LANE_COUNT * slots[leaf, cells.columns[cell]])
        if vector_code == MANHATTAN:
            pair_sums, row_sums = pair_sums + vector.absolute(x - y), row_sums + y
        elif vector_code == EUCLIDEAN:
            pair_sums, row_sums = pair_sums + (x - y) * (x - y), row_sums + y * y
        elif vector_code == COSINE:
            pair_sums, row_sums = pair_sums + x * y, row_sums + y * y
        else:
            pair_sums, row_sums = pair_sums + vector.minimum(y, x), row_sums + y
    return pair_sums, row_sums


@jit_inline
def compute_vector_distances(
    vector_code: int, pair_sums: Vector, row_sums: Vector, absent_terms: Vector, query_total: float
) -> Vector:
    """Return the distance to each lane's row. `absent_terms` is soft zero · Σ₀ y^power."""
    if vector_code == MANHATTAN:
        return pair_sums + absent_terms
    if vector_code == EUCLIDEAN:
        return vector.sqrt(pair_sums + absent_terms)
    if vector_code == BRAY_CURTIS:
        distances = 1.0 - 2.0 * pair_sums / (query_total + row_sums + absent_terms)
    elif vector_code == JACCARD:
        distances = 1.0 - pair_sums / (query_total + row_sums - pair_sums + absent_terms)
    else:
        distances = 1.0 - pair_sums / vector.sqrt(query_total * (row_sums + absent_terms))
    distances = vector.minimum(distances, 1.0)  # this also maps the NaN of 0 / 0 to 1
    return vector.where(distances > _ROUNDING_NOISE, distances, 0.0)
