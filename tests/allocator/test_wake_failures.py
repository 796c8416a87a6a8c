"""Wakes that are slow, that fail, or that someone else gets to first."""

import pytest

from controller.allocator.node.states import Booting, PoweringOff, PreparingWake, Reopening
from controller.daemon.checks.site import _check_in_engine
from controller.errors import GridnapError
from tests.simulation import BOOT_S, COMMANDS, Simulation

NO_POWER_READING = COMMANDS.replace(', status = ["x"]', "")
WOL = 'sleep = "ssh"\nwake = "wol"\nmac.n1 = "02:00:00:00:00:01"'


def test_a_slow_probe_is_not_cut_short_by_the_next_packet():
    sim = Simulation("n1", WOL, top="[ssh]").all_asleep()
    sim.takes_s["Probe"] = 40
    sim.submit()
    sim.until(lambda: sim.world.running, 300)


@pytest.mark.parametrize("group", [WOL, NO_POWER_READING])
def test_a_signal_lost_on_a_node_that_is_still_shutting_down_is_sent_again(group):
    sim = Simulation("n1", group, top="[ssh]", proven=False)
    sim.world._halt_s = 90
    sim.until(lambda: sim.status()["nodes"][0]["proven"], 400)


def test_a_node_that_was_on_already_teaches_nothing_about_its_boot():
    sim = Simulation("n1", NO_POWER_READING, poll='"20s"').all_asleep()
    sim.world.nodes["n1"].up_at = sim.now
    sim.order("wake", "n1")
    sim.until(lambda: sim.events("opened"))
    assert sim.cluster.nodes["n1"].history.boot_s == BOOT_S


def woken_and_still_starting(group=COMMANDS):
    sim = Simulation("n1", group).all_asleep()
    sim.world.starting.add("n1")
    sim.submit()
    sim.run(BOOT_S + 60)
    assert (sim.state_of("n1"), bool(sim.world.running)) == (Booting, False)
    return sim


@pytest.mark.parametrize("restarts", [False, True])
def test_a_node_reopens_as_soon_as_its_daemon_has_registered_and_no_sooner(restarts):
    sim = woken_and_still_starting()
    if restarts:
        sim.restart()
    assert not sim.run(30).world.running
    sim.world.starting.clear()
    sim.until(lambda: sim.world.running, 10)


def test_a_measured_boot_lasts_until_the_node_takes_jobs():
    sim = woken_and_still_starting()
    sim.world.starting.clear()
    sim.until(lambda: sim.world.running, 10)
    assert sim.cluster.nodes["n1"].history.boot_s == pytest.approx((BOOT_S + BOOT_S + 60) / 2, abs=3)


def test_check_finds_no_fault_in_a_daemon_that_is_starting():
    world = Simulation("n1").world
    view = world.read().nodes["n1"]
    world.starting.add("n1")
    assert not list(_check_in_engine(world, "n1", view, is_up=True))


def test_a_starting_node_says_so_and_its_health_is_asked_once_it_has_registered():
    sim, checks = woken_and_still_starting(), []
    sim.world.health = lambda node: checks.append(node) or ""
    assert "its engine daemon is still starting" in sim.run(30).reason("n1")
    sim.world.starting.clear()
    sim.until(lambda: sim.world.running, 10)
    assert checks == ["n1"]


@pytest.mark.parametrize("fails", [False, True], ids=["silent", "failed"])
def test_one_lost_probe_after_the_boot_timeout_does_not_quarantine_a_node_that_has_answered(fails):
    sim = Simulation("n1", f'{COMMANDS}\nboot_timeout = "{BOOT_S + 30}s"').all_asleep()
    sim.world.starting.add("n1")
    sim.submit()
    sim.run(BOOT_S + 45)
    answers = sim.world.answers

    def lose_one(node):
        sim.world.answers = answers
        if fails:
            raise GridnapError("qping failed")
        return False

    sim.world.answers = lose_one
    sim.run(15).world.starting.clear()
    sim.until(lambda: sim.world.running, 10)
    assert (sim.world.answers, sim.events("quarantine")) == (answers, [])


def test_a_node_that_boots_again_in_its_wake_has_its_start_awaited_anew():
    sim = woken_and_still_starting()
    sim.world.switch_off("n1", "hand")
    sim.until(sim.off)
    sim.world.switch_on("n1", "hand")
    assert not sim.run(BOOT_S + 60).world.running
    sim.world.starting.clear()
    sim.until(lambda: sim.world.running, 10)


def test_a_daemon_that_never_says_it_has_registered_strands_no_node():
    sim = woken_and_still_starting()
    sim.until(lambda: sim.world.running, 90)


@pytest.mark.parametrize(
    ("group", "cause"), [(COMMANDS, "its power was still off"), (NO_POWER_READING, "it stopped answering")]
)
def test_a_node_whose_daemon_dies_before_it_has_registered_is_not_reopened(group, cause):
    sim = woken_and_still_starting(group)
    sim.world.switch_off("n1", "hand")
    sim.world.ignores.add(("n1", "on"))
    sim.until(lambda: sim.events("quarantine"))
    assert not sim.events("opened")
    assert cause in sim.reason("n1")


def test_a_node_quarantined_as_sick_stays_disabled_through_its_repair():
    sim = Simulation("n1").all_asleep()
    sim.world.illness["n1"] = "no scratch disk"
    sim.submit()
    sim.until(lambda: sim.events("quarantine"))
    sim.world.switch_off("n1", "hand")
    sim.run(300).world.switch_on("n1", "hand")
    sim.world.illness.clear()
    assert "it stays closed to jobs" in sim.run(300).reason("n1")
    assert sim.world.waiting
    sim.order("unhold", "n1")
    sim.until(lambda: sim.world.running, 60)


@pytest.mark.parametrize("remedy", ["hold", "switch on by hand"])
def test_a_common_fault_ends_when_its_nodes_are_dealt_with(remedy):
    sim = Simulation("n[1-4]").all_asleep()
    sim.submit(slots=2, run_s=1000)
    sim.until(lambda: sim.world.running)
    sim.world.ignores = {(name, "on") for name in ("n2", "n3", "n4")}
    sim.order("wake", "n[2-4]")
    assert "if they are dead, hold them" in sim.run(3600).reason("n1")
    assert len(sim.events("wake-failed")) < 20
    if remedy == "hold":
        sim.order("hold", "n[2-4]")
    else:
        for name in ("n2", "n3", "n4"):
            sim.world.nodes[name].up_at = sim.now
    sim.until(lambda: "n1" in sim.off(), 600)


def test_a_pause_of_everything_before_the_signal_is_no_failed_wake():
    sim = Simulation("n1").all_asleep()
    sim.submit()
    sim.until(lambda: sim.state_of("n1") is PreparingWake)
    sim.order("pause-all")
    assert (sim.run(900).states(), sim.signalled()) == ({"n1": "asleep"}, [])


def test_a_long_restart_during_a_halt_is_no_failed_halt():
    sim = Simulation("n1", NO_POWER_READING)
    sim.until(lambda: sim.state_of("n1") is PoweringOff)
    sim.restart(down_s=7200)
    assert (sim.run(60).states(), sim.events("halt-failed")) == ({"n1": "asleep"}, [])


def test_a_hold_cancels_an_order_to_wake_and_a_later_order_overrides_the_hold():
    sim = Simulation("n1").all_asleep()
    sim.order("wake", "n1")
    sim.run(5).order("hold", "n1")
    assert sim.run(600).world.nodes["n1"].closed
    sim.order("wake", "n1")
    assert (sim.run(600).world.nodes["n1"].closed, sim.off(), sim.states()) == (False, [], {"n1": "held"})


def test_a_disable_after_a_crash_in_the_reopening_is_kept():
    sim = Simulation("n1").all_asleep()
    sim.submit()
    sim.until(lambda: sim.state_of("n1") is Reopening)
    sim.restart(down_s=600)
    sim.world.nodes["n1"].disabled = True
    sim.until(lambda: not sim.world.nodes["n1"].closed, 30)
    assert sim.run(10).cluster.nodes["n1"].is_disabled


def test_a_failed_wake_is_retried_by_each_method_then_quarantined_and_replaced():
    group = 'sleep = "command"\nwake = ["wol", "command"]\ncommands = { sleep = ["x"], wake = ["x"], status = ["x"] }'
    sim = Simulation("n[1-2]", group + '\nmac = { n1 = "02:00:00:00:00:01", n2 = "02:00:00:00:00:02" }').all_asleep()
    sim.world.ignores = {("n1", "on")}
    sim.submit()
    sim.until(lambda: sim.world.running, 200)
    methods = [method for _, node, method in sim.world.switchings if node == "n1"]
    assert methods[:4] == ["wol", "wol", "command", "command"]
    assert sim.run(5).states() == {"n1": "quarantined", "n2": "busy"}

    # Switched on by hand it serves jobs, but it is not trusted to sleep until an admin says so.
    sim.world.ignores.clear()
    sim.world.switch_on("n1", "hand")
    assert (sim.run(1000).off(), sim.world.nodes["n1"].closed) == (["n2"], False)
    sim.order("unhold", "n1")
    assert sim.run(500).events("wake")[-1].reason == "to prove that it wakes"


def test_a_node_that_never_woke_does_not_count_as_on_though_the_engine_says_so(monkeypatch):
    sim = Simulation("n1").all_asleep()
    sim.world.ignores.add(("n1", "on"))
    sim.submit()
    sim.until(lambda: sim.events("quarantine"))
    monkeypatch.setattr(sim.world, "_is_heard", lambda *_: True)
    assert sim.run(30).status()["clusters"][0]["machines_on"] == 0


def test_a_booting_node_whose_close_has_gone_is_closed_again():
    sim = Simulation("n1").all_asleep()
    sim.order("wake", "n1")
    sim.run(20).world.nodes["n1"].closed = False
    assert (sim.run(20).world.nodes["n1"].closed, sim.states()) == (True, {"n1": "waking"})


def test_an_unhealthy_node_stays_closed_and_another_is_woken():
    sim = Simulation("n[1-2]").all_asleep()
    sim.world.illness["n1"] = "no scratch disk"
    sim.submit(run_s=2000)
    assert sim.run(900).states() == {"n1": "quarantined", "n2": "busy"}
    assert "no scratch disk" in sim.reason("n1")
    assert sim.world.nodes["n1"].closed


def test_many_failed_wakes_mean_a_common_cause():
    sim = Simulation("n[1-8]").all_asleep()
    sim.world.ignores = {(name, "on") for name in sim.world.nodes}
    sim.submit(slots=8)
    sim.until(lambda: sim.events("common-fault"))
    for _ in range(1000):
        states = list(sim.run(1).states().values())
        assert states.count("waking") <= 1
        assert "quarantined" not in states
    sim.world.ignores.clear()
    sim.until(lambda: sim.world.running, 600)
    sim.all_asleep()


def test_several_bad_nodes_among_good_ones_are_no_common_cause():
    sim = Simulation("n[1-8]", NO_POWER_READING).all_asleep()
    sim.world.ignores = {(name, "on") for name in ("n1", "n2", "n3")}
    sim.submit(slots=8)
    assert list(sim.run(900).states().values()).count("quarantined") == 3
    assert sim.events("common-fault") == []


@pytest.mark.parametrize(("unheard_s", "woken"), [(30, ["n1"]), (300, ["n1", "n2"])])
def test_a_node_that_the_engine_misses_just_after_its_wake_is_given_a_minute(unheard_s, woken):
    sim = Simulation("n[1-2]").all_asleep()
    sim.submit()
    sim.until(lambda: sim.state_of("n1") is Reopening)
    sim.world.nodes["n1"].up_at = sim.now + unheard_s
    assert sim.run(200).signalled() == woken
