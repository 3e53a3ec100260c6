"""A summary of a set of trials, whose update cost does not grow with their number."""

import heapq
import math
from collections import deque
from typing import NamedTuple

import numpy as np

_BEST_COUNT = 40  # observations retained for their loss
_RECENT_COUNT = 48  # observations retained for their recency
_RECENT_FRACTION = 0.4  # of the trials, over which the recent improvement is measured


class CategoricalChoice(NamedTuple):
    """One value of an unordered parameter."""

    axis: int
    value_index: int


class Observation(NamedTuple):
    """A completed trial in unit coordinates."""

    loss: float
    coordinates: np.ndarray  # (axes,), NaN where the parameter is inactive
    choices: list[CategoricalChoice]


class History:
    """The best and the latest observations, and the incumbent value of each parameter.

    Attributes:
        trial_count: The number of trials, plus the suggestions that found no untried point.
        best_loss: The lowest loss observed.
        incumbent: (axes,) each parameter's coordinate in the best trial in which it was active,
            or NaN if there is no such trial.
        best_by_choice: The best observation with each categorical choice.
    """

    def __init__(self, axis_count: int) -> None:
        self.trial_count = 0
        self.best_loss = math.inf
        self.incumbent = np.full(axis_count, np.nan)
        self.best_by_choice: dict[CategoricalChoice, Observation] = {}
        self._incumbent_losses = np.full(axis_count, np.inf)
        self._max_incumbent_loss = math.inf
        self._improvements: list[tuple[int, float]] = []  # (trial count, new best loss)
        self._best_heap: list[tuple[float, int, Observation]] = []  # (−loss, −number, observation)
        self._recent: deque[tuple[int, Observation]] = deque(maxlen=_RECENT_COUNT)

    def add_observation(self, observation: Observation) -> None:
        loss, coordinates, choices = observation
        self.trial_count += 1
        self._recent.append((self.trial_count, observation))
        push = heapq.heappush if len(self._best_heap) < _BEST_COUNT else heapq.heappushpop
        push(self._best_heap, (-loss, -self.trial_count, observation))
        if loss < self.best_loss:
            self.best_loss = loss
            self._improvements.append((self.trial_count, loss))
        if loss < self._max_incumbent_loss:
            is_improved = (loss < self._incumbent_losses) & ~np.isnan(coordinates)
            self.incumbent[is_improved] = coordinates[is_improved]
            self._incumbent_losses[is_improved] = loss
            self._max_incumbent_loss = self._incumbent_losses.max()
        for choice in choices:
            if choice not in self.best_by_choice or loss < self.best_by_choice[choice].loss:
                self.best_by_choice[choice] = observation

    @property
    def trials_since_improvement(self) -> int:
        return self.trial_count - (self._improvements[-1][0] if self._improvements else 0)

    def compute_recent_improvement(self, warmup_trials: int) -> float:
        """Return the recent decrease of the best loss, ignoring the first `warmup_trials`."""
        window_start = max(warmup_trials, (1 - _RECENT_FRACTION) * self.trial_count)
        for trial_count, loss in reversed(self._improvements):
            if trial_count <= window_start:
                return loss - self.best_loss
        return 0.0

    def get_observations(self) -> list[Observation]:
        """Return the best and the latest observations, each once."""
        best = {-negated_number: observation for _, negated_number, observation in self._best_heap}
        return list((best | dict(self._recent)).values())
