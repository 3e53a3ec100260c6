"""Every command and Python call, on tiny, usual and tenfold simulated inputs of each kind."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measurement import (
    HPO_COMMAND,
    Cost,
    make_temporary_directory,
    print_table,
    run_command,
)
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.data.simulated.examples import simulate_houses, simulate_purchases

SIZES = {"Tiny": 0.015, "Usual": 1.0, "Tenfold": 10.0}
STUDY, MODEL = "study.toml", "model.hpo"
_SEED = 7
_CALLS = """
import json, pathlib, time
import hpo, pandas, scipy.sparse
if pathlib.Path("new.npz").exists():
    new = scipy.sparse.load_npz("new.npz")
else:
    new = pandas.read_parquet("new.parquet")
study, times = hpo.load_study("study.toml"), {}
def time_call(name, call):
    start_time = time.perf_counter()
    result = call()
    times[name] = time.perf_counter() - start_time
    return result
time_call("best_model()", study.best_model)
time_call("best_model(stack=True)", lambda: study.best_model(stack=True))
time_call("validate(params)", lambda: study.validate(study.summary().params))
time_call("save(path)", lambda: study.save("saved.hpo"))
model = time_call("load_model(path)", lambda: hpo.load_model("saved.hpo"))
time_call("predict(X)", lambda: model.predict(new))
time_call("predict(one row)", lambda: model.predict(new[:1]))
pathlib.Path("calls.json").write_text(json.dumps(times))
"""

Commands = dict[str, list[object]]  # by the row's name, whose first word is the command


class Case(NamedTuple):
    """Files that were written to a directory. `new.parquet` or `new.npz` has queries for Python."""

    files: list[object]  # the arguments of `describe` and `init`
    commands: Commands  # those that are particular to the kind


def write_checklists(directory: Path, scale: float) -> Case:
    competition = simulate_competition(_SEED, 85, round(14_832 * scale), round(6009 * scale))
    write_competition(competition, directory)
    pd.DataFrame(competition.test.values, columns=competition.test.columns).to_parquet(
        directory / "new.parquet"
    )
    seen = f"{competition.train.columns[0]}=4, {competition.train.columns[1]}"
    return Case(
        ["training_set.csv", "test_set.csv"],
        {
            "export": [STUDY, "-o", "submission.csv"],
            "score": ["submission.csv", "solution.csv"],
            "export --probabilities": [STUDY, "--probabilities", "-o", "out.csv"],
            "recommend": [STUDY, "test_set.csv", "-o", "out.csv"],
            "recommend --seen": [STUDY, "--seen", seen, "--explain"],
            "predict": [MODEL, "test_set.csv", "-o", "out.csv"],
        },
    )


def write_context(directory: Path, scale: float) -> Case:
    """The training checklists of a site share a place and an observer."""
    case, rng = write_checklists(directory, scale), np.random.default_rng(_SEED)
    competition = simulate_competition(_SEED, 85, round(14_832 * scale), round(6009 * scale))
    sites = np.append(
        competition.train.groups, rng.choice(competition.train.groups, len(competition.test))
    )
    locations = rng.uniform([30, -120], [50, -70], (sites.max() + 1, 2))[sites].round(4)
    table = pd.DataFrame(locations, columns=["latitude", "longitude"]).assign(
        date=np.datetime64("2023-01-01") + rng.integers(365, size=len(sites)),
        observer=[f"obs{site // 3}" for site in sites],
        checklist=np.append(competition.train.ids, competition.test.ids),
    )
    table.to_csv(directory / "context.csv", index=False)
    case.commands["recommend --seen"] += ["--at", "40,-100", "--on", "2023-05-01"]
    return case


def write_regression(directory: Path, scale: float) -> Case:
    return _write_table(directory, scale, lambda price: price, ["--interval", 0.9])


def write_classification(directory: Path, scale: float) -> Case:
    def make_labels(price: pd.Series) -> pd.Series:
        return pd.qcut(price, 3, ["cheap", "middling", "dear"])

    return _write_table(directory, scale, make_labels, ["--probabilities"])


def _write_table(
    directory: Path, scale: float, target: Callable, predict_options: list[object]
) -> Case:
    rows = round(15_000 * scale)
    houses = simulate_houses(np.random.default_rng(_SEED), rows + rows // 3)
    houses["price"] = target(houses["price"])
    houses[:rows].to_csv(directory / "train.csv", index=False)
    houses[rows:][["Id", "price"]].to_csv(directory / "solution.csv", index=False)
    new = houses[rows:].drop(columns="price")
    new.to_csv(directory / "test.csv", index=False)
    new.to_parquet(directory / "new.parquet")
    return Case(
        ["train.csv", "test.csv", "--target", "price"],
        {
            "export": [STUDY, "-o", "submission.csv"],
            "score": ["submission.csv", "solution.csv"],
            "predict": [MODEL, "test.csv", "-o", "out.csv"],
            "predict --interval or --probabilities": [
                MODEL,
                "test.csv",
                *predict_options,
                "-o",
                "out.csv",
            ],
        },
    )


def write_baskets(directory: Path, scale: float) -> Case:
    from scipy.sparse import csr_array, save_npz

    rng, users = np.random.default_rng(_SEED), round(20_000 * scale)
    pairs = simulate_purchases(rng, users, max(users // 2, 1500), 20 * users)
    is_held_out = (rng.random(len(pairs)) < 0.2) & pairs.user.duplicated()
    pairs[~is_held_out].to_csv(directory / "train.csv", index=False)
    pairs[is_held_out].to_csv(directory / "solution.csv", index=False)
    train = pairs[~is_held_out]
    items, columns = np.unique(train.item.astype(str), return_inverse=True)
    cells = np.ones(len(train), np.float32), (train.user, columns)
    save_npz(directory / "new.npz", csr_array(cells, (users, len(items)))[: users // 3])
    return Case(
        ["train.csv"],
        {
            "recommend": [STUDY, "train.csv", "-o", "lists.csv"],
            "score": ["lists.csv", "solution.csv"],
            "recommend --seen": [STUDY, "--seen", f"{items[0]}, {items[1]}", "--explain"],
            "predict": [MODEL, "train.csv", "--top", 20, "-o", "out.csv"],
        },
    )


KINDS = {
    kind.__name__.removeprefix("write_"): kind
    for kind in (
        write_checklists,
        write_context,
        write_regression,
        write_classification,
        write_baskets,
    )
}


def run_benchmark(kinds: list[str], sizes: list[str]) -> Iterator[list[str]]:
    for kind in kinds:
        _time_commands(KINDS[kind], SIZES["Tiny"])  # so that nothing compiles while it is timed
        columns = [_time_commands(KINDS[kind], SIZES[size]) for size in sizes]
        for work in columns[0]:
            yield [kind, f"`{work}`", *(_format_cost(column[work]) for column in columns)]


def _format_cost(cost: Cost) -> str:
    return f"{cost.seconds:.2f} s" + (f", {cost.megabytes:,.0f} MB" if cost.megabytes else "")


def _time_commands(write: Callable[[Path, float], Case], scale: float) -> dict[str, Cost]:
    with make_temporary_directory() as directory:
        case = write(directory, scale)
        commands: Commands = {
            "describe": case.files,
            "init": case.files,
            **{name: [STUDY] for name in ("run", "status", "best", "trials")},
            **{name: [] for name in ("studies", "cache")},
            "save": [STUDY, "-o", MODEL],
            **case.commands,
            "export --out-of-fold": [STUDY, "--out-of-fold", "-o", "out.csv"],
            "compare": [STUDY, STUDY],
            "report": [STUDY, "-o", "report.html"],
            "stack": [STUDY],
            "save --stack": [STUDY, "--stack", "-o", MODEL],
            "predict with the stack": case.commands["predict"],
        }
        costs = {
            work: run_command([*HPO_COMMAND, work.split()[0], *arguments], directory)
            for work, arguments in commands.items()
        }
        run_command([sys.executable, "-c", _CALLS], directory)
        calls = json.loads((directory / "calls.json").read_text())
        costs |= {call: Cost(seconds, 0, 0) for call, seconds in calls.items()}
        costs["delete"] = run_command([*HPO_COMMAND, "delete", STUDY, "--yes"], directory)
    return costs


def measure_compilation() -> Iterator[list[str]]:
    """The time spent compiling: a tiny study without Numba's cache, less the same study with it."""
    with make_temporary_directory() as directory:
        write_competition(simulate_competition(0, 30, 200, 50), directory)
        run_command([*HPO_COMMAND, "init", "training_set.csv", "test_set.csv"], directory)
        cold, warm = (
            run_command(
                [*HPO_COMMAND, "run", STUDY, "--name", name], directory, NUMBA_CACHE_DIR="compiled"
            )
            for name in ("cold", "warm")
        )
    yield ["Compiling, on the first run", f"{cold.seconds - warm.seconds:.1f} s", "under 15 s"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    print_table(["Data", "Work", *options.sizes], run_benchmark(options.kinds, options.sizes))


if __name__ == "__main__":
    main()
