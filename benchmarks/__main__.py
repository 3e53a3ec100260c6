"""Measure knn-hpo beside its peers, check that both give the same results, and print Markdown."""

import argparse
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from benchmarks import commands, neighbors, reading, storage, studies, tables
from benchmarks.measurement import COMPARISON_HEADER, CORES, make_temporary_directory, print_table
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.neighbors.warmup import compile_kernels

PARTS = ("studies", "scaling", "neighbors", "tables", "reading", "storage", "compiling")


def _measure_storage() -> Iterator[list[str]]:
    for row in storage.run_benchmark(None):
        value = f"{row['value']:,.0f}" if row["value"] >= 100 else f"{row['value']:.3g}"
        yield [f"{row['database']}: {row['measure']}", f"{value} {row['unit']}", row["target"]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="a competition; else one is simulated")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    compile_kernels()
    with make_temporary_directory() as directory:
        if not options.data:
            write_competition(simulate_competition(), directory)
        data = (options.data or directory).resolve()
        print(f"{options.data or 'Simulated data'}, on {CORES} cores\n")
        # These are generators, so only those that are selected run.
        peers = {
            "studies": studies.run_benchmark(data),
            "scaling": studies.compare_worker_counts(data),
            "neighbors": neighbors.run_benchmark(data),
            "tables": tables.run_benchmark(),
            "reading": reading.measure_csv(data),
        }
        standalone = {
            "reading": reading.measure_large(),
            "storage": _measure_storage(),
            "compiling": commands.measure_compilation(),
        }
        for header, parts in (
            (COMPARISON_HEADER, peers),
            (["Work", "Measured", "Target"], standalone),
        ):
            if selected := [rows for name, rows in parts.items() if name in options.only]:
                print_table(header, chain(*selected))


if __name__ == "__main__":
    main()
