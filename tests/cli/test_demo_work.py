"""A newcomer's graphs and sweeps in the demo, which runs none of their commands."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from controller.daemon import client
from tests.support import wait_for

# Every way in which Python starts a program, calls a host or writes a file passes an audit hook.
WATCHED_DEMO = """
import os, runpy, sys

def watch(event, arguments):
    is_write = event == "open" and not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    starts = event in ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "socket.connect")
    if starts or ((is_write or event == "os.mkdir") and not str(arguments[0]).startswith(os.environ["TMPDIR"])):
        os.write(2, f"AUDIT {event} {arguments}\\n".encode())

sys.addaudithook(watch)
sys.argv[1:] = "demo --port 0 --speed 600 --history 0".split()
runpy.run_module("controller", run_name="__main__")
"""


class Newcomer:
    def __init__(self, opening, home):
        self.opening, self.home = opening, home
        self.export, *self.suggested = re.findall(r"^  (.*)", opening, re.MULTILINE)
        self.state_dir = Path(re.search(r"--config (\S+)", opening)[1]).parent

    def types(self, line, status=0):
        """In a shell that knows only what the opening text has told."""
        command, given = ["sh", "-c", f"{self.export}\n{line}"], {"PATH": os.defpath, "HOME": str(self.home)}
        done = subprocess.run(command, cwd=self.home, env=given, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def submits(self, line):
        said = self.types(line)
        assert "none of them is run" in said
        return re.search(r"Submitted \w+ (\d+)", said)[1]

    def graph(self, graph_id):
        return client.call(self.state_dir, "graph", subject=graph_id)["graph"]

    def listed(self):
        return {own["name"]: own for own in client.call(self.state_dir, "graphs", with_archived=True)["graphs"]}


@contextlib.contextmanager
def watched_demo(tmp_path):
    home, temporary, log = tmp_path / "home", tmp_path / "tmp", tmp_path / "log"
    home.mkdir(), temporary.mkdir()
    given = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(temporary)}
    with log.open("w") as errors:
        streams = {"stdout": subprocess.PIPE, "stderr": errors, "text": True}
        with subprocess.Popen([sys.executable, "-B", "-c", WATCHED_DEMO], cwd=home, env=given, **streams) as demo:
            try:
                opening = ""
                while "Ctrl-C" not in opening and (line := demo.stdout.readline()):
                    opening += line
                yield Newcomer(opening, home)
            finally:
                demo.terminate()
    assert demo.returncode == 0
    assert re.findall(r"AUDIT.*|Traceback.*", log.read_text()) == []
    assert list(temporary.iterdir()) == []


@pytest.mark.timeout(600)
def test_a_newcomer_follows_the_opening_text_and_nothing_of_theirs_is_run(tmp_path):
    with watched_demo(tmp_path) as newcomer:
        assert "only simulated" in newcomer.opening
        wait_for(lambda: newcomer.listed()["sample-failure-1"]["outcome"] == "failed")
        listing, tree, submitted, swept, log, retried = map(newcomer.types, newcomer.suggested)
        assert all(text in listing for text in ("sample-shot-1", "sample-solvers-1", "none of them is run"))
        assert ("beauty" in tree, "Submitted graph" in submitted, "succeeded: 8 done" in swept) == (True, True, True)
        assert ("only simulated" in log, "exited with 1" in log, "1 command queued again" in retried) == (True,) * 3
        wait_for(lambda: newcomer.listed()["sample-failure-1"]["outcome"] == "succeeded")

        (newcomer.home / "own.toml").write_text(
            f'[a]\nrun = "touch {newcomer.home}/ran"\ndata = "maps"\n'
            f'[b]\nrun = "touch {newcomer.home}/ran"\nafter = "a"\nnodes = 2\ncores = 8\nwalltime = "1m"'
        )
        newcomer.types(f"gridnap data add maps localhost:{newcomer.home}")
        own = newcomer.submits("gridnap submit own.toml")
        assert wait_for(lambda: newcomer.graph(own)["outcome"]) == "succeeded"
        assert "nothing runs" in newcomer.types("gridnap submit own.toml --changed")
        assert "9 cores on a node, and the demo's nodes have 8" in newcomer.types(
            "gridnap sweep --run 'x {n}' -p n=1..2 --cores 9", status=2
        )

        long = newcomer.submits("gridnap sweep --run 'touch ran-{n}' -p n=1..5000 --cores 8")
        wait_for(lambda: newcomer.graph(long)["counts"]["running"])
        newcomer.types(f"gridnap jobs cancel {long} --wait")
        assert newcomer.graph(long)["outcome"] == "canceled"

        for name in "sample-shot-2", "sample-solvers-2":
            wait_for(lambda name=name: name in newcomer.listed(), timeout_s=300)
    assert [path.name for path in newcomer.home.iterdir()] == ["own.toml"]
