"""The registered models, and the parameters that each task therefore has."""

from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from hpo.config.parameters import Parameter, SearchSpaceSpec
from hpo.config.tasks import TaskName
from hpo.models import parameters
from hpo.models.hybrid.parameters import HISTORY_PARAMETERS, HYBRID_KNN_PARAMETERS


class ModelEntry(NamedTuple):
    name: str  # the value of `model` in [space]
    task: TaskName
    parameters: tuple[Parameter, ...]
    factory_path: str  # "module:name" of what creates its `ModelFactory`, imported on first use
    warmup_path: str | None = None  # "module:name" of a function that runs its usual compiled code


# The first entry of a task is its default model.
MODELS = (
    ModelEntry(
        "user_knn",
        "recommend",
        (*parameters.USER_KNN_PARAMETERS, *HISTORY_PARAMETERS),
        "hpo.models.hybrid.factory:create_user_knn_factory",
        "hpo.neighbors.warmup:compile_kernels",
    ),
    ModelEntry(
        "item_knn",
        "recommend",
        (*parameters.ITEM_KNN_PARAMETERS, *HISTORY_PARAMETERS),
        "hpo.models.hybrid.factory:create_item_knn_factory",
    ),
    ModelEntry(
        "hybrid_knn",
        "recommend",
        (*HYBRID_KNN_PARAMETERS, *HISTORY_PARAMETERS),
        "hpo.models.hybrid.factory:HybridKnnFactory",
    ),
    ModelEntry(
        "knn",
        "classify",
        parameters.CLASSIFIER_PARAMETERS,
        "hpo.models.tabular.factory:KnnClassifierFactory",
    ),
    ModelEntry(
        "knn",
        "regress",
        parameters.REGRESSOR_PARAMETERS,
        "hpo.models.tabular.factory:KnnRegressorFactory",
    ),
    ModelEntry(
        parameters.WIDE_MODEL,
        "classify",
        parameters.WIDE_CLASSIFIER_PARAMETERS,
        "hpo.models.wide.factory:WideClassifierFactory",
    ),
    ModelEntry(
        parameters.WIDE_MODEL,
        "regress",
        parameters.WIDE_REGRESSOR_PARAMETERS,
        "hpo.models.wide.factory:WideRegressorFactory",
    ),
)


def get_model_entries(task: TaskName) -> list[ModelEntry]:
    return [entry for entry in MODELS if entry.task == task]


def load_model_code(task: TaskName) -> None:
    """Import the factories of `task`, and load their machine code if it was compiled before."""
    from hpo.neighbors.jit import exit_on_compilation

    for entry in get_model_entries(task):
        resolve_name(entry.factory_path)
        if entry.warmup_path:
            with exit_on_compilation():  # only the data shows whether the code is needed
                resolve_name(entry.warmup_path)()


@cache
def get_search_space_spec(task: TaskName) -> SearchSpaceSpec:
    """Return `model`, followed by each model's parameters, which are active when it is selected."""
    entries = get_model_entries(task)
    names = tuple(entry.name for entry in entries)
    model = Parameter(
        "model", "the family", names, default=names[0], requires_reindex=True, optional=True
    )
    conditional_parameters = [
        replace(parameter, when={"model": (entry.name,), **parameter.when})
        for entry in entries
        for parameter in entry.parameters
    ]
    return SearchSpaceSpec(task, [model, *conditional_parameters])
