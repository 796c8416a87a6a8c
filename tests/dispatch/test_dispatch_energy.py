"""What knowing the work to come is good for."""

import pytest

from controller.cli import jobs
from controller.dispatch.core.graph import Graph
from controller.dispatch.core.pools import ClusterView
from controller.dispatch.core.records import GraphRecord, WorkQueueRecord
from controller.dispatch.core.step import step
from controller.dispatch.core.work_queue import WorkQueue
from controller.dispatch.formats.reader import read_graph
from controller.settings.schema import Settings
from tests.dispatch.spooling import SpoolingCluster
from tests.dispatch.test_requests import GpuWorkshop
from tests.dispatch.workshop import BOB, Workshop
from tests.simulation import BOOT_S, MONDAY_NOON_UTC

STAGES = "[first]\nrun = 'takes=1000'\n{}\n[wide]\nrun = 'takes=50'\nframes = '1-6'\nafter = 'first'\n"
STAGES += "[alarm]\nrun = 'x'\nframes = '1-8'\nafter.first = ['error']"
NIGHT_TARIFF = (
    '[energy]\ntimezone = "UTC"\nprice = { base = 0.3, hours = { from = "14:00", to = "15:00", rate = 0.1 } }'
)


def gap_between_stages_s(shop, graph):
    shop.until(lambda: shop.running(graph))
    shop.run(600)
    assert len(shop.off()) == 3
    shop.until(lambda: shop.statuses(graph)["first"] == "done")
    return shop.until(lambda: shop.running(graph) == 6 or shop.graph(graph)["counts"]["done"] > 1)


def test_nodes_are_woken_just_before_the_next_stage_once_its_time_is_known(tmp_path):
    shop = Workshop(tmp_path, idle='"0s"').all_asleep()
    first = shop.hand_in(STAGES.format(""))
    assert gap_between_stages_s(shop, first) > 50
    shop.finish(first)
    for text in (STAGES.format(""), "name = 'new'\n" + STAGES.format("estimate = '1000s'")):
        graph = shop.all_asleep().hand_in(text)
        assert gap_between_stages_s(shop, graph) < 15
        assert (shop.finish(graph), len(shop.world.switchings), len(shop.signalled())) == ("succeeded", 3, 3)


def test_a_chain_keeps_its_node_between_stages_and_lets_it_go_after(tmp_path):
    shop = Workshop(tmp_path, idle='"0s"').all_asleep()
    graph = shop.hand_in("[a]\nrun = 'takes=900'\n[b]\nrun = 'takes=9'\nafter = 'a'\n[c]\nrun = 'x'\nafter = 'b'")
    shop.finish(graph)
    assert shop.world.switchings == [("on", "n1", "command")]
    assert shop.until(lambda: len(shop.off()) == 4) < 60


def test_a_stage_that_far_outruns_its_estimate_holds_no_nodes(tmp_path):
    shop = Workshop(tmp_path).all_asleep()
    shop.hand_in(STAGES.format("estimate = '100s'"))
    assert len(shop.run(900).off()) == 3


def test_a_timer_wakes_its_nodes_ahead_and_no_sooner(tmp_path):
    shop = Workshop(tmp_path).all_asleep()
    graph = shop.hand_in("run = 'x'\nframes = '1-3'\ntimer = '20m'")
    assert shop.run(1200 - 2 * BOOT_S).signalled() == []
    assert "it may not start before" in shop.graph(graph)["reason"]
    assert 2 * BOOT_S <= shop.until(lambda: shop.started(graph)) < 2 * BOOT_S + 10
    assert shop.signalled() == ["n1", "n2"]


def test_the_limit_on_queued_jobs_does_not_slow_the_waking(tmp_path):
    shop = Workshop(tmp_path, dispatch="{ max_queued_jobs = 1 }").all_asleep()
    graph = shop.hand_in("run = 'takes=500'\nframes = '1-6'")
    assert shop.until(lambda: shop.running(graph) == 6) < BOOT_S + 60
    assert len(shop.signalled()) == 3


def test_a_graph_with_a_deadline_waits_for_the_cheap_hour(tmp_path):
    shop = Workshop(tmp_path, NIGHT_TARIFF, poll='"30s"').all_asleep()
    graph = shop.hand_in("run = 'takes=600'", deadline="18:00", estimate="10m")
    planned = shop.run(5).graph(graph)
    assert planned["window_epoch_s"] == MONDAY_NOON_UTC + 7200
    assert ("cheapest window" in planned["reason"], planned["window_saving_share"]) == (True, pytest.approx(2 / 3))
    shop.crash(down_s=6000)
    shop.until(lambda: shop.started(graph))
    assert 0 <= shop.now - planned["window_epoch_s"] < 10
    assert shop.finish(graph) == "succeeded"


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"deadline": "18:00", "estimate": "10m", "prefer": "clean"}, "the settings have no carbon figure"),
        ({"deadline": "18:00"}, "it has no estimate of its run time"),
        ({"deadline": "14:10", "estimate": "2h"}, "its 2h leave no time to wait"),
        ({"deadline": "13:30", "estimate": "10m"}, "no later window has a lower price"),
    ],
)
def test_otherwise_it_runs_at_once(tmp_path, options, note):
    shop = Workshop(tmp_path, NIGHT_TARIFF)
    graph = shop.hand_in("run = 'takes=99'", **options)
    assert (shop.run(10).running(graph), shop.graph(graph)["window_note"]) == (1, note)


LICENSED = "run = 'takes=900'\nestimate = '15m'\nframes = '1-{}'\n"
LATE_TARIFF = NIGHT_TARIFF.replace("14:00", "16:00").replace("15:00", "23:00")


def licensed_shop(folder, **cluster):
    return Workshop(folder, f'{LATE_TARIFF}\n[[licence]]\nname = "solver"\ncount = 1', poll='"30s"', **cluster)


def test_commands_that_share_a_licence_begin_early_enough_for_their_deadline(tmp_path):
    shop = licensed_shop(tmp_path).all_asleep()
    text = "run = 'takes=60'\nestimate = '1m'\nframes = '1-8'\nlicences = 'solver'"
    graph = shop.hand_in(text, deadline="16:10")
    start_s = shop.run(5).graph(graph)["window_epoch_s"]
    assert MONDAY_NOON_UTC + 3.5 * 3600 < start_s < MONDAY_NOON_UTC + 4 * 3600
    shop.crash(down_s=start_s - shop.now - 5)
    assert (shop.finish(graph), shop.graph(graph)["deadline_missed"]) == ("succeeded", False)


@pytest.mark.parametrize(
    ("own", "other", "cluster", "hours"),
    [
        ("", "", {}, 0.25),
        ("max_running = 1", "", {}, 1),
        ("", "", {"dispatch.max_live_jobs": 1}, 1),
        ("licences = 'solver'", "", {}, 1),
        ("licences = 'solver'", LICENSED.format(4) + "licences = 'solver'", {}, 2),
        ("cores = 2", "run = 'takes=99999'\nframes = '1-99'", {}, 0.5),
    ],
)
def test_each_limit_moves_the_window_forward(tmp_path, own, other, cluster, hours):
    shop = licensed_shop(tmp_path, **cluster)
    graph = shop.hand_in(LICENSED.format(4) + own, deadline="16:40" if hours > 1 else "16:20")
    shop.run(5)
    if other:
        shop.hand_in(other, BOB)
    lead_s = shop.run(40).graph(graph)["deadline_epoch_s"] - shop.graph(graph)["window_epoch_s"]
    assert 1.2 * hours * 3600 <= lead_s <= 1.2 * (hours + 0.5) * 3600 + 600


@pytest.mark.parametrize(("other", "hours"), [("", 1), (LICENSED.format(8), 2)])
def test_commands_that_each_need_a_nodes_only_gpu_begin_early_enough(tmp_path, other, hours):
    shop = GpuWorkshop(tmp_path, LATE_TARIFF, poll='"30s"')
    graph = shop.hand_in(LICENSED.format(8), deadline="16:40", gpus=1)
    if other:
        shop.hand_in(other, BOB, gpus=1)
    lead_s = shop.run(40).graph(graph)["deadline_epoch_s"] - shop.graph(graph)["window_epoch_s"]
    assert 1.2 * hours * 3600 <= lead_s <= 1.2 * (hours + 0.5) * 3600 + 600


def test_a_licence_that_may_be_held_for_any_time_is_not_waited_for(tmp_path):
    shop = licensed_shop(tmp_path)
    shop.hand_in("run = 'takes=99'\nlicences = 'solver'", BOB)
    graph = shop.hand_in(LICENSED.format(1) + "licences = 'solver'", deadline="20:00")
    assert shop.run(5).graph(graph)["window_note"] == "other work with no estimate needs the solver licence too"


def test_a_missed_deadline_is_reported_once(tmp_path):
    shop, events = Workshop(tmp_path), []
    late, early = (shop.hand_in(f"run = 'takes={seconds}'", deadline="12:02") for seconds in (300, 5))
    for seconds in 150, 20:
        shop.dispatcher.note = lambda *said: events.append(said)
        shop.run(seconds).crash()
    assert [(action, reason.split()[0]) for action, reason in events] == [("graph-late", str(late))]
    assert (shop.finish(late), shop.graph(early)["deadline_missed"]) == ("succeeded", False)
    assert "it missed its deadline by 3m" in jobs._progress(shop.graph(late))


def two_clusters(text, a_engine="sge", b_engine="sge"):
    """Of one node each. Only b's is awake."""
    engines = {"a": a_engine, "b": b_engine}
    means = {"sleep": "command", "wake": "command", "commands": {"sleep": ["x"], "wake": ["x"]}}
    clusters = [{"name": name, "engine": engines[name], "nodes": {"names": f"{name}1", **means}} for name in "ab"]
    settings = Settings.model_validate({"cluster": clusters, "pool": [{"name": n, "cluster": n} for n in "ab"]})
    worlds = {name: SpoolingCluster({f"{name}1": 2}, [], lambda: 0.0) for name in "ab"}
    worlds["a"].nodes["a1"].disabled = True
    work = WorkQueue(settings, WorkQueueRecord("abcdef"), worlds)
    work.views = {name: ClusterView(world.read(), 1.0, "", 300.0) for name, world in worlds.items()}
    spec = read_graph(f"{text}\npools = ['a', 'b']".encode(), settings, {}, 0.0)
    work.add_graph(Graph(GraphRecord(1, "alice", 62001, 0.0), spec, {}))
    return work


@pytest.mark.parametrize(("count", "where"), [(2, ["b", "b"]), (3, ["b", "b", "a"])])
def test_the_cluster_that_is_awake_is_filled_first(count, where):
    work = two_clusters(f"run = 'x'\nframes = '1-{count}'")
    step(work, None)
    assert [run.record.pool for run in work.runs.values()] == where


def test_best_effort_work_is_not_left_on_an_oar_that_wakes_nothing_for_it():
    work = two_clusters("run = 'x'\nframes = '1-4'\nbest_effort = true", b_engine="oar")
    step(work, None)
    assert [run.record.pool for run in work.runs.values()] == ["b", "b", "a", "a"]

    for run in work.runs.values():
        run.record.stage = "queued"
    work.now += 61
    step(work, None)
    assert [run.cancel_reason for run in work.runs.values()] == ["withdraw", "withdraw", "", ""]

    work = two_clusters("run = 'x'\nframes = '1-4'\nbest_effort = true", a_engine="oar")
    step(work, None)
    assert [run.record.pool for run in work.runs.values()] == ["b", "b"]
