"""The parameters of the kNN models, and their default search ranges.

The choices of `transform`, `metric` and `kernel` are declared with their formulas, in `neighbors`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hpo.config.parameters import Bounds, Parameter
from hpo.neighbors.distances import METRICS
from hpo.neighbors.kernels import KERNELS
from hpo.neighbors.transforms import TRANSFORMS

# For each value of `vote`, the transform of a neighbor's counts. None is the model's `transform`.
VOTES = {"transformed": None, "count": "none", "presence": "binary"}
CONTEXT_WEIGHTS = {name: f"{name}_weight" for name in ("place", "season", "observer")}
# The default range of each context weight. At its low end the component has a negligible effect.
CONTEXT_RANGE = {"low": 0.002, "high": 5.0, "log": True}

# The "module:class" of each `TabularAggregator`, by task and name. The first is the default.
TABULAR_AGGREGATORS = {
    "classify": {
        "mean": "hpo.models.tabular.label_vote:LabelVote",
        "gp": "hpo.models.tabular.gp.aggregators:GaussianProcessClassification",
    },
    "regress": {
        "mean": "hpo.models.tabular.weighted_mean:WeightedMean",
        "median": "hpo.models.tabular.weighted_median:WeightedMedian",
        "gp": "hpo.models.tabular.gp.aggregators:GaussianProcessRegression",
    },
}
TABULAR_MODEL = "knn"
WIDE_MODEL = "wide_knn"  # for tables with text, embeddings or a sparse matrix
# The values that the wide model supports, where the tabular one has others too.
WIDE_VALUES: dict[str, tuple[object, ...]] = {
    "metric": ("cosine", "euclidean"),
    "soft_zero": (1.0,),
    "aggregation": ("mean", "median"),
}
TRAINED_GP_METRICS = ("manhattan", "euclidean", "full")
_TRAINED_GP_TRIAL_COST = 125  # in trials of the weighted mean
_IS_GP = {"aggregation": ("gp",)}
_HAS_GP_DISTANCE = {"gp_metric": (*TRAINED_GP_METRICS, "spatial")}

# A reconstruction of the model of the team that states it won the competition.
WINNING_RECIPE: dict[str, Any] = {
    "transform": "log",
    "metric": "manhattan",
    "soft_zero": 0.25,
    "kernel": "exponential",
    "sigma": 1.5,
    "vote": "transformed",
    "k": 71,
}
# The untuned baseline for user-item interactions.
COSINE_KNN: dict[str, Any] = {
    "model": "user_knn",
    "transform": "binary",
    "metric": "cosine",
    "soft_zero": 1.0,
    "kernel": "similarity",
    "power": 1.0,
    "vote": "transformed",
    "k": 100,
}


def _select_names(declarations: Mapping[str, Any], *flags: str) -> tuple[str, ...]:
    """Return the names of the `declarations` in which all `flags` are true."""
    return tuple(
        name
        for name, declaration in declarations.items()
        if all(getattr(declaration, flag) for flag in flags)
    )


def _make_log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


def _make_kernel_condition(width_parameter: str) -> dict[str, tuple[str, ...]]:
    """Return the condition that `kernel` is one of those that use `width_parameter`."""
    names = (name for name, kernel in KERNELS.items() if kernel.width_parameter == width_parameter)
    return {"kernel": tuple(names)}


def _make_width_parameters(
    name: str, search_range: dict[str, Any], default: float
) -> tuple[Parameter, Parameter]:
    """Return a kernel width as a distance, and as a multiple of the typical distance."""
    absolute = Parameter(
        name,
        "as a distance",
        bounds=Bounds(exclusive_low=True),
        when=_make_kernel_condition(name),
        reuses_neighbors=True,
    )
    relative = replace(
        absolute,
        name=f"{name}_scale",
        description=f"in typical distances; or give {name} itself",
        search_range=search_range,
        default=default,
        scales=name,
    )
    return absolute, relative


def _make_aggregation_parameter(task: str) -> Parameter:
    names = tuple(TABULAR_AGGREGATORS[task])
    return Parameter(
        "aggregation",
        "how the neighbors' targets are combined",
        names,
        search_range=names,
        default=names[0],
        requires_reindex=True,  # the Gaussian process has distances of its own
        optional=True,
    )


def _make_covariance_parameter(name: str, description: str, bounds: Bounds) -> Parameter:
    return Parameter(
        name,
        f'{description}; or "auto"',
        ("auto",),
        bounds,
        default="auto",
        when=_IS_GP,
        reuses_neighbors=True,
        optional=True,
    )


_TRANSFORM = Parameter(
    "transform", "what is done to the values", default="none", requires_reindex=True
)
_METRIC = Parameter("metric", "the distance", requires_reindex=True)
_SOFT_ZERO = Parameter(
    "soft_zero", "the weight of a query's zeros", bounds=Bounds(0, 1), default=1.0
)
_K = Parameter(
    "k", 'neighbours; or "all"', ("all",), Bounds(1, integer=True), default=5, batched=True
)
_KERNEL = Parameter(
    "kernel",
    "how weight falls with distance",
    tuple(KERNELS),
    search_range=_select_names(KERNELS, "searched_by_default"),
    default="uniform",
    reuses_neighbors=True,
)
_KERNEL_PARAMETERS = (
    *_make_width_parameters("sigma", _make_log_range(0.01, 3.0), 0.2),
    *_make_width_parameters("radius", _make_log_range(0.1, 10.0), 2.0),
    Parameter(
        "power",
        "of the inverse distance, or of the similarity",
        bounds=Bounds(),
        search_range=_make_log_range(0.5, 16.0),
        default=2.0,
        when=_make_kernel_condition("power"),
        reuses_neighbors=True,
    ),
    Parameter(
        "cutoff",
        "farther neighbours get no weight",
        ("none",),
        Bounds(),
        unset_value="none",
        reuses_neighbors=True,
    ),
)

# By default these are searched only on interactions, over the ranges in `user_knn/space.py`.
_ITEM_WEIGHTS = (
    Parameter("idf", "how much less common items count", bounds=Bounds(0, 4), default=0.0),
    Parameter("asymmetry", "of the cosine: how much size counts", bounds=Bounds(0, 1), default=0.5),
)
_DISCOUNTS = tuple(
    Parameter(name, description, bounds=Bounds(-4, 4), default=0.0, reuses_neighbors=True)
    for name, description in (
        ("voter_discount", "on the votes of long lists, or of common items"),
        ("popularity_discount", "on the scores of common items"),
    )
)

USER_KNN_PARAMETERS = (
    replace(
        _TRANSFORM,
        choices=_select_names(TRANSFORMS, "on_counts"),
        search_range=_select_names(TRANSFORMS, "on_counts"),
    ),
    replace(
        _METRIC,
        choices=_select_names(METRICS, "on_counts"),
        search_range=_select_names(METRICS, "on_counts", "searched_by_default"),
        default="manhattan",
    ),
    replace(_SOFT_ZERO, search_range={"low": 0.0, "high": 1.0}),
    *(
        Parameter(
            name,
            f"of the {component} in the distance",
            bounds=Bounds(0, 1e6),
            default=0.0,
            optional=True,
        )
        for component, name in CONTEXT_WEIGHTS.items()
    ),
    *(replace(parameter, optional=True) for parameter in _ITEM_WEIGHTS),
    _KERNEL,
    *_KERNEL_PARAMETERS,
    Parameter(
        "vote",
        "what a neighbour adds",
        tuple(VOTES),
        search_range=tuple(VOTES),
        default="transformed",
        reuses_neighbors=True,
    ),
    *(replace(parameter, optional=True) for parameter in _DISCOUNTS),
    replace(_K, search_range=_make_log_range(3, 200)),
)

# The item kNN always uses the cosine metric and the similarity kernel.
_ITEM_KNN_NAMES = {"transform", "soft_zero", "power", "k"} | {
    parameter.name for parameter in (*_ITEM_WEIGHTS, *_DISCOUNTS)
}
ITEM_KNN_PARAMETERS = tuple(
    replace(parameter, when={})
    for parameter in USER_KNN_PARAMETERS
    if parameter.name in _ITEM_KNN_NAMES
)

_TABULAR_PARAMETERS = (
    # Under forward validation it is searched by default. See `tabular/absolute_time.py`.
    Parameter(
        "absolute_time",
        "the time column's value, beside its calendar cycles",
        ("ignored", "used"),
        default="used",
        requires_reindex=True,
        optional=True,
    ),
    Parameter(
        "weighting",
        "of the features; or a table of weights",
        ("none", "learned"),
        search_range=("none", "learned"),
        default="none",
        unless=_HAS_GP_DISTANCE,
        per_column=True,
        requires_reindex=True,
        optional=True,
    ),
    replace(
        _TRANSFORM,
        choices=tuple(TRANSFORMS),
        search_range=_select_names(TRANSFORMS, "searched_on_tables"),
        # Learned weights determine each feature's scale.
        unless={"weighting": ("learned",), **_HAS_GP_DISTANCE},
    ),
    replace(
        _METRIC,
        choices=tuple(METRICS),
        search_range=_select_names(METRICS, "searched_by_default"),
        default="euclidean",
        unless=_HAS_GP_DISTANCE,
    ),
    # A covariance needs a symmetric distance.
    replace(_SOFT_ZERO, search_range=1.0, unless=_IS_GP, inactive_value=1.0),
    replace(_KERNEL, choices=_select_names(KERNELS, "on_tables"), unless=_IS_GP),
    *(replace(parameter, unless=_IS_GP) for parameter in _KERNEL_PARAMETERS),
    Parameter(
        "trend",
        "the share of an additive model that the neighbours correct",
        bounds=Bounds(0, 1),
        search_range={"low": 0.0, "high": 1.0},
        default=0.0,
        unless={"gp_metric": TRAINED_GP_METRICS},  # which is trained with the metric
        reuses_neighbors=True,
        optional=True,
    ),
)
# Their default ranges depend on the data, and are in `tabular/gp/space.py`.
_GP_PARAMETERS = (
    Parameter(
        "gp_metric",
        "the distance of the Gaussian process",
        ("none", *TRAINED_GP_METRICS, "spatial"),
        default="none",
        when=_IS_GP,
        requires_reindex=True,
        optional=True,
        choice_costs=dict.fromkeys(TRAINED_GP_METRICS, _TRAINED_GP_TRIAL_COST),
    ),
    _make_covariance_parameter("length_scale", "of the covariance", Bounds(1e-30, 1e30)),
    _make_covariance_parameter("nugget", "the relative variance of the noise", Bounds(0, 1e6)),
    _make_covariance_parameter("smoothness", "0 is exponential, 2 is Matérn 5/2", Bounds(0, 2)),
    *(
        Parameter(
            name,
            description,
            bounds=bounds,
            default=default,
            when={"gp_metric": ("spatial",)},
            reuses_neighbors=True,
            optional=True,
        )
        for name, description, bounds, default in (
            ("anisotropy", "the longest range over the shortest", Bounds(1, 1000), 1.0),
            ("angle", "of the longest range, in degrees from east", Bounds(-360, 360), 0.0),
        )
    ),
)
GP_PARAMETER_NAMES = frozenset(parameter.name for parameter in _GP_PARAMETERS)
_TABULAR_K = replace(_K, search_range=_make_log_range(1, 100))
_BALANCE = Parameter(
    "balance",
    "favours rare labels; 1 treats all labels as equally common",
    bounds=Bounds(0, 2),
    search_range={"low": 0.0, "high": 1.2},
    default=0.0,
    reuses_neighbors=True,
    optional=True,
)
REGRESSOR_PARAMETERS = (
    *_TABULAR_PARAMETERS,
    _make_aggregation_parameter("regress"),
    *_GP_PARAMETERS,
    _TABULAR_K,
)
CLASSIFIER_PARAMETERS = (
    *_TABULAR_PARAMETERS,
    _make_aggregation_parameter("classify"),
    *_GP_PARAMETERS,
    _BALANCE,
    _TABULAR_K,
)
WIDE_REGRESSOR_PARAMETERS, WIDE_CLASSIFIER_PARAMETERS = (
    tuple(parameter for parameter in parameters if parameter.name not in GP_PARAMETER_NAMES)
    for parameters in (REGRESSOR_PARAMETERS, CLASSIFIER_PARAMETERS)
)
