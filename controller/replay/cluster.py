"""A simulated cluster: just another engine and power driver, so the real `step` runs on it."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

from controller.gridengine.protocol import Engine
from controller.model.actions import Login, Power
from controller.model.demand import Charge, Counter, Demand, Matcher, Option, Seat
from controller.model.findings import Finding
from controller.model.jobs import Job, JobState, Tasks
from controller.model.snapshot import EngineNode, Snapshot
from controller.replay.gauges import Activity
from controller.replay.logs.records import LoggedJob
from controller.replay.nodes import BOOTING, HALTING, OFF, UP

QUEUE = "all.q"
_QUEUES = frozenset({QUEUE})


@dataclass
class SimulatedNode:
    slots: int
    closed: bool = False  # by us
    disabled: bool = False  # by an admin
    up_at: float = -math.inf  # infinite while it is switched off
    silent_at: float = -math.inf
    off_at: float = -math.inf
    jobs: dict[str, int] = field(default_factory=dict)

    @property
    def free_slots(self) -> int:
        return self.slots - sum(self.jobs.values())

    def power(self, now: float) -> str:
        if self.up_at < math.inf:
            return UP if self.up_at <= now else BOOTING
        return OFF if self.off_at <= now else HALTING


def seats_of(snapshot: Snapshot) -> dict[str, list[Seat]]:
    return {
        name: [Seat(QUEUE, (Charge(Counter(f"slots on {name}", node.slots, node.slots_used), 1),))]
        for name, node in snapshot.nodes.items()
    }


class SimulatedCluster(Engine):
    """Starts jobs in order of submission wherever they fit, packing them onto the first nodes."""

    def __init__(
        self,
        slots: Mapping[str, int],
        jobs: Iterable[LoggedJob],
        now: Callable[[], float],
        *,
        boot_s: float = 150.0,
        halt_s: float = 10.0,
        unheard_s: float = 60.0,
    ) -> None:
        self.nodes = {name: SimulatedNode(count) for name, count in slots.items()}
        self.waiting: list[LoggedJob] = []
        self.running: dict[LoggedJob, float] = {}  # and when each ends
        self._arrivals = iter(jobs)
        self._next_job = next(self._arrivals, None)
        self._now = now
        self._boot_s, self._halt_s, self._unheard_s = boot_s, halt_s, unheard_s
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _present(self) -> Iterator[float]:
        """Brings the cluster up to the clock's time."""
        with self._lock:
            now = self._now()
            while self._next_job and self._next_job.submitted_epoch_s <= now:
                self.waiting.append(self._next_job)
                self._next_job = next(self._arrivals, None)
            for job in [job for job, ends_at in self.running.items() if ends_at <= now]:
                del self.running[job]
                for node in self.nodes.values():
                    node.jobs.pop(job.id, None)
            self.waiting = [job for job in self.waiting if not self._start(job, now)]
            yield now

    def _is_heard(self, node: SimulatedNode, now: float) -> bool:
        return node.up_at <= now or now < node.silent_at + self._unheard_s

    def _start(self, job: LoggedJob, now: float) -> bool:
        shares, missing = [], job.slots
        for node in self.nodes.values():
            if missing and not (node.closed or node.disabled) and self._is_heard(node, now) and node.free_slots:
                shares.append((node, min(missing, node.free_slots)))
                missing -= shares[-1][1]
        if not missing:
            self.running[job] = now + job.run_s
            for node, share in shares:
                node.jobs[job.id] = share
        return not missing

    # The engine

    def read(self) -> Snapshot:
        with self._present() as now:
            nodes = {name: self._listed_node(name, now) for name in self.nodes}
            return Snapshot(nodes, tuple(self._listed(job) for job in (*self.waiting, *self.running)))

    def _listed_node(self, name: str, now: float) -> EngineNode:
        node = self.nodes[name]
        return EngineNode(
            name=name,
            open_queues=frozenset() if node.closed or node.disabled else _QUEUES,
            closed_queues=_QUEUES if node.closed or node.disabled else frozenset(),
            disabled_queues=_QUEUES if node.disabled else frozenset(),
            responding=self._is_heard(node, now),
            has_jobs=bool(node.jobs),
            slots=node.slots,
            slots_used=node.slots - node.free_slots,
            mark=_QUEUES if node.closed else None,
        )

    def _listed(self, job: LoggedJob) -> Job:
        nodes = tuple(name for name, node in self.nodes.items() if job.id in node.jobs)
        tasks = Tasks(JobState.RUNNING if nodes else JobState.WAITING, 1, nodes)
        return Job(
            job.id,
            "simulated",
            job.user,
            QUEUE,
            (tasks,),
            request=job.slots,
            submitted_epoch_s=job.submitted_epoch_s,
            slots=job.slots,
            limit_s=job.limit_s,
        )

    def matcher(self, snapshot: Snapshot, cached_load_values: Mapping[str, Mapping[str, str]]) -> Matcher:
        seats = seats_of(snapshot)

        @functools.cache
        def demand(slots: int) -> Demand:
            return Demand((Option(slots, None, seats.__getitem__),), lambda: "")

        return lambda job: demand(cast(int, job.request))

    def drain(self, node: str, queues: frozenset[str]) -> frozenset[str]:
        with self._present():
            own = self.nodes[node]
            own.closed = True
            return queues if own.disabled else frozenset()

    def undrain(self, node: str, queues: frozenset[str], *, keep_mark: bool, job_waits: bool) -> None:
        with self._present():
            self.nodes[node].closed = False

    def answers(self, node: str) -> bool:
        with self._present() as now:
            return self.nodes[node].up_at <= now

    def restore(self, node: str, queues: frozenset[str]) -> None:
        """Nothing here fails."""

    def check(self, snapshot: Snapshot, boots_s: Mapping[str, float], *, dry_run: bool) -> list[Finding]:
        return []

    # The hardware

    def switch_off(self, node: str, method: str) -> None:
        with self._present() as now:
            own = self.nodes[node]
            if own.up_at <= now:
                own.up_at, own.silent_at, own.off_at = math.inf, now, now + self._halt_s

    def switch_on(self, node: str, method: str) -> None:
        with self._present() as now:
            if self.nodes[node].power(now) == OFF:
                self.nodes[node].up_at = now + self._boot_s

    def power(self, node: str) -> Power:
        return Power.OFF if self.activity_of(node).power == OFF else Power.ON

    def activity_of(self, node: str) -> Activity:
        with self._present() as now:
            own = self.nodes[node]
            return Activity(own.power(now), 1 - own.free_slots / own.slots)

    def veto(self, node: str) -> str:
        return ""

    def health(self, node: str) -> str:
        return ""

    def try_login(self, node: str) -> tuple[Login, str]:
        return (Login.WORKS, "") if self.answers(node) else (Login.SILENT, "no answer")

    def restart_daemon(self, node: str) -> None:
        """Its daemon runs whenever it is up."""

    def run_hook(self, node: str, *, is_before_sleep: bool) -> None:
        """It has no site commands."""

    def cut_outlets(self, node: str, silent_s: float) -> bool:
        return self.power(node) is Power.OFF
