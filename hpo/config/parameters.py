"""Declarations of model parameters, and the parameter values of one model."""

import json
import math
from collections.abc import Iterable, Iterator, KeysView, Mapping
from dataclasses import dataclass, field
from typing import Any

from hpo.errors import HpoError, suggest_name

Value = str | int | float
Condition = Mapping[str, tuple[str, ...]]  # parameter name -> the choices that satisfy it


@dataclass(frozen=True)
class Bounds:
    """The valid values of a numeric parameter."""

    low: float = 0
    high: float = math.inf
    exclusive_low: bool = False
    integer: bool = False

    def __contains__(self, value: Any) -> bool:
        if type(value) not in (int, float) or not math.isfinite(value):
            return False
        if self.exclusive_low and value == self.low:
            return False
        if self.integer and value % 1:
            return False
        return self.low <= value <= self.high

    def __str__(self) -> str:
        noun = "a whole number" if self.integer else "a number"
        lower_bound = f"{'above' if self.exclusive_low else 'from'} {self.low:g}"
        upper_bound = f" to {self.high:g}" if self.high < math.inf else ""
        return f"{noun} {lower_bound}{upper_bound}"


_COLUMN_VALUE_BOUNDS = Bounds(0, 1e30)


@dataclass(frozen=True)
class Parameter:
    """The declaration of a parameter, used by the study file, samplers, estimators and report.

    Attributes:
        description: A short phrase, for the study file that `hpo init` writes.
        choices: The valid string values.
        bounds: The valid numeric values, or None if only `choices` are valid.
        search_range: The default range, in study file syntax. If None, the parameter is searched
            only when [space] names it.
        default: The value where the parameter is not searched, as in a grid.
        when: The parameter is active only if all of these conditions hold.
        unless: The parameter is inactive if any of these conditions holds.
        inactive_value: The value that a model reads while the parameter is inactive.
        per_column: The value may also map column names to numbers. That is stored as JSON.
        unset_value: The choice that is equivalent to omitting the parameter.
        scales: The name of a parameter that this one sets, as a multiple of the typical distance.
        requires_reindex: A change needs a new neighbor search, and so is slow.
        reuses_neighbors: A change reuses the neighbors that were already found.
        batched: Models that differ only in this parameter are scored in one pass.
        optional: A grid, or a study file that chooses its own distance, searches this parameter
            only if it names it.
        choice_costs: For an expensive choice, how many ordinary trials one of its trials costs.
    """

    name: str
    description: str
    choices: tuple[str, ...] = ()
    bounds: Bounds | None = None
    search_range: Any = None
    default: Value | None = None
    when: Condition = field(default_factory=dict)
    unless: Condition = field(default_factory=dict)
    inactive_value: Value | None = None
    per_column: bool = False
    unset_value: str | None = None
    scales: str | None = None
    requires_reindex: bool = False
    reuses_neighbors: bool = False
    batched: bool = False
    optional: bool = False
    choice_costs: Mapping[str, int] = field(default_factory=dict)

    def validate_value(self, value: Any, task: str) -> Value:
        """Return `value` converted to the parameter's type, or raise HpoError if it is invalid."""
        if isinstance(value, str) and value in self.choices:
            return value
        if self.per_column and (isinstance(value, Mapping) or str(value).startswith("{")):
            return self._serialize_column_values(value)
        if self.bounds is None:
            remedy = suggest_name(str(value), self.choices)
            remedy = remedy or f" Choose from {', '.join(self.choices)}."
            raise HpoError(f"{self.name} cannot be {value!r} for the {task} task.{remedy}")
        return _validate_number(self.name, value, self.bounds, self.choices)

    def _serialize_column_values(self, column_values: Any) -> str:
        """Validate a mapping of column names to numbers, or its JSON, and return canonical JSON."""
        if isinstance(column_values, str):
            try:
                column_values = json.loads(column_values)
            except ValueError:
                raise HpoError(
                    f"{self.name} cannot be {column_values!r}. Give a table, not text."
                ) from None
        numbers = {
            str(column): _validate_number(f"{self.name} of {column!r}", value, _COLUMN_VALUE_BOUNDS)
            for column, value in column_values.items()
        }
        return json.dumps(numbers, ensure_ascii=False, sort_keys=True)


def _validate_number(name: str, value: Any, bounds: Bounds, choices: Iterable[str] = ()) -> Value:
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if value not in bounds:
        alternatives = "".join(f' or "{choice}"' for choice in choices)
        raise HpoError(f"{name} cannot be {value!r}. Give {bounds}{alternatives}.")
    return int(value) if bounds.integer else float(value)


class SearchSpaceSpec(Mapping[str, Parameter]):
    """A task's parameter declarations by name, in declaration order.

    A name that several models declare is active when any of their conditions holds.

    Attributes:
        switches: The parameters on which the conditions of others depend.
        scales: For each relative parameter, the name of the absolute parameter that it sets.
    """

    def __init__(self, task: str, parameters: Iterable[Parameter]) -> None:
        self.task = task
        self._parameters: dict[str, Parameter] = {}
        self._conditions: dict[str, list[Condition]] = {}
        switch_names: set[str] = set()
        for parameter in parameters:
            first_declaration = self._parameters.setdefault(parameter.name, parameter)
            self._conditions.setdefault(parameter.name, []).append(parameter.when)
            switch_names.update(parameter.when, first_declaration.unless)
        self.switches = [name for name in self if name in switch_names]
        self.scales = {
            name: parameter.scales for name, parameter in self.items() if parameter.scales
        }

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def validate_value(self, name: str, value: Any) -> Value:
        """Return `value` converted to the type of the parameter `name`, or raise HpoError."""
        if name not in self:
            remedy = suggest_name(name, self) or f" It has {', '.join(self)}."
            raise HpoError(f"The {self.task} task has no parameter {name!r}.{remedy}")
        return self[name].validate_value(value, self.task)

    def is_active(self, name: str, values: Mapping[str, Any]) -> bool:
        """Return whether `name` has an effect. A switch missing from `values` has its default."""
        for switch, choices in self[name].unless.items():
            if self._is_satisfied({switch: choices}, values):
                return False
        return any(self._is_satisfied(condition, values) for condition in self._conditions[name])

    def make_params(self, values: Mapping[str, Any]) -> ModelParams:
        """Validate a model's absolute `values`, and keep those that are active."""
        validated = {
            name: self.validate_value(name, value)
            for name, value in values.items()
            if value is not None
        }
        for relative_name, absolute_name in self.scales.items():
            has_value = absolute_name in validated or self[absolute_name].default is not None
            if not has_value and self.is_active(absolute_name, validated):
                hint = f", not {relative_name}" if relative_name in validated else ""
                raise HpoError(
                    f"This model needs a {absolute_name}. Give one, as a distance{hint}."
                )
        active_values = {
            name: validated[name]
            for name in self
            if name in validated and name not in self.scales and self.is_active(name, validated)
        }
        return ModelParams(active_values, self)

    def _is_satisfied(self, condition: Condition, values: Mapping[str, Any]) -> bool:
        return all(
            values.get(switch, self[switch].default) in choices and self.is_active(switch, values)
            for switch, choices in condition.items()
        )


class ModelParams:
    """The parameter values of one model, as attributes.

    An omitted parameter has its default, and an inactive one has its `inactive_value`, which is
    usually None. The constructor does not validate `values`; `SearchSpaceSpec.make_params` does.
    """

    def __init__(self, values: Mapping[str, Value], spec: SearchSpaceSpec) -> None:
        self._values = {
            name: value for name, value in values.items() if value != spec[name].unset_value
        }
        self._spec = spec

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._spec:
            raise AttributeError(f"This model has no parameter {name!r}.")
        if (value := self._values.get(name)) is None:
            parameter = self._spec[name]
            is_active = self._spec.is_active(name, self._values)
            value = parameter.default if is_active else parameter.inactive_value
        self.__dict__[name] = value  # later accesses then bypass this method
        return value

    def keys(self) -> KeysView[str]:
        """With `__getitem__`, this lets `**params` pass the values of `to_dict`."""
        return self._values.keys()

    def __getitem__(self, name: str) -> Value:
        return self._values[name]

    def to_dict(self) -> dict[str, Value]:
        """Return the active parameters that were set explicitly."""
        return dict(self._values)

    def replace(self, **changes: Any) -> ModelParams:
        """Return a validated copy with `changes`. A value of None removes a parameter."""
        return self._spec.make_params(self._values | changes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelParams) and self._values == other._values

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._values.items())
        return f"ModelParams({arguments})"
