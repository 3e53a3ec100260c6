"""Build samplers, search spaces and a small study."""

import math

import numpy as np

import hpo
from hpo.config.definition import Definition
from hpo.config.study import Search, Validation
from hpo.samplers.registry import create_sampler
from hpo.samplers.search_space import SearchSpace

SPACE = {
    "transform": ["none", "log", "sqrt"],
    "metric": "manhattan",
    "soft_zero": {"low": 0.0, "high": 1.0},
    "kernel": ["uniform", "exponential", "inverse"],
    "sigma": {"low": 0.01, "high": 100.0, "log": True},
    "power": [1, 2],
    "vote": "count",
    "k": {"low": 1, "high": 200, "log": True},
}


def make_definition(space, **search_settings):
    return Definition(
        task="recommend",
        data=None,
        validation=Validation(),
        maximize=False,
        search=Search(**search_settings),
        space=space,
        digests={},
        explicit_keys=(),
        note="",
    )


def make_sampler(space, worker_index=0, **search_settings):
    definition = make_definition(space, **search_settings)
    return create_sampler(definition, SearchSpace(definition), worker_index)


def compute_loss(point):
    width_loss = abs(math.log(point["sigma"] / 2)) / 4 if "sigma" in point else 1
    other_loss = abs(point["soft_zero"] - 0.3) + abs(math.log(point["k"] / 20)) / 4
    return width_loss + other_loss + (point["transform"] != "log")


def run_search(sampler_name, seed, worker_index=0, trial_count=250):
    sampler = make_sampler(SPACE, worker_index, sampler=sampler_name, seed=seed)
    points = []
    while len(points) < trial_count:
        for point in sampler.suggest_points():
            sampler.observe_trial(point, compute_loss(point))
            points.append(point)
    return points


def create_regression_study(tmp_path, sampler, loss="mae", **dimensions):
    features = np.random.default_rng(0).normal(size=(80, 2))
    space = {"transform": "none", "metric": "manhattan", "kernel": "uniform"}
    return hpo.create_study(
        features,
        target=features.sum(axis=1),
        name="table",
        task="regress",
        space=space | {"k": {"low": 1, "high": 30}} | dimensions,
        validation={"score": loss, "direction": "minimize"},
        search={"sampler": sampler},
        storage=f"sqlite:///{tmp_path}/studies.db",
        cache=tmp_path / "cache",
    )
