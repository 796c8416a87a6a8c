"""Time and memory of a reading and of a decision on a large, made-up Grid Engine cluster. Needs no lab."""

import argparse
import multiprocessing
import resource
import statistics
import time

from lxml import etree

from controller import cycle, status
from controller.allocator.phases import Phase
from controller.allocator.records import NodeRecord
from controller.gridengine.sge.matching import SgeMatcher
from controller.gridengine.sge.reader import Reader
from controller.model.snapshot import Reading
from controller.settings.schema import Settings
from tests.large_sge import LargeCluster

JOBS_PER_NODE = 10
# The share of nodes that are busy, and each user's quota of slots for each node of the cluster.
CASES = {"full": (1.0, None), "tenth asleep": (0.9, None), "quotas": (0.5, 0.4), "all asleep": (0.0, None)}
GROUP = {"sleep": "command", "wake": "command", "commands": {"sleep": ["true"], "wake": ["true"]}}


def timed(work):
    began_s = time.process_time()
    return work(), time.process_time() - began_s


def measure(case, node_count, rounds):
    busy_share, quota = CASES[case]
    engine = LargeCluster(node_count, JOBS_PER_NODE * node_count, busy_share, quota and int(quota * node_count))
    settings = Settings.model_validate({"cluster": {"engine": "sge", "nodes": {"names": engine.names, **GROUP}}})
    records = cycle.Records(nodes={name: NodeRecord(Phase.ASLEEP, 1.0, slept_by_us=True) for name in engine.sleepers})
    matchers = {"main": lambda snapshot, memos: SgeMatcher(snapshot.detail, memos)}
    state, reader = (
        cycle.start(settings, {"main": records}, matchers, "master", time.time()),
        Reader(engine, engine.names),
    )
    reads_s, decisions_s = [], []
    for _ in range(rounds + 1):
        snapshot, read_s = timed(reader.read)
        now = time.time()
        inputs = cycle.Inputs({"main": Reading(now, now, snapshot)})
        reads_s.append(read_s)
        decisions_s.append(timed(lambda inputs=inputs, now=now: cycle.step(state, inputs, now))[1])
    status_s = timed(lambda: status.describe(state, []))[1]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    bare_s = statistics.median(
        sum(timed(lambda xml=xml: len(etree.fromstring(xml)))[1] for xml in (engine.listing, engine.hosts))
        for _ in range(rounds)
    )
    # The first round also reads the configuration, and finds every job new.
    read_s, decision_s = statistics.median(reads_s[1:]), statistics.median(decisions_s[1:])
    return read_s, read_s / bare_s, decisions_s[0], decision_s, status_s, peak_mb, len(state["main"].cluster.claims)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    columns = ("read s", "x lxml", "first s", "decide s", "status s", "peak MB", "claimed")
    print(f"{'case':14}{'nodes':>7}" + "".join(f"{column:>9}" for column in columns))
    for case in options.cases:
        for node_count in options.nodes:
            with multiprocessing.Pool(1) as fresh:  # so that each has a peak of its own
                *seconds, peak_mb, claimed = fresh.apply(measure, (case, node_count, options.rounds))
            figures = "".join(f"{figure:9.2f}" for figure in seconds)
            print(f"{case:14}{node_count:7}{figures}{peak_mb:9.0f}{claimed:9}", flush=True)


if __name__ == "__main__":
    main()
