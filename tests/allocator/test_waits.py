"""Each wait that sleep causes is in the ledger, and no other."""

import dataclasses

import pytest

from controller.allocator.placement.job_watch import FIRST_BACKOFF_S
from controller.model.history import BootDelay
from controller.model.jobs import Booking, JobState, Tasks
from tests.allocator.test_standby import OarLike, SlurmLike
from tests.allocator.test_wide_jobs import Reserving
from tests.simulation import BOOT_S, COMMANDS, Simulation

POLLS_S = 12


def wait_of(sim, job):
    """Runs until it starts. Returns how long it truly waited, and what is booked."""
    [submitted_at] = [own.submitted_epoch_s for own in sim.world.waiting if own.id == job]
    sim.until(lambda: any(own.id == job for own in sim.world.running), 9000)
    waited_s = sim.now - submitted_at
    return waited_s, dict(sim.run(10).delays())[job]


def assert_all_is_booked(sim, job, least_s):
    waited_s, booked_s = wait_of(sim, job)
    assert booked_s == pytest.approx(waited_s, abs=POLLS_S)
    assert booked_s > least_s


def edit_jobs(sim, edit):
    read = sim.world.read

    def edited():
        snapshot = read()
        return dataclasses.replace(snapshot, jobs=tuple(map(edit, snapshot.jobs)))

    sim.world.read = edited


@pytest.mark.parametrize("kind", [Simulation, OarLike, SlurmLike])
def test_a_job_that_came_while_the_daemon_was_stopped(kind):
    sim = kind("n1").all_asleep()
    sim.now += 300
    job = sim.submit()
    sim.restart(down_s=720)
    assert_all_is_booked(sim, job, 720 + BOOT_S)


def test_a_job_that_was_already_waiting_for_a_sleeper():
    sim = Simulation("n1").all_asleep()
    sim.order("pause-all")
    job = sim.submit()
    sim.run(100).restart(down_s=720)
    sim.run(50).order("resume")
    assert_all_is_booked(sim, job, 870 + BOOT_S)


@pytest.mark.parametrize("how", ["stopped", "blind"])
def test_a_job_whose_turn_came_in_a_gap_counts_from_the_last_reading(how):
    sim = Simulation("n[1-2]").all_asleep()
    sim.submit(2, run_s=1000)
    sim.until(lambda: sim.world.running)
    job = sim.submit(4)
    sim.run(900)
    if how == "stopped":
        sim.restart(down_s=720)
    else:
        sim.world.is_away = True
        sim.run(720).world.is_away = False
    assert 720 + BOOT_S < wait_of(sim, job)[1] < 720 + BOOT_S + 60 + POLLS_S


def test_a_stop_is_not_added_to_a_wait_that_ended_during_it():
    sim = Simulation("n1").all_asleep()
    deleted = sim.submit()
    sim.run(90).world.waiting.clear()
    sim.restart(down_s=86400)
    assert 30 <= dict(sim.run(10).delays())[deleted] <= 90


@pytest.mark.parametrize("is_seen", [False, True])
def test_a_job_whose_node_was_switched_on_without_the_daemon(is_seen):
    sim = Simulation("n1").all_asleep()
    submitted_at, job = sim.now, sim.submit(run_s=99999)
    edit_jobs(sim, lambda own: dataclasses.replace(own, started_epoch_s=own.started_tasks and submitted_at + 95))
    sim.run(20 * is_seen)
    sim.world.switch_on("n1", "hand")
    sim.world.nodes["n1"].closed = False
    sim.restart(down_s=5000)
    assert sim.run(30).delays() == [(job, 95)]
    sim.restart(down_s=50)
    assert len(sim.run(30).delays()) == 1


@pytest.mark.parametrize("kind", [Simulation, Reserving])
def test_a_wide_job_that_loses_its_awake_node_to_a_small_one(kind):
    sim = kind("n[1-3]", spare=1).run(400)
    sim.order("pause-all")
    wide = sim.submit(6)
    sim.run(10).submit(1, run_s=222)
    sim.run(10).order("resume")
    assert_all_is_booked(sim, wide, 222)


@pytest.mark.parametrize("is_overtaken", [False, True])
def test_a_reserving_job_waits_for_our_sake_only_behind_jobs_that_slipped_in_while_its_nodes_slept(is_overtaken):
    sim = Reserving("n[1-3]", spare=0)
    sim.submit(1, run_s=1000)
    sim.run(600).order("pause-all")
    wide = sim.submit(6)
    sim.run(20)
    if is_overtaken:
        sim.submit(1, run_s=602)
    sim.run(10).order("resume")
    assert wait_of(sim, wide)[1] == pytest.approx(222 * is_overtaken, abs=POLLS_S)


def test_a_wake_that_fails_and_is_replaced():
    sim = Simulation("n[1-2]").all_asleep()
    sim.world.ignores = {("n1", "on")}
    assert_all_is_booked(sim, sim.submit(), BOOT_S + 50)


def test_the_wait_for_a_busy_node_after_a_failed_wake_counts_unless_an_admin_holds_the_sleeper():
    def waits(is_held):
        sim = Simulation("n[1-2]").all_asleep()
        sim.submit(slots=2, run_s=1000)
        sim.until(lambda: sim.world.running)
        sim.world.ignores = {("n2", "on")}
        job = sim.submit(slots=2)
        if is_held:
            sim.run(50).order("hold", "n2")
        return wait_of(sim, job)

    assert [*waits(is_held=False), *waits(is_held=True)] == pytest.approx([1000, 1000, 1000, 50], abs=POLLS_S)


def test_a_wait_behind_a_limit():
    sim = Simulation("n[1-2]", f"{COMMANDS}\nwatts = {{ idle = 100, busy = 200 }}", power_cap=250).all_asleep()
    sim.submit(slots=2, run_s=1000)
    sim.until(lambda: sim.world.running)
    job = sim.submit(slots=2)
    [cluster] = sim.run(100).status()["clusters"]
    assert (sim.signalled(), cluster["jobs_waiting_for_boots"]) == (["n1"], 0), "no monitor takes it for a stuck wake"
    assert_all_is_booked(sim, job, 900)


def test_a_pause_in_which_the_engine_may_not_plan_on_sleepers():
    sim = SlurmLike("n1").all_asleep()
    sim.order("pause-all")
    job = sim.run(100).submit()
    assert sim.run(500).state["main"].tree.jobs[job].booking is None
    sim.order("resume")
    assert_all_is_booked(sim, job, 500 + BOOT_S)


def test_a_back_off_counts_only_if_another_wake_then_starts_the_job():
    def waits(needs_second_node):
        sim = Simulation("n[1-2]", idle='"1h"').run(5)
        sim.order("sleep", "n[1-2]")
        job = sim.all_asleep().submit()
        sim.world.declines = {job}
        sim.until(lambda: sim.events("back-off"))
        if needs_second_node:
            sim.until(lambda: len(sim.signalled()) == 2)
            sim.world.nodes["n1"].disabled = True
        sim.run(60).world.declines = set()
        return wait_of(sim, job)

    waited_s, booked_s = waits(needs_second_node=True)
    assert booked_s == pytest.approx(waited_s, abs=POLLS_S)
    assert waits(needs_second_node=False)[1] == pytest.approx(BOOT_S, abs=POLLS_S)


def test_a_planned_start_that_comes_early():
    sim = OarLike("n1").all_asleep()
    sim.world.due_in_s = 280
    job = sim.submit()
    sim.run(20).world.due_in_s = 0
    waited_s, booked_s = wait_of(sim, job)
    assert booked_s == pytest.approx(waited_s - 20, abs=POLLS_S)
    assert booked_s >= BOOT_S


def test_each_wait_of_an_array_counts():
    sim = Simulation("n1").all_asleep()
    later = [Tasks(JobState.HELD, 1)]
    first = sim.submit(run_s=20)
    read = sim.world.read

    def as_one_array():
        snapshot = read()
        tasks = (*(own for job in snapshot.jobs for own in job.tasks), *later)
        like = dataclasses.replace(listed, tasks=tasks)
        return dataclasses.replace(snapshot, jobs=(like,) if tasks else ())

    [listed] = read().jobs
    sim.world.read = as_one_array
    sim.run(150).all_asleep()
    later.clear()
    sim.submit()
    sim.restart(down_s=720)
    [(_, first_s), (job, second_s)] = sim.run(150).delays()
    assert (job, first_s) == (first, pytest.approx(BOOT_S, abs=POLLS_S))
    assert 720 + BOOT_S < second_s < 720 + BOOT_S + 60 + POLLS_S


def test_a_job_that_is_requeued_for_a_failed_wake_is_named_with_its_whole_wait():
    sim = SlurmLike("n[1-2]").all_asleep()
    sim.world.ignores = {("n1", "on")}

    def granted(job):
        is_granted = job.booking and "n1" in job.booking.starts_epoch_s
        return dataclasses.replace(job, booking=Booking(job.booking.starts_epoch_s, True)) if is_granted else job

    edit_jobs(sim, granted)
    job = sim.submit()
    assert_all_is_booked(sim, job, BOOT_S + 50)
    assert [row.failure for row in sim.rows if isinstance(row, BootDelay)] == ["requeued"]
    assert [event.reason for event in sim.events("job-failed")] == [
        f"job {job} of alice: it was requeued, as a node did not boot"
    ]


@pytest.mark.parametrize(("leaves_after_s", "failure"), [(1600, "expired"), (1300, "")])
def test_a_reservation_whose_node_failed_to_wake_ahead_of_it_is_named_unless_it_is_deleted(leaves_after_s, failure):
    sim = OarLike("n1").all_asleep()
    sim.world.ignores, sim.world.due_in_s = {("n1", "on")}, 1000
    booking = Booking({"n1": sim.now + 1000}, is_fixed=True)
    edit_jobs(sim, lambda job: dataclasses.replace(job, booking=booking, limit_s=600))
    sim.submit()
    assert sim.run(990).events("wake-failed")
    sim.run(leaves_after_s - 990).world.waiting.clear()
    [row] = [row for row in sim.run(10).rows if isinstance(row, BootDelay)]
    assert (row.failure, row.delay_s) == (failure, pytest.approx(leaves_after_s - 1000, abs=POLLS_S))


def test_a_job_that_the_engine_would_not_have_started_is_booked_only_its_boots_and_last_back_off():
    sim = Simulation("n1").all_asleep()
    job = sim.submit(2)
    sim.world.declines = {job}
    sim.run(20).submit(2, run_s=5000)
    sim.run(5400).world.declines = set()
    assert 0 < wait_of(sim, job)[1] < 2 * (BOOT_S + POLLS_S) + FIRST_BACKOFF_S + sim.cluster.engine_patience_s
