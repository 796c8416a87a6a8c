"""When a node that we closed was out of every plan's reach, so that a job could need it without our seeing that.

That is so in a gap between readings, as while the daemon is stopped. In an engine that plans for itself, it is also so
while we keep a sleeper closed. The need shows only afterwards, when the job is given the node.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from controller.allocator.cluster import Cluster
from controller.allocator.node.node import Node
from controller.allocator.node.states import SLEEPING, Asleep, EnteringStandby, OutOfService
from controller.model.jobs import Job


class _Spell(NamedTuple):
    since: float
    until: float


class OutOfReach:
    def __init__(self) -> None:
        self.gap_since: float | None = None  # if the latest reading has ended a gap
        self._gap_ended_at = 0.0
        self._spells: dict[str, _Spell] = {}
        self._held_at: dict[str, float] = {}  # when a job was last seen unable to run, during a spell

    def see(self, cluster: Cluster, jobs: Mapping[str, Job], previous_read_at: float | None, read_at: float) -> None:
        """For each reading. The first has no previous one."""
        if cluster.snapshot and cluster.snapshot.changes is not None:  # such a reader misses nothing
            self.gap_since = None
            return
        is_gap = previous_read_at is None or read_at - previous_read_at > cluster.longest_silence_s
        last_at = previous_read_at or cluster.record.read_at or cluster.record.alive_at
        self.gap_since = last_at if is_gap else None
        oldest_at = cluster.now - cluster.engine_patience_s * cluster.protocol.has_standby
        earlier, self._spells = self._spells, {n: own for n, own in self._spells.items() if own.until >= oldest_at}
        if is_gap:
            self._gap_ended_at = cluster.now
        for name in closed_among(cluster, cluster.nodes) if is_gap else _kept_from_engine(cluster):
            spell = earlier.get(name)
            is_unbroken = spell and spell.until >= last_at
            since = spell.since if spell and is_unbroken else max(last_at, cluster.nodes[name].state.since)
            self._spells[name] = _Spell(since, cluster.now)
        held = (job.id for job in jobs.values() if not job.waiting_tasks) if self._spells else ()
        self._held_at = {job: at for job, at in self._held_at.items() if self._spells and job in jobs}
        self._held_at.update(dict.fromkeys(held, cluster.now))

    def needed_since(self, cluster: Cluster, job: Job, nodes: Collection[str]) -> float | None:
        """The earliest that it could have had these nodes. None if none was out of reach, or its age is unknown."""
        moments = [self._spells[name].since for name in nodes if name in self._spells] if self._spells else []
        if not (moments and job.submitted_epoch_s):
            return None
        if job.unstarted_tasks > 1:  # any one of the nodes would have started a task
            moments = [min(moments)]
        elif len(moments) < len(nodes):
            moments += (self._free_since(cluster, name) for name in nodes if name not in self._spells)
        own_at = max(job.submitted_epoch_s, job.not_before_epoch_s or 0.0) - cluster.calendar_offset_s
        return min(max(*moments, own_at, self._held_at.get(job.id, 0.0)), cluster.now)

    def _free_since(self, cluster: Cluster, name: str) -> float:
        """What the reading after a gap shows may have been so throughout it."""
        node = cluster.nodes.get(name)
        if node and isinstance(node.state, OutOfService):
            return 0.0
        if node and (idle_since := node.observed.idle_since) is not None:
            return idle_since if idle_since > self._gap_ended_at else 0.0
        return 0.0 if cluster.now - self._gap_ended_at <= cluster.engine_patience_s else cluster.now

    def boots_in_gap(self, cluster: Cluster, started: Collection[Job]) -> Iterator[tuple[Job, float]]:
        """The first job on each node that the engine's wake program switched on, and its wait of up to one boot."""
        woken = {name for name in self._spells if isinstance(cluster.nodes[name].state, Asleep)}
        for job in sorted(started, key=lambda job: job.started_epoch_s or 0.0) if woken else ():
            own = woken.intersection(name for tasks in job.tasks for name in tasks.nodes)
            woken -= own
            if own and job.started_epoch_s and job.submitted_epoch_s:
                boot_s = max(cluster.nodes[name].expected_boot_s for name in own)
                yield job, min(max(job.started_epoch_s - job.submitted_epoch_s, 0.0), boot_s)


def is_ours_to_open(node: Node) -> bool:
    """A job that waits for any other waits for a person."""
    is_listed = node.observed.engine is not None
    return is_listed and not (node.is_held or node.is_disabled or node.intent.maintenance)


def closed_among(cluster: Cluster, names: Iterable[str]) -> list[str]:
    nodes = filter(None, map(cluster.nodes.get, names))
    return [node.name for node in nodes if isinstance(node.state, OutOfService) and is_ours_to_open(node)]


def _kept_from_engine(cluster: Cluster) -> Iterator[str]:
    for kind in (EnteringStandby, *SLEEPING) if cluster.protocol.has_standby else ():
        for node in cluster.index.in_state[kind].values():
            if (seen := node.observed.engine) and not seen.open_queues and is_ours_to_open(node):
                yield node.name
