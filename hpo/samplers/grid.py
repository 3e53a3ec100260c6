"""A grid, partitioned into work units that workers claim from storage."""

import math
from itertools import product

from hpo.config.space import Branch
from hpo.errors import HpoError
from hpo.samplers.search_space import Point, SearchSpace

MAX_POINTS = 10_000_000
_MAX_POINTS_PER_UNIT = 400
_MAX_BATCHES_PER_UNIT = 8
_MIN_UNITS = 32


class Grid:
    """Enumerates every distinct point of a finite search space.

    A *batch* is the points that differ only in the batched parameter, which are scored in one
    pass. A *unit* is a run of consecutive batches. The partition depends only on the space, so
    every worker and every resumed run computes the same one.

    Raises:
        HpoError: If the space has more than MAX_POINTS points.
    """

    def __init__(self, search_space: SearchSpace) -> None:
        if search_space.size > MAX_POINTS:
            raise HpoError(
                f"The grid has {search_space.size:,} points, and the limit is {MAX_POINTS:,}. "
                'Use larger steps, or sampler = "racing".'
            )
        dimensions = search_space.dimensions
        self._values = {name: dimension.values for name, dimension in dimensions.items()}
        self._batched_names = [name for name in dimensions if search_space.spec[name].batched]
        self._branches = search_space.branches
        self._branch_batch_counts = [
            self._count_combinations(self._get_unbatched_names(branch)) for branch in self._branches
        ]
        self._batch_count = sum(self._branch_batch_counts)
        max_batches = min(
            _MAX_BATCHES_PER_UNIT,
            _MAX_POINTS_PER_UNIT // self._count_combinations(self._batched_names),
            self._batch_count // _MIN_UNITS,
        )
        self._batches_per_unit = max(1, max_batches)
        self.unit_count = math.ceil(self._batch_count / self._batches_per_unit)

    def get_batches(self, unit_index: int) -> list[list[Point]]:
        """Return the batches of one work unit."""
        start = unit_index * self._batches_per_unit
        stop = min(start + self._batches_per_unit, self._batch_count)
        return [self._get_batch(batch_index) for batch_index in range(start, stop)]

    def _count_combinations(self, names: list[str]) -> int:
        return math.prod(len(self._values[name]) for name in names)

    def _get_unbatched_names(self, branch: Branch) -> list[str]:
        """Return the parameters whose values distinguish the batches of `branch`."""
        excluded = {*branch.switches, *self._batched_names}
        return [name for name in branch.names if name not in excluded]

    def _locate_batch(self, batch_index: int) -> tuple[Branch, int]:
        """Return the branch of a batch, and the batch's index within that branch."""
        offset = batch_index
        for branch, batch_count in zip(self._branches, self._branch_batch_counts, strict=True):
            if offset < batch_count:
                return branch, offset
            offset -= batch_count
        raise IndexError(f"batch_index is {batch_index}, and the grid has {self._batch_count}.")

    def _get_batch(self, batch_index: int) -> list[Point]:
        branch, offset = self._locate_batch(batch_index)
        fixed = dict(branch.switches)
        # The last parameters vary fastest, so consecutive batches reuse the same neighbors.
        for name in reversed(self._get_unbatched_names(branch)):
            offset, value_index = divmod(offset, len(self._values[name]))
            fixed[name] = self._values[name][value_index]
        axes = [[fixed[name]] if name in fixed else self._values[name] for name in branch.names]
        return [dict(zip(branch.names, values, strict=True)) for values in product(*axes)]
