"""Work on a rack, and retiring a dead sleeper, with no other sleeper woken."""

import json
import os
import signal

import pytest

from tests.lab.conftest import LABS
from tests.lab.hosts import children_of
from tests.support import IS_THOROUGH, wait_for

pytestmark = pytest.mark.parametrize("engine", list(LABS) if IS_THOROUGH else ["slurm"])
THOROUGH = pytest.mark.skipif(not IS_THOROUGH, reason="it takes minutes; GRIDNAP_THOROUGH runs it")


def all_at_rest(lab, daemon):
    daemon.configure().skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)), what=daemon.nodes)


def signalled(lab):
    return sorted({signal.node for signal in lab.room.signals})


def reload_with(daemon, nodes):
    daemon.configure(daemon.by_command(",".join(nodes)))
    os.kill(children_of(daemon.process.pid)[0], signal.SIGHUP)
    wait_for(lambda: sorted(daemon.nodes()) == nodes, what=daemon.log.read_text)


def is_retired(lab, node):
    """It has no mark of ours, and the engine plans no job on it."""
    if lab.engine == "sge":
        return node not in lab.marks() and lab.queue_states()[f"all.q@{node}"] in ("u", "au")
    if lab.engine == "oar":
        columns = [lab.column(node, name) or "" for name in ("state", "available_upto", "gridnap")]
        return columns == ["Dead", 2147483647, ""]
    shown = lab.run(f"scontrol -o show node {node}")
    return "DRAIN" in shown and "=gridnap" not in shown


def test_a_rack_is_kept_off_and_brought_back_and_a_dead_sleeper_is_retired(lab, daemon):
    all_at_rest(lab, daemon)
    flag = lab.folder / "home/go-on"
    flag.touch()
    (script := lab.folder / "home/wait").write_text(f"while [ -e {flag} ]; do sleep 0.2; done")
    running = lab.submit(f"sh {script}", node="node1")
    wait_for(lambda: lab.ran_on(running), what=daemon.status)

    daemon.cli("maintenance", "node[1-2]", "--off", "--reason", "new PDU")
    waiting = lab.submit(node="node2")
    wait_for(lambda: [node["maintenance"] for node in daemon.nodes().values()] == ["draining", "off", None])
    daemon.stop(signal.SIGKILL)
    daemon.start()
    flag.unlink()
    assert "to be kept off; it is off" in daemon.cli("maintenance", "--wait")
    assert "node[1-2]: skipped, as it is kept off" in daemon.cli("wake", "node[1-2]", status=1)
    assert (lab.ends(), signalled(lab), lab.room.is_on("node1")) == ([running], ["node1"], False)

    lab.room.broken.add("node3")
    said = daemon.cli("forget", "node3")
    assert ("node3: forgotten" in said, "held while gridnap's settings name it" in said) == (True, True)
    assert is_retired(lab, "node3")
    reload_with(daemon, ["node1", "node2"])

    daemon.cli("maintenance", "node[1-2]", "--end")
    wait_for(lambda: waiting in lab.ends() and lab.room.count("on", "node1") == 2, what=daemon.status)
    assert (signalled(lab), is_retired(lab, "node3"), lab.failures()) == (["node1", "node2"], True, [])


@THOROUGH
def test_forget_and_release_with_no_daemon_and_after_the_settings_have_lost_the_node(lab, daemon):
    all_at_rest(lab, daemon)
    daemon.stop()
    lab.disable("node2")
    assert "no record or mark" in daemon.cli("forget", "node[2-4]", status=2)
    assert json.loads(daemon.cli("forget", "node2", "--json"))["held"] == ["node2"]
    assert lab.is_disabled("node2")
    assert "node1: awake and released" in daemon.cli("release", "node1")

    daemon.configure(daemon.by_command("node1")).start()
    assert "node3: put to sleep by gridnap, but no longer in the settings" in daemon.warnings()
    (user,) = daemon.users("alice")
    user.cli("forget", "node3", status=1)
    user.cli("release", "node1", status=1)
    other = lab.folder / "other.toml"
    other.write_text(daemon.settings.read_text().replace(str(daemon.state_dir), f"{lab.folder}/other"))
    daemon.wait_for_readings()
    assert "has claimed it" in daemon.cli("forget", "node1", "--config", other, status=1)
    assert "held" not in daemon.cli("forget", "node3")
    daemon.wait_for_readings()
    assert (is_retired(lab, "node3"), "node3" in daemon.warnings(), daemon.status()["clusters"][0]["pause"]) == (
        True,
        False,
        None,
    )
    assert (daemon.states(), signalled(lab)) == ({"node1": "held"}, ["node1"])
    daemon.cli("resume")
    daemon.wait_until_asleep()


@THOROUGH
def test_forget_loses_no_job_and_takes_a_node_that_is_up_just_asleep_or_gone_from_the_engine(lab, daemon):
    all_at_rest(lab, daemon)
    daemon.cli("hold", "node1")
    daemon.wait_for_readings()
    waiting = lab.submit(node="node1")
    daemon.cli("hold", "node3")
    wait_for(lambda: "node1" in daemon.verdict(waiting) and "node3" not in daemon.verdict(waiting), what=daemon.status)
    daemon.cli("forget", "node1")

    daemon.cli("maintenance", "node2", "--wait")
    assert "it is up, and open to jobs" in daemon.cli("forget", "node2")
    job = lab.submit(node="node2")
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    daemon.cli("unhold", "node2")
    daemon.cli("maintenance", "node2", "--wait")
    daemon.cli("maintenance", "node2", "--off", "--wait")
    daemon.cli("forget", "node2")
    assert is_retired(lab, "node2")

    if lab.engine == "sge":
        lab.run("qconf -dattr hostgroup hostlist node3 @allhosts")
    elif lab.engine == "oar":
        lab.sql(f"DELETE FROM resources WHERE host = '{lab.nodes['node3'].full_name}'")
    if lab.engine != "slurm":  # which would have to be restarted
        wait_for(lambda: "node3: not listed by the engine" in daemon.warnings(), what=daemon.status)
        assert "the engine does not list it" in daemon.cli("forget", "node3")
        assert lab.engine != "sge" or not lab.marks()
    daemon.wait_for_readings(6)
    assert (len(lab.unfinished()), lab.ran_on(waiting), lab.failures(), signalled(lab)) == (1, [], [], ["node2"])


@THOROUGH
def test_a_quarantined_node_is_retired_and_the_engine_cannot_call_up_one_that_is_kept_off(lab, daemon):
    daemon.configure(daemon.by_command(extra='boot_timeout = "10s"')).skip_proofs().start().wait_until_asleep()
    wait_for(lambda: all(map(lab.is_resting, lab.nodes)), what=daemon.nodes)
    lab.room.broken.add("node1")
    daemon.cli("wake", "node1", "--wait", status=1)
    assert daemon.states()["node1"] == "quarantined"
    daemon.cli("forget", "node1")

    daemon.cli("maintenance", "node[2-3]", "--off", "--wait")
    if lab.engine == "slurm":
        lab.run("scontrol update NodeName=node2 State=POWER_UP")
        lab.enable("node3")
    elif lab.engine == "oar":
        lab.run(f"oarnodesetting -h {lab.nodes['node2'].full_name} -s Alive")
        lab.run(f"oarnodesetting -h {lab.nodes['node3'].full_name} -m on")
    else:
        lab.run("qconf -dattr exechost complex_values gridnap_open=0 node2")
    daemon.wait_for_readings(6)
    job = lab.submit(node="node2")
    daemon.wait_for_readings(6)
    assert (signalled(lab), lab.runs(), daemon.nodes()["node2"]["maintenance"]) == (["node1"], [], "off")

    daemon.cli("forget", "node3")
    if lab.engine == "oar":
        assert [lab.column("node3", name) for name in ("available_upto", "last_available_upto")] == [0, 2147483647]
    daemon.cli("maintenance", "node2", "--end")
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    assert (is_retired(lab, "node1"), signalled(lab), lab.failures()) == (True, ["node1", "node2"], [])


@THOROUGH
def test_nodes_that_the_admin_has_drained_first_go_off_and_stay_drained(lab, daemon):
    daemon.configure(idle='"1h"', packing="false").skip_proofs().start()  # packing leaves marks too
    running = lab.submit("sleep 8", node="node1")
    wait_for(lambda: lab.ran_on(running), what=daemon.status)
    lab.disable("node1")
    lab.disable("node2")
    daemon.cli("maintenance", "node[1-2]", "--off", "--wait")
    daemon.wait_for_readings()
    assert [(lab.room.is_on(node), lab.is_disabled(node)) for node in ("node1", "node2")] == [(False, True)] * 2

    lab.enable("node1")
    daemon.wait_for_readings(6)
    waiting = lab.submit(node="node1")
    daemon.wait_for_readings()
    assert (signalled(lab), lab.ends()) == ([], [running])
    daemon.cli("maintenance", "node[1-2]", "--end")
    wait_for(lambda: waiting in lab.ends(), what=daemon.status)
    assert (signalled(lab), lab.is_disabled("node2")) == (["node1"], True)
    lab.enable("node2")
    last = lab.submit(node="node2")
    wait_for(lambda: last in lab.ends(), what=daemon.status)
    wait_for(lambda: not lab.traces(), what=daemon.status)
    assert lab.failures() == []
