"""The time scheme of a log: each query is a user's history, and its target is what came next."""

from functools import cached_property
from typing import Any

import numpy as np

from hpo.config.study import Hide, HideRange
from hpo.data.dataset import PAD_INDEX, Dataset
from hpo.data.events import Events
from hpo.errors import HpoError
from hpo.splitting.shuffled import LeaveOneOutSplitter
from hpo.splitting.split import Splits


class LatestEventsSplitter(LeaveOneOutSplitter):
    """Users are assigned to the search and the audit at random. Their hidden items are fixed."""

    name = "time"

    def make_splits(self) -> Splits:
        if not self.find_eligible_rows().any():
            raise HpoError(
                f'With scheme = "time" and hide = {self.validation.hide}, no user has both earlier '
                "records and later items to predict. Lower hide or min_items, set repeats = "
                'true, or use scheme = "leave-one-out" in [validation].'
            )
        return super().make_splits()

    def describe_scheme(self) -> str:
        return "forward validation"

    def find_eligible_rows(self) -> np.ndarray:
        return super().find_eligible_rows() & (np.diff(self._targets.indptr) > 0)

    def sample_hidden_items(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        targets = self._targets[rows]
        sizes = np.diff(targets.indptr)
        hidden = np.full((len(rows), sizes.max(initial=1)), PAD_INDEX, np.int32)
        hidden[np.arange(hidden.shape[1]) < sizes[:, None]] = targets.indices
        return hidden

    def remove_latest_events(self, rows: np.ndarray) -> Events:
        """Return the training set's events, without those that are held out from `rows`."""
        events = get_events(self.train)
        is_query = np.zeros(len(self.train), bool)
        is_query[rows] = True
        return events.filter(~(self._held_out_mask & is_query[events.users]))

    @cached_property
    def _held_out_mask(self) -> np.ndarray:
        return find_latest_events(get_events(self.train), self.validation.hide)

    @cached_property
    def _targets(self) -> Any:
        """The (users, items) CSR mask of the items to predict."""
        latest, earlier = split_items(self.train, self._held_out_mask)
        return latest if self.validation.repeats else latest > earlier


def get_events(train: Dataset) -> Events:
    """Return the events of `train`, or raise `HpoError` if it has no times."""
    if train.events is None:
        raise HpoError(
            '[validation] scheme = "time" needs the time of each record. Name its column as '
            "`time` under [data] (--time), or choose another scheme."
        )
    return train.events


def find_latest_events(events: Events, hide: Hide) -> np.ndarray:
    """Return the (events,) mask of each user's last `hide` baskets, or that fraction of events.

    A basket is never divided, and a user's first basket is never held out.
    """
    if isinstance(hide, HideRange):
        raise HpoError(
            f'[validation] hide cannot be the range {hide} with scheme = "time". Give a number of '
            "baskets such as 1, or a fraction such as 0.2."
        )
    users, later_baskets = events.users, events.later_basket_counts
    max_baskets = later_baskets[events.starts[users]]  # all but the first
    if isinstance(hide, int):
        return (later_baskets < hide) & (max_baskets >= hide)
    hidden_counts = np.maximum(np.rint(hide * events.sizes).astype(int), 1)
    first_hidden_events = (events.starts[1:] - hidden_counts)[users]
    return later_baskets < np.minimum(later_baskets[first_hidden_events] + 1, max_baskets)


def split_items(train: Dataset, held_out_mask: np.ndarray) -> tuple[Any, Any]:
    """Return the (users, items) CSR masks of the held-out events and of the other events."""
    events, item_count = get_events(train), len(train.columns)
    latest = events.filter(held_out_mask).sum_counts(item_count)
    earlier = events.filter(~held_out_mask).sum_counts(item_count)
    return latest.astype(bool), earlier.astype(bool)
