"""The input of a neighbor search."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

NO_GROUP = -1  # the group of a query that may use every training row


class Queries(NamedTuple):
    """The rows whose neighbors are requested."""

    values: np.ndarray  # (queries, columns), untransformed
    groups: np.ndarray  # (queries,): the training group that each must not use, or NO_GROUP
    context: Any = None  # a `Context` with each query's location, day and observer
    events: Any = None  # each query's timestamped records; it has a `take` method

    def take(self, selection: slice | np.ndarray) -> Queries:
        """Return the queries that a slice, an index array or a mask selects."""
        context = self.context and self.context.take(selection)
        events = self.events and self.events.take(selection)
        return Queries(self.values[selection], self.groups[selection], context, events)

    def iter_chunks(self, chunk_size: int) -> Iterator[Queries]:
        """Yield up to `chunk_size` queries at a time.

        Zero queries yield one empty chunk, so that there is always a result to concatenate.
        """
        for start in range(0, max(len(self.groups), 1), chunk_size):
            yield self.take(slice(start, start + chunk_size))
