"""What an idle daemon writes and holds. `benchmarks/idle.py` measures the same on real engines."""

import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from controller.ledger import outbox
from controller.model.measurement import Measurement, Source, Telemetry
from controller.model.orders import Order, Verb
from tests.daemon.test_metering import Site as Gauges
from tests.ledger.test_ledger import open_ledger, select, summarise
from tests.simulation import Simulation
from tests.support import wait_for
from tests.webstatus.site import POOL, ServedSite

KILLED_BEFORE_A_CHECKPOINT = """
import os, pathlib, sys
from controller import cycle
from controller.daemon.ledger_upkeep import LedgerWriter
from controller.ledger.database import Ledger
from controller.state.store import StateStore
from tests.simulation import Simulation

sim = Simulation("n[1-20]", top=f'state_dir = "{sys.argv[1]}"')
sim.disk = StateStore(pathlib.Path(sys.argv[1]))
writer = LedgerWriter(sim.disk, Ledger(sim.settings))
sim.restart()
for _ in range(2):
    sim.run(30)
    writer._drain()
sim.all_asleep().run(120)
sim.until(lambda: sim.now % cycle.CHECKPOINT_INTERVAL_S >= cycle.CHECKPOINT_INTERVAL_S - 1)
writer._drain()
meter = sim.state["main"].meter
print(sim.now, meter.saved_joules, meter.saved_watts, flush=True)
os.kill(os.getpid(), 9)
"""


def test_a_kill_at_the_worst_moment_loses_less_than_a_minute(tmp_path):
    words = [sys.executable, "-c", KILLED_BEFORE_A_CHECKPOINT, tmp_path]
    killed = subprocess.run(words, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=False)
    assert killed.returncode == -signal.SIGKILL
    (killed_s, saved_joules, saved_watts), ledger = map(float, killed.stdout.split()), open_ledger(tmp_path)
    [(booked_s,)] = select(ledger, "SELECT DISTINCT MAX(end_s) FROM current_spans GROUP BY node")
    assert 50 < killed_s - booked_s < 60
    booked_joules = summarise(ledger, None, None)["saved_kwh"] * 3.6e6
    assert booked_joules == pytest.approx(saved_joules - saved_watts * (killed_s - booked_s))
    assert booked_joules > 0


@pytest.mark.parametrize("names", ["n[1-4]", "n[1-60]"])
def test_it_writes_once_a_minute_and_no_more_for_more_nodes(names):
    sim, writes = Simulation(names, policy='"adaptive"', spare=0), []
    sim.order(Verb.SLEEP, names)
    sim.run(240)
    assert set(sim.states().values()) == {"asleep"}
    sim.disk.write = lambda records, rows: writes.append((sim.now, dict(records), [text for _, text in rows]))
    sim.run(350)
    gaps_s = [later[0] - earlier[0] for earlier, later in itertools.pairwise(writes)]
    assert len(gaps_s) >= 5
    assert 55 <= min(gaps_s) <= max(gaps_s) < 60
    for _, records, rows in writes:
        assert [key.kind for key in records] == ["cluster"]
        assert "checkpoints" in {outbox.decode(text).table for text in rows}
        assert sum(map(len, rows)) < 3500


def test_the_hour_that_ends_measured_spans_costs_no_write_of_its_own(monkeypatch):
    def run_with_readings(count):
        for _ in range(count):
            reading = Telemetry(8, watts_from="ipmi")
            sim.measurements = [Measurement(Source("node", "n1", "main"), sim.now, sim.now, reading)]
            sim.run(20)

    monkeypatch.setattr("controller.ledger.meter.MEAN_SPAN_S", 60)
    sim, writes_s = Simulation(spare=0, top="meters.learn = false").all_asleep(), []
    run_with_readings(6)
    sim.disk.write, sim.rows = lambda *_: writes_s.append(sim.now), []
    run_with_readings(10)
    assert len({span.number for span in sim.spans() if span.source == "measured"}) >= 3
    assert min(later - earlier for earlier, later in itertools.pairwise(writes_s)) >= 55


def test_the_threads_of_a_burst_end_with_it(tmp_path):
    def own_threads():
        return [thread.name for thread in threading.enumerate() if thread not in others]

    others, gauges = set(threading.enumerate()), Gauges()
    gauges.add("node", "well", 100)
    site = ServedSite(tmp_path, POOL, groups={"main": {"all": "node[1-40]"}}, speed=10, gauges=gauges)
    with site.running():
        with ThreadPoolExecutor(20) as viewers:
            assert {answer.status_code for answer in viewers.map(site.http.get, ["api/v1/overview"] * 40)} <= {200, 503}
        site.daemon.order(Order(Verb.SLEEP, "root", tuple(site.states())))
        wait_for(lambda: set(site.states().values()) == {"asleep"}, what=site.states)
        wait_for(lambda: len(own_threads()) <= 10, what=own_threads)
