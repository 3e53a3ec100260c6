"""The interface that every sampler implements."""

import math
from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from hpo.samplers.search_space import Point, SearchSpace


class Screen(Protocol):
    """Compares candidates on a subsample of the queries, which takes less time than trials."""

    def count_candidates(self, point: Point) -> int:
        """Return how many points like `point` are worth screening for one trial, or 1."""

    def select_best(self, points: list[Point]) -> Point:
        """Return the best of `points`, which are all of one region."""

    def is_clearly_worse(self, points: list[Point], reference: Point) -> bool:
        """Return whether a subsample shows that all `points` are worse than `reference`."""


class Sampler(ABC):
    """Suggests points in batches. Each worker has its own instance.

    Workers share only their trials, so a sampler must derive its state from `observe_trial`.

    Args:
        search_space: The space to sample from.
        seed: The seed of `rng`. It differs for every worker that ever joins the study.
        worker_index: The number of workers that joined the study before this one.

    Attributes:
        is_exploring: While True, the worker writes each batch of suggestions as soon as it is
            scored, so that other workers do not repeat expensive trials.
        screen: Set by the worker, for a sampler that can use it.
        starting_values: Set by the worker: the parameters of the models that a study tries first.
            Other workers may still be scoring them.
    """

    def __init__(
        self, search_space: SearchSpace, seed: np.random.SeedSequence, worker_index: int
    ) -> None:
        self.search_space = search_space
        self.worker_index = worker_index
        self.rng = np.random.default_rng(seed)
        self.parameter_names = list(search_space.dimensions)
        self.is_exploring = False
        self.screen: Screen | None = None
        self.starting_values: list[Point] = []

    @abstractmethod
    def suggest_points(self, remaining_trials: float = math.inf) -> list[Point]:
        """Return at least one point. The worker replaces duplicates with random points.

        Args:
            remaining_trials: The number of trials that the study has yet to score.
        """

    def observe_trial(self, point: Point, loss: float) -> None:  # noqa: B027
        """Record a trial of any worker. A lower `loss` is better, and a failed trial's is inf."""

    def sample_coordinates(self) -> dict[str, float]:
        """Return a uniformly distributed unit coordinate for each parameter."""
        coordinates = self.rng.random(len(self.parameter_names))
        return dict(zip(self.parameter_names, coordinates.tolist(), strict=True))
