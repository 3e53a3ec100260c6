"""The model factories of one task, and the search space that they span together."""

from pkgutil import resolve_name

from hpo.config.parameters import ModelParams
from hpo.config.space import Choices, Range, Space, list_branches, parse_space
from hpo.data.dataset import Arrays
from hpo.errors import HpoError
from hpo.models.base import Model, ModelFactory, SpaceRequest
from hpo.models.registry import get_model_entries, get_search_space_spec
from hpo.splitting.split import Split, Splits
from hpo.tasks.base import Task


class ModelCatalog:
    """One factory for each model registered for `task`.

    `learned` is the result of `learn`, which is computed when the study is created.
    """

    def __init__(self, task: Task, learned: Arrays | None = None) -> None:
        self.task = task
        self.spec = get_search_space_spec(task.name)
        self.learned = learned or {}
        self.factories: dict[str, ModelFactory] = {
            entry.name: resolve_name(entry.factory_path)(task, self.spec, self.learned)
            for entry in get_model_entries(task.name)
        }

    def get_factory(self, params: ModelParams) -> ModelFactory:
        return self.factories[params.model].select_variant(params.to_dict())

    def fit(self, params: ModelParams) -> Model:
        """Fit a model on all training rows."""
        return self.get_factory(params).fit(params)

    def refit(self, params: ModelParams) -> Model:
        """Fit a model on all training rows outside a study: check `params`, learn, then fit."""
        self.get_factory(params).check_params(params, self.task.train)
        learned = self.learn(make_pinned_space(params), None)
        return ModelCatalog(self.task, learned).fit(params)

    def get_baselines(self, split: Split) -> dict[str, ModelParams]:
        """Return the untuned models of all factories, by name."""
        baselines: dict[str, ModelParams] = {}
        for factory in self.factories.values():
            baselines |= factory.get_baselines(split)
        return baselines

    def get_starting_params(self, space: Space, split: Split) -> list[ModelParams]:
        """Return the models that a search tries first, if `space` contains them."""
        starting_params = list(self.get_baselines(split).values())
        for factory in self.factories.values():
            starting_params += factory.get_starting_params(space)
        return starting_params

    def learn(self, space: Space, splits: Splits | None) -> Arrays:
        """Run `learn` on each factory in `space`. Their array names must not collide."""
        learned: Arrays = {}
        for name in self.list_model_names(space):
            learned |= self.factories[name].learn(space, splits)
        return learned

    def compile_code(self, space: Space) -> None:
        """Run `compile_code` on each factory in `space`."""
        for name in self.list_model_names(space):
            self.factories[name].compile_code()

    def list_model_names(self, space: Space) -> list[str]:
        names = space["model"].values if "model" in space else [self.spec["model"].default]
        return list(map(str, names))

    def resolve_space(self, request: SpaceRequest) -> Space:
        """Return a dimension for every parameter that a trial can use, checked against the data."""
        space = self._get_default_space(request) | request.given
        for factory in self.factories.values():
            space |= factory.adapt_search_space(space, request)
        active = {name for branch in list_branches(space, self.spec) for name in branch.names}
        space = {name: space[name] for name in self.spec if name in active}
        if request.is_grid:
            _check_grid(space)
        return space

    def _get_default_space(self, request: SpaceRequest) -> Space:
        defaults = {}
        for name, parameter in self.spec.items():
            is_omitted = parameter.optional and request.is_plain
            if is_omitted or parameter.scales in request.given:
                continue
            default = parameter.default if request.is_grid else parameter.search_range
            if default is not None:
                defaults[name] = default
        return parse_space(defaults, self.spec)


def make_pinned_space(params: ModelParams) -> Space:
    """Return the search space whose only point is `params`."""
    return {name: Choices((value,)) for name, value in params.to_dict().items()}


def _check_grid(space: Space) -> None:
    for name, dimension in space.items():
        if isinstance(dimension, Range) and (dimension.log or not dimension.step):
            raise HpoError(
                f"A grid needs a step in the range of {name}. "
                "Add one, without log, or list the values."
            )
