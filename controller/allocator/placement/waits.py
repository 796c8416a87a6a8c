"""Times a job's wait for nodes that we put to sleep or closed: from when it would have started had they been open."""

from collections.abc import Collection
from dataclasses import dataclass, field

from controller.allocator.cluster import Cluster
from controller.allocator.node.states import COMING, InService
from controller.allocator.placement.out_of_reach import is_ours_to_open
from controller.allocator.records import JobRecord
from controller.model.jobs import Job


def go_without_room(cluster: Cluster, record: JobRecord, job: Job | None) -> None:
    """For a job that the plan cannot start. If it has lost the turn that it would have had, its wait goes on."""
    nodes = [cluster.nodes[name] for name in record.awaited & cluster.nodes.keys()]
    if job is None or (job.not_before_epoch_s or 0.0) > cluster.epoch_s or not all(map(is_ours_to_open, nodes)):
        record.missed_its_turn = False
    if record.missed_its_turn:
        go_on(cluster, record)
    elif job is None or not any(isinstance(node.state, COMING) and not node.is_held for node in nodes):
        end(cluster, record)


def go_on(cluster: Cluster, record: JobRecord) -> None:
    """Whether or not its nodes have opened."""
    record.needed_at = cluster.now if record.needed_at is None else record.needed_at
    record.lacks_room = True
    if record.sure_delay_s is None:
        record.sure_delay_s = record.delay_s + max(cluster.now - record.needed_at, 0.0)


def end(cluster: Cluster, record: JobRecord, latest_at: float | None = None) -> None:
    if record.needed_at is None:
        return
    nodes = [cluster.nodes[name] for name in record.awaited & cluster.nodes.keys()]
    has_reopened = not record.lacks_room and all(isinstance(node.state, InService) for node in nodes)
    reopened_at = max((node.observed.opened_at for node in nodes), default=0.0) if has_reopened else 0.0
    ended_at = min(reopened_at or cluster.now, cluster.now if latest_at is None else latest_at)
    if ended_at > record.needed_at:
        record.delay_s, record.ended_at = record.delay_s + ended_at - record.needed_at, ended_at
    record.needed_at, record.awaited, record.lacks_room = None, frozenset(), False


def present_wait_s(cluster: Cluster, record: JobRecord) -> float | None:
    """Only while a wake is all that it lacks, since monitors take a long one for a fault."""
    if record.needed_at is None or record.needed_at > cluster.now or record.lacks_room:
        return None
    is_blocked = any(cluster.nodes[name].wake_blocked_by for name in record.awaited & cluster.nodes.keys())
    return None if is_blocked else cluster.now - record.needed_at


@dataclass(slots=True)
class Overtaking:
    """Of a job that reserves. The engine reserves no sleeper, so until those are up, other jobs may take its nodes."""

    ahead: frozenset[str]  # the jobs that it would have waited for in any case
    overtakers: set[str] = field(default_factory=set)

    def is_holding_it_up(self, running: Collection[str]) -> bool:
        return bool(self.ahead) and self.ahead.isdisjoint(running) and not self.overtakers.isdisjoint(running)
