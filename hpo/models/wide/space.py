"""Which parameter values the wide kNN supports, and which of them it searches by default."""

from collections.abc import Iterable, Mapping
from typing import Any

from hpo.config.space import Choices, Space
from hpo.errors import HpoError, suggest_name
from hpo.models.base import SpaceRequest
from hpo.models.parameters import WIDE_VALUES
from hpo.models.tabular.checks import FeatureRanges, find_incompatibility
from hpo.models.tabular.fixed_columns import parse_fixed_weights
from hpo.models.wide.table import WideTable


def check_space(table: WideTable, space: Space) -> None:
    """Apply `check_values` to the choices of each dimension, or to the ends of its range."""
    values = {
        name: dimension.values if isinstance(dimension, Choices) else dimension.numeric_values
        for name, dimension in space.items()
    }
    check_values(table, values)


def check_values(table: WideTable, values: Mapping[str, Iterable[object]]) -> None:
    """Raise `HpoError` if any of the `values`, by parameter name, does not apply to `table`."""
    for name, supported in WIDE_VALUES.items():
        for value in values.get(name, ()):
            if value not in supported:
                raise HpoError(
                    f"{name} cannot be {value!r} with text, embeddings or a sparse matrix. Give "
                    f"{' or '.join(map(repr, supported))}, or leave out "
                    f"{_describe_features(table)}."
                )
    names = [*table.train.columns, *(feature.name for feature in table.features)]
    for weighting in values.get("weighting", ()):
        for name in parse_fixed_weights(str(weighting)).keys() - set(names):
            raise HpoError(
                f"weighting names {name!r}, which is not a feature.{suggest_name(name, names)} "
                "Correct it, or remove it."
            )
    ranges = FeatureRanges.from_datasets(table.train)
    for transform in map(str, values.get("transform", ())):
        if transform != "none" and not table.inputs:
            raise HpoError(
                f"transform cannot be {transform!r}: it applies to numeric columns, and there is "
                f"only {_describe_features(table)}. Remove it."
            )
        if reason := find_incompatibility(table, transform, "euclidean", 1.0, ranges):
            raise HpoError(f"{reason}. Correct the data, or choose another transform.")


def select_wide_dimensions(table: WideTable, space: Space, request: SpaceRequest) -> Space:
    """Return the default dimensions that depend on `table`, where `request` does not give them."""
    has_vectors = not all(feature.has_unit_length for feature in table.features)
    defaults: dict[str, tuple[Any, ...]] = {
        "metric": WIDE_VALUES["metric"][: 2 if has_vectors and not request.is_grid else 1],
        "transform": ("zscore" if table.inputs else "none",),
        "weighting": ("learned",),
        "aggregation": ("mean",),
    }
    return {
        name: Choices(values)
        for name, values in defaults.items()
        if name in space and name not in request.given
    }


def _describe_features(table: WideTable) -> str:
    return " and ".join(repr(feature.name) for feature in table.features) or "the model wide_knn"
