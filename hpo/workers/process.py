"""A worker process: its handle in the launcher, and its entry point."""

import gc
import json
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from hpo.models.objective import Objective
from hpo.workers.job import STOP_TIMEOUT, Job, WorkerFailure
from hpo.workers.worker import Worker

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAUNCHER_POLL_INTERVAL = 0.2  # seconds
# Unlike multiprocessing, this never imports the caller's script, and works in a daemon process.
_BOOTSTRAP_CODE = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from hpo.workers.process import run_worker_process; "
    "run_worker_process(*pickle.load(sys.stdin.buffer), 0)"
)


class WorkerProcess:
    """Starts a worker process. Construct it with STOP_SIGNALS blocked: the child inherits that.

    Args:
        job: The study and the worker's id.
        objective: If given, the process is forked and shares its memory. Otherwise a new
            interpreter is spawned, which loads the objective itself.

    Attributes:
        socket: Becomes readable when the process exits.
    """

    def __init__(self, job: Job, objective: Objective | None = None) -> None:
        self.worker_id = job.worker_id
        launcher_pid = os.getpid()
        self.socket, child_socket = socket.socketpair()
        with child_socket:
            if objective:
                self.pid = os.fork()
                if not self.pid:
                    run_worker_process(job, launcher_pid, child_socket.fileno(), objective)
            else:
                self.pid = os.posix_spawn(
                    sys.executable,
                    [sys.executable, "-P", "-c", _BOOTSTRAP_CODE],
                    os.environ,
                    file_actions=[(os.POSIX_SPAWN_DUP2, child_socket.fileno(), 0)],
                )
                self.socket.sendall(pickle.dumps(sys.path) + pickle.dumps((job, launcher_pid)))

    def send_signals(self, *signal_numbers: int) -> None:
        for signal_number in signal_numbers:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def wait_for_exit(self) -> WorkerFailure | None:
        """Reap the process. Return its failure, or None if it exited with status 0."""
        report = b""
        exit_code = 0
        with self.socket, self.socket.makefile("rb") as stream, suppress(ConnectionError):
            report = stream.readline()
        with suppress(ChildProcessError):  # the calling program may reap its children itself
            exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if report.endswith(b"\n"):
            return WorkerFailure(*json.loads(report))
        if exit_code < 0:
            return WorkerFailure("crash", f"killed by {signal.Signals(-exit_code).name}")
        return WorkerFailure("crash", f"exit status {exit_code}") if exit_code else None


def run_worker_process(
    job: Job, launcher_pid: int, report_descriptor: int, objective: Objective | None = None
) -> NoReturn:
    """Run a worker until the study is finished, a stop signal arrives, or the launcher exits.

    The stop signals have no handler, since it could run in the middle of any library call.
    A thread waits for them instead. A failure is written to `report_descriptor` as a JSON line.
    """
    stop_requested = threading.Event()
    worker: Worker | None = None

    def run_worker() -> None:
        nonlocal worker
        gc.freeze()  # otherwise the collector writes to the pages that a fork shares, copying them
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_DFL)  # an ignored signal may be discarded
        for target in (wait_for_stop_signal, wait_for_launcher_exit):
            threading.Thread(target=target, daemon=True).start()
        with job.open_worker(stop_requested.is_set, objective) as worker:
            worker.run()

    def run_and_exit(action: Callable[[], None]) -> NoReturn:
        exit_code = 1
        try:
            action()
            exit_code = 128 + signal.SIGTERM if stop_requested.is_set() else 0
        except Exception as error:
            os.write(report_descriptor, f"{json.dumps(job.make_failure(error))}\n".encode())
        finally:
            # The batch is written, so finalizing the interpreter would only delay the launcher.
            os._exit(exit_code)

    def wait_for_stop_signal() -> None:
        signal.sigwait(STOP_SIGNALS)
        stop_requested.set()
        run_and_exit(worker.stop_immediately if worker else lambda: None)

    def wait_for_launcher_exit() -> None:
        while os.getppid() == launcher_pid:
            time.sleep(_LAUNCHER_POLL_INTERVAL)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(STOP_TIMEOUT)
        os._exit(1)

    run_and_exit(run_worker)
