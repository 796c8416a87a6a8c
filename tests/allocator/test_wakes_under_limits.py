"""Wakes that no job waits for, where a limit has room for only some sleepers."""

import dataclasses

import pytest

from controller.model.snapshot import Reservation
from tests.allocator.failing import Site
from tests.allocator.test_limits import PlannedSite, circuit
from tests.allocator.test_spares import advise  # noqa: F401
from tests.simulation import COMMANDS

WATTS = f"{COMMANDS}\nwatts = {{ idle = 60, busy = 200, boot = 100, off = 10 }}"
SIX = "n[1-6]"


def are_proven_and_asleep(site):
    return all(site.field("proven").values()) and len(site.off()) == 6


@pytest.mark.parametrize("kind", [Site, PlannedSite])
@pytest.mark.parametrize("limit", [{"power_cap": 500}, {"power_cap": 400}, {"top": circuit(500, SIX)}])
def test_every_first_sleep_is_proven_within_the_limit(kind, limit):
    site = kind(SIX, WATTS, proven=False, **limit)
    site.until(lambda: are_proven_and_asleep(site))
    assert site.run(30).warnings() == ""


def test_proofs_that_cannot_fit_are_a_warning_and_keep_no_other_node_on():
    site = Site(SIX, WATTS, proven=False, top=circuit(150, "n[1-2]")).run(1800)
    assert [name for name, is_proven in site.field("proven").items() if not is_proven] == ["n1", "n2"]
    assert len(site.off()) == 6
    assert "n[1-2]: circuit a (150 W) leaves no room for the wake that would prove" in site.warnings()
    site.order("wake", "n[1-2]")
    site.until(lambda: are_proven_and_asleep(site))


def test_a_limit_that_takes_proofs_in_turn_strands_no_more_nodes_than_proofs_at_once():
    site = Site(SIX, WATTS, proven=False, power_cap=500)
    site.world.ignores = {(name, "on") for name in site.world.nodes}
    assert site.run(3000).off() == ["n1", "n2"]


def test_the_room_goes_to_a_node_that_has_slept_too_long():
    site = Site(SIX, WATTS, power_cap=300, max_asleep='"30m"').all_asleep()
    barred = next(node for node in site.cluster.nodes.values() if node.wake_blocked_by)
    barred.state.since -= 1800
    assert site.run(30).signalled() == [barred.name]


def test_the_room_goes_to_the_node_of_an_advance_reservation():
    site = Site(SIX, WATTS, power_cap=300).all_asleep()
    barred = next(name for name, node in site.cluster.nodes.items() if node.wake_blocked_by)
    booked, read = (Reservation("1", frozenset({barred}), site.now + 200, site.now + 900),), site.world.read
    site.world.read = lambda: dataclasses.replace(read(), reservations=booked)
    assert site.run(200).states()[barred] == "idle"


def test_the_room_goes_to_the_class_that_wants_a_spare(advise):  # noqa: F811
    site = Site(SIX, WATTS, power_cap=500, idle=None)
    site.world.nodes["n6"].slots = 8
    site.all_asleep()
    holders = [name for name, node in site.cluster.nodes.items() if not node.wake_blocked_by]
    for name in holders:
        site.cluster.nodes[name].sleep.is_ordered = True
    assert "n6" not in holders
    advise(1, 1)
    site.until(lambda: "n6" in site.signalled(), 600)
