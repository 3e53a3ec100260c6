"""The `SamplerFactory` of Optuna's TPE and CMA-ES, and of a user's function or sampler object."""

import copy
import math
import random
import warnings
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, CmaEsSampler, TPESampler
from optuna.search_space import intersection_search_space
from optuna.trial import FrozenTrial, create_trial

from hpo.config.user_code import LOCK_FACTORIES
from hpo.errors import HpoError
from hpo.samplers.optuna_adapter import SamplerFactory

_MIN_WARM_START_TRIALS = 30  # CMA-ES starts from the best tenth of them


def make_tpe(seed: int, trials: Sequence[FrozenTrial]) -> BaseSampler:
    return TPESampler(seed=seed)


def make_cmaes(seed: int, trials: Sequence[FrozenTrial]) -> BaseSampler:
    """CMA-ES samples the ranges that every trial has. TPE samples choices and conditional ones.

    A worker that joins a study starts from the distribution of its best trials.
    """
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        return CmaEsSampler(
            seed=seed,
            independent_sampler=TPESampler(seed=seed),
            warn_independent_sampling=False,
            source_trials=_project_to_shared_ranges(trials) or None,
        )


def adapt_function(make_sampler: Callable[[int], Any], name: str) -> SamplerFactory:
    """Adapt the user's `make_sampler(seed)`."""

    def call_function(seed: int, trials: Sequence[FrozenTrial]) -> BaseSampler:
        sampler = make_sampler(seed)
        if not isinstance(sampler, BaseSampler):
            raise HpoError(
                f"The sampler {name} returned a {type(sampler).__name__}. "
                "Return an optuna.samplers.BaseSampler."
            )
        return sampler

    return call_function


def adapt_object(template: BaseSampler, worker_index: int) -> SamplerFactory:
    """Return a factory of copies of `template`. Only a study's first copy keeps its seed."""
    copy_indices = count(worker_index)

    def copy_sampler(seed: int, trials: Sequence[FrozenTrial]) -> BaseSampler:
        copied_objects = _make_new_locks(template)
        sampler = copy.deepcopy(template, copied_objects)
        if next(copy_indices):
            # `reseed_rng` is not reproducible, and that of CMA-ES skips its main generator.
            sampler.reseed_rng()
            _reseed_generators(list(copied_objects.values()), np.random.default_rng(seed))
        return sampler

    return copy_sampler


def _make_new_locks(sampler: BaseSampler) -> dict[int, Any]:
    """Return a `deepcopy` memo that replaces the locks of `sampler`, which cannot be copied."""
    memo: dict[int, Any] = {}
    for value in vars(sampler).values():
        if isinstance(value, BaseSampler):
            memo |= _make_new_locks(value)
        elif make_lock := LOCK_FACTORIES.get(type(value)):
            memo[id(value)] = make_lock()
    return memo


def _reseed_generators(objects: list[Any], rng: np.random.Generator) -> None:
    for value in objects:
        if isinstance(value, np.random.RandomState | random.Random):
            value.seed(int(rng.integers(2**31)))
        elif isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)(rng.integers(2**31)).state


def _project_to_shared_ranges(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Return `trials` with only the parameters of CMA-ES, or [] if there are too few of them."""
    ranges = {
        name: distribution
        for name, distribution in intersection_search_space(list(trials)).items()
        if not isinstance(distribution, CategoricalDistribution)
    }
    projected = [
        create_trial(
            value=trial.value,
            params={name: trial.params[name] for name in ranges},
            distributions=ranges,
        )
        for trial in trials
        if trial.value is not None and math.isfinite(trial.value)
    ]
    return projected if ranges and len(projected) >= _MIN_WARM_START_TRIALS else []
