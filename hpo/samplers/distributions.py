"""Encode a trial's parameters as Optuna stores them.

The JSON is written here because importing Optuna would delay each worker's first trial.
"""

import json
from functools import lru_cache
from typing import Any

from hpo.config.parameters import Value
from hpo.config.space import Choices, Dimension, Range
from hpo.storage.trials import EncodedParam


def is_categorical(dimension: Dimension) -> bool:
    """Return whether Optuna stores `dimension` as categorical. A pinned number is a range."""
    return isinstance(dimension, Choices) and (dimension.size > 1 or not dimension.numeric_values)


@lru_cache(maxsize=4096, typed=True)
def encode_param(name: str, dimension: Dimension, value: Value) -> EncodedParam:
    """Return Optuna's internal value and distribution. A range is widened to include `value`."""
    if is_categorical(dimension):
        distribution = _serialize_distribution(name, dimension, False)
        return EncodedParam(name, dimension.values.index(value), distribution)
    is_integer = isinstance(value, int)
    if dimension.match_value(value) is None:
        endpoints: list[Any] = [*dimension.numeric_values, value]
        is_log = isinstance(dimension, Range) and dimension.log and float(value) > 0
        dimension = Range(min(endpoints), max(endpoints), 1 if is_integer else None, is_log)
    return EncodedParam(name, float(value), _serialize_distribution(name, dimension, is_integer))


@lru_cache(maxsize=256)
def _serialize_distribution(name: str, dimension: Dimension, is_integer: bool) -> str:
    """Return the JSON of Optuna's distribution for `dimension`.

    `name` is only part of the cache key: Choices((1, 2)) and Choices((1.0, 2.0)) compare equal,
    but serialize differently.
    """
    if is_categorical(dimension):
        choices = {"choices": dimension.values}
        return json.dumps({"name": "CategoricalDistribution", "attributes": choices})
    first_value = dimension.numeric_values[0]
    value_range = dimension if isinstance(dimension, Range) else Range(first_value, first_value)
    class_name, convert = ("IntDistribution", int) if is_integer else ("FloatDistribution", float)
    attributes = {
        "step": int(value_range.step or 1) if is_integer else value_range.step,
        "low": convert(value_range.low),
        "high": convert(value_range.high),
        "log": value_range.log,
    }
    return json.dumps({"name": class_name, "attributes": attributes})
