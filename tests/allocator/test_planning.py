"""The choice of nodes, apart from any engine."""

import itertools
import random

import pytest

from controller.allocator.placement.planning import Need, make_plan
from controller.allocator.placement.sleepers import Candidate, Offer, Tier, cheapest_first
from controller.dispatch.core.tree import DispatchTree, rolled_up
from controller.model.demand import Charge, Counter, Demand, Option, Per, Seat
from controller.model.jobs import Job, JobState, Tasks, Work

QUEUES = frozenset({"q"})


def job(job_id="1", *tasks, **fields):
    return Job(
        job_id, "name", fields.pop("user", "alice"), "all.q", tasks or (Tasks(JobState.WAITING, 1),), None, **fields
    )


def woken(nodes, *wants):
    """Nodes are name: (slots, watts). Wants are (tasks, slots of each, the nodes that suit)."""
    counters = {name: Counter(name, slots) for name, (slots, _) in nodes.items()}

    def need(number, count, slots, suits):
        option = Option(
            slots, None if slots > 1 else 1, lambda n: [Seat("q", (Charge(counters[n], 1),))] * (n in suits)
        )
        return Need(Work(job(str(number)), count), Demand((option,), str))

    sleepers = [Candidate(name, Tier.ASLEEP, QUEUES, watts) for name, (_, watts) in nodes.items()]
    plan = make_plan([need(number, *want) for number, want in enumerate(wants)], sleepers)
    assert list(plan.served.values()) == [count for count, _, _ in wants]
    return "".join(sorted(candidate.node for candidate in plan.chosen))


MIXED = {"a": (2, 60), "b": (2, 60), "c": (8, 100), "d": (16, 150)}


@pytest.mark.parametrize(
    ("slots", "expected"), [(1, "a"), (2, "a"), (3, "c"), (9, "d"), (17, "ad"), (19, "cd"), (28, "abcd")]
)
def test_the_cheapest_set_is_woken_for_an_array_and_for_a_parallel_job(slots, expected):
    assert woken(MIXED, (slots, 1, "abcd")) == expected
    assert woken(MIXED, (1, slots, "abcd")) == expected


def test_jobs_of_many_shapes_share_a_large_node():
    assert woken(MIXED, *[(1, 1, "abcd")] * 4) == "c"


def test_a_node_that_one_job_must_have_serves_the_others_too():
    assert woken({"a": (2, 60), "g": (2, 200)}, (1, 1, "ag"), (1, 1, "g")) == "g"


def test_a_job_that_can_run_anywhere_leaves_the_only_gpu_node_to_the_job_behind_it():
    assert woken({"a": (4, 100), "b": (4, 100), "g": (4, 90)}, (1, 4, "abg"), (1, 4, "g")) == "ag"


def test_jobs_with_a_range_of_slots_each_fill_a_node():
    counters = {name: Counter(name, 4) for name in "abcd"}
    demand = Demand((Option(1, 1, lambda node: [Seat("q", (Charge(counters[node], 1),))], most_slots=9999999),), str)
    sleepers = [Candidate(name, Tier.ASLEEP, QUEUES, 100) for name in counters]
    assert len(make_plan([Need(Work(job(), 3), demand)], sleepers).chosen) == 3


def test_the_choice_is_near_the_best_by_brute_force():
    chance, ratios = random.Random(1), []
    for _ in range(300):
        offers = [Offer([str(n)], chance.randint(60, 400), chance.choice([2, 8, 16, 32])) for n in range(7)]
        wanted = chance.randint(1, sum(offer.slots for offer in offers))
        order = [offers[int(node)] for node in cheapest_first(offers, wanted)]
        sets = (subset for size in range(8) for subset in itertools.combinations(offers, size))
        best = min(sum(o.watts for o in subset) for subset in sets if sum(o.slots for o in subset) >= wanted)
        ours = next(order[:size] for size in range(8) if sum(o.slots for o in order[:size]) >= wanted)
        assert sorted(order) == sorted(offers)
        ratios.append(sum(offer.watts for offer in ours) / best)
    assert sum(ratios) / len(ratios) < 1.01


@pytest.mark.parametrize(
    ("reserves", "tier", "kept"), [(1, Tier.OPEN, ["a", "b"]), (0, Tier.OPEN, []), (1, Tier.ASLEEP, ["a", "b"])]
)
def test_the_nodes_that_the_engine_would_reserve_are_kept_or_woken(reserves, tier, kept):
    counters = {"a": Counter("a", 2, used=1), "b": Counter("b", 2)}
    option = Option(4, None, lambda node: [Seat("q", (Charge(counters[node], 1),))])
    candidates = [Candidate("a", Tier.OPEN, QUEUES), Candidate("b", tier, QUEUES)]
    plan = make_plan([Need(Work(job(), 1), Demand((option,), str, reserves))], candidates)
    assert sorted(node for allotment in plan.allotments.values() for node in allotment.nodes) == kept


def reserved(*wants, licences_used=0, max_reservations=9):
    """Nodes a to c run jobs, and x to z sleep. Wants are (slots, the nodes that suit); each also takes a licence."""
    counters = {name: Counter(name, 2, used=2 * (name in "abc")) for name in "abcxyz"}
    licence = Charge(Counter("licences", 1, licences_used, shared=True), 1, Per.JOB)

    def need(number, slots, suits):
        option = Option(slots, None, lambda n: [Seat("q", (Charge(counters[n], 1), licence))] * (n in suits))
        return Need(Work(job(str(number)), 1), Demand((option,), str, max_reservations))

    candidates = [Candidate(name, Tier.OPEN, QUEUES, 0, 0, has_jobs=True) for name in "abc"]
    candidates += [Candidate(name, Tier.ASLEEP, QUEUES, 100, 2) for name in "xyz"]
    plan = make_plan([need(number, *want) for number, want in enumerate(wants)], candidates)
    return ["".join(sorted(allotment.nodes)) for allotment in plan.allotments.values() if allotment.reserved]


def test_sleepers_are_reserved_before_busy_nodes_though_those_would_do():
    assert reserved((6, "abcxy"), (4, "abz")) == ["axy", "az"]


def test_nothing_wakes_for_a_job_beyond_max_reservation_or_for_one_that_is_too_wide():
    assert reserved((14, "abcxyz"), (4, "ax"), (4, "by"), max_reservations=1) == ["ax"]


def test_a_job_that_waits_for_a_licence_wakes_only_what_its_reservation_cannot_do_without():
    assert reserved((2, "abcxyz"), (1, "z"), licences_used=1) == ["a", "z"]


def test_the_tree_rolls_status_up_and_yields_runnable_work_in_order():
    running, held = Tasks(JobState.RUNNING, 2, ("n1",)), Tasks(JobState.HELD, 1)
    jobs = [
        job("9", not_before_epoch_s=150),
        job("8", running, Tasks(JobState.WAITING, 9), task_limit=5),
        job("7", held, user="bob", depends_on=("8", "1")),
        job("6", not_before_epoch_s=900),
        job("5", running, Tasks(JobState.WAITING, 9), task_limit=2),
        job("4"),
    ]
    tree = DispatchTree(jobs)
    work = [(item.job.id, item.count, item.due_in_s) for item in tree.runnable(100, horizon_s=60)]
    assert work == [("8", 3, 0), ("4", 1, 0), ("9", 1, 50)]
    pool = tree.tasks_by_pool()["all.q"]
    assert (rolled_up(pool), tree.status_of(jobs[2]), pool[JobState.WAITING]) == ("running", "held", 21)
    assert tree.obstacle(jobs[2]) == "it waits for job 8"
    assert "2 tasks" in tree.obstacle(jobs[4])
