"""Timing, and the rows that the benchmarks print."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w
from joblib import cpu_count

CORES = cpu_count()
HPO_COMMAND = [sys.executable, "-m", "hpo"]
REPOSITORY_ROOT = Path(__file__).parent.parent

# A process's peak memory starts from its parent's, so the command runs under a small parent.
_MEASURING_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start_time, used.ru_maxrss, used.ru_utime + used.ru_stime)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process
    cpu_seconds: float  # of all the processes


def time_fastest[T](work: Callable[[], T], repeats: int = 5) -> tuple[float, T]:
    """The least wall time of several runs, and the last result."""
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start_time)
    return min(times), result


def run_command(arguments: list[Any], directory: Path, **env: str) -> Cost:
    completed = subprocess.run(
        [sys.executable, "-c", _MEASURING_SCRIPT, *map(str, arguments)],
        cwd=directory,
        env={k: v for k, v in os.environ.items() if not k.startswith("HPO_")} | env,
        capture_output=True,
        text=True,
    )
    if completed.returncode:
        raise SystemExit(f"{arguments} failed:\n{completed.stderr}")
    seconds, peak, cpu_seconds = map(float, completed.stdout.split())
    return Cost(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), cpu_seconds)


@contextmanager
def make_temporary_directory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def iter_logged_results(
    names: Iterable[str], evaluate: Callable[[str], dict[str, Any]], log: Path | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each name's result. A `log` keeps the results, and those in it are not evaluated."""
    results = json.loads(log.read_text()) if log and log.exists() else {}
    for name in names:
        if name not in results:
            results[name] = evaluate(name)
            if log:
                log.write_text(json.dumps(results, indent=1))
        yield name, results[name]


def write_study_file(directory: Path, data: Path, /, **sections: Any) -> Path:
    """A study file named "bench", for the competition in `data`."""
    files = {"train": str(data / "training_set.csv"), "test": str(data / "test_set.csv")}
    (directory / "study.toml").write_text(
        tomli_w.dumps({"name": "bench", "data": files} | sections)
    )
    return directory / "study.toml"


def assert_close(quantity: str, ours: float, theirs: float, tolerance: float) -> None:
    """Stop the benchmark if the two sides did not compute the same thing."""
    if not abs(ours - theirs) <= tolerance:
        raise SystemExit(f"{quantity}: knn-hpo gives {ours} and the peer {theirs}.")


def format_duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def format_time_ratios(pairs: list[list[Cost]]) -> list[str]:
    """Return both sides' median times, and the second's ratio in wall time and in CPU time."""
    ours, theirs = (Cost(*side) for side in np.median(pairs, axis=0))
    return [
        format_duration(ours.seconds),
        format_duration(theirs.seconds),
        f"{theirs.seconds / ours.seconds:.2f}x",
        f"{theirs.cpu_seconds / ours.cpu_seconds:.2f}x",
    ]


def format_comparison(
    work: str, peer: str, ours: float, theirs: float, target: float = 0
) -> list[str]:
    ratio = theirs / ours
    verdict = f"{target:g}x" + ("" if ratio >= target else ", **missed**")
    return [
        work,
        peer,
        format_duration(ours),
        format_duration(theirs),
        f"{ratio:.3g}x",
        verdict if target else "",
    ]


COMPARISON_HEADER = ["Work", "Peer", "knn-hpo", "Peer", "Ratio", "Target"]


def print_table(header: list[str], rows: Iterator[list[str]]) -> None:
    """Markdown, a row at a time as they are measured."""
    print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
