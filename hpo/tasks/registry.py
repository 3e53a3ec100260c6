"""The tasks, by name."""

import numpy as np

from hpo.config.study import Validation
from hpo.config.tasks import TaskName
from hpo.data.dataset import Dataset
from hpo.data.train_test import TrainTestData
from hpo.scoring.registry import is_custom_score
from hpo.splitting.groups import (
    build_validation_groups,
    get_row_groups,
    merge_groups,
)
from hpo.splitting.near_duplicates import group_near_duplicates
from hpo.splitting.predefined import PredefinedSplitter
from hpo.tasks.base import Task
from hpo.tasks.next_items import NextItemsTask
from hpo.tasks.recommendation import RecommendationTask
from hpo.tasks.tabular import ClassificationTask, RegressionTask

TASKS: dict[TaskName, type[Task]] = {
    task.name: task for task in (RecommendationTask, ClassificationTask, RegressionTask)
}


def create_task(name: TaskName, train: Dataset, validation: Validation) -> Task:
    """Return the task of a new training set, with its duplicate rows and blocks grouped."""
    # The user's folds are used as they are, and a log's users with equal histories are no leak.
    is_log = _get_task_class(name, validation.scheme) is NextItemsTask
    if validation.scheme == PredefinedSplitter.name or (is_log and not validation.blocks):
        return restore_task(name, train, validation, get_row_groups(train))
    group_duplicates = validation.group_duplicates is not False
    groups = build_validation_groups(train, validation.blocks, group_duplicates=group_duplicates)
    if validation.near_duplicates:
        groups = merge_groups(groups, group_near_duplicates(train, validation.near_duplicates))
    return restore_task(name, train, validation, groups)


def restore_task(
    name: TaskName, train: Dataset, validation: Validation, groups: np.ndarray
) -> Task:
    """Return the task of a training set whose validation `groups` are already known."""
    return _get_task_class(name, validation.scheme)(train, validation, groups)


def resolve_validation(given: Validation, task: TaskName, data: TrainTestData) -> Validation:
    """Return `given` with a default for each key that it omits."""
    is_log = task == NextItemsTask.name and NextItemsTask.is_selected(given, data)
    task_class = NextItemsTask if is_log else TASKS[task]
    given = task_class.resolve_scheme(given, data)
    defaults = task_class.get_validation_defaults(given, data)
    omitted = {key: value for key, value in defaults.items() if getattr(given, key) is None}
    validation = given.model_copy(update=omitted)
    if not is_custom_score(task, validation):
        return validation
    from hpo.scoring.custom import resolve_custom_score

    return resolve_custom_score(task, validation)


def _get_task_class(name: TaskName, scheme: str | None) -> type[Task]:
    is_log = (name, scheme) == (NextItemsTask.name, NextItemsTask.default_scheme)
    return NextItemsTask if is_log else TASKS[name]
