"""What many workers cost: their memory on one machine, and their rate on one Postgres.

    python -m benchmarks.workers [DATA] [--only memory|rate] [--trial-ms 10] [--postgres URL]

DATA is a directory with training_set.csv and test_set.csv; without it the data is simulated.
Without a URL it starts a temporary Postgres.
"""

import argparse
import random
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

import hpo
from benchmarks.measurement import (
    CORES,
    HPO_COMMAND,
    make_temporary_directory,
    print_table,
    write_study_file,
)
from hpo.data.simulated.checklists import simulate_competition, write_competition
from hpo.study.runner import run_search
from hpo.workers import job
from hpo.workers.progress import Progress
from hpo.workers.worker import load_objective
from tests.support import PostgresCluster

WARMUP_SECONDS, WINDOW_SECONDS = 3, 8
MEMORY = ["Workers", "Their PSS", "Against one", "With the command's own", "Against one"]
RATE = ["Workers", "Trials a second", "Of linear", "Cores busy", "Waiting for the lock"]


def measure_memory(data: Path) -> Iterator[list[str]]:
    """The peak of the summed proportional set sizes in a default study, from an empty cache."""
    one = None
    for workers in (1, 4):
        with make_temporary_directory() as directory:
            arguments = ["run", write_study_file(directory, data), "--workers", workers]
            peaks = _measure_peak_memory([*HPO_COMMAND, *map(str, arguments)], directory)
        one = one or peaks
        yield [str(workers)] + [
            cell
            for peak, base in zip(peaks, one, strict=True)
            for cell in (f"{peak / 1e6:.0f} MB", f"{peak / base:.2f}x")
        ]


def _measure_peak_memory(arguments: list[str], directory: Path) -> tuple[int, int]:
    """Of the workers alone, and of them with the command that started them."""
    quiet = subprocess.DEVNULL
    process, workers, whole = (
        psutil.Popen(arguments, cwd=directory, stdout=quiet, stderr=quiet),
        0,
        0,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            if now := sum(child.memory_full_info().pss for child in process.children()):
                workers, whole = max(workers, now), max(whole, now + process.memory_full_info().pss)
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{arguments} failed.")
    return workers, whole


def measure_rate(url: str | None, trial_seconds: float) -> Iterator[list[str]]:
    """The default space and sampler, with a trial that sleeps and gives a random score."""
    with ExitStack() as stack:
        directory = stack.enter_context(make_temporary_directory())
        if url is None:
            cluster = PostgresCluster(fsync=True)
            stack.callback(cluster.remove_cluster)
            url = cluster.create_database()
        write_competition(simulate_competition(0, 30, 600, 20), directory)
        stack.enter_context(
            patch.object(job, "load_objective", _make_sleeping_loader(trial_seconds))
        )
        file, one = write_study_file(directory, directory), None
        for workers in (1, 16, 48):
            study = hpo.open_study_file(file, name=uuid.uuid4().hex, trials=10**7, storage=url)
            try:
                rate, cores, waiting = _measure_steady_rate(study, directory / "cache", workers)
            finally:
                study.delete()
            one = one or rate
            fractions = f"{rate / one / workers:.0%}", f"{cores:.1f} of {CORES}"
            yield [str(workers), f"{rate:,.0f}", *fractions, f"{waiting:.1f} workers"]


def _make_sleeping_loader(seconds: float) -> Any:
    def load_sleeping_objective(*arguments: Any) -> Any:
        objective, results = load_objective(*arguments), []
        evaluate = objective.evaluate

        def evaluate_slowly(models: Any) -> Any:
            results[:] = results or evaluate(models)  # the first is real, and shapes the others
            time.sleep(seconds)
            return [results[0]._replace(score=random.random()) for _ in models]

        objective.evaluate = evaluate_slowly
        return objective

    return load_sleeping_objective


def _measure_steady_rate(study: hpo.Study, cache: Path, workers: int) -> tuple[float, float, float]:
    """Trials a second, busy cores, and workers that wait for a lock, once all are at work."""
    blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    samples: list[tuple[float, int, float, int]] = []

    def record_sample(progress: Progress) -> None:
        now = time.monotonic()
        if samples or sum(worker.trials > 0 for worker in study.status().workers) == workers:
            waiting = study.stored.read(lambda sql: sql.fetch_value(blocked))
            samples.append((now, progress.done, psutil.cpu_times().idle, waiting))
            if now > samples[0][0] + WARMUP_SECONDS + WINDOW_SECONDS:
                raise TimeoutError

    with suppress(TimeoutError):
        run_search(study.stored, cache, workers=workers, on_progress=record_sample, supervise=True)
    steady = [sample for sample in samples if sample[0] > samples[0][0] + WARMUP_SECONDS]
    seconds, trials, idle, _ = (b - a for a, b in zip(steady[0], steady[-1], strict=True))
    waiting = sum(sample[3] for sample in steady) / len(steady)
    return trials / seconds, psutil.cpu_count() - idle / seconds, waiting


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", choices=("memory", "rate"))
    parser.add_argument("--trial-ms", type=float, default=10)
    parser.add_argument("--postgres", metavar="URL", help="an existing database to measure")
    options = parser.parse_args()
    if options.only != "rate":
        with make_temporary_directory() as directory:
            if not options.data:
                write_competition(simulate_competition(), directory)
            print_table(MEMORY, measure_memory((options.data or directory).resolve()))
    if options.only != "memory":
        print_table(RATE, measure_rate(options.postgres, options.trial_ms / 1e3))


if __name__ == "__main__":
    main()
