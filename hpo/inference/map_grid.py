"""Predict the cells of a regular grid over the training area, for `hpo predict --grid`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hpo.data.coordinates import find_coordinates
from hpo.data.dataset import DataKind, Dataset
from hpo.data.names import format_names
from hpo.errors import HpoError
from hpo.inference.predictor import Predictor
from hpo.inference.submission import write_submission

MAX_CELLS = 50_000_000
_CELLS_PER_BATCH = 100_000


def write_grid_predictions(
    predictor: Predictor, cell_size: float, output: Path, **options: Any
) -> int:
    """Write each cell's prediction and the coordinates of its center, and return their number.

    `cell_size` is in the units of the coordinates. `options` are those of `write_submission`.
    """
    train = predictor.task.train
    x_column, y_column = _find_axes(train)
    batches = _iter_cells(train, _compute_centers(train, cell_size), x_column, y_column)
    return write_submission(predictor, batches, output, None, keep=train.columns, **options)


def _find_axes(train: Dataset) -> tuple[int, int]:
    """Return the columns of x and y, or of the longitude and the latitude."""
    if train.kind is not DataKind.TABLE:
        raise HpoError("--grid is for a table of coordinates, not for lists of items. Give a FILE.")
    is_plane = len(train.feature_names) == len(train.columns) == 2
    columns = find_coordinates(train) if is_plane and not (train.levels or train.dates) else None
    if columns is None or np.isnan(train.values).all(axis=0).any():
        raise HpoError(
            "--grid needs a model whose only features are two coordinates, and this one has "
            f"{format_names(train.feature_names)}. Give a FILE with those features for each cell."
        )
    return columns[1], columns[0]


def _compute_centers(train: Dataset, cell_size: float) -> list[np.ndarray]:
    """Return the cells' centers along each column. Their edges are multiples of `cell_size`."""
    if not 0 < cell_size < math.inf:
        raise HpoError(f"--grid cannot be {cell_size:g}. Give a cell size above 0.")
    lows, highs = np.nanmin(train.values, axis=0), np.nanmax(train.values, axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        starts = np.floor(lows / cell_size)
        counts = np.maximum(np.ceil(highs / cell_size) - starts, 1)
        is_too_fine = not counts.prod() <= MAX_CELLS
    if is_too_fine:
        width, height = highs - lows
        raise HpoError(
            f"--grid {cell_size:g} divides the training area of {width:g} × {height:g} into more "
            f"than {MAX_CELLS:,} cells. Give a larger cell size, in the units of the coordinates."
        )
    decimals = max(0, 9 - math.floor(math.log10(cell_size)))  # which removes rounding error
    return [
        ((start + np.arange(count) + 0.5) * cell_size).round(decimals)
        for start, count in zip(starts, counts, strict=True)
    ]


def _iter_cells(
    train: Dataset, centers: list[np.ndarray], x_column: int, y_column: int
) -> Iterator[tuple[Dataset, list[np.ndarray]]]:
    """Yield the cells with their coordinate columns, in raster order from the north-west."""
    x_centers, y_centers = centers[x_column], centers[y_column][::-1]
    cell_count = len(x_centers) * len(y_centers)
    for start in range(0, cell_count, _CELLS_PER_BATCH):
        cells = np.arange(start, min(start + _CELLS_PER_BATCH, cell_count))
        y_indices, x_indices = np.divmod(cells, len(x_centers))
        by_column = {x_column: x_centers[x_indices], y_column: y_centers[y_indices]}
        columns = [by_column[0], by_column[1]]
        ids = (cells + 1).astype(str)
        yield Dataset(ids, train.columns, np.column_stack(columns), kind=DataKind.TABLE), columns
