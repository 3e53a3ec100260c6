"""Default studies on nine real tables, beside a tuned scikit-learn kNN and gradient boosting.

    python -m benchmarks.real_tables DIRECTORY [--part errors|published|speed]

DIRECTORY holds NAME.csv.gz for each table. `errors` takes about 15 minutes; `--tables` and
`--seeds` shorten it. The error is 1 − AUC for two labels, 1 − accuracy for more, and otherwise the
RMSE in standard deviations of the target.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import hpo
from benchmarks import table_peers
from benchmarks.measurement import (
    CORES,
    HPO_COMMAND,
    make_temporary_directory,
    print_table,
    run_command,
)

TABLES = {  # each one's target and score
    "adult": ("income", "auc"),
    "bank": ("y", "auc"),
    "churn": ("churn", "auc"),
    "credit_g": ("risk", "auc"),
    "titanic": ("survived", "auc"),
    "mfeat_factors": ("y", "accuracy"),
    "ames": ("Sale_Price", "rmse"),
    "california": ("median_house_value", "rmse"),
    "concrete": ("compressive_strength", "rmse"),
}
PUBLISHED = {"bank": (0.8942, 0.9074), "mfeat_factors": (0.9625, 0.9722)}  # tuned kNN, ModernNCA
MODELS = ("best trial", "stack", "scikit-learn kNN", "boosting")


def _read_table(data: Path, name: str) -> pd.DataFrame:
    table = pd.read_csv(data / f"{name}.csv.gz")
    return table.assign(Sale_Price=np.log(table.Sale_Price)) if name == "ames" else table


def _init_study(
    directory: Path, name: str, train: pd.DataFrame, test: pd.DataFrame, score: str
) -> None:
    target = TABLES[name][0]
    train.drop(columns="split", errors="ignore").to_csv(directory / "train.csv", index=False)
    test.drop(columns=[target, "split"], errors="ignore").to_csv(
        directory / "test.csv", index=False
    )
    task = "regress" if score == "rmse" else "classify"
    options = ["--target", target, "--task", task, "--score", score]
    run_command([*HPO_COMMAND, "init", "train.csv", "test.csv", *options], directory)


def _run_study(directory: Path) -> hpo.Study:
    paths: dict[str, Any] = {"storage": directory / "studies.db", "cache": directory / "cache"}
    return hpo.open_study_file(directory / "study.toml", **paths).run()


def _export_predictions(study: hpo.Study, directory: Path, *, stack: bool) -> np.ndarray:
    study.export(directory / "out.csv", stack=stack)
    return pd.read_csv(directory / "out.csv").iloc[:, -1].to_numpy()


def _evaluate_split(data: Path, name: str, seed: int) -> dict[str, Any]:
    table, (target, score) = _read_table(data, name), TABLES[name]
    labels = None if score == "rmse" else np.unique(table[target])
    strata = None if labels is None else table[target]
    train, test = train_test_split(table, test_size=0.3, random_state=seed, stratify=strata)
    y, y_true = train[target].to_numpy(), test[target].to_numpy()

    def compute_error(y_true: np.ndarray, predictions: np.ndarray) -> float:
        if labels is None:
            return float(np.sqrt(np.mean((y_true - predictions) ** 2)) / y.std())
        if score == "auc":
            return 1 - roc_auc_score(
                y_true, predictions if predictions.ndim == 1 else predictions[:, 1]
            )
        return float(
            np.mean(
                y_true != (predictions if predictions.ndim == 1 else labels[predictions.argmax(1)])
            )
        )

    with make_temporary_directory() as directory:
        _init_study(directory, name, train, test, score)
        study = _run_study(directory)
        summary, columns = study.summary(), list(study.data.train.columns)
        study.stack()
        predictions = [
            _export_predictions(study, directory, stack=stack) for stack in (False, True)
        ]
    inputs = train[columns], y, test[columns], labels is not None
    predictions += [
        table_peers.predict_with_tuned_knn(*inputs, compute_error),
        table_peers.predict_with_boosting(*inputs),
    ]
    errors = [compute_error(y_true, one) for one in predictions]
    test_score, audit = (
        errors[0] * y.std() if labels is None else 1 - errors[0],
        summary.estimates[0],
    )
    covered = bool(audit.low <= test_score <= audit.high) if summary.audited else None
    return {"table": name, "seed": seed, "errors": errors, "covered": covered}


def measure_errors(data: Path, names: list[str], seeds: list[int], log: Path | None) -> None:
    """With a `log`, each split's result is added to it, and those that it holds are not run."""
    results = list(map(json.loads, log.read_text().splitlines())) if log and log.exists() else []
    for seed in seeds:
        for name in names:
            if not any((one["table"], one["seed"]) == (name, seed) for one in results):
                results.append(_evaluate_split(data, name, seed))
                if log:
                    log.write_text("".join(json.dumps(one) + "\n" for one in results))
    results = [one for one in results if one["table"] in names and one["seed"] in seeds]

    def compute_geometric_mean(tables: list[str]) -> np.ndarray:
        return np.exp(
            np.log([one["errors"] for one in results if one["table"] in tables]).mean(axis=0)
        )

    rows = [[name, *(f"{error:.4f}" for error in compute_geometric_mean([name]))] for name in names]
    for peer in (2, 3):
        ratios = compute_geometric_mean(names) / compute_geometric_mean(names)[peer]
        rows.append([f"Ratio to {MODELS[peer]}", *(f"{ratio:.3f}" for ratio in ratios)])
    print_table(["Table", *MODELS], iter(rows))
    covered = [one["covered"] for one in results if one["covered"] is not None]
    print(f"The audit's 95% interval held the test score in {sum(covered)} of {len(covered)}.")


def measure_published_splits(data: Path) -> Iterator[list[str]]:
    for name, figures in PUBLISHED.items():
        table = _read_table(data, name)
        train, test = table[table.split != "test"], table[table.split == "test"]
        with make_temporary_directory() as directory:
            _init_study(directory, name, train, test, "accuracy")
            study = _run_study(directory)
            study.stack()
            ours = [
                (_export_predictions(study, directory, stack=s) == test.y).mean()
                for s in (False, True)
            ]
        yield [name, *(f"{accuracy:.4f}" for accuracy in (*ours, *figures))]


def measure_speed(data: Path) -> Iterator[list[str]]:
    """On adult's own training rows. The grid search gets four settings, one for each kind."""
    table = _read_table(data, "adult")
    train, test = table[table.split == "train"], table[table.split == "test"]
    with make_temporary_directory() as directory:
        _init_study(directory, "adult", train, test, "accuracy")
        cost = run_command([*HPO_COMMAND, "run", "study.toml", "-o", "out.csv"], directory)
        study = hpo.load_study(directory / "study.toml", storage=directory / "storage/studies.db")
        ours = len(study.trials()) / cost.seconds
    yield ["A default study, from CSV to submission", f"{cost.seconds:.1f} s", "under 90 s"]
    yield ["Its largest process", f"{cost.megabytes:.0f} MB", "under 2 GB"]
    pipeline = make_pipeline(table_peers.make_knn_preprocessor(), KNeighborsClassifier(25))
    grid = {"weights": table_peers.WEIGHTS, "p": table_peers.POWERS}
    grid = {f"kneighborsclassifier__{name}": values for name, values in grid.items()}
    start_time = time.perf_counter()
    search = GridSearchCV(pipeline, grid, n_jobs=CORES, refit=False)
    search.fit(train.drop(columns=["income", "split"]), train.income)
    theirs = len(search.cv_results_["params"]) / (time.perf_counter() - start_time)
    yield ["Settings a second, against GridSearchCV", f"{ours / theirs:.0f}x", "at least 10x"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.real_tables", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=("errors", "published", "speed"), default="errors")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[102, 103, 104])
    parser.add_argument("--log", type=Path, help="keeps each split's errors, to resume from")
    options = parser.parse_args()
    if options.part == "errors":
        measure_errors(options.data, options.tables, options.seeds, options.log)
    elif options.part == "published":
        header = ["Table", *MODELS[:2], "Published tuned kNN", "Published ModernNCA"]
        print_table(header, measure_published_splits(options.data))
    else:
        print_table(["On adult", "Measured", "Target"], measure_speed(options.data))


if __name__ == "__main__":
    main()
