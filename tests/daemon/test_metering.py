"""The background poller, on devices that answer, fail and hang."""

import collections
import itertools
import threading

import pytest

from controller.clock import Clock
from controller.daemon.metering import Poller
from controller.model.measurement import Source, Telemetry
from tests.support import wait_for


class Site:
    """A source's name says how it behaves: one that `hangs` fails once, and then never returns."""

    def __init__(self):
        self.sources, self.read_of = {}, collections.defaultdict(list)
        self.calls = collections.Counter()
        self.over = threading.Event()

    def add(self, kind, name, count=1, device=""):
        self.sources |= {Source(kind, f"{name}{n}"): device or f"{kind}{name}{n}" for n in range(count)}

    def read(self, source):
        self.calls[source.name] += 1
        if source.name.startswith("stuck") or (source.name.startswith("hangs") and self.calls[source.name] > 1):
            self.over.wait()
        if source.name.startswith("bug"):
            raise KeyError("oops")
        return Telemetry(100) if source.name.startswith("well") else Telemetry(error="no answer")

    def start(self, every_s=0.02, spacing_s=0.0):
        self.poller = Poller(self, dict.fromkeys(self.sources, every_s), Clock(), at_once=4, spacing_s=spacing_s)
        self.poller.start()

    def await_readings(self, name, count):
        def has_enough():
            for measurement in self.poller.take():
                self.read_of[measurement.source.name].append(measurement)
            return len(self.read_of[name]) >= count

        wait_for(has_enough, 30)
        return self.read_of[name]


@pytest.fixture
def site():
    site = Site()
    yield site
    site.poller.stop()
    site.over.set()


def test_silent_nodes_take_a_bounded_number_of_threads_and_starve_no_other(site):
    def calls_of_silent_nodes():
        return sum(site.calls[f"hangs{number}"] for number in range(30))

    site.add("node", "hangs", 30)
    site.add("node", "well")
    site.start()
    wait_for(lambda: calls_of_silent_nodes() >= 30 + 2)
    site.await_readings("well0", site.calls["well0"] + 20)
    assert calls_of_silent_nodes() == 30 + 2


def test_sensors_and_upses_are_read_while_every_thread_for_nodes_hangs(site):
    site.add("node", "stuck", 30)
    site.add("sensor", "well-sensor", device="nodestuck0")
    site.add("sensor", "hangs", 100)
    site.add("ups", "silent-ups")
    site.start()
    wait_for(lambda: sum(name.startswith("stuck") for name in list(site.calls)) == 4)
    for name in ("well-sensor0", "silent-ups0"):
        site.await_readings(name, site.calls[name] + 10)


def test_a_silent_node_is_backed_off_and_a_bug_ends_no_thread(site):
    site.add("node", "bug")
    site.start()
    readings = site.await_readings("bug0", 6)
    assert "oops" in readings[-1].telemetry.error
    assert readings[5].started_at - readings[4].started_at >= 7 * 0.02


def test_the_sources_of_one_device_are_read_in_turn_with_a_rest_between(site):
    site.add("node", "well", 6, device="pdu")
    site.add("node", "silent", 2, device="pdu")
    site.start(every_s=0.001, spacing_s=0.01)
    for source in site.sources:
        site.await_readings(source.name, 4)
    readings = sorted(itertools.chain(*site.read_of.values()), key=lambda reading: reading.started_at)
    assert all(later.started_at >= earlier.finished_at + 0.01 for earlier, later in itertools.pairwise(readings))


def test_a_sensor_is_read_at_once_and_nodes_soon_however_long_the_period(site):
    site.add("sensor", "well-sensor")
    site.add("node", "well", 5)
    site.start(every_s=86400)
    assert [len(site.await_readings(name, 1)) for name in ("well-sensor0", "well4")] == [1, 1]
