"""The samplers, by the name that `sampler` has in the [search] section of a study file."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from hpo.config import user_code
from hpo.config.definition import Definition
from hpo.errors import HpoError
from hpo.samplers.base import Sampler
from hpo.samplers.qmc import SobolSampler
from hpo.samplers.racing import RacingSampler
from hpo.samplers.random import RandomSampler
from hpo.samplers.search_space import SearchSpace

if TYPE_CHECKING:
    from hpo.samplers.optuna_adapter import SamplerFactory

SAMPLERS: dict[str, type[Sampler]] = {
    "racing": RacingSampler,
    "random": RandomSampler,
    "qmc": SobolSampler,
    # Workers claim a grid's points from storage. Its sampler only completes enqueued trials.
    "grid": RandomSampler,
}
# The "module:function" of each `SamplerFactory`. Importing Optuna would delay other samplers.
OPTUNA_SAMPLERS = {
    "tpe": "hpo.samplers.optuna_factories:make_tpe",
    "cmaes": "hpo.samplers.optuna_factories:make_cmaes",
}
_OBJECT_SUFFIX = "()"  # follows the class name of a sampler that was given as an object


def check_sampler_name(name: str) -> None:
    """Raise HpoError unless `name` is a registered sampler or has the form "module:function"."""
    names = [*SAMPLERS, *OPTUNA_SAMPLERS]
    if name not in names and not user_code.is_reference(name):
        raise HpoError(
            f"[search] sampler cannot be {name!r}. Choose from {', '.join(names)}, "
            'or give "module:function".'
        )


def get_sampler_object_name(sampler: Any) -> str:
    """Return the name that a study stores for an Optuna sampler object."""
    from optuna.samplers import BaseSampler

    if not isinstance(sampler, BaseSampler):
        raise HpoError(
            f"[search] sampler cannot be {sampler!r}. Give a name, "
            '"module:function", or an instance of optuna.samplers.BaseSampler.'
        )
    return type(sampler).__name__ + _OBJECT_SUFFIX


def is_optuna_sampler(name: str) -> bool:
    return name not in SAMPLERS


def load_optuna_factory(name: str, worker_index: int, study_uid: str) -> SamplerFactory:
    """Return the factory of the Optuna sampler `name`, or raise HpoError if it is unavailable."""
    from hpo.samplers import optuna_factories

    if name.endswith(_OBJECT_SUFFIX):
        if (template := user_code.get_object(study_uid)) is None:
            raise HpoError(
                f"The study's sampler {name} was a Python object, which a database does not hold. "
                "Pass one as `sampler` to load_study. For commands, create the study with "
                'sampler = "module:function", and give them --import.'
            )
        return optuna_factories.adapt_object(template, worker_index)
    check_sampler_name(name)
    if name in OPTUNA_SAMPLERS:
        return resolve_name(OPTUNA_SAMPLERS[name])
    return optuna_factories.adapt_function(user_code.import_reference(name, "sampler"), name)


def create_sampler(
    definition: Definition, search_space: SearchSpace, worker_index: int, study_uid: str = ""
) -> Sampler:
    """Return the study's sampler, with an independent random stream for each `worker_index`."""
    settings = definition.search
    seed = np.random.SeedSequence([settings.seed, worker_index])
    if not is_optuna_sampler(settings.sampler):
        return SAMPLERS[settings.sampler](search_space, seed, worker_index)
    from hpo.samplers.optuna_adapter import OptunaSampler

    factory = load_optuna_factory(settings.sampler, worker_index, study_uid)
    return OptunaSampler(search_space, seed, worker_index, factory, definition.maximize)
