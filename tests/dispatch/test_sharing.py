"""Pools, licences, priority, pilots and data."""

import random

import pytest

from controller.dispatch.core.job_submission import ShareRequest, divide
from controller.errors import UsageError
from tests.dispatch.workshop import ALICE, BOB, ROOT, Workshop

MANY = "run = 'takes=30'\nframes = '1-500'\n"
PILOTS = 'dispatch.pilot_listen = "127.0.0.1:0"'


@pytest.mark.parametrize(
    ("keys", "wants", "shares"),
    [
        ([0, 0, 0], [99] * 3, [4, 3, 3]),
        ([2, 0], [99] * 2, [8, 2]),
        ([10, 0, 0, 0], [99, 99, 99, 4], [8, 1, 1, 0]),
        ([5, 0, 0], [2, 99, 99], [2, 4, 4]),
        ([0, 0], [1, 2], [1, 2]),
    ],
)
def test_ten_slots_by_largest_remainder(keys, wants, shares):
    found = divide(10, dict(enumerate(map(ShareRequest, keys, wants))))
    assert [found[id_] for id_ in range(len(keys))] == shares


def test_shares_sum_to_the_pool_and_a_higher_key_never_gets_less():
    chance = random.Random(7)
    for _ in range(2000):
        own = {id_: ShareRequest(chance.randint(-3, 9), chance.randint(1, 30)) for id_ in range(chance.randint(1, 8))}
        shares = divide(slots := chance.randint(0, 60), own)
        assert sum(shares.values()) == min(slots, sum(request.wants for request in own.values()))
        assert all(shares[a] <= own[a].wants for a in own)
        assert all(shares[a] >= min(shares[b], own[a].wants) for a in own for b in own if own[a].key > own[b].key)


def live(shop, *graphs):
    return [sum(shop.graph(graph)["counts"][state] for state in ("queued", "running")) for graph in graphs]


def test_a_pool_is_lent_until_others_come_and_a_cap_holds(tmp_path):
    shop = Workshop(tmp_path, idle='"1h"')
    first = shop.hand_in(MANY)
    shop.until(lambda: shop.running(first) == 8)
    keen, capped = (
        shop.hand_in(MANY + "dispatch_key = 1", BOB),
        shop.hand_in(MANY + "max_running = 2\ndispatch_key = 9"),
    )
    assert live(shop.run(100), first, keen, capped) == [2, 4, 2]
    assert [shop.graph(graph)["share_slots"] for graph in (first, keen, capped)] == [2, 4, 2]
    shop.requests(ROOT).give_priority(str(first), 200)
    assert live(shop.run(100), first, keen, capped) == [8, 0, 0]
    assert "8 slots of pool default are all given out" in shop.graph(keen)["reason"]
    assert live(shop.run(200), first, keen, capped) == [2, 4, 2]


def test_only_so_many_are_live_and_queued_and_jobs_that_never_start_give_way(tmp_path):
    shop = Workshop(tmp_path, dispatch="{ max_live_jobs = 5, max_queued_jobs = 3 }", idle='"1h"')
    shop.world.declines = {str(number) for number in range(1001, 1004)}
    shop.world.held = {"1003"}
    stuck = shop.hand_in(MANY)
    other = shop.run(20).hand_in(MANY, BOB)
    for _ in range(300):
        shop.tick()
        assert (len(shop.world.jobs()) <= 5, len(shop.world.waiting) <= 3) == (True, True)
    assert shop.graph(other)["counts"]["done"] > 5
    assert "1003" in {job.id for job in shop.world.waiting}
    assert not any(command["failures"] for command in shop.part(stuck)["commands"])


def test_licences_are_counted_less_those_used_elsewhere(tmp_path):
    (elsewhere := tmp_path / "nuke").write_text("1\n")
    top = f'[[licence]]\nname = "nuke"\ncount = 4\nused_elsewhere_command = ["cat", "{tmp_path}/{{name}}"]'
    shop = Workshop(tmp_path, top, idle='"1h"')
    graph, free = shop.hand_in(MANY + "licences = ['nuke']"), shop.hand_in(MANY, BOB)
    assert live(shop.run(100), graph, free) == [3, 5]
    shop.crash()
    assert live(shop.run(10), graph) == [3]
    elsewhere.write_text("the server is down")
    assert live(shop.run(100), graph, free) == [0, 8]
    assert "one whole number" in shop.graph(graph)["reason"]
    assert "no nuke licence is given out" in shop.dispatcher.warnings()[0]


def test_a_users_priority_covers_their_own_jobs_in_wake_order_and_in_the_engine(tmp_path):
    shop = Workshop(tmp_path, wakes_per_minute=1).all_asleep()
    shop.requests(ROOT).give_priority("daemon", 60)
    shop.run(1).submit(slots=2)
    shop.submit(slots=2)
    shop.world.waiting[1] = type(job := shop.world.waiting[1])(job.id, "daemon", job.submitted_epoch_s, 300, 2)
    assert [event.reason for event in shop.run(20).events("wake")] == ["for job 2"]
    assert shop.world.raised == {"2"}
    shop.crash(down_s=50)
    assert shop.run(10).world.raised == set()


def test_a_graphs_priority_covers_its_jobs_in_wake_order_and_in_the_engine(tmp_path):
    shop = Workshop(tmp_path, idle='"1h"')
    shop.world._start = lambda job, now: False
    shop.hand_in("run = 'x'")
    shop.run(10).requests(ROOT).give_priority(str(shop.hand_in("run = 'y'")), 60)
    assert [work.job.id for work in shop.run(20).state["main"].work] == ["1002", "1001"]
    assert shop.world.raised == {"1002"}


def test_short_commands_share_a_few_pilots_which_leave_afterwards(tmp_path):
    shop = Workshop(tmp_path, PILOTS).all_asleep()
    graph = shop.hand_in("pilot = true\n[a]\nrun = 'x'\nframes = '1-60'\n[b]\nrun = 'x'\nafter = 'a'")
    assert "it waits for a pilot: it is queued as job 1001" in shop.run(10).graph(graph)["reason"]
    assert shop.finish(graph) == "succeeded"
    assert (len(set(shop.started(graph))), len(shop.started(graph)), len(shop.world.launches)) == (61, 61, 4)
    assert (shop.world.jobs(), shop.signalled()) == ([], ["n1", "n2"])


def test_a_lost_pilots_command_is_queued_again_and_long_commands_get_more_pilots(tmp_path):
    shop = Workshop(tmp_path, PILOTS, idle='"1h"')
    graph = shop.hand_in("pilot = true\nrun = 'takes=300'\nframes = '1-3'")
    shop.until(lambda: shop.running(graph) == 3, 200)
    shop.crash()
    shop.run(5).lose_pilot("1001")
    assert shop.finish(graph) == "succeeded"
    assert [(own["kills"], own["failures"]) for own in shop.part(graph)["commands"]] == [(1, 0), (0, 0), (0, 0)]


def test_pilots_make_way_for_another_graph_and_end_when_canceled(tmp_path):
    shop = Workshop(tmp_path, PILOTS, idle='"1h"')
    graph = shop.hand_in(MANY + "pilot = true")
    shop.until(lambda: shop.running(graph) == 8)
    other = shop.hand_in(MANY, BOB)
    assert live(shop.run(100), graph, other) == [4, 4]
    shop.steer("cancel", graph)
    assert shop.finish(graph, 100) == "canceled"
    assert {job.user for job in shop.world.jobs()} == {"bob"}


def test_work_goes_where_its_data_is_and_else_the_data_is_staged(tmp_path):
    shop = Workshop(tmp_path, '[[pool]]\nname = "far"\nsite = "lyon"\nmachine = "nova"', 'site = "lille"', idle='"1h"')

    def data(action, name, place="", user=ALICE, **labels):
        return shop.requests(user).data({"action": action, "name": name, "place": place, **labels})["data_sets"]

    data("add", "maps", "dead:/maps", site="lyon", machine="nova")
    assert (
        shop.finish(shop.hand_in("run = 'x'\nframes = '1-9'\ndata = 'maps'\npools = ['default', 'far']")) == "succeeded"
    )
    assert {(own.pool.name, "gn_enter '/maps'" in own.script) for own in shop.world.launches.values()} == {
        ("far", True)
    }

    graph = shop.hand_in("run = 'x'\ndata = 'maps'")
    assert "could not be staged" in shop.run(20).graph(graph)["reason"]
    assert data("list", "")[0]["problem"] == "dead does not answer"
    with pytest.raises(UsageError, match="UTF-8"):
        data("add", "odd", "store:/caf\udce9")
    with pytest.raises(UsageError, match="still needs maps"):
        data("remove", "maps")
    data("add", "maps", "store:2222:/maps", site="lille", machine="other")
    assert shop.finish(graph) == "succeeded"
    [(key, source)] = shop.world.staged.items()
    assert (source.host, f"gn_enter '/spool/{key}'" in list(shop.world.launches.values())[-1].script) == (
        "store:2222",
        True,
    )
    assert data("list", "", user=BOB) == []
    data("remove", "maps")
    shop.crash()
    shop.run(5)
    assert (shop.world.staged, data("list", "")) == ({}, [])


def test_pilots_take_turns_at_a_licence_with_other_graphs(tmp_path):
    shop = Workshop(tmp_path, f'{PILOTS}\n[[licence]]\nname = "nuke"\ncount = 1', idle='"1h"')
    hog = shop.hand_in(MANY + "licences = ['nuke']\npilot = true")
    shop.until(lambda: shop.running(hog))
    for kind in ("true", "false"):
        assert shop.finish(shop.hand_in(f"run = 'x'\nlicences = ['nuke']\npilot = {kind}", BOB), 100) == "succeeded"
    shop.until(lambda: shop.running(hog), 100)


def test_a_sweep_that_is_resumed_with_other_needs_keeps_the_counts_right(tmp_path):
    shop = Workshop(tmp_path, f'{PILOTS}\n[[licence]]\nname = "nuke"\ncount = 2', idle='"1h"')
    text = "name = 's'\nrun = 'takes=30 {n}'\nparameters.n = '1..12'\npilot = true\n"
    sweep = shop.hand_in(text + "licences = ['nuke']", is_sweep=True)
    shop.until(lambda: shop.running(sweep) == 2)
    shop.hand_in(text + "cores = 2", is_sweep=True)
    assert shop.finish(sweep) == "succeeded"
    assert {launch.shape.cores for launch in list(shop.world.launches.values())[2:]} == {2}
    assert shop.dispatcher._work.licences_held["nuke"] == 0


def test_a_pool_can_bound_the_keys_that_users_choose(tmp_path):
    shop = Workshop(tmp_path, pool="max_dispatch_key = 2", idle='"1h"')
    graphs = shop.hand_in(MANY), shop.hand_in(MANY + "dispatch_key = 1000", BOB)
    assert live(shop.run(100), *graphs) == [2, 6]
