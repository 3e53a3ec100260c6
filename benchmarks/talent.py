"""Default studies on tables of the TALENT benchmark, ranked among its published methods.

    python -m benchmarks.talent DIRECTORY [--tables NAME ...] [--log FILE]

DIRECTORY holds published.csv, and NAME/train.csv.gz and NAME/test.csv.gz for each table. The error
is 1 − accuracy or the RMSE. A rank is 1 plus the number of published methods with a lower error,
where a tie counts as a half.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

import hpo
from benchmarks.measurement import (
    HPO_COMMAND,
    iter_logged_results,
    make_temporary_directory,
    print_table,
    run_command,
)

MODELS = ("best trial", "stack")
PUBLISHED_DECIMALS = 4  # of an accuracy


def evaluate_table(data: Path, name: str, is_regression: bool, workers: int) -> dict[str, Any]:
    """Run a default study, which gets the test file without its target, and then score it."""
    task, score = ("regress", "rmse") if is_regression else ("classify", "accuracy")
    train = (data / name / "train.csv.gz").resolve()
    files = {"train": str(train), "test": "test.csv", "target": "target"}
    settings = {"name": "talent", "task": task, "data": files}
    test = pd.read_csv(data / name / "test.csv.gz")
    y_true = test.pop("target").to_numpy()
    with make_temporary_directory() as directory:
        test.to_csv(directory / files["test"], index=False)
        study_file = directory / "study.toml"
        study_file.write_text(tomli_w.dumps(settings | {"validation": {"score": score}}))
        cost = run_command([*HPO_COMMAND, "run", study_file, "--workers", workers], directory)
        paths: dict[str, Any] = {"storage": directory / "storage/studies.db"}
        study = hpo.load_study(study_file, cache=directory / "cache", **paths)
        comparison = study.stack()
        predictions = [study.best_model(stack=stack).predict(test) for stack in (False, True)]
        params = study.params().to_dict()
    if is_regression:
        errors = [np.sqrt(np.mean((y_pred - y_true) ** 2)) for y_pred in predictions]
    else:
        errors = [np.mean(y_pred.astype(str) != y_true.astype(str)) for y_pred in predictions]
    return {
        "errors": [float(error) for error in errors],
        "params": params,
        "validation": {entry.model: entry.validation.value for entry in comparison.models},
        "stack_wins": comparison.stack_wins,
        "cpu_seconds": cost.cpu_seconds,
        "megabytes": cost.megabytes,
    }


def compute_rank(error: float, published_errors: pd.Series, is_regression: bool) -> float:
    differences = published_errors - error
    if not is_regression:
        differences = differences.round(PUBLISHED_DECIMALS)
    return 1 + (differences < 0).sum() + (differences == 0).sum() / 2


def measure_tables(
    data: Path, published: pd.DataFrame, workers: int, log: Path | None
) -> Iterator[list[str]]:
    is_regression = published.task == "regression"
    ranks, ratios, win_count = [], [], 0
    for name, result in iter_logged_results(
        published.index, lambda name: evaluate_table(data, name, is_regression[name], workers), log
    ):
        scores = published.loc[name].drop("task").dropna().astype(float)
        peers = scores if is_regression[name] else 1 - scores
        errors = result["errors"]
        ranks.append([compute_rank(error, peers, is_regression[name]) for error in errors])
        ratios.append(np.divide(errors, peers.catboost))
        win_count += result["stack_wins"]
        params = result["params"]
        yield [
            name,
            " ".join(filter(None, [params["aggregation"], params.get("gp_metric")])),
            *(f"{error:.5g} ({rank:g})" for error, rank in zip(errors, ranks[-1], strict=True)),
            f"{peers.catboost:.5g}",
            f"{result['cpu_seconds']:.1f}",
            f"{result['megabytes']:.0f}",
        ]
    yield ["Mean rank", "", *(f"{rank:.2f}" for rank in np.mean(ranks, axis=0)), "", "", ""]
    mean_ratios = np.exp(np.log(ratios).mean(axis=0))
    yield ["Ratio to CatBoost", "", *(f"{ratio:.3f}" for ratio in mean_ratios), "1", "", ""]
    yield ["Stacks kept", "", "", f"{win_count} of {len(ranks)}", "", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.talent", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", help="by default, all in published.csv")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--log", type=Path, help="keeps each table's result, to resume from")
    options = parser.parse_args()
    published = pd.read_csv(options.data / "published.csv", index_col="table")
    published = published.loc[options.tables or published.index]
    header = ["Table", "Aggregation", *(f"Error (rank), {model}" for model in MODELS), "CatBoost"]
    rows = measure_tables(options.data, published, options.workers, options.log)
    print_table([*header, "CPU s", "MB"], rows)


if __name__ == "__main__":
    main()
