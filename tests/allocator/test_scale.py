"""What keeps a large cluster cheap. The times themselves are in benchmarks/scale.py."""

import dataclasses
import functools
import random
import re

import pytest

from controller.allocator.placement import awake, planning
from controller.allocator.placement.planning import Need, make_plan
from controller.allocator.placement.simulator import PlacementSimulator
from controller.allocator.placement.sleepers import Candidate, Tier
from controller.gridengine.sge.host_filters import Filtered, HostFilters
from controller.gridengine.sge.like_hosts import HostKinds, Likeness
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.reader import Reader
from controller.model.demand import Option
from controller.model.jobs import JobState, Work
from tests.gridengine.large_sge import BY_FREE_MEMORY, BY_NAME_OR_LOAD, REQUESTS, LargeCluster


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


def uneven_cluster(chance, mem_free, *, limits_users):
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
    shown["-sc"] = re.sub(r"(?m)^mem_free .*", f"mem_free mf MEMORY <= {mem_free} 0", shown["-sc"])
    if "NO" not in mem_free:
        shown["-se"] = shown["-se"].replace("h_vmem=64G", "h_vmem=64G,mem_free=20G", 45)
        engine.hosts = re.sub(rb"<resourcevalue name='mem_free'[^\n]*", b"", engine.hosts, count=3)
    shown["-su"] = "name odd\ntype ACL\nentries user1,user3\n"
    shown["-shgrp"] += "".join(f"group_name {name}\nhostlist {' '.join(some())}\n" for name in ("@few", "@others"))
    shown["-sq"] = shown["-sq"].replace("slots 16", f"slots 16,[{some()[0]}=2],[@few=4]")
    limits = [f"hosts {some()[0]} to slots=1", "hosts {@gpu} to slots=$num_proc*3", "users {*} to slots=300"]
    limits = limits if limits_users else limits[:-1]
    shown["-srqs"] = "".join(f"{{\nname q{n}\nenabled TRUE\nlimit {limit}\n}}\n" for n, limit in enumerate(limits))
    for name in some():
        engine.listing = engine.listing.replace(f"{name}</name>".encode(), f"{name}</name><state>uC</state>".encode())
    half_full = engine.listing.replace(b"<slots>16<", b"<slots>8<", 5).replace(b"used>16<", b"used>8<", 5)
    engine.listing = half_full.replace(b"<slots>8<", b"<slots>3<", 2)
    cached_load_values = {name: {"mem_free": "1G"} for name in some()} | {name: {"num_proc": "4"} for name in some()}
    return Reader(engine, engine.names).read(), cached_load_values


ODD_REQUESTS = [
    {"resources": (("mem_free", "8G"),)},
    {"resources": (("mem_free", "17G"), ("h_vmem", "24G"))},
    {"resources": (("mem_free", "5G"),)},
    {"resources": (("mem_free", "3G"),), "pe": "smp", "pe_slots": (range(5, 6),)},
    {"resources": (("mem_free", "14G"),), "pe": "fill", "pe_slots": (range(20, 21),)},
    {"resources": (("hostname", "node0002*"), ("h_vmem", "30G"))},
    {"resources": (("hostname", "node00004|NODE00033.lab"),)},
    {"resources": (("hostname", "!node00011"), ("num_proc", "4"))},
    {"resources": (("hostname", "node*7"),), "pe": "fill", "pe_slots": (range(20, 21),)},
    {"resources": (("h_vmem", "7G"),), "pe": "smp", "pe_slots": (range(5, 10),)},
    {"queues": ("*@node00031",)},
    {"queues": ("all.q@node0004*", "other.q@node0001*")},
    {"queues": ("all.q@@others",)},
]


def waiting_jobs(snapshot):
    usual = [job for job in snapshot.jobs if job.count(JobState.WAITING)]
    odd = (Request(f"user{user}", **asked) for user in (1, 2, 4) for asked in ODD_REQUESTS)
    return usual[:20] + [dataclasses.replace(usual[0], id=f"x{n}", request=request) for n, request in enumerate(odd)]


MEM_FREE = ["YES NO 0", "YES YES 0", "YES YES 3G", "YES JOB 2G", "FORCED YES 0"]  # requestable, consumable, default


@pytest.mark.parametrize(("seed", "mem_free"), list(enumerate(MEM_FREE)))
def test_a_plan_is_the_same_as_if_each_job_were_matched_and_tried_on_every_host(seed, mem_free, monkeypatch):
    chance = random.Random(seed)
    snapshot, cached_load_values = uneven_cluster(chance, mem_free, limits_users=seed % 2)
    queues = {name: node.open_queues for name, node in snapshot.nodes.items()}
    tiers = [*[Tier.OPEN] * (1 + 4 * (seed % 3)), Tier.WAKING, *[Tier.ASLEEP] * 6, Tier.HALTING]
    candidates = [
        Candidate(name, chance.choice(tiers), queues[name], chance.choice([100, 150]), node.slots - node.slots_used)
        for name, node in snapshot.nodes.items()
    ]
    jobs = chance.choices(waiting_jobs(snapshot), k=60)
    work = [Work(dataclasses.replace(job, id=str(n)), chance.choice([1, 1, 9])) for n, job in enumerate(jobs)]

    def rooms_and_plan(matcher):
        trial = PlacementSimulator(queues)
        rooms = [[trial.room(option, node) for node in queues] for job in jobs for option in matcher(job).options]
        plan = make_plan([Need(own, matcher(own.job)) for own in work], candidates)
        return rooms, plan.allotments, plan.chosen

    matcher = SgeMatcher(snapshot.detail, cached_load_values)
    found = rooms_and_plan(matcher)
    assert found[2]
    assert len({matcher(snapshot.jobs[0]).options[0].setup_of(node) for node in queues}) < len(queues) - 10

    monkeypatch.setattr(HostFilters, "apply", lambda *_: Filtered(None, frozenset()))
    monkeypatch.setattr(HostKinds, "likeness_for", lambda *_, **__: Likeness({}, {}))
    monkeypatch.setattr(HostKinds, "measured", {})
    monkeypatch.setattr(planning._Planner, "_serve_plainly", lambda *_: False)
    monkeypatch.setattr(awake, "FEW_NODES", len(queues))

    @functools.cache
    def bare(option):
        return Option(option.slots, option.slots_per_node, option.seats_on, option.most_slots)

    @functools.cache
    def without_hints(demand):
        return dataclasses.replace(demand, options=tuple(map(bare, demand.options)))

    plain = SgeMatcher(snapshot.detail, cached_load_values)
    assert found == rooms_and_plan(lambda job: without_hints(plain(job)))


@pytest.mark.parametrize(
    ("shown", "text", "alike"),
    [
        ("-srqs", "", [0, 0, 0, 0]),
        ("-su", "name odd\ntype ACL\nentries user1,@staff\n", [0, 1, 0, 3]),
        ("-srqs", "{\nname q\nenabled TRUE\nlimit users {*} to slots=9\n}\n", [0, 1, 2, 3]),
        ("-ssconf", "maxujobs 5\n", [0, 1, 2, 3]),
    ],
)
def test_users_share_their_matches_unless_a_list_or_a_limit_tells_them_apart(shown, text, alike):
    engine = LargeCluster(2, 1, busy_share=0)
    engine.objects[shown] += text
    snapshot = Reader(engine, engine.names).read()
    matcher, requests = SgeMatcher(snapshot.detail, {}), [*map(Request, ("user0", "user1", "user2"))]
    requests.append(Request("user3", group="staff"))
    options = [matcher(dataclasses.replace(snapshot.jobs[0], request=request)).options for request in requests]
    assert list(map(options.index, options)) == alike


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


def test_a_node_whose_memory_the_plan_has_filled_is_not_tried_again_by_each_shape_of_job():
    def tries(node_count):
        large = [(1, REQUESTS[2][1].replace("4G", "64G"))]
        return nodes_tried(LargeCluster(node_count, node_count, busy_share=0, requests=large))

    assert tries(400) - tries(200) <= 200 * 4  # each of the 20 shapes on each node would be 4,000


@pytest.mark.parametrize(
    "asked", [{"requests": BY_NAME_OR_LOAD}, {"requests": BY_FREE_MEMORY, "consumes_mem_free": True}]
)
def test_requests_for_names_and_loads_are_matched_on_no_more_hosts_in_a_larger_cluster(asked, monkeypatch):
    matched, seat = [], SgeMatcher._seat
    monkeypatch.setattr(SgeMatcher, "_seat", lambda *arguments: matched.append(1) or seat(*arguments))

    def hosts_matched(node_count):
        matched.clear()
        nodes_tried(LargeCluster(node_count, 50, busy_share=0, **asked))
        return len(matched)

    assert 0 < hosts_matched(200) <= 1.1 * hosts_matched(100)


def test_a_reading_keeps_the_jobs_that_are_as_before_and_shows_every_change():
    engine = LargeCluster(10, 100, busy_share=0.5)
    reader = Reader(engine, engine.names)
    before = {job.id: job for job in reader.read().jobs}
    engine.move_on(random.Random(0), share=0.2)
    engine.listing = engine.listing.replace(b"<state>qw<", b"<state>hqw<", 1)
    after = reader.read().jobs
    assert after == Reader(engine, engine.names).read().jobs
    assert sum(job is before.get(job.id) for job in after) == 79 + 4  # waiting, and running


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
