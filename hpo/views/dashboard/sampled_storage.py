"""An Optuna storage that exposes a sample of each study, as a browser renders every trial it gets.

Optuna has no public method that reads a set of trials in one query, so this uses the private one
of its caching storage.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from optuna.storages import _CachedStorage
from optuna.trial import FrozenTrial

from hpo.views.dashboard.live_study import StudySnapshot

_MAX_UNSAMPLED_TRIALS = 2000
_MAX_SAMPLE_SIZE = 1000  # not counting the best trials
_MAX_TRIAL_ID = 2**31 - 1
_SAMPLING_INTERVALS = {str(1 << exponent): 1 << exponent for exponent in range(21)}


class Sampling(NamedTuple):
    interval: int  # 1 in this many trials is shown
    included_numbers: frozenset[int] = frozenset()  # the trials that are shown in any case


def parse_sampling(query: Mapping[str, str], trial_count: int) -> Sampling:
    """Parse `one_in`, which is "auto" or a power of two, and the trial numbers in `include`."""
    requested_interval = query.get("one_in", "1")
    if requested_interval == "auto":
        interval = _choose_sampling_interval(trial_count)
    else:
        interval = _SAMPLING_INTERVALS.get(requested_interval, 1)
    if interval == 1:
        return Sampling(interval)
    numbers = re.findall("[0-9]{1,10}", query.get("include", ""))
    return Sampling(interval, frozenset(map(int, numbers)))


def _choose_sampling_interval(trial_count: int) -> int:
    """Return the power of two n such that 1 in n of `trial_count` trials should be shown."""
    if trial_count <= _MAX_UNSAMPLED_TRIALS:
        return 1
    return 1 << ((trial_count - 1) // _MAX_SAMPLE_SIZE).bit_length()


class SampledStorage(_CachedStorage):
    def __init__(
        self,
        storage: _CachedStorage,
        sampling: Sampling,
        read_snapshot: Callable[[int], StudySnapshot],
    ) -> None:
        """`read_snapshot` takes a study id."""
        super().__init__(storage._backend)
        self._full_storage = storage
        self._sampling = sampling
        self._read_snapshot = read_snapshot
        self._trials_by_id: dict[int, FrozenTrial] = {}

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Any = None
    ) -> list[FrozenTrial]:
        if self._sampling.interval == 1:
            return self._full_storage.get_all_trials(study_id, deepcopy, states)
        trial_ids = self._read_snapshot(study_id).sample_trial_ids(*self._sampling)
        cache = self._trials_by_id
        stale_ids = {
            trial_id
            for trial_id in trial_ids
            if trial_id not in cache or not cache[trial_id].state.is_finished()
        }
        if stale_ids:
            new_trials = self._backend._get_trials(study_id, None, stale_ids, _MAX_TRIAL_ID)
            cache.update({trial._trial_id: trial for trial in new_trials})
        trials = [cache[trial_id] for trial_id in trial_ids]
        return [trial for trial in trials if states is None or trial.state in states]

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        """Return the same trial as `hpo best`, which ignores trials that were added via Optuna."""
        best_number = self._read_snapshot(study_id).best_number
        if best_number is None:
            return super().get_best_trial(study_id)
        return self.get_trial(self.get_trial_id_from_study_id_trial_number(study_id, best_number))
