"""The default sampler, the registry, and the grid."""

import math

import numpy as np
import pytest

import hpo
from hpo.samplers.base import Sampler
from hpo.samplers.grid import Grid
from hpo.samplers.registry import SAMPLERS
from hpo.samplers.search_space import SearchSpace, hash_params
from tests.samplers.factories import (
    SPACE,
    compute_loss,
    create_regression_study,
    make_definition,
    make_sampler,
    run_search,
)


def test_default_sampler_beats_random_search():
    def compute_median_best_loss(sampler_name):
        runs = [run_search(sampler_name, seed) for seed in range(5)]
        return np.median([min(map(compute_loss, points)) for points in runs])

    assert compute_median_best_loss("racing") < compute_median_best_loss("random") / 3


def test_default_sampler_learns_each_kernel_width_from_that_kernels_trials():
    pinned = {"transform": "log", "soft_zero": 1, "k": 5, "kernel": ["exponential", "inverse"]}
    space = SPACE | pinned | {"power": SPACE["sigma"]}
    optima = {"sigma": 0.05, "power": 20}
    errors = {"sigma": [], "power": []}

    def compute_error(point):
        (name,) = point.keys() & optima
        return name, abs(math.log(point[name] / optima[name]))

    for worker_index in range(10):
        sampler = make_sampler(space, worker_index)
        for kernel_coordinate in [0.25, 0.75] * 100:
            coordinates = sampler.sample_coordinates() | {"kernel": kernel_coordinate}
            point = sampler.search_space.decode_coordinates(coordinates)
            sampler.observe_trial(point, compute_error(point)[1])
        for name, error in map(compute_error, sampler.suggest_points()):
            errors[name].append(error)
    assert all(np.quantile(values, 0.9) < 1 for values in errors.values())


def test_grid_enumerates_the_distinct_points_of_each_kernel():
    finite = {"soft_zero": [0.5, 1], "sigma": [1, 2, 3, 4], "k": {"low": 1, "high": 5}}
    search_space = SearchSpace(make_definition(SPACE | finite, sampler="grid"))
    grid = Grid(search_space)
    hashes = [
        hash_params(point)
        for unit_index in range(grid.unit_count)
        for batch in grid.get_batches(unit_index)
        for point in batch
    ]
    assert len(hashes) == len(set(hashes)) == search_space.size == 3 * 2 * 5 * (1 + 4 + 2)


class AscendingSampler(Sampler):
    """Suggests k = 1, 2, 3 and so on."""

    trial_count = 0

    def suggest_points(self, remaining_trials=math.inf):
        point = self.search_space.decode_coordinates(self.sample_coordinates())
        return [point | {"k": self.trial_count + 1}]

    def observe_trial(self, point, loss):
        self.trial_count += 1


def test_new_sampler_needs_only_a_registry_entry(tmp_path, monkeypatch):
    monkeypatch.setitem(SAMPLERS, "ascending", AscendingSampler)
    study = create_regression_study(tmp_path, "ascending").run(4, workers=1)
    assert [trial.params["k"] for trial in study.trials()] == [1, 2, 3, 4]


def test_unknown_sampler_is_rejected_with_the_valid_names(tmp_path):
    with pytest.raises(hpo.HpoError, match=r"sampler cannot be 'ascending'.*racing, random"):
        create_regression_study(tmp_path, "ascending")
