"""Rules that select a trial of a small table, compared by their accuracy on many held-out rows.

    python -m benchmarks.selection DIRECTORY [--seeds N ...] [--log FILE]

DIRECTORY is that of `benchmarks.talent`, of which only training files are read. A default study
gets a sample of a table's rows, and the rest of that file scores the trial that each rule selects.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hpo
from benchmarks.measurement import iter_logged_results, make_temporary_directory, print_table
from hpo.study.predictors import build_predictor

TABLES = (
    "FICO-HELOC-cleaned",
    "default_of_credit_card_clients",
    "dry_bean_dataset",
    "in_vehicle_coupon_recommendation",
    "satimage",
    "spambase",
)
SAMPLE_SIZE = 500
MAX_HELD_OUT_ROWS = 4000


def select_trials(study: hpo.Study) -> dict[str, int]:
    """Return the number of the trial that each rule selects."""
    trials = study.trials()
    top = max(trials, key=lambda trial: trial.value)
    threshold = top.value - top.attributes["standard_error"]
    return {
        "Highest accuracy": top.number,
        # The untuned models are the first trials of a study.
        "Earliest within one standard error": min(t.number for t in trials if t.value >= threshold),
        "Lowest Brier score": min(trials, key=lambda t: t.attributes["brier_score"]).number,
        "Lowest Brier score within one standard error": study.trial().number,
    }


def evaluate_sample(data: Path, name: str, seed: int) -> dict[str, Any]:
    table = pd.read_csv(data / name / "train.csv.gz").sample(frac=1, random_state=seed)
    table = table.reset_index(drop=True)
    train, held_out = table[:SAMPLE_SIZE], table[SAMPLE_SIZE:][:MAX_HELD_OUT_ROWS]
    y_true = held_out.pop("target").to_numpy().astype(str)
    with make_temporary_directory() as directory:
        paths: dict[str, Any] = {"storage": directory / "studies.db", "cache": directory / "cache"}
        study = hpo.create_study(train, name="sample", target="target", task="classify", **paths)
        study.run(workers=1).stack()
        predictors = {
            rule: build_predictor(study, number) for rule, number in select_trials(study).items()
        }
        predictors["The stack"] = build_predictor(study, stack=True)
        return {
            rule: float(np.mean(predictor.predict(held_out) != y_true))
            for rule, predictor in predictors.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.selection", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--log", type=Path, help="keeps each sample's errors, to resume from")
    options = parser.parse_args()
    samples = {f"{name} {seed}": (name, seed) for seed in options.seeds for name in TABLES}
    results = iter_logged_results(
        samples, lambda key: evaluate_sample(options.data, *samples[key]), options.log
    )
    errors = pd.DataFrame([result for _, result in results])
    ratios = errors.div(errors.iloc[:, 0], axis=0)
    rows = (
        [
            rule,
            f"{np.exp(np.log(ratio).mean()):.3f}",
            str((ratio < 1).sum()),
            str((ratio > 1).sum()),
        ]
        for rule, ratio in ratios.items()
    )
    print_table(["Rule", "Relative error", "Samples better", "Samples worse"], rows)


if __name__ == "__main__":
    main()
