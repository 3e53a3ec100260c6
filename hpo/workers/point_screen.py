"""The `Screen` that a worker offers to its sampler."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from hpo.config.parameters import ModelParams
from hpo.models.objective import Objective
from hpo.models.screening import CandidateScreen, ProbeScreen
from hpo.samplers.search_space import Point, SearchSpace


class PointScreen:
    """Screens points as models. Scoring runs inside the context of `release_buffer`."""

    def __init__(
        self,
        objective: Objective,
        search_space: SearchSpace,
        release_buffer: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._objective = objective
        self._search_space = search_space
        self._release_buffer = release_buffer
        self._screen = CandidateScreen(objective)
        self._probe_screen = ProbeScreen(objective)

    def count_candidates(self, point: Point) -> int:
        return self._screen.count_candidates(point)

    def select_best(self, points: list[Point]) -> Point:
        with self._release_buffer():
            return points[self._screen.select_best(list(map(self._make_params, points)))]

    def is_clearly_worse(self, points: list[Point], reference: Point) -> bool:
        screen = self._probe_screen
        if not all(map(screen.supports, (*points, reference))):
            return False
        with self._release_buffer():
            make_params = partial(self._search_space.make_params, unit=screen.get_typical_distance)
            return screen.is_clearly_worse(list(map(make_params, points)), make_params(reference))

    def _make_params(self, point: Point) -> ModelParams:
        return self._search_space.make_params(point, self._objective.get_typical_distance)
