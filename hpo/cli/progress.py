"""Search progress: a live bar on a terminal, and periodic lines on any other stream."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from hpo.cli.printing import print_stderr
from hpo.io.text import format_value
from hpo.workers.progress import Progress

type ProgressCallback = Callable[[Progress], None]

_SECONDS_PER_LINE = 2.0


@contextmanager
def show_progress(score_name: str) -> Iterator[ProgressCallback]:
    """Yield a callback that displays progress on standard error."""
    open_display = _open_progress_bar if sys.stderr.isatty() else _open_progress_log
    try:
        with open_display(score_name) as on_progress:
            yield on_progress
    except KeyboardInterrupt, SystemExit:
        print_stderr("Stopped. The finished trials are kept, and the same command resumes.")
        raise


def _format_progress(progress: Progress, score_name: str) -> str:
    seconds_left = progress.seconds_left
    time_left = "-" if seconds_left is None else timedelta(seconds=round(seconds_left))
    return (
        f"{progress.done:,}/{progress.total:,} trials, "
        f"best {score_name} {format_value(progress.best)}, {progress.rate:,.1f}/s, {time_left} left"
    )


@contextmanager
def _open_progress_log(score_name: str) -> Iterator[ProgressCallback]:
    last_printed_at = -_SECONDS_PER_LINE

    def print_progress(progress: Progress) -> None:
        nonlocal last_printed_at
        is_due = time.monotonic() - last_printed_at >= _SECONDS_PER_LINE
        if is_due or progress.done == progress.total:
            last_printed_at = time.monotonic()
            print_stderr(_format_progress(progress, score_name))

    yield print_progress


@contextmanager
def _open_progress_bar(score_name: str) -> Iterator[ProgressCallback]:
    from rich import progress as rich
    from rich.console import Console

    columns = rich.BarColumn(24), rich.TextColumn("{task.description}")
    # `auto_refresh` starts a thread, and only a single-threaded process may fork workers.
    with rich.Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task = bar.add_task("")

        def update_bar(progress: Progress) -> None:
            description = _format_progress(progress, score_name)
            bar.update(
                task,
                completed=progress.done,
                total=progress.total,
                description=description,
                refresh=True,
            )

        yield update_bar
