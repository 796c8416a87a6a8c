"""No acknowledged graph is lost, and no command is submitted or run twice, whatever fails."""

import collections
import contextlib
import random

import pytest

from controller.errors import GridnapError, UsageError
from tests.dispatch.workshop import Workshop

GRAPH = """
[a]
run = 'takes=7'
frames = '1-9'
[b]
after = 'a'
one.run = 'takes=20'
many = { run = 'takes=2', frames = '1-12', pilot = true }
[c]
run = 'x'
after = 'b'
"""
COMMANDS = 23


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path, 'dispatch.pilot_listen = "127.0.0.1:0"', idle='"10s"')


@pytest.mark.parametrize("seed", range(6))
def test_crashes_at_any_point_submit_each_command_once(shop, seed):
    chance, graph = random.Random(seed), shop.hand_in(GRAPH)
    for _ in range(40):
        shop.run(chance.randint(0, 4))
        shop.crash(actions_happened=chance.random() < 0.5, down_s=chance.choice([0, 0, 30]))
    assert shop.finish(graph) == "succeeded"
    assert len(shop.started(graph)) == len(set(shop.started(graph))) == COMMANDS
    submitted = collections.Counter(launch.run.item for launch in shop.world.launches.values())
    assert set(submitted.values()) == {1}


@pytest.mark.parametrize("seed", range(12))
def test_no_mix_of_faults_and_pauses_runs_a_command_twice_or_strands_one(shop, seed):
    chance, graph, world = random.Random(seed), shop.hand_in(GRAPH), shop.world

    def lose_the_answer():
        if chance.random() < 0.3:
            raise GridnapError("no answer")

    world.after_submit = lose_the_answer
    for _ in range(60):
        shop.run(chance.randint(0, 6))
        match chance.randrange(7):
            case 0:
                shop.crash(actions_happened=chance.random() < 0.5)
            case 1:
                world.is_away = chance.random() < 0.3
            case 2:
                world.spool_error = chance.choice(["", "", "stale file handle"])
            case 3:
                world.refusal_text = chance.choice(["", "", "too many jobs"])
            case 4:
                shop.steer(chance.choice(["pause", "resume", "resume"]), graph)
    world.is_away, world.spool_error, world.refusal_text, world.after_submit = False, "", "", lambda: None
    shop.steer("resume", graph)
    assert shop.finish(graph, 5000) == "succeeded"
    assert len(shop.started(graph)) == len(set(shop.started(graph))) == COMMANDS
    assert shop.run(60).world.jobs() == []


def test_a_job_that_the_engine_hid_is_fenced_so_that_it_does_nothing_and_is_then_deleted(shop):
    def lose_the_answer():
        shop.world.after_submit = lambda: None
        raise GridnapError("no answer")

    shop.world.after_submit, shop.world.hidden, shop.world.declines = lose_the_answer, {"1001"}, {"1001"}
    graph = shop.hand_in("run = 'x'")
    assert shop.finish(graph) == "succeeded"
    assert shop.world.trace(shop.world.tags["1001"], shop.now).ending == "fenced"
    shop.world.hidden = set()
    assert (shop.run(60).world.jobs(), len(shop.started(graph))) == ([], 1)


def test_an_outcome_that_is_slow_to_show_in_the_spool_is_waited_for(shop):
    graph = shop.hand_in("run = 'takes=10'")
    shop.until(lambda: shop.world.claims)
    next(iter(shop.world.claims.values())).ends_at += 45
    assert "its outcome is awaited" in shop.run(40).graph(graph)["reason"]
    assert shop.finish(graph) == "succeeded"


def test_while_the_state_file_cannot_be_written_nothing_is_acknowledged_or_submitted(shop):
    graph = shop.hand_in("run = 'x'")
    shop.dispatcher.storage._store._database.execute("PRAGMA query_only = ON")
    with pytest.raises(GridnapError, match="cannot use"):
        shop.hand_in("run = 'y'")
    for _ in range(5):
        with pytest.raises(GridnapError, match="cannot use"):
            shop.tick()
    assert shop.world.launches == {}
    shop.dispatcher.storage._store._database.execute("PRAGMA query_only = OFF")
    assert (shop.finish(graph), shop.hand_in("run = 'z'")) == ("succeeded", graph + 1)


def test_a_job_that_came_and_went_while_the_daemon_was_away_holds_nothing_up(shop):
    graph = shop.hand_in("run = 'takes=2'")
    shop.until(lambda: shop.dispatcher.actions)
    shop.crash(down_s=20)
    assert shop.until(lambda: shop.graph(graph)["outcome"]) < 15


def random_graph(chance):
    """Each node awaits only earlier ones outside its own groups, whose groups are closed, so there is no cycle."""
    nodes, ended = [], []

    def add(depth):
        index, awaited = len(nodes), chance.sample(ended, min(len(ended), chance.randint(0, 2)))
        dependencies = [[target, chance.choice([[3], [3], [3, 4, 5], [4], [2, 3]])] for target in awaited]
        nodes.append(node := {"name": f"n{index}", "dependencies": dependencies, "maxRN": chance.choice([0, 0, 2])})
        if depth == 0 or (depth < 3 and chance.random() < 0.4):
            strategy = chance.choice(["fifo", "as-is", "priority", "fair", "weighted-fair"])
            node |= {"type": "TaskGroup", "strategy": strategy}
            node["tasks"] = [add(depth + 1) for _ in range(chance.randint(2, 3))]
        else:
            line = f"takes={chance.randint(1, 9)} exits={chance.choice('0001')},0"
            node |= {"type": "Task", "arguments": {"cmd": line, "start": 1, "end": chance.randint(1, 3)}}
            node |= {"maxAttempt": chance.randint(1, 2), "tags": {"pilot": chance.random() < 0.3}}
        ended.append(index)
        return index

    add(0)
    return {"name": "random", "tasks": nodes}


@pytest.mark.parametrize("seed", range(8))
def test_however_a_graph_is_steered_it_stands_as_a_restart_would_load_it_and_it_ends(shop, seed):
    def standing(graph):
        return [(node.status, +collections.Counter(node.counts), node in graph.open_tasks) for node in graph.nodes]

    chance = random.Random(seed)
    graph = shop.dispatcher._work.graphs[shop.hand_in(random_graph(chance))]
    for _ in range(40):
        subjects = chance.randint(1, len(graph.nodes)), f"1.{chance.randint(1, graph.root.total)}"
        with contextlib.suppress(UsageError):
            shop.steer(chance.choice(["pause", "resume", "cancel", "retry", "retry", "skip"]), chance.choice(subjects))
        shop.run(chance.randint(0, 5))
        assert standing(graph) == standing(shop.dispatcher.storage.graph(graph.record))
    shop.steer("resume", 1)
    shop.finish(1)
    assert (shop.run(40).world.jobs(), graph.root.live) == ([], 0)
