"""Numeric settings from environment variables."""

import math
import os
from contextlib import suppress

from hpo.errors import HpoError


def read_env_number(variable: str, default: float, unit: str) -> float:
    """Return the finite, non-negative value of `variable`. `unit` is for the error message."""
    text = os.environ.get(variable) or default
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise HpoError(f"{variable} cannot be {text!r}. Give a number of {unit}, 0 or more.")
