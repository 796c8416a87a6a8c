"""What keeps a large cluster cheap. The times themselves are in benchmarks/scale.py."""

import dataclasses
import random

import pytest

from controller.allocator.planning import Need, make_plan
from controller.allocator.tiers import Candidate, Tier
from controller.allocator.trial import Trial
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.qstat import Request
from controller.gridengine.sge.reader import Reader
from controller.model.demand import each_its_own
from controller.model.jobs import JobState, Work
from tests.large_sge import LargeCluster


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
    memos = {name: {"mem_free": "1G"} for name in some()} | {name: {"num_proc": "4"} for name in some()}
    return Reader(engine, engine.names).read(), memos


@pytest.mark.parametrize("seed", range(3))
def test_hosts_of_one_kind_have_equal_room_and_kinds_change_no_plan(seed):
    chance = random.Random(seed)
    snapshot, memos = uneven_cluster(chance)
    jobs = [job for job in snapshot.jobs if job.count(JobState.WAITING)]
    others = [{"resources": (("mem_free", "8G"),)}, {"resources": (("hostname", "node0002*"),)}]
    others += [{"queues": ("*@node00031",)}, {"queues": ("all.q@@others",)}]
    jobs += [
        dataclasses.replace(jobs[0], id=f"x{n}", request=Request("user2", **asked)) for n, asked in enumerate(others)
    ]
    matcher, gates = (
        SgeMatcher(snapshot.detail, memos),
        {name: node.open_gates for name, node in snapshot.nodes.items()},
    )
    for option in (option for job in jobs for option in matcher(job).options):
        rooms = {(option.kind_of(node), Trial(gates).room(option, node)) for node in gates}
        assert len(rooms) == len(dict(rooms))
    assert len({matcher(jobs[0]).options[0].kind_of(node) for node in gates}) < len(gates) - 10

    def blind(demand):
        return dataclasses.replace(
            demand, options=tuple(dataclasses.replace(o, kind_of=each_its_own) for o in demand.options)
        )

    tiers = [Tier.OPEN, Tier.WAKING, *[Tier.ASLEEP] * 6, Tier.HALTING]
    candidates = [Candidate(name, chance.choice(tiers), gates[name], chance.choice([100, 150])) for name in gates]
    needs = [Need(Work(job, chance.choice([1, 1, 9])), matcher(job)) for job in chance.sample(jobs, 40)]
    plan, plain = (
        make_plan(needs, candidates),
        make_plan([Need(n.work, blind(n.demand)) for n in needs], candidates),
    )
    assert plan.chosen
    assert (plan.allotments, plan.chosen) == (plain.allotments, plain.chosen)
