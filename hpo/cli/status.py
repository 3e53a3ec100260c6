from datetime import timedelta
from typing import TYPE_CHECKING, Any

from hpo.cli.options import JsonOption, StorageOption, StudyArgument
from hpo.cli.printing import print_json, print_stdout, print_table
from hpo.io.text import format_value

if TYPE_CHECKING:
    from hpo.study.reader import Status


def show_status(
    study: StudyArgument, storage: StorageOption = None, json: JsonOption = False
) -> None:
    """Show a study's progress and its active workers."""
    from hpo.study.study import load_study

    loaded_study = load_study(study, storage=storage)
    status = loaded_study.status()
    if json:
        print_json(serialize_status(status))
        return
    time_left = ""
    if status.seconds_left is not None:
        time_left = f", {timedelta(seconds=round(status.seconds_left))} left"
    print_stdout(
        f"{status.study!r} is {status.state}: {status.trials}/{status.total} trials, "
        f"best {status.score} {format_value(status.best)}{time_left}.",
        *loaded_study.definition.note.splitlines(),
    )
    if status.workers:
        rows = [
            (
                worker.host,
                worker.pid,
                worker.trials,
                f"{worker.rate:.1f}/s",
                f"{worker.silent_seconds:.1f} s ago",
            )
            for worker in status.workers
        ]
        print_table(["host", "pid", "trials", "rate", "last heartbeat"], rows)


def serialize_status(status: Status) -> dict[str, Any]:
    return status._asdict() | {"workers": [worker._asdict() for worker in status.workers]}
