"""Run any Optuna sampler on a worker, against a private in-memory study of bounded size.

The database never sees that study, so writes stay batched, and what a sampler stores in it (CMA-ES
pickles its state) stays in the worker.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from hpo.config.parameters import Value
from hpo.config.space import Dimension, Range
from hpo.config.user_code import format_exception
from hpo.errors import HpoError
from hpo.samplers.base import Sampler
from hpo.samplers.search_space import Point, SearchSpace, hash_params

MAX_HISTORY = 300  # trials that a sampler sees; beyond it, the history is cut to the three below
_BEST_COUNT = 25
_OWN_RECENT_COUNT = 75  # they carry the sampler's state, such as the generation of CMA-ES
_OTHER_COUNT = 100  # drawn at random from the rest
_UNSUGGESTED = "hpo:unsuggested"  # marks a trial that this worker's sampler did not suggest

# Returns a new sampler, given a seed and the trials that it starts from.
type SamplerFactory = Callable[[int, Sequence[FrozenTrial]], BaseSampler]


class _PrivateStudy(optuna.Study):
    def stop(self) -> None:
        """Ignore a sampler that has exhausted its space. The trial budget ends the study."""


class OptunaSampler(Sampler):
    """Adapts the Optuna samplers that `factory` returns.

    When the history is cut, a new sampler continues from the retained trials, as it would in a
    resumed Optuna study.

    Args:
        maximize: The direction of the study, whose values are scores rather than losses.
    """

    def __init__(
        self,
        search_space: SearchSpace,
        seed: np.random.SeedSequence,
        worker_index: int,
        factory: SamplerFactory,
        maximize: bool,
    ) -> None:
        super().__init__(search_space, seed, worker_index)
        self._factory = factory
        self._maximize = maximize
        self._study: optuna.Study | None = None
        self._study_size = 0
        self._pending: tuple[optuna.Trial, Point] | None = None  # the latest suggestion
        self._unreported: list[tuple[Point, float]] = []  # points that it did not suggest
        self._values_by_hash: dict[int, float] = {}

    def suggest_points(self, remaining_trials: float = math.inf) -> list[Point]:
        with _report_sampler_errors():
            study = self._update_study()
            trial = study.ask()
            self._study_size += 1
            point = self._suggest_point(trial)
            if (known_value := self._values_by_hash.get(hash_params(point))) is None:
                self._pending = trial, point
            else:
                study.tell(trial, known_value)  # the worker scores another point instead
        return [point]

    def observe_trial(self, point: Point, loss: float) -> None:
        value = self._values_by_hash[hash_params(point)] = -loss if self._maximize else loss
        if self._pending and self._pending[1] == point:
            (trial, _), self._pending = self._pending, None
            with _report_sampler_errors():
                trial.study.tell(trial, value)
        else:
            self._unreported.append((point, value))

    @cached_property
    def _distributions(self) -> dict[str, BaseDistribution]:
        dimensions = self.search_space.dimensions
        return {name: _make_distribution(dimension) for name, dimension in dimensions.items()}

    def _update_study(self) -> optuna.Study:
        """Add the unreported trials, and replace the study if it has grown too large."""
        if self._pending and self._study:
            self._study.tell(self._pending[0], state=TrialState.FAIL)  # it was never scored
        new_trials = [self._make_trial(point, value) for point, value in self._unreported]
        self._pending, self._unreported = None, []
        self._study_size += len(new_trials)
        if self._study is None or self._study_size > MAX_HISTORY:
            old_trials = self._study.get_trials(False, [TrialState.COMPLETE]) if self._study else []
            new_trials = self._select_trials([*old_trials, *new_trials])
            self._study, self._study_size = self._create_study(new_trials), len(new_trials)
        self._study.add_trials(new_trials)
        return self._study

    def _create_study(self, trials: list[FrozenTrial]) -> optuna.Study:
        sampler = self._factory(int(self.rng.integers(2**31)), trials)
        storage = InMemoryStorage()
        direction = StudyDirection.MAXIMIZE if self._maximize else StudyDirection.MINIMIZE
        with _silence_optuna():
            study_id = storage.create_new_study([direction], "worker")
        if old := self._study:
            # A counter, such as the position in a QMC sequence, stays valid. Trial ids do not.
            for key, value in old._storage.get_study_system_attrs(old._study_id).items():
                if isinstance(value, int):
                    storage.set_study_system_attr(study_id, key, value)
        return _PrivateStudy("worker", storage, sampler)

    def _select_trials(self, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        """Return the trials to retain, in their order."""
        if len(trials) <= _BEST_COUNT + _OWN_RECENT_COUNT + _OTHER_COUNT:
            return trials
        values = np.array([trial.value for trial in trials])
        best = np.argsort(-values if self._maximize else values, kind="stable")[:_BEST_COUNT]
        own = [index for index, trial in enumerate(trials) if _UNSUGGESTED not in trial.user_attrs]
        retained = {*best.tolist(), *own[-_OWN_RECENT_COUNT:]}
        rest = [index for index in range(len(trials)) if index not in retained]
        retained.update(self.rng.choice(rest, _OTHER_COUNT, replace=False).tolist())
        return [trials[index] for index in sorted(retained)]

    def _make_trial(self, point: Point, value: float) -> FrozenTrial:
        dimensions = self.search_space.dimensions
        params = {name: point[name] for name in point if dimensions[name].size > 1}
        distributions = {name: self._distributions[name] for name in params}
        return create_trial(
            value=value, params=params, distributions=distributions, user_attrs={_UNSUGGESTED: True}
        )

    def _suggest_point(self, trial: optuna.Trial) -> Point:
        """Suggest the switches, and then only the parameters that they activate."""
        branches = self.search_space.branches
        while len(branches) > 1:
            name = next(
                name
                for name in branches[0].switches
                if all(name in branch.switches for branch in branches)
                and len({branch.switches[name] for branch in branches}) > 1
            )
            choice = self._suggest_value(trial, name)
            branches = [branch for branch in branches if branch.switches[name] == choice]
        return {name: self._suggest_value(trial, name) for name in branches[0].names}

    def _suggest_value(self, trial: optuna.Trial, name: str) -> Value:
        dimension = self.search_space.dimensions[name]
        if dimension.size == 1:
            return dimension.values[0]
        if not isinstance(dimension, Range):
            return cast(Value, trial.suggest_categorical(name, dimension.values))
        bounds = vars(self._distributions[name])
        suggest = trial.suggest_int if isinstance(dimension.low, int) else trial.suggest_float
        value = suggest(name, **bounds)
        if (matched := dimension.match_value(value)) is None:
            raise ValueError(f"{name} = {value!r} is outside the study's space")
        return matched if isinstance(dimension.low, int) else float(matched)


def _make_distribution(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension.values)
    if isinstance(dimension.low, int):
        step = int(dimension.step or 1)
        return IntDistribution(dimension.low, int(dimension.high), dimension.log, step)
    return FloatDistribution(dimension.low, dimension.high, dimension.log, dimension.step)


@contextmanager
def _silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


@contextmanager
def _report_sampler_errors() -> Iterator[None]:
    try:
        yield
    except HpoError:
        raise
    except Exception as error:
        raise HpoError(
            f"The sampler failed ({format_exception(error)}). The finished trials are kept. "
            "Correct it, or choose another sampler in [search]."
        ) from error
