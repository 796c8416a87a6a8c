"""Maintenance, site hooks, long sleepers, and what a monitor is told."""

import pytest

from controller.cli.nagios import Level, judge
from controller.model.orders import Order, Verb
from controller.names import expand
from tests.allocator.failing import Site
from tests.allocator.test_limits import PlannedSite
from tests.simulation import BOOT_S, COMMANDS

HOOKS = COMMANDS.replace(" }", ', before_sleep = ["x"], after_wake = ["x"] }')


def maintain(site, nodes, for_s=None):
    order = Order(Verb.MAINTAIN, "root", tuple(expand(nodes)), "new BIOS", until_epoch_s=for_s and site.now + for_s)
    return site.tick([order]).replies[0]


def test_nodes_wake_in_stages_and_closed_and_those_that_never_came_up_are_listed():
    site = Site("n[1-6]", stage_size=2).all_asleep()
    site.world.ignores |= {(name, "on") for name in ("n1", "n2", "n3")}
    maintain(site, "n[1-6]", for_s=3000)
    job, booting = site.submit(), [0]
    site.until(
        lambda: (
            booting.append(list(site.states().values()).count("waking"))
            or set(site.field("maintenance").values()) == {"ready", "failed"}
        )
    )
    assert (max(booting), site.off(), site.world.running) == (2, ["n1", "n2", "n3"], {})
    assert "n[1-3]: never came up for its maintenance" in site.warnings()
    assert "in maintenance by root (new BIOS) until" in site.reason("n4")
    site.restart()
    assert (site.run(600).off(), site.states()["n4"], site.world.running) == (["n1", "n2", "n3"], "held", {})
    site.until(lambda: job not in [waiting.id for waiting in site.world.waiting])


def test_a_busy_node_drains_and_an_admins_own_disable_outlasts_the_maintenance():
    site = Site(idle='"9h"')
    site.world.nodes["n2"].disabled = True
    site.submit(run_s=200)
    maintain(site.run(10), "n[1-2]")
    assert site.run(30).field("maintenance") == {"n1": "draining", "n2": "ready", "n3": None, "n4": None}
    assert site.closed() == ["n1", "n2"]  # n2 too, or it would take jobs once the admin enabled it
    site.until(lambda: site.field("maintenance")["n1"] == "ready")
    site.order("end-maintenance", "n[1-2]")
    assert (site.run(30).closed(), site.states()["n2"]) == ([], "held")


def test_a_node_is_ready_only_by_a_good_reading_from_after_its_close():
    site = Site("n1", idle='"9h"', poll='"60s"')
    site.takes_s["Reading"] = 20
    site.run(30).submit(run_s=300)
    maintain(site, "n1")
    site.until(lambda: site.field("maintenance")["n1"] == "ready")
    assert not site.world.running
    site.world.is_away = True
    assert site.run(100).field("maintenance")["n1"] == "draining"


@pytest.mark.parametrize("ending", [("end-maintenance", "n1"), ("release",)], ids=" ".join)
@pytest.mark.parametrize("registers", [True, False])
def test_a_daemon_that_is_starting_at_the_end_is_awaited_for_a_while(ending, registers):
    site = Site("n1", idle='"9h"').run(10)
    maintain(site, "n1")
    site.run(30).world.starting.add("n1")
    site.submit()
    site.order(*ending)
    assert not site.run(60).world.running
    assert "its engine daemon is still starting" in site.reason("n1")
    if registers:
        site.world.starting.clear()
    site.until(lambda: site.world.running, 10 if registers else 90)


def test_a_sleeper_woken_for_maintenance_says_that_its_daemon_is_starting():
    site = Site("n1").all_asleep()
    site.world.starting.add("n1")
    maintain(site, "n1")
    assert site.run(BOOT_S + 30).reason("n1").endswith("; its engine daemon is still starting")


def test_a_reboot_that_the_probes_of_a_maintenance_miss_has_its_start_awaited_in_full():
    site = Site("n1", idle='"9h"').run(10)
    maintain(site, "n1")
    site.run(30).world.starting.add("n1")
    site.run(100).submit()  # from here on it is another start, for all that the probes can tell
    site.order("end-maintenance", "n1")
    assert not site.run(100).world.running
    site.until(lambda: site.world.running, 40)


def test_a_node_reopens_only_once_it_is_up_and_healthy_and_is_not_switched_on_meanwhile():
    site = Site("n1", idle='"9h"').run(10)
    maintain(site, "n1", for_s=100)
    site.run(30).world.cut_power("n1")
    site.world.illness["n1"] = "no scratch"
    assert (site.run(300).signalled(), site.closed()) == ([], ["n1"])
    site.order("wake", "n1")
    assert (site.run(200).off(), site.closed(), "no scratch" in site.reason("n1")) == ([], ["n1"], True)
    site.world.illness.clear()
    site.until(lambda: site.states()["n1"] == "idle", 30)


@pytest.mark.parametrize("after_s", range(60, 76))
def test_it_catches_a_node_at_any_point_of_its_sleep(after_s):
    site = Site("n1").run(after_s)
    maintain(site, "n1")
    site.until(lambda: site.field("maintenance")["n1"] == "ready", 400)
    assert (site.run(200).off(), site.closed()) == ([], ["n1"])
    site.order("release")
    site.until(lambda: site.states()["n1"] == "idle" and not site.closed(), 30)


def test_a_held_node_is_refused():
    site = Site().run(5)
    site.order("hold", "n1")
    assert maintain(site, "n[1-2]").refused == {"n1": "held by root"}


def test_hooks_run_on_a_closed_node_before_its_halt_and_on_an_open_one_after_its_wake():
    site = Site("n1", HOOKS).all_asleep()
    site.restart()
    site.submit()
    site.until(lambda: site.world.running)
    assert site.run(10).world.hooks == [("before", "n1", True, True), ("after", "n1", False, True)]


def test_a_failing_hook_calls_the_sleep_off_and_is_undone():
    site = Site("n1", HOOKS)
    site.world.failing_hooks |= {"before", "after"}
    site.until(lambda: len(site.world.hooks) == 2)
    assert (site.run(5).off(), site.closed(), len(site.events("hook-error"))) == ([], [], 2)
    assert len(site.run(1000).world.hooks) < 14


def test_the_second_look_comes_after_a_slow_hook():
    site = Site("n1", HOOKS)
    site.takes_s["Hook"] = 200
    site.until(site.closed)
    site.run(100).world.nodes["n1"].jobs["late"] = 1
    assert (site.run(400).off(), site.closed()) == ([], [])


def test_long_sleepers_are_woken_in_stages_checked_and_put_back():
    site = Site(group=f'{COMMANDS}\nhealth_command = "x"', top="[ssh]", max_asleep='"1h"', stage_size=1).all_asleep()
    site.world.illness["n4"] = "no scratch"
    assert 3400 < site.until(site.signalled, 4000) < 3600
    assert len(site.run(50).signalled()) == 1
    site.until(lambda: site.states() == {"n1": "asleep", "n2": "asleep", "n3": "asleep", "n4": "quarantined"})
    assert site.signalled() == ["n1", "n2", "n3", "n4"]


def test_a_monitor_can_tell_asleep_from_down():
    site = Site(idle='"9h"').run(10)
    site.order("sleep", "n1"), site.order("hold", "n2")
    assert judge(site.run(100).status())[0] is Level.OK
    site.world.cut_power("n2", "n3")
    level, line = judge(site.run(100).status())
    assert site.field("condition") == {"n1": "asleep", "n2": "held", "n3": "down", "n4": "up"}
    assert (level, "n3 is down" in line, line.endswith("| up=1 asleep=1 held=1 down=1 degraded=0 unknown=0")) == (
        Level.CRITICAL,
        True,
        True,
    )
    site.world.is_away = True
    assert site.run(10).field("condition")["n4"] == "unknown"


def test_a_later_end_wakes_no_node_that_the_admin_has_switched_off_and_one_that_stays_down_is_told():
    site = Site("n1", idle='"9h"').run(10)
    maintain(site, "n1", for_s=300)
    site.run(30).world.cut_power("n1")
    maintain(site.run(100), "n1", for_s=500)
    assert (site.run(400).signalled(), site.field("condition")["n1"], site.warnings()) == ([], "held", "")
    assert (site.run(200).field("condition")["n1"], "after its maintenance" in site.warnings()) == ("down", True)


def test_a_node_that_loses_our_switch_in_its_maintenance_is_closed_again():
    site = Site("n1", idle='"9h"').run(10)
    maintain(site, "n1")
    site.run(30).world.nodes["n1"].closed = False
    site.submit(run_s=100)
    assert (site.run(30).field("maintenance")["n1"], site.closed()) == ("draining", ["n1"])
    site.until(lambda: site.field("maintenance")["n1"] == "ready", 100)


def test_a_node_whose_drain_an_admin_ends_in_its_maintenance_is_not_called_ready_until_it_is_ordered_anew():
    site = PlannedSite("n1", idle='"9h"').run(10)
    maintain(site, "n1")
    site.run(30).world.nodes["n1"].closed = False
    assert (site.run(30).field("maintenance")["n1"], "opened it" in site.warnings()) == ("open", True)
    maintain(site, "n1")
    assert site.run(30).field("maintenance")["n1"] == "ready"


def test_a_queue_in_error_does_not_keep_an_empty_node_from_being_ready():
    site = Site("n1", idle='"9h"')
    site.world.errors["n1"] = "7"
    maintain(site.run(10), "n1")
    assert site.cluster.nodes["n1"].observed.engine.trouble
    assert site.run(30).field("maintenance")["n1"] == "ready"
