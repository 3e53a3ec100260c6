"""The parameter `absolute_time`: whether a model sees the time itself, or only its calendar cycles.

With the time as a feature, the nearest rows are the latest ones and the trend continues. That helps
a series that drifts, and harms one that does not, so forward validation chooses.
"""

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Space
from hpo.models.base import SpaceRequest
from hpo.models.tabular.preprocessor import InputKind, list_inputs
from hpo.splitting.time_detection import find_time_column
from hpo.tasks.base import Task


def find_time_feature(task: Task) -> int | None:
    """Return the index of the time column, or None if a model would have no input without it.

    An estimator that is fitted outside a study has no named time column, so it is inferred.
    """
    train = task.train
    name = task.validation.time or find_time_column(train, None, is_required=True)
    if not name:
        return None
    has_other_inputs = len(train.columns) + len(train.blocks) > 1 or any(
        spec.kind is InputKind.CYCLE for spec in list_inputs(train, 1)
    )
    return train.columns.index(name) if has_other_inputs else None


def adapt_time_space(task: Task, request: SpaceRequest) -> Space:
    """Return the default dimension of `absolute_time`, which only forward validation has."""
    if "absolute_time" in request.given or not _has_time_choice(task):
        return {}
    return {"absolute_time": Choices(("ignored",) if request.is_plain else ("ignored", "used"))}


def add_time_baselines(task: Task, baselines: dict[str, ModelParams]) -> dict[str, ModelParams]:
    """Under forward validation, return each of `baselines` without the time, and then with it."""
    if not _has_time_choice(task):
        return baselines
    return {
        name + suffix: params.replace(absolute_time=choice)
        for choice, suffix in (("ignored", ""), ("used", " with absolute time"))
        for name, params in baselines.items()
    }


def _has_time_choice(task: Task) -> bool:
    return bool(task.validation.time) and find_time_feature(task) is not None
