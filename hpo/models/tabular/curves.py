"""Piecewise-linear functions of a table's columns, all evaluated in one compiled call.

One NumPy call per column would take milliseconds for a single row of a wide table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpo.neighbors.jit import jit_cached, jit_internal

_ROWS_PER_BLOCK = 256  # that search a curve's knots together


class Curve(NamedTuple):
    """A function of one column that is constant beyond its knots, or the identity without knots."""

    source: int  # the column's index
    knots: np.ndarray = np.empty(0)  # ascending
    heights: np.ndarray = np.empty(0)


class Curves:
    """A transform that has one output column for each of `curves`."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        self._sources = np.array([curve.source for curve in curves], np.int64)
        self._starts = np.cumsum([0, *(len(curve.knots) for curve in curves)])
        self._knots = np.concatenate([np.empty(0), *(curve.knots for curve in curves)])
        self._heights = np.concatenate([np.empty(0), *(curve.heights for curve in curves)])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map (rows, columns) `values` to (rows, curves)."""
        return _evaluate_curves(values, self._sources, self._starts, self._knots, self._heights)


@jit_internal
def _locate_segment(knots: np.ndarray, start: int, stop: int, x: float) -> tuple[int, int, float]:
    """Return the knots in `start:stop` that enclose `x`, and its fractional position between."""
    low, high = start, stop - 1
    if x <= knots[low]:
        return low, low, 0.0
    if x >= knots[high]:
        return high, high, 0.0
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if knots[middle] <= x else (low, middle)
    return low, high, (x - knots[low]) / (knots[high] - knots[low])


@jit_internal
def _bisect_knots(
    knots: np.ndarray, start: int, stop: int, values: np.ndarray, lows: np.ndarray
) -> None:
    """Write to `lows` the last knot in `start:stop` at or below each of `values`, or `start`.

    All values take each step together and without branches, so the CPU overlaps their reads.
    """
    for i in range(len(values)):
        lows[i] = start
    size = stop - start
    while size > 1:
        half = size >> 1
        for i in range(len(values)):
            lows[i] += half * (knots[np.uint64(lows[i] + half)] <= values[i])
        size -= half


@jit_cached
def _evaluate_curves(
    values: np.ndarray,
    sources: np.ndarray,
    starts: np.ndarray,
    knots: np.ndarray,
    heights: np.ndarray,
) -> np.ndarray:
    result = np.empty((len(values), len(sources)))
    lows = np.empty(_ROWS_PER_BLOCK, np.int64)
    for first_row in range(0, len(values), _ROWS_PER_BLOCK):
        for curve in range(len(sources)):
            start, stop = starts[curve], starts[curve + 1]
            column = values[first_row : first_row + _ROWS_PER_BLOCK, sources[curve]]
            _bisect_knots(knots, start, stop, column, lows)
            for i in range(len(column)):
                x = column[i]
                if start < stop:
                    low, high, fraction = _locate_segment(knots, lows[i], min(lows[i] + 2, stop), x)
                    x = heights[low] + fraction * (heights[high] - heights[low])
                result[first_row + i, curve] = x
    return result


@jit_cached
def sum_curves(
    values: np.ndarray, starts: np.ndarray, knots: np.ndarray, heights: np.ndarray
) -> np.ndarray:
    """Return the (rows, outputs) sums of one curve per column of `values`.

    Column j has the `knots` and (knots, outputs) `heights` from `starts[j]` to `starts[j + 1]`.
    """
    sums = np.zeros((len(values), heights.shape[1]))
    for row in range(len(values)):
        for column in range(values.shape[1]):
            start, stop = starts[column], starts[column + 1]
            if start < stop:
                low, high, fraction = _locate_segment(knots, start, stop, values[row, column])
                for output in range(heights.shape[1]):
                    rise = heights[high, output] - heights[low, output]
                    sums[row, output] += heights[low, output] + fraction * rise
    return sums
