"""Learn one weight for each column of a distance, by stochastic gradient descent.

The loss is the squared error of a vote in which each row has the weight exp(−distance), and no
query gets a vote from its own group. Each step uses a sample of queries and a sample of rows.
"""

import numpy as np

from hpo.models.tabular.adam import Adam
from hpo.neighbors.voting.gradient import LevelValues, VoteSample, compute_vote_gradient

STEP_COUNT = 200
QUERIES_PER_STEP = 64
MIN_SAMPLED_ROWS = 512
MAX_SAMPLED_ROWS = 12_000  # more rows let the neighbors resolve finer interactions
CELLS_PER_STEP = 900_000  # rows × columns, so wide tables use fewer rows
STEPS_PER_ROW_SAMPLE = 10
LEARNING_RATE = 0.1
INITIAL_DISTANCE_DEVIATION = 1.5  # the standard deviation of a query's distances at the start
MIN_ROWS_PER_LEVEL = 4  # of the sampled rows; a category with more levels gains nothing by lookups
PRIOR_STRENGTH = 0.2  # in rows; penalizes deviations from the initial ratios of the weights


def learn_weights(
    columns: np.ndarray,
    outputs: np.ndarray,
    groups: np.ndarray,
    initial_ratios: np.ndarray,
    power: int,
    parameter_indices: np.ndarray,
    categories: list[np.ndarray],
) -> np.ndarray:
    """Return a weight for each column of (rows, columns) `columns`, under the Minkowski `power`.

    The weights start proportional to `initial_ratios`. Columns with the same entry in
    `parameter_indices` share one parameter, and so keep their ratios. `power` is 1 or 2.
    `categories` lists the column indices of each categorical feature, which only saves time.
    """
    rng = np.random.default_rng(0)
    row_count, column_count = columns.shape
    columns = columns.astype(np.float32)
    output_deviation = np.sqrt(outputs.var(axis=0).sum())
    outputs = ((outputs - outputs.mean(axis=0)) / (output_deviation or 1)).astype(np.float32)
    affordable_rows = max(CELLS_PER_STEP // column_count, MIN_SAMPLED_ROWS)
    sample_size = min(row_count, MAX_SAMPLED_ROWS, affordable_rows)

    probe = columns[rng.permutation(row_count)[:MIN_SAMPLED_ROWS]] * initial_ratios
    distances = np.array(
        [np.linalg.norm(probe - query, power, axis=1) for query in probe[:QUERIES_PER_STEP]]
    )
    distance_deviation = distances.std(axis=1).mean() or 1
    initial_weights = initial_ratios * INITIAL_DISTANCE_DEVIATION / distance_deviation

    order, levels, level_values = tabulate_levels(
        columns, categories, sample_size // MIN_ROWS_PER_LEVEL
    )
    feature_count = column_count - len(np.unique(level_values.columns))
    data = VoteSample(columns.take(order[:feature_count], axis=1), levels, outputs, groups)

    log_factors = np.zeros(parameter_indices.max() + 1)
    optimizer = Adam(LEARNING_RATE, STEP_COUNT)
    for step in range(STEP_COUNT):
        if step % STEPS_PER_ROW_SAMPLE == 0:
            voters = data.take(rng.choice(row_count, sample_size, replace=False))
        queries = data.take(rng.choice(row_count, min(row_count, QUERIES_PER_STEP), replace=False))
        weights = (initial_weights * np.exp(log_factors[parameter_indices])).astype(np.float32)
        ordered_gradient = compute_vote_gradient(
            queries, voters, level_values, weights[order], power
        )
        gradient = np.bincount(parameter_indices[order], ordered_gradient) / len(queries.groups)
        gradient = gradient + PRIOR_STRENGTH / row_count * (log_factors - log_factors.mean())
        log_factors += optimizer.compute_step(gradient)
    return initial_weights * np.exp(log_factors[parameter_indices])


def tabulate_levels(
    columns: np.ndarray, categories: list[np.ndarray], max_levels: int
) -> tuple[np.ndarray, np.ndarray, LevelValues]:
    """Find the distinct rows of each of `categories` that has at most `max_levels` of them.

    Returns:
        An order of the columns in which those categories come last, the (rows, categories) level
        indices, and each level's values by position in that order.
    """
    row_count, column_count = columns.shape
    is_tabulated = np.zeros(column_count, bool)
    levels, cell_counts = [np.empty((row_count, 0), np.int32)], [0]
    cell_columns, cell_values = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
    for indices in categories:
        block = columns.take(indices, axis=1)
        row_bytes = block.view(f"V{block[0].nbytes}")
        _, first_rows, codes = np.unique(row_bytes, return_index=True, return_inverse=True)
        if len(indices) > 1 and len(first_rows) <= max_levels:
            is_tabulated[indices] = True
            levels.append((codes + len(cell_counts) - 1).astype(np.int32))
            cell_counts += [len(indices)] * len(first_rows)
            cell_columns.append(np.tile(indices, len(first_rows)))
            cell_values.append(block[first_rows].ravel())
    order = np.argsort(is_tabulated, kind="stable")
    positions = np.argsort(order)[np.concatenate(cell_columns)]
    level_values = LevelValues(np.cumsum(cell_counts), positions, np.concatenate(cell_values))
    return order, np.hstack(levels), level_values
