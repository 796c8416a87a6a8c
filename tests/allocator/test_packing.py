"""Packing, on a simulated engine that spreads jobs over nodes of four slots."""

import dataclasses
import random

import pytest

from controller.allocator.node.states import CheckingVetoes, Emptying, Up
from controller.cli.status import status_lines
from controller.daemon.journal import Journal
from controller.daemon.offline import packed_nodes
from controller.daemon.runtime import view_of
from controller.daemon.wake_list import records_of
from controller.errors import GridnapError
from controller.replay.logs.records import LoggedJob
from tests.allocator.test_waits import wait_of
from tests.simulation import FaultyCluster, Simulation

CLOSED = "closed to new jobs so that it can sleep; it reopens as soon as a job needs it"


class SpreadingCluster(FaultyCluster):
    """A job runs on one node: the emptiest, and of those the one that was given a job longest ago."""

    def __init__(self, slots, *arguments, **options):
        super().__init__(dict.fromkeys(slots, 4), *arguments, **options)
        self.spreads, self.is_unreadable, self.turns = True, False, list(self.nodes)
        self.only_on = {}  # by job, for a cause that the engine does not show

    def _start(self, job, now):
        usable = [n for n in self.turns if not (self.nodes[n].closed or self.nodes[n].disabled)]
        fitting = [n for n in usable if self.nodes[n].up_at <= now and self.nodes[n].free_slots >= job.slots]
        fitting = [] if job.id in self.declines else [n for n in fitting if self.only_on.get(job.id, n) == n]
        if fitting:
            name = max(fitting, key=lambda n: self.nodes[n].free_slots)
            self.turns.append(self.turns.pop(self.turns.index(name)))
            self.running[job], self.nodes[name].jobs[job.id] = now + job.run_s, job.slots
        return bool(fitting)

    def read(self):
        if self.is_unreadable:
            raise GridnapError("the output ends early")
        snapshot = super().read()
        room = {name: node.free_slots if self.spreads else None for name, node in self.nodes.items()}
        nodes = {name: dataclasses.replace(seen, packing_room=room[name]) for name, seen in snapshot.nodes.items()}
        return dataclasses.replace(snapshot, nodes=nodes)


class Spreading(Simulation):
    world_kind = SpreadingCluster

    def begin(self, *limits_s):
        """A job on each of the first nodes, which runs to its limit."""
        for number, limit_s in enumerate(limits_s):
            self.world.waiting.append(LoggedJob(f"10{number}", "alice", self.now, limit_s, 1, limit_s))
        return self.run(15)

    def closed(self):
        return [name for name, node in self.world.nodes.items() if node.closed and node.up_at <= self.now]

    def trickle(self, seconds):
        for _ in range(seconds // 20):
            self.submit(run_s=50)
            self.run(20)
        return self


@pytest.fixture
def packed():
    """n2 stays open, n1 and n3 are closed under a job each, and n4 sleeps."""
    sim = Spreading().begin(2000, 9000, 4000)
    sim.until(lambda: sim.off() == ["n4"])
    assert sim.run(10).closed() == ["n1", "n3"]
    sim.world.switchings.clear()
    return sim


@pytest.mark.parametrize(("packing", "asleep"), [("true", 3), ("false", 0)])
def test_a_trickle_that_fits_on_one_node_settles_on_one(packing, asleep):
    sim = Spreading(packing=packing).trickle(1200)
    assert (len(sim.off()), sim.signalled()) == (asleep, [])
    assert {delay_s for _, delay_s in sim.delays()} == {0}


def test_status_tells_why_a_node_is_closed_and_it_sleeps_after_its_job_and_its_idle_time(packed):
    assert (packed.states()["n1"], packed.reason("n1")) == ("busy", f"1 of 4 slots in use; {CLOSED}")
    status = packed.status() | {"simulated": False}
    assert [node["name"] for node in status["nodes"] if node["closed_for_packing"]] == ["n1", "n3"]
    assert "  packing: 2 of the nodes that are on take no new jobs for now" in status_lines(status)
    assert [(event.node, event.reason) for event in packed.events("pack")] == [
        (name, "new jobs fit on other nodes") for name in ("n4", "n1", "n3")
    ]
    packed.until(lambda: packed.states()["n1"] == "idle")
    assert packed.reason("n1") == f"idle for 0s; it may sleep after 1m; {CLOSED}"
    assert 60 <= packed.until(lambda: packed.states()["n1"] == "halting") < 70
    assert not packed.events("opened")


def test_a_job_gets_the_closed_node_that_is_busy_longest_before_any_sleeper_and_its_wait_counts(packed):
    packed.submit(2, 3000)
    job = packed.submit(3, 3000)
    assert packed.until(lambda: "n3" not in packed.closed()) <= 5 + 1
    assert job in packed.run(30).world.nodes["n3"].jobs
    assert packed.signalled() == []
    assert 0 < dict(packed.delays())[job] <= 5 + 2


def test_room_is_opened_before_a_job_asks_for_it(packed):
    packed.submit(3, 3000)
    assert packed.run(8).closed() == ["n1"]
    assert [(event.node, event.reason) for event in packed.events("opened")] == [
        ("n3", "to keep room open for new jobs")
    ]


@pytest.mark.parametrize(("budget", "closed"), [("20s", 3), ("1s", 2)])
def test_with_little_delay_budget_room_is_kept_for_the_largest_job(budget, closed):
    sim = Spreading(idle='"1h"', policy='"timeout"', delay_budget=f'"{budget}"')
    sim.submit(1, 9000)
    sim.submit(1, 5)
    sim.submit(4, 10)
    assert len(sim.run(60).closed()) == closed


@pytest.mark.parametrize(
    ("verb", "nodes", "closed"),
    [("hold", "n1", ["n3"]), ("wake", "n1", ["n3"]), ("pause", "", []), ("pause-all", "", []), ("release", "", [])],
)
def test_an_order_reopens_for_good(packed, verb, nodes, closed):
    assert not packed.order(verb, nodes).refused
    assert set(packed.run(4).closed()) & {"n1", "n3"} == set(closed)
    assert "n1" not in packed.run(600).closed()


def test_a_maintenance_keeps_it_closed_throughout(packed):
    packed.order("maintenance", "n1")
    packed.order("pause")
    assert packed.run(30).closed() == ["n1"]
    assert [event.node for event in packed.events("opened")] == ["n3"]


def test_a_node_that_someone_opens_by_hand_is_left_open(packed):
    packed.world.nodes["n1"].closed = False
    assert "n1" not in packed.run(900).closed()
    assert packed.state_of("n1") is Up


def test_an_admins_disable_stands(packed):
    packed.world.nodes["n1"].disabled = True
    packed.run(2200)
    assert (packed.world.nodes["n1"].disabled, "n1" in packed.closed() + packed.off()) == (True, False)


def test_a_veto_reopens_it_and_it_is_not_closed_again_in_vain(packed):
    packed.world.vetoes["n1"] = "someone is logged in"
    packed.until(lambda: packed.events("veto"))
    assert "n1" not in packed.run(5).closed()
    assert [event.node for event in packed.run(600).events("pack")].count("n1") == 1


@pytest.mark.parametrize("state", [Emptying, CheckingVetoes])
def test_a_restart_reopens_it_even_if_the_engine_cannot_be_read(packed, state):
    packed.takes_s["Probe"] = 3
    packed.until(lambda: packed.state_of("n1") is state)
    packed.world.is_unreadable = True
    packed.restart()
    assert packed.run(5 + 3).closed() == []  # it is probed first


def test_it_reopens_once_waiting_jobs_cannot_be_seen_for_long(packed):
    packed.world.is_unreadable = True
    assert packed.run(20).closed() == ["n1", "n3"]
    assert packed.run(25).closed() == []


def test_it_reopens_when_the_daemon_stops(packed):
    packed.sleep_brake = "the daemon is stopping"
    assert packed.run(2).closed() == []


def test_it_reopens_when_the_engine_begins_to_pack_by_itself(packed):
    packed.world.spreads = False
    assert packed.run(8).closed() == []


def test_it_reopens_after_an_hour_with_no_new_job():
    sim = Spreading().begin(9000, 8000)
    assert sim.run(3500).closed() == ["n2"]
    assert sim.run(100).closed() == []


@pytest.mark.parametrize(
    "settings",
    [{"top": "dry_run = true"}, {"max_nodes_asleep": 0}, {"hours": '{ from = "10:00", to = "18:00", sleep = false }'}],
)
def test_nothing_is_closed_where_nothing_could_sleep(settings):
    sim = Spreading(**settings).trickle(200)
    assert (sim.events("pack"), sim.closed()) == ([], [])


def test_nothing_is_closed_where_every_job_takes_a_whole_node():
    sim = Spreading()
    sim.submit(4)
    assert sim.run(40).closed() == []


def test_closes_keep_to_the_rate_of_sleeps():
    sim = Spreading(names="n[1-8]", sleeps_per_minute=2).begin(*[3000] * 8)
    assert [len(sim.run(seconds).closed()) for seconds in (30, 30, 60)] == [2, 4, 6]


def test_a_job_that_only_one_closed_node_takes_has_all_opened_at_once_and_its_wait_counts():
    sim = Spreading(names="n[1-12]").begin(*range(90000, 30000, -5000)).run(60)
    job = sim.submit(1, 300)
    sim.world.only_on[job] = "n12"
    assert "n12" in sim.closed()
    waited_s, booked_s = wait_of(sim, job)
    assert waited_s < sim.cluster.engine_patience_s + 15
    assert booked_s == pytest.approx(waited_s, abs=10)
    assert len(sim.run(60).closed()) == 11


def test_running_nodes_stay_open_while_a_job_backs_off(packed):
    job = packed.submit(3, 300)
    packed.world.declines = {job}
    packed.until(lambda: len(packed.events("back-off")) == 2, 2000)
    packs = len(packed.events("pack"))
    packed.restart()
    assert {"n1", "n2", "n3"}.isdisjoint(packed.run(100).closed())
    assert len(packed.events("pack")) == packs
    packed.world.declines = set()
    assert packed.until(lambda: not packed.world.waiting) <= 5


def test_a_persons_opening_outlasts_a_restart_and_an_enable_counts_as_one(packed):
    packed.world.nodes["n1"].closed, packed.world.nodes["n3"].disabled = False, True
    packed.run(60).world.nodes["n3"].disabled = False
    packed.run(30).restart()
    assert {"n1", "n3"}.isdisjoint(packed.run(60).closed())


def test_the_admins_spares_stay_open_for_jobs_that_cannot_wait():
    sim = Spreading(spare=2).begin(9000).run(600)
    assert (sim.closed(), len(sim.off())) == ([], 1)


def test_in_a_steady_stream_room_is_kept_for_as_many_jobs_as_come_in_a_poll():
    chance, sim = random.Random(1), Spreading(names="n[1-40]", poll='"10s"', idle='"10h"')
    for _ in range(1500):
        if chance.random() < 1 / 4:
            sim.submit(1, chance.uniform(100, 500))
        sim.tick()
    delays_s = [delay_s for _, delay_s in sim.delays()][-200:]
    assert sim.closed()
    assert sum(delay_s > 0 for delay_s in delays_s) < 0.15 * len(delays_s)


def test_graphs_count_closed_nodes_as_awake(packed):
    assert view_of(packed.cluster).closed_for_packing == {"n1", "n3"}


@pytest.mark.parametrize("error", [GridnapError("qping failed"), None])
def test_after_a_crash_one_node_that_cannot_be_opened_keeps_no_other_closed(monkeypatch, caplog, error):
    sim = Spreading(names="n[1-30]", sleeps_per_minute=600).begin(*[9000] * 30).run(30)
    odd, *others = sim.closed()

    def answers(node):
        if node == odd and error:
            raise error
        return node != odd

    sim.world.answers = answers
    monkeypatch.setattr(packed_nodes, "open_engine", lambda *_: sim.world)
    monkeypatch.setattr(packed_nodes, "nodes_of_other_daemons", lambda *_: {})
    assert not packed_nodes.reopen_packed_nodes(sim.settings, records_of(sim.state))
    assert (len(others), sim.closed()) == (28, [odd])
    assert f"{odd} may stay closed" in caplog.text


def test_a_copy_of_the_state_from_before_its_sleep_does_not_reopen_it_while_it_is_off(packed):
    copy = Journal(packed.disk, "run").records()
    packed.until(lambda: "n1" in packed.off())
    packed._start(copy)
    assert (packed.run(30).states()["n1"], packed.world.nodes["n1"].closed) == ("asleep", True)
