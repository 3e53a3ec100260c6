"""Statistics of a table's features and target.

The field names are keys of `hpo describe --json`.
"""

from collections import Counter
from typing import Any

import numpy as np

from hpo.analysis.statistics import SummaryStatistics, compute_histogram
from hpo.config.base import FrozenModel
from hpo.data.blocks import Block, BlockKind, count_row_entries, get_block_kind
from hpo.data.dataset import UNSEEN, Dataset
from hpo.tasks.tabular import ClassificationTask, RegressionTask, TabularTask

_MAX_LISTED_LEVELS = 10


class NumericFeature(FrozenModel):
    name: str
    train: SummaryStatistics
    test: SummaryStatistics | None
    outside_share: float | None  # the fraction of test values outside the training range
    gaps: int = 0  # missing values in the training set
    is_date: bool = False  # if so, the statistics are in days since 1970


class CategoricalFeature(FrozenModel):
    name: str
    levels: int
    commonest: dict[str, int]  # the row counts of the most frequent levels
    gaps: int  # missing values in the training set
    unseen_share: float | None  # the fraction of test rows with a level that is not in training


class WideFeature(FrozenModel):
    """A text or vector feature. No text is quoted."""

    name: str
    kind: BlockKind
    width: int | None  # the dimensions of a vector
    entries: SummaryStatistics  # of a training row: a text's characters, or the nonzero values
    empty: int  # training rows without any


class TableDescription(FrozenModel):
    features: list[NumericFeature]  # numbers and dates
    categories: list[CategoricalFeature]
    wide: list[WideFeature]  # texts and vectors
    labels: dict[str, int] | None = None  # classification: row counts, the most frequent first
    target: SummaryStatistics | None = None  # regression
    target_bins: list[tuple[float, int]] | None = None  # regression: bin centers and row counts


def describe_table(task: TabularTask, test: Dataset | None) -> TableDescription:
    """A numeric column without any value in the training set is omitted."""
    train = task.train
    numeric_features, categorical_features = [], []
    for index, name in enumerate(train.columns):
        if name in train.levels:
            categorical_features.append(_describe_categorical_feature(index, train, test))
        elif not np.isnan(train.values[:, index]).all():
            numeric_features.append(_describe_numeric_feature(index, train, test))
    return TableDescription(
        features=numeric_features,
        categories=categorical_features,
        wide=[_describe_wide_feature(name, block) for name, block in train.blocks.items()],
        **_describe_target(task),
    )


def _describe_wide_feature(name: str, block: Block) -> WideFeature:
    entry_counts = count_row_entries(block)
    return WideFeature(
        name=name,
        kind=get_block_kind(block),
        width=block.shape[1] if block.ndim == 2 else None,
        entries=SummaryStatistics.from_values(entry_counts),
        empty=int(np.count_nonzero(entry_counts == 0)),
    )


def _get_present_values(dataset: Dataset, index: int) -> np.ndarray:
    """Return column `index` of `dataset` without its missing values."""
    values = dataset.values[:, index]
    return values[~np.isnan(values)]


def _describe_numeric_feature(index: int, train: Dataset, test: Dataset | None) -> NumericFeature:
    name = train.columns[index]
    train_values = _get_present_values(train, index)
    test_values = _get_present_values(test, index) if test else np.empty(0)
    is_outside = (test_values < train_values.min()) | (test_values > train_values.max())
    return NumericFeature(
        name=name,
        train=SummaryStatistics.from_values(train_values),
        test=SummaryStatistics.from_values(test_values) if len(test_values) else None,
        outside_share=float(is_outside.mean()) if len(test_values) else None,
        gaps=len(train) - len(train_values),
        is_date=name in train.dates,
    )


def _describe_categorical_feature(
    index: int, train: Dataset, test: Dataset | None
) -> CategoricalFeature:
    name = train.columns[index]
    levels = train.levels[name]
    codes = _get_present_values(train, index)
    code_counts = Counter(codes.astype(int).tolist())
    frequent_codes = code_counts.most_common(_MAX_LISTED_LEVELS)
    return CategoricalFeature(
        name=name,
        levels=len(code_counts),
        commonest={levels[code]: count for code, count in frequent_codes},
        gaps=len(train) - len(codes),
        unseen_share=float(np.mean(test.values[:, index] == UNSEEN)) if test else None,
    )


def _describe_target(task: TabularTask) -> dict[str, Any]:
    """Return the fields of `TableDescription` that describe the target."""
    if isinstance(task, ClassificationTask):
        counts = np.bincount(task.classes)
        order = np.argsort(-counts, kind="stable")
        return {"labels": {str(task.labels[code]): int(counts[code]) for code in order}}
    assert isinstance(task, RegressionTask)
    return {
        "target": SummaryStatistics.from_values(task.target),
        "target_bins": compute_histogram(task.target),
    }
