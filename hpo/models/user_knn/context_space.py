"""The context weights in the user kNN's search space: their defaults, baseline and checks."""

from hpo.config.parameters import ModelParams, SearchSpaceSpec
from hpo.config.space import Space, parse_space
from hpo.data.dataset import Context, DataKind, Dataset
from hpo.errors import HpoError
from hpo.models.base import SpaceRequest
from hpo.models.parameters import CONTEXT_RANGE, CONTEXT_WEIGHTS, WINNING_RECIPE
from hpo.models.user_knn.context import estimate_distance_factor
from hpo.neighbors.context.distance import CONTEXT_COMPONENTS, ContextEncoder

BASELINE_CONTEXT_WEIGHT = 0.1  # the geometric middle of the default range


def get_context_baselines(context: Context, spec: SearchSpaceSpec) -> dict[str, ModelParams]:
    """Return the winning recipe with each context weight inside its default range."""
    components = ContextEncoder(context).varying_components
    if not components:
        return {}
    weights = {CONTEXT_WEIGHTS[component]: BASELINE_CONTEXT_WEIGHT for component in components}
    recipe = spec.make_params(WINNING_RECIPE | weights)
    sigma = recipe.sigma * estimate_distance_factor(weights)
    return {"recipe with context": recipe.replace(sigma=sigma)}


def get_context_space(train: Dataset, spec: SearchSpaceSpec, request: SpaceRequest) -> Space | None:
    """Return the default ranges of the context weights, or None if no model will use context."""
    given = request.given
    available = ContextEncoder(train.context).varying_components if train.context else []
    requested = [
        component
        for component, name in CONTEXT_WEIGHTS.items()
        if name in given and any(given[name].numeric_values)
    ]
    if missing := [component for component in requested if component not in available]:
        raise HpoError(
            f"[space] gives {CONTEXT_WEIGHTS[missing[0]]}, but the training checklists have no "
            f"{missing[0]}, or all the same. Remove it, or give a file as [data] context."
        )
    is_asymmetric = "asymmetry" in given and set(given["asymmetry"].numeric_values) != {0.5}
    if requested and is_asymmetric:
        raise make_asymmetry_error(CONTEXT_WEIGHTS[requested[0]])
    searched = []
    if not (request.is_plain or is_asymmetric):
        searched = _select_searched_components(available, train, request.test)
    has_user_knn = "model" not in given or given["model"].match_value("user_knn")
    if not ((requested or searched) and has_user_knn):
        return None
    names = [CONTEXT_WEIGHTS[component] for component in searched]
    return parse_space({name: CONTEXT_RANGE for name in names if name not in given}, spec)


def make_asymmetry_error(weight_name: str) -> HpoError:
    return HpoError(
        f"The cosine cannot have an asymmetry other than 0.5 together with a {weight_name} above "
        "0. Leave one of them out."
    )


def _select_searched_components(
    available: list[str], train: Dataset, test: Dataset | None
) -> list[str]:
    """Omit the components that no test row has, which would tune the model for other queries."""
    if test:
        known_counts = (test.context or Context.make_missing(0)).get_known_mask().sum(axis=0)
        available = [
            component
            for component, known_count in zip(CONTEXT_COMPONENTS, known_counts, strict=True)
            if known_count and component in available
        ]
    # Dates and user names alone do not make a purchase log a survey.
    if train.kind is DataKind.INTERACTIONS and "place" not in available:
        return []
    return available
