"""The combiner's features of location, date and observer. Shapes are named as in `features`."""

from typing import NamedTuple

import numpy as np

_SAME_SITE_THRESHOLD = 0.1  # the location term at 1/10,000 of the typical distance
_LOCATION_DECAY = 6.0  # of a neighbor's weight, per unit of the location term
_AGE_DECAY = 1.5  # of a neighbor's weight, per unit of the years term
_TEST_VISIT_WEIGHT = 0.7  # a test checklist has hidden species, so an absence is weaker evidence


class ContextFeatures(NamedTuple):
    query: list[np.ndarray]  # each (q,)
    neighbor: list[np.ndarray]  # each (q, k)
    species: list[np.ndarray]  # each (q, c)


def compute_context_features(
    distances: np.ndarray, log_counts: np.ndarray, is_train: np.ndarray, weights: np.ndarray
) -> ContextFeatures:
    """Return the features that compare each query's context with its neighbors'.

    Args:
        distances: (4, q, k) the result of `NeighborPool.compute_context_distances`.
        log_counts: (q, c, k) the neighbors' log counts of the shortlisted species.
        is_train: (q, k) whether a neighbor is a training checklist.
        weights: (q, k) kernel weights of the neighbors.
    """
    is_unknown = np.isnan(distances[:3])
    distances = np.nan_to_num(distances, nan=1).astype(np.float32)
    location, _, observer, years = distances
    same_site = location < _SAME_SITE_THRESHOLD
    same_observer = observer == 0
    presence = np.sign(log_counts)

    # Each species' detection rate at the site. The nearby sites count as one additional visit.
    nearby_weights = np.exp(-_LOCATION_DECAY * location) * ~same_site
    nearby_rate = _compute_weighted_mean(presence, nearby_weights, 1e-6)
    detections = _compute_weighted_sum(presence, same_site)
    visits = (same_site * np.where(is_train, 1, _TEST_VISIT_WEIGHT)).sum(axis=1, keepdims=True)
    site_rate = (detections + nearby_rate + 0.02) / (np.maximum(visits, detections) + 1.1)
    recent_weights = same_site * np.exp(-_AGE_DECAY * years) * (1 + same_observer)
    return ContextFeatures(
        query=[
            *(weights * distances).sum(axis=2),
            *is_unknown.all(axis=2),
            *np.log1p(np.sum([same_site, same_observer], axis=2)),
        ],
        neighbor=[
            *distances,
            *is_unknown,
            same_site,
            location - location.min(axis=1, keepdims=True),
        ],
        species=[
            *(
                _compute_weighted_mean(values, mask, 0.5)
                for values in (presence, log_counts)
                for mask in (same_site, same_observer)
            ),
            np.log(site_rate / (1 - site_rate)),
            np.log(nearby_rate + 0.02),
            np.log1p(detections),
            np.log1p(_compute_weighted_sum(1 - presence, same_site & is_train)),
            _compute_weighted_mean(presence, recent_weights, 0.2),
            _compute_weighted_sum(log_counts, same_site) / np.maximum(detections, 1),
        ],
    )


def _compute_weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (q, c) sums of (q, c, k) `values`, with (q, k) `weights`."""
    return (values @ weights.astype(np.float32)[:, :, None])[:, :, 0]


def _compute_weighted_mean(values: np.ndarray, weights: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return (q, c) means, shrunk toward 0 by a prior of weight `shrinkage`."""
    return _compute_weighted_sum(values, weights / (weights.sum(axis=1, keepdims=True) + shrinkage))
