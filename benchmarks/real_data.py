"""Known figures and exactness on the real data sets.

    python -m benchmarks.real_data DATA

DATA holds make_competition.py, bbs85.csv.gz, neon378.csv.gz, and tables/smarket.csv and meuse.csv.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hpo
from benchmarks.measurement import (
    HPO_COMMAND,
    make_temporary_directory,
    print_table,
    run_command,
    write_study_file,
)
from hpo.api.scoring import score_submission
from hpo.models.objective import Objective
from tests import reference
from tests.factories import METRICS, TRANSFORMS, WINNING_RECIPE, make_knn_params

TableRows = Iterator[list[str]]


def run_benchmark(data: Path) -> TableRows:
    for name, check in (("bbs85", _check_bbs85), ("neon378", _check_neon378)):
        with make_temporary_directory() as directory:
            script = [
                sys.executable,
                data / "make_competition.py",
                data / f"{name}.csv.gz",
                directory,
            ]
            run_command(script, directory)
            yield from check(directory)
    with make_temporary_directory() as directory:
        yield from _check_smarket(data / "tables/smarket.csv", directory)
        yield from _check_meuse(data / "tables/meuse.csv", directory)


def _run_study(directory: Path, name: str, *arguments: Any, **sections: Any) -> hpo.Study:
    write_study_file(directory, directory, **sections | {"name": name})
    run_command([*HPO_COMMAND, "run", "study.toml", *arguments], directory)
    return hpo.load_study(name, storage=directory / "storage/studies.db")


def _check_bbs85(directory: Path) -> TableRows:
    def format_test_mae() -> str:
        return f"{score_submission(directory / 'out.csv', directory / 'solution.csv')['mae']:.5f}"

    run_command([*HPO_COMMAND, "init", "training_set.csv", "test_set.csv"], directory)
    cost = run_command([*HPO_COMMAND, "run", "study.toml", "-o", "out.csv"], directory)
    yield ["bbs85: a default study's test MAE", format_test_mae(), "at most 0.0318"]
    yield ["bbs85: its time, from CSV to submission", f"{cost.seconds:.1f} s", "under 30 s"]
    yield ["bbs85: its largest process", f"{cost.megabytes:.0f} MB", "under 1 GB"]
    study = _run_study(directory, "recipe", "-o", "out.csv", space=WINNING_RECIPE.to_dict())
    yield ["bbs85: the winning recipe's test MAE", format_test_mae(), "0.03267 ± 0.00005"]
    test = study.load_test_set()
    assert test is not None
    expected = reference.recommend(study.data.train.values, test.values, WINNING_RECIPE)
    same = (study.fit_model().predict(test) == expected).all(axis=1).mean()
    yield ["bbs85: checklists with the float64 reference's five", f"{same:.2%}", "at least 99.5%"]


def _check_neon378(directory: Path) -> TableRows:
    study_data = _run_study(directory, "ties", "--workers", 0, validation={"queries": 1000}).data
    evaluator, searches, different = (
        Objective(study_data.catalog, study_data.splits.search).get_evaluator(),
        0,
        0,
    )
    for pair in product(TRANSFORMS, METRICS):
        candidates = evaluator.find_candidates(make_knn_params(*pair, k=200), 0.0, 1.0)
        for soft_zero, k in product((0.0, 0.1, 0.25, 0.618, 1.0), (3, 71, 200)):
            cached, direct = (
                candidates.select_nearest(soft_zero, k)[0],
                evaluator.find_neighbors(make_knn_params(*pair, soft_zero, k)).rows,
            )
            different += (np.sort(cached) != np.sort(direct)).any(axis=1).sum()
            searches += len(cached)
    yield ["neon378: cached neighbors unlike direct ones", f"{different} of {searches:,}", "0"]


def _check_smarket(path: Path, directory: Path) -> TableRows:
    frame = pd.read_csv(path)
    for name, part in frame.groupby("split"):
        part.to_csv(directory / f"{name}.csv", index=False)
    data = {
        "train": "train.csv",
        "test": "test.csv",
        "target": "Direction",
        "features": ["Lag1", "Lag2"],
    }
    for k, expected_text in ((1, "0.5"), (3, "0.531746")):
        space = {"transform": "none", "metric": "euclidean", "kernel": "uniform", "k": k}
        _run_study(directory, f"k{k}", task="classify", data=data, space=space)
        run_command([*HPO_COMMAND, "export", f"k{k}", "-o", "out.csv"], directory)
        is_correct = (
            pd.read_csv(directory / "out.csv")["Expected"]
            == pd.read_csv(directory / "test.csv")["Direction"]
        )
        yield [f"smarket: test accuracy at k = {k}", f"{is_correct.mean():.6f}", expected_text]


def _check_meuse(path: Path, directory: Path) -> TableRows:
    study = _run_study(
        directory,
        "meuse",
        task="regress",
        data={"train": str(path), "target": "zinc", "features": ["x", "y"]},
        validation={"scheme": "leave-one-out", "score": "rmse"},
        search={"sampler": "grid"},
        space={"k": "all", "power": [2, 3]},
    )
    scores = {trial.params["power"]: trial.value for trial in study.trials()}
    for power, expected_text in ((2, "278.2734"), (3, "257.5460")):
        yield [f"meuse: leave-one-out RMSE at power {power}", f"{scores[power]:.4f}", expected_text]


if __name__ == "__main__":
    print_table(["Check", "Measured", "Expected"], run_benchmark(Path(sys.argv[1]).resolve()))
