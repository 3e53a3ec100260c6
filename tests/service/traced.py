"""The `hpo` command, with workers that a test can observe and block through files in trace/.

trace/scored       gets a line for each scored model: the pid and the parameters as JSON
trace/block        blocks each worker inside a trial, once it has made this many evaluations
trace/blocked.PID  marks a worker as blocked
trace/crash        kills each worker in its first trial
trace/copies       starts this many copies of the command simultaneously
"""

import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from hpo.cli.main import main
from hpo.models.objective import Objective

TRACE_DIRECTORY = Path("trace")
original_evaluate = Objective.evaluate
evaluation_count = 0


def is_blocked():
    with suppress(FileNotFoundError):
        return evaluation_count >= int((TRACE_DIRECTORY / "block").read_text())
    return False


def evaluate_with_trace(objective, batch):
    global evaluation_count
    if (TRACE_DIRECTORY / "crash").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    while is_blocked():
        (TRACE_DIRECTORY / f"blocked.{os.getpid()}").touch()
        with suppress(BaseException):  # Numba's compiler callbacks also swallow exceptions
            time.sleep(0.05)
    time.sleep(0.004)  # yields the CPU to the test process
    results = original_evaluate(objective, batch)
    evaluation_count += 1
    lines = "".join(f"{os.getpid()} {json.dumps(params.to_dict())}\n" for params in batch)
    with (TRACE_DIRECTORY / "scored").open("ab", buffering=0) as file:
        file.write(lines.encode())
    return results


def run_copies(count):
    # Import before forking, so that the copies reach the database at the same time.
    import hpo.study.creation
    import hpo.study.runner  # noqa: F401

    def run_after_barrier():
        barrier.wait()
        main()

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count)
    processes = [context.Process(target=run_after_barrier) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


if __name__ == "__main__":
    Objective.evaluate = evaluate_with_trace
    if (TRACE_DIRECTORY / "copies").exists():
        run_copies(int((TRACE_DIRECTORY / "copies").read_text()))
    main()
