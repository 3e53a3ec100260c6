"""Counts in which each event is weighted by its recency within its user's history."""

from typing import Any

import numpy as np

from hpo.data.events import Events

# An old event keeps its cell, so that its item still counts as seen.
MIN_WEIGHT = 1e-6


def sum_decayed_counts(
    events: Events, item_count: int, half_life: float | None, position_decay: float = 0.0
) -> Any:
    """Return the (users, items) CSR sums of count · 2^(−age / half_life) · (1 + n)^−position_decay.

    The age is the time to the user's latest event, and n is the number of later baskets.
    """
    weights = np.exp2(-events.ages / (half_life or np.inf))
    if position_decay:
        weights *= (1.0 + events.later_basket_counts) ** -position_decay
    return events.sum_counts(item_count, np.maximum(weights, MIN_WEIGHT))
