"""Recommend what each user of a timestamped log takes next."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hpo.config.study import Hide, HideRange, Validation
from hpo.data.dataset import Dataset
from hpo.data.events import Events
from hpo.data.train_test import TrainTestData
from hpo.neighbors.queries import Queries
from hpo.scoring.base import PredictionType
from hpo.splitting.base import get_default_audit
from hpo.splitting.latest_events import (
    LatestEventsSplitter,
    find_latest_events,
    get_events,
    split_items,
)
from hpo.splitting.split import Split, Splits
from hpo.tasks.recommendation import INTERACTION_VALIDATION, RecommendationTask

_MIN_MEAN_BASKET_SIZE = 2  # from which the last basket is held out, and not a fraction
_MIN_REPEAT_FRACTION = 0.05  # of the held-out items, from which repeats are recommended


class NextItemsTask(RecommendationTask):
    """The recommend task under the time scheme.

    `complete_task` is given if `train` already lacks the held-out events of some users.
    """

    default_scheme = LatestEventsSplitter.name

    def __init__(
        self,
        train: Dataset,
        validation: Validation,
        groups: np.ndarray,
        complete_task: NextItemsTask | None = None,
    ) -> None:
        super().__init__(train, validation, groups)
        self._complete_task = complete_task

    @classmethod
    def is_selected(cls, given: Validation, data: TrainTestData) -> bool:
        """Return whether `given` names the time scheme, or the data make it the default."""
        if given.scheme is not None:
            return given.scheme == cls.default_scheme
        events = data.train.events
        if events is None or data.template or given.blocks or isinstance(given.hide, HideRange):
            return False
        latest_mask = find_latest_events(events, _resolve_hide(given, events))
        return bool(latest_mask.any())

    @classmethod
    def resolve_scheme(cls, given: Validation, data: TrainTestData) -> Validation:
        return given.model_copy(update={"hide": _resolve_hide(given, get_events(data.train))})

    @classmethod
    def get_validation_defaults(cls, given: Validation, data: TrainTestData) -> dict[str, Any]:
        repeat_fraction = compute_repeat_fraction(data.train, given.hide)
        return {
            "scheme": cls.default_scheme,
            "audit": get_default_audit(data.train),
            **INTERACTION_VALIDATION,
            "min_species": 1,
            "repeats": repeat_fraction >= _MIN_REPEAT_FRACTION,
        }

    @cached_property
    def splitter(self) -> LatestEventsSplitter:
        if self._complete_task:
            return self._complete_task.splitter
        return LatestEventsSplitter(self.train, self.validation, self.groups, None)

    @property
    def hides_from_all_rows(self) -> bool:
        return True

    def remove_hidden_items(self, split: Split) -> NextItemsTask:
        train = self._replace_events(self.splitter.remove_latest_events(split.rows))
        return NextItemsTask(train, self.validation, self.groups, self._complete_task or self)

    def get_queries(self, split: Split) -> Queries:
        events = self.splitter.remove_latest_events(split.rows).take(split.rows)
        context = self.train.context and self.train.context.take(split.rows)
        return Queries(self._sum_events(events), self.groups[split.rows], context, events)

    def predict_baseline(self, split: Split, prediction_type: PredictionType) -> np.ndarray:
        if not self.validation.repeats:
            return super().predict_baseline(split, prediction_type)
        items = np.argsort(self.remove_hidden_items(split).precedence)[: self.top]
        return np.tile(items.astype(np.int32), (len(split.rows), 1))

    def describe_hidden_items(self) -> str:
        hide = self.validation.hide
        target = "last basket" if hide == 1 else f"last {hide} baskets"
        if isinstance(hide, float):
            target = f"latest {hide:.0%} of records"
        return f"Each query has its user's {target} hidden."

    def describe_estimate(self, splits: Splits) -> str:
        items = "items" if self.validation.repeats else "new items"
        return (
            f"The estimate stands for the {items} that users take next, predicted from their "
            "earlier records; `scheme`, `hide` and `repeats` under [validation] change that."
        )

    def _replace_events(self, events: Events) -> Dataset:
        return replace(self.train, values=self._sum_events(events), events=events)

    def _sum_events(self, events: Events) -> Any:
        """Return the counts of `events` in the training set's format, dense or sparse."""
        counts = events.sum_counts(len(self.train.columns))
        return counts if self.train.is_sparse else counts.toarray()


def compute_repeat_fraction(train: Dataset, hide: Hide) -> float:
    """Return the fraction of the held-out items that their user also has earlier."""
    latest, earlier = split_items(train, find_latest_events(get_events(train), hide))
    return float((latest * earlier).nnz / max(latest.nnz, 1))


def _resolve_hide(given: Validation, events: Events) -> Hide:
    if "hide" in given.model_fields_set:
        return given.hide
    has_baskets = len(events.items) >= _MIN_MEAN_BASKET_SIZE * events.basket_start_mask.sum()
    return 1 if has_baskets else INTERACTION_VALIDATION["hide"]
