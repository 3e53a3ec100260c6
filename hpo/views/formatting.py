"""Format numbers and nouns as plain text, for the terminal and the report."""

import math

from hpo.scoring.bootstrap import Difference

_SIGNIFICANT_DIGITS = 4
_MAX_SIGNIFICANT_DIGITS = 15


def to_singular(noun: str) -> str:
    return noun if noun == "species" else noun.removesuffix("s")


def format_number(value: float | None, spread: float = 0) -> str:
    """Format `value` with four significant digits and its integer part, or a missing one as "-".

    `spread` is the scale on which similar values differ. If it is small relative to `value`, as for
    longitudes within a city, digits are added until it is resolved.
    """
    if value is None or math.isnan(value):
        return "-"
    if not value or not math.isfinite(value):
        return f"{value:g}"
    exponent = math.floor(math.log10(abs(value)))
    digits = _SIGNIFICANT_DIGITS
    if 0 < spread < abs(value):
        required_digits = exponent - math.floor(math.log10(spread)) + 3
        digits = min(max(digits, required_digits), _MAX_SIGNIFICANT_DIGITS)
    if digits <= exponent + 1 <= _MAX_SIGNIFICANT_DIGITS:
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"


def format_percent(fraction: float | None) -> str:
    """Use three significant digits, or more if `fraction` would otherwise round up to 100%."""
    if fraction is None:
        return "-"
    digits = 1 - math.floor(math.log10(1 - fraction)) if 0.999 < fraction < 1 else 3
    return f"{100 * fraction:.{digits}g}%"


def format_parameter_value(value: object) -> str:
    return format_number(value) if isinstance(value, float) else str(value)


def format_difference(difference: Difference | None) -> str:
    """Format a paired difference with its interval and its significance, or None as ""."""
    return "" if difference is None else str(difference)
