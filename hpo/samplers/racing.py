"""The default sampler: a race between the regions of the space, with a local search in each.

A *region* is one combination of the parameters that require a new neighbor index, and so are
expensive to change. Regions with the same active parameters form a *group*. The group's best point,
its *incumbent*, is a good starting point in each of its regions.

1. Each group first gets a wide search in one region, which finds an incumbent.
2. Each region then gets a *probe*: the group's incumbent, and variations that reuse its neighbors.
3. From then on the regions are ranked by projected loss, and each gets half the trials of the one
   before it. A region that has stopped improving falls behind those that still improve, and one
   that was probed with a poor incumbent is selected again once its group has a better one.
4. Near the end of the budget, regions whose allocation is too small to take the lead are dropped.

A region may declare that one of its trials costs as much as many others. It then gets a shorter
warmup and probe, and all such regions together get as much as the number of trials so far.

Where the worker can screen candidates on a subsample of the queries, the local search proposes
several points for each trial, and only the best of them is scored in full. It also screens the
probe of a region whose values have all been tried in other regions. If that probe is clearly worse
than the group's best trial, it is deferred until the study has many trials.

Every decision follows from the observed trials and the screen, so workers share only their trials.
"""

import math
from collections import Counter
from itertools import product

import numpy as np

from hpo.config.parameters import Value
from hpo.config.space import Choices
from hpo.samplers.history import History
from hpo.samplers.local_search import LocalSearch, fill_inactive
from hpo.samplers.random import RandomSampler
from hpo.samplers.search_space import Point, SearchSpace

_WARMUP_TRIALS = 12  # of each group
_WARMUP_TRIALS_PER_NUMERIC_AXIS = 3
_TRIALS_PER_PROBE = 5
_MAX_PROBES = 6  # after which a trailing region gets the same local search as a leading one
_MAX_PROBE_FRACTION = 0.6  # of the trials, so that a short study also refines its best region
_MAX_DEFERRAL_TRIALS = 1000  # a study of more trials can afford to probe every region in full
# Thresholds of a region's pending improvement, divided by its regret:
_TRANSFER_RATIO = 0.2  # above this, a probe starts with the group's incumbent
_PRIORITY_TRANSFER_RATIO = 0.7  # above this, a contender gets the incumbent immediately
_CONTENDER_COUNT = 6  # the regions with the lowest projected loss
_STAGNATION_PENALTY = 2  # the additional weight of each trial since a region's last improvement
_MIN_ALLOCATION = 30  # of the remaining trials, below which a trailing region is dropped
_MAX_BATCH_SIZE = 16
_TRIALS_PER_BATCH_INCREMENT = 12  # batches grow with the history, which each trial changes less

type _RegionKey = tuple[Value | None, ...]


class _Region:
    """One arm of the race.

    Attributes:
        key: The values of the parameters that define the region, or None where inactive.
        coordinates: (axes,) those values as unit coordinates, and NaN on all other axes.
        group: The history of all regions with the same active parameters.
        history: The history of this region alone.
        transferred_loss: The group's best loss when its incumbent was last tried here.
        trial_cost: The cost of one trial, in trials of the cheapest region.
        is_deferred: Whether the screen has rejected its probe.
    """

    def __init__(
        self, key: _RegionKey, coordinates: np.ndarray, group: History, trial_cost: int
    ) -> None:
        self.trial_cost = trial_cost
        self.key = key
        self.coordinates = coordinates
        self.group = group
        self.history = History(len(coordinates))
        self.transferred_loss = math.inf
        self.is_deferred = False

    @property
    def total_cost(self) -> int:
        return self.history.trial_count * self.trial_cost

    def limit_count(self, trial_count: int) -> int:
        """Return how many trials here cost as much as `trial_count` cheap ones, and at least 1."""
        return max(1, trial_count // self.trial_cost)

    @property
    def regret(self) -> float:
        """The difference between the region's best loss and its group's."""
        return self.history.best_loss - self.group.best_loss

    @property
    def pending_improvement(self) -> float:
        """The decrease of the group's best loss since its incumbent was last tried here."""
        return max(min(self.transferred_loss, self.history.best_loss) - self.group.best_loss, 0)

    @property
    def projected_loss(self) -> float:
        """The loss that more trials might reach."""
        if self.history.best_loss == math.inf:
            return math.inf
        recent_improvement = self.history.compute_recent_improvement(_TRIALS_PER_PROBE)
        return self.history.best_loss - max(recent_improvement, self.pending_improvement)


class RacingSampler(RandomSampler):
    """Study files select it as "racing". It samples at random when it finds no untried point."""

    def __init__(
        self, search_space: SearchSpace, seed: np.random.SeedSequence, worker_index: int
    ) -> None:
        super().__init__(search_space, seed, worker_index)
        dimensions = search_space.dimensions
        self._region_names = [
            name for name in search_space.reindex_names if isinstance(dimensions[name], Choices)
        ]
        self._local_search = LocalSearch(search_space, self._region_names, self.rng)
        self._reuse_mask = np.isin(self.parameter_names, search_space.neighbor_reuse_names)
        self._global_history = History(len(dimensions))
        self._regions = self._create_regions()
        # The best loss of each point over all regions, by the hash of its free coordinates.
        self._cross_region_losses: dict[int, float] = {}
        # Two workers probe disjoint halves of the regions first. More rely on random order.
        self._assigned_regions = set(list(self._regions.values())[worker_index % 2 :: 2])
        numeric_axis_count = int(self._local_search.numeric_mask.sum())
        self._warmup_trials = _WARMUP_TRIALS + _WARMUP_TRIALS_PER_NUMERIC_AXIS * numeric_axis_count
        self._has_unprobed_regions = len(self._regions) > 1

    def suggest_points(self, remaining_trials: float = math.inf) -> list[Point]:
        points = self._suggest_untried_points(remaining_trials)
        self.is_exploring = self._has_unprobed_regions and bool(points)
        return points or super().suggest_points()

    def observe_trial(self, point: Point, loss: float) -> None:
        region = self._regions[self._get_region_key(point)]
        observation = self._local_search.record_trial(point, loss)
        # A trial of any worker counts as a transfer if another region had the same free values.
        free_coordinates = observation.coordinates[self._local_search.free_mask]
        coordinates_hash = hash(free_coordinates.round(9).tobytes())
        previous_loss = self._cross_region_losses.get(coordinates_hash, math.inf)
        region.transferred_loss = min(region.transferred_loss, previous_loss)
        self._cross_region_losses[coordinates_hash] = min(loss, previous_loss)
        for history in (region.history, region.group, self._global_history):
            if math.isfinite(loss):
                history.add_observation(observation)
            else:
                history.trial_count += 1

    def _create_regions(self) -> dict[_RegionKey, _Region]:
        space, names = self.search_space, self._region_names
        groups: dict[tuple[str, ...], History] = {}
        regions: dict[_RegionKey, _Region] = {}
        for values in product(*(space.dimensions[name].values for name in names)):
            coordinates = space.encode_point(dict(zip(names, values, strict=True)))
            point = space.decode_vector(fill_inactive(coordinates, 0.5))
            group = groups.setdefault(tuple(point), History(len(coordinates)))
            key = self._get_region_key(point)
            regions.setdefault(key, _Region(key, coordinates, group, space.get_trial_cost(point)))
        min_cost = min(region.trial_cost for region in regions.values())
        for region in regions.values():
            region.trial_cost //= min_cost
        return regions

    def _suggest_untried_points(self, remaining_trials: float) -> list[Point]:
        """Return untried points of one region. A finite space may have none."""
        regions = list(self._regions.values())
        shuffled = (regions[index] for index in self.rng.permutation(len(regions)))
        ranked = sorted(shuffled, key=lambda region: region.history.best_loss)
        group_leaders: dict[History, _Region] = {}
        for region in ranked:
            group_leaders.setdefault(region.group, region)
        for group, leader in group_leaders.items():
            if group.trial_count < leader.limit_count(self._warmup_trials):
                return self._suggest_warmup_points(self._select_warmup_region(leader))

        probed = [region for region in ranked if region.total_cost >= _TRIALS_PER_PROBE]
        unprobed = [region for region in ranked if region.total_cost < _TRIALS_PER_PROBE]
        pending = [region for region in unprobed if not (region.is_deferred and self._may_defer)]
        self._has_unprobed_regions = bool(pending)
        probe_budget = _MAX_PROBE_FRACTION * self._global_history.trial_count
        if _TRIALS_PER_PROBE * len(probed) <= probe_budget:
            pending.sort(key=lambda region: _count_differences(region, ranked[0]))
            for region in sorted(pending, key=lambda region: region not in self._assigned_regions):
                points = self._suggest_probe_points(region)
                if not self._is_probe_rejected(region, points, group_leaders[region.group]):
                    return points
                region.is_deferred = True
        # The trials that the screen has saved go to the leader, and not to more contenders.
        remaining_trials -= _TRIALS_PER_PROBE * sum(region.is_deferred for region in unprobed)
        return self._suggest_race_points(
            self._select_affordable(probed), group_leaders, remaining_trials
        )

    @property
    def _may_defer(self) -> bool:
        return self._global_history.trial_count < _MAX_DEFERRAL_TRIALS

    def _is_probe_rejected(self, region: _Region, points: list[Point], leader: _Region) -> bool:
        """Screen the `points` of a probe, if other regions have tried all values of `region`."""
        if not (self.screen and self._may_defer and points and leader.history.best_loss < math.inf):
            return False
        others = [other for other in self._regions.values() if other is not region]
        tried_keys = [other.key for other in others if other.history.trial_count]
        for axis, value in enumerate(region.key):
            if all(key[axis] != value for key in tried_keys):
                return False
        reference = self.search_space.decode_vector(fill_inactive(leader.history.incumbent, 0.5))
        return self.screen.is_clearly_worse(points, reference)

    def _select_affordable(self, regions: list[_Region]) -> list[_Region]:
        """Omit the expensive `regions` while they have cost more than the number of all trials."""
        spent = sum(region.total_cost for region in regions if region.trial_cost > 1)
        if spent < self._global_history.trial_count:
            return regions
        return [region for region in regions if region.trial_cost == 1] or regions

    def _select_warmup_region(self, leader: _Region) -> _Region:
        """Return the group's first starting region if it has no result yet, and else `leader`.

        Another worker is then scoring it, and building the cache that later trials reuse.
        """
        for values in self.starting_values:
            region = self._regions.get(self._get_region_key(values))
            if region and region.group is leader.group:
                return leader if region.history.trial_count else region
        return leader

    def _suggest_warmup_points(self, region: _Region) -> list[Point]:
        # One point at a time at first, since another worker may soon report a better region.
        count = 1 if region.group.trial_count < _TRIALS_PER_PROBE else 2
        points = self._suggest_local_points(region, count, wide=True)
        region.group.trial_count += count - len(points)
        return points

    def _suggest_probe_points(self, region: _Region) -> list[Point]:
        """Return one point that needs a neighbor search, and variations that reuse its result."""
        history, search = region.history, self._local_search
        center = self._get_center(region, history)
        first_points: list[Point] = []
        if region.pending_improvement >= _TRANSFER_RATIO * region.regret:
            first_points = self._transfer_incumbent(region)
        if not first_points:
            first_points = search.propose_points(
                history, center, 1, wide=True, axis_mask=~self._reuse_mask
            )
        if first_points and region.trial_cost > 1:
            return first_points
        if first_points:
            center = fill_inactive(self.search_space.encode_point(first_points[0]), center)
        axis_mask = self._reuse_mask if (self._reuse_mask & search.free_mask).any() else None
        variations = search.propose_points(
            history, center, _TRIALS_PER_PROBE - 1, wide=True, axis_mask=axis_mask
        )
        return first_points + variations

    def _suggest_race_points(
        self, probed: list[_Region], group_leaders: dict[History, _Region], remaining_trials: float
    ) -> list[Point]:
        ranked = sorted(probed, key=lambda region: region.projected_loss)
        ranked = _drop_trailing_regions(ranked, remaining_trials)
        for region in ranked[:_CONTENDER_COUNT]:
            has_priority = (
                region.pending_improvement >= _PRIORITY_TRANSFER_RATIO * region.regret > 0
            )
            if has_priority and (points := self._transfer_incumbent(region)):
                return points
        region = _select_next_arm(ranked)
        trial_count = region.history.trial_count
        is_leader = region is group_leaders[region.group]
        if not is_leader and trial_count < _MAX_PROBES * _TRIALS_PER_PROBE:
            return self._suggest_probe_points(region)
        batch_size = min(2 + trial_count // _TRIALS_PER_BATCH_INCREMENT, _MAX_BATCH_SIZE)
        transferred = self._transfer_incumbent(region) if region.pending_improvement else []
        return transferred + self._suggest_local_points(region, region.limit_count(batch_size))

    def _suggest_local_points(
        self, region: _Region, count: int, *, wide: bool = False
    ) -> list[Point]:
        history, search, screen = region.history, self._local_search, self.screen
        center = self._get_center(region, history)
        candidate_count = 1
        if screen is not None:
            candidate_count = screen.count_candidates(self.search_space.decode_vector(center))
        if screen is None or candidate_count == 1:
            return search.propose_points(history, center, count, wide=wide)
        # Steps of all lengths compete here, so a short search need not begin with only long ones.
        candidates = search.propose_points(history, center, candidate_count, wide=False)
        return [screen.select_best(candidates)] if candidates else []

    def _transfer_incumbent(self, region: _Region) -> list[Point]:
        """Return the group's incumbent as a point of `region`, unless it was already tried."""
        region.transferred_loss = region.group.best_loss
        incumbent = self._get_center(region, region.group)
        return self._local_search.select_first_untried(incumbent[None])

    def _get_region_key(self, point: Point) -> _RegionKey:
        return tuple(point.get(name) for name in self._region_names)

    def _get_center(self, region: _Region, history: History) -> np.ndarray:
        """Return the incumbent of `history` in `region`, completed from the wider histories."""
        coordinates = region.coordinates
        for source in (history, region.group, self._global_history):
            coordinates = fill_inactive(coordinates, source.incumbent)
        return fill_inactive(coordinates, self._local_search.sample_initial_coordinates())


def _count_differences(left: _Region, right: _Region) -> int:
    """Return the Hamming distance between the keys of two regions."""
    return sum(a != b for a, b in zip(left.key, right.key, strict=True))


def _drop_trailing_regions(ranked: list[_Region], remaining_trials: float) -> list[_Region]:
    """Keep the first region, and those whose allocation, halved at each rank, is large enough."""
    return [
        region
        for rank, region in enumerate(ranked, 1)
        if rank == 1 or remaining_trials / 2**rank >= _MIN_ALLOCATION
    ]


def _select_next_arm(ranked: list[_Region]) -> _Region:
    """Return the region that has used the smallest fraction of its allocation.

    The allocation is 1/n for the n-th group, and is halved at each rank within a group.
    """
    ranks_in_group: Counter[History] = Counter()
    log_usage = {}
    for region in ranked:
        ranks_in_group[region.group] += 1
        group_rank = 1 + list(ranks_in_group).index(region.group)
        history = region.history
        cost = history.trial_count + _STAGNATION_PENALTY * history.trials_since_improvement
        log_usage[region] = math.log2(cost * group_rank) + ranks_in_group[region.group]
    return min(log_usage, key=log_usage.__getitem__)
