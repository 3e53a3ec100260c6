"""The stack's test MAE on real checklists, beside the best trial and two baselines.

    python -m benchmarks.stacking DIRECTORY [--sets bbs85 ...] [--seeds 101 ...] [--trials 500]

DIRECTORY holds make_competition.py and a SET.csv.gz for each set. Every set runs with every seed,
and the first set and seed run once more with species hidden by count. The seconds are those of
`hpo stack` and `hpo export --stack`, as two commands.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from itertools import product, tee
from pathlib import Path

import numpy as np

import hpo
from benchmarks.measurement import (
    HPO_COMMAND,
    make_temporary_directory,
    print_table,
    run_command,
    write_study_file,
)
from hpo.data.submissions.solutions import read_predictions_and_solution
from hpo.scoring.base import PredictionType, Scorer
from hpo.scoring.bootstrap import PairedBootstrap
from tests.factories import WINNING_RECIPE

SETS = ("bbs85", "bbs303", "neon378")
SEEDS = (101, 102, 103)
TRIALS = 500
HEADER = [
    *("Set", "Seed", "Hidden", "Popularity", "Winning recipe", "Best trial", "Stack"),
    *("Against the recipe", "Against the best trial", "95% paired interval", "Stack and export"),
]


def run_benchmark(
    data: Path, sets: Sequence[str] = SETS, seeds: Sequence[int] = SEEDS, trials: int = TRIALS
) -> Iterator[dict]:
    """Yield one record a competition, as each finishes."""
    for name, seed, rule in [*product(sets, seeds, ["uniform"]), (sets[0], seeds[0], "count")]:
        with make_temporary_directory() as directory:
            make = [data / "make_competition.py", data / f"{name}.csv.gz", directory]
            run_command([sys.executable, *make, f"--seed={seed}", f"--rule={rule}"], directory)
            yield {"set": name, "seed": seed, "rule": rule} | run_competition(
                directory, rule, trials
            )


def run_competition(directory: Path, rule: str, trials: int) -> dict:
    """Search, stack and export in a competition's directory. Only then is the solution read."""
    file = write_study_file(directory, directory, validation={"hide_rule": rule})
    run_command([*HPO_COMMAND, "run", file, "--trials", trials], directory)
    commands = (["stack", file], ["export", file, "--stack", "-o", "stack.csv"])
    seconds = sum(
        run_command([*HPO_COMMAND, *arguments], directory).seconds for arguments in commands
    )

    study = hpo.load_study(file, storage=directory / "storage/studies.db")
    task, test = study.data.task, study.load_test_set()
    stacked, solution = (
        cells.reshape(test.values.shape)
        for cells in read_predictions_and_solution(
            directory / "stack.csv", directory / "solution.csv"
        )
    )
    predictions = {
        "popularity": task.decode_predictions(
            task.rank_items(task.frequency.astype(float), test.values)
        ),
        "recipe": study.data.catalog.fit(WINNING_RECIPE).predict(test),
        "best": study.fit_model().predict(test),
        "stack": stacked,
    }
    errors = {model: (cells != solution).mean(axis=1) for model, cells in predictions.items()}
    scorer = Scorer("mae", False, PredictionType.VALUE, np.subtract)
    bootstrap = PairedBootstrap(scorer, [errors["stack"], errors["best"]], np.arange(len(test)))
    difference = bootstrap.compute_difference(0, 1)
    maes = {model: float(error.mean()) for model, error in errors.items()}
    return maes | {"low": difference.low, "high": difference.high, "seconds": seconds}


def format_record(record: dict) -> list[str]:
    best, stack = record["best"], record["stack"]
    return [
        *(str(record[key]) for key in ("set", "seed", "rule")),
        *(f"{record[model]:.5f}" for model in ("popularity", "recipe", "best", "stack")),
        f"{stack / record['recipe'] - 1:+.1%}",
        f"{stack / best - 1:+.1%}",
        f"{record['low'] / best:+.1%} to {record['high'] / best:+.1%}",
        f"{record['seconds']:.0f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=lambda name: Path(name).resolve(), metavar="DIRECTORY")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--trials", type=int, default=TRIALS)
    records, summary_records = tee(run_benchmark(**vars(parser.parse_args())))
    print_table(HEADER, map(format_record, records))
    change = np.mean(
        [one["stack"] / one["best"] - 1 for one in summary_records if one["rule"] == "uniform"]
    )
    print(f"Mean change from the best trial, with uniform hiding: {change:+.1%}")


if __name__ == "__main__":
    main()
