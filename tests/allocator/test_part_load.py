"""A node's watts follow the share of its slots in use."""

import dataclasses
import random

import pytest

from controller.allocator.energy import estimate
from controller.allocator.records import node_from_version_1
from controller.model.measurement import Source, Telemetry
from controller.replay.gauges import SimulatedGauges
from tests.allocator.test_metering import Metered
from tests.simulation import COMMANDS, Simulation

GROUP = COMMANDS + "\nwatts = { idle = 100, busy = 300, off = 10 }"


def with_slots(sim, slots):
    sim.world.nodes["n1"].slots = slots
    return sim.run(10)


def test_one_slot_of_four_costs_a_quarter_of_the_rise_but_a_limit_counts_the_node_as_full():
    sim = with_slots(Simulation("n1", GROUP, idle='"1h"', power_cap=1000), 4)
    sim.submit()
    shown = sim.run(10).status()
    assert (shown["nodes"][0]["watts"], shown["clusters"][0]["watts"], shown["limits"][0]["watts"]) == (150, 150, 300)
    assert [span.watts for span in sim.spans() if span.state == "busy"] == [150]
    gauges = SimulatedGauges(sim.settings.clusters[0], ["n1"], sim.world.activity_of, lambda: sim.now)
    assert gauges.read(Source("node", "n1", "main")).watts == pytest.approx(150, rel=0.031)


@pytest.mark.parametrize(
    ("slots", "used", "full_slots", "share"),
    [(4, 6, None, 1), (4, 0, None, 0.25), (0, 0, None, 1), (8, 2, 4, 0.5), (8, 1, 1, 1), (2, 1, 4, 0.5)],
)
def test_odd_counts_of_slots(slots, used, full_slots, share):
    node = Simulation("n1").run(2).cluster.nodes["n1"]
    counts = {"slots": slots, "slots_used": used, "full_slots": full_slots}
    node.observed.engine = dataclasses.replace(node.observed.engine, has_jobs=True, **counts)
    assert estimate.load_share(node) == share


def test_a_load_that_changes_all_the_time_takes_one_span_an_hour_and_loses_no_energy():
    sim, chance, joules = with_slots(Simulation("n1", GROUP, idle='"9h"'), 16), random.Random(1), 0.0
    sim.submit(run_s=9999)
    before = sim.run(10).state["main"].meter.used_joules
    for _ in range(4000):
        if chance.random() < 0.1:
            sim.submit(run_s=chance.uniform(5, 100))
        joules += 100 + 200 * sim.cluster.nodes["n1"].observed.engine.slots_used / 16
        sim.tick()
    meter, spans = sim.state["main"].meter, sim.spans()
    assert meter.used_joules - before == pytest.approx(joules)
    assert sum(span.watts * (span.end_s - span.start_s) for span in spans) == pytest.approx(meter.used_joules)
    assert [span.state for span in spans] == ["idle", "busy", "busy"]


def metered(slots, group=COMMANDS):
    """It idles at 140 W, and draws 310 W when it is full."""
    return with_slots(Metered(group=group, idle='"9h"'), slots)


def test_the_slope_is_learned_at_part_load_and_serves_when_the_meter_fails():
    sim = metered(8).run(150)
    for slots in (2, 6, 3):
        sim.submit(slots, run_s=150)
        sim.run(155)
    assert sim.node()["learned_watts"] == {"idle": 140, "busy": 310}
    sim.tell = lambda name, watts: None
    sim.submit(4)
    assert (sim.run(60).node()["watts"], sim.node()["watts_source"]) == (225, "learned")


@pytest.mark.parametrize(("slots", "idle_s"), [(64, 150), (2, 0)], ids=["too little load", "idle is a mere default"])
def test_no_slope_is_learned_from(slots, idle_s):
    sim = metered(slots).run(idle_s)
    sim.submit(run_s=999)
    assert "busy" not in sim.run(300).node()["learned_watts"]


def test_readings_near_full_load_outweigh_those_at_little():
    sim = metered(4).run(150)
    sim.submit(4, run_s=300)
    sim.run(300)
    sim.tell = lambda name, watts: Telemetry(watts + 25, "ipmi")  # a quarter's line would end at 410 W
    sim.submit(1, run_s=999)
    assert 310 < sim.run(330).state["main"].cluster.nodes["n1"].observed.meter.figures["busy"].watts < 320


def test_the_mean_over_all_loads_that_a_release_has_learned_stands_until_the_first_new_batch():
    sim = metered(2)
    stored = node_from_version_1({"watts": {"idle": [140, 24], "busy": [200, 24]}})["history"]["watts"]
    sim.cluster.nodes["n1"].history.watts = {mode: tuple(own) for mode, own in stored.items()}
    sim.restart()
    assert sim.cluster.nodes["n1"].watts.busy == 200
    sim.submit(1, run_s=999)
    assert sim.run(120).node()["learned_watts"] == {"idle": 140, "busy": 310}
