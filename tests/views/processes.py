"""Start the dashboard, and slow a search down, as subprocesses."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil


def start_dashboard(project, *arguments):
    """Return the process and its URL."""
    process = project.start_command("dashboard", "--port", 0, *arguments)
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return process, re.search(r"http://\S+", line)[0]


@contextmanager
def limit_process_rate(process):
    """Suspend `process` and its children most of the time, so that the browser can keep up."""
    stop_event, parent = threading.Event(), psutil.Process(process.pid)

    def run_duty_cycle():
        while not stop_event.wait(0.1):
            processes = [parent, *parent.children(recursive=True)]
            for member in processes:
                member.suspend()
            stop_event.wait(1.5)
            for member in processes:
                member.resume()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_duty_cycle)
        try:
            yield
        finally:
            stop_event.set()
        future.result()
