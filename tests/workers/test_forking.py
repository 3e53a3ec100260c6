"""`compute_in_fork`, in a new interpreter, since the test process has threads."""

import subprocess
import sys

import pytest

PREAMBLE = """
import os, signal, time
from hpo.workers.forking import compute_in_fork
parent_pid = os.getpid()
"""


def run_script(script):
    command = [sys.executable, "-c", PREAMBLE + script]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_large_result_comes_from_a_child_while_the_parent_works():
    result = run_script("""
pid, data = compute_in_fork(lambda: (os.getpid(), bytes(10**6)), lambda: print("meanwhile"))
print(pid != parent_pid, len(data))
""")
    assert result.stdout.split() == ["meanwhile", "True", "1000000"]


@pytest.mark.parametrize("failure", ["1 / 0", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_parent_computes_the_result_if_the_child_fails(failure):
    result = run_script(f"""
print(compute_in_fork(lambda: "parent" if os.getpid() == parent_pid else {failure}, int))
""")
    assert (result.stdout, result.stderr) == ("parent\n", "")


def test_exception_is_raised_once():
    assert run_script("compute_in_fork(lambda: 1 / 0, int)").stderr.count("Traceback") == 1


def test_child_is_reaped_if_the_parent_is_interrupted():
    result = run_script("""
try:
    compute_in_fork(lambda: time.sleep(600), lambda: signal.raise_signal(signal.SIGINT))
except KeyboardInterrupt:
    os.wait()
""")
    assert "ChildProcessError" in result.stderr
