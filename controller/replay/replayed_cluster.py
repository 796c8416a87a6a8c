"""A log's jobs on simulated nodes. Its time jumps from event to event, and it tells `step` only what has changed."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from controller.model.actions import Action, Drain, Outcome, Power, Probe, ProbeResult, SwitchOff, SwitchOn, Undrain
from controller.model.jobs import Booking, Job, JobState, Tasks
from controller.model.snapshot import Changes, Snapshot
from controller.replay.logs.records import LoggedJob
from controller.replay.nodes import BOOTING, HALTING, OFF, QUEUE, UP, Node, Nodes
from controller.replay.scheduler import Run, Scheduler
from controller.replay.site import HALT_S, Site

_PROBE_RESULTS = {UP: ProbeResult(answers=True, power=Power.ON), OFF: ProbeResult(answers=False, power=Power.OFF)}
_WAITING = (Tasks(JobState.WAITING, 1),)


class ReplayedCluster:
    def __init__(
        self, site: Site, jobs: Sequence[LoggedJob], *, keeps_switchings: bool = False, begins_at: float | None = None
    ) -> None:
        """The jobs stand in order of submission, and each fits the site. Time begins with the first, unless told."""
        self.now = self.began_at = self.job_event_at = jobs[0].submitted_epoch_s if begins_at is None else begins_at
        self.nodes = Nodes(site, self.now)
        self.outcomes: list[Outcome] = []
        self.switchings: list[tuple[float, str, str]] = []
        self.submitted = self.ended = self.boots = 0
        self.delay_s = self.reopening_delay_s = self.wait_s = 0.0  # of all jobs together
        self.reopening_jobs = 0  # that waited only for a running node to reopen
        self._jobs, self._keeps_switchings = jobs, keeps_switchings
        self._scheduler = Scheduler(self.nodes)
        self._events: list[tuple[float, int, Run | Node]] = []  # a heap: jobs end, and so do boots and halts
        self._numbers = itertools.count()
        self._waiting_for: dict[Node, list[Run]] = defaultdict(list)
        self._probes: dict[Node, Probe] = {}
        self._changed_runs: dict[Run, bool] = {}  # and whether it is still there
        self._emptied_or_filled: list[Node] = []
        self._has_node_news = False
        self._listed_jobs: dict[str, Job] = {}
        self._listed_nodes = {name: node.as_listed() for name, node in self.nodes.by_name.items()}
        self._snapshot: Snapshot | None = None

    @property
    def next_event_at(self) -> float:
        submit_at = self._jobs[self.submitted].submitted_epoch_s if self.submitted < len(self._jobs) else math.inf
        return min(submit_at, self._events[0][0]) if self._events else submit_at

    @property
    def has_news(self) -> bool:
        return bool(self._changed_runs or self.nodes.changed)

    def has_news_of_nodes(self) -> bool:
        """Has a node become empty or ceased to be, or does a job newly wait for one? A timeout heeds nothing else."""
        nodes, self._emptied_or_filled = self._emptied_or_filled, []
        self._has_node_news |= any(self._listed_nodes[node.name].has_jobs != (node.running_slots > 0) for node in nodes)
        return self._has_node_news

    def advance(self, now: float) -> None:
        """To no later than the next event."""
        self.now, jobs, events = now, self._jobs, self._events
        has_job_events = False
        while events and events[0][0] <= now:
            subject = heapq.heappop(events)[2]
            if isinstance(subject, Run):
                self._end(subject)
                has_job_events = True
            else:
                self._finish_switch(subject)
        while self.submitted < len(jobs) and (job := jobs[self.submitted]).submitted_epoch_s <= now:
            run = Run(job, self.submitted, job.slots, max(job.limit_s or 0.0, job.run_s))
            self._scheduler.waiting.append(run)
            self._changed_runs[run], has_job_events = True, True
            self.submitted += 1
        if has_job_events:
            self.job_event_at = now
            for run in self._scheduler.grant(now):
                self._await_nodes(run)

    def count_energy(self) -> None:
        for node in self.nodes.by_name.values():
            self.nodes.count_energy(node, self.now)

    def forget_news(self) -> None:
        self._changed_runs.clear()
        self._emptied_or_filled.clear()
        self._has_node_news = False

    def _await_nodes(self, run: Run) -> None:
        self._changed_runs[run] = True
        for node in run.shares:
            if not node.is_ready:
                self._waiting_for[node].append(run)
                run.unready_nodes += 1
                run.awaits_boot |= node.power != UP
                self._has_node_news = True
        if not run.unready_nodes:
            self._start(run)

    def _start(self, run: Run) -> None:
        now = self.now
        for node, share in run.shares.items():
            self._add_running(node, share)
            self.nodes.changed[node.name] = node
        self._changed_runs[run] = True
        if now > run.granted_at:
            self._scheduler.unplan(run)
            self._scheduler.plan(run, now)
        self.delay_s += now - run.granted_at
        if now > run.granted_at and not run.awaits_boot:
            self.reopening_jobs += 1
            self.reopening_delay_s += now - run.granted_at
        self.wait_s += now - run.job.submitted_epoch_s
        heapq.heappush(self._events, (now + run.job.run_s, next(self._numbers), run))

    def _end(self, run: Run) -> None:
        for node, share in reversed(run.shares.items()):
            self._add_running(node, -share)
            self.nodes.add_granted(node, -share)
        self._scheduler.unplan(run)
        if run.job.id in self._listed_jobs:
            self._changed_runs[run] = False
        else:
            self._changed_runs.pop(run, None)
        self.ended += 1

    def _add_running(self, node: Node, slots: int) -> None:
        self.nodes.count_energy(node, self.now)
        if node.running_slots == 0 or node.running_slots + slots == 0:
            self._emptied_or_filled.append(node)
        node.running_slots += slots

    # What the daemon does

    def perform(self, action: Action) -> None:
        node = self.nodes.by_name[action.node]
        if isinstance(action, Probe):
            self._probe(node, action)
            return
        if isinstance(action, (Drain, Undrain)):
            node.is_drained = isinstance(action, Drain)
        elif isinstance(action, SwitchOff) and node.power == UP:
            if node.running_slots:
                raise RuntimeError(f"{node.name} lost its power under a job")
            self._switch(node, HALTING, HALT_S, "sleep")
        elif isinstance(action, SwitchOn) and node.power == OFF:
            self._switch(node, BOOTING, node.boot_s, "wake")
            self.boots += 1
        self.nodes.note_change(node)
        self.outcomes.append(Outcome(action, self.now))
        for run in self._waiting_for.pop(node, ()) if node.is_ready else ():
            run.unready_nodes -= 1
            if not run.unready_nodes:
                self._start(run)

    def _probe(self, node: Node, probe: Probe) -> None:
        """It is answered once there is something to tell, which spares the steps of a boot's many probes."""
        if node.power not in _PROBE_RESULTS:
            self._probes[node] = probe
        elif not probe.is_routine:
            self.outcomes.append(Outcome(probe, self.now, probe_result=_PROBE_RESULTS[node.power]))

    def _switch(self, node: Node, power: str, takes_s: float, verb: str) -> None:
        self.nodes.count_energy(node, self.now)
        node.power = power
        heapq.heappush(self._events, (self.now + takes_s, next(self._numbers), node))
        if self._keeps_switchings:
            self.switchings.append((self.now - self.began_at, verb, node.name))

    def _finish_switch(self, node: Node) -> None:
        self.nodes.count_energy(node, self.now)
        node.power = UP if node.power == BOOTING else OFF
        self.nodes.note_change(node)
        if probe := self._probes.pop(node, None):
            self._probe(node, probe)

    # What the daemon sees

    def read(self) -> Snapshot:
        if self._snapshot and not self.has_news:
            return self._snapshot
        nodes, self.nodes.changed = self.nodes.changed, {}
        for name, node in nodes.items():
            self._listed_nodes[name] = node.as_listed()
        jobs = {run.job.id: _as_listed(run) if is_there else None for run, is_there in self._changed_runs.items()}
        self.forget_news()
        for job_id, job in jobs.items():
            if job:
                self._listed_jobs[job_id] = job
            else:
                self._listed_jobs.pop(job_id, None)
        changes = Changes(nodes, jobs) if self._snapshot else None
        self._snapshot = Snapshot(self._listed_nodes, self._listed_jobs.values(), changes=changes)
        return self._snapshot


def _as_listed(run: Run) -> Job:
    """All that an engine would tell, and so not its run time."""
    job, nodes = run.job, tuple(node.name for node in run.shares)
    return Job(
        job.id,
        name="",
        user=job.user,
        pool=QUEUE,
        tasks=(Tasks(JobState.RUNNING, 1, nodes),) if nodes and not run.unready_nodes else _WAITING,
        request=None,
        submitted_epoch_s=job.submitted_epoch_s,
        booking=Booking(dict.fromkeys(nodes, run.granted_at), is_granted=True) if run.unready_nodes else None,
        slots=run.slots,
        limit_s=job.limit_s,
        awaits_booking=not nodes,
    )
