"""Derive the schema of data that was stored without one.

This applies to study formats 1 and 2 and to model file format 1. Those releases inferred the kind
of data on every use. The rules by which they chose models are fixed here. The layout and the column
names count as they do for a new study.
"""

from dataclasses import replace

import numpy as np

from hpo.config.data import DataSettings
from hpo.config.study import Validation
from hpo.config.tasks import TABLE_TASKS, TaskName
from hpo.data.dataset import Arrays, DataKind, Dataset
from hpo.data.layouts.kind import has_user_item_layout
from hpo.data.schema import Schema
from hpo.storage.parts import deserialize_dataset

_MAX_SPECIES_COUNT = 1000
_ENCODING = "cp1252"  # in which those releases read any file that is not UTF-8


def derive_schema(
    train_arrays: Arrays, task: TaskName, settings: DataSettings | None, validation: Validation
) -> Schema:
    """Return a schema from the part "train" and the stored [data] and [validation] sections."""
    train = deserialize_dataset(train_arrays, DataKind.TABLE)
    if task not in TABLE_TASKS:
        has_interactions = _has_item_values(train, validation) or has_user_item_layout(
            settings, train
        )
        kind = DataKind.INTERACTIONS if has_interactions else DataKind.CHECKLISTS
        train = replace(train, kind=kind)
    # The order that the training file showed was not stored, and the arrays do not reveal it.
    has_dates = bool(train.dates) or train.context is not None
    is_order_declared = settings is not None and settings.dates is not None
    return Schema.from_dataset(
        train,
        settings,
        infers_date_order=has_dates and not is_order_declared,
        infers_decimal_separator=settings is None or settings.decimal is None,
        encoding=_ENCODING,
    )


def _has_item_values(train: Dataset, validation: Validation) -> bool:
    """Return whether those releases chose the models and defaults for user-item data."""
    has_coordinates = train.context is not None and not np.isnan(train.context.latitude).all()
    if len(train.columns) > _MAX_SPECIES_COUNT and not has_coordinates:
        return True
    if not isinstance(validation.hide, float):
        return False
    counts = np.asarray(train.values.data if train.is_sparse else train.values)
    return bool(((counts == 0) | (counts == 1)).all())
