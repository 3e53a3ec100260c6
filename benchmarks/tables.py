"""The same 200 settings and folds on simulated tables, beside scikit-learn."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from joblib.externals.loky import get_reusable_executor
from sklearn import neighbors
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit

import hpo
from benchmarks.measurement import (
    CORES,
    assert_close,
    format_comparison,
    make_temporary_directory,
    time_fastest,
)

KS, METRICS = list(range(1, 51)), ["euclidean", "manhattan"]
WEIGHTS = {"uniform": "uniform", "inverse": "distance"}
_PEERS = {
    "classify": (neighbors.KNeighborsClassifier, "accuracy"),
    "regress": (neighbors.KNeighborsRegressor, "neg_mean_absolute_error"),
}


def run_benchmark() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    for task, shape in (("classify", (20_000, 20)), ("regress", (100_000, 2))):
        X = rng.normal(size=shape)
        signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, -1] + 0.3 * rng.normal(size=len(X))
        yield from _compare_searches(
            task, X, np.digitize(signal, [-0.5, 0.5]) if task == "classify" else signal
        )


def _compare_searches(task: Any, X: np.ndarray, y: np.ndarray) -> Iterator[list[str]]:
    ours, (scores, folds) = time_fastest(lambda: _search_with_study(task, X, y), 2)
    for peer, search, target in (
        ("GridSearchCV", _search_with_grid, 20),
        ("Cached KNeighborsTransformer", _search_with_cached_graphs, 3),
    ):
        Parallel(CORES)(delayed(neighbors.KDTree)(X[:9]) for _ in range(4))  # start its processes
        theirs, result = time_fastest(lambda: search(task, X, y, PredefinedSplit(folds)), 1)  # noqa: B023
        assert_close(
            "The largest difference in score",
            max(abs(scores[p] - abs(result[p])) for p in scores),
            0,
            1e-6,
        )
        yield format_comparison(
            f"{task.title()}, {len(X):,} × {X.shape[1]}", peer, ours, theirs, target
        )
    get_reusable_executor().shutdown()  # its threads would keep the next study from forking


def _search_with_study(
    task: Any, X: np.ndarray, y: np.ndarray
) -> tuple[dict[Any, float], np.ndarray]:
    with make_temporary_directory() as directory:
        study = hpo.create_study(
            X,
            target=y,
            task=task,
            name="bench",
            validation={"audit": 0},
            search={"sampler": "grid"},
            space={"k": KS, "metric": METRICS, "kernel": list(WEIGHTS), "power": 1},
            storage=directory / "studies.db",
            cache=directory / "cache",
        ).run()
        scores = {
            (t.params["metric"], WEIGHTS[t.params["kernel"]], t.params["k"]): t.value
            for t in study.trials()
        }
        split = study.data.splits.search
        return scores, split.query_folds[np.argsort(split.rows)]


def _search_with_grid(task: str, X: np.ndarray, y: np.ndarray, cv: Any) -> dict[Any, float]:
    estimator_class, scoring = _PEERS[task]
    grid = {"metric": METRICS, "weights": list(WEIGHTS.values()), "n_neighbors": KS}
    search = GridSearchCV(
        estimator_class(), grid, scoring=scoring, cv=cv, n_jobs=CORES, refit=False
    )
    results = search.fit(X, y).cv_results_
    points = [tuple(point[name] for name in grid) for point in results["params"]]
    return dict(zip(points, results["mean_test_score"], strict=True))


def _search_with_cached_graphs(
    task: str, X: np.ndarray, y: np.ndarray, cv: Any
) -> dict[Any, float]:
    """Faster than `Pipeline(memory=...)`, which searches again for each setting's test fold."""
    jobs = list(product(METRICS, cv.split()))
    parts = Parallel(CORES)(
        delayed(_score_graph)(task, X, y, metric, *rows) for metric, rows in jobs
    )
    points = {point for part in parts for point in part}
    return {point: np.mean([part[point] for part in parts if point in part]) for point in points}


def _score_graph(
    task: str, X: np.ndarray, y: np.ndarray, metric: str, train: np.ndarray, test: np.ndarray
) -> dict[Any, float]:
    (estimator_class, scoring), graphs = (
        _PEERS[task],
        neighbors.KNeighborsTransformer(n_neighbors=max(KS), metric=metric),
    )
    model = estimator_class(metric="precomputed").fit(graphs.fit_transform(X[train]), y[train])
    graph, score = graphs.transform(X[test]), get_scorer(scoring)
    return {
        (metric, weights, k): score(
            model.set_params(weights=weights, n_neighbors=k), graph, y[test]
        )
        for weights, k in product(WEIGHTS.values(), KS)
    }
