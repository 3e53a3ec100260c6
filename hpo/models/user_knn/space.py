"""The default space for user-item interactions, where item weights and discounts pay off."""

from typing import Any

import numpy as np

from hpo.config.parameters import SearchSpaceSpec
from hpo.config.space import Space, parse_space
from hpo.data.dataset import DataKind
from hpo.errors import HpoError
from hpo.models.base import SpaceRequest
from hpo.tasks.recommendation import RecommendationTask

INTERACTION_RANGES: dict[str, Any] = {
    "model": ["user_knn", "item_knn"],
    "transform": ["binary", "log"],
    "metric": "cosine",
    "soft_zero": {"low": 0.0, "high": 1.0},
    "idf": {"low": 0.0, "high": 1.5},
    "asymmetry": {"low": 0.0, "high": 1.0},
    "kernel": "similarity",
    "power": {"low": 0.3, "high": 6.0, "log": True},
    "vote": "transformed",
    "voter_discount": {"low": -1.2, "high": 1.0},
    "popularity_discount": {"low": -0.6, "high": 0.9},
    "k": {"low": 10, "high": 2000, "log": True},
}


def get_interaction_ranges(task: RecommendationTask) -> dict[str, Any]:
    """Return the default ranges for interactions, in the form of a study file's [space]."""
    return INTERACTION_RANGES | ({"transform": "binary"} if task.is_binary else {})


def get_interaction_space(
    task: RecommendationTask, spec: SearchSpaceSpec, request: SpaceRequest
) -> Space:
    """Return the default dimensions for interactions or for the item kNN alone, or else none."""
    given = request.given
    has_only_item_knn = "model" in given and not given["model"].match_value("user_knn")
    has_item_knn = "model" in given and given["model"].match_value("item_knn")
    excludes_cosine = "metric" in given and not given["metric"].match_value("cosine")
    if "asymmetry" in given and excludes_cosine and not has_item_knn:
        raise HpoError('In [space], asymmetry needs metric = "cosine". Add that, or remove it.')
    if request.is_plain or not (task.train.kind is DataKind.INTERACTIONS or has_only_item_knn):
        return {}
    ranges = get_interaction_ranges(task)
    defaults = {name: value for name, value in ranges.items() if name not in given}
    # A kernel width in the study file implies the kernel that uses it.
    if given.keys() & {*spec.scales.keys(), *spec.scales.values()}:
        defaults.pop("kernel", None)
    return parse_space(defaults, spec)


def estimate_query_overlap(task: RecommendationTask) -> float:
    """Return the mean number of training entries that lie in the items of a query."""
    return float(np.square(task.frequency, dtype=float).sum() / len(task.train))
