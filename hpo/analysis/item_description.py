"""Statistics of the items in checklists or user-item interactions.

The field names are keys of `hpo describe --json`.
"""

import numpy as np

from hpo.analysis.hide_rule import HideRuleEstimate, infer_hide_rule
from hpo.analysis.statistics import SummaryStatistics, split_quintiles
from hpo.config.base import FrozenModel
from hpo.data.dataset import Dataset
from hpo.splitting.holdout import get_hide_bounds
from hpo.tasks.recommendation import RecommendationTask

_EXTREME_ITEM_COUNT = 10


class ItemStatistics(FrozenModel):
    name: str
    total: float  # the sum of its counts
    frequency: float  # the fraction of training users that have it
    test_frequency: float | None


class ItemDescription(FrozenModel):
    totals: SummaryStatistics  # of the items' totals
    most_counted: list[ItemStatistics]
    least_counted: list[ItemStatistics]
    quintiles: list[SummaryStatistics]  # of the items' totals, the lowest quintile first
    species: list[ItemStatistics]  # every item, in column order
    hiding: HideRuleEstimate | None


def describe_items(task: RecommendationTask, test: Dataset | None) -> ItemDescription:
    train = task.train
    totals = train.values.sum(axis=0, dtype=np.float64)
    test_frequencies = _compute_frequencies(test) if test else [None] * len(totals)
    items = [
        ItemStatistics(name=name, total=total, frequency=frequency, test_frequency=test_frequency)
        for name, total, frequency, test_frequency in zip(
            train.columns, totals, _compute_frequencies(train), test_frequencies, strict=True
        )
    ]
    quintiles = [SummaryStatistics.from_values(totals[group]) for group in split_quintiles(totals)]
    return ItemDescription(
        totals=SummaryStatistics.from_values(totals),
        most_counted=sorted(items, key=lambda item: -item.total)[:_EXTREME_ITEM_COUNT],
        least_counted=sorted(items, key=lambda item: item.total)[:_EXTREME_ITEM_COUNT],
        quintiles=quintiles,
        species=items,
        hiding=_estimate_hide_rule(task, test) if test else None,
    )


def _compute_frequencies(dataset: Dataset) -> list[float]:
    return ((dataset.values != 0).sum(axis=0) / len(dataset)).tolist()


def _estimate_hide_rule(task: RecommendationTask, test: Dataset) -> HideRuleEstimate | None:
    """Return None unless the data is dense and `[validation] hide` is a fixed count."""
    min_hidden, max_hidden = get_hide_bounds(task.validation.hide)
    if not min_hidden or min_hidden != max_hidden or task.train.is_sparse:
        return None
    return infer_hide_rule(task.train.values, test.values, min_hidden)
