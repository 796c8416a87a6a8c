import heapq
import random

import pytest

from controller.dispatch.core import run_time
from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec, Status
from controller.dispatch.core.windows import choose_window
from controller.tariffs.rates import Flat, Series, Step


def series(*figures, step_s=10):
    steps = (Step(at * step_s, (at + 1) * step_s, figure) for at, figure in enumerate(figures) if figure is not None)
    return Series(steps, None, "")


def test_a_run_may_end_at_an_edge_and_prices_may_be_negative():
    assert choose_window(series(5, 1, -2, 9), 0, 25, 15) == (15, -1, pytest.approx(55 / 15))


def test_equal_prices_start_at_once():
    assert choose_window(Flat(0.1, ""), 1.7e9, 1.8e9, 3600).start_s == 1.7e9
    assert choose_window(series(*[0.1] * 500), 0.3, 4000, 77.7).start_s == 0.3


def test_unknown_time_is_never_taken_for_cheap():
    assert choose_window(series(5, None, 4, 4), 0, 100, 10).start_s == 20
    assert choose_window(series(5, None, 4, 4), 0, 100, 11) is None


def test_work_that_is_late_or_instant_still_gets_a_window():
    assert choose_window(series(5, 1), 3, -50, 5).start_s == 3
    assert choose_window(series(5, 1), 3, 15, 0).start_s == 10


def test_the_window_is_the_earliest_best_of_every_second():
    chance = random.Random(1)
    for _ in range(500):
        figures = [chance.choice([None, -2, 0, 1, 1, 3, 4, 7]) for _ in range(12)]
        seconds = [figure for figure in figures for _ in range(10)] + [None] * 100
        first, duration = chance.randrange(40), chance.randint(1, 35)
        last = first + chance.randrange(100)
        runs = {start: seconds[start : start + duration] for start in range(first, last + 1)}
        costs = {start: sum(run) for start, run in runs.items() if None not in run}
        window = choose_window(series(*figures), first, last, duration)
        if first in costs:
            best = min(costs, key=costs.get)
            assert window == pytest.approx((best, costs[best] / duration, costs[first] / duration))
        else:
            assert window is None


def task(count=1, after=(), parent=0, timeout_s=0.0, **fields):
    waits = tuple((target, (Status.DONE,)) for target in after)
    commands = [CommandSpec("c", "true", timeout_s=timeout_s)] * count
    return NodeSpec("t", parent, dependencies=waits, commands=commands, **fields)


def graph(*nodes, **fields):
    return GraphSpec("g", [NodeSpec("g", is_group=True), *nodes], **fields)


def expected_duration_s(spec, slots, licences=None):
    return run_time.expected_duration_s(spec, run_time.Room(slots, licences or {}))


def test_the_estimate_comes_from_the_best_source():
    assert expected_duration_s(graph(task(), estimate_s=5), 4) == 5
    assert expected_duration_s(graph(task(estimate_s=10, walltime_s=20, timeout_s=30)), 4) == 10
    assert expected_duration_s(graph(task(walltime_s=20, timeout_s=30)), 4) == 20
    assert expected_duration_s(graph(task(timeout_s=30), task(count=0)), 0) == 30
    assert expected_duration_s(graph(task(estimate_s=10), task()), 4) is None


def test_chains_through_groups_and_caps_lengthen_it():
    inner = NodeSpec("inner", 0, True, dependencies=((1, (Status.DONE,)),))
    chain = graph(task(estimate_s=10), inner, task(after=[2], estimate_s=20), task(parent=2, estimate_s=40))
    assert expected_duration_s(chain, 100) == pytest.approx(70)
    assert expected_duration_s(graph(task(10, estimate_s=10), max_running=1), 100) == 100
    assert 100 <= expected_duration_s(graph(task(100, estimate_s=10)), 10) <= 110


def played_s(spec, slots, licences):
    def is_licensed(node):
        held = [name for _, at in running for name in spec.nodes[at].licences]
        return all(held.count(name) < licences[name] for name in node.licences)

    left = {at: len(node.commands) for at, node in enumerate(spec.nodes) if node.commands}
    unfinished, running, now_s = dict(left), [], 0
    while any(unfinished.values()):
        for at in left:
            node = spec.nodes[at]
            is_free = not any(unfinished[target] for target, _ in node.dependencies)
            while is_free and left[at] and node.cores <= slots and len(running) < (spec.max_running or 999):
                if not is_licensed(node):
                    break
                left[at], slots = left[at] - 1, slots - node.cores
                heapq.heappush(running, (now_s + node.estimate_s, at))
        now_s, at = heapq.heappop(running)
        unfinished[at], slots = unfinished[at] - 1, slots + spec.nodes[at].cores
    return now_s


def test_it_is_never_shorter_than_a_greedy_schedule():
    chance = random.Random(2)
    for _ in range(300):
        tasks = [
            task(
                chance.randint(1, 9),
                [target for target in range(1, at) if chance.random() < 0.3],
                estimate_s=chance.randint(1, 50),
                cores=chance.randint(1, 4),
                licences=tuple(name for name in "ab" if chance.random() < 0.3),
            )
            for at in range(1, chance.randint(2, 7))
        ]
        spec, slots = graph(*tasks, max_running=chance.choice([0, 0, 2])), chance.randint(4, 16)
        licences = {name: chance.randint(1, 3) for name in "ab"}
        assert expected_duration_s(spec, slots, licences) >= played_s(spec, slots, licences) - 1e-6
