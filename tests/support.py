"""Helpers for every kind of test."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

GRIDNAP = [sys.executable, "-m", "controller"]
FIXTURES = Path(__file__).parent / "fixtures"


def wait_for(condition, timeout_s=90, what=None, every_s=0.05):
    """Returns the condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            code = getattr(condition, "__code__", None)
            place = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
            raise AssertionError(f"still false after {timeout_s} s: {what() if what else place}")
        time.sleep(every_s)
    return value


def gridnap(*arguments, **options):
    return subprocess.run([*GRIDNAP, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def traces_folder():
    if not os.environ.get("GRIDNAP_TRACES"):
        pytest.skip("other sites' logs are not part of gridnap; GRIDNAP_TRACES names a folder that has them")
    return Path(os.environ["GRIDNAP_TRACES"])


def skip_lab(reason):
    if os.environ.get("CI"):
        pytest.fail(f"in CI a lab test may not be skipped: {reason}")
    pytest.skip(f"lab test not run: {reason}")


def require_programs(*paths):
    if missing := [str(path) for path in paths if not Path(path).exists()]:
        skip_lab(f"{missing[0]} is missing; `sudo make lab-deps` installs it")
