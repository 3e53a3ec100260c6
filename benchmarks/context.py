"""What place, season and observer gain on bbs85 and on a simulated year, and what they cost.

    python -m benchmarks.context DATA [--only gain sites shuffled year] [--seeds 101 ...]

DATA holds make_competition.py, bbs85.csv.gz, bbs_context.csv.gz and bbs_groups.csv.gz. Each figure
is the test MAE of a default study's best trial, unless it names the stack.
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import hpo
from benchmarks.competitions import TEST_FRACTION, make_competition, read_checklists, read_context
from benchmarks.measurement import (
    HPO_COMMAND,
    make_temporary_directory,
    print_table,
    run_command,
    write_study_file,
)
from hpo.study.predictors import build_predictor
from tests.factories import WINNING_RECIPE

TableRows = Iterator[list[str]]
HEADER = ["Seed", "Check", "Without context", "With", "Change", "Target"]


def _format_change(
    check: str, before: float, after: float, max_change: float | None = None
) -> list[str]:
    change = after / before - 1
    target = (
        ""
        if max_change is None
        else f"at most {max_change:+.0%}" + ", **missed**" * (change > max_change)
    )
    return [check, f"{before:.5f}", f"{after:.5f}", f"{change:+.1%}", target]


def _format_cost(check: str, before: float, after: float) -> list[str]:
    target = "at most 3x" + ", **missed**" * (after > 3 * before)
    return [check, f"{before:.1f} s", f"{after:.1f} s", f"{after / before:.2f}x", target]


def measure_gain(data: Path, seed: int, directory: Path) -> TableRows:
    """Through the commands, each with an empty cache. Only then is the solution read."""
    make = [data / "make_competition.py", data / "bbs85.csv.gz", directory, f"--seed={seed}"]
    run_command([sys.executable, *make, "--context", data / "bbs_context.csv.gz"], directory)
    files, costs, studies = {"train": "training_set.csv", "test": "test_set.csv"}, [], []
    for name, data_keys in (("plain", files), ("context", files | {"context": "context.csv"})):
        file = write_study_file(directory, directory, name=name, data=data_keys)
        run_command(
            [*HPO_COMMAND, "run", file, "--name", f"{name}-compiling", "--trials", 1], directory
        )
        costs.append(
            run_command([*HPO_COMMAND, "run", file, "--cache", name, "-o", "out.csv"], directory)
        )
        studies.append(hpo.load_study(name, storage=directory / "storage/studies.db"))
    run_command([*HPO_COMMAND, "stack", "context"], directory)
    (plain, study), test = studies, studies[1].load_test_set()
    solution = pd.read_csv(directory / "solution.csv")["Expected"].to_numpy()

    def compute_mae(model, rows=test) -> float:
        return float((model.predict(rows).ravel() != solution).mean())

    plain_mae, stack = (
        compute_mae(plain.fit_model()),
        build_predictor(study, None, stack=True).model,
    )
    recipe, without_context = (
        compute_mae(plain.data.catalog.fit(WINNING_RECIPE)),
        replace(test, context=None),
    )
    yield _format_change("bbs85: the best trial", plain_mae, compute_mae(study.fit_model()), -0.2)
    yield _format_change(
        "bbs85: the stack, against the winning recipe", recipe, compute_mae(stack), -0.28
    )
    yield _format_change(
        "bbs85: the best trial, on queries that lack context",
        plain_mae,
        compute_mae(study.fit_model(), without_context),
    )
    yield _format_change(
        "bbs85: the stack, on queries that lack context",
        plain_mae,
        compute_mae(stack, without_context),
    )
    yield _format_cost("A default study's time", *(cost.seconds for cost in costs))
    yield _format_cost("Its CPU time", *(cost.cpu_seconds for cost in costs))
    yield [
        "Its largest process",
        *(f"{cost.megabytes:.0f} MB" for cost in costs),
        "",
        "under 1.5 GB",
    ]


def measure_new_sites(data: Path, seed: int, directory: Path) -> TableRows:
    """No route is in both sets, and the routes are the study's groups."""
    counts, rng = read_checklists(data, "bbs85"), np.random.default_rng(seed)
    routes = pd.read_csv(data / "bbs_groups.csv.gz", index_col=0).iloc[:, 0].loc[counts.index]
    codes = pd.factorize(routes)[0]
    test_mask = (rng.random(codes.max() + 1) < TEST_FRACTION)[codes]
    competition, groups = make_competition(counts, test_mask, 5, rng), codes[~test_mask]
    plain = competition.run_study(directory, "plain", groups=groups)
    study = competition.run_study(directory, "context", groups=groups, context=read_context(data))
    yield _format_change(
        "bbs85: new sites", competition.compute_mae(plain), competition.compute_mae(study), -0.1
    )


def measure_shuffled_context(data: Path, seed: int, directory: Path) -> TableRows:
    counts, rng, context = (
        read_checklists(data, "bbs85"),
        np.random.default_rng(seed),
        read_context(data),
    )
    competition = make_competition(counts, rng.random(len(counts)) < TEST_FRACTION, 5, rng)
    shuffled_context = context.set_axis(rng.permutation(context.index))
    plain, study = (
        competition.run_study(directory, "plain"),
        competition.run_study(directory, "context", context=shuffled_context),
    )
    yield _format_change(
        "bbs85: shuffled context",
        competition.compute_mae(plain),
        competition.compute_mae(study),
        0.01,
    )


def measure_simulated_year(_: Path, seed: int, directory: Path) -> TableRows:
    rng = np.random.default_rng(seed)
    counts, context = simulate_year(rng)
    competition = make_competition(counts, rng.random(len(counts)) < TEST_FRACTION, 5, rng)
    plain, location_mae, date_mae = (
        competition.compute_mae(
            competition.run_study(
                directory, f"study{len(columns)}", context=context[columns] if columns else None
            )
        )
        for columns in ([], ["latitude", "longitude"], ["latitude", "longitude", "date"])
    )
    yield _format_change("A simulated year: place and date", plain, date_mae)
    yield _format_change(
        "A simulated year: the date, against the place alone", location_mae, date_mae
    )


def simulate_year(
    rng: np.random.Generator, checklist_count: int = 9000, species: int = 85, sites: int = 60
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A county's checklists. A third of the species are resident, and the others come and go.

    Each migrant peaks on a day of its own, and stays for a few weeks or for months.
    """
    site, day = rng.integers(sites, size=checklist_count), rng.integers(365, size=checklist_count)
    suitability = rng.dirichlet(np.full(6, 0.3), sites) @ rng.normal(0, 1.5, (6, species))
    suitability += rng.normal(-0.5, 0.8, species) + rng.normal(0, 0.5, (sites, species))
    peak, durations = (
        rng.uniform(0, 365, species),
        np.exp(rng.uniform(np.log(10), np.log(70), species)),
    )
    offsets = np.abs((day[:, None] - peak + 182.5) % 365 - 182.5) / durations
    season = np.where(np.arange(species) % 3 > 0, 1.5 - offsets**2 / 2, 0)
    birds = rng.poisson(np.exp(suitability[site] + season + rng.normal(-0.7, 0.7, season.shape)))
    long = np.count_nonzero(birds, axis=1) >= 8
    locations = rng.uniform([42.0, -77.0], [42.5, -76.3], (sites, 2))[site]
    context = pd.DataFrame(locations, columns=["latitude", "longitude"])
    context["date"] = np.datetime64("2023-01-01") + day
    return pd.DataFrame(birds).add_prefix("species ")[long], context[long]


CHECKS = {
    "gain": measure_gain,
    "sites": measure_new_sites,
    "shuffled": measure_shuffled_context,
    "year": measure_simulated_year,
}


def run_benchmark(data: Path, only: list[str], seeds: list[int]) -> TableRows:
    for name in only:
        for seed in seeds:
            with make_temporary_directory() as directory:
                yield from ([str(seed), *row] for row in CHECKS[name](data, seed, directory))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=lambda name: Path(name).resolve(), metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[101])
    print_table(HEADER, run_benchmark(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()
