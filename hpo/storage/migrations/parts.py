"""Upgrade the parts of a study or of a model file.

Resuming a study rewrites its definition and its format version but not its parts, so the version
does not tell how old a part is. Each step therefore recognizes its input by its content, and
returns a part that is already current unchanged.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpo.config.data import DataSettings
from hpo.config.study import Validation
from hpo.config.tasks import TaskName
from hpo.data.dataset import Arrays
from hpo.storage.parts import SCHEMA_PART, serialize_schema


class UpgradeContext(NamedTuple):
    """What a step can use besides the part itself."""

    task: TaskName
    data: DataSettings | None
    validation: Validation
    load_train: Callable[[], Arrays]  # returns the part "train"


def _add_schema(arrays: Arrays, context: UpgradeContext) -> Arrays:
    """Study formats 1 and 2 and model file format 1 stored no schema."""
    if arrays:
        return arrays
    from hpo.storage.migrations.schemas import derive_schema

    schema = derive_schema(context.load_train(), context.task, context.data, context.validation)
    return serialize_schema(schema)


def _add_groups(arrays: Arrays, context: UpgradeContext) -> Arrays:
    """Model version 1 stored no validation groups: they were the training set's own."""
    if not arrays or "groups" in arrays:
        return arrays
    train = context.load_train()
    groups = train.get("groups", np.arange(len(train["ids"]), dtype=np.int32))
    return arrays | {"groups": groups}


def _convert_row_folds(arrays: Arrays, context: UpgradeContext) -> Arrays:
    """Study formats 1 and 2 stored one fold index per training row."""
    if "search_folds" not in arrays:
        return arrays
    from hpo.splitting.split import Split, Splits

    search, audit = (
        Split.from_row_folds(
            arrays[f"{name}_rows"], arrays[f"{name}_hidden"], arrays[f"{name}_folds"]
        )
        for name in ("search", "audit")
    )
    other_arrays = {
        key: array for key, array in arrays.items() if key not in ("search_folds", "audit_folds")
    }
    return other_arrays | Splits(search, audit, arrays["audited"]).to_arrays()


def _add_ensemble_kind(arrays: Arrays, context: UpgradeContext) -> Arrays:
    """Early releases had one kind of ensemble per task, and did not store its name."""
    if not arrays or "kind" in arrays:
        return arrays
    return arrays | {"kind": np.array(context.task)}


def _add_comparison_values(arrays: Arrays, context: UpgradeContext) -> Arrays:
    """The first release compared ensembles by MAE only, and stored `mae` but no `value`."""
    if "json" not in arrays:
        return arrays
    comparison = json.loads(arrays["json"].item())
    incomplete_scores = [
        score
        for entry in comparison.get("models", ())
        for score in (entry.get("validation"), entry.get("audit"))
        if score and "value" not in score
    ]
    if not incomplete_scores:
        return arrays
    for score in incomplete_scores:
        score["value"] = score.get("mae")
    return arrays | {"json": np.array(json.dumps(comparison))}


# The steps for each part, oldest first.
_STEPS: dict[str, tuple[Callable[[Arrays, UpgradeContext], Arrays], ...]] = {
    SCHEMA_PART: (_add_schema,),
    "splits": (_add_groups, _convert_row_folds),
    "stack": (_add_ensemble_kind, _add_comparison_values),
}


def upgrade_part(name: str, arrays: Arrays, context: UpgradeContext) -> Arrays:
    """Return the part `name` in the current format. A missing part is passed and returned as {}."""
    for upgrade in _STEPS.get(name, ()):
        arrays = upgrade(arrays, context)
    return arrays


def upgrade_parts(parts: dict[str, Arrays], context: UpgradeContext) -> dict[str, Arrays]:
    """Return all `parts` in the current format, including those that their format lacked."""
    upgraded = {name: upgrade_part(name, parts.get(name, {}), context) for name in parts | _STEPS}
    return {name: arrays for name, arrays in upgraded.items() if arrays}
