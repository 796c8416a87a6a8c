"""Time and memory of a reading and of a decision on large, made-up clusters of each engine. Needs no lab."""

import argparse
import functools
import gc
import multiprocessing
import random
import resource
import statistics
import time
from typing import NamedTuple

from lxml import etree

from controller import cycle, status
from controller.allocator.node.node import NodeRecord
from controller.allocator.node.states import Asleep, Sleep
from controller.allocator.records import Records
from controller.garbage import uncollected
from controller.gridengine.registry import open_engine
from controller.model.actions import Drain, Outcome, Probe, ProbeResult, Undrain
from controller.model.snapshot import Reading
from controller.settings.schema import Settings
from tests.gridengine.large_oar import LargeOar2, LargeOar3
from tests.gridengine.large_sge import BY_FREE_MEMORY, BY_NAME_OR_LOAD, SERIAL, LargeCluster
from tests.gridengine.large_slurm import LargeSlurm

JOBS_PER_NODE = 10
READING_INTERVAL_S = 60.0  # so that each round may begin more wakes
GROUP = {"sleep": "command", "wake": "command", "commands": {"sleep": ["true"], "wake": ["true"]}}
ENGINES = {
    "sge": ("sge", LargeCluster),
    "slurm": ("slurm", LargeSlurm),
    "oar2": ("oar", LargeOar2),
    "oar3": ("oar", LargeOar3),
}


class Case(NamedTuple):
    busy_share: float
    waiting_per_node: float = JOBS_PER_NODE
    quota_per_node: float = 0.0  # each user's slots
    more: dict | None = None  # for the made-up cluster
    is_for_every_engine: bool = False


CASES = {
    "full": Case(1.0, is_for_every_engine=True),
    "tenth asleep": Case(0.9),
    "quotas": Case(0.5, quota_per_node=0.4),
    "near quotas": Case(0.25, quota_per_node=0.35),
    "all asleep": Case(0.0, is_for_every_engine=True),
    # The jobs run, and leave room on every node. On Grid Engine, packing is at work.
    "all running": Case(1.0, 0.01, more={"jobs_per_node": JOBS_PER_NODE}, is_for_every_engine=True),
    "packing": Case(0.9, quota_per_node=0.1, more={"jobs_per_node": 3}),
    "no memory": Case(0.9, more={"jobs_per_node": 3, "memory": "64G"}),
    "named hosts": Case(0.5, more={"requests": BY_NAME_OR_LOAD}),
    "mem_free": Case(
        0.5, more={"requests": BY_FREE_MEMORY, "jobs_per_node": 3, "memory": "64G", "consumes_mem_free": True}
    ),
    "three sizes": Case(0.5, more={"has_sizes": True}),
    "all fit": Case(0.0, more={"requests": SERIAL}),
}


def timed(work, *arguments):
    began_s = time.process_time()
    result = work(*arguments)
    gc.collect(0)  # a step puts this off until just after it
    return result, time.process_time() - began_s


def step(*arguments):
    with uncollected:  # as the loop does
        return cycle.step(*arguments)


def begin(engine_name, case, node_count, now):
    kind, made_up = ENGINES[engine_name]
    quota = [int(case.quota_per_node * node_count)] if case.quota_per_node else []
    engine = made_up(node_count, int(case.waiting_per_node * node_count), case.busy_share, *quota, **case.more or {})
    # Such high limits that a tenth of the nodes can be waking, or closed by packing, after each reading.
    rates = {"wakes_per_minute": node_count // 10, "sleeps_per_minute": node_count // 10}
    settings = Settings.model_validate(
        {"cluster": {"engine": kind, **rates, "nodes": {"names": engine.names, **GROUP}}}
    )
    adapter = open_engine(settings.clusters[0], None)
    adapter._commands.run, adapter._commands.shell = engine.run, engine.shell
    records = Records(
        nodes={name: NodeRecord(Asleep(since=1.0, sleep=Sleep(is_halted_by_us=True))) for name in engine.sleepers}
    )
    return engine, adapter, cycle.start(settings, {"main": records}, {"main": adapter.matcher}, "master", now)


def carry_out(decisions, engine, now):
    """Every action works, and no node has booted yet."""
    for action in decisions.actions if isinstance(engine, LargeCluster) else ():
        if isinstance(action, Drain):
            engine.closed.add(action.node)
        elif isinstance(action, Undrain):
            engine.closed.discard(action.node)
    return [
        Outcome(action, now, probe_result=ProbeResult(answers=False) if isinstance(action, Probe) else None)
        for action in decisions.actions
    ]


def measure(engine_name, case, node_count, rounds):
    now, chance = time.time(), random.Random(1)
    engine, adapter, state = begin(engine_name, CASES[case], node_count, now)
    reads_s, decisions_s, follow_ups_s, outcomes = [], [], [], []
    for count in range(rounds + 1):
        if count:
            engine.move_on(chance)
        now += READING_INTERVAL_S
        snapshot, read_s = timed(adapter.read)
        readings = {"main": Reading(now, now, snapshot)}
        decisions, decision_s = timed(step, state, cycle.Inputs(readings, outcomes), now)
        inputs = cycle.Inputs(readings, carry_out(decisions, engine, now + 0.5))
        decisions, follow_up_s = timed(step, state, inputs, now + 1)
        outcomes = carry_out(decisions, engine, now + 1)
        reads_s.append(read_s)
        decisions_s.append(decision_s)
        follow_ups_s.append(follow_up_s)
    status_s = timed(status.describe, state, [])[1]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    # The first round finds every job new.
    read_s, decision_s = statistics.median(reads_s[1:]), statistics.median(decisions_s[1:])
    seconds = decisions_s[0], decision_s, max(follow_ups_s), status_s
    counts = len(state["main"].allocation.allotments), len(getattr(engine, "closed", ()))
    return reads_s[0], read_s, seconds, (peak_mb, *counts)


def bare_parse_s(node_count):
    """Of Grid Engine's output in the case "full". Every engine's reading is held to it."""
    engine = LargeCluster(node_count, JOBS_PER_NODE * node_count, busy_share=1.0)
    return statistics.median(
        sum(timed(lambda xml: len(etree.fromstring(xml)), xml)[1] for xml in (engine.listing, engine.hosts))
        for _ in range(3)
    )


def in_new_process(work, *arguments):
    """So that each has a peak of its own."""
    with multiprocessing.Pool(1) as fresh:
        return fresh.apply(work, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10000])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=1, help="after the first")
    options = parser.parse_args()
    bare_s = functools.cache(functools.partial(in_new_process, bare_parse_s))
    columns = (
        "1st read",
        "read s",
        "x lxml",
        "first s",
        "decide s",
        "follow s",
        "status s",
        "peak MB",
        "placed",
        "closed",
    )
    print(f"{'engine':7}{'case':13}{'nodes':>6}" + "".join(f"{column:>9}" for column in columns))
    for engine in options.engines:
        for case in (case for case in options.cases if engine == "sge" or CASES[case].is_for_every_engine):
            for node_count in options.nodes:
                first_s, read_s, seconds, counts = in_new_process(measure, engine, case, node_count, options.rounds)
                figures = [f"{figure:9.2f}" for figure in (first_s, read_s, read_s / bare_s(node_count), *seconds)]
                figures += [f"{count:9.0f}" for count in counts]
                print(f"{engine:7}{case:13}{node_count:6}{''.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
