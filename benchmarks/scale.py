"""Time and memory of a reading and of a decision on a large, made-up Grid Engine cluster. Needs no lab."""

import argparse
import gc
import multiprocessing
import random
import resource
import statistics
import time

from lxml import etree

from controller import cycle, status
from controller.allocator.node.node import NodeRecord
from controller.allocator.node.states import Asleep, Sleep
from controller.allocator.records import Records
from controller.garbage import uncollected
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.reader import Reader
from controller.model.actions import Outcome, Probe, ProbeResult
from controller.model.snapshot import Reading
from controller.settings.schema import Settings
from tests.gridengine.large_sge import LargeCluster

JOBS_PER_NODE = 10
READING_INTERVAL_S = 60.0  # so that each round may begin more wakes
# The share of nodes that are busy, and each user's quota of slots for each node of the cluster.
CASES = {"full": (1.0, None), "tenth asleep": (0.9, None), "quotas": (0.5, 0.4), "all asleep": (0.0, None)}
GROUP = {"sleep": "command", "wake": "command", "commands": {"sleep": ["true"], "wake": ["true"]}}


def timed(work, *arguments):
    began_s = time.process_time()
    result = work(*arguments)
    gc.collect(0)  # a step puts this off until just after it
    return result, time.process_time() - began_s


def step(*arguments):
    with uncollected:  # as the loop does
        return cycle.step(*arguments)


def begin(case, node_count, now):
    busy_share, quota = CASES[case]
    engine = LargeCluster(node_count, JOBS_PER_NODE * node_count, busy_share, quota and int(quota * node_count))
    # So high a limit that a tenth of the nodes can be waking at once.
    cluster = {"engine": "sge", "wakes_per_minute": node_count // 10, "nodes": {"names": engine.names, **GROUP}}
    settings = Settings.model_validate({"cluster": cluster})
    records = Records(
        nodes={name: NodeRecord(Asleep(since=1.0, sleep=Sleep(is_halted_by_us=True))) for name in engine.sleepers}
    )
    matchers = {"main": lambda snapshot, cached_load_values: SgeMatcher(snapshot.detail, cached_load_values)}
    return engine, cycle.start(settings, {"main": records}, matchers, "master", now)


def outcomes_of(decisions, now):
    """Every action works, and no node has booted yet."""
    return [
        Outcome(action, now, probe_result=ProbeResult(answers=False) if isinstance(action, Probe) else None)
        for action in decisions.actions
    ]


def measure(case, node_count, rounds):
    now, chance = time.time(), random.Random(1)
    engine, state = begin(case, node_count, now)
    reader, outcomes = Reader(engine, engine.names), []
    reads_s, decisions_s, follow_ups_s = [], [], []
    for _ in range(rounds + 1):
        now += READING_INTERVAL_S
        snapshot, read_s = timed(reader.read)
        readings = {"main": Reading(now, now, snapshot)}
        decisions, decision_s = timed(step, state, cycle.Inputs(readings, outcomes), now)
        inputs = cycle.Inputs(readings, outcomes_of(decisions, now))
        decisions, follow_up_s = timed(step, state, inputs, now + 1)
        outcomes = outcomes_of(decisions, now + 1)
        reads_s.append(read_s)
        decisions_s.append(decision_s)
        follow_ups_s.append(follow_up_s)
        engine.move_on(chance)
    status_s = timed(status.describe, state, [])[1]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    bare_s = statistics.median(
        sum(timed(lambda xml: len(etree.fromstring(xml)), xml)[1] for xml in (engine.listing, engine.hosts))
        for _ in range(rounds)
    )
    # The first round finds every job new.
    read_s, decision_s, follow_up_s = (statistics.median(times[1:]) for times in (reads_s, decisions_s, follow_ups_s))
    seconds = read_s, read_s / bare_s, decisions_s[0], decision_s, follow_up_s, status_s
    return *seconds, peak_mb, len(state["main"].cluster.demands)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    columns = ("read s", "x lxml", "first s", "decide s", "follow s", "status s", "peak MB", "claimed")
    print(f"{'case':14}{'nodes':>7}" + "".join(f"{column:>9}" for column in columns))
    for case in options.cases:
        for node_count in options.nodes:
            with multiprocessing.Pool(1) as fresh:  # so that each has a peak of its own
                *seconds, peak_mb, claimed = fresh.apply(measure, (case, node_count, options.rounds))
            figures = "".join(f"{figure:9.2f}" for figure in seconds)
            print(f"{case:14}{node_count:7}{figures}{peak_mb:9.0f}{claimed:9}", flush=True)


if __name__ == "__main__":
    main()
