"""The unit of config/gridnap.service, unchanged, under real systemd beside each engine."""

import json

import pytest

from tests.cli.unit_file import unit_value
from tests.lab.bmc import write_script
from tests.lab.conftest import LABS
from tests.lab.systemd import LAB_PARENT, Systemd
from tests.lab.test_packing import occupy, wait_until_closed
from tests.support import IS_THOROUGH, wait_for

pytestmark = [
    pytest.mark.skipif(not IS_THOROUGH, reason="it takes minutes; GRIDNAP_THOROUGH runs it"),
    pytest.mark.parametrize("lab", [{"parent": LAB_PARENT}], indirect=True, ids=["unit"]),
]

GRAPH = """
    [first]
    run = "id -un >ran"
    [second]
    run = "echo second >>ran"
    after = "first"
"""
REOPENED = "node2: opened to new jobs again"


def configure(daemon, *groups, **cluster):
    """A service has none of a login's variables."""
    variables = {f"environment.{name}": f'"{value}"' for name, value in daemon.lab.environment.items()}
    return daemon.configure(*groups, **variables, **cluster)


def by_ssh_and_wol(daemon, names=""):
    """Off and not frozen, since Slurm waits for a boot."""
    return daemon.by_ssh_and_wol(names).replace(" freeze ", " off ")


def wait_until_watchdog_is_fed(systemd):
    before = systemd.show("WatchdogTimestampMonotonic")
    wait_for(lambda: systemd.show("WatchdogTimestampMonotonic") != before)


@pytest.mark.parametrize("engine", list(LABS))
def test_the_unit_starts_serves_reloads_and_stops(lab, daemon):
    groups = by_ssh_and_wol(daemon, "node1"), daemon.by_command("node[2-3]")
    configure(daemon, *groups).add_settings("[[pool]]").skip_proofs()
    [alice] = daemon.users("alice")
    with Systemd.booted(daemon) as systemd:
        systemd.ctl("enable", "--now")
        assert "gridnap.service" in systemd.run("systemctl", "show", "--property=Wants", "multi-user.target")
        assert systemd.show("ActiveState", "StatusText") == ("active", "running")
        [pid] = systemd.show("MainPID")
        wait_until_watchdog_is_fed(systemd)

        # The hardening is in force, and setuid programs such as OAR's clients still work.
        process = systemd.run("cat", f"/proc/{pid}/status")
        assert ("Seccomp:\t2" in process, "NoNewPrivs:\t0" in process) == (True, True)
        assert systemd.run("findmnt", "--task", pid, "-no", "OPTIONS", "/etc").split()[-1].startswith("ro,")

        daemon.wait_until_asleep()
        assert not any(map(lab.room.is_on, lab.nodes))
        job = lab.submit(node="node1")
        assert wait_for(lambda: lab.ran_on(job)) == ["node1"]
        assert [(entry.verb, entry.by) for entry in lab.room.log if entry.node == "node1"][:2] == [
            ("off", "ssh"),
            ("on", "wol"),
        ]
        alice.submit(GRAPH).end()
        assert (lab.folder / "home/ran").read_text().split() == ["alice", "second"]
        warnings = systemd.journal("--priority", "warning").splitlines()
        assert [line for line in warnings if "is not gridnap's nudge" not in line] == []  # which the lab has not set up

        good = daemon.settings.read_text()
        daemon.add_settings("nonsense = 1")
        systemd.copy_settings()
        with pytest.raises(AssertionError, match=r"Job for gridnap\.service failed"):
            systemd.ctl("reload")
        wait_for(lambda: "a reload was refused" in systemd.show("StatusText")[0], what=systemd.journal)
        assert "nonsense" in systemd.journal("--priority", "err")
        daemon.settings.write_text(good.replace('idle = "2s"', 'idle = "1h"'))
        systemd.copy_settings()
        systemd.ctl("reload")
        assert " resumes" in systemd.journal()
        wait_for(lambda: systemd.show("SubState", "StatusText") == ("running", "running"), what=systemd.journal)
        assert systemd.show("MainPID", "NRestarts") == (pid, "0")
        wait_until_watchdog_is_fed(systemd)
        said = json.loads(systemd.run("/opt/gridnap/bin/gridnap", "status", "--json"))
        assert [node["name"] for node in said["nodes"]] == list(lab.nodes)

        systemd.ctl("stop")
        assert systemd.show("ActiveState", "Result", "ExecMainStatus") == ("inactive", "success", "0")
        assert list(lab.failures()) == []


def test_nodes_that_packing_closed_reopen_after_a_kill_a_hang_and_a_stop(lab, daemon):
    lab.run("qconf -mattr queue slots 4 all.q")
    write_script(lab.folder / "home/linger", "sleep 900")
    jobs = occupy(lab, "node2")
    configure(daemon).skip_proofs()
    with Systemd.booted(daemon) as systemd:
        systemd.ctl("start")
        daemon.wait_until_asleep("node3")
        for restarts, (name, result) in enumerate([("KILL", "signal"), ("STOP", "watchdog")], start=1):
            wait_until_closed(lab, daemon, "node2")
            systemd.ctl("kill", "--kill-whom=main", f"--signal={name}")
            wait_for(lambda: systemd.show("SubState") == ("auto-restart",), 2 * int(unit_value("WatchdogSec")))
            assert (systemd.show("Result"), lab.marks()) == ((result,), ["node3"])
            assert systemd.journal().count(REOPENED) == restarts
            wait_for(lambda: systemd.show("SubState") == ("running",), what=systemd.journal)
            assert systemd.show("NRestarts") == (str(restarts),)
        assert "most recent call first" in systemd.journal(), "the watchdog's signal logs each thread's stack"

        wait_until_closed(lab, daemon, "node2")
        systemd.ctl("stop")
        assert (systemd.show("Result"), lab.marks()) == (("success",), ["node3"])
        assert (lab.job_states(), lab.room.signals) == (dict.fromkeys(jobs, "r"), [])


@pytest.mark.parametrize("engine", ["slurm"])
def test_a_stop_leaves_the_sleepers_to_slurms_resume_program(lab, daemon):
    """The daemon first tries that program as Slurm's user, within the unit's hardening."""
    configure(daemon, by_ssh_and_wol(daemon)).skip_proofs()
    lab.configure(ResumeProgram=daemon.install_nudge())
    with Systemd.booted(daemon, keeps_state_dir=True) as systemd:  # that program reads the lab's settings
        systemd.ctl("start")
        daemon.wait_until_asleep()
        wait_for(lambda: all(map(lab.is_resting, lab.nodes)))
        systemd.ctl("stop")
        assert "node[1-3]: left to `gridnap nudge`" in systemd.journal()
        assert systemd.journal("--priority", "warning") == ""
        job = lab.submit(node="node2")
        wait_for(lambda: job in lab.ends(), what=lab.node_states)
        assert lab.woken_since(0) == ["node2"]
