"""A node that wakes without its engine daemon, as those of the soak did whose boot met a hanging qmaster."""

import pytest

from tests.allocator.test_repairs import RESTART, repairing
from tests.simulation import BOOT_S


def waking_without_daemon(keys=RESTART, names="n1"):
    site = repairing(keys, names, idle='"60s"').all_asleep()
    site.world.dead_daemons.update(site.world.nodes)
    for _ in site.world.nodes:
        site.submit(2, run_s=30)
    return site.run(BOOT_S + 20)


def test_it_is_started_on_every_such_node_and_none_is_quarantined_or_taken_to_boot_slowly():
    site = waking_without_daemon(names="n[1-5]")
    assert 2 * BOOT_S - 20 <= site.until(lambda: not site.world.waiting) < 2 * BOOT_S + 20
    assert (len(site.world.remedies), site.events("wake-failed")) == (5, [])
    assert set(site.field("boot_s").values()) == {BOOT_S}


def test_one_that_has_answered_and_given_up_is_started_as_soon_as_its_node_is_late():
    site = repairing(RESTART, "n1", idle='"60s"').all_asleep()
    site.world.starting.add("n1")
    site.submit()
    site.run(BOOT_S + 20).world.dead_daemons.add("n1")
    site.world.starting.clear()
    assert site.until(lambda: site.world.running) < BOOT_S


def test_it_waits_for_the_master():
    site = waking_without_daemon()
    site.world.is_away = True
    assert (site.run(600).world.remedies, site.states()["n1"]) == ([], "waking")
    site.world.is_away = False
    assert site.until(lambda: site.world.running) < 30


def test_it_is_tried_once_in_a_wake():
    site = waking_without_daemon()
    site.world.hopeless.add("n1")
    site.until(lambda: site.states()["n1"] == "quarantined")
    assert site.world.remedies == [("restart", "n1")]


def test_a_node_that_needs_it_at_each_wake_uses_its_attempts_up():
    site = waking_without_daemon(f"{RESTART}, attempts = 1")
    site.until(lambda: site.world.running)
    site.all_asleep().world.dead_daemons.add("n1")
    site.submit(run_s=30)
    site.until(lambda: site.states()["n1"] == "quarantined")
    assert len(site.world.remedies) == 1


@pytest.mark.parametrize("who", ["the settings", "hold", "disable", "pause", "maintenance"])
def test_it_never_goes_against_a_person(who):
    site = waking_without_daemon("clear_errors = true" if who == "the settings" else RESTART)
    if who == "disable":
        site.world.nodes["n1"].disabled = True
    elif who != "the settings":
        site.order(who, "" if who == "pause" else "n1")
    assert site.run(400).world.remedies == []
