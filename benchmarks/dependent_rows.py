"""Compare the estimate of a default study with its test error, on rows ordered in time or space.

DATA has the directories time/ and spatial/, and each of their sets has train.csv.gz and
test.csv.gz. The study gets the test rows without their target.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import hpo
from benchmarks.measurement import make_temporary_directory, print_table

HEADER = [
    *("Data", "Scheme", "Error", "Estimate (95% interval)", "Test", "Test / estimate"),
    *("Coverage of 90% intervals", "Boosting"),
]


class Case(NamedTuple):
    directory: str
    target: str
    time: str | None = None
    features: tuple[str, ...] | None = None


CASES = {
    "beijing_pm25": Case("time", "pm25", "time"),
    "occupancy": Case("time", "Occupancy", "date"),
    "jura": Case("spatial", "Ni", features=("x", "y")),
    "sic2004": Case("spatial", "dose"),
    "heaton_satellite": Case("spatial", "temp"),
}


def read_rows(path: Path, case: Case) -> pd.DataFrame:
    frame = pd.read_csv(path, parse_dates=[case.time] if case.time else None)
    return frame[[*case.features, case.target]] if case.features else frame


def predict_with_boosting(
    train: pd.DataFrame, test: pd.DataFrame, case: Case, is_classification: bool
) -> np.ndarray:
    """Default gradient boosting on the absolute error, with calendar features for the time."""
    rows = pd.concat([train, test]).drop(columns=case.target)
    times = rows.pop(case.time).dt
    rows = rows.assign(hour=times.hour, weekday=times.day_of_week, day_of_year=times.day_of_year)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    model = (
        HistGradientBoostingClassifier(random_state=0)
        if is_classification
        else HistGradientBoostingRegressor(loss="absolute_error", random_state=0)
    )
    return model.fit(rows[: len(train)], train[case.target]).predict(rows[len(train) :])


def measure_case(
    data: Path, name: str, scheme: str | None, trials: int | None, workers: int | None
) -> list[str]:
    case = CASES[name]
    train, test = (
        read_rows(data / case.directory / name / f"{part}.csv.gz", case)
        for part in ("train", "test")
    )
    queries, y_true = test.drop(columns=case.target), test[case.target].to_numpy()
    with make_temporary_directory() as directory:
        study = hpo.create_study(
            train,
            queries,
            name=name,
            target=case.target,
            validation={"scheme": scheme} if scheme else None,
            storage=directory / "studies.db",
            cache=directory / "cache",
        ).run(trials, workers=workers)
        best, model = study.summary().estimates[0], study.best_model()
        is_classification = study.definition.task == "classify"
        estimate, coverage = np.array([best.value, best.low, best.high]), ""
        if is_classification:
            estimate = 1 - estimate[[0, 2, 1]]
        else:
            low, high = np.asarray(model.predict_interval(queries, 0.9)).T
            coverage = f"{np.mean((low <= y_true) & (y_true <= high)):.1%}"
        y_pred = model.predict(queries)

    def compute_error(predictions: np.ndarray) -> float:
        errors = predictions != y_true if is_classification else np.abs(predictions - y_true)
        return float(errors.mean())

    peer = ""
    if case.time:
        peer = f"{compute_error(predict_with_boosting(train, test, case, is_classification)):.4g}"
    return [
        name,
        str(study.definition.validation.scheme),
        "1 − accuracy" if is_classification else "MAE",
        "{:.4g} ({:.3g} to {:.3g})".format(*estimate),
        f"{compute_error(y_pred):.4g}",
        f"{compute_error(y_pred) / estimate[0]:.2f}",
        coverage,
        peer,
    ]


def iter_rows(options: argparse.Namespace) -> Iterator[list[str]]:
    for name in options.only:
        yield measure_case(options.data, name, options.scheme, options.trials, options.workers)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.dependent_rows", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scheme", help="replaces the default scheme, for comparison")
    parser.add_argument("--trials", type=int)
    parser.add_argument("--workers", type=int)
    print_table(HEADER, iter_rows(parser.parse_args()))


if __name__ == "__main__":
    main()
