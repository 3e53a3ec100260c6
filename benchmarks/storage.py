"""What the database costs.

    python -m benchmarks.storage [--postgres URL]

Without a URL it starts a temporary Postgres. It deletes the studies that it creates.
"""

import argparse
import statistics
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

import hpo
from hpo.models.objective import TrialResult
from hpo.samplers.search_space import SearchSpace
from hpo.storage.trials import NewTrial
from hpo.study.runner import run_search
from hpo.workers.progress import Progress
from hpo.workers.trial_buffer import TrialBuffer
from tests.support import PostgresCluster, Project

EARLY, LATE, WINDOW = 1_000, 20_000, 2_000  # a trial's cost is the mean of the window after each
BATCH, BATCHES = 40, 100
# Small data and one k, so that scoring is cheap and steady, and hides no growth of the rest.
SPACE = {"transform": "log", "metric": "manhattan", "k": 15}

Figure = tuple[str, float, str, str]  # what, value, unit, target


def run_benchmark(postgres_url: str | None) -> list[dict[str, Any]]:
    """One row a figure and database. Without a URL, Postgres is a temporary cluster."""
    rows = []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if postgres_url is None:
            cluster = PostgresCluster(fsync=True)
            stack.callback(cluster.remove_cluster)
            postgres_url = cluster.create_database()
        project = Project(directory)
        project.simulate_checklists(species=30, train=600)
        file = directory / project.write_study_file(space=SPACE)
        storages: dict[str, str | Path] = {
            "SQLite": directory / "studies.db",
            "Postgres": postgres_url,
        }
        for database, storage in storages.items():
            name = f"benchmark-{uuid.uuid4().hex}"
            study = hpo.open_study_file(file, name=name, storage=storage, cache=directory / "cache")
            stack.callback(study.delete)
            rows += [
                {
                    "database": database,
                    "measure": label,
                    "value": value,
                    "unit": unit,
                    "target": target,
                }
                for label, value, unit, target in (
                    *_measure_growth(study),
                    *_measure_capacity(study),
                )
            ]
    return rows


def _measure_growth(study: hpo.Study) -> Iterator[Figure]:
    """One TPE worker runs the whole study: sampling, scoring and writing all count."""
    memory: dict[int, float] = {}

    def record_memory(progress: Progress) -> None:
        for point in (EARLY, LATE):
            if progress.done >= point and point not in memory:
                (worker,) = study.status().workers
                memory[point] = psutil.Process(worker.pid).memory_info().rss / 1e6

    study.set_total(LATE + WINDOW + 1)
    run_search(study.stored, study.cache, workers=1, on_progress=record_memory, supervise=True)
    trials, costs = study.trials(), {}
    for point in (EARLY, LATE):
        seconds = (trials[point + WINDOW].started - trials[point].started).total_seconds()
        costs[point] = 1e3 * seconds / WINDOW
        yield f"a trial's whole cost at {point:,} trials", costs[point], "ms", ""
        yield f"a worker's memory at {point:,} trials", memory[point], "MB", ""
    yield f"cost at {LATE:,} against {EARLY:,}", costs[LATE] / costs[EARLY], "x", "at most 1.5"


def _measure_capacity(study: hpo.Study) -> Iterator[Figure]:
    """One buffer writes batches into the large study. `benchmarks.workers` runs many at once."""
    study.set_total(1_000_000)
    space, sample = SearchSpace(study.definition), study.trial(LATE)
    params = space.get_trial_params(sample)
    point = space.match_point(sample.params)
    assert point is not None
    model = space.make_trial(
        point, params, TrialResult(sample.value, sample.attributes), sample.started, sample.finished
    )
    writer = TrialBuffer(study.stored, "writer")
    writer.flush_and_claim()
    seconds = statistics.mean(_time_batch(writer, model, BATCH) for _ in range(BATCHES))
    yield f"write path, batches of {BATCH}", BATCH / seconds, "trials/s", "at least 1,000"


def _time_batch(buffer: TrialBuffer, model: NewTrial, size: int) -> float:
    """The seconds that a whole exchange takes, which bounds its time under the lock."""
    for _ in range(size):
        buffer.add_trial(replace(model, token=uuid.uuid4().int >> 65))
    start_time = time.perf_counter()
    buffer.flush_and_claim()
    return time.perf_counter() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--postgres", metavar="URL", help="an existing database to measure")
    for row in run_benchmark(parser.parse_args().postgres):
        print("{database:9}{measure:46}{value:10,.2f} {unit:9}{target}".format(**row).rstrip())


if __name__ == "__main__":
    main()
