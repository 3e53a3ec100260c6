"""The racing sampler beside Optuna's TPE and CMA-ES, at equal trials and at equal CPU time.

Each search is a whole study with one worker in this process. All share one distance cache, which
is built first, so a search's time is that of its sampler, its trials and its writes. At equal
time, a sampler keeps the trials that it finished in the median time that the racing sampler took.
Regret is the relative difference from the best validation score of any search on that data, and the
noise is that score's bootstrap standard error.

Finished searches are appended to --results, so an interrupted benchmark resumes.
"""

import argparse
import json
import time
import tomllib
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

import hpo
from benchmarks.measurement import make_temporary_directory, print_table, write_study_file
from hpo.models.objective import Objective
from hpo.storage.cache import CacheDirectory
from hpo.workers.worker import Worker, load_objective

SAMPLERS = ("racing", "tpe", "cmaes")
HEADER = [
    *("Data", "Sampler", "Seeds", "CPU time", "Regret at equal trials", "Seeds won"),
    *("Trials in equal time", "Regret at equal time", "Seeds won", "Noise"),
]
_RESAMPLES = 200

type Record = dict[str, Any]  # of one search


def run_benchmark(source: Path, seeds: range, trials: int, results: Path) -> Iterator[list[str]]:
    name = source.stem
    lines = results.read_text().splitlines() if results.exists() else []
    records = {
        (record["sampler"], record["seed"]): record
        for record in map(json.loads, lines)
        if record["data"] == name and len(record["losses"]) == trials and record["seed"] in seeds
    }
    missing = [(s, seed) for seed in seeds for s in SAMPLERS if (s, seed) not in records]
    for record in _run_searches(source, missing, trials) if missing else ():
        records[record["sampler"], record["seed"]] = record
        with results.open("a") as file:
            file.write(json.dumps(record | {"data": name}) + "\n")
    yield from _summarize_records(name, {s: [records[s, seed] for seed in seeds] for s in SAMPLERS})


def _run_searches(source: Path, searches: list[tuple[str, int]], trials: int) -> Iterator[Record]:
    """Every search resumes a copy of one new study, so what trials share is learned once."""
    with make_temporary_directory() as directory:
        template = _create_study(source, directory, trials)
        objective = load_objective(template.stored, CacheDirectory(directory / "cache"))
        template.stored.database.close()
        content = (directory / "template.db").read_bytes()
        warmups = [("random", 0), *((sampler, 0) for sampler in SAMPLERS)]
        for index, (sampler, seed) in enumerate([*warmups, *searches]):
            (storage := directory / f"{index}.db").write_bytes(content)
            study = hpo.load_study(template.name, storage=storage)
            search = study.definition.search.model_copy(update={"sampler": sampler, "seed": seed})
            study.stored = study.stored.update(
                study.definition.model_copy(update={"search": search}), None
            )
            record = _run_search(study, objective)
            study.stored.database.close()
            if index >= len(warmups):
                yield record | {"sampler": sampler, "seed": seed}


def _run_search(study: hpo.Study, objective: Objective) -> Record:
    """Return each trial's loss, and the CPU time from the worker's start to its end."""
    losses, seconds = [], []
    sign = -1 if study.definition.maximize else 1

    class TimedObjective:
        def __getattr__(self, name: str) -> Any:
            return getattr(objective, name)

        def evaluate(self, batch: Any) -> Any:
            (result,) = objective.evaluate(batch)
            losses.append(sign * result.score)
            seconds.append(time.process_time() - start_time)
            return [result]

    start_time = time.process_time()
    Worker(study.stored, TimedObjective(), "benchmark", lambda: False).run()
    total = study.status().total
    return {
        "losses": losses[:total],
        "seconds": seconds[:total],
        "noise": _estimate_noise(study, objective),
    }


def _summarize_records(name: str, records: dict[str, list[Record]]) -> Iterator[list[str]]:
    """A seed is won if the sampler's best loss is below that of the racing sampler."""
    best = min((r for group in records.values() for r in group), key=lambda r: min(r["losses"]))
    best_loss = min(best["losses"])
    time_limit = np.median([record["seconds"][-1] for record in records["racing"]])

    def count_timely_trials(record: Record) -> int:
        return max(1, int(np.searchsorted(record["seconds"], time_limit, side="right")))

    def compute_regrets(sampler: str, *, is_timed: bool) -> np.ndarray:
        losses = [
            list(accumulate(record["losses"], min))[
                count_timely_trials(record) - 1 if is_timed else -1
            ]
            for record in records[sampler]
        ]
        return (np.array(losses) - best_loss) / abs(best_loss)

    def format_regrets(sampler: str, *, is_timed: bool) -> list[str]:
        regrets, racing = (compute_regrets(s, is_timed=is_timed) for s in (sampler, "racing"))
        wins = f"{(regrets < racing).sum()} (lost {(regrets > racing).sum()})"
        return [
            f"{np.median(regrets):.2%} ({regrets.max():.2%})",
            "" if sampler == "racing" else wins,
        ]

    for sampler, group in records.items():
        yield [
            *(name, sampler, str(len(group))),
            f"{np.median([record['seconds'][-1] for record in group]):.2f} s",
            *format_regrets(sampler, is_timed=False),
            f"{np.median(list(map(count_timely_trials, group))):.0f}",
            *format_regrets(sampler, is_timed=True),
            f"{best['noise'] / abs(best_loss):.2%}",
        ]


def _create_study(source: Path, directory: Path, trials: int) -> hpo.Study:
    """The study of a competition's directory or of a study file, with no trial scored yet."""
    file = write_study_file(directory, source) if source.is_dir() else source
    settings = tomllib.loads(file.read_text())
    for key, value in settings["data"].items():
        if isinstance(value, str) and (file.parent / value).is_file():
            settings["data"][key] = str(file.parent / value)
    settings["search"] = {"trials": trials}
    (copy := directory / "template.toml").write_text(tomli_w.dumps(settings))
    return hpo.open_study_file(copy, storage=directory / "template.db", cache=directory / "cache")


def _estimate_noise(study: hpo.Study, objective: Objective) -> float:
    rng, aggregate_scores = np.random.default_rng(0), objective.task.scorer.aggregate_scores
    scores = objective.score_samples(study.params())
    return float(
        np.std([aggregate_scores(rng.choice(scores, len(scores))) for _ in range(_RESAMPLES)])
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.samplers", description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="+", help="a competition's directory or a study file"
    )
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--results", type=Path, help="a JSON Lines file that keeps the searches")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with make_temporary_directory() as directory:
        settings = seeds, options.trials, options.results or directory / "results.jsonl"
        rows = (row for path in options.data for row in run_benchmark(path.resolve(), *settings))
        print_table(HEADER, rows)


if __name__ == "__main__":
    main()
