"""Helpers for every kind of test."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

GRIDNAP = [sys.executable, "-m", "controller"]
FIXTURES = Path(__file__).parent / "fixtures"
IS_THOROUGH = bool(os.environ.get("GRIDNAP_THOROUGH"))  # long sweeps run whole, not thinned
_PORTS = range(20000, 32768)  # below those that the kernel gives out by itself
_port_claims = []


def wait_for(condition, timeout_s=90, what=None, every_s=None):
    """Returns the condition's first true value. Without `every_s`, a long wait or a costly condition asks seldom."""
    began_s = asked_s = time.monotonic()
    while not (value := condition()):
        now_s = time.monotonic()
        if now_s - began_s > timeout_s:
            code = getattr(condition, "__code__", None)
            place = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
            raise AssertionError(f"still false after {timeout_s} s: {what() if what else place}")
        time.sleep(every_s or max(0.05, min((now_s - began_s) / 10, 0.3), min(10 * (now_s - asked_s), 1.0)))
        asked_s = time.monotonic()
    return value


def gridnap(*arguments, **options):
    return subprocess.run([*GRIDNAP, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def free_port(kind=socket.SOCK_STREAM):
    """No other test is given it while this process lives, so its server may start late, or start again."""
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as claim, socket.socket(type=kind) as probe:
            claim.bind(f"\0gridnap-test-port-{port}")
            probe.bind(("127.0.0.1", port))
            _port_claims.append(claim.dup())
            return port
    raise AssertionError("no port is free")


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
