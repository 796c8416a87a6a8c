"""The last release's own daemon leaves nodes in mid-life, and today's takes them over."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import daemon as lab_daemon
from tests.lab.conftest import LABS
from tests.support import wait_for

RELEASE = "f398fc4"


@pytest.fixture
def release(tmp_path):
    """The command that runs it."""
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "-C", root, "archive", RELEASE, "controller"], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this copy lacks the history that has release {RELEASE}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-P", "-m", "controller"]


@pytest.mark.parametrize("engine", list(LABS))
def test_nodes_that_the_release_left_asleep_held_and_waking_carry_over(lab, daemon, release, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(lab_daemon, "GRIDNAP", release)
        daemon.configure(daemon.by_command(extra='boot_timeout = "10m"'), ssh=False).start().wait_until_asleep()
        assert "withheld" not in daemon.status(), "that field came after the release, so this is not its daemon"
        daemon.cli("hold", "node2")
        lab.room.broken.add("node3")
        signals = len(lab.room.signals)
        daemon.cli("wake", "node3")
        wait_for(lambda: len(lab.room.signals) > signals, what=daemon.nodes)
        assert daemon.states() == {"node1": "asleep", "node2": "held", "node3": "waking"}
        boots_s = {name: node["boot_s"] for name, node in daemon.nodes().items()}
        daemon.stop(signal.SIGKILL)

    lab.room.broken.clear()
    position = len(lab.room.log)
    daemon.configure(daemon.by_command(extra='boot_timeout = "10m"'), ssh=False, idle='"1h"').start()
    assert "withheld" in daemon.status()
    wait_for(lambda: daemon.states() == {"node1": "asleep", "node2": "held", "node3": "idle"}, what=daemon.nodes)
    assert {name: node["boot_s"] for name, node in daemon.nodes().items() if node["proven"]} == boots_s
    job = lab.submit(node="node1")
    assert wait_for(lambda: lab.ran_on(job), what=daemon.status) == ["node1"]
    assert (lab.woken_since(position), lab.room.is_on("node2")) == (["node1", "node3"], False)

    daemon.cli("unhold", "node2")
    daemon.cli("release")
    wait_for(lambda: not lab.traces() and not lab.unfinished(), what=lab.traces)
    assert all(map(lab.room.is_on, lab.nodes))
    assert not lab.failures()
