"""What each private part of Numba saves, which is the reason to keep it.

    python -m benchmarks.private_parts [DATA]

It times `hpo run` with one worker, with each part in turn replaced by Numba's public behavior.
DATA is a directory with training_set.csv and test_set.csv; without it the data is simulated.
"""

import argparse
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurement import (
    format_duration,
    make_temporary_directory,
    print_table,
    run_command,
    write_study_file,
)
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.data.simulated.examples import write_purchases

_COMMAND = "import numba; from hpo.neighbors import jit; {}; from hpo.cli.main import main; main()"
REPLACEMENTS = {
    "Nothing": "pass",
    "Loading without the compiler": (
        "jit._TolerantCache.load_overload = jit.FunctionCache.load_overload"
    ),
    "Internal functions without reference counts": (
        "jit.jit_internal = numba.njit(**jit._OPTIONS, no_cpython_wrapper=True)"
    ),
}
REPEATS = 3
_WITHOUT_DEFERRAL = "import hpo.neighbors.linking as m; m._DeferringLibrary = m.JITCodeLibrary"


def run_benchmark(data: Path) -> Iterator[list[str]]:
    """The least CPU time of a few runs, after one that compiles."""
    base = None
    for part, change in REPLACEMENTS.items():
        with make_temporary_directory() as directory:
            hpo = [sys.executable, "-c", _COMMAND.format(change)]
            run = [*hpo, "run", write_study_file(directory, data), "--workers", 1]
            export = [*hpo, "export", "bench", "-o", "submission.csv"]
            _measure_cpu_seconds([*run, "--trials", 30], directory)
            runs = [[*run, "--name", f"n{i}", "--cache", f"c{i}"] for i in range(REPEATS)]
            write_purchases(directory, 0)
            run_command([*hpo, "init", "train.csv", "-o", "baskets.toml"], directory)
            sparse = [*hpo, "run", "baskets.toml", "--workers", 1, "--trials", 100]
            baskets = [[*sparse, "--name", f"b{i}"] for i in range(REPEATS)]
            times = [
                min(_measure_cpu_seconds(arguments, directory) for arguments in commands)
                for commands in (runs, [export] * REPEATS, baskets)
            ]
        base = base or times
        yield [part] + [
            f"{format_duration(time)} ({time / ours:.2f}x)"
            for time, ours in zip(times, base, strict=True)
        ]


def measure_compilation() -> Iterator[list[str]]:
    """The CPU time of compiling the code for dense counts in one process."""
    warmup = "from hpo.neighbors import warmup; [run_step() for run_step in warmup._STEPS]"
    for part, change in (("Nothing", "pass"), ("Deferred optimization", _WITHOUT_DEFERRAL)):
        with make_temporary_directory() as directory:
            command = [sys.executable, "-c", f"{change}; {warmup}"]
            cost = run_command(command, directory, NUMBA_CACHE_DIR="compiled")
        yield [part, format_duration(cost.cpu_seconds)]


def _measure_cpu_seconds(arguments: list[object], directory: Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run_command(arguments, directory, NUMBA_CACHE_DIR=str(directory / "compiled"))
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?")
    data = parser.parse_args().data
    with make_temporary_directory() as directory:
        if not data:
            write_competition(simulate_competition(), directory)
        header = ["Left out", "A default study, CPU", "An export, CPU", "A study of baskets, CPU"]
        print_table(header, run_benchmark((data or directory).resolve()))
    print_table(["Left out", "Compiling, CPU"], measure_compilation())


if __name__ == "__main__":
    main()
