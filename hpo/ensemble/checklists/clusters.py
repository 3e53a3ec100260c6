"""PCA + k-means: score each species by its frequency in the clusters near the query."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hpo.ensemble.mlp import compute_softmax
from hpo.neighbors.transforms import get_count_transform

TUNING_TRIALS = 30
MAX_FIT_ROWS = 5000  # a larger training set is sampled
_MAX_COMPONENTS = 48
_MAX_CLUSTERS = 400
_KMEANS_ITERATIONS = 10
_TRANSFORMS = ("none", "log", "sqrt", "binary", "minmax")


class ClusterParams(NamedTuple):
    """The hyperparameters. The comparison shows them under these names."""

    transform: str
    components: int
    clusters: int
    softness: float  # the kernel's squared width, in mean squared distances to a centroid


class ClusterModel(NamedTuple):
    """A soft assignment of checklists to clusters, with each cluster's species frequencies."""

    transform: np.ndarray  # (): the name of the count transform
    axes: np.ndarray  # (species, components), scaled so that a cluster's weight is exp(−distance²)
    centroids: np.ndarray  # (clusters, components)
    frequencies: np.ndarray  # (clusters, species): the fraction of checklists with each species

    def predict_scores(self, counts: np.ndarray) -> np.ndarray:
        """Return the weighted mean of `frequencies` for (queries, species) `counts`."""
        points = get_count_transform(str(self.transform))(counts)[:, None] @ self.axes
        logits = 2 * points @ self.centroids.T - (self.centroids**2).sum(axis=1)
        return (compute_softmax(logits).astype(np.float32) @ self.frequencies)[:, 0]


def fit_clusters(counts: np.ndarray, params: ClusterParams, seed: int) -> ClusterModel:
    """Fit the model to (rows, species) `counts`."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    values = get_count_transform(params.transform)(counts)
    centered = values - values.mean(axis=0)
    axes = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -params.components :].copy()
    cluster_count = min(params.clusters, len(counts))
    kmeans = KMeans(
        cluster_count, init="random", n_init=1, max_iter=_KMEANS_ITERATIONS, random_state=seed
    )
    # Duplicate checklists can leave some clusters empty, which is harmless.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        labels = kmeans.fit_predict(values @ axes)
    width = np.sqrt(params.softness * max(kmeans.inertia_ / len(counts), 1e-6))

    is_present = counts != 0
    rows, species = np.nonzero(is_present)
    # Each cluster is smoothed with one average checklist, so that no frequency is 0 by accident.
    frequencies = np.tile(is_present.mean(axis=0), (cluster_count, 1))
    np.add.at(frequencies, (labels[rows], species), 1)
    frequencies /= np.bincount(labels, minlength=cluster_count)[:, None] + 1
    return ClusterModel(
        np.array(params.transform),
        axes / width,
        kmeans.cluster_centers_ / width,
        frequencies.astype(np.float32),
    )


def iter_tuning_trials(
    counts: np.ndarray, compute_loss: Callable[[ClusterModel], float], seed: int
) -> Iterator[tuple[float, ClusterParams]]:
    """Minimize `compute_loss` over models of `counts`, yielding each trial's loss and params."""
    import optuna

    max_components = min(_MAX_COMPONENTS, *counts.shape)
    max_clusters = min(_MAX_CLUSTERS, len(counts))
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    optuna.logging.set_verbosity(verbosity)
    for _ in range(TUNING_TRIALS):
        trial = study.ask()
        params = ClusterParams(
            str(trial.suggest_categorical("transform", _TRANSFORMS)),
            trial.suggest_int(
                "components", math.ceil(max_components / 8), max_components, log=True
            ),
            trial.suggest_int("clusters", math.ceil(max_clusters / 16), max_clusters, log=True),
            trial.suggest_float("softness", 0.1, 4, log=True),
        )
        loss = compute_loss(fit_clusters(counts, params, seed))
        study.tell(trial, loss)
        yield loss, params
