"""The distribution of a kNN model's neighbor distances, and their kernel weights."""

import math
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from hpo.config.parameters import ModelParams
from hpo.models.base import Evaluator
from hpo.models.catalog import ModelCatalog
from hpo.models.knn.aggregator import sum_weights
from hpo.models.knn.factory import KnnFactory
from hpo.neighbors.results import Neighbors
from hpo.splitting.split import Split

_MAX_DISTANCES = 1 << 20
_TARGET_QUERY_COUNT = 1000
_BIN_COUNT = 50
_CURVE_POINT_COUNT = 200
_MAX_QUANTILE = 0.99  # larger distances are outliers that would compress the histogram
_DECAYING_KERNELS = ("exponential", "gaussian", "inverse")


class KernelProfile(NamedTuple):
    kernel_name: str
    bin_edges: np.ndarray  # (bins + 1,) distances
    neighbor_fractions: np.ndarray  # (bins,) of all neighbors
    weight_fractions: np.ndarray  # (bins,) of all weight, with each query's weights summing to 1
    curve_distances: np.ndarray  # (points,)
    curve_weights: np.ndarray  # (points,) the kernel at `curve_distances`, with a maximum of 1


def compute_kernel_profile(
    catalog: ModelCatalog, split: Split, params: ModelParams
) -> KernelProfile | None:
    """Profile a sample of the queries of `split`. Return None for a model without a kernel."""
    factory = catalog.get_factory(params)
    if not isinstance(factory, KnnFactory):
        return None
    query_count = len(split.rows)
    distance_count = query_count * factory.get_neighbor_count(params.k)
    stride = max(math.ceil(distance_count / _MAX_DISTANCES), query_count // _TARGET_QUERY_COUNT, 1)
    evaluator = factory.make_evaluator(split.take(slice(None, None, stride)), threads=cpu_count())
    if params.kernel is None:
        return _profile_process(evaluator, params)
    neighbors = evaluator.find_neighbors(params)
    if neighbors is None:
        return None
    kernel = factory.make_kernel(params)
    weights = kernel.compute_weights(neighbors).values
    histogram = _compute_histogram(neighbors, weights / sum_weights(weights))
    bin_edges, max_distance = histogram[0], histogram[0][-1]

    curve_start = 0.0
    if params.kernel in _DECAYING_KERNELS:
        # Relative to its value at 0, such a kernel may be negligible at every actual neighbor.
        curve_start = float(np.median(neighbors.distances.min(axis=1))) or bin_edges[1]
        curve_start = min(curve_start, params.cutoff or curve_start)
    curve_distances = np.linspace(curve_start, max(curve_start, max_distance), _CURVE_POINT_COUNT)
    # Every point is training row 0, so factors that depend on the row cancel.
    curve_neighbors = Neighbors(np.zeros((1, _CURVE_POINT_COUNT), int), curve_distances[None])
    curve_weights = kernel.compute_weights(curve_neighbors).values[0]
    return KernelProfile(
        params.kernel, *histogram, curve_distances, curve_weights / curve_weights.max()
    )


def _profile_process(evaluator: Evaluator, params: ModelParams) -> KernelProfile:
    """Profile the Gaussian process of the first fold, since each fold has a metric of its own."""
    model, queries = next(evaluator.iter_fold_models(params))
    neighbors = model.find_neighbors(queries, evaluator.threads)
    histogram = _compute_histogram(neighbors, model.compute_neighbor_weights(queries, neighbors))
    curve_distances = np.linspace(0, histogram[0][-1], _CURVE_POINT_COUNT)
    correlations = model.aggregator.compute_correlations(curve_distances)
    return KernelProfile("Gaussian process", *histogram, curve_distances, correlations)


def _compute_histogram(
    neighbors: Neighbors, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bin edges, and each bin's fraction of the neighbors and of the `weights`."""
    is_finite = np.isfinite(neighbors.distances)
    distances = neighbors.distances[is_finite]
    max_distance = float(np.quantile(distances, _MAX_QUANTILE)) or 1.0
    bin_edges = np.linspace(0, max_distance, _BIN_COUNT + 1)
    neighbor_counts = np.histogram(distances, bin_edges)[0]
    weight_sums = np.histogram(distances, bin_edges, weights=weights[is_finite])[0]
    return bin_edges, neighbor_counts / len(distances), weight_sums / len(weights)
