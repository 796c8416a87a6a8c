"""Awkward moments to die at, to be overtaken by an admin, or to have the clock set."""

import dataclasses

import pytest

from controller.allocator import rebasing
from controller.allocator.phases import Phase
from controller.allocator.records import JobRecord, NodeRecord
from controller.model.actions import HARD_OFF
from tests.allocator.failing import BMC, Site
from tests.allocator.test_parking import Booting
from tests.simulation import Simulation


def test_a_disable_made_while_the_daemon_was_dead_stays_though_the_journal_meant_to_close_the_node():
    sim = Simulation("n1")
    sim.until(lambda: sim.phase("n1") is Phase.CLOSING)
    sim.restart(actions_happened=False, down_s=600)
    sim.world.nodes["n1"].disabled = True
    sim.run(300)
    assert (sim.world.nodes["n1"].closed, sim.states(), sim.off()) == (False, {"n1": "held"}, [])


def test_a_former_sleeper_that_now_runs_the_daemon_is_opened():
    sim = Simulation("n[1-2]", own_host="n1")
    sim.world.nodes["n1"].closed = True
    sim.until(lambda: not sim.world.nodes["n1"].closed, 30)
    assert (sim.run(300).off(), sim.states()["n1"]) == (["n2"], "held")


def test_a_halt_goes_on_after_a_restart_on_a_clock_that_was_set_back():
    sim = Simulation("n1")
    sim.world.ignores.add(("n1", "off"))
    sim.until(lambda: sim.phase("n1") is Phase.HALTING)
    sim.run(5).restart(down_s=-30 * 86400)
    sim.until(lambda: sim.states() == {"n1": "idle"}, 900)


@pytest.mark.parametrize(
    ("kind", "moments"), [(NodeRecord, rebasing._NODE_MOMENTS), (JobRecord, rebasing._JOB_MOMENTS)]
)
def test_every_moment_in_a_record_is_rebased(kind, moments):
    named = {field.name for field in dataclasses.fields(kind) if field.name.endswith(("since", "_at", "_until"))}
    assert named - {"halts_at"} == set(moments)


def test_a_halt_that_never_left_is_no_fault_of_the_node_where_the_engine_awaits_a_boot():
    sim = Booting("n1")
    sim.until(lambda: sim.phase("n1") is Phase.HALTING)
    sim.restart(actions_happened=False, down_s=3600)
    sim.submit()
    sim.until(lambda: sim.world.running, 900)
    assert not sim.events("quarantine")


def test_a_node_that_hung_in_its_halt_and_was_reset_by_hand_is_not_forced_off():
    sim = Site("n1", f"{BMC}\nhard_off = true")
    record = sim.cluster.nodes["n1"].record
    record.bmc_seen_for = record.proven_for
    sim.world.ignores.add(("n1", "off"))
    sim.until(lambda: record.halt_sent_at)
    sim.world.hung.add("n1")
    sim.run(30).world.hung.clear()
    sim.until(lambda: sim.events("halt-failed"), 900)
    assert ("off", "n1", HARD_OFF) not in sim.world.switchings


def test_a_node_that_the_engine_will_not_take_back_is_not_taken_back_again_and_again():
    sim = Booting("n1", **{"repair.retry_quarantined": "true"})
    sim.world.ignores.add(("n1", "off"))
    sim.until(lambda: sim.events("quarantine"))
    sim.cluster.nodes["n1"].record.closed = frozenset({"all.q"})
    assert not sim.run(600).events("came-back")
