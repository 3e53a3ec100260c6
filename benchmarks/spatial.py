"""Default studies on three maps, beside PyKrige's ordinary kriging.

    python -m benchmarks.spatial DIRECTORY [--maps NAME ...] [--log FILE]

DIRECTORY holds NAME/train.csv.gz and NAME/test.csv.gz. A study gets the test set's coordinates, and
never its target. PyKrige solves one system of all rows, so it runs only on the small maps.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pykrige.ok import OrdinaryKriging

import hpo
from benchmarks.measurement import (
    HPO_COMMAND,
    iter_logged_results,
    make_temporary_directory,
    print_table,
    run_command,
)

MAPS = {  # the columns of x, y and the target
    "jura": ("x", "y", "Ni"),
    "sic2004": ("x", "y", "dose"),
    "heaton_satellite": ("longitude", "latitude", "temp"),
}
VARIOGRAMS = ("linear", "spherical", "exponential")  # the first is PyKrige's default
MAX_PYKRIGE_ROWS = 5000
INTERVAL_LEVEL = 0.9


def evaluate_map(data: Path, name: str, workers: int) -> dict[str, Any]:
    x, y, target = columns = MAPS[name]
    train, test = (
        pd.read_csv(data / name / f"{part}.csv.gz")[list(columns)] for part in ("train", "test")
    )
    y_true = test.pop(target).to_numpy()

    def compute_rmse(y_pred: np.ndarray) -> float:
        return float(np.sqrt(np.mean((y_pred - y_true) ** 2)))

    with make_temporary_directory() as directory:
        train.to_csv(directory / "train.csv", index=False)
        test.to_csv(directory / "test.csv", index=False)
        options = ["--target", target, "--score", "rmse"]
        run_command([*HPO_COMMAND, "init", "train.csv", "test.csv", *options], directory)
        run_options = ["--workers", workers, "-o", "out.csv"]
        cost = run_command([*HPO_COMMAND, "run", "study.toml", *run_options], directory)
        y_pred = pd.read_csv(directory / "out.csv").iloc[:, -1].to_numpy()
        paths: dict[str, Any] = {"storage": directory / "storage/studies.db"}
        study = hpo.load_study(directory / "study.toml", cache=directory / "cache", **paths)
        low, high = study.best_model().predict_interval(test, INTERVAL_LEVEL).T
        params, validation = study.params().to_dict(), study.trial().value
    peers = {}
    for variogram in VARIOGRAMS if len(train) <= MAX_PYKRIGE_ROWS else ():
        kriging = OrdinaryKriging(train[x], train[y], train[target], variogram)
        peers[variogram] = compute_rmse(kriging.execute("points", *test.to_numpy(float).T)[0])
    return {
        "rmse": compute_rmse(y_pred),
        "validation": validation,
        "coverage": float(np.mean((low <= y_true) & (y_true <= high))),
        "peers": peers,
        "params": params,
        "cpu_seconds": cost.cpu_seconds,
    }


def measure_maps(
    data: Path, names: list[str], workers: int, log: Path | None
) -> Iterator[list[str]]:
    for name, result in iter_logged_results(
        names, lambda name: evaluate_map(data, name, workers), log
    ):
        peers = result["peers"]
        yield [
            name,
            f"{result['rmse']:.3f}",
            f"{result['validation']:.3f}",
            *(f"{peers[variogram]:.3f}" if peers else "" for variogram in VARIOGRAMS),
            f"{result['coverage']:.1%}",
            f"{result['cpu_seconds']:.0f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.spatial", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--maps", nargs="+", choices=MAPS, default=list(MAPS))
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--log", type=Path, help="keeps each map's result, to resume from")
    options = parser.parse_args()
    peers = (f"PyKrige, {variogram}" for variogram in VARIOGRAMS)
    header = ["Map", "Test RMSE", "Validation", *peers, f"In the {INTERVAL_LEVEL:.0%} interval"]
    rows = measure_maps(options.data, options.maps, options.workers, options.log)
    print_table([*header, "CPU s"], rows)


if __name__ == "__main__":
    main()
