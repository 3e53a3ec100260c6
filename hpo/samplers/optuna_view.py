"""A study's sampler as an Optuna sampler, for `Study.to_optuna`."""

from functools import cached_property
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, CmaEsSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from hpo.config.definition import Definition
from hpo.errors import HpoError
from hpo.samplers.base import Sampler
from hpo.samplers.registry import create_sampler, is_optuna_sampler, load_optuna_factory
from hpo.samplers.search_space import Point, SearchSpace


class _SamplerView(BaseSampler):
    """Suggests what a new worker would. It stores nothing in the study, and reads only trials."""

    def __init__(self, definition: Definition, study_uid: str) -> None:
        self._definition = definition
        self._study_uid = study_uid
        self._observed_numbers: set[int] = set()
        self._suggestion: tuple[int, Point] = (-1, {})  # a trial's number, and its point

    @cached_property
    def _sampler(self) -> Sampler:
        worker_index = int(np.random.default_rng().integers(1, 2**31))
        space = SearchSpace(self._definition)
        return create_sampler(self._definition, space, worker_index, self._study_uid)

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        if self._suggestion[0] != trial.number:
            self._observe_trials(study)
            self._suggestion = trial.number, self._sampler.suggest_points()[0]
        value = self._suggestion[1].get(param_name)
        try:
            if param_distribution._contains(param_distribution.to_internal_repr(value)):
                return value
        except ValueError:
            pass  # the caller's space is not the study's
        return RandomSampler().sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: Any, trial: Any) -> None:
        pass

    def after_trial(self, study: Any, trial: Any, state: Any, values: Any) -> None:
        pass

    def reseed_rng(self) -> None:
        pass

    def _observe_trials(self, study: optuna.Study) -> None:
        sign = -1 if self._definition.maximize else 1
        for trial in study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            if trial.number not in self._observed_numbers and trial.value is not None:
                self._observed_numbers.add(trial.number)
                if point := self._sampler.search_space.match_point(trial.params):
                    self._sampler.observe_trial(point, sign * trial.value)


def make_optuna_sampler(definition: Definition, study_uid: str) -> BaseSampler:
    """Return the study's Optuna sampler, or a view of any other under that sampler's name."""
    name = definition.search.sampler
    class_name = {"qmc": "SobolSampler"}.get(name, f"{name.capitalize()}Sampler")
    bases: tuple[type, ...] = (_SamplerView,)
    if is_optuna_sampler(name):
        try:
            factory = load_optuna_factory(name, 0, study_uid)
        except HpoError:
            # Reading trials needs no sampler. The view raises this error when it is asked.
            return type(name, bases, {})(definition, study_uid)
        sampler = factory(definition.search.seed % 2**31, [])
        if not isinstance(sampler, CmaEsSampler):
            return sampler
        # CMA-ES itself would pickle its state into the database, and unpickle what it finds there.
        class_name, bases = type(sampler).__name__, (_SamplerView, CmaEsSampler)
    return type(class_name, bases, {})(definition, study_uid)
