"""Has the engine's side of our switch restored, such as for a queue that was made after a node was closed."""

import math

from controller.allocator.cluster import Cluster
from controller.model.actions import Outcome, RestoreSwitch

RETRY_S = 30.0


def restore_if_due(cluster: Cluster) -> None:
    reading, snapshot = cluster.reading, cluster.snapshot
    if not (reading and snapshot and snapshot.needs_switch_restored):
        cluster.switch_error = ""
    elif not (cluster.engine_error or cluster.dry_run) and reading.started_at >= cluster.restore_switch_at:
        cluster.restore_switch_at = math.inf
        cluster.actions.append(RestoreSwitch(cluster=cluster.name, node=""))


def note_restoring(cluster: Cluster, outcome: Outcome) -> None:
    if not (outcome.error or outcome.is_put_off):
        cluster.log("", "switch-restored", "the engine lacked part of what keeps jobs off closed nodes")
    cluster.switch_error = outcome.error
    cluster.restore_switch_at = outcome.finished_at + (RETRY_S if outcome.error else 0.0)
