"""Infer the kind of data from the task, the training file's layout and the training set."""

import numpy as np

from hpo.config.data import DataSettings
from hpo.config.tasks import TABLE_TASKS, TaskName
from hpo.data.dataset import DataKind, Dataset
from hpo.data.layouts.kind import has_user_item_layout

_MAX_SPECIES_COUNT = 1000  # few surveys have more


def infer_kind(task: TaskName, settings: DataSettings | None, train: Dataset) -> DataKind:
    """Return the kind of `train`, which should include its context.

    `settings` include the inferred `layout` and `columns`, and are None for in-memory data.
    """
    if task in TABLE_TASKS:
        return DataKind.TABLE
    has_coordinates = train.context is not None and not np.isnan(train.context.latitude).all()
    is_too_wide_for_a_survey = len(train.columns) > _MAX_SPECIES_COUNT and not has_coordinates
    if is_too_wide_for_a_survey or train.events or has_user_item_layout(settings, train):
        return DataKind.INTERACTIONS
    return DataKind.CHECKLISTS
