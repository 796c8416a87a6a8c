"""Hands submitted work to the demo's cluster. It never reads a script, starts a process or touches a file."""

import random
from collections.abc import Callable, Mapping, Sequence

from controller.clock import format_duration
from controller.model.jobs import Job
from controller.model.launching import Copy, Launch, LogPart, RunId, Shape, Submitted, Trace
from controller.model.snapshot import Snapshot
from controller.replay.demo_cluster import DemoCluster, SubmittedJob
from controller.settings.pools import PoolSettings

RUN_S = 360.0, 720.0  # the least and the most
MOST_OF_WALLTIME = 0.8


class SimulatedLauncher:
    """It is a `Launcher`. Every command succeeds, but for those that `fails` picks."""

    def __init__(self, cluster: DemoCluster, now: Callable[[], float]) -> None:
        self.fails: Callable[[RunId], bool] = lambda run: False
        self._cluster, self._now = cluster, now
        self._jobs: dict[RunId, SubmittedJob] = {}
        self._fenced: set[RunId] = set()

    def queue_nodes(self, snapshot: Snapshot, pool: PoolSettings) -> Mapping[str, int]:
        return {name: node.slots for name, node in snapshot.nodes.items()}

    def refusal(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        count, cores = len(snapshot.nodes), max((node.slots for node in snapshot.nodes.values()), default=0)
        if shape.cores > cores:
            return f"it asks for {shape.cores} cores on a node, and the demo's nodes have {cores}"
        return f"it asks for {shape.nodes} nodes, and the demo has {count}" if shape.nodes > count else ""

    def jobs_per_node(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Mapping[str, int] | None:
        """Only cores matter here."""
        return None

    def verify(self, user: str, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> str:
        return ""

    def submit(self, user: str, snapshot: Snapshot, launches: Sequence[Launch]) -> list[Submitted]:
        for launch in launches:
            run, shape = launch.run, launch.shape
            if run not in self._jobs:
                run_s = random.Random(f"{run.graph}.{run.item}").uniform(*RUN_S)
                run_s = min(run_s, MOST_OF_WALLTIME * shape.walltime_s) if shape.walltime_s else run_s
                asked = shape.nodes, shape.cores, run_s, shape.walltime_s
                self._jobs[run] = self._cluster.submit(launch.job_name, user, *asked)
        return [Submitted(self._jobs[launch.run].job.id) for launch in launches]

    def look(self, user: str, runs: Sequence[RunId], fenced: Sequence[RunId] = ()) -> dict[RunId, Trace]:
        for run in fenced:
            if own := self._jobs.get(run):
                self._cluster.delete(own.job.id, only_waiting=True)
        self._fenced.update(fenced)
        return {run: self._trace(run) for run in (*runs, *fenced)}

    def _trace(self, run: RunId) -> Trace:
        own, now = self._jobs.get(run), self._now()
        if own is None or now < own.started_at:
            return Trace(ending="fenced" if run in self._fenced else "")
        if own.deleted_at <= now:
            return Trace(True, own.host, ending="killed", seconds=own.deleted_at - own.started_at)
        if own.started_at + own.job.run_s <= now:
            return Trace(True, own.host, ending="exit", exit_status=int(self.fails(run)), seconds=own.job.run_s)
        return Trace(True, own.host)

    def revoke(self, user: str, runs: Sequence[RunId]) -> None:
        """No simulated run has a lease."""

    def cancel(self, user: str, job_ids: Sequence[str]) -> None:
        for job_id in job_ids:
            self._cluster.delete(job_id)

    def read_log(self, user: str, run: RunId, offset: int, most_bytes: int) -> LogPart:
        trace = self._trace(run)
        text = "This command is only simulated: the demo runs nothing. Its output would be here.\n"
        if trace.has_started:
            text += f"Try {run.number} began on {trace.host}.\n"
        if trace.seconds is not None:
            ending = "was killed" if trace.ending == "killed" else f"exited with {trace.exit_status}"
            text += f"It {ending} after {format_duration(trace.seconds)}.\n"
        start = min(offset, len(text)) if offset >= 0 else max(len(text) + offset, 0)
        part = text[start : start + most_bytes]
        return LogPart(part, start + len(part), len(text), "memory")

    def stage(self, user: str, key: str, copy: Copy) -> str:
        return f"/simulated/{key}"

    def unstage(self, user: str, key: str) -> None:
        """Nothing was fetched."""

    def priorities(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        return {}

    def raise_priority(self, formers: Mapping[str, str]) -> None:
        """This engine favours no job."""

    def restore_priority(self, formers: Mapping[str, str]) -> None:
        """This engine favours no job."""
