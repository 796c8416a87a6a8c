"""Repairs, on a simulated cluster. tests/lab/test_repairs.py has the real engines."""

import math

import pytest

from controller.model.actions import HARD_OFF
from tests.allocator.failing import BMC, Site
from tests.simulation import COMMANDS

RESTART = 'restart_command = "start"'
EVERYTHING = f"{RESTART}, clear_errors = true, return_nodes = true, power_cycle = true, power_on = true"


def repairing(keys=EVERYTHING, names="n[1-4]", group=BMC, idle='"9h"', top="", **cluster):
    site = Site(names, group, top=f"{top}\n[ssh]", idle=idle, repair=f"{{ {keys} }}", **cluster)
    for node in site.cluster.nodes.values():
        node.history.bmc_seen_with = node.wake_config_hash
    return site.run(10)


def all_idle(site):
    return set(site.states().values()) == {"idle"}


def test_nothing_is_repaired_unless_the_settings_say_so():
    site = repairing("retry_quarantined = true", "n[1-40]")
    site.world.dead_daemons.add("n1"), site.world.hung.add("n2"), site.world.suspected.add("n3")
    site.world.errors["n4"] = ""
    site.run(1000)
    assert (site.world.remedies, site.world.switchings) == ([], [])


def test_a_dead_daemon_is_restarted_after_the_grace_time_beside_its_job():
    site = repairing(RESTART)
    site.submit(run_s=900)
    site.run(10).world.dead_daemons.add("n1")
    assert 120 <= site.until(lambda: site.world.remedies) < 150
    site.until(lambda: site.events("repaired"))
    assert (site.world.remedies, site.states()["n1"], site.world.switchings) == ([("restart", "n1")], "busy", [])


def test_the_grace_time_begins_anew_when_the_master_is_back():
    site = repairing(RESTART)
    site.world.dead_daemons.add("n1")
    site.run(60).world.is_away = True
    site.run(600).world.is_away = False
    assert site.until(lambda: site.world.remedies) >= 120


@pytest.mark.parametrize("who", ["hold", "disable", "pause", "maintenance", "dry run"])
def test_no_repair_goes_against_a_person(who):
    site = repairing(top="dry_run = true" if who == "dry run" else "")
    if who == "disable":
        site.world.nodes["n1"].disabled = True
    elif who != "dry run":
        site.order(who, "" if who == "pause" else "n1")
    site.run(20).world.dead_daemons.add("n1")
    assert (site.run(900).world.remedies, site.world.switchings) == ([], [])


def test_attempts_are_bounded_across_restarts_and_unhold_allows_more():
    site = repairing(f'{RESTART}, grace = "20s"')
    site.world.dead_daemons.add("n1"), site.world.hopeless.add("n1")
    for _ in range(5):
        site.run(300).restart()
    times_s = [event.time_s for event in site.run(100).events("repair")]
    assert (len(site.world.remedies), times_s[1] - times_s[0] >= 20, times_s[2] - times_s[1] >= 80) == (3, True, True)
    assert (len(site.events("repair-failed")), "n1: 3 attempts at restarting" in site.warnings()) == (1, True)
    site.world.hopeless.clear()
    site.order("unhold", "n1")
    site.until(lambda: all_idle(site) and not site.warnings(), 100)


def test_a_fault_that_keeps_coming_back_uses_its_attempts_up():
    site = repairing('clear_errors = true, grace = "5s"')
    for _ in range(6):
        site.world.errors["n1"] = ""
        site.run(200)
    assert len(site.world.remedies) == 3


@pytest.mark.parametrize("fault", ["errors", "suspected"])
def test_an_error_or_a_suspicion_ends_only_once_the_node_is_healthy(fault):
    site = repairing()
    site.world.illness["n1"] = "no scratch"
    site.world.errors.update(n1="7") if fault == "errors" else site.world.suspected.add("n1")
    assert (site.run(600).world.remedies, "no scratch" in site.reason("n1")) == ([], True)
    site.world.illness.clear()
    site.until(lambda: all_idle(site), 100)
    assert site.world.remedies == [("restore", "n1")]


def test_a_job_that_breaks_queue_after_queue_is_named_and_nothing_is_cleared_until_it_has_gone():
    site = repairing()
    job = site.submit()
    site.world.declines.add(job)
    site.world.errors |= dict.fromkeys(["n1", "n2", "n3"], job)
    assert (site.run(900).world.remedies, f"job {job} of alice has put 3 queues" in site.warnings()) == ([], True)
    site.world.waiting.clear()
    site.until(lambda: all_idle(site) and not site.warnings(), 200)


def test_when_many_fail_together_repairs_stop_but_a_later_single_fault_is_mended():
    site = repairing(names="n[1-8]")
    site.world.dead_daemons |= {"n1", "n2", "n3"}
    assert (site.run(900).world.remedies, "n[1-3]: failed together" in site.warnings()) == ([], True)
    site.restart()
    site.world.dead_daemons.add("n8")
    assert site.run(600).world.remedies == [("restart", "n8")]


@pytest.mark.parametrize("crash_after_s", [None, *range(300, 380, 5)])
def test_a_hung_node_is_closed_cycled_and_reopened(crash_after_s):
    site = repairing()
    site.world.hung.add("n1")
    if crash_after_s:
        site.run(crash_after_s).restart(actions_happened=bool(crash_after_s % 2))
    site.until(lambda: site.signalled() and all_idle(site))
    assert (site.world.switchings[0], site.closed()) == (("off", "n1", HARD_OFF), [])


@pytest.mark.parametrize(
    ("doubt", "said"), [("job", "holds a job"), ("bmc", "BMC has yet to be seen"), ("login", "wrong key")]
)
def test_no_power_cycle_in_doubt(doubt, said):
    site = repairing()
    if doubt == "job":
        site.submit(run_s=9000)
    site.cluster.nodes["n1"].history.bmc_seen_with *= doubt != "bmc"
    site.world.locked |= {"n1"} if doubt == "login" else set()
    site.run(10).world.hung.add("n1")
    assert (site.run(900).world.switchings, said in site.reason("n1"), said in site.warnings()) == ([], True, True)


def test_a_node_that_thaws_before_the_cut_is_reopened_instead():
    site = repairing()
    site.world.hung.add("n1")
    site.until(site.closed)
    site.world.hung.clear()
    site.until(lambda: all_idle(site))
    assert site.world.switchings == []


def test_after_a_power_cut_nodes_come_back_in_stages_but_not_those_that_were_meant_to_be_off():
    site = repairing(names="n[1-8]", stage_size=2)
    site.order("sleep", "n8"), site.order("hold", "n7")
    site.world.nodes["n6"].disabled = True
    site.until(lambda: site.off() == ["n8"])
    site.world.cut_power(*site.world.nodes)
    site.restart(down_s=600)
    booting = [0]
    site.until(
        lambda: (
            booting.append(sum(site.now < n.up_at < math.inf for n in site.world.nodes.values()))
            or len(site.off()) == 3
        )
    )
    site.run(600)
    assert (site.off(), max(booting), site.closed()) == (["n6", "n7", "n8"], 2, ["n8"])


def test_one_node_that_is_off_by_itself_is_left_off():
    site = repairing()
    site.world.cut_power("n1")
    assert (site.run(900).signalled(), "someone may have meant that" in site.reason("n1")) == ([], True)


def test_nodes_that_need_a_button_are_listed_and_stop_no_sleep():
    unread = COMMANDS.replace(', status = ["x"]', "")
    site = repairing(names="n[1-3]", group=f'{BMC}\n[[cluster.nodes]]\nnames = "m[1-2]"\n{unread}')
    site.world.ignores |= {(name, "on") for name in ("n1", "n2", "n3")}
    site.world.cut_power(*site.world.nodes)
    site.run(1200)
    assert "m[1-2]: it went down in what looks like a power cut, and needs its button" in site.warnings()
    assert "n[1-3]: quarantined; it may need its button pressed" in site.warnings()
    assert (site.signalled(), site.cluster.sleep_brake) == (["n1", "n2", "n3"], "")


def quarantined(keys="retry_quarantined = true", group=COMMANDS):
    site = repairing(keys, "n1", group, idle='"60s"').all_asleep()
    site.world.ignores.add(("n1", "on"))
    site.order("wake", "n1")
    site.until(lambda: site.states()["n1"] == "quarantined")
    return site


def test_a_quarantined_node_is_tried_again_and_taken_back_when_its_wake_works():
    site = quarantined()
    site.until(lambda: len(site.events("wake-failed")) == 2)
    site.world.ignores.clear()
    site.until(lambda: site.states()["n1"] == "idle")
    assert (site.warnings(), site.all_asleep().off()) == ("", ["n1"])


def test_its_tries_are_bounded():
    assert len(quarantined('retry_quarantined = true, backoff = "10s"').run(3000).events("wake")) == 1 + 3


def test_a_node_that_was_quarantined_as_sick_is_taken_back_once_healthy():
    site = repairing("retry_quarantined = true", "n1", f'{COMMANDS}\nhealth_command = "x"', idle='"60s"').all_asleep()
    site.world.illness["n1"] = "no scratch"
    site.order("wake", "n1")
    site.until(lambda: site.states()["n1"] == "quarantined")
    assert site.run(900).closed() == ["n1"]
    site.world.illness.clear()
    site.until(lambda: site.states()["n1"] == "idle" and not site.closed(), 200)


def test_a_node_whose_wake_never_works_is_stranded_only_once_more():
    site = quarantined('retry_quarantined = true, attempts = 1, backoff = "10s"')
    for _ in range(2):
        site.run(600)
        site.world.nodes["n1"].up_at = site.now
        site.run(600)
    assert (site.off(), site.states()["n1"]) == ([], "quarantined")


def test_a_node_that_someone_switched_on_is_left_on_for_a_while():
    site = repairing('leave_on = "30m"', idle='"60s"').all_asleep()
    site.world.switch_on("n1", "hand")
    site.until(lambda: site.states()["n1"] == "idle")
    assert "someone switched it on" in site.reason("n1")
    site.run(300).restart()
    assert 1400 < site.until(lambda: "n1" in site.off()) < 1600


@pytest.mark.parametrize("was_off_s", [0, 1000])
def test_a_node_that_boots_is_not_taken_for_hung(was_off_s):
    site = repairing()
    site.world.cut_power("n1")
    site.run(was_off_s).world.nodes["n1"].up_at = site.now + 250
    site.until(lambda: site.world.answers("n1") and all_idle(site))
    assert site.world.switchings == []


def test_neither_a_later_battery_test_nor_anothers_fault_makes_a_power_cut():
    site = repairing(top='[[ups]]\nname = "u"\naddress = "x"')
    site.world.cut_power("n1")
    site.run(200).world.dead_daemons.add("n3")
    site.tell("ups", "u", on_battery=True).tell("ups", "u", on_battery=False)
    assert site.run(600).signalled() == []
    site.world.cut_power("n2")
    assert site.run(300).signalled() == ["n2"]


def test_a_hold_in_a_power_cycle_does_not_leave_the_node_off_for_good():
    site = repairing()
    site.world.hung.add("n1")
    site.until(lambda: site.world.switchings)
    site.order("hold", "n1")
    assert site.run(100).signalled() == []
    site.order("unhold", "n1")
    site.until(lambda: site.signalled() and all_idle(site))


def test_the_daemon_of_a_shed_node_is_restarted_too():
    site = repairing(RESTART, "n1", power_cap=150)
    site.submit(run_s=5000)
    site.until(site.closed)
    site.world.dead_daemons.add("n1")
    assert site.until(lambda: site.world.remedies) < 300
    site.until(site.closed, 400)


def test_nodes_that_the_engine_suspects_for_our_own_power_on_are_no_common_fault():
    site = repairing()
    site.world.cut_power(*site.world.nodes)
    site.restart(down_s=600)
    site.until(lambda: len(site.events("opened")) == 4)
    site.world.suspected.update(site.world.nodes)
    site.until(lambda: not site.world.suspected, 900)
