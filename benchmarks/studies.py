"""Whole studies and single trials, beside the hand-written Optuna and NumPy study."""

import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import hpo
from benchmarks import peer
from benchmarks.measurement import (
    CORES,
    HPO_COMMAND,
    REPOSITORY_ROOT,
    assert_close,
    format_comparison,
    make_temporary_directory,
    run_command,
    time_fastest,
    write_study_file,
)
from hpo.config.parameters import ModelParams
from hpo.storage.cache import CacheDirectory
from tests.factories import make_knn_params
from tests.support import PostgresCluster

TRIALS = 1000
HOLDOUT = {"scheme": "holdout"}
SPACE = {
    "transform": list(peer.TRANSFORMS),
    "metric": "manhattan",
    "vote": "transformed",
    "kernel": ["exponential", "triangular"],
    "soft_zero": {"low": peer.SOFT_ZERO[0], "high": peer.SOFT_ZERO[1]},
    "k": {"low": peer.K[0], "high": peer.K[1]},
    "sigma": {"low": peer.SIGMA[0], "high": peer.SIGMA[1], "log": True},
    "radius": {"low": peer.RADIUS[0], "high": peer.RADIUS[1], "log": True},
}
GRID = SPACE | {
    "transform": "log",
    "kernel": "exponential",
    "soft_zero": {"low": 0.1, "high": 1.0, "step": 0.1},
    "sigma": {"low": 0.25, "high": 5.0, "step": 0.25},
}
_TIE_TOLERANCE = 1.5e-4  # of MAE: the peer's float32 breaks ties between rows in its own way
_SAMPLED = 20
_RUNS = 6  # of our study, for each of the peer's


def run_benchmark(data: Path) -> Iterator[list[str]]:
    with make_temporary_directory() as directory:
        paths = {"storage": directory / "trial.db", "cache": directory / "trial-cache"}
        file = write_study_file(directory, data, validation=HOLDOUT, space=SPACE)
        study = hpo.open_study_file(file, **paths)
        np.savez(directory / "split.npz", **vars(study.data.splits.search))
        theirs = peer.NumPyObjective(data, directory)
        cluster = PostgresCluster()
        try:
            for name, url in (("SQLite", None), ("Postgres", cluster.create_database())):
                yield _compare_studies(data, directory, name, url, theirs)
        finally:
            cluster.remove_cluster()
        yield from _compare_trials(study, theirs, directory)
        yield _compare_grids(data, theirs)


def _score_with_peer(objective: peer.NumPyObjective, params: ModelParams) -> float:
    width = params.sigma or params.radius
    return objective.compute_mae(
        params.transform, params.soft_zero, int(params.k), params.kernel, width
    )


def _compare_studies(
    data: Path, directory: Path, name: str, url: str | None, objective: peer.NumPyObjective
) -> list[str]:
    their_url = (url or f"sqlite:///{directory}/peer.db").replace(
        "postgresql", "postgresql+psycopg"
    )
    script = [sys.executable, "-m", "benchmarks.peer", data, directory, their_url, TRIALS, CORES]
    times, best_trials = [], []
    for repeat in range(_RUNS):
        if repeat == _RUNS // 2:  # between our runs, so that a drift of the host's load cancels
            theirs = run_command(script, REPOSITORY_ROOT).seconds
        with make_temporary_directory() as fresh:
            storage = url or f"sqlite:///{fresh}/ours.db"
            arguments = [
                "run",
                directory / "study.toml",
                "--trials",
                TRIALS,
                "--name",
                f"s{repeat}",
            ]
            times.append(
                run_command([*HPO_COMMAND, *arguments], fresh, HPO_STORAGE=storage).seconds
            )
            study = hpo.load_study(f"s{repeat}", storage=storage)
            best_trials.append((study.trial().value, study.params()))
    for score, params in best_trials:
        assert_close("The best trial", score, _score_with_peer(objective, params), _TIE_TOLERANCE)
    work = f"A study of {TRIALS:,} trials on {name}"
    return format_comparison(work, "Optuna and NumPy", statistics.median(times), theirs, 35)


def _compare_trials(
    study: hpo.Study, theirs: peer.NumPyObjective, directory: Path
) -> Iterator[list[str]]:
    cache = CacheDirectory(study.cache)
    objective, rng = study.data.make_objective(cache), np.random.default_rng(0)
    sample = [
        make_knn_params(
            transform,
            "manhattan",
            rng.uniform(0.1, 1),
            int(k),
            "exponential",
            sigma=sigma,
            vote="transformed",
        )
        for k in np.linspace(*peer.K, _SAMPLED // 2)
        for transform, sigma in (("none", 9.0), ("log", 1.5))
    ]
    largest = [params.replace(k=peer.K[1]) for params in sample]
    # There are more models than a worker keeps results, so none reuses another's neighbors.
    for work, models in (("One trial, k 3 to 71", sample), ("One trial, k = 71", largest)):
        with threadpool_limits(1):
            ours, a = time_fastest(lambda: [objective.evaluate([m])[0].score for m in models])  # noqa: B023
            slow, b = time_fastest(lambda: [_score_with_peer(theirs, m) for m in models], 3)  # noqa: B023
        assert_close(work, statistics.mean(a), statistics.mean(b), _TIE_TOLERANCE)
        yield format_comparison(work, "NumPy", ours / len(models), slow / len(models), 30)
    ours = sum(file.size for file in cache.list_files())
    full = sum(file.stat().st_size for file in directory.glob("*.npy"))
    sizes = [f"{size / 1e6:.0f} MB" for size in (ours, full)]
    yield [
        "The size of their two caches",
        "Full float32 matrices",
        *sizes,
        f"{full / ours:.3g}x",
        "5x",
    ]


def _compare_grids(data: Path, theirs: peer.NumPyObjective) -> list[str]:
    """The peer's time is that of a sample of the points, scaled up and shared between the cores."""
    with make_temporary_directory() as directory:
        write_study_file(
            directory, data, validation=HOLDOUT, space=GRID, search={"sampler": "grid"}
        )
        ours = run_command([*HPO_COMMAND, "run", "study.toml"], directory).seconds
        study = hpo.load_study("bench", storage=directory / "storage/studies.db")
        trials = study.trials()
        sample = [trials[i] for i in np.random.default_rng(0).choice(len(trials), _SAMPLED)]
        seconds, scores = time_fastest(
            lambda: [_score_with_peer(theirs, study.params(t)) for t in sample], 2
        )
    assert_close(
        "The grid",
        statistics.mean(t.value for t in sample),
        statistics.mean(scores),
        _TIE_TOLERANCE,
    )
    whole = seconds / _SAMPLED * len(trials) / CORES
    return format_comparison(
        f"A grid of {len(trials):,} points", "NumPy, point by point", ours, whole, 100
    )


def compare_worker_counts(data: Path) -> Iterator[list[str]]:
    """Random search, so that all sides score the same mix of k. They alternate, three times.

    Two unrelated studies with half the trials each show what the machine gives a second worker.
    """

    def time_search(trials: int, workers: int) -> float:
        with make_temporary_directory() as directory:
            settings = {"sampler": "random", "trials": trials}
            write_study_file(directory, data, validation=HOLDOUT, space=SPACE, search=settings)
            return run_command(
                [*HPO_COMMAND, "run", "study.toml", "--workers", workers], directory
            ).seconds

    def time_independent_studies(trials: int) -> float:
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(time_search, [trials // 2] * 2, [1] * 2))

    for trials in (TRIALS, 10 * TRIALS):
        rounds = [
            (time_search(trials, 2), time_search(trials, 1), time_independent_studies(trials))
            for _ in range(3)
        ]
        two, one, independent = np.median(rounds, axis=0)
        work = f"Two workers, {trials:,} trials"
        yield format_comparison(work, "One worker", two, one, 1.8)
        yield format_comparison(work, "Two unrelated studies", two, independent)
