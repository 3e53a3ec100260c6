"""The default study from CSV to submission, with an empty cache, beside another release.

Both releases alternate on each seed. The other's best model is scored again on our validation
queries, so that the two columns of MAE compare.
"""

import argparse
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hpo
from benchmarks.measurement import (
    HPO_COMMAND,
    Cost,
    format_time_ratios,
    make_temporary_directory,
    print_table,
    run_command,
    write_study_file,
)
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.storage.cache import CacheDirectory

# Species, training checklists and test checklists.
SIMULATED = {
    "usual": (85, 14_832, 6009),
    "long": (85, 150_000, 60_000),
    "wide": (850, 14_832, 6009),
}
HEADER = ["Data", "Work", "Time", "Other", "Ratio", "CPU ratio", "Process", "Cache", "MAE", "Other"]
_RUN, _EXPORT = ([name, "study.toml", "-o", "submission.csv"] for name in ("run", "export"))


def run_benchmark(name: str, data: Path, other: list[str], seeds: range) -> Iterator[list[str]]:
    """Times are medians over the seeds, sizes are the largest, and MAE is the mean."""
    runs, exports, caches, scores = [], [], [], []
    for seed in seeds:
        with make_temporary_directory() as ours, make_temporary_directory() as theirs:
            sides = [(HPO_COMMAND, ours), (other, theirs)]
            for _, directory in sides:
                write_study_file(directory, data, search={"seed": seed})
            runs.append([run_command([*program, *_RUN], directory) for program, directory in sides])
            exports.append(
                [run_command([*program, *_EXPORT], directory) for program, directory in sides]
            )
            cache = CacheDirectory(ours / "storage/cache")
            caches.append(sum(file.size for file in cache.list_files()) / 1e6)
            study = hpo.load_study("bench", storage=ours / "storage/studies.db")
            best = [*other, "best", "study.toml", "--json"]
            output = subprocess.run(best, cwd=theirs, capture_output=True, check=True).stdout
            other_params = study.data.catalog.spec.make_params(json.loads(output)["params"])
            (result,) = study.data.make_objective(cache).evaluate([other_params])
            scores.append([study.trial().value, result.score])
    means = [f"{mean:.5f}" for mean in np.mean(scores, axis=0)]
    yield [name, "run", *_format_costs(runs), f"{max(caches):.0f} MB", *means]
    yield [name, "export", *_format_costs(exports), "", "", ""]


def _format_costs(pairs: list[list[Cost]]) -> list[str]:
    return [*format_time_ratios(pairs), f"{max(pair[0].megabytes for pair in pairs):.0f} MB"]


def _measure_all(names: list[str], other: list[str], seeds: range) -> Iterator[list[str]]:
    with make_temporary_directory() as tiny:  # so that neither side compiles while it is timed
        write_competition(simulate_competition(0, 30, 200, 50), tiny)
        for program in (HPO_COMMAND, other):
            with make_temporary_directory() as directory:
                write_study_file(directory, tiny, search={"trials": 20})
                run_command([*program, *_RUN], directory)
    for name in names:
        with make_temporary_directory() as directory:
            if name in SIMULATED:
                write_competition(simulate_competition(2, *SIMULATED[name]), directory)
            data = directory if name in SIMULATED else Path(name).resolve()
            yield from run_benchmark(Path(name).name, data, other, seeds)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.default_study", description=__doc__)
    parser.add_argument("other", help="the hpo command of the other release")
    parser.add_argument(
        "data", nargs="+", help=f"a competition's directory, or simulated: {', '.join(SIMULATED)}"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=2000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print_table(HEADER, _measure_all(options.data, [options.other], seeds))


if __name__ == "__main__":
    main()
