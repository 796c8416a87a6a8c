"""Circuits, power caps, heat and batteries."""

import random

import pytest

from controller.model.actions import Power
from controller.model.snapshot import Standby
from tests.allocator.failing import Site
from tests.allocator.test_standby import PlanningCluster
from tests.simulation import COMMANDS

WATTS = f"{COMMANDS}\nwatts = {{ idle = 100, busy = 200, off = 0, boot = 400, halt = 100 }}"
SENSOR = '[[sensor]]\nname = "aisle"\naddress = "x"\noid = "1.3.6.1"\nmax_celsius = 30'
UPS = '[[ups]]\nname = "big"\naddress = "x"\nshed_after = "30s"'
NEVER = '"9h"'


def circuit(watts, nodes="n[1-4]", name="a"):
    return f'[[circuit]]\nname = "{name}"\nwatts = {watts}\nnodes = "{nodes}"\n'


def ranked(*importances):
    """The keys of n1's group, and a group for each further node."""
    groups = (f'names = "n{number}"\n{WATTS}\nimportance = {own}' for number, own in enumerate(importances, 1))
    return {"names": "n1", "group": "\n[[cluster.nodes]]\n".join(groups).partition("\n")[2]}


def true_watts(site):
    def of(name, node):
        if site.world.power(name) is Power.OFF:
            return 0
        return 400 if site.now < node.up_at < float("inf") else 200 if node.jobs else 100

    return sum(of(name, node) for name, node in site.world.nodes.items())


def peak_until(site, condition):
    peaks = [0]
    site.until(lambda: peaks.append(true_watts(site)) or condition())
    return max(peaks)


def heat(site, celsius, seconds=1):
    for _ in range(0, seconds, 10):
        site.tell("sensor", "aisle", celsius={"": celsius}).run(min(seconds, 10) - 1)
    return site


def test_a_circuit_staggers_boots_and_why_names_it():
    site = Site(group=WATTS, top=circuit(850)).all_asleep()
    job = site.submit(8)
    site.run(20)
    assert (len(site.signalled()), "circuit a (850 W)" in site.verdict(job)) == (2, True)
    assert peak_until(site, lambda: site.world.running) <= 850


def test_ordered_wakes_are_staggered_too_but_all_get_there():
    site = Site(group=WATTS, top=circuit(450)).all_asleep()
    site.order("release")
    site.until(lambda: set(site.states().values()) == {"idle"})
    starts = sorted(event.time_s for event in site.events("switch-on"))
    assert starts[-1] - starts[0] >= 300


def test_a_job_goes_to_the_circuit_that_has_room():
    site = Site(group=WATTS, top=circuit(150, "n[1-2]") + circuit(900, "n[3-4]", "b")).all_asleep()
    site.submit(4)
    site.until(lambda: site.world.running)
    assert site.signalled() == ["n3", "n4"]


def test_a_job_too_wide_for_the_cap_wakes_nothing_and_keeps_no_other_waiting():
    site = Site(group=WATTS, power_cap=500).all_asleep()
    wide = site.submit(6)
    site.run(300)
    assert (site.signalled(), "the power_cap of main (500 W)" in site.verdict(wide)) == ([], True)
    site.submit(2)
    site.until(lambda: site.world.running)
    assert len(site.signalled()) == 1


def test_the_room_goes_to_the_sleeper_that_a_job_needs():
    site = Site(group=WATTS, power_cap=400).all_asleep()
    barred = next(name for name, node in site.cluster.nodes.items() if node.wake_blocked_by)
    for name in set(site.world.nodes) - {barred}:
        site.world.nodes[name].slots = 0
    site.submit(2)
    site.until(site.signalled, 30)
    assert site.signalled() == [barred]


def test_a_cap_by_the_hour_sheds_idle_nodes_first_then_drains_the_least_important_and_ends():
    hours = '[[cluster.hours]]\nfrom = "12:10"\nto = "13:00"\npower_cap = 450'
    shape = ranked(5, 1, 3, 9)
    site = Site(shape["names"], f"{shape['group']}\n{hours}", idle=NEVER, spare=4)
    site.submit(6, run_s=1200)
    site.run(590)
    assert (site.closed(), site.off()) == ([], [])
    site.run(60)
    assert (site.off(), site.states()["n2"], set(site.closed()) - {"n4"}) == (["n4"], "draining", {"n2"})
    assert "shed for the power_cap of main (450 W); its jobs run to their end" in site.reason("n2")
    site.until(lambda: not site.world.running)
    site.until(lambda: not site.off() and not site.closed())


def test_a_vetoed_node_stays_on_and_another_goes_in_its_place():
    site = Site(**ranked(1, 2, 3, 4), idle=NEVER, power_cap=350)
    site.world.vetoes["n1"] = "alice is logged in"
    site.run(120)
    assert (site.off(), "alice is logged in" in site.reason("n1")) == (["n2"], True)


def test_heat_sheds_idle_nodes_at_once_and_busy_ones_in_steps_and_kills_no_job():
    site = Site(**ranked(2, 1, 3, 4), top=SENSOR, idle=NEVER)
    site.submit(6, run_s=3000)
    heat(site.run(10), 35, 60)
    assert (site.off(), [name for name, state in site.states().items() if state == "draining"]) == (["n4"], [])
    heat(site, 35, 100)
    assert [name for name, state in site.states().items() if state == "draining"] == ["n2"]
    heat(site, 29, 300)
    assert [name for name, state in site.states().items() if state == "draining"] == ["n2"]
    heat(site, 27, 20)
    assert (site.closed(), site.off(), len(site.world.running)) == (["n4"], ["n4"], 1)


@pytest.mark.parametrize("silence", [{"error": "no answer"}, {"celsius": {"": 0.0}}, {"celsius": {"": -128.0}}])
def test_a_tripped_limit_outlasts_its_sensor_and_a_restart(silence):
    site = heat(Site(top=SENSOR).all_asleep(), 31)
    job = site.submit()
    site.tell("sensor", "aisle", **silence).run(200)
    assert "sensor aisle gives no reading, so its limit stays tripped" in site.warnings()
    site.restart()
    site.run(200)
    assert (site.signalled(), "sensor aisle (31 °C" in site.verdict(job)) == ([], True)
    assert "sensor aisle" in site.reason("n1")
    heat(site, 20).until(lambda: site.world.running)


def test_a_battery_holds_wakes_at_once_and_sheds_only_if_it_lasts():
    site = Site(top=UPS, spare=2)
    site.until(lambda: len(site.off()) == 2)
    site.tell("ups", "big", on_battery=True).submit(6)
    site.run(20)
    assert (site.signalled(), len(site.off()), "UPS big (on battery)" in site.warnings()) == ([], 2, True)
    site.until(lambda: len(site.off()) == 4, 60)
    site.tell("ups", "big", on_battery=False).until(lambda: site.world.running)


def test_people_come_before_a_limit():
    site = heat(Site(top=SENSOR, idle=NEVER), 20)
    site.order("hold", "n1")
    site.world.nodes["n2"].disabled = True
    heat(site.run(10), 40, 60)
    assert site.off() == ["n3", "n4"]
    site.order("wake", "n3")
    assert heat(site, 40, 600).off() == ["n4"]


def test_an_admin_who_reopens_a_shed_node_has_the_last_word():
    site = Site("n1", WATTS, power_cap=150)
    site.submit(run_s=900)
    site.until(site.closed)
    site.run(20).world.nodes["n1"].closed = False
    assert site.run(300).closed() == []


def test_a_pause_and_a_dry_run_shed_nothing():
    paused = Site(top=SENSOR, idle=NEVER)
    paused.order("pause")
    for site in paused, Site(top=f"dry_run = true\n{SENSOR}", idle=NEVER):
        assert (heat(site, 40, 300).off(), site.closed()) == ([], [])


def test_a_limit_that_has_left_the_settings_lets_go():
    site = Site("n1", WATTS, top=SENSOR, idle=NEVER)
    site.submit(run_s=3000)
    assert heat(site.run(10), 40, 200).closed() == ["n1"]
    site.settings = Site("n1", WATTS, idle=NEVER).settings
    site.restart()
    assert site.run(20).closed() == []


class PlannedSite(Site):
    world_kind = PlanningCluster


def test_an_engine_that_plans_on_sleepers_is_made_to_plan_without_the_barred_ones():
    site = PlannedSite(top=SENSOR)
    site.until(lambda: set(site.world.standby.values()) == {Standby.PARKED} and len(site.off()) == 4)
    heat(site.run(30), 35, 30).submit()
    assert (heat(site, 35, 100).closed(), site.signalled()) == (["n1", "n2", "n3", "n4"], [])
    heat(site, 20).until(lambda: site.world.running)
    assert len(site.signalled()) == 1


@pytest.mark.parametrize("seed", range(4))
def test_under_random_work_and_crashes_no_boot_breaks_the_circuit_and_every_job_runs(seed):
    chance, site = random.Random(seed), Site("n[1-6]", WATTS, top=circuit(900, "n[1-6]")).all_asleep()
    for _ in range(12):
        site.submit(chance.choice([1, 2, 4, 6]), run_s=chance.randint(20, 300))
        for _ in range(chance.randint(1, 200)):
            count = len(site.world.switchings)
            site.tick()
            is_new_boot = any(verb == "on" for verb, _, _ in site.world.switchings[count:])
            assert not is_new_boot or true_watts(site) <= 900 + 200  # a job may have begun since the last reading
        if chance.random() < 0.3:
            site.restart(actions_happened=chance.random() < 0.5)
    site.until(lambda: not (site.world.waiting or site.world.running), 6000)


def test_no_job_waits_behind_a_circuit_that_has_room_for_it_but_not_for_the_boot():
    site = Site(group=WATTS, top=circuit(500, "n[1-2]") + circuit(2000, "n[3-4]", "b")).all_asleep()
    for count in (1, 2):
        site.submit(2, run_s=9000)
        site.until(lambda count=count: len(site.world.running) == count, 200)


def test_such_an_engine_is_offered_all_that_can_run_though_not_all_can_boot_at_once():
    site = PlannedSite(group=WATTS, top=circuit(900))
    site.until(lambda: len(site.off()) == 4)
    assert len(site.run(100).closed()) == 1
