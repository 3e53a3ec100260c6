"""Parameter importance: each parameter's fraction of the score's variance over the search space.

The fractions are Shapley effects (Owen, 2014), so an interaction is split evenly between its
parameters. A sampler concentrates its trials near the optimum, which biases their variance. The
variance is therefore that of a surrogate forest, evaluated at points spread uniformly over the
sampled values. The forest interpolates the trials, so on a full grid it equals the score.
"""

import math
from collections.abc import Callable

import numpy as np

from hpo.analysis.trial_table import UNUSED, ParameterColumn, TrialTable

_MIN_TRIALS = 10  # unless the space has fewer points
_MAX_TRIALS = 4000
_TREE_COUNT = 32
_PATH_COUNT = 2048

# Maps (points, parameters) level codes to (points,) standardized scores.
type _Surrogate = Callable[[np.ndarray], np.ndarray]


def compute_parameter_importances(table: TrialTable) -> dict[str, float]:
    """Return fractions that sum to 1, largest first, or {} if trials are too few or all tie."""
    columns = list(table.columns.values())
    space_size = math.prod(
        len(column.levels) if column.is_discrete else math.inf for column in columns
    )
    if not columns or len(table.scores) < min(_MIN_TRIALS, space_size) or not np.ptp(table.scores):
        return {}
    effects = np.maximum(_estimate_shapley_effects(_fit_surrogate(table), columns), 0)
    if not effects.any():
        return {}
    fractions = effects / effects.sum()
    order = np.argsort(-fractions, kind="stable")
    return {columns[index].name: float(fractions[index]) for index in order}


def _fit_surrogate(table: TrialTable) -> _Surrogate:
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.tree import DecisionTreeClassifier

    columns = list(table.columns.values())
    rows = np.random.default_rng(0).permutation(len(table.scores))[:_MAX_TRIALS]
    codes = np.column_stack([column.codes[rows] for column in columns])
    scores = (table.scores[rows] - table.scores.mean()) / table.scores.std()
    forest = ExtraTreesRegressor(_TREE_COUNT, random_state=0).fit(codes, scores)

    # Whether a conditional parameter is active depends on the discrete parameters before it.
    conditions = []
    for index, column in enumerate(columns):
        parents = [parent for parent in range(index) if columns[parent].is_discrete]
        if parents and not column.active_mask.all():
            classifier = DecisionTreeClassifier(random_state=0)
            classifier.fit(codes[:, parents], column.active_mask[rows])
            conditions.append((index, parents, classifier))

    def predict_scores(points: np.ndarray) -> np.ndarray:
        points = points.copy()
        for index, parents, classifier in conditions:
            points[~classifier.predict(points[:, parents]), index] = UNUSED
        return forest.predict(points)

    return predict_scores


def _estimate_shapley_effects(surrogate: _Surrogate, columns: list[ParameterColumn]) -> np.ndarray:
    """Return (parameters,) effects, estimated on paths between pairs of quasi-random points.

    A path changes one parameter at a time, in random order. Half the square of its total change in
    score estimates the variance, and each step is credited in proportion to its own change.
    """
    from scipy.stats import qmc

    parameter_count = len(columns)
    samples = qmc.Sobol(3 * parameter_count, rng=0).random(_PATH_COUNT)
    start_samples, end_samples, order_samples = samples.T.reshape(3, parameter_count, _PATH_COUNT)

    def to_codes(coordinates: np.ndarray) -> np.ndarray:
        pairs = zip(columns, coordinates, strict=True)
        return np.column_stack([column.find_nearest_codes(values) for column, values in pairs])

    start, end = to_codes(start_samples), to_codes(end_samples)
    change_steps = order_samples.T.argsort(axis=1)  # (paths, parameters)
    is_changed = change_steps[:, None] < np.arange(parameter_count + 1)[:, None]
    points = np.where(is_changed, end[:, None], start[:, None])  # (paths, steps, parameters)
    path_scores = surrogate(points.reshape(-1, parameter_count)).reshape(_PATH_COUNT, -1)
    step_changes = np.take_along_axis(np.diff(path_scores), change_steps, axis=1)
    total_changes = path_scores[:, -1:] - path_scores[:, :1]
    return (step_changes * total_changes).mean(axis=0) / 2
