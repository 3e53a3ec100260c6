"""A study's search space: conversions between coordinates, points, model parameters and trials."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from hpo.config.definition import Definition
from hpo.config.parameters import ModelParams, SearchSpaceSpec, Value
from hpo.config.space import Branch, list_branches, round_significant
from hpo.errors import HpoError
from hpo.models.registry import get_search_space_spec
from hpo.samplers.distributions import encode_param, is_categorical
from hpo.storage.trials import NewTrial, Trial

if TYPE_CHECKING:
    from hpo.models.objective import TrialResult

DEFAULT_TRIALS = 500

# The values of one trial's active parameters, in the order of the dimensions.
Point = dict[str, Value]
# Returns the distance that a scale parameter is a multiple of, given the other parameters.
ScaleUnit = Callable[[Mapping[str, Any]], float]


class SearchSpace:
    """The dimensions of a study. Each has a unit coordinate, from 0 to 1.

    Args:
        definition: The study's definition.
        spec: The parameter declarations. By default, those of the study's task.

    Attributes:
        branches: Each combination of the switches, with the parameters that it activates.
        reindex_names: The dimensions whose change requires a new neighbor index.
        neighbor_reuse_names: The dimensions whose change reuses the neighbors already found.
    """

    def __init__(self, definition: Definition, spec: SearchSpaceSpec | None = None) -> None:
        self.dimensions = dimensions = definition.dimensions
        self.spec = spec = spec or get_search_space_spec(definition.task)
        self.branches = list_branches(dimensions, spec)
        self.reindex_names = [name for name in dimensions if spec[name].requires_reindex]
        self.neighbor_reuse_names = [name for name in dimensions if spec[name].reuses_neighbors]
        self._is_grid = definition.search.sampler == "grid"
        # For each scale parameter in the space, the absolute parameter that it determines.
        self._absolute_names = {
            scale: absolute for scale, absolute in spec.scales.items() if scale in dimensions
        }

    @property
    def size(self) -> float:
        """The number of distinct points, which may be infinite."""
        return sum(
            math.prod(self.dimensions[name].size for name in names if name not in switches)
            for switches, names in self.branches
        )

    def resolve_trial_count(self, requested_count: int | None) -> int:
        """Return the study's trial budget. A grid or a single point limits it to its size."""
        if self._is_grid or self.size == 1:
            return int(min(requested_count or math.inf, self.size))
        return requested_count or DEFAULT_TRIALS

    def get_trial_cost(self, point: Point) -> int:
        """Return how many ordinary trials the one at `point` costs."""
        return max(self.spec[name].choice_costs.get(str(value), 1) for name, value in point.items())

    def decode_coordinates(self, coordinates: Mapping[str, float]) -> Point:
        """Return the point at the unit coordinates, given by the name of each dimension."""
        dimensions = self.dimensions
        switches = {
            name: dimensions[name].from_unit(coordinates[name])
            for name in self.spec.switches
            if name in dimensions
        }
        branch = self._find_branch(switches)
        assert branch
        return {name: dimensions[name].from_unit(coordinates[name]) for name in branch.names}

    def decode_vector(self, coordinates: np.ndarray) -> Point:
        """Return the point at (dimensions,) unit coordinates."""
        return self.decode_coordinates(
            dict(zip(self.dimensions, coordinates.tolist(), strict=True))
        )

    def encode_point(self, point: Point) -> np.ndarray:
        """Return (dimensions,) unit coordinates, with NaN for the parameters that `point` omits."""
        return np.array(
            [
                dimension.to_unit(point[name]) if name in point else np.nan
                for name, dimension in self.dimensions.items()
            ]
        )

    def make_params(self, point: Mapping[str, Any], unit: ScaleUnit) -> ModelParams:
        """Return the model parameters at `point`, with its scales converted to absolute values."""
        values = {}
        for name, value in point.items():
            if name in self._absolute_names:
                absolute_value = round_significant(value * unit(point)) if value else value
                values[self._absolute_names[name]] = absolute_value
            else:
                values[name] = value
        return ModelParams(values, self.spec)

    def get_trial_params(self, trial: Trial) -> ModelParams:
        """Return a stored trial's model parameters, with the absolute values that it recorded."""
        values = {}
        for name, value in trial.params.items():
            if absolute_name := self.spec.scales.get(name):
                values[absolute_name] = trial.attributes[absolute_name]
            else:
                values[name] = value
        return self.spec.make_params(values)

    def match_point(self, values: Mapping[str, Any]) -> Point | None:
        """Return the point with these `values`, or None if the space does not contain it."""
        branch = self._find_branch(values)
        if not branch or not values.keys() >= set(branch.names):
            return None
        point: dict[str, Any] = {
            name: self.dimensions[name].match_value(values[name]) for name in branch.names
        }
        return None if None in point.values() else point

    def locate_params(self, params: ModelParams, unit: ScaleUnit) -> Point | None:
        """Return the point equivalent to `params`, or None if the space does not contain it."""
        values: dict[str, Any] = {}
        for name, parameter in self.spec.items():
            if parameter.scales:
                continue
            value = getattr(params, name)
            if name in self.dimensions or name in self._absolute_names.values():
                values[name] = parameter.unset_value if value is None else value
            elif value not in (None, parameter.default):
                return None
        values = {name: value for name, value in values.items() if value is not None}
        # Checked first, because `unit` runs a neighbor search for each new index.
        for name in self.reindex_names:
            if name in values and self.dimensions[name].match_value(values[name]) is None:
                return None
        return self.match_point(self._convert_scales(values, unit))

    def complete_point(
        self, fixed_values: dict[str, Any], coordinates: Mapping[str, float], unit: ScaleUnit
    ) -> Point:
        """Return an enqueued trial's point: `fixed_values`, and the rest from `coordinates`.

        As in Optuna, a number may lie outside its range, but a choice must be among those listed.

        Raises:
            HpoError: If a fixed value is invalid, or names a parameter outside the space.
        """
        scales = self.spec.scales
        values = {
            name: self.spec.validate_value(name, value) for name, value in fixed_values.items()
        }
        fixed_names = {scales.get(name, name) for name in values}
        searched_names = {scales.get(name, name) for name in self.dimensions}
        for name in sorted(fixed_names - searched_names):
            self._check_unsearched_parameter(name, values)
        for name in values.keys() & self.dimensions:
            self._check_choice(name, values[name])
        sampled = {
            name: dimension.from_unit(coordinates[name])
            for name, dimension in self.dimensions.items()
        }

        def score_branch(branch: Branch) -> tuple[bool, int, bool]:
            is_consistent = all(
                values.get(name, choice) == choice for name, choice in branch.switches.items()
            )
            active_names = {self._absolute_names.get(name, name) for name in branch.names}
            is_sampled = branch is self._find_branch(sampled)
            return is_consistent, len(fixed_names & active_names), is_sampled

        branch = max(self.branches, key=score_branch)
        merged = self._convert_scales(sampled | branch.switches | values, unit) | branch.switches
        point: Point = {}
        for name in branch.names:
            self._check_choice(name, merged[name])
            matched = self.dimensions[name].match_value(merged[name])
            point[name] = merged[name] if matched is None else matched
        return point

    def make_trial(
        self,
        point: Point,
        params: ModelParams,
        result: TrialResult,
        started: datetime,
        finished: datetime,
    ) -> NewTrial:
        """Return the record to store for a scored point. Absolute values become attributes."""
        values = params.to_dict()
        absolute = {name: values[name] for name in self.spec.scales.values() if name in values}
        encoded = [
            encode_param(name, self.dimensions[name], value) for name, value in point.items()
        ]
        attributes = absolute | result.attributes
        return NewTrial(hash_params(point), encoded, result.score, attributes, started, finished)

    def _find_branch(self, values: Mapping[str, Any]) -> Branch | None:
        for branch in self.branches:
            if all(values.get(name) == choice for name, choice in branch.switches.items()):
                return branch
        return None

    def _check_unsearched_parameter(self, name: str, values: Mapping[str, Value]) -> None:
        """Accept a parameter outside the space only if it is inactive or has its default value."""
        parameter = self.spec[name]
        is_inactive = parameter.when.keys() & self.dimensions.keys()
        is_default = values.get(name, "") in (parameter.default, parameter.unset_value)
        if not (is_inactive or is_default):
            raise HpoError(f"The study's space has no parameter {name!r}.")

    def _check_choice(self, name: str, value: Value) -> None:
        dimension = self.dimensions[name]
        must_be_listed = isinstance(value, str) or is_categorical(dimension)
        if must_be_listed and dimension.match_value(value) is None:
            raise HpoError(f"{name} = {value!r} is not among the study's choices.")

    def _convert_scales(self, values: Mapping[str, Any], unit: ScaleUnit) -> dict[str, Any]:
        """Add the scale for each absolute value, or the reverse, whichever the space searches."""
        converted = dict(values)
        for scale, absolute in self.spec.scales.items():
            if scale in self.dimensions and absolute in values:
                converted[scale] = values[absolute] and values[absolute] / unit(values)
            elif absolute in self.dimensions and scale in values:
                converted[absolute] = round_significant(values[scale] * unit(values))
        return converted


def hash_params(point: Point) -> int:
    """Return a 63-bit hash of `point`, which is the same on every machine."""
    return xxhash.xxh3_64_intdigest(repr(list(point.values())).encode()) >> 1
