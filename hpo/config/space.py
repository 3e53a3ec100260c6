"""The [space] section: a value pins a parameter, a list gives choices, a table gives a range."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from hpo.config.parameters import Parameter, SearchSpaceSpec, Value
from hpo.errors import HpoError, suggest_name

_RANGE_KEYS = ("low", "high", "step", "log")


@dataclass(frozen=True)
class Choices:
    """A dimension with an explicit list of values."""

    values: tuple[Value, ...]

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def numeric_values(self) -> list[float]:
        """The choices that are numbers."""
        return [value for value in self.values if not isinstance(value, str)]

    def match_value(self, value: Value) -> Value | None:
        """Return the choice that equals `value` up to rounding error, or None."""
        for choice in self.values:
            if choice == value or _is_close(choice, value):
                return choice
        return None

    def from_unit(self, fraction: float) -> Value:
        """Map `fraction` in [0, 1] to a choice. Each choice has an interval of equal width."""
        return self.values[min(int(fraction * len(self.values)), len(self.values) - 1)]

    def to_unit(self, value: Value) -> float:
        """Return the center of the interval in [0, 1] that `from_unit` maps to `value`."""
        return (self.values.index(value) + 0.5) / len(self.values)

    def to_toml(self) -> Any:
        """Return the dimension in study file syntax."""
        return list(self.values) if len(self.values) > 1 else self.values[0]


@dataclass(frozen=True)
class Range:
    """A dimension of numbers from `low` to `high` inclusive. An integer range has a `step`."""

    low: float
    high: float
    step: float | None = None
    log: bool = False

    @property
    def size(self) -> float:
        """The number of values, which is infinite without a step."""
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    @property
    def numeric_values(self) -> list[float]:
        """The minimum and the maximum."""
        return [self.low, self.high]

    @property
    def values(self) -> tuple[Value, ...]:
        """All values of a range that has a step."""
        step = self.step or 0
        return tuple(self._round_to_step(self.low + i * step) for i in range(int(self.size)))

    def match_value(self, value: Value) -> Value | None:
        """Return the value in the range that equals `value` up to rounding error, or None."""
        if isinstance(value, str):
            return None
        nearest = self._round_to_step(value)
        return nearest if _is_close(nearest, value) else None

    def from_unit(self, fraction: float) -> Value:
        """Map `fraction` in [0, 1] to a value, on a linear or a logarithmic scale."""
        low, high = self._get_sampling_bounds()
        coordinate = low + fraction * (high - low)
        return self._round_to_step(math.exp(coordinate) if self.log else coordinate)

    def to_unit(self, value: Value) -> float:
        """Map `value` to [0, 1]. This is the inverse of `from_unit`."""
        low, high = self._get_sampling_bounds()
        coordinate = math.log(float(value)) if self.log else float(value)
        return (coordinate - low) / (high - low)

    def to_toml(self) -> Any:
        """Return the dimension in study file syntax."""
        table = {"low": self.low, "high": self.high}
        if self.log:
            table["log"] = True
        elif self.step:
            table["step"] = self.step
        return table

    def _get_sampling_bounds(self) -> tuple[float, float]:
        """Return the bounds on the sampling scale.

        They are widened by half a step, so that `low` and `high` get full-width intervals.
        """
        margin = (self.step or 0) / 2
        low, high = self.low - margin, self.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def _round_to_step(self, value: float) -> float:
        """Round `value` to the nearest step, and clip it to the range."""
        if self.step:
            step_count = round((value - self.low) / self.step)
            value = round_significant(self.low + step_count * self.step)
        return min(max(value, self.low), self.high)


Dimension = Choices | Range
Space = dict[str, Dimension]


class Branch(NamedTuple):
    """One combination of the switches of a space, such as one kernel."""

    switches: dict[str, Value]
    names: list[str]  # the parameters that are active in this branch, including the switches


def round_significant(number: float) -> float:
    """Round a float to 13 significant digits, so that 0.30000000000000004 becomes 0.3."""
    return number if isinstance(number, int) else float(f"{number:.13g}")


def list_branches(space: Space, spec: SearchSpaceSpec) -> list[Branch]:
    """Return each distinct combination of the active switches in `space`."""
    switches = [name for name in spec.switches if name in space]
    branches = {}
    for combination in product(*(space[name].values for name in switches)):
        values = dict(zip(switches, combination, strict=True))
        active_names = [name for name in space if spec.is_active(name, values)]
        active_switches = {name: value for name, value in values.items() if name in active_names}
        branches[tuple(active_switches.items())] = Branch(active_switches, active_names)
    return list(branches.values())


def load_space(table: dict[str, Any]) -> Space:
    """Build a space from the output of `to_toml` by parameter name, without validation."""
    return {name: _load_dimension(entry) for name, entry in table.items()}


def parse_space(table: dict[str, Any], spec: SearchSpaceSpec) -> Space:
    """Validate the user's [space] `table`, and return its dimensions in declaration order."""
    for name in table:
        if name not in spec:
            remedy = suggest_name(name, spec) or f" The {spec.task} task has {', '.join(spec)}."
            raise HpoError(f"[space] has an unknown key {name!r}.{remedy}")
    for relative_name, absolute_name in spec.scales.items():
        if absolute_name in table and relative_name in table:
            raise HpoError(f"[space] has both {absolute_name} and {relative_name}. Remove one.")
    try:
        return {
            name: _parse_dimension(parameter, table[name], spec.task)
            for name, parameter in spec.items()
            if name in table
        }
    except HpoError as error:
        raise HpoError(f"In [space], {error}") from None


def _load_dimension(entry: Any) -> Dimension:
    if not isinstance(entry, dict):
        return Choices(tuple(entry) if isinstance(entry, list) else (entry,))
    step = entry.get("step", 1 if isinstance(entry["low"], int) else None)
    return Range(entry["low"], entry["high"], step, entry.get("log", False))


def _parse_dimension(parameter: Parameter, entry: Any, task: str) -> Dimension:
    if isinstance(entry, dict) and not parameter.per_column:
        return _parse_range(parameter, entry, task)
    values = entry if isinstance(entry, list | tuple | range) else [entry]
    if not values:
        raise HpoError(f"{parameter.name} has no choices. List at least one, or remove the line.")
    distinct_values = dict.fromkeys(parameter.validate_value(value, task) for value in values)
    return Choices(tuple(distinct_values))


def _parse_range(parameter: Parameter, entry: dict[str, Any], task: str) -> Dimension:
    name = parameter.name
    for key in entry:
        if key not in _RANGE_KEYS:
            remedy = suggest_name(key, _RANGE_KEYS) or f" A range has {', '.join(_RANGE_KEYS)}."
            raise HpoError(f"the range of {name} has an unknown key {key!r}.{remedy}")
    if parameter.bounds is None:
        raise HpoError(
            f"{name} cannot be a range. Give one or a list of {', '.join(parameter.choices)}."
        )
    if any(isinstance(entry.get(key, ""), str) for key in ("low", "high")):
        raise HpoError(f"the range of {name} needs a low and a high that are numbers.")
    low: Any = parameter.validate_value(entry["low"], task)
    high: Any = parameter.validate_value(entry["high"], task)
    is_integer = parameter.bounds.integer
    log = entry.get("log", False)
    step = entry.get("step", 1 if is_integer else None)
    if low > high:
        raise HpoError(f"the range of {name} has low {low} above high {high}. Swap them.")
    if not isinstance(log, bool):
        raise HpoError(f"the range of {name} has log = {log!r}. Give true or false.")
    if log and low <= 0:
        raise HpoError(f"the log range of {name} starts at {low:g}. Raise low, or remove log.")
    if step is not None:
        step = _validate_step(name, step, is_integer=is_integer, log=log)
        high = round_significant(low + int((high - low) / step + 1e-9) * step)
    return Range(low, high, step, log) if low < high else Choices((low,))


def _validate_step(name: str, step: Any, *, is_integer: bool, log: bool) -> float:
    if type(step) not in (int, float) or not 0 < step < math.inf or (is_integer and step % 1):
        expected = "a whole number" if is_integer else "a number"
        raise HpoError(f"the range of {name} has step {step!r}. Give {expected} above 0.")
    if log and not (is_integer and step == 1):
        raise HpoError(f"the range of {name} has both log and step. Remove one.")
    return int(step) if is_integer else float(step)


def _is_close(first: Value, second: Value) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return False
    return math.isclose(first, second, rel_tol=1e-11)
