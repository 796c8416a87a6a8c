"""A node whose job has found other room during its boot. `python -m benchmarks.churn` counts those that run nothing."""

import pytest

from tests.allocator.test_packing import Spreading


@pytest.fixture
def overtaken():
    """n2 has booted for a job that n1 has taken meanwhile. n1 still has room."""
    sim = Spreading("n[1-2]", idle='"200s"', spare=0).run(5)
    sim.order("sleep", "n2")
    sim.until(sim.off)
    sim.submit(1, run_s=9000), sim.submit(3, run_s=60), sim.submit(1, run_s=9000)
    sim.until(lambda: sim.signalled() and sim.states()["n2"] == "idle")
    assert (sim.run(60).world.waiting, sim.world.nodes["n1"].free_slots) == ([], 2)
    return sim


def test_it_stays_open_for_the_next_job_and_is_packed_as_usual_after_that(overtaken):
    job = overtaken.submit(run_s=20)
    assert list(overtaken.run(5).world.nodes["n2"].jobs) == [job]
    assert overtaken.run(60).closed() == ["n2"]


def test_it_sleeps_no_later_if_no_job_comes(overtaken):
    assert overtaken.until(overtaken.off) < 200 - 60 + 30


def test_a_node_that_was_not_woken_for_a_job_is_packed_as_usual():
    sim = Spreading("n[1-2]", idle='"200s"', spare=0, max_asleep='"1h"').run(5)
    sim.order("sleep", "n2")
    sim.until(sim.off)
    sim.now += 3500
    sim.submit(1, run_s=9000)
    sim.until(lambda: sim.signalled() and sim.states()["n2"] == "idle", 300)
    assert sim.run(60).closed() == ["n2"]
