"""What the adaptive policy is told of an engine's jobs."""

import dataclasses

import pytest

from controller import cycle
from controller.allocator.policy import learning
from controller.allocator.policy.adaptive.pool import SparePool
from controller.model.jobs import Job, JobState, Tasks
from controller.model.snapshot import Reading
from tests.simulation import COMMANDS, Simulation


class ListeningPool(SparePool):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.responding, self.situation = [], None

    def job_submitted(self, now, job):
        self.responding.append(("submitted", job.size))

    def job_placed(self, now, job, depth):
        self.responding.append(("placed", job.size, depth))

    def job_ended(self, now, job_id):
        self.responding.append(("ended",))

    def job_resumed(self, now, job, *, is_running):
        self.responding.append(("resumed", is_running))

    def advise(self, situation):
        self.situation = situation
        return super().advise(situation)


@pytest.fixture(autouse=True)
def pools(monkeypatch):
    made = []
    monkeypatch.setattr(learning, "SparePool", lambda *words: made.append(ListeningPool(*words)) or made[-1])
    return made


def adaptive(*arguments, **options):
    return Simulation(*arguments, policy='"adaptive"', **options).run(1)


def test_only_empty_nodes_count_as_depth(pools):
    sim = adaptive()
    for slots in (1, 1, 3):
        sim.submit(slots, run_s=100)
        sim.run(10)
    sim.run(200)
    placed = [told for told in pools[0].responding if told[0] == "placed"]
    assert placed == [("placed", 0.5, 1), ("placed", 0.5, 0), ("placed", 1.5, 2)]
    assert pools[0].responding.count(("ended",)) == 3


def test_a_job_that_waits_for_a_boot_is_placed_when_it_wakes_nodes_and_only_then(pools):
    sim = adaptive().all_asleep()
    sim.submit(4)
    assert (sim.run(10).world.running, pools[0].responding) == ({}, [("submitted", 2), ("placed", 2, 2)])
    assert sim.run(200).world.running
    assert len(pools[0].responding) == 2


def test_jobs_from_before_a_restart_are_no_arrivals(pools):
    sim = adaptive()
    sim.submit(6), sim.submit(4)
    sim.run(10).restart()
    sim.run(10)
    assert pools[1].responding == [("resumed", True), ("resumed", False)]


def test_only_a_job_that_waits_for_others_to_end_is_blocked(pools):
    sim = adaptive()
    _, too_large, blocked = sim.submit(6), sim.submit(99), sim.submit(4)
    sim.run(10)
    assert [job.id for job in pools[0].situation.blocked] == [blocked] != [too_large]


def test_each_class_hears_of_its_own_jobs_and_has_its_own_boot_time(pools):
    sim = Simulation("n[1-3]", f'{COMMANDS}\n[[cluster.nodes]]\nnames = "n4"\n{COMMANDS}\nwatts.idle = 40', idle=None)
    sim.cluster.nodes["n4"].history.boot_s = 30
    sim.run(1).submit(8)
    sim.run(10)
    assert [pool.responding[-1] for pool in pools] == [("placed", 3, 3), ("placed", 1, 1)]
    assert [(pool.situation.traits.boot_s, pool.situation.traits.spare_watts) for pool in pools] == [
        (100, 85),
        (30, 30),
    ]


def test_a_requeued_job_frees_its_nodes(pools):
    sim = adaptive()
    sim.submit(2)
    (job,) = sim.run(10).world.running
    sim.world.declines, sim.world.running[job] = {job.id}, 0
    sim.world.waiting.append(job)
    sim.run(10).submit(1)
    sim.run(10)
    assert pools[0].responding[2:] == [("ended",), ("submitted", 0.5), ("placed", 0.5, 1)]


def test_an_array_takes_and_frees_nodes_in_waves(pools):
    sim = adaptive()

    def show(*nodes):
        tasks = (Tasks(JobState.RUNNING, 2 * len(nodes), nodes),)
        snapshot = dataclasses.replace(sim.world.read(), jobs=[Job("1", "", "u", "q", tasks, 1)] if nodes else [])
        sim.now += 1
        cycle.step(sim.state, cycle.Inputs({"main": Reading(sim.now, sim.now, snapshot)}), sim.now)

    for nodes in (["n1"], ["n1"], ["n1", "n2", "n3"], ["n2", "n3"], ["n3"], []):
        show(*nodes)
    assert pools[0].responding[1:] == [("placed", 1, 1), ("placed", 2, 2), ("ended",), ("ended",)]


def test_a_job_that_is_held_while_its_nodes_boot_gives_them_back(pools, monkeypatch):
    sim = adaptive().all_asleep()
    held = sim.submit(4)
    sim.run(20)
    listed = sim.world._listed
    on_hold = (Tasks(JobState.HELD, 1),)
    monkeypatch.setattr(
        sim.world,
        "_listed",
        lambda job: dataclasses.replace(listed(job), tasks=on_hold) if job.id == held else listed(job),
    )
    sim.world.declines.add(held)
    sim.run(20).submit(4)
    sim.run(20)
    assert [told for told in pools[0].responding if told[0] == "placed"] == [("placed", 2.0, 2)] * 2
