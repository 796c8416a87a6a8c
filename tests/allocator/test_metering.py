"""Readings on the simulated cluster: what is believed, learned and counted."""

import collections
import dataclasses
import math

import pytest

from controller import cycle
from controller.allocator.energy import estimate
from controller.cli.status import status_lines
from controller.model.measurement import Measurement, Source, Telemetry
from controller.settings.meters import MeterSettings
from tests.simulation import COMMANDS, Simulation

TRUE_WATTS = {"idle": 140, "busy": 310, "off": 6, "boot": 220}
METERS = '[meters]\nevery = "10s"\nwarn_after = "5m"'


class Metered(Simulation):
    """Each meter is read every 10 s, and tells what its node drew 20 s before."""

    def __init__(self, names="n1", group=COMMANDS, top=METERS, **options):
        super().__init__(names, group, top=top, **options)
        self.tell = lambda name, watts: Telemetry(watts, "ipmi")
        self.samples = []
        self._past = collections.defaultdict(lambda: collections.deque(maxlen=20))

    def _true_watts(self, name):
        node = self.world.nodes[name]
        mode = "off" if node.up_at == math.inf else "boot" if node.up_at > self.now else "busy" if node.jobs else "idle"
        unused_watts = (TRUE_WATTS["busy"] - TRUE_WATTS["idle"]) * node.free_slots / node.slots
        return TRUE_WATTS[mode] - unused_watts * (mode == "busy")

    def tick(self, orders=()):
        for name in self.world.nodes:
            self._past[name].append(self._true_watts(name))
        told = {name: self.tell(name, past[0]) for name, past in self._past.items() if self.now % 10 == 0}
        read = [Measurement(Source("node", name, "main"), self.now, self.now, own) for name, own in told.items() if own]
        step = cycle.step
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                cycle, "step", lambda state, given, now: step(state, dataclasses.replace(given, measurements=read), now)
            )
            decisions = super().tick(orders)
        self.samples += decisions.gauge_samples
        return decisions

    def node(self):
        return self.status()["nodes"][0]


def test_each_figure_is_learned_through_lag_and_spikes_and_outlasts_a_restart():
    sim = Metered(idle='"200s"')
    sim.tell = lambda name, watts: Telemetry(900 if sim.now % 70 == 0 else watts, "ipmi")
    sim.all_asleep().run(200)
    sim.submit(2, run_s=200)
    sim.run(400).all_asleep()
    assert sim.node()["learned_watts"] == TRUE_WATTS
    sim.restart()
    sim.tell = lambda name, watts: None
    sim.run(60)
    assert (sim.node()["watts"], sim.node()["watts_source"]) == (6, "learned")
    assert sim.cluster.nodes["n1"].watts.busy == 310
    [cluster] = sim.status()["clusters"]
    assert (cluster["always_on_watts"], cluster["measured_kwh"]) == (140, 0)
    assert cluster["saved_kwh_by_baseline"]["learned"] == cluster["saved_kwh"] > 0


def test_without_settling_the_lag_would_be_counted():
    def watts_just_after_a_job_starts(settle):
        sim = Metered(top=f'{METERS}\nsettle = "{settle}"', idle='"1h"').run(61)
        sim.submit()
        return estimate.measured_watts(sim.run(14).cluster.nodes["n1"], sim.now)

    assert [watts_just_after_a_job_starts(settle) for settle in ("0s", "30s")] == [140, None]


def test_jobs_that_the_engine_has_not_shown_yet_do_not_teach_the_idle_figure():
    sim = Metered(top=f'{METERS}\nsettle = "0s"', idle='"1h"', poll='"200s"').run(5)
    sim.submit(2, run_s=1000)
    sim.world.read()
    sim.run(420)
    assert sim.node()["learned_watts"] == {"busy": 310}


def test_measured_energy_adds_up_in_few_spans_and_few_journal_writes():
    sim = Metered(idle='"9h"')
    sim.tell = lambda name, watts: Telemetry(watts + sim.now % 30 / 10, "ipmi")
    records = {repr(sim.run(10).cluster.nodes["n1"].record) for _ in range(400)}
    assert len(records) < 10
    spans = [span for span in sim.spans() if span.source == "measured"]
    assert [span.watts for span in spans] == pytest.approx([141, 141], abs=0.05), "one for each hour"
    [cluster] = sim.status()["clusters"]
    assert sum(span.watts * (span.end_s - span.start_s) for span in spans) / 3.6e6 == pytest.approx(
        cluster["measured_kwh"]
    )
    assert 0.98 < cluster["measured_kwh"] / cluster["used_kwh"] < 1
    text = "\n".join(status_lines(sim.status() | {"simulated": False}))
    assert "W (measured)" in text
    assert "kWh used (99% measured)" in text


@pytest.mark.parametrize(
    ("told", "status"),
    [
        *((Telemetry(watts, "ipmi"), "absurd") for watts in (-5, math.nan, math.inf, 65535, 9000, 3)),
        (Telemetry(0, "ipmi"), "zero"),
        (Telemetry(0, "pdu"), "zero"),
        (Telemetry(error="no answer"), "gap"),
        (None, "gap"),
    ],
)
def test_a_bad_reading_is_recorded_as_such_and_the_estimate_takes_over(told, status):
    sim = Metered("n[1-3]", f"{COMMANDS}\nwatts.idle = 100", idle='"1h"').run(55)
    assert (sim.node()["watts"], sim.node()["watts_source"]) == (140, "measured")
    good, sim.tell, sim.samples = sim.tell, lambda name, watts: told, []
    sim.run(60)
    assert {(sample.status, sample.value) for sample in sim.samples} == {(status, None)}
    assert (sim.node()["watts"], sim.node()["watts_source"], sim.status()["warnings"]) == (100, "configured", [])
    [warning] = sim.run(300).status()["warnings"]
    assert warning.startswith("n[1-3]: no good meter reading for 5m")
    assert sim.node()["learned_watts"] == {}
    sim.tell = good
    assert (sim.run(11).node()["watts_source"], sim.status()["warnings"]) == ("measured", [])


@pytest.mark.parametrize(
    ("told", "status", "watts"),
    [(Telemetry(0, "ipmi"), "zero", 10), (Telemetry(140, "ipmi"), "stale", 10), (Telemetry(0, "pdu"), "measured", 0)],
)
def test_in_standby_only_an_outlet_may_read_zero_and_a_bad_meter_holds_no_job_up(told, status, watts):
    sim = Metered().all_asleep()
    sim.tell = lambda name, watts: told
    sim.run(600)
    assert (sim.samples[-1].status, sim.node()["watts"], sim.status()["warnings"]) == (status, watts, [])
    sim.submit()
    sim.until(lambda: sim.world.running, 130)


def test_learned_watts_reach_the_policy_and_split_no_class():
    sim = Metered("n[1-3]", idle=None, min_on='"9h"')
    sim.tell = lambda name, watts: Telemetry(watts + 20 * int(name[1]), "ipmi")
    sim.run(200)
    sim.restart()
    [own] = sim.run(10).cluster.index.classes.values()
    assert sim.state["main"].learning._traits_of(own).spare_watts == 180 - 10


def test_learning_can_be_turned_off():
    sim = Metered(top=f"{METERS}\nlearn = false", idle='"1h"')
    sim.cluster.nodes["n1"].history.watts = {"idle": (500, 24)}
    sim.restart()
    assert (sim.run(200).node()["watts"], sim.cluster.nodes["n1"].watts.idle) == (140, 95)


def test_sensors_are_logged_less_often_than_they_are_read():
    sim = Metered(idle='"1h"')
    sim.tell = lambda name, watts: Telemetry(celsius={"CPU": 55, "Inlet": 21, "Spare": -128}, rpm={"A": 0, "B": 65535})
    sim.run(400)
    once = [("CPU", 55), ("Inlet", 21), ("Spare", None), ("A", 0), ("B", None)]
    assert [(sample.sensor, sample.value) for sample in sim.samples] == 2 * once
    assert (sim.node()["max_celsius"], sim.node()["min_rpm"], sim.status()["warnings"]) == (55, 0, [])


def test_only_defaults_stretch_on_a_large_site():
    assert [MeterSettings.model_validate(given).for_site(10_000).every_s for given in ({}, {"every": "1m"})] == [
        500,
        60,
    ]
