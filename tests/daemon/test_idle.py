"""What an idle daemon writes and holds. `benchmarks/idle.py` measures the same on real engines."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.ledger import outbox
from controller.model.orders import Order, Verb
from tests.daemon.test_metering import Site as Gauges
from tests.simulation import Simulation
from tests.support import wait_for
from tests.webstatus.site import POOL, ServedSite


@pytest.mark.parametrize("names", ["n[1-4]", "n[1-100]"])
def test_it_writes_once_a_minute_and_no_more_for_more_nodes(names):
    sim, writes = Simulation(names, policy='"adaptive"', spare=0), []
    sim.order(Verb.SLEEP, names)
    sim.run(420)
    assert set(sim.states().values()) == {"asleep"}
    sim.disk.write = lambda records, rows: writes.append((sim.now, dict(records), [text for _, text in rows]))
    sim.run(400)
    gaps_s = [later[0] - earlier[0] for earlier, later in itertools.pairwise(writes)]
    assert len(gaps_s) >= 5
    assert 55 <= min(gaps_s) <= max(gaps_s) < 60
    for _, records, rows in writes:
        assert [key.kind for key in records] == ["cluster"]
        assert "checkpoints" in {outbox.decode(text).table for text in rows}
        assert sum(map(len, rows)) < 3500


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
