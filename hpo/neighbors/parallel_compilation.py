"""Compile code on two cores. As a script, it runs the steps that its arguments name."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache

from joblib import cpu_count

from hpo.neighbors.jit import call_on_compilation

type CompilationStep = Callable[[], object]  # a module-level function that calls compiled code


def run_compilation_steps(steps: Sequence[CompilationStep]) -> None:
    """Run `steps`, which compile or load code. The slowest should be at the two ends.

    If code must be compiled, a second process takes the steps in reverse order. Each process loads
    from the disk cache what the other has compiled, so its failure only costs time.
    """
    with ExitStack() as stack:

        @cache
        def start_second_process() -> None:
            if cpu_count() > 1:
                names = [f"{step.__module__}:{step.__name__}" for step in reversed(steps)]
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, *names],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )
                stack.enter_context(process)
                stack.callback(process.kill)

        with call_on_compilation(start_second_process):
            for run_step in steps:
                run_step()


if __name__ == "__main__":
    import gc
    from pkgutil import resolve_name

    gc.disable()  # the process is short, and collections take a tenth of its time
    for step_name in sys.argv[1:]:
        resolve_name(step_name)()
