"""Neighbor search and the cache's build, beside FAISS and scikit-learn.

The peers have no soft zero, so the searches use 1. Every side's time includes its index.
"""

from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.measurement import (
    CORES,
    assert_close,
    format_comparison,
    make_temporary_directory,
    time_fastest,
)
from benchmarks.peer import SOFT_ZERO
from hpo.config.data import DataSettings
from hpo.data.load import load_data
from hpo.data.train_test import TrainTestData
from hpo.models.objective import Objective
from hpo.neighbors.results import Candidates
from hpo.storage.cache import CacheDirectory
from tests.factories import make_catalog, make_knn_params

K = 71
_FAISS = {
    "manhattan": faiss.METRIC_L1,
    "euclidean": faiss.METRIC_L2,
    "cosine": faiss.METRIC_INNER_PRODUCT,
}


def run_benchmark(directory: Path) -> Iterator[list[str]]:
    files = DataSettings(train=directory / "training_set.csv", test=directory / "test_set.csv")
    data = load_data(files, "recommend")
    for metric in _FAISS:
        yield from _compare_searches(data, metric)
    yield _compare_cache_build(data)


def _search_with_faiss(train: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    x, y = np.log1p(queries), np.log1p(train)
    if metric == "cosine":
        faiss.normalize_L2(x)
        faiss.normalize_L2(y)
    index = faiss.IndexFlat(y.shape[1], _FAISS[metric])
    index.add(y)
    result = index.search(x, K)[0]
    return {"euclidean": np.sqrt(np.abs(result)), "cosine": 1 - result}.get(metric, result)


def _search_with_scikit_learn(train: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    index = NearestNeighbors(n_neighbors=K, algorithm="brute", metric=metric)
    return index.fit(np.log1p(train)).kneighbors(np.log1p(queries))[0]


def _compare_searches(data: TrainTestData, metric: str) -> Iterator[list[str]]:
    assert data.test is not None
    catalog = make_catalog(data.train)
    queries, arrays = catalog.task.make_queries(data.test), (data.train.values, data.test.values)
    ours, result = time_fastest(
        lambda: catalog.fit(make_knn_params("log", metric, k=K)).find_neighbors(queries, CORES)
    )
    peers = {}
    for name, search in (
        ("FAISS", _search_with_faiss),
        ("scikit-learn", _search_with_scikit_learn),
    ):
        peers[name], distances = time_fastest(lambda: search(*arrays, metric), 3)  # noqa: B023
        difference = np.abs(np.sort(result.distances) - distances).max()
        assert_close(f"The largest difference in {metric} distance", difference, 0, 0.02)
    work = f"Search for the export, {metric}"
    if metric == "manhattan":
        yield format_comparison(work, "FAISS", ours, peers["FAISS"], 3)
        yield format_comparison(work, "scikit-learn", ours, peers["scikit-learn"], 12)
    else:
        best = min(peers, key=peers.__getitem__)
        yield format_comparison(work, f"{best}, the faster", ours, peers[best], 1.5)


def _compare_cache_build(data: TrainTestData) -> list[str]:
    """One core each. Ours includes writing and checking it."""
    catalog = make_catalog(data.train, test=data.test, scheme="holdout")
    split = catalog.task.make_splits().search
    evaluator, train = (
        Objective(catalog, split).get_evaluator(),
        data.train.values[split.train_masks[0]],
    )

    def build_cache() -> dict[str, np.ndarray]:
        with make_temporary_directory() as directory:
            return CacheDirectory(directory).get_or_build(
                {},
                lambda: evaluator.find_candidates(
                    make_knn_params("log", "manhattan", k=K), *SOFT_ZERO
                )._asdict(),
            )

    with threadpool_limits(1):
        ours, arrays = time_fastest(build_cache)
        theirs, distances = time_fastest(
            lambda: _search_with_faiss(train, evaluator.queries.values, "manhattan")
        )
    difference = np.abs(np.sort(Candidates(**arrays).select_nearest(1.0, K)[1]) - distances).max()
    assert_close("The largest difference in cached distance", difference, 0, 0.02)
    return format_comparison("Building one Manhattan cache", "FAISS search", ours, theirs, 2)
