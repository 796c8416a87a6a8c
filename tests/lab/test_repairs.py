"""Each repair, on the real engines."""

import pytest

from tests.lab.bmc import write_script
from tests.support import wait_for

EVERY_ENGINE = pytest.mark.parametrize("engine", ["sge", "oar", "slurm"])
TWO_NODES = pytest.mark.parametrize("lab", [{"node_count": 2}], indirect=True)


def repairing(daemon, keys, *groups, **cluster):
    daemon.configure(*groups, repair=f'{{ grace = "4s", {keys} }}', **{"idle": '"1h"'} | cluster)
    daemon.skip_proofs(has_seen_bmcs=True).start()
    wait_for(lambda: set(daemon.states().values()) == {"idle"}, what=daemon.nodes)


def checked_by_file(lab, daemon):
    """A node is sick while a file of its name exists."""
    write_script(lab.folder / "health", f'[ ! -e {lab.folder}/sick-$1 ] || {{ echo "no scratch"; exit 1; }}')
    return daemon.by_command(extra=f'commands.health = ["{lab.folder}/health", "{{name}}"]')


def queue_errors(lab):
    """Without the alarm of a node that packing has closed."""
    return [state.replace("a", "") for state in lab.queue_states().values()]


def has_logged(daemon, text):
    return wait_for(lambda: text in daemon.log.read_text(), 180, what=daemon.nodes)


@EVERY_ENGINE
@TWO_NODES
def test_a_dead_daemon_is_restarted_and_its_job_goes_on_but_an_admins_node_is_left(lab, daemon):
    repairing(daemon, f'restart_command = "{lab.restart_line.format(lab=lab.folder)}"')
    write_script(lab.folder / "home/await", f"while [ ! -e {lab.folder}/go ]; do sleep 0.2; done")
    job = lab.submit(f"{lab.folder}/home/await", "node1")
    wait_for(lambda: lab.ran_on(job))
    lab.disable("node2")
    wait_for(lambda: daemon.states()["node2"] == "held")
    lab.kill_node_daemon("node1"), lab.kill_node_daemon("node2")
    has_logged(daemon, "node1: repaired")
    (lab.folder / "go").touch()
    wait_for(lambda: job in lab.ends())
    later = lab.submit(node="node1")
    wait_for(lambda: later in lab.ends(), 180, what=lab.unfinished)
    assert (lab.ran_on(job), "node2: repair" in daemon.log.read_text()) == (["node1"], False)


def test_a_job_that_breaks_queues_is_named_and_they_are_cleared_once_it_has_gone_and_they_are_healthy(lab, daemon):
    write_script(lab.folder / "prolog", '[ "$JOB_NAME" != bad ]')
    lab.run(f"qconf -mattr queue prolog {lab.folder}/prolog all.q")
    repairing(daemon, "clear_errors = true", checked_by_file(lab, daemon))
    job = lab.qsub("-N bad")
    wait_for(lambda: f"job {job} of alice has put 3 queues" in daemon.warnings(), what=daemon.status)
    wait_for(lambda: all("none is cleared" in daemon.reason(node) for node in lab.nodes), what=daemon.nodes)
    assert queue_errors(lab) == ["E"] * 3

    (lab.folder / "sick-node3").touch()
    lab.run(f"qdel {job}")
    wait_for(lambda: "no scratch" in daemon.reason("node3"), what=daemon.nodes)
    wait_for(lambda: queue_errors(lab) == ["", "", "E"], what=lab.queue_states)
    (lab.folder / "sick-node3").unlink()
    wait_for(lambda: queue_errors(lab) == [""] * 3 and not daemon.warnings(), what=daemon.status)


@pytest.mark.parametrize("engine", ["oar", "slurm"])
@TWO_NODES
def test_a_node_that_the_engine_took_out_returns_once_healthy_unless_a_person_has_had_a_hand(lab, daemon):
    repairing(daemon, "return_nodes = true", checked_by_file(lab, daemon))
    (lab.folder / "sick-node1").touch()
    if lab.engine == "slurm":
        lab.run("scontrol update NodeName=node2 State=DOWN Reason='new disk'")
        lab.room.switch("off", "node1"), lab.room.switch("on", "node1")  # "unexpectedly rebooted"
    else:
        lab.disable("node2")
        lab.sql("UPDATE resources SET state = 'Suspected', state_num = 3 WHERE host IN ('node1', 'node2')")
    wait_for(lambda: "no scratch" in daemon.reason("node1"), what=daemon.nodes)
    (lab.folder / "sick-node1").unlink()
    has_logged(daemon, "node1: repaired")
    job = lab.submit(node="node1")
    wait_for(lambda: job in lab.ends(), what=lab.unfinished)
    assert (lab.traces(), daemon.states()["node2"]) == (["node2"], "held")


@EVERY_ENGINE
def test_a_hung_node_is_cycled_and_after_a_power_cut_all_that_can_be_are_powered_on(lab, daemon):
    for node in ("node1", "node2"):
        lab.start_bmc(node)
    keys = f'power_cycle = true, power_on = true, return_nodes = true, restart_command = "{lab.restart_line}"'
    groups = daemon.by_ipmi("node[1-2]", extra='boot_timeout = "30s"'), daemon.by_command("node3", status=False)
    repairing(daemon, keys.format(lab=lab.folder), *groups, stage_size=1)
    lab.nodes["node1"].freeze()
    has_logged(daemon, "node1: repaired")
    wait_for(lambda: len(lab.room.log) >= 3)
    assert [(entry.verb, entry.node) for entry in lab.room.log] == [(v, "node1") for v in ("off", "on", "ready")]

    daemon.stop()
    position = len(lab.room.log)
    for node in lab.nodes:
        lab.room.switch("off", node)
    wait_for(lambda: not any(map(lab.room.is_on, lab.nodes)))
    daemon.start()
    wait_for(lambda: "node3: it went down in what looks like a power cut" in daemon.warnings(), 180, what=daemon.nodes)
    wait_for(lambda: list(daemon.states().values()) == ["idle", "idle", "unknown"], 180, what=daemon.nodes)
    wait_for(lambda: len(lab.room.log) >= position + 7)  # the engine may see a node before the room notes it as ready
    assert [entry.verb for entry in lab.room.log[position + 3 :]] == ["on", "ready"] * 2
    job = lab.submit(node="node2")
    wait_for(lambda: job in lab.ends(), what=lab.unfinished)


def test_a_node_that_was_switched_on_by_hand_is_left_on(lab, daemon):
    repairing(daemon, 'leave_on = "1h"', idle='"1s"')
    daemon.wait_until_asleep()
    lab.room.switch("on", "node1")
    wait_for(lambda: "someone switched it on, so it stays on" in daemon.reason("node1"), what=daemon.nodes)
    daemon.wait_for_readings(4)
    assert lab.room.is_on("node1")
