"""The unit without systemd running. Reloads and a stop are on OAR, the slowest engine, which has setuid clients."""

import os
import shutil
import signal
import subprocess

import pytest

from controller.daemon.runtime import STOP_TIMEOUT_S
from tests.cli.unit_file import UNIT, unit_value
from tests.lab import daemon as lab_daemon
from tests.lab.bmc import write_script
from tests.lab.hosts import children_of
from tests.support import GRIDNAP, require_programs, wait_for

POOL = '[dispatch]\npilot_listen = "0.0.0.0"\npilot_idle = "1s"\n[[pool]]'
GRAPH = """
    name = "through a reload"
    [wait]
    run = "echo {frame} >>ran; until [ -e may-end ]; do sleep 0.5; done"
    frames = "1-2"
    pilot = true
"""


@pytest.fixture
def engine():
    return "oar"


def test_enabling_the_unit_starts_it_at_each_boot(tmp_path):
    require_programs(shutil.which("systemctl") or "systemctl")
    units = tmp_path / "etc/systemd/system"
    units.mkdir(parents=True)
    shutil.copy(UNIT, units)
    subprocess.run(["systemctl", f"--root={tmp_path}", "enable", "gridnap"], check=True, capture_output=True)
    assert (units / "multi-user.target.wants" / UNIT.name).is_symlink()


@pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)
def test_reloads_lose_nothing_and_a_stop_rolls_a_slow_drain_back(lab, daemon, monkeypatch):
    kept = unit_value("CapabilityBoundingSet").lower().replace("cap_", "+").split()
    monkeypatch.setattr(lab_daemon, "GRIDNAP", ["setpriv", "--bounding-set", ",".join(["-all", *kept]), *GRIDNAP])
    home, slow = lab.folder / "home", lab.folder / "slow"
    slow.mkdir()
    write_script(
        slow / "oarnodesetting",
        f"""{lab.changing_program} "$@"; status=$?
        case "$*" in *"-p available_upto=1"*) rm {slow}/armed 2>/dev/null && sleep {STOP_TIMEOUT_S + 3:g} ;; esac
        exit $status""",
    )
    daemon.environment["PATH"] = f"{slow}:{daemon.environment['PATH']}"
    daemon.configure(idle='"1h"').add_settings(POOL).skip_proofs()
    [alice] = daemon.users("alice")
    good = daemon.settings.read_text()
    daemon.start()
    [pid] = children_of(daemon.process.pid)

    def reload(text, outcome):
        before = daemon.log.read_text().count(outcome)
        daemon.settings.write_text(text)
        os.kill(pid, signal.SIGHUP)
        wait_for(lambda: daemon.log.read_text().count(outcome) > before, 180)
        wait_for(daemon.nodes)
        return daemon.warnings()

    wait_for(lambda: set(daemon.states().values()) == {"idle"}, what=daemon.nodes)
    daemon.cli("hold", "node2")
    daemon.cli("sleep", "node1", "--wait")
    lab.disable("node2")
    assert "node1: asleep" in reload(good.replace("node1,node2", "node2"), "was refused")
    assert "a dry run could not undo" in reload(f"dry_run = true\n{good}", "was refused")
    assert "reload was refused" not in reload(good, " resumes")

    graph = alice.submit(GRAPH)
    wait_for((home / "ran").exists, 180, what=daemon.status)
    warning = reload(good.replace(POOL, ""), "was refused")
    assert ("pool default has unfinished graphs" in warning, "pilot_listen" in warning) == (True, True)
    reload(good, " resumes")
    (home / "may-end").touch()
    graph.end()
    assert sorted((home / "ran").read_text().split()) == ["1", "2"]
    assert (children_of(daemon.process.pid), daemon.states()["node2"]) == ([pid], "held")

    lab.enable("node2")
    wait_for(lambda: daemon.states()["node1"] == "idle" and not lab.unfinished(), what=daemon.nodes)
    (slow / "armed").touch()
    daemon.cli("sleep", "node1")
    wait_for(lambda: not (slow / "armed").exists(), what=daemon.nodes)
    os.kill(pid, signal.SIGTERM)
    assert daemon.process.wait(120) == 0
    assert (lab.traces(), list(lab.failures()), lab.room.count("off", "node1")) == ([], [], 1)
    assert "node1: roll-back: the daemon is stopping" in daemon.log.read_text()
