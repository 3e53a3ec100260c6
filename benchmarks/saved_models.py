"""Saved models: what their intervals cover, how soon they predict one row, and `predict`'s memory.

    python -m benchmarks.saved_models DATA [--only coverage latency memory]

DATA has bbs85.csv.gz and the directory tables/.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hpo
from benchmarks.measurement import (
    HPO_COMMAND,
    assert_close,
    format_duration,
    make_temporary_directory,
    print_table,
    run_command,
)

REGRESSIONS = {
    "ames": "Sale_Price",
    "california": "median_house_value",
    "concrete": "compressive_strength",
}
TRIALS = 150
LEVEL = 0.9
_ROWS_TIMED = 200


def _split_frame(frame: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    train = frame.sample(frac=0.7, random_state=seed)
    return train, frame.drop(train.index)


def _train_models(directory: Path, train: pd.DataFrame, target: str | None) -> dict[str, Any]:
    """A study's best trial and its stack, each through a file."""
    paths = {"storage": directory / "s.db", "cache": directory / "cache"}
    study = hpo.create_study(train, target=target, name="bench", **paths).run(TRIALS)
    study.save(directory / "trial.hpo")
    if study.stack().stack_wins:
        study.save(directory / "stack.hpo", stack=True)
    return {
        file.stem: hpo.load_model(file) for file in sorted(directory.glob("*.hpo"), reverse=True)
    }


def measure_coverage(data: Path, seeds: list[int]) -> Iterator[list[str]]:
    covered: dict[str, list[float]] = {"trial": [], "stack": []}
    for name, target in REGRESSIONS.items():
        table_coverage: dict[str, list[float]] = {"trial": [], "stack": []}
        for seed in seeds:
            train, test = _split_frame(pd.read_csv(data / f"tables/{name}.csv.gz"), seed)
            with make_temporary_directory() as directory:
                models = _train_models(directory, train, target)
            for kind, fractions in table_coverage.items():
                bounds = models.get(kind, models["trial"]).predict_interval(test, LEVEL)
                fractions.append(test[target].between(*bounds.T).mean())
        yield [
            name,
            *(f"{np.mean(v):.1%} ({min(v):.1%} to {max(v):.1%})" for v in table_coverage.values()),
        ]
        covered = {kind: covered[kind] + table_coverage[kind] for kind in table_coverage}
    yield ["All", *(f"{np.mean(fractions):.1%}" for fractions in covered.values())]


def measure_latency(data: Path) -> Iterator[list[str]]:
    tables = REGRESSIONS | {"bank": "y"}
    sets = {name: (pd.read_csv(data / f"tables/{name}.csv.gz"), y) for name, y in tables.items()}
    sets["bbs85"] = pd.read_csv(data / "bbs85.csv.gz", index_col=0).T, None
    for name, (frame, target) in sets.items():
        train, test = _split_frame(frame.drop(columns="split", errors="ignore"), 0)
        with make_temporary_directory() as directory:
            models = _train_models(directory, train, target)
        cells = {
            kind: format_duration(_time_single_row(model, test)) for kind, model in models.items()
        }
        yield [name, f"{len(train):,} × {train.shape[1]}", cells["trial"], cells.get("stack", "")]


def _time_single_row(model: Any, test: pd.DataFrame) -> float:
    """The median time of `predict` on a DataFrame of one row, which must equal a batch's."""
    rows, times, predictions = [test.iloc[[i]] for i in range(_ROWS_TIMED)], [], []
    for row in rows:
        start_time = time.perf_counter()
        predictions.append(model.predict(row))
        times.append(time.perf_counter() - start_time)
    different = np.concatenate(predictions) != model.predict(test[:_ROWS_TIMED])
    assert_close("Predictions that differ from a batch's", different.sum(), 0, 0)
    return statistics.median(times)


def measure_memory(data: Path) -> Iterator[list[str]]:
    target = REGRESSIONS["concrete"]
    train, test = _split_frame(pd.read_csv(data / "tables/concrete.csv.gz"), 0)
    with make_temporary_directory() as directory:
        _train_models(directory, train, target)
        for rows in (10_000, 250_000, 1_000_000, 4_000_000):
            test.sample(rows, replace=True, random_state=0).to_csv(
                directory / "in.csv", index=False
            )
            arguments = ["predict", "trial.hpo", "in.csv", "--keep", "age", "-o", "out.csv"]
            cost = run_command([*HPO_COMMAND, *arguments], directory)
            yield [f"{rows:,}", format_duration(cost.seconds), f"{cost.megabytes:.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.saved_models", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=["coverage", "latency", "memory"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    options = parser.parse_args()
    parts = {
        "coverage": (["Table", "Trial", "Stack"], measure_coverage(options.data, options.seeds)),
        "latency": (["Data", "Training set", "Trial", "Stack"], measure_latency(options.data)),
        "memory": (["Rows", "Time", "Peak memory"], measure_memory(options.data)),
    }
    for name in options.only:
        print_table(*parts[name])


if __name__ == "__main__":
    main()
