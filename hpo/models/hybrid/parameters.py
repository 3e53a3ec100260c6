"""The parameters that the terms of a hybrid score add. `space.py` has their default ranges."""

from hpo.config.parameters import Bounds, Parameter
from hpo.models.parameters import ITEM_KNN_PARAMETERS


def _declare_number(name: str, description: str, bounds: Bounds, default: float) -> Parameter:
    return Parameter(name, description, bounds=bounds, default=default, optional=True)


# Every recommender has these. They need a log with times.
HISTORY_PARAMETERS = (
    Parameter(
        "half_life",
        "the age in days at which a record counts half",
        ("none",),
        Bounds(exclusive_low=True),
        unset_value="none",
        optional=True,
    ),
    _declare_number("position_decay", "on a query's earlier baskets", Bounds(0, 8), 0.0),
    _declare_number("repeat_weight", "of the user's own items", Bounds(0, 1e6), 0.0),
)

# The item kNN's parameters are those of a user kNN with the cosine, which the user term is.
HYBRID_KNN_PARAMETERS = (
    *ITEM_KNN_PARAMETERS,
    _declare_number("item_fraction", "of the item term in the score", Bounds(0, 1), 0.0),
    _declare_number("low_rank_weight", "of the low-rank term", Bounds(0, 1e6), 0.0),
    Parameter("rank", "of the low-rank term", bounds=Bounds(1, 4096, integer=True), default=256),
)
