"""Target encodings of all categories of a table at once.

The levels of all categories share one sequence of indices, so a few NumPy calls encode any number
of categories. Every sum is a `bincount`, which adds in order and so is the same on every machine.
"""

import numpy as np

MAX_PRIOR_ROWS = 1000  # the strongest shrinkage of a target encoding


def encode_targets(
    levels: np.ndarray, level_categories: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return each level's mean target minus the overall mean, with random-effects shrinkage.

    The smaller the variance between a category's levels is, the more rows a level needs to move
    away from 0.

    Args:
        levels: (rows, categories) level indices.
        level_categories: (levels,) the category of each level.
        targets: (rows, outputs).

    Returns:
        The (levels, outputs) encodings.
    """
    row_count, category_count = levels.shape
    encodings = np.zeros((len(level_categories), targets.shape[1]))
    if not levels.size:
        return encodings
    sizes = np.bincount(levels.ravel(), minlength=len(level_categories)).astype(np.float64)
    seen_counts = np.bincount(level_categories, sizes > 0)
    is_encoded = (seen_counts > 1) & (seen_counts < row_count)
    effective_rows = row_count - np.bincount(level_categories, sizes * sizes) / row_count
    for output, target in enumerate(targets.T):
        centered = target - _sum_in_order(target) / row_count
        sums = np.bincount(levels.ravel(), centered.repeat(category_count), len(sizes))
        between_squares = np.bincount(level_categories, sums * sums / np.maximum(sizes, 1))
        within_squares = np.maximum(_sum_in_order(centered * centered) - between_squares, 0)
        with np.errstate(divide="ignore", invalid="ignore"):  # such results are replaced below
            within_variance = within_squares / (row_count - seen_counts)
            excess_squares = between_squares - (seen_counts - 1) * within_variance
            between_variance = excess_squares / effective_rows
            prior_rows = np.clip(within_variance / between_variance, 1, MAX_PRIOR_ROWS)
        prior_rows = np.where(between_variance > 0, prior_rows, MAX_PRIOR_ROWS)
        prior_rows = np.where(is_encoded, prior_rows, np.inf)
        encodings[:, output] = sums / (sizes + prior_rows[level_categories])
    return encodings


def _sum_in_order(values: np.ndarray) -> float:
    return float(values.cumsum()[-1])
