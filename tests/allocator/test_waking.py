"""Wakes, interruptions, and what is accounted for them."""

import math
import random

import pytest

from controller.allocator.node.states import (
    Asleep,
    Booting,
    CheckingVetoes,
    Draining,
    PoweringOff,
    PreparingWake,
    Reopening,
    Up,
    VerifyingEmpty,
)
from controller.replay.workload import synthetic_jobs
from tests.simulation import BOOT_S, COMMANDS, MONDAY_NOON_UTC, Simulation


def test_jobs_wake_only_what_they_need_counting_nodes_already_waking():
    sim = Simulation().all_asleep()
    first = sim.submit()
    assert sim.run(20).signalled() == ["n1"]
    assert sim.verdict(first) == "it waits for n1 to wake"
    sim.submit()
    assert sim.run(20).signalled() == ["n1"]
    sim.submit()
    assert sim.run(200).signalled() == ["n1", "n2"]
    assert len(sim.world.running) == 3


def test_a_parallel_jobs_early_nodes_are_kept_until_the_last_is_up():
    sim = Simulation(idle='"1s"', wakes_per_minute=1).all_asleep()
    job = sim.submit(slots=8)
    assert "wakes_per_minute" in sim.run(30).verdict(job)
    assert sim.run(120).reason("n1") == f"for job {job}; it opens with its job's other nodes"
    sim.until(lambda: sim.world.running)
    assert [verb for verb, _, _ in sim.world.switchings] == ["on"] * 4


def test_a_job_that_no_wake_can_start_wakes_nothing_until_one_can():
    sim = Simulation().all_asleep()
    sim.submit(slots=2, run_s=500)
    sim.until(lambda: sim.world.running)
    too_wide, wide = sim.submit(slots=9), sim.submit(slots=8)
    assert sim.run(400).signalled() == ["n1"]
    assert "more than there is" in sim.verdict(too_wide)
    assert "no wake would help" in sim.verdict(wide)
    sim.until(lambda: [job.id for job in sim.world.running] == [wide])


def test_after_a_wake_that_starts_nothing_the_job_backs_off_ever_longer():
    sim = Simulation().all_asleep()
    job = sim.submit()
    sim.world.declines.add(job)
    assert "a wake did not start it" in sim.run(200).verdict(job)
    times = [event.time_s for event in sim.run(3600).events("wake")]
    assert 3 <= len(times) <= 5
    assert times[-1] - times[-2] > 2 * (times[1] - times[0])
    other = sim.submit(slots=2)
    sim.until(lambda: [job.id for job in sim.world.running] == [other], 150)


def test_a_job_that_the_engine_declines_on_an_awake_node_gets_a_sleeper():
    sim = Simulation(spare=1).run(300)
    job = sim.submit()
    sim.world.declines.add(job)
    assert "fits on n4, which is awake" in sim.run(10).verdict(job)
    assert sim.run(40).verdict(job) == "it waits for n1 to wake"


def test_a_sleeper_that_gains_a_job_is_woken():
    sim = Simulation("n1")
    sim.until(lambda: sim.state_of("n1") is Asleep)
    sim.world.nodes["n1"].closed = False  # an admin opens it before the engine has missed it
    sim.submit()
    assert sim.run(10).events("wake")[0].reason == "a job was sent to it"


def test_a_disable_during_the_sleep_is_kept_even_if_it_comes_as_the_wake_begins():
    sim = Simulation("n[1-2]").all_asleep()
    sim.world.before_close = lambda _: setattr(sim.world.nodes["n1"], "disabled", True)
    sim.submit()
    assert sim.run(200).states() == {"n1": "held", "n2": "busy"}
    assert (sim.signalled(), sim.world.nodes["n1"].closed) == (["n2"], True)
    assert "disabled" in sim.order("release").refused["n1"]


def reach(state):
    sim = Simulation("n1").run(1)
    if state in (PreparingWake, Booting, Reopening):
        sim.all_asleep().submit(run_s=10)
    sim.until(lambda: sim.state_of("n1") is state)
    return sim


# The other states have files of their own.
STATES = Up, CheckingVetoes, Draining, VerifyingEmpty, PoweringOff, Asleep, PreparingWake, Booting, Reopening


@pytest.mark.parametrize("state", STATES)
def test_a_hold_stops_a_node_where_it_is_and_unhold_carries_on(state):
    sim = reach(state)
    sim.order("hold", "n1")
    before = list(sim.world.switchings), sim.world.nodes["n1"].closed
    sim.submit(run_s=10)
    assert sim.run(900).states() == {"n1": "held"}
    assert (sim.world.switchings, sim.world.nodes["n1"].closed) == before
    sim.order("unhold", "n1")
    sim.until(lambda: not sim.world.waiting, 200)
    assert sim.events("wake-failed") == []


@pytest.mark.parametrize("down_s", [1, 7200])
@pytest.mark.parametrize("actions_happened", [True, False])
@pytest.mark.parametrize("state", STATES)
def test_a_crash_in_any_state_strands_no_node_and_is_no_failed_wake(state, actions_happened, down_s):
    sim = reach(state)
    sim.restart(actions_happened=actions_happened, down_s=down_s)
    sim.run(30).submit(run_s=10)
    sim.until(lambda: not sim.world.waiting, 200)
    sim.all_asleep()
    assert sim.events("wake-failed") == []


def test_pause_lets_wakes_go_on_and_pause_all_does_not():
    sim = Simulation("n1").all_asleep()
    sim.order("pause-all")
    job = sim.submit(run_s=10)
    assert (sim.run(300).signalled(), sim.verdict(job)) == ([], "it waits for n1 to wake, but wakes are paused by root")
    sim.order("pause")
    assert sim.run(900).reason("n1") == "sleeps are paused by root"
    sim.order("sleep", "n1")
    sim.until(sim.off, 30)


def test_release_wakes_with_the_master_away_and_reopens_when_it_is_back():
    sim = Simulation("n[1-2]")
    sim.until(lambda: set(sim.states().values()) == {"asleep"})
    sim.world.is_away = True
    sim.order("release")
    assert sim.run(900).off() == []
    sim.world.is_away = False
    assert set(sim.run(300).states().values()) == {"idle"}
    assert not any(node.closed for node in sim.world.nodes.values())


def test_boot_delay_runs_from_the_need_to_the_reopening_and_survives_a_restart():
    sim = Simulation("n1").all_asleep()
    submitted_at, delayed = sim.now, sim.submit()
    sim.run(30).restart()
    sim.until(lambda: sim.world.running)
    prompt = sim.run(10).submit()
    sim.run(900)
    assert sim.delays() == [(delayed, sim.events("opened")[0].time_s - submitted_at), (prompt, 0)]
    assert sim.delays()[0][1] >= BOOT_S


def test_the_saving_is_net_of_halt_and_boot():
    sim = (
        Simulation("n1", f"{COMMANDS}\nwatts = {{ idle = 100, off = 10, boot = 150, halt = 120 }}")
        .all_asleep()
        .run(1000)
    )
    sim.order("release")
    sim.run(500)
    halt, asleep, wake, opened = (sim.events(action)[0].time_s for action in ("halt", "asleep", "wake", "opened"))
    assert sim.saved_joules() == -20 * (asleep - halt) + 90 * (wake - asleep) - 50 * (opened - wake)


@pytest.mark.parametrize("case", ["blind", "stopped", "switched on by hand", "not ours"])
def test_what_saves_nothing(case):
    sim = Simulation("n1", idle='"1h"' if case == "not ours" else '"1m"')
    node = sim.world.nodes["n1"]
    if case == "not ours":
        node.up_at = math.inf
    else:
        sim.all_asleep()
    if case == "switched on by hand":
        node.up_at = 1e18  # powered, but its execd never starts
    sim.world.is_away = case == "blind"
    before = sim.run(400).saved_joules()
    if case == "stopped":
        sim.now += 600
    assert sim.run(1 if case == "stopped" else 600).saved_joules() == before


@pytest.mark.parametrize("seed", range(6))
def test_under_random_crashes_and_outages_no_job_is_lost_and_all_run(seed):
    chance = random.Random(seed)
    jobs = [job for job, _ in zip(synthetic_jobs(seed, MONDAY_NOON_UTC, 2), range(12), strict=False)]
    sim = Simulation("n[1-6]", proven=False, idle='"5s"', jobs=jobs)
    while sim.now < jobs[-1].submitted_epoch_s:
        sim.run(chance.randint(1, 40))
        sim.world.is_away = chance.random() < 0.1
        if chance.random() < 0.4:
            sim.restart(actions_happened=chance.random() < 0.5, down_s=chance.choice([0, 5, 100]))
    sim.world.is_away = False
    sim.run(10).until(lambda: not sim.world.waiting, 30_000)
    assert sim.events("wake-failed") == []
