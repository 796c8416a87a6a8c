"""Sleep must not let smaller jobs pass a wide one."""

import dataclasses
import math

import pytest

from controller.errors import GridnapError
from tests.simulation import FaultyCluster, Simulation


class ReservingCluster(FaultyCluster):
    """Every job of several nodes asks for a reservation."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.retries = []  # for each, the nodes that were closed or off
        self.refusal = ""

    def matcher(self, snapshot, cached_load_values):
        plain = super().matcher(snapshot, cached_load_values)
        return lambda job: dataclasses.replace(plain(job), max_reservations=int(job.slots > 2))

    def retry_reservations(self):
        self.retries.append([name for name, node in self.nodes.items() if node.closed or not self.answers(name)])
        if self.refusal:
            raise GridnapError(self.refusal)


class Reserving(Simulation):
    world_kind = ReservingCluster


def with_one_busy_node(**settings):
    sim = Reserving("n[1-3]", **settings)
    sim.submit(2, run_s=9000)
    return sim.run(300)


def test_the_engine_is_told_to_reserve_once_the_sleepers_are_open_and_again_after_a_restart():
    sim = with_one_busy_node()
    job = sim.submit(6)
    assert sim.run(20).verdict(job) == "it waits for n[2-3] to wake, so that the engine can reserve nodes for it"
    assert (sim.run(1000).off(), sim.world.retries) == ([], [[]])
    assert "n[1-3] is kept awake so that the engine can reserve it" in sim.verdict(job)
    sim.restart()
    assert sim.run(100).world.retries == [[], []]
    sim.world.waiting.clear()
    assert sim.run(200).off() == ["n2", "n3"]


def test_a_refusal_is_told_and_tried_again_each_minute():
    sim = with_one_busy_node()
    sim.world.refusal, job = "qconf is refused", sim.submit(6)
    sim.until(lambda: sim.world.retries)
    assert (len(sim.run(150).world.retries), len(sim.events("reserve-error"))) == (3, 1)
    assert "may reserve nothing for it, as qconf is refused" in sim.verdict(job)
    sim.world.refusal = ""
    assert (len(sim.run(300).world.retries), "refused" in sim.verdict(job)) == (4, False)


def test_a_dry_run_tells_the_engine_nothing():
    sim = with_one_busy_node(top="dry_run = true")
    job = sim.submit(6)
    assert ("reserve" in sim.run(100).verdict(job), sim.world.retries) == (True, [])


class TimedCluster(FaultyCluster):
    """As Grid Engine, it schedules every 15 s and when it is asked to."""

    asked = False

    def _start(self, job, now):
        return (self.asked or now % 15 == 0) and super()._start(job, now)

    def undrain(self, node, queues, **options):
        super().undrain(node, queues, **options)
        self.asked = options["job_waits"]
        self.answers(node)
        self.asked = False


class Timed(Simulation):
    world_kind = TimedCluster


@pytest.mark.parametrize("slow", ["n1", "n3"])
def test_a_small_job_does_not_take_the_node_that_boots_first(slow):
    sim = Timed("n[1-3]").all_asleep()
    wide, _ = sim.submit(6), sim.submit(1, run_s=9000)
    sim.until(lambda: sim.world.nodes[slow].up_at < math.inf)
    sim.world.nodes[slow].up_at += 30
    assert "it opens with its job's other nodes" in sim.run(115).reason("n2")
    assert sim.until(lambda: sim.world.running) < 30
    assert [job.id for job in sim.world.running] == [wide]


@pytest.mark.parametrize("busy_slots", [0, 1])
def test_a_small_job_does_not_take_a_node_that_was_awake_while_the_others_boot(busy_slots):
    sim = Timed("n[1-3]", idle='"1h"').run(5)
    sim.order("sleep", "n[2-3]")
    sim.until(lambda: len(sim.off()) == 2)
    if busy_slots:
        sim.submit(busy_slots, run_s=9000)
        sim.world.undrain("n1", frozenset(), keep_mark=False, job_waits=True)
    wide = sim.run(100).submit(6 - busy_slots)
    small = sim.run(10).submit(1, run_s=9000)
    assert sim.run(60).reason("n1") == f"kept for job {wide}; it opens with its job's other nodes"
    assert sim.states()["n1"] == ("busy" if busy_slots else "draining")
    sim.until(lambda: len(sim.world.waiting) < 2, 60)
    assert [job.id for job in sim.world.waiting] == [small]


@pytest.mark.parametrize("end", ["the job is deleted", "the daemon stops", "the daemon restarts"])
def test_a_node_that_was_awake_is_closed_no_longer_than_its_job_needs_that(end):
    sim = Simulation("n[1-2]", idle='"1h"').run(5)
    sim.order("sleep", "n2")
    sim.until(sim.off)
    sim.run(100).submit(4)
    sim.until(lambda: sim.world.nodes["n1"].closed, 10)
    if end == "the daemon stops":
        sim.sleep_brake = "the daemon is stopping"
    else:
        sim.world.waiting.clear()
    if end == "the daemon restarts":
        sim.restart()
    sim.until(lambda: not sim.world.nodes["n1"].closed, 10)


def test_a_node_that_does_not_boot_holds_the_others_only_until_it_is_late():
    sim = Simulation("n[1-3]").all_asleep()
    sim.world.ignores.add(("n2", "on"))
    sim.submit(6)
    sim.submit(1)
    sim.until(lambda: sim.world.running, 200)
