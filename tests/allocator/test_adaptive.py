"""The adaptive policy as the daemon runs it."""

import collections
import contextlib
import functools
import json
import logging

import pytest

from controller.allocator.policy.adaptive.budget import Budget
from controller.allocator.policy.adaptive.pool import SparePool
from controller.allocator.records import PolicyRecord, PoolRecord, Records
from controller.daemon.journal import Journal
from controller.replay.full_loop import FullLoop
from controller.replay.player import play
from controller.replay.site import Policy
from controller.state.store import StateStore
from tests.replay.sites import bursts, jobs_of, site
from tests.simulation import COMMANDS, Simulation

ADAPTIVE = Policy("adaptive", None, 20.0)
NAMES = "node[01-12]"


@functools.cache
def trained(budget_s=20.0, spare=0):
    return play(site(12, cores=2), bursts(4, 1500), Policy("adaptive", None, budget_s, spare), keeps_switchings=True)


def primed(record, names=NAMES, **settings):
    sim = Simulation(names, idle=None, **settings)
    sim._start({"main": Records(nodes={name: node.record for name, node in sim.cluster.nodes.items()}, policy=record)})
    return sim.run(1)


def pools_of(sim):
    return list(sim.state["main"].learning._pools.values())


@pytest.mark.parametrize(
    ("keys", "policy"),
    [
        ({"idle": None}, "adaptive"),
        ({"idle": '"5m"'}, "timeout"),
        ({"idle": '"5m"', "delay_budget": '"10s"'}, "adaptive"),
        ({"idle": '"5m"', "policy": '"adaptive"'}, "adaptive"),
    ],
)
def test_it_is_the_default_unless_only_a_timeout_is_named(keys, policy):
    assert Simulation(**keys).cluster.settings.policy == policy


def test_until_it_knows_better_it_is_a_timeout_and_says_so():
    sim = Simulation(idle=None).run(120)
    assert (sim.off(), "it may sleep after" in sim.reason("n1")) == ([], True)
    assert sim.until(lambda: len(sim.off()) == 4) < 3600
    assert Simulation(policy='"adaptive"', idle='"30s"').run(60).off() == ["n1", "n2", "n3", "n4"]


def test_a_smaller_budget_buys_less_delay_with_more_energy():
    tight, loose = trained(10.0), trained(40.0)
    # The log spans days, and a budget that is left over is spent within weeks.
    assert tight.mean_boot_delay_s < 10 < loose.mean_boot_delay_s < 40
    assert tight.wasted_joules > 1.5 * loose.wasted_joules


def test_it_wakes_nodes_ahead_of_jobs():
    jobs = jobs_of(*((1800 * turn, 120, 4) for turn in range(200)))
    result = play(site(8), jobs, ADAPTIVE, keeps_switchings=True)
    ahead = [time_s for time_s, verb, _ in result.switchings if verb == "wake" and time_s % 1800]
    assert len(ahead) > 100
    assert result.wasted_joules < play(site(8), jobs, Policy("timeout", 1800.0)).wasted_joules


@pytest.mark.parametrize(("seed", "nodes"), [(0, 64), (1, 12)])
def test_a_change_of_the_logs_future_leaves_all_earlier_decisions(seed, nodes, monkeypatch):
    jobs = bursts(seed, 400)
    cut_at, own = jobs[300].submitted_epoch_s + 1, site(nodes, cores=2)
    told = overheard(monkeypatch)
    whole = play(own, jobs, ADAPTIVE, keeps_switchings=True)
    first_told, ends = told[:], {words[2].split("#")[0]: words[1] for words in told if words[0] == "job_ended"}
    # Each job's limit is above both of its run times, so the engine plans alike.
    past = [job._replace(run_s=job.run_s + 999 * (ends[job.id] >= cut_at)) for job in jobs[:301]]
    future = [job._replace(id=f"x{job.id}", submitted_epoch_s=job.submitted_epoch_s + 10**6) for job in bursts(9, 20)]
    assert past != jobs[:301]
    told.clear()
    changed = play(own, past + future, ADAPTIVE, keeps_switchings=True)
    first, second = whole.switchings, changed.switchings
    count = sum(time_s < cut_at - jobs[0].submitted_epoch_s for time_s, _, _ in first)
    assert (first[:count], count > 100, first != second) == (second[:count], True, True)
    assert [words for words in told if words[1] < cut_at] == [words for words in first_told if words[1] < cut_at]


def overheard(monkeypatch):
    """All that the policy is told: the method, the time, and the rest."""
    told = []

    def listen(name, method):
        def listening(pool, first, *words, **options):
            told.append((name, getattr(first, "now", first), *words, first, options))
            return method(pool, first, *words, **options)

        monkeypatch.setattr(SparePool, name, listening)

    for name in ("job_submitted", "job_placed", "job_ended", "advise"):
        listen(name, getattr(SparePool, name))
    return told


def test_wear_is_spread_over_the_nodes():
    result = play(site(12, cores=2), bursts(4, 1500), ADAPTIVE, keeps_switchings=True, loop=FullLoop)
    boots = collections.Counter(node for _, verb, node in result.switchings if verb == "wake")
    assert (len(boots), max(boots.values()) < 2 * min(boots.values())) == (12, True)


def test_spare_is_a_floor_and_why_explains_the_rest():
    sim = primed(trained().learned, delay_budget='"1h"', spare=2).run(1800)
    assert collections.Counter(sim.states().values()) == {"asleep": 10, "idle": 2}
    eager = primed(trained().learned, delay_budget='"0s"')
    for _ in range(5):
        eager.submit(run_s=20)
        eager.run(40)
    spare = next(name for name, state in eager.states().items() if state == "idle")
    assert ("spare" in eager.reason(spare), "budget" in eager.reason(spare)) == (True, True)


def test_what_it_has_learned_outlives_a_crash(tmp_path):
    sim = Simulation(idle=None).run(1)
    while not pools_of(sim)[0].is_trained:
        sim.submit(run_s=10)
        sim.run(20)
    with contextlib.closing(StateStore(tmp_path)) as store:
        Journal(store, "first").write(sim.run(300).state, [])
        sim._start(Journal(store, "second").records())
    assert pools_of(sim.run(1))[0].is_trained


def test_a_class_is_known_again_by_its_nodes():
    assert pools_of(primed(trained().learned, "node[03-20]"))[0].is_trained
    assert not pools_of(primed(trained().learned, "other[01-12]"))[0].is_trained


def test_a_node_that_splits_off_does_not_inherit_the_whole_demand():
    assert not pools_of(primed(trained().learned, "node01"))[0].is_trained


def test_the_largest_of_many_classes_takes_over_what_was_learned_of_all():
    more = (f'[[cluster.nodes]]\nnames = "node[{n:02}-{n + 2:02}]"\nwatts.idle = {n}\n{COMMANDS}' for n in (4, 7, 10))
    sim = primed(trained().learned, "node[01-03]", group="\n".join([COMMANDS, *more]))
    assert [pool.is_trained for pool in pools_of(sim)] == [True, False, False, False]


def test_damaged_learning_is_dropped_with_a_warning(caplog):
    with caplog.at_level(logging.WARNING):
        sim = primed(PolicyRecord("{", (PoolRecord(("node01",), '{"format": 1}'),)))
    assert len(caplog.records) == 2
    assert sim.until(lambda: len(sim.off()) == 12) < 3600


def test_a_dry_run_does_not_pass_for_a_budget_well_kept():
    sim = primed(trained().learned, top="dry_run = true")
    sim.submit(run_s=10)
    assert sim.run(30).delays() == [("1", 0)]
    assert json.loads(sim.state["main"].learning.budget.learned())["own_jobs"] == 0


def test_priming_hands_over_the_price_but_no_delay_and_no_debt():
    budget = primed(trained().learned).state["main"].learning.budget
    assert (trained().mean_boot_delay_s > 5, budget.mean_delay_s, json.loads(budget.learned())["debt_s"]) == (
        True,
        0,
        0,
    )
    assert budget.price_watts != pytest.approx(Budget(20.0).price_watts, rel=0.1)
