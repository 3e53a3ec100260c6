"""Uniform random sampling."""

import math

from hpo.samplers.base import Sampler
from hpo.samplers.search_space import Point

BATCH_SIZE = 4


class RandomSampler(Sampler):
    """Draws every unit coordinate independently and uniformly."""

    def suggest_points(self, remaining_trials: float = math.inf) -> list[Point]:
        coordinates = self.rng.random((BATCH_SIZE, len(self.parameter_names)))
        return [self.search_space.decode_vector(vector) for vector in coordinates]
