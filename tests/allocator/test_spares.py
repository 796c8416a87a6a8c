"""How the adaptive policy's advice is followed, and where people and limits come before it."""

import math

import pytest

from controller.allocator.node.states import Draining, VerifyingEmpty
from controller.allocator.policy.adaptive.facts import Advice
from controller.allocator.policy.adaptive.pool import SparePool
from tests.simulation import Simulation


@pytest.fixture
def advise(monkeypatch):
    def pin(wake_to, keep):
        monkeypatch.setattr(SparePool, "advise", lambda *_: Advice(wake_to, keep, 0.0, -math.inf))

    pin(0, 0)
    return pin


def adaptive(*arguments, **settings):
    return Simulation(*arguments, idle=None, **settings)


def press_the_button(sim):
    sim.all_asleep().run(100).world.switch_on("n1", "hand")


def order_a_wake(sim):
    sim.all_asleep().order("wake", "n1")


def order_a_wake_in_its_drain(sim):
    sim.until(lambda: sim.state_of("n1") is Draining)
    sim.order("wake", "n1")


def enable_it_in_its_drain(sim):
    def enable_and_read():
        del sim.world.read
        sim.world.nodes["n1"].closed = False
        return sim.world.read()

    sim.until(lambda: sim.state_of("n1") is VerifyingEmpty)
    sim.world.read = enable_and_read


def enable_it_after_maintenance(sim):
    sim.world.nodes["n1"].disabled = True
    sim.run(100).world.nodes["n1"].disabled = False


@pytest.mark.parametrize(
    "bring_back",
    [press_the_button, order_a_wake, order_a_wake_in_its_drain, enable_it_in_its_drain, enable_it_after_maintenance],
)
def test_a_node_that_a_person_brings_back_stays_on_for_a_while(advise, bring_back):
    sim = adaptive("n[1-2]")
    bring_back(sim)
    sim.world.switchings.clear()
    assert "someone has brought it back" in sim.run(500).reason("n1")
    assert ("off", "n1", "command") not in sim.world.switchings
    assert sim.run(300).off() == ["n1", "n2"]


def test_a_node_that_was_ordered_to_sleep_wakes_for_a_job_but_not_as_a_spare(advise):
    advise(4, 4)
    sim = adaptive().run(10)
    sim.order("sleep", "n[1-2]")
    assert sim.run(600).off() == ["n1", "n2"]
    sim.submit(8)
    assert sim.run(200).world.running


def test_a_spare_that_is_up_does_not_make_way_for_one_that_boots(advise):
    advise(1, 1)
    sim = adaptive().run(200)
    (spare,) = set(sim.world.nodes) - set(sim.off())
    sim.submit(6)
    sim.run(20).world.waiting.clear()
    assert sim.run(40).states()[spare] == "idle"
    assert len(sim.run(300).off()) == 3


def test_spares_do_not_use_up_the_sleepers_while_every_wake_fails(advise):
    sim = adaptive("n[01-12]").all_asleep()
    sim.world.ignores = {(name, "on") for name in sim.world.nodes}
    advise(1, 1)
    assert len(sim.run(2400).signalled()) == 6


def test_why_names_a_limit_for_as_long_as_it_applies(advise):
    capped = adaptive("n[1-5]", max_nodes_asleep=1, spare=2).run(100)
    assert {capped.reason(name) for name in ("n2", "n5")} == {"max_nodes_asleep is reached"}
    sim = adaptive("n1").all_asleep()
    sim.order("pause-all")
    advise(1, 1)
    assert "wanted awake" in sim.run(10).reason("n1")
    advise(0, 0)
    assert "wanted awake" not in sim.run(10).reason("n1")


def test_the_least_worn_sleeper_is_woken_as_a_spare(advise):
    sim = adaptive(policy='"adaptive"').all_asleep()
    for name in ("n1", "n2", "n4"):
        sim.cluster.nodes[name].history.halts_at += (sim.now,)
    advise(1, 1)
    assert sim.run(10).signalled() == ["n3"]
