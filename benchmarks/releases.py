"""The slowest whole commands, beside the `hpo` command of another release.

The two releases alternate on each command, each in its own directory. Without --repeats, a time is
that of one run.
"""

import argparse
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import commands
from benchmarks.commands import MODEL, SIZES, STUDY
from benchmarks.measurement import (
    HPO_COMMAND,
    Cost,
    format_time_ratios,
    make_temporary_directory,
    print_table,
    run_command,
)

HEADER = ["Input", "Work", "Time", "Other", "Ratio", "CPU ratio", "Process", "Other"]
SETUP_TRIALS = 60  # of a tenfold study that is only the input of the timed commands
_CHECKLIST_FILES = ("training_set.csv", "test_set.csv")

type Rows = Iterator[list[str]]


class ReleasePair:
    """Runs each command with this release and with the `other`, on copies of the same files."""

    def __init__(self, other: str, root: Path, repeats: int) -> None:
        self.inputs = root / "inputs"
        self.inputs.mkdir()
        self._sides = [(HPO_COMMAND, root / "ours"), ([other], root / "other")]
        self._repeats = repeats

    def init_study(self, *arguments: object) -> None:
        for _, directory in self._sides:
            shutil.copytree(self.inputs, directory)
        self.run("init", *arguments)

    def run(self, *arguments: object, **env: str) -> list[Cost]:
        return [
            run_command([*program, *arguments], directory, **env)
            for program, directory in self._sides
        ]

    def compare_command(
        self, work: str, *arguments: object, reset: str = "", **env: str
    ) -> list[str]:
        """Return a row of medians. The subdirectory `reset` is removed before each run."""
        runs = []
        for _ in range(self._repeats):
            for _, directory in self._sides if reset else []:
                shutil.rmtree(directory / reset, ignore_errors=True)
            runs.append(self.run(*arguments, **env))
        megabytes = np.median([[cost.megabytes for cost in pair] for pair in runs], axis=0)
        return [work, *format_time_ratios(runs), *(f"{size:,.0f} MB" for size in megabytes)]

    def compare_study(self, work: str = "The default study", **env: str) -> list[str]:
        return self.compare_command(work, "run", STUDY, "-o", "out.csv", reset="storage", **env)

    def compare_cache_sizes(self) -> list[str]:
        sizes = [
            sum(path.stat().st_size for path in (directory / "storage/cache").iterdir())
            for _, directory in self._sides
        ]
        return ["Its distance cache", "", "", "", "", *(f"{size / 1e6:,.0f} MB" for size in sizes)]


def measure_competition(pair: ReleasePair, competition: Path) -> Rows:
    shutil.copytree(competition, pair.inputs, dirs_exist_ok=True)
    pair.init_study(*_CHECKLIST_FILES)
    yield pair.compare_study("The first run", NUMBA_CACHE_DIR="storage/compiled")
    yield pair.compare_study()
    yield pair.compare_command("`report`", "report", STUDY, "-o", "report.html")
    yield pair.compare_command("`stack`", "stack", STUDY)


def measure_checklists(pair: ReleasePair, scale: float) -> Rows:
    pair.init_study(*commands.write_checklists(pair.inputs, scale).files)
    pair.run("run", STUDY, "--trials", SETUP_TRIALS)
    yield pair.compare_command("`report`", "report", STUDY, "-o", "report.html")
    yield pair.compare_command("`stack`", "stack", STUDY)
    pair.run("save", STUDY, "--stack", "-o", MODEL)
    yield pair.compare_command(
        "`predict` with it", "predict", MODEL, "test_set.csv", "-o", "out.csv"
    )


def measure_context(pair: ReleasePair, scale: float) -> Rows:
    files = commands.write_context(pair.inputs, scale).files
    # A model file has the context of its study's test checklists, so these get other ids.
    test = pd.read_csv(pair.inputs / "test_set.csv", index_col=0)
    test.add_prefix("new_").to_csv(pair.inputs / "renamed.csv")
    pair.init_study(*files)
    pair.run("run", STUDY, "--trials", SETUP_TRIALS)
    pair.run("save", STUDY, "-o", MODEL)
    predict = ("predict", MODEL, "-o", "out.csv")
    yield pair.compare_command(
        "`predict` with context", *predict, "test_set.csv", "--context", "context.csv"
    )
    yield pair.compare_command("`predict` without it", *predict, "renamed.csv")


def measure_long_table(pair: ReleasePair, scale: float) -> Rows:
    pair.init_study(*commands.write_regression(pair.inputs, scale).files)
    yield pair.compare_study()
    yield pair.compare_cache_sizes()


def measure_wide_table(pair: ReleasePair, table: Path) -> Rows:
    shutil.copy(table / "train.csv.gz", pair.inputs)
    test = pd.read_csv(table / "test.csv.gz").drop(columns="target")
    test.to_csv(pair.inputs / "test.csv", index=False)
    pair.init_study("train.csv.gz", "test.csv", "--target", "target")
    yield pair.compare_study()


SIMULATED: dict[str, Callable[[ReleasePair, float], Rows]] = {
    "checklists": measure_checklists,
    "context": measure_context,
    "table": measure_long_table,
}


def _measure_all(options: argparse.Namespace) -> Rows:
    def measure_pair(name: str, measure_input: Callable[..., Rows], argument: object) -> Rows:
        with make_temporary_directory() as root:
            pair = ReleasePair(options.other, root, options.repeats)
            yield from ([name, *row] for row in measure_input(pair, argument))

    if options.competition:
        yield from measure_pair(options.competition.name, measure_competition, options.competition)
    if options.table:
        yield from measure_pair(options.table.name, measure_wide_table, options.table)
    for name in options.simulated:
        yield from measure_pair(f"Simulated {name}", SIMULATED[name], SIZES[options.size])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.releases", description=__doc__)
    parser.add_argument("other", help="the hpo command of the other release")
    parser.add_argument("--competition", type=Path, help="a directory of checklists")
    parser.add_argument("--table", type=Path, help="a directory of a TALENT table")
    parser.add_argument("--simulated", nargs="+", choices=SIMULATED, default=[])
    parser.add_argument(
        "--size", choices=SIZES, default="Tenfold", help="run Tiny first, so that nothing compiles"
    )
    parser.add_argument("--repeats", type=int, default=1)
    print_table(HEADER, _measure_all(parser.parse_args()))


if __name__ == "__main__":
    main()
