"""The context of one checklist, from the options --at, --on and --observer."""

import re

import numpy as np

from hpo.data.context.columns import DEGREE_BOUNDS, normalize_observer
from hpo.data.dataset import Context
from hpo.data.parsing.dates import get_record_min_year, infer_date_orders, parse_dates
from hpo.data.parsing.numbers import parse_number
from hpo.errors import HpoError

_COORDINATE_SEPARATOR = re.compile(r"[,;]|(?<=\d)\s+(?=[-\d])")


def parse_context_options(at: str | None, on: str | None, observer: str | None) -> Context:
    """Return a context of one row, in which each option that is None is missing."""
    latitude, longitude = (np.nan, np.nan) if at is None else _parse_coordinates(at)
    day = np.nan if on is None else _parse_day(on.strip())
    return Context(
        np.array([latitude], float),
        np.array([longitude], float),
        np.array([day], float),
        np.array([normalize_observer(observer or "")]),
    )


def _parse_coordinates(text: str) -> list[float]:
    numbers = [parse_number(part) for part in _COORDINATE_SEPARATOR.split(text.strip("() "))]
    coordinates = [
        number
        for number, (low, high) in zip(numbers, DEGREE_BOUNDS.values(), strict=False)
        if number is not None and low <= number <= high
    ]
    if not len(numbers) == len(coordinates) == 2:
        raise HpoError(
            f"--at cannot be {text[:40]!r}. Give the latitude and then the longitude in decimal "
            "degrees, such as 21.3,-157.8."
        )
    return coordinates


def _parse_day(text: str) -> float:
    orders = infer_date_orders([text])
    day = parse_dates([text], next(iter(orders), None), get_record_min_year())[0]
    if len(orders) > 1 or np.isnan(day):
        raise HpoError(f"--on cannot be {text[:40]!r}. Give a date such as 2024-03-31.")
    return float(np.floor(day))
