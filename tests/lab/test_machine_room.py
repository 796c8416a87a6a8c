"""Limits, outlets, maintenance, hooks and lending, on the real engines."""

import json
import signal

import pytest

from tests.lab.bmc import write_script
from tests.power.snmpd import SNMPD, THERMOMETER, UPS_ON_BATTERY, UPS_ON_MAINS, UPS_SOURCE, Snmpd
from tests.support import require_programs, wait_for

EVERY_ENGINE = pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
TWO_NODES = pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)


@pytest.fixture
def agent(lab):
    require_programs(SNMPD)
    snmpd = Snmpd(lab.folder / "snmp", "127.0.0.1")
    snmpd.process = lab.launch(snmpd.argv)
    wait_for(lambda: ":161" in lab.run("ss -uln"))
    files = 'community_file = "snmp/read", write_community_file = "snmp/write"'
    snmpd.keys = f'address = "127.0.0.1"\nsnmp = {{ {files}, timeout = "1s" }}'
    return snmpd


def long_job(lab, node):
    write_script(lab.folder / "home/await", f"while [ ! -e {lab.folder}/go ]; do sleep 0.2; done")
    job = lab.submit(f"{lab.folder}/home/await", node)
    wait_for(lambda: lab.ran_on(job), what=lab.unfinished)
    return job


@EVERY_ENGINE
@TWO_NODES
def test_heat_holds_wakes_back_and_drains_a_busy_node_and_loses_no_job(lab, daemon, agent):
    agent[THERMOMETER], agent[UPS_SOURCE] = 21, UPS_ON_MAINS
    sensor = f'[[sensor]]\nname = "aisle"\n{agent.keys}\noid = "{THERMOMETER}"\nmax_celsius = 30\nevery = "1s"'
    ups = f'[[ups]]\nname = "big"\n{agent.keys}\nevery = "1s"'
    first = long_job(lab, "node1")
    daemon.configure(top=f"{sensor}\n{ups}", shed_every='"2s"').skip_proofs().start()
    daemon.wait_until_asleep("node2")
    agent[THERMOMETER] = 35
    wait_for(lambda: "shed for sensor aisle (35 °C" in daemon.reason("node1"), what=daemon.nodes)
    wait_for(lambda: "holds its wake back" in daemon.cli("why", "node2"))
    if lab.engine == "slurm":
        wait_for(lambda: all("DRAIN" in state for state in lab.node_states().values()), what=lab.node_states)
    daemon.wait_for_readings(3)
    second = lab.submit()
    wait_for(lambda: "sensor aisle" in daemon.verdict(second), what=daemon.status)
    (lab.folder / "go").touch()
    daemon.wait_until_asleep()

    agent[UPS_SOURCE], agent[THERMOMETER] = UPS_ON_BATTERY, 22
    wait_for(lambda: "UPS big (on battery)" in daemon.verdict(second), what=daemon.status)
    daemon.wait_for_readings(3)
    assert (lab.ends(), lab.room.count("on")) == ([first], 0)
    agent[UPS_SOURCE] = UPS_ON_MAINS
    wait_for(lambda: second in lab.ends(), 180, what=daemon.status)
    daemon.cli("release")
    wait_for(lambda: not lab.traces() and not lab.unfinished(), what=lab.traces)
    assert not lab.failures()


@pytest.mark.parametrize("engine", ["slurm"])
def test_slurm_is_offered_only_the_sleepers_that_a_circuit_has_room_for(lab, daemon):
    daemon.configure(top='[[circuit]]\nname = "a"\nwatts = 250\nnodes = "node[1-3]"').skip_proofs().start()
    daemon.wait_until_asleep()
    wait_for(lambda: str(lab.node_states()).count("DRAIN") == 2, what=lab.node_states)
    position, jobs = len(lab.room.log), [lab.submit(node_count=1) for _ in range(3)]
    wait_for(lambda: set(jobs) <= set(lab.ends()), 240, what=daemon.status)
    switchings = [entry.verb for entry in lab.room.log[position:] if entry.verb != "ready"]
    assert "on on" not in " ".join(switchings)
    assert "ResumeTimeout" not in (lab.folder / "slurm/log").read_text()
    assert not lab.failures()


def test_outlets_are_cut_after_the_shutdown_and_start_the_node_for_a_job(lab, daemon, agent):
    outlets = [agent.outlet("raritan", number, run_on=f"{lab.room.script} on node1 pdu") for number in (1, 2)]
    group = daemon.by_command("node1", 'outlets.node1 = ["a:1", "a:2"]\noutlet_off = "0s"')
    group = group.replace('sleep = ["command"]', 'sleep = ["command", "pdu"]').replace(
        'wake = ["command"]', 'wake = "pdu"'
    )
    daemon.configure(group, top=f'[[pdu]]\nname = "a"\nmodel = "raritan"\nmetered = false\n{agent.keys}')
    assert "No fault found" in daemon.cli("check")
    daemon.start().wait_until_asleep()
    wait_for(lambda: [outlet.switchings for outlet in outlets] == [["off", "on", "off"]] * 2, what=daemon.nodes)
    job = lab.submit(node="node1")
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    assert {entry.by for entry in lab.room.log if entry.verb == "on"} == {"pdu"}


@EVERY_ENGINE
@TWO_NODES
def test_maintenance_with_hooks_a_monitor_and_a_node_that_comes_up_only_later(lab, daemon):
    write_script(lab.folder / "hook", f'echo "$@" >>{lab.folder}/hooks')
    hooks = "\n".join(
        f'commands.{key} = ["{lab.folder}/hook", "{key}", "{{name}}"]' for key in ("before_sleep", "after_wake")
    )
    group = daemon.by_command(extra=f'{hooks}\nboot_timeout = "12s"')
    daemon.configure(group, repair='{ retry_quarantined = true, backoff = "5s", attempts = 9 }', stage_size=2)
    daemon.skip_proofs().start().wait_until_asleep()
    assert daemon.cli("nagios", "node1").startswith("GRIDNAP OK - node1 is asleep")

    lab.room.broken.add("node2")
    said = daemon.cli("maintenance", "node[1-2]", "--reason", "new BIOS", "--until", "2h", "--wait", "--json", status=1)
    assert json.loads(said)["never_came_up"] == ["node2"]
    assert "node2 is down" in daemon.cli("nagios", status=2)
    job = lab.submit(node="node1")
    daemon.stop(signal.SIGKILL)
    lab.room.broken.clear()
    daemon.start()
    wait_for(lambda: {node["maintenance"] for node in daemon.nodes().values()} == {"ready"}, 180, what=daemon.nodes)
    assert (lab.runs(), "new BIOS" in daemon.cli("maintenance"), daemon.warnings()) == ([], True, "")

    daemon.cli("maintenance", "node[1-2]", "--end")
    wait_for(lambda: job in lab.ends(), what=daemon.status)
    daemon.cli("release")
    wait_for(lambda: not lab.traces() and not lab.unfinished(), what=lab.traces)

    def hooked():
        return [line.split()[0] for line in (lab.folder / "hooks").read_text().splitlines() if "node1" in line]

    wait_for(lambda: hooked()[-1] == "after_wake")
    assert (hooked()[:2], lab.failures()) == (["before_sleep", "after_wake"], [])


def test_a_starved_queue_borrows_just_the_nodes_that_help_and_gives_them_back_after_a_crash(lab, daemon):
    lab.add_host_group("@short", "node1")
    lab.add_queue("short.q", hostlist="@short", slots=1)
    rule = '{ nodes = "node[2-3]", queue = "short.q", host_group = "@short", after = "2s" }'
    daemon.configure(lending=rule).skip_proofs().start().wait_until_asleep()
    write_script(lab.folder / "home/await", f"while [ ! -e {lab.folder}/go ]; do sleep 0.2; done")
    hopeless = lab.qsub("-q short.q -l h=master")
    jobs = [lab.qsub("-q short.q", f"{lab.folder}/home/await") for _ in range(2)]
    wait_for(lambda: len(lab.runs()) == 2, what=daemon.status)
    daemon.wait_for_readings(4)
    assert len(lab.run("qconf -shgrp_resolved @short").split()) == 2
    assert sorted(filter(None, (node["lent_to"] for node in daemon.nodes().values()))) == ["short.q"]

    daemon.stop(signal.SIGKILL)
    (lab.folder / "go").touch()
    daemon.start()
    wait_for(lambda: lab.run("qconf -shgrp_resolved @short").split() == ["node1"], what=daemon.status)
    lab.run(f"qdel {hopeless}")
    assert (sorted(lab.ends()), lab.failures()) == (sorted(jobs), [])
