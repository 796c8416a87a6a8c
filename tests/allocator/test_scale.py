"""What keeps a large cluster cheap. The times themselves are in benchmarks/scale.py."""

import dataclasses
import functools
import random

import pytest

from controller.allocator.placement.planning import Need, make_plan
from controller.allocator.placement.simulator import PlacementSimulator
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.reader import Reader
from controller.model.demand import each_its_own
from controller.model.jobs import JobState, Work
from tests.gridengine.large_sge import LargeCluster


def test_a_quiet_reading_takes_as_many_commands_for_a_large_cluster_as_for_a_small_one():
    def commands(node_count):
        engine = LargeCluster(node_count, 5 * node_count, busy_share=0.5)
        reader = Reader(engine, engine.names)
        reader.read()
        engine.calls.clear()
        reader.read()
        return [call for call in engine.calls if call[-1] != "-j"], sum(call[-1] == "-j" for call in engine.calls)

    (small, _), (large, renewals) = commands(2), commands(300)
    assert ([call[0] for call in large], renewals <= 1) == (["qstat", "qhost", "qrstat"], True)
    assert small == large


def uneven_cluster(chance):
    """Hosts that differ in each thing that a match can turn on. Returns its snapshot, and the memos."""
    engine = LargeCluster(50, 200, busy_share=0.2)

    def some():
        return chance.sample(engine.names, 4)

    shown = engine.objects
    for rack in range(25):
        shown["-se"] = shown["-se"].replace(f"rack=r{rack}\n", f"rack=r{rack % 2 * 3}\n")
    for line in ("xuser_lists odd", "projects none", "load_scaling mem_free=0.1"):
        for name in some():
            shown["-se"] = shown["-se"].replace(f"hostname {name}\n", f"hostname {name}\n{line}\n")
    shown["-su"] = "name odd\ntype ACL\nentries user1,user3\n"
    shown["-shgrp"] += "".join(f"group_name {name}\nhostlist {' '.join(some())}\n" for name in ("@few", "@others"))
    shown["-sq"] = shown["-sq"].replace("slots 16", f"slots 16,[{some()[0]}=2],[@few=4]")
    limits = [f"hosts {some()[0]} to slots=1", "hosts {@gpu} to slots=$num_proc*3", "users {*} to slots=300"]
    shown["-srqs"] = "".join(f"{{\nname q{n}\nenabled TRUE\nlimit {limit}\n}}\n" for n, limit in enumerate(limits))
    for name in some():
        engine.listing = engine.listing.replace(f"{name}</name>".encode(), f"{name}</name><state>uC</state>".encode())
    half_full = engine.listing.replace(b"<slots>16<", b"<slots>8<", 5).replace(b"used>16<", b"used>8<", 5)
    engine.listing = half_full.replace(b"<slots>8<", b"<slots>3<", 2)
    cached_load_values = {name: {"mem_free": "1G"} for name in some()} | {name: {"num_proc": "4"} for name in some()}
    return Reader(engine, engine.names).read(), cached_load_values


@pytest.mark.parametrize("seed", range(3))
def test_hosts_of_one_kind_have_equal_room_and_kinds_change_no_plan(seed):
    chance = random.Random(seed)
    snapshot, cached_load_values = uneven_cluster(chance)
    jobs = [job for job in snapshot.jobs if job.count(JobState.WAITING)]
    others = [{"resources": (("mem_free", "8G"),)}, {"resources": (("hostname", "node0002*"),)}]
    others += [{"queues": ("*@node00031",)}, {"queues": ("all.q@@others",)}]
    jobs += [
        dataclasses.replace(jobs[0], id=f"x{n}", request=Request("user2", **asked)) for n, asked in enumerate(others)
    ]
    matcher, queues = (
        SgeMatcher(snapshot.detail, cached_load_values),
        {name: node.open_queues for name, node in snapshot.nodes.items()},
    )
    for option in (option for job in jobs for option in matcher(job).options):
        trial = PlacementSimulator(queues)
        rooms = {(trial.kind(option, node), trial.room(option, node)) for node in queues}
        assert len(rooms) == len(dict(rooms))
    assert len({matcher(jobs[0]).options[0].kind_of(node) for node in queues}) < len(queues) - 10

    def blind(demand):
        return dataclasses.replace(
            demand, options=tuple(dataclasses.replace(o, kind_of=each_its_own) for o in demand.options)
        )

    tiers = [Tier.OPEN, Tier.WAKING, *[Tier.ASLEEP] * 6, Tier.HALTING]
    candidates = [Candidate(name, chance.choice(tiers), queues[name], chance.choice([100, 150])) for name in queues]
    needs = [Need(Work(job, chance.choice([1, 1, 9])), matcher(job)) for job in chance.sample(jobs, 40)]
    plan, plain = (
        make_plan(needs, candidates),
        make_plan([Need(n.work, blind(n.demand)) for n in needs], candidates),
    )
    assert plan.chosen
    assert (plan.allotments, plan.chosen) == (plain.allotments, plain.chosen)


def test_a_host_has_the_same_room_whether_it_is_matched_by_itself_or_by_a_like_one():
    snapshot, cached_load_values = uneven_cluster(random.Random(0))
    matcher = SgeMatcher(snapshot.detail, cached_load_values)
    trial = PlacementSimulator({name: node.open_queues for name, node in snapshot.nodes.items()})
    for job in snapshot.jobs[:40]:
        by_name = job.request._replace(resources=(*job.request.resources, ("hostname", "*")))
        (option,), (own,) = matcher(job).options, matcher(dataclasses.replace(job, request=by_name)).options
        assert [trial.room(option, n) for n in snapshot.nodes] == [trial.room(own, n) for n in snapshot.nodes]
        if placement := trial.place(option, snapshot.nodes):
            trial.take(placement)


def nodes_tried(engine):
    """How often a plan of all the waiting jobs looks at a node's seats."""
    snapshot, tried = Reader(engine, engine.names).read(), []
    matcher = SgeMatcher(snapshot.detail, {})

    @functools.cache
    def counting(demand):
        (option,) = demand.options
        counted = dataclasses.replace(option, seats_on=lambda node: tried.append(node) or option.seats_on(node))
        return dataclasses.replace(demand, options=(counted,))

    needs = [Need(Work(job, 1), counting(matcher(job))) for job in snapshot.jobs if job.waiting_tasks]
    candidates = [
        Candidate(
            name, Tier.OPEN if node.responding else Tier.ASLEEP, node.open_queues, 100, node.slots - node.slots_used
        )
        for name, node in snapshot.nodes.items()
    ]
    make_plan(needs, candidates)
    return len(tried)


def test_a_quota_that_runs_out_during_a_plan_costs_no_more_tries_on_a_larger_cluster():
    small, large = (nodes_tried(LargeCluster(count, 600, busy_share=0, slots_per_user=12)) for count in (100, 400))
    assert large <= 1.1 * small


def test_like_nodes_whose_memory_is_full_cost_no_more_tries_on_a_larger_cluster():
    def memory_full(node_count):
        engine = LargeCluster(node_count, 200, busy_share=1)
        engine.listing = engine.listing.replace(b"<slots>16<", b"<slots>8<").replace(b"used>16<", b"used>8<")
        engine.objects["-se"] = engine.objects["-se"].replace("h_vmem=64G", "h_vmem=8G")
        return engine

    assert 0 < nodes_tried(memory_full(400)) == nodes_tried(memory_full(100))


def test_a_reading_keeps_the_jobs_that_are_as_before_and_shows_every_change():
    engine = LargeCluster(10, 100, busy_share=0.5)
    reader = Reader(engine, engine.names)
    before = {job.id: job for job in reader.read().jobs}
    engine.move_on(random.Random(0), share=0.2)
    engine.listing = engine.listing.replace(b"<state>qw<", b"<state>hqw<", 1)
    after = reader.read().jobs
    assert after == Reader(engine, engine.names).read().jobs
    assert sum(job is before.get(job.id) for job in after) == 79


def test_a_host_that_joins_a_group_suits_the_jobs_that_ask_for_the_group():
    engine = LargeCluster(10, 10, busy_share=0)
    reader = Reader(engine, engine.names)

    def suitable():
        snapshot = reader.read()
        (option,) = SgeMatcher(snapshot.detail, {})(next(job for job in snapshot.jobs if job.request.queues)).options
        return list(filter(option.seats_on, engine.names))

    assert suitable() == ["node00000"]
    engine.objects["-shgrp"] = engine.objects["-shgrp"].replace("hostlist node00000\n", "hostlist node00007\n")
    engine.listing = engine.listing.replace(b"_number>1<", b"_number>11<")  # a new job has the configuration read again
    assert suitable() == ["node00007"]
