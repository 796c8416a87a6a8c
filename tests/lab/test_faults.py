"""Nodes that do not wake, a daemon that is killed, and a master that is away."""

import os
import signal

import pytest

from tests.lab.bmc import write_script
from tests.lab.sge import PROGRAMS, with_values
from tests.support import IS_THOROUGH, wait_for


def test_a_failed_wake_falls_to_the_next_method_and_then_to_another_node(lab, daemon):
    lab.start_bmc("node1")
    first = daemon.by_ssh_and_wol("node1", daemon.bmc() + '\nboot_timeout = "15s"\nwatts.idle = 50', '["wol", "ipmi"]')
    daemon.configure(first, daemon.by_command("node[2-3]")).start().wait_until_asleep()

    lab.room.deaf.add("node1")
    position, job = len(lab.room.signals), lab.qsub()
    assert wait_for(lambda: lab.ran_on(job))
    wait_for(lambda: lab.room.count("ready", "node1") == 2)
    assert [order.by for order in lab.room.signals[position:] if order.node == "node1"][:3] == ["wol", "wol", "ipmi-on"]
    daemon.wait_until_asleep()

    lab.room.broken.add("node1")
    position, job = len(lab.room.signals), lab.qsub()
    assert wait_for(lambda: lab.ran_on(job)) in (["node2"], ["node3"])
    assert lab.room.signals[position].node == "node1"
    wait_for(lambda: daemon.states()["node1"] == "quarantined")
    assert len({order.node for order in lab.room.signals[position:]}) == 2

    lab.room.broken.clear()
    daemon.cli("wake", "node1", "--wait")
    assert "node1" not in lab.traces()


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_no_job_is_sent_to_an_execd_that_answers_before_it_has_registered(lab, daemon, monkeypatch):
    """qmaster holds on to the connection from before the boot, and would send a job down it."""
    host, cut_power = lab.nodes["node1"], lab.nodes["node1"].cut_power

    def cut_before_a_reply():
        host.deafen()
        wait_for(host.unanswered_resends)
        cut_power()

    monkeypatch.setattr(host, "cut_power", cut_before_a_reply)
    host.keeps_stalled_connections = True
    (lab.folder / "global").write_text(with_values(lab.run("qconf -sconf"), max_unheard="00:05:00"))
    lab.run(f"qconf -Mconf {lab.folder}/global")
    daemon.configure(idle='"1h"').skip_proofs().start().wait_for_readings(1)
    daemon.cli("sleep", "node1", "--wait")
    wait_for(lambda: host.unanswered_resends() >= 6)  # the next is 13 s away
    job = lab.qsub()
    assert wait_for(lambda: lab.ran_on(job), 180, what=lab.job_states) == ["node1"]


def arm_tripwires(lab, daemon):
    """Each of the daemon's changes goes through a script that can kill it just before or just after."""
    folder = lab.folder / "tripwires"
    folder.mkdir()
    for name, program in {"qconf": PROGRAMS / "qconf", "power": lab.room.script}.items():
        write_script(
            folder / name,
            f"""trip() {{ if rm "{folder}/$1" 2>/dev/null; then kill -9 $PPID; exit; fi; }}
            trip "before $1"; {program} "$@"; status=$?; trip "after $1"; exit $status""",
        )
    daemon.environment["PATH"] = f"{folder}:{daemon.environment['PATH']}"
    group = daemon.by_command("node1").replace(str(lab.room.script), f"{folder}/power")
    daemon.configure(group, idle='"1h"', ssh=False)

    def crash(tripwire, cause):
        (folder / tripwire).touch()
        cause()
        assert daemon.process.wait(90) != 0
        daemon.start()

    return crash


def assert_is_usable(lab, daemon):
    job = lab.qsub()
    assert wait_for(lambda: lab.ran_on(job), what=daemon.nodes) == ["node1"]
    wait_for(lambda: not lab.job_states())
    daemon.wait_for_readings(2)
    wait_for(lambda: daemon.states() == {"node1": "idle"}, what=daemon.nodes)
    assert ("d" in lab.queue_states()["all.q@node1"], lab.marks()) == (False, [])
    assert not {"wake-failed", "halt-failed"} & set(daemon.log.read_text().split(": "))


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_kill_9_on_the_way_down_strands_no_node(lab, daemon):
    crash = arm_tripwires(lab, daemon)
    daemon.start()
    wait_for(lambda: daemon.states() == {"node1": "idle"})
    # The first sleep is a proof, so that is cut short too.
    every = "after off", "before -mattr", "after -mattr", "before off", "after off"
    for tripwire in every if IS_THOROUGH else ("after off", "before off", "after -mattr"):
        crash(tripwire, lambda: daemon.cli("sleep", "node1"))
        if not tripwire.endswith("-mattr"):
            daemon.wait_until_asleep()
        assert_is_usable(lab, daemon)


@pytest.mark.parametrize("lab", [{"node_count": 1}], indirect=True)
def test_kill_9_on_the_way_up_strands_no_node(lab, daemon):
    crash = arm_tripwires(lab, daemon)
    daemon.skip_proofs().start()
    wait_for(lambda: daemon.states() == {"node1": "idle"})
    every = "before -mattr", "after -mattr", "before on", "after on", "before -dattr", "after -dattr"
    for tripwire in (tripwires := every if IS_THOROUGH else ("after -mattr", "before on", "before -dattr")):
        daemon.cli("sleep", "node1", "--wait")
        wait_for(lambda: lab.is_resting("node1"))
        crash(tripwire, lab.qsub)
        assert_is_usable(lab, daemon)
    assert len(lab.runs()) == len(set(lab.runs())) == 2 * len(tripwires)


def test_nothing_sleeps_while_qmaster_is_down_or_hung(lab, daemon):
    daemon.configure(idle='"1h"').skip_proofs().start()
    daemon.cli("pause")  # before the short idle time applies, however slowly this command starts
    daemon.stop()
    daemon.configure(idle='"8s"', engine_timeout='"5s"').start()

    def assert_nothing_sleeps(symptom):
        wait_for(lambda: symptom in " ".join(daemon.status()["warnings"]), what=daemon.status)
        daemon.cli("resume")
        assert "engine" in daemon.cli("sleep", "node1", status=1)
        wait_for(lambda: daemon.status()["clusters"][0]["reading_age_s"] > 20)  # well past the idle time
        assert set(daemon.states().values()) == {"unknown"}
        assert lab.room.log == []
        daemon.cli("pause")

    wait_for(lambda: set(daemon.states().values()) == {"idle"})
    [qmaster] = lab.master.pids("sge_qmaster")
    os.kill(qmaster, signal.SIGSTOP)
    assert_nothing_sleeps("no answer")
    os.kill(qmaster, signal.SIGCONT)
    wait_for(lambda: set(daemon.states().values()) == {"idle"}, 180)
    os.kill(qmaster, signal.SIGKILL)
    assert_nothing_sleeps("commlib error")
    lab.start_qmaster()
    daemon.cli("resume")
    daemon.wait_until_asleep()
