"""Optuna's TPE and `KNNSearchCV` beside what their users would otherwise write, in CPU time.

    python -m benchmarks.search_peers tpe COMPETITION [--peer-trials N]
    python -m benchmarks.search_peers cv ADULT_CSV [--peer-settings N]

The peers are slow, so they can run a part of the work. The hand-written study then runs N and 2N
trials, and its time is extrapolated linearly, which favors it because TPE slows as a study grows.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import CategoricalDistribution
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, ParameterSampler
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hpo
from benchmarks.measurement import (
    COMPARISON_HEADER,
    HPO_COMMAND,
    REPOSITORY_ROOT,
    assert_close,
    format_comparison,
    make_temporary_directory,
    print_table,
    run_command,
    write_study_file,
)
from benchmarks.studies import HOLDOUT, SPACE, TRIALS

GRID = {"n_neighbors": list(range(1, 101)), "weights": ["uniform", "distance"]}
FOLDS = 5
_TIE_TOLERANCE = 1e-3  # of accuracy: equally distant rows are ordered differently


def compare_tpe_studies(data: Path, peer_trials: int) -> Iterator[list[str]]:
    """Each side is a whole command with one worker on SQLite, which builds its own caches."""
    with make_temporary_directory() as directory:
        search = {"sampler": "tpe", "trials": TRIALS}
        file = write_study_file(directory, data, validation=HOLDOUT, space=SPACE, search=search)
        study = hpo.open_study_file(file, storage=directory / "split.db")
        np.savez(directory / "split.npz", **vars(study.data.splits.search))
        run = [*HPO_COMMAND, "run", file, "--workers", 1]
        run_command([*run, "--trials", 12, "--name", "compile", "--cache", "unused"], directory)
        ours = run_command(run, directory).cpu_seconds

        def time_peer(trials: int) -> float:
            url = f"sqlite:///{directory}/peer-{trials}.db"
            script = [sys.executable, "-m", "benchmarks.peer", data, directory, url, trials, 1]
            return run_command(script, REPOSITORY_ROOT).cpu_seconds

        theirs = time_peer(min(peer_trials, TRIALS))
        if peer_trials < TRIALS:
            theirs += (time_peer(2 * peer_trials) - theirs) * (TRIALS / peer_trials - 1)
    yield format_comparison(f"{TRIALS:,} trials of TPE", "Optuna and NumPy", ours, theirs, 8)


def compare_searches(file: Path, peer_settings: int) -> Iterator[list[str]]:
    """Each side scores `KNeighborsClassifier` on the same encoded training rows and folds."""
    from optuna_integration import OptunaSearchCV

    table = pd.read_csv(file).query("split == 'train'").drop(columns="split")
    y = (table.pop("income").str.startswith(">")).to_numpy(int)
    numeric = table.select_dtypes("number").columns
    encoder = make_column_transformer(
        (StandardScaler(), numeric), remainder=OneHotEncoder(sparse_output=False)
    )
    X = encoder.fit_transform(table)

    def time_setting(search: Any) -> float:
        start_time = time.process_time()
        search.fit(X, y)
        return (time.process_time() - start_time) / len(search.cv_results_["mean_test_score"])

    estimator, options = KNeighborsClassifier(), {"cv": FOLDS, "refit": False}
    hpo.KNNSearchCV(estimator, GRID, **options).fit(X[:3000], y[:3000])  # compiles the kernels
    ours = hpo.KNNSearchCV(estimator, GRID, **options)
    our_seconds = time_setting(ours)
    work = f"One of {len(ours.cv_results_['params'])} settings on {len(X):,} rows"

    sample = ParameterSampler(GRID, peer_settings, random_state=0)
    grids = [{name: [value] for name, value in setting.items()} for setting in sample]
    theirs = GridSearchCV(estimator, grids, **options)
    yield format_comparison(work, "GridSearchCV", our_seconds, time_setting(theirs), 50)
    results = theirs.cv_results_
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        index = ours.cv_results_["params"].index(params)
        assert_close(str(params), ours.cv_results_["mean_test_score"][index], score, _TIE_TOLERANCE)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {name: CategoricalDistribution(values) for name, values in GRID.items()}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        theirs = OptunaSearchCV(
            estimator, distributions, n_trials=peer_settings, random_state=0, **options
        )
    yield format_comparison(work, "OptunaSearchCV", our_seconds, time_setting(theirs), 50)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search_peers", description=__doc__)
    parser.add_argument("part", choices=["tpe", "cv"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer-trials", type=int, default=TRIALS)
    parser.add_argument("--peer-settings", type=int, default=10)
    options = parser.parse_args()
    if options.part == "tpe":
        rows = compare_tpe_studies(options.data.resolve(), options.peer_trials)
    else:
        rows = compare_searches(options.data, options.peer_settings)
    print_table(COMPARISON_HEADER, rows)


if __name__ == "__main__":
    main()
