"""Which trials an earlier model version scored differently, and so must be scored again."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hpo.config.parameters import ModelParams
from hpo.data.coordinates import are_x_and_y
from hpo.data.dataset import DataKind, Dataset
from hpo.splitting.duplicates import group_duplicate_rows
from hpo.splitting.groups import merge_groups

_Rule = Callable[[Dataset, ModelParams, Mapping[str, Any]], bool]


def _is_affected_in_version_1(
    train: Dataset, params: ModelParams, attributes: Mapping[str, Any]
) -> bool:
    """Version 1 of the table models differed in two cases.

    The haversine metric took a column named x for the latitude, and a query whose kernel weights
    were all zero fell back on all k neighbors.
    """
    if train.kind is not DataKind.TABLE:
        return False
    has_swapped_coordinates = params.metric == "haversine" and are_x_and_y(train.columns)
    return has_swapped_coordinates or attributes.get("fallback_share", 0) > 0


# The rule for version N selects the trials whose scores changed from version N to N + 1.
_RULES: dict[int, _Rule] = {1: _is_affected_in_version_1}


def regroup_leaked_rows(train: Dataset, stored_groups: np.ndarray) -> np.ndarray | None:
    """Return new (rows,) validation groups if `stored_groups` separate duplicates, or else None.

    Version 1 grouped no duplicates, and version 2 none in data with over ten repeats of each row.
    Every trial of such a study is scored again, on new splits.
    """
    if (duplicates := group_duplicate_rows(train)) is None:
        return None
    groups = merge_groups(stored_groups, duplicates)
    return groups if groups.max() + 1 < len(np.unique(stored_groups)) else None


def needs_rescoring(
    version: int, train: Dataset, params: ModelParams, attributes: Mapping[str, Any]
) -> bool:
    """Return whether a trial that model `version` scored would now get another score.

    `params` and `attributes` are the trial's, and `train` is its study's training set.
    """
    return any(
        is_affected(train, params, attributes)
        for rule_version, is_affected in _RULES.items()
        if rule_version >= version
    )
