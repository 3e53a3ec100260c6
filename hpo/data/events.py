"""The timestamped records behind a matrix of counts."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_ARRAY_PREFIX = "event_"


@dataclass(frozen=True)
class Events:
    """Each user's records, in ascending order of time. A *basket* is those with the same time."""

    starts: NDArray[np.int64]  # (users + 1,) each user's first event
    items: NDArray[np.int32]  # (events,)
    counts: NDArray[np.float32]  # (events,) above 0
    times: NDArray[np.float64]  # (events,) days, or the column's own unit if it holds no dates

    @classmethod
    def from_records(
        cls,
        users: np.ndarray,
        items: np.ndarray,
        counts: np.ndarray,
        times: np.ndarray,
        user_count: int,
    ) -> Self:
        """Sort four (records,) arrays by user and time. Records with a count of 0 are dropped."""
        order = np.lexsort((times, users))
        order = order[counts[order] > 0]
        return cls(
            _accumulate_sizes(np.bincount(users[order], minlength=user_count)),
            items[order].astype(np.int32),
            counts[order].astype(np.float32),
            times[order].astype(np.float64),
        )

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self | None:
        """Invert `to_arrays`. Return None if `arrays` holds no events."""
        names = [_ARRAY_PREFIX + field.name for field in fields(cls)]
        return cls(*(arrays[name] for name in names)) if names[0] in arrays else None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            _accumulate_sizes(np.concatenate([part.sizes for part in parts])),
            np.concatenate([part.items for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.times for part in parts]),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {_ARRAY_PREFIX + field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """(users,) numbers of events."""
        return np.diff(self.starts)

    @cached_property
    def users(self) -> NDArray[np.int32]:
        """(events,) the user of each event."""
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    @cached_property
    def ages(self) -> NDArray[np.float64]:
        """(events,) the time from each event to its user's latest."""
        return self.times[self._last_events] - self.times

    @cached_property
    def later_basket_counts(self) -> NDArray[np.int64]:
        """(events,) the number of the user's baskets after each event."""
        basket_numbers = np.cumsum(self.basket_start_mask)
        return basket_numbers[self._last_events] - basket_numbers

    @cached_property
    def basket_start_mask(self) -> NDArray[np.bool_]:
        """(events,) whether each event is the first of its basket."""
        return (np.diff(self.times, prepend=np.nan) != 0) | (np.diff(self.users, prepend=-1) != 0)

    def check_shape(self, user_count: int, item_count: int) -> None:
        """Raise ValueError unless these are the events of a (user_count, item_count) matrix."""
        if len(self.times) != len(self.items):
            raise ValueError(f"There are {len(self.times)} times for {len(self.items)} events.")
        self._to_csr(self.counts, (user_count, item_count)).check_format(full_check=True)

    def take(self, selection: slice | np.ndarray) -> Self:
        """Return the users in `selection`: a slice, an index array or a boolean mask."""
        source_starts = self.starts[:-1][selection]
        sizes = self.starts[1:][selection] - source_starts
        starts = _accumulate_sizes(sizes)
        events = np.arange(starts[-1]) + np.repeat(source_starts - starts[:-1], sizes)
        return type(self)(starts, self.items[events], self.counts[events], self.times[events])

    def filter(self, mask: NDArray[np.bool_]) -> Self:
        """Return the events in the (events,) `mask`. Every user keeps a row."""
        starts = _accumulate_sizes(mask)[self.starts]
        return type(self)(starts, self.items[mask], self.counts[mask], self.times[mask])

    def map_items(self, targets: np.ndarray) -> Self:
        """Renumber the items by (items,) `targets`, and drop the events whose target is −1."""
        items = targets[self.items].astype(np.int32)
        return type(self)(self.starts, items, self.counts, self.times).filter(items >= 0)

    def sum_counts(self, item_count: int, weights: np.ndarray | None = None) -> Any:
        """Return the (users, items) CSR sums of the counts, each times its (events,) weight."""
        values = self.counts if weights is None else self.counts * weights
        matrix = self._to_csr(values, (len(self.sizes), item_count))
        matrix.sum_duplicates()
        return matrix

    def _to_csr(self, values: np.ndarray, shape: tuple[int, int]) -> Any:
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32 if len(self.items) < 2**31 else np.int64)
        return csr_array((values, self.items, starts), shape, copy=True)

    @property
    def _last_events(self) -> NDArray[np.int64]:
        """(events,) the index of the latest event of each event's user."""
        return self.starts[1:][self.users] - 1


def _accumulate_sizes(sizes: np.ndarray) -> NDArray[np.int64]:
    return np.append(0, np.cumsum(sizes, dtype=np.int64))
