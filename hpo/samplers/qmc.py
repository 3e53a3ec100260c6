"""Quasi-Monte Carlo sampling."""

import math

import numpy as np

from hpo.samplers.base import Sampler
from hpo.samplers.search_space import Point, SearchSpace

BATCH_SIZE = 4  # a power of 2, which preserves the balance properties of a Sobol sequence


class SobolSampler(Sampler):
    """Follows a Sobol sequence, which each worker scrambles with its own seed."""

    def __init__(
        self, search_space: SearchSpace, seed: np.random.SeedSequence, worker_index: int
    ) -> None:
        from scipy.stats import qmc

        super().__init__(search_space, seed, worker_index)
        self._sequence = qmc.Sobol(len(self.parameter_names), rng=self.rng)

    def suggest_points(self, remaining_trials: float = math.inf) -> list[Point]:
        coordinates = self._sequence.random(BATCH_SIZE)
        return [self.search_space.decode_vector(vector) for vector in coordinates]
