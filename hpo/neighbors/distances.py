"""The registry of metrics. It imports no Numba, because parsing a study file needs it.

A metric is a line, which `compiled_distances` computes for its `code`, and an increasing function
from the line's value to the distance. A new function of an existing line, as Jaccard is, needs only
an entry in `METRICS`. For a new line, or for use with context, see `compiled_distances`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpo.neighbors.transforms import EARTH_RADIUS_KM

# Metric codes, on which compiled code branches. JACCARD is only a vector code.
MANHATTAN, EUCLIDEAN, COSINE, BRAY_CURTIS, SIGNED_COSINE, JACCARD = range(6)


class Metric(NamedTuple):
    """A metric's formula, and the properties that decide where a study may use it."""

    code: int  # selects the terms and the line
    to_distance: Callable[[np.ndarray], np.ndarray]  # an increasing function of line values
    power: int  # the exponent of the values in a row's total
    vector_code: int | None = None  # selects the formulas of the context search, if it has them
    on_counts: bool = True  # it applies to user-item counts, and not only to tables
    searched_by_default: bool = True  # otherwise only if the search space names it
    requires_non_negative: bool = False
    is_additive: bool = False  # it is a sum over columns, which `soft_zero` requires on a table
    learned_as: str = "manhattan"  # the metric under which a table's feature weights are learned

    @property
    def is_minkowski(self) -> bool:
        """Whether the line is Σ|x − y|^power, for which a bounding box gives a lower bound."""
        return self.code in (MANHATTAN, EUCLIDEAN)


def _to_cosine_distance(line_values: np.ndarray) -> np.ndarray:
    """1 − 1 / √(1 + value), in a form without cancellation."""
    root = np.sqrt(1 + line_values)
    return line_values / (root * (root + 1))


def _to_bray_curtis_distance(line_values: np.ndarray) -> np.ndarray:
    return line_values / (1 + line_values)


def _to_jaccard_distance(line_values: np.ndarray) -> np.ndarray:
    """1 − Σmin / Σmax. Its line, Σmax / Σmin − 1, is twice that of Bray-Curtis."""
    return _to_bray_curtis_distance(2 * line_values)


def _to_great_circle_distance(squared_chords: np.ndarray) -> np.ndarray:
    """The distance in km between points on the unit sphere."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(np.sqrt(squared_chords) / 2, 1))


METRICS = {
    "manhattan": Metric(MANHATTAN, np.asarray, power=1, vector_code=MANHATTAN, is_additive=True),
    "euclidean": Metric(
        EUCLIDEAN, np.sqrt, power=2, vector_code=EUCLIDEAN, is_additive=True, learned_as="euclidean"
    ),
    "cosine": Metric(
        COSINE, _to_cosine_distance, power=2, vector_code=COSINE, learned_as="euclidean"
    ),
    "bray_curtis": Metric(
        BRAY_CURTIS,
        _to_bray_curtis_distance,
        power=1,
        vector_code=BRAY_CURTIS,
        requires_non_negative=True,
    ),
    "jaccard": Metric(
        BRAY_CURTIS,
        _to_jaccard_distance,
        power=1,
        vector_code=JACCARD,
        searched_by_default=False,
        requires_non_negative=True,
    ),
    "haversine": Metric(
        EUCLIDEAN,
        _to_great_circle_distance,
        power=2,
        on_counts=False,
        searched_by_default=False,
        learned_as="haversine",
    ),
}
# The cosine of signed values has no line form, so on tables its intercept is the distance itself.
TABLE_METRICS = METRICS | {
    "cosine": METRICS["cosine"]._replace(
        code=SIGNED_COSINE, to_distance=np.asarray, vector_code=None
    )
}
