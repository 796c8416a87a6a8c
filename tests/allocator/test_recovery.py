"""Awkward moments to die at, to be overtaken by an admin, or to have the clock set."""

from controller.allocator.node.node import NodeRecord
from controller.allocator.node.parts import Fault, History, Intent, Maintenance, Tries
from controller.allocator.node.states import Draining, PoweringOff, Sleep, VerifiedEmpty
from controller.allocator.records import ClusterRecord, JobRecord, Records
from controller.model.actions import HARD_OFF
from tests.allocator.failing import BMC, Site
from tests.allocator.test_standby import SlurmLike
from tests.simulation import Simulation


def test_a_disable_made_while_the_daemon_was_dead_stays_though_the_journal_meant_to_close_the_node():
    sim = Simulation("n1")
    sim.until(lambda: sim.state_of("n1") is Draining)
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
    sim.until(lambda: sim.state_of("n1") is PoweringOff)
    sim.run(5).restart(down_s=-30 * 86400)
    sim.until(lambda: sim.states() == {"n1": "idle"}, 900)


def test_every_moment_in_the_records_is_rebased_and_no_duration_or_calendar_time_is():
    def records(at):
        state = PoweringOff(since=at, proof=VerifiedEmpty(at), sleep=Sleep(halt_sent_at=at))
        intent = Intent(left_on_until=at, unshed_until=at, maintenance=Maintenance("root", until_epoch_s=5000.0))
        history = History(boot_s=90.0, woke_at=at, halts_at=(at, at), no_sleep_until=at, fault=Fault(at))
        history.repairs, history.watts = {"restart": Tries(2, at)}, {"idle": (95.0, 3)}
        job = JobRecord(needed_at=at, delay_s=30.0, retry_at=at)
        return Records(ClusterRecord(alive_at=at), {"n1": NodeRecord(state, intent, history)}, {"7": job})

    assert records(9000.0).rebased(["n1"], 1000.0) == records(1000.0)
    assert records(500.0).rebased(["n1"], 1000.0) == records(500.0)


def test_a_halt_that_never_left_is_no_fault_of_the_node_where_the_engine_awaits_a_boot():
    sim = SlurmLike("n1")
    sim.until(lambda: sim.state_of("n1") is PoweringOff)
    sim.restart(actions_happened=False, down_s=3600)
    sim.submit()
    sim.until(lambda: sim.world.running, 900)
    assert not sim.events("quarantine")


def test_a_node_that_hung_in_its_halt_and_was_reset_by_hand_is_not_forced_off():
    sim = Site("n1", f"{BMC}\nhard_off = true")
    node = sim.cluster.nodes["n1"]
    node.history.bmc_seen_with = node.wake_config_hash
    sim.world.ignores.add(("n1", "off"))
    sim.until(lambda: node.sleep.halt_sent_at)
    sim.world.hung.add("n1")
    sim.run(30).world.hung.clear()
    sim.until(lambda: sim.events("halt-failed"), 900)
    assert ("off", "n1", HARD_OFF) not in sim.world.switchings


def test_a_node_that_the_engine_will_not_take_back_is_not_taken_back_again_and_again():
    sim = SlurmLike("n1", **{"repair.retry_quarantined": "true"})
    sim.world.ignores.add(("n1", "off"))
    sim.until(lambda: sim.events("quarantine"))
    sim.cluster.nodes["n1"].ours.closed_queues = frozenset({"all.q"})
    assert not sim.run(600).events("came-back")
