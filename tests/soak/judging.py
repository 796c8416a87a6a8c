"""Says what is wrong with the record of a soak, a line for each fault. No I/O."""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.soak import plan

LEAST_SAMPLES = 8
LONGEST_WAIT_S = 240  # two outages in a row, each with a boot and the engine's own delays


class Usage(NamedTuple):
    threads: float
    descriptors: float
    sockets: float
    memory_mb: float


# Five of the executor's pools are in use. Each starts a thread when all of its own are busy, up to one for each node,
# so on three nodes ten may come late. A leak of one for each sleep or job outgrows that in a full soak.
ALLOWED_GROWTH = Usage(threads=10, descriptors=4, sockets=2, memory_mb=8)


def jobs(submitted, starts, ends):
    started, ended = Counter(starts), Counter(ends)
    return [
        f"{name} started {started[name]} times and ended {ended[name]} times"
        for name in dict.fromkeys([*submitted, *starts])
        if (name in submitted, started[name], ended[name]) != (True, 1, 1)
    ]


def waits(waits_s):
    return [f"{name} waited {wait_s:.0f} s to start" for name, wait_s in waits_s.items() if wait_s > LONGEST_WAIT_S]


def nodes(states, off, traces):
    """`states` are from the calm after the faults; the others from after `release`."""
    return [
        *(f"{node} ended up {state}" for node, state in states.items() if state != "asleep"),
        *(f"{node} is still off after release" for node in off),
        *(f"{node} is not as it began in the engine" for node in traces),
    ]


def repeated_rows(table, rows):
    """Each row is without its `id`."""
    return [f"{table} has this row {count} times: {row}" for row, count in Counter(rows).items() if count > 1]


def spans(rows):
    by_node, problems = defaultdict(list), []
    for row in sorted(rows, key=lambda row: (row["start_s"], row["end_s"])):
        by_node[row["node"]].append(row)
    # A killed daemon takes its open spans with it. The last one was stopped, so it has no gap.
    last_run = max((row["session_id"] for row in rows), default=None)
    for node, own in by_node.items():
        for earlier, later in itertools.pairwise(own):
            gap_s = later["start_s"] - earlier["end_s"]
            if gap_s < -0.001:
                problems.append(f"two spans of {node} overlap by {-gap_s:.3f} s at {later['start_s']}")
            elif gap_s > 0.001 and earlier["session_id"] == later["session_id"] == last_run:
                problems.append(f"the spans of {node} lack {gap_s:.3f} s before {later['start_s']}")
    return problems if rows else ["the ledger has no spans"]


def lost_rows(switched_off, halts, waiting):
    """A halt is journalled before it is done, so not even `kill -9` may keep one out of the ledger."""
    missing = Counter(switched_off) - Counter(halts)
    problems = [f"the ledger lacks {count} halts of {node}" for node, count in missing.items()]
    return problems + ([f"{waiting} rows still wait for the ledger"] if waiting else [])


def log(text):
    return [f"the log has {count} tracebacks"] if (count := text.count("Traceback")) else []


def coverage(faults, switched_off, all_nodes):
    return [
        *(f"the soak never had this fault: {kind}" for kind in (plan.KILL, *plan.OUTAGES) if not faults.get(kind)),
        # The first sleep is only the proof that it can be woken.
        *(f"{node} hardly slept" for node in all_nodes if switched_off.count(node) < 3),
    ]


def early_and_late(samples):
    """The least in the second and in the last quarter of a process's life: a leak raises that, and work does not."""
    quarter = len(samples) // 4
    parts = samples[quarter : 2 * quarter], samples[-quarter:]
    return [Usage(*map(min, zip(*part, strict=True))) for part in parts]


def level(samples):
    if len(samples) < LEAST_SAMPLES:
        return [f"the last daemon was measured only {len(samples)} times"]
    return [
        f"{name} grew from {early:g} to {late:g}"
        for name, early, late, allowed in zip(Usage._fields, *early_and_late(samples), ALLOWED_GROWTH, strict=True)
        if late - early > allowed
    ]
