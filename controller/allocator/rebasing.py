"""After a restart on a clock that was set back, the journal's moments lie ahead, and its waits would last till then."""

import dataclasses
from collections.abc import Collection

from controller.allocator.records import ClusterRecord, JobRecord, NodeRecord

_NODE_MOMENTS = "since", "left_on_until", "unshed_until", "failing_since", "halt_sent_at", "woke_at", "no_sleep_until"
_JOB_MOMENTS = "needed_at", "retry_at"


def rebase(cluster: ClusterRecord, nodes: Collection[NodeRecord], jobs: Collection[JobRecord], now: float) -> None:
    """As if the last run had ended just now."""
    ahead_s = max(cluster.alive_at, *(node.since for node in nodes), 0.0) - now
    if ahead_s <= 0:
        return
    cluster.alive_at = now
    for node in nodes:
        _shift(node, _NODE_MOMENTS, ahead_s)
        node.halts_at = tuple(at - ahead_s for at in node.halts_at)
        node.repairs = {
            kind: dataclasses.replace(tries, last_at=tries.last_at - ahead_s) for kind, tries in node.repairs.items()
        }
    for job in jobs:
        _shift(job, _JOB_MOMENTS, ahead_s)


def _shift(record: NodeRecord | JobRecord, moments: tuple[str, ...], ahead_s: float) -> None:
    for name in moments:
        if moment := getattr(record, name):
            setattr(record, name, moment - ahead_s)
