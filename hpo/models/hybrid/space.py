"""The default ranges of the hybrid kNN, and of the parameters that weight a user's history."""

from typing import Any

import numpy as np

from hpo.config.parameters import SearchSpaceSpec
from hpo.config.space import Space, parse_space
from hpo.errors import HpoError
from hpo.models.base import SpaceRequest
from hpo.models.hybrid.parameters import HISTORY_PARAMETERS, HYBRID_KNN_PARAMETERS
from hpo.models.user_knn.space import estimate_query_overlap
from hpo.tasks.recommendation import RecommendationTask

MODEL_NAME = "hybrid_knn"
TERM_RANGES: dict[str, Any] = {
    "item_fraction": {"low": 0.0, "high": 1.0},
    "low_rank_weight": {"low": 0.01, "high": 3.0, "log": True},
}
# The first trial of a search. It lies near the best trials of several public data sets.
STARTING_VALUES: dict[str, Any] = {
    "soft_zero": 0.85,
    "idf": 0.4,
    "asymmetry": 0.6,
    "power": 1.5,
    "voter_discount": -0.2,
    "popularity_discount": 0.3,
    "item_fraction": 0.25,
    "low_rank_weight": 0.25,
    "k": 250,
}
# The second trial. Where lists are short, the user term alone is often best.
_USER_TERM_STARTING_VALUES = {
    "idf": 0.6,
    "power": 1.0,
    "voter_discount": -0.1,
    "popularity_discount": 0.15,
    "item_fraction": 0.05,
    "low_rank_weight": 0.02,
}
# A log's next items are more often popular ones than its randomly hidden items are.
_TIMED_STARTING_VALUES = {
    "asymmetry": 0.4,
    "voter_discount": 0.1,
    "popularity_discount": 0.15,
    "position_decay": 0.3,
    "repeat_weight": 0.6,
    "k": 400,
}
_ROWS_PER_RANK = 64
_RANK_BOUNDS = (32, 448)
_HALF_LIFE_FACTORS = (0.02, 50.0)  # times the typical length of a user's history


def get_hybrid_space(
    task: RecommendationTask, spec: SearchSpaceSpec, space: Space, request: SpaceRequest
) -> Space:
    """Return the default dimensions that `request` does not name, or raise `HpoError`.

    `space` has the default ranges of the user kNN already.
    """
    given = request.given
    _check_history_parameters(task, given)
    ranges = {} if request.is_plain else get_history_ranges(task)
    models = space.get("model")
    if "model" not in given and _is_hybrid_default(space, given):
        ranges["model"] = MODEL_NAME
    if "model" in ranges or (models and models.match_value(MODEL_NAME)):
        ranges |= {} if request.is_grid else TERM_RANGES
        ranges["rank"] = get_default_rank(task)
    return parse_space({name: ranges[name] for name in ranges if name not in given}, spec)


def get_history_ranges(task: RecommendationTask) -> dict[str, Any]:
    """Return the default ranges of recency and repeats, if the data has them."""
    events = task.train.events
    if events is None:
        return {}
    # The search starts with the first. Quantities need damping, and "binary" would undo the decay.
    has_quantities = (events.counts != 1).any()
    ranges: dict[str, Any] = {"transform": ["log", "none"] if has_quantities else ["none", "log"]}
    history_lengths = events.ages[events.starts[:-1][events.sizes > 0]]
    if history_lengths.any():
        # The median over users would be minutes where most users have a single session.
        typical_length = history_lengths[history_lengths > 0].mean()
        low, high = (float(f"{factor * typical_length:.1g}") for factor in _HALF_LIFE_FACTORS)
        ranges["half_life"] = {"low": low, "high": high, "log": True}
        ranges["position_decay"] = {"low": 0.0, "high": 2.5}
    if task.validation.repeats:
        ranges["repeat_weight"] = {"low": 0.03, "high": 30.0, "log": True}
    return ranges


def get_default_rank(task: RecommendationTask) -> int:
    size = min(task.train.values.shape)
    return max(min(int(np.clip(size // _ROWS_PER_RANK, *_RANK_BOUNDS)), size // 4), 1)


def list_starting_values(task: RecommendationTask, space: Space) -> list[dict[str, Any]]:
    """Return the points of `space` that a search tries first."""
    first = STARTING_VALUES | (_TIMED_STARTING_VALUES if task.train.events else {})
    second = first | _USER_TERM_STARTING_VALUES
    return [_find_nearest_values(space, preferred) for preferred in (first, second)]


def _find_nearest_values(space: Space, preferred: dict[str, Any]) -> dict[str, Any]:
    """Return the point of `space` that is nearest to `preferred`, and otherwise central."""
    values: dict[str, Any] = {}
    for name, dimension in space.items():
        numbers = dimension.numeric_values
        value = None
        if name in preferred and numbers:
            value = dimension.match_value(min(max(preferred[name], min(numbers)), max(numbers)))
        values[name] = dimension.from_unit(0.5 if numbers else 0) if value is None else value
    return values | {"model": MODEL_NAME}


def estimate_trial_seconds(task: RecommendationTask, query_count: int) -> float:
    """Estimate the CPU time of a trial in the default space, from the entries that it visits.

    The coefficients are nanoseconds, measured on the machine of docs/benchmarks.md.
    """
    user_count, item_count = task.train.values.shape
    cell_count = task.frequency.sum()
    overlap = estimate_query_overlap(task)
    # A neighbor is more often a long list than a short one.
    neighbor_votes = min(STARTING_VALUES["k"], user_count, overlap) * 2 * cell_count / user_count
    item_votes = cell_count / user_count * min(200, item_count)
    query_nanoseconds = (
        2 * overlap
        + 5 * min(overlap, user_count)
        + 3 * (neighbor_votes + item_votes)
        + 8 * min(neighbor_votes + item_votes, item_count)
        + 80 * get_default_rank(task)
    )
    decay_nanoseconds = 100 * len(task.train.events.items) if task.train.events else 0
    return float(query_count * query_nanoseconds + decay_nanoseconds) / 1e9


def _is_hybrid_default(space: Space, given: Space) -> bool:
    """The hybrid replaces the default pair of kNNs, if it has every parameter that is `given`."""
    names = {parameter.name for parameter in (*HYBRID_KNN_PARAMETERS, *HISTORY_PARAMETERS)}
    names_terms = bool(given.keys() & {*TERM_RANGES, "rank"})
    return given.keys() <= names and ("model" in space or names_terms)


def _check_history_parameters(task: RecommendationTask, given: Space) -> None:
    for parameter in HISTORY_PARAMETERS:
        name = parameter.name
        if not (name in given and any(given[name].numeric_values)):
            continue
        if task.train.events is None:
            raise HpoError(
                f"[space] gives {name}, but the training records have no times. Remove it, or "
                "name their column as `time` under [data]."
            )
        if name == "repeat_weight" and not task.validation.repeats:
            raise HpoError(
                "[space] gives repeat_weight, but repeats are not recommended. Remove it, or set "
                "repeats = true under [validation]."
            )
