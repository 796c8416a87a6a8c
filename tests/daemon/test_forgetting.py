"""`gridnap forget` on a simulated cluster, whose engine takes a while to miss a node."""

import contextlib

import pytest

from controller.allocator.node.states import PoweringOff
from controller.daemon.executor import ClusterDrivers
from controller.daemon.forgetting import Forgetter
from controller.daemon.journal import Journal
from controller.errors import UsageError
from tests.allocator.failing import Site


def forget(site, nodes):
    drivers = {"main": ClusterDrivers(site.world, site.world)}
    means = lambda: contextlib.nullcontext(site.state), site.loop._journal, drivers, lambda: site.now
    return Forgetter(site.settings, *means).forget(nodes, "root")


def stored(site):
    return Journal(site.disk, "run").records()["main"].nodes


def test_a_node_that_has_just_gone_off_stays_closed_until_the_engine_has_missed_it():
    site = Site("n1")
    site.until(lambda: site.state_of("n1") is PoweringOff)
    assert forget(site, "n1")["pending"] == {"n1": "it is on its way down"}
    site.until(lambda: site.states() == {"n1": "asleep"})
    assert "has yet to miss it" in forget(site, "n1")["pending"]["n1"]
    site.until(lambda: forget(site, "n1")["accepted"])
    site.submit()
    assert (site.run(600).closed(), site.signalled(), site.world.running) == ([], [], {})
    assert site.reason("n1").startswith("held by root (forgotten")


def test_a_quarantine_goes_and_the_hold_lasts_until_the_node_has_left_the_settings():
    site = Site("n[1-2]").all_asleep()
    site.world.ignores.add(("n1", "on"))
    site.order("wake", "n1")
    site.until(lambda: site.states()["n1"] == "quarantined")
    assert forget(site.run(10), "N1")["held"] == ["n1"]
    site.restart()
    assert (site.run(60).warnings(), site.states(), site.closed()) == ("", {"n1": "held", "n2": "asleep"}, ["n2"])
    site.settings = Site("n2").settings
    site.restart()
    assert list(stored(site.run(1))) == ["n2"]


def test_a_node_that_has_left_the_engine_and_the_settings_is_dropped_from_the_journal():
    site = Site("n[1-2]").all_asleep()
    del site.world.nodes["n1"]
    site.settings = Site("n2").settings
    site.restart()
    reply = forget(site.run(10), "n1")
    assert (reply["left"], reply["held"], list(stored(site))) == ({"n1": "the engine does not list it"}, [], ["n2"])
    with pytest.raises(UsageError, match="n1: not in the settings, and gridnap has no record or mark of it"):
        forget(site, "n[1-2]")
    assert site.closed() == ["n2"]


def test_a_refusal_or_a_failure_leaves_the_node_as_it_was():
    site = Site("n[1-2]").all_asleep()
    site.order("maintenance", "n1")
    site.until(lambda: site.field("maintenance")["n1"] == "ready")
    site.world.illness["n1"] = "its disk is missing"
    before = stored(site)
    site.world.is_away = True
    refused = forget(site, "n[1-2]")["refused"]
    assert ("disable it in the engine first" in refused["n1"], refused["n2"]) == (True, "the master is away")
    assert "the engine cannot be read" in forget(site.run(10), "n2")["refused"]["n2"]
    assert (site.closed(), stored(site)) == (["n1", "n2"], before)
    site.world.is_away, site.world.nodes["n1"].disabled = False, True
    assert forget(site.run(10), "n1")["left"] == {"n1": "what an admin has disabled stays so"}
    site.submit()
    site.until(lambda: site.world.running)
