"""The demo's cluster. Like a stock Grid Engine it spreads jobs; it also takes submitted ones, and can have faults."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import cast

from controller.model.demand import Demand, Matcher, Option
from controller.model.jobs import Job
from controller.model.snapshot import EngineNode, Snapshot
from controller.replay.cluster import QUEUE, SimulatedCluster, seats_of
from controller.replay.logs.records import LoggedJob


@dataclass
class SubmittedJob:
    """It outlasts its place in the queue."""

    job: LoggedJob
    name: str
    host: str = ""
    started_at: float = math.inf
    deleted_at: float = math.inf


class DemoCluster(SimulatedCluster):
    """Each job takes an equal share of each of its nodes."""

    def __init__(self, slots: Mapping[str, int], jobs: Iterable[LoggedJob], now: Callable[[], float]) -> None:
        self._numbers, node_slots = itertools.count(1), max(slots.values())
        numbered = (j._replace(id=str(next(self._numbers)), node_count=math.ceil(j.slots / node_slots)) for j in jobs)
        super().__init__(slots, numbered, now)
        self._submitted: dict[str, SubmittedJob] = {}
        self.in_error: set[str] = set()  # nodes, whose queue then takes no job
        self.fails_next_wake = False
        self.stuck_off = ""  # the node that ignores its wake signals

    def _start(self, job: LoggedJob, now: float) -> bool:
        count, share = _shape(job)
        fitting = [
            name
            for name, node in self.nodes.items()
            if node.free_slots >= share and not (node.closed or name in self.in_error) and self._is_heard(node, now)
        ]
        if len(fitting) < count:
            return False
        chosen = sorted(fitting, key=lambda name: -self.nodes[name].free_slots)[:count]
        self.running[job] = now + job.run_s
        for name in chosen:
            self.nodes[name].jobs[job.id] = share
        if submitted := self._submitted.get(job.id):
            submitted.host, submitted.started_at = chosen[0], now
        return True

    # Submitted jobs

    def submit(self, name: str, user: str, nodes: int, cores: int, run_s: float, limit_s: float | None) -> SubmittedJob:
        with self._present() as now:
            job = LoggedJob(str(next(self._numbers)), user, now, run_s, nodes * cores, limit_s, nodes)
            self.waiting.append(job)
            return self._submitted.setdefault(job.id, SubmittedJob(job, name))

    def delete(self, job_id: str, *, only_waiting: bool = False) -> None:
        with self._present() as now:
            own = self._submitted[job_id]
            if own.job in self.waiting:
                self.waiting.remove(own.job)
                own.deleted_at = now
            elif own.job in self.running and not only_waiting:
                self.running[own.job] = own.deleted_at = now

    # The engine

    def _listed_node(self, name: str, now: float) -> EngineNode:
        listed = dataclasses.replace(super()._listed_node(name, now), packing_room=self.nodes[name].free_slots)
        if name in self.in_error:
            return dataclasses.replace(listed, errors={QUEUE: ""}, trouble=f"queue {QUEUE} is in the error state")
        return listed

    def _listed(self, job: LoggedJob) -> Job:
        listed, submitted = super()._listed(job), self._submitted.get(job.id)
        return dataclasses.replace(listed, name=submitted.name if submitted else listed.name, request=_shape(job))

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        seats = {name: [] if snapshot.nodes[name].errors else own for name, own in seats_of(snapshot).items()}

        @functools.cache
        def demand(count: int, share: int) -> Demand:
            return Demand((Option(count * share, share, seats.__getitem__),), lambda: "")

        return lambda job: demand(*cast(tuple[int, int], job.request))

    def restore(self, node: str, queues: frozenset[str]) -> None:
        self.in_error.discard(node)

    # The hardware

    def switch_on(self, node: str, method: str) -> None:
        with self._lock:
            if self.fails_next_wake and not self.stuck_off:
                self.fails_next_wake, self.stuck_off = False, node
            is_ignored = node == self.stuck_off
        if not is_ignored:
            super().switch_on(node, method)


def _shape(job: LoggedJob) -> tuple[int, int]:
    """Its nodes, and its slots on each."""
    count = job.node_count or 1
    return count, job.slots // count
