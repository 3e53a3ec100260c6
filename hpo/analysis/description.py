"""The description of a dataset, before any search.

The field names of `Description` and of its parts are the keys of `hpo describe --json`.
"""

from collections import Counter
from functools import singledispatch
from typing import Any

import numpy as np

from hpo.analysis.distances import DistanceProfile, measure_distances
from hpo.analysis.item_description import ItemDescription, describe_items
from hpo.analysis.statistics import SummaryStatistics
from hpo.analysis.table_description import TableDescription, describe_table
from hpo.config.base import FrozenModel
from hpo.config.tasks import TaskName
from hpo.data.blocks import count_row_entries
from hpo.data.dataset import Dataset
from hpo.models.catalog import ModelCatalog
from hpo.splitting.duplicates import encode_rows
from hpo.splitting.holdout import count_row_items
from hpo.splitting.wide_duplicates import replace_blocks_with_codes
from hpo.tasks.base import Task
from hpo.tasks.recommendation import RecommendationTask
from hpo.tasks.tabular import TabularTask


class DatasetShape(FrozenModel):
    """The statistics that are computed for both the training set and the test set."""

    rows: int
    columns: int
    groups: int | None
    zero_share: float  # the fraction of cells that are 0
    duplicates: int  # rows with the same values as an earlier row
    # The remaining fields are None for a table.
    species_a_checklist: SummaryStatistics | None = None  # items per user
    lengths: dict[int, int] | None = None  # the number of users with each number of items


class Description(FrozenModel):
    """Exactly one of `checklists` and `table` is set."""

    task: TaskName
    nouns: tuple[str, str]  # the plural nouns for the rows and for the columns
    target: str | None  # the name of the target column, if it has one
    score: str  # the score by which the kernel widths in `distances` were selected
    train: DatasetShape
    test: DatasetShape | None
    distances: list[DistanceProfile]
    checklists: ItemDescription | None = None  # also for user-item interactions
    table: TableDescription | None = None


def describe_data(
    catalog: ModelCatalog,
    test: Dataset | None,
    target_name: str | None,
    *,
    include_distances: bool = True,
) -> Description:
    """Describe the training set of `catalog.task`, and `test` unless it is None or empty."""
    task = catalog.task
    return Description(
        task=task.name,
        nouns=(task.train.kind.row_noun, task.train.kind.column_noun),
        target=target_name,
        score=task.scorer.name,
        distances=measure_distances(catalog) if include_distances else [],
        **_describe_task_data(task, test or None),
    )


@singledispatch
def _describe_task_data(task: Task, test: Dataset | None) -> dict[str, Any]:
    """Return the fields of `Description` that depend on the class of `task`."""
    raise NotImplementedError(f"No description is registered for {type(task).__name__}.")


@_describe_task_data.register
def _describe_recommendation_data(task: RecommendationTask, test: Dataset | None) -> dict[str, Any]:
    return {
        "train": _measure_shape_with_lengths(task.train),
        "test": _measure_shape_with_lengths(test) if test else None,
        "checklists": describe_items(task, test),
    }


@_describe_task_data.register
def _describe_tabular_data(task: TabularTask, test: Dataset | None) -> dict[str, Any]:
    return {
        "train": _measure_shape(task.train),
        "test": _measure_shape(test) if test else None,
        "table": describe_table(task, test),
    }


def _measure_shape(dataset: Dataset) -> DatasetShape:
    """A text counts as one cell, which is 0 if it is empty."""
    nonzero_count, width = count_row_items(dataset.values).sum(), len(dataset.columns)
    for block in dataset.blocks.values():
        block_width = block.shape[1] if block.ndim == 2 else 1
        nonzero_count += np.minimum(count_row_entries(block), block_width).sum()
        width += block_width
    row_codes = encode_rows(replace_blocks_with_codes(dataset).values)
    return DatasetShape(
        rows=len(dataset),
        columns=len(dataset.feature_names),
        groups=None if dataset.groups is None else len(np.unique(dataset.groups)),
        zero_share=1 - nonzero_count / (len(dataset) * width),
        duplicates=len(dataset) - len(np.unique(row_codes)),
    )


def _measure_shape_with_lengths(dataset: Dataset) -> DatasetShape:
    item_counts = count_row_items(dataset.values)
    length_fields = {
        "species_a_checklist": SummaryStatistics.from_values(item_counts),
        "lengths": dict(sorted(Counter(item_counts.tolist()).items())),
    }
    return _measure_shape(dataset).model_copy(update=length_fields)
