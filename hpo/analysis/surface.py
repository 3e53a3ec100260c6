"""The score on a regular grid through the best trial. Sampled trials are too sparse to show it."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count

from hpo.config.space import Choices, Dimension, Space, round_significant
from hpo.models.cache import Cache, MemoryCache, OverlayCache
from hpo.models.catalog import ModelCatalog
from hpo.models.objective import Objective
from hpo.samplers.search_space import Point, SearchSpace
from hpo.splitting.split import Split

_GRID_SIZES = ((3, 8), (2, 8), (2, 4))  # (axes, steps per axis), in order of preference
_MAX_CPU_SECONDS = 20
# A model whose every trial is slow gets a sample of the queries, if there are twice as many.
_SAMPLE_SIZE = 2000
_MAX_SAMPLE_CPU_SECONDS = 5  # for a grid other than the coarsest


class ScoreSurface(NamedTuple):
    center: dict[str, Any]  # the best trial's parameter values
    axes: dict[str, list[Any]]  # the values of the x, the y and the optional layer parameter
    scores: np.ndarray  # (layers, y, x)
    sample_size: int | None = None  # the number of queries, if they are a sample of the split's

    def get_center_score(self) -> float:
        """Return the score at the best trial's values."""
        indices = tuple(values.index(self.center[name]) for name, values in self.axes.items())
        return self.scores.T[indices].item()

    def find_best_point(self, maximize: bool) -> tuple[Point, float]:
        """Return the values on `axes` of the best grid point, and its score."""
        flat_index = self.scores.argmax() if maximize else self.scores.argmin()
        indices = np.unravel_index(flat_index, self.scores.shape)[::-1]
        point = {
            name: values[index]
            for (name, values), index in zip(self.axes.items(), indices, strict=False)
        }
        return point, float(self.scores.flat[flat_index])


def compute_score_surface(
    catalog: ModelCatalog,
    split: Split,
    search_space: SearchSpace,
    center: Point,
    ranked_names: Iterable[str],
    study_cache: Cache,
) -> ScoreSurface | None:
    """Score `split` while two or three numeric parameters of `center` vary within `search_space`.

    Args:
        ranked_names: Parameter names, the most important first.
        study_cache: The search's cache for `split`, which is only read.

    Returns:
        None if fewer than two parameters can vary, if the coarsest grid would take more than
        `_MAX_CPU_SECONDS`, or if a custom score fails at any point.
    """
    names = _select_axes(search_space, center, ranked_names)
    if len(names) < 2:
        return None
    grids = [
        {
            name: _make_axis_values(search_space.dimensions[name], center[name], step_count)
            for name in names[:axis_count]
        }
        for axis_count, step_count in _GRID_SIZES
    ]
    space: Space = {name: Choices((value,)) for name, value in center.items()}
    space |= {name: Choices(tuple(values)) for name, values in grids[0].items()}
    cache = OverlayCache(study_cache)
    timed_objective = Objective(catalog, split, space, cache, threads=1)
    make_objective: Callable[[], Objective] = partial(
        Objective, catalog, split, space, cache, cpu_count()
    )
    sample_size, time_limits = None, [_MAX_CPU_SECONDS] * len(grids)
    if len(split.rows) >= 2 * _SAMPLE_SIZE and (
        timed_objective.shares_fits_with_subsample(center)
        or search_space.get_trial_cost(center) > 1
    ):
        selection = np.linspace(0, len(split.rows) - 1, _SAMPLE_SIZE, dtype=int)
        make_objective = partial(timed_objective.make_subsample, selection, MemoryCache())
        timed_objective, sample_size = make_objective(), _SAMPLE_SIZE
        time_limits[:-1] = [_MAX_SAMPLE_CPU_SECONDS] * (len(grids) - 1)
    seconds_per_point = _time_evaluation(timed_objective, search_space, center)
    for axes, time_limit in zip(grids, time_limits, strict=True):
        if seconds_per_point * math.prod(map(len, axes.values())) < time_limit:
            scores = _score_grid(make_objective, search_space, center, axes)
            is_complete = not np.isnan(scores).any()
            return ScoreSurface(center, axes, scores, sample_size) if is_complete else None
    return None


def _score_grid(
    make_objective: Callable[[], Objective],
    search_space: SearchSpace,
    center: Point,
    axes: dict[str, list[Any]],
) -> np.ndarray:
    """Return the (layers, y, x) scores on `axes`, with NaN where a score fails."""
    x_name, y_name, *layer_names = axes

    def score_line(x_values: Sequence[Any], variations: list[Point]) -> np.ndarray:
        """Return (variations, x) scores. They share a neighbor search, and each x has one batch."""
        objective = make_objective()
        make_params = partial(search_space.make_params, unit=objective.get_typical_distance)
        points = [center | {x_name: x_value} for x_value in x_values]
        batches = [[make_params(point | values) for values in variations] for point in points]
        if search_space.spec[x_name].batched:
            results = list(map(objective.evaluate, batches))
        else:
            results = objective.evaluate_grid(batches)
        return np.array([[result.score for result in batch] for batch in results], float).T

    x_values, rows = axes[x_name], [{y_name: value} for value in axes[y_name]]
    with ThreadPoolExecutor(cpu_count()) as pool:
        if search_space.spec[y_name].batched:  # then there are no layers
            parts = batched(x_values, math.ceil(len(x_values) / cpu_count()), strict=False)
            return np.hstack(list(pool.map(partial(score_line, variations=rows), parts)))[None]
        layers = [{name: value} for name in layer_names for value in axes[name]] or [{}]
        variations_by_row = [[row | layer for layer in layers] for row in rows]
        return np.stack(list(pool.map(partial(score_line, x_values), variations_by_row)), axis=1)


def _time_evaluation(objective: Objective, search_space: SearchSpace, point: Point) -> float:
    """Return the CPU seconds that one evaluation of `point` takes with a warm cache.

    `objective` must use one thread, because the process's other threads may have unrelated work.
    """
    batch = [search_space.make_params(point, objective.get_typical_distance)]
    objective.evaluate(batch)
    start_time = time.thread_time()
    objective.evaluate(batch)
    return time.thread_time() - start_time


def _select_axes(
    search_space: SearchSpace, center: Point, ranked_names: Iterable[str]
) -> list[str]:
    """Return up to three names, of which at most one needs a new neighbor search for each value."""
    batching, reusing, searching = [], [], []
    for name in dict.fromkeys([*ranked_names, *center]):
        if name not in center or isinstance(center[name], str):
            continue
        if len(search_space.dimensions[name].numeric_values) < 2:
            continue
        parameter = search_space.spec[name]
        if parameter.batched:
            batching.append(name)
        elif parameter.reuses_neighbors:
            reusing.append(name)
        elif not parameter.requires_reindex:
            searching.append(name)
    if not reusing:
        return batching[:1] + searching[:1]
    y_candidates = searching + reusing[1:]
    return reusing[:1] + y_candidates[:1] + batching[:1]


def _make_axis_values(dimension: Dimension, center_value: Any, step_count: int) -> list[Any]:
    """Return about `step_count` sorted numbers that span `dimension`, including `center_value`."""
    if dimension.size <= 1.5 * step_count:
        values = list(dimension.values)
    else:
        fractions = np.linspace(0, 1, step_count).tolist()
        values = [dimension.from_unit(fraction) for fraction in fractions]
    other_values = {
        round_significant(value)
        for value in values
        if not isinstance(value, str) and value != center_value
    }
    return sorted(other_values | {center_value})
