"""A log's jobs on simulated nodes. Its time jumps from event to event, and it tells `step` only what has changed."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

from controller.model.actions import Action, Drain, Outcome, Power, Probe, ProbeResult, SwitchOff, SwitchOn, Undrain
from controller.model.jobs import Booking, Job, JobState, Tasks
from controller.model.snapshot import Changes, Snapshot
from controller.replay.backfill import Queue, Run
from controller.replay.logs.records import LoggedJob
from controller.replay.machines import Level, Machine, Machines
from controller.replay.site import HALT_S, Site

_PROBE_RESULTS = {
    Level.UP: ProbeResult(answers=True, power=Power.ON),
    Level.OFF: ProbeResult(answers=False, power=Power.OFF),
}
_WAITING = (Tasks(JobState.WAITING, 1),)


class World:
    def __init__(
        self, site: Site, jobs: Sequence[LoggedJob], *, keeps_switchings: bool = False, begins_at: float | None = None
    ) -> None:
        """The jobs stand in order of submission, and each fits the site. Time begins with the first, unless told."""
        self.now = self.began_at = self.moved_at = jobs[0].submitted_epoch_s if begins_at is None else begins_at
        self.machines = Machines(site, self.now)
        self.outcomes: list[Outcome] = []
        self.switchings: list[tuple[float, str, str]] = []
        self.submitted = self.started = self.ended = self.boots = 0
        self.delay_s = self.wait_s = 0.0  # of all jobs together
        self._jobs, self._keeps_switchings = jobs, keeps_switchings
        self._queue = Queue(self.machines)
        self._events: list[tuple[float, int, Run | Machine]] = []  # a heap: jobs end, and nodes reach their level
        self._numbers = itertools.count()
        self._awaited: dict[Machine, list[Run]] = defaultdict(list)
        self._unready: dict[Run, int] = {}
        self._probes: dict[Machine, Probe] = {}
        self._changed: dict[Run, bool] = {}  # and whether it is still there
        self._flipped: list[Machine] = []
        self._has_node_news = False
        self._listed: dict[str, Job] = {}
        self._views = {name: machine.view() for name, machine in self.machines.by_name.items()}
        self._snapshot: Snapshot | None = None

    @property
    def next_event_at(self) -> float:
        submit_at = self._jobs[self.submitted].submitted_epoch_s if self.submitted < len(self._jobs) else math.inf
        return min(submit_at, self._events[0][0]) if self._events else submit_at

    @property
    def has_news(self) -> bool:
        return bool(self._changed or self.machines.changed)

    def has_news_of_nodes(self) -> bool:
        """Has a node become empty or ceased to be, or does a job newly wait for one? A timeout heeds nothing else."""
        flipped, self._flipped = self._flipped, []
        self._has_node_news |= any(self._views[own.name].has_jobs != (own.running_jobs > 0) for own in flipped)
        return self._has_node_news

    @property
    def is_stalled(self) -> bool:
        """Only a wake can move it on."""
        return self.next_event_at == math.inf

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
                self._settle(subject)
        while self.submitted < len(jobs) and (job := jobs[self.submitted]).submitted_epoch_s <= now:
            run = Run(job, self.submitted, job.slots, max(job.limit_s or 0.0, job.run_s))
            self._queue.add(run)
            self._changed[run], has_job_events = True, True
            self.submitted += 1
        if has_job_events:
            self.moved_at = now
            for run in self._queue.grant(now):
                self._await_nodes(run)

    def count_energy(self) -> None:
        for machine in self.machines.by_name.values():
            self.machines.count_energy(machine, self.now)

    def forget_news(self) -> None:
        self._changed.clear()
        self._flipped.clear()
        self._has_node_news = False

    def _await_nodes(self, run: Run) -> None:
        self._changed[run] = True
        unready = [machine for machine, _ in run.shares or () if not machine.is_ready]
        for machine in unready:
            self._awaited[machine].append(run)
        if unready:
            self._unready[run], self._has_node_news = len(unready), True
        else:
            self._start(run)

    def _start(self, run: Run) -> None:
        now, machines = self.now, self.machines
        for machine, _ in run.shares or ():
            if not machine.running_jobs:
                machines.count_energy(machine, now)
                self._flipped.append(machine)
            machine.running_jobs += 1
            machines.changed[machine.name] = machine
        run.started_at, self._changed[run] = now, True
        self._queue.note_start(run)
        self.started += 1
        self.delay_s += now - run.granted_at
        self.wait_s += now - run.job.submitted_epoch_s
        heapq.heappush(self._events, (now + run.job.run_s, next(self._numbers), run))

    def _end(self, run: Run) -> None:
        for machine, share in reversed(run.shares or ()):
            if machine.running_jobs == 1:
                self.machines.count_energy(machine, self.now)
                self._flipped.append(machine)
            machine.running_jobs -= 1
            self.machines.take_back(machine, share)
        self._queue.note_end(run)
        if run.job.id in self._listed:
            self._changed[run] = False
        else:
            self._changed.pop(run, None)
        self.ended += 1

    # What the daemon does

    def perform(self, action: Action) -> None:
        machine = self.machines.by_name[action.node]
        if isinstance(action, Probe):
            self._probe(machine, action)
            return
        if isinstance(action, Drain | Undrain):
            machine.is_closed = isinstance(action, Drain)
        elif isinstance(action, SwitchOff) and machine.level is Level.UP:
            if machine.running_jobs:
                raise RuntimeError(f"{machine.name} lost its power under a job")
            self._switch(machine, Level.HALTING, HALT_S, "sleep")
        elif isinstance(action, SwitchOn) and machine.level is Level.OFF:
            self._switch(machine, Level.BOOTING, machine.boot_s, "wake")
            self.boots += 1
        self.machines.file(machine)
        self.outcomes.append(Outcome(action, self.now))
        if machine in self._awaited and machine.is_ready:
            self._hand_over(machine)

    def _probe(self, machine: Machine, probe: Probe) -> None:
        """It is answered once there is something to tell, which spares the steps of a boot's many probes."""
        if machine.level not in _PROBE_RESULTS:
            self._probes[machine] = probe
        elif not probe.is_routine:
            self.outcomes.append(Outcome(probe, self.now, probe_result=_PROBE_RESULTS[machine.level]))

    def _switch(self, machine: Machine, level: Level, takes_s: float, verb: str) -> None:
        self.machines.count_energy(machine, self.now)
        machine.level = level
        heapq.heappush(self._events, (self.now + takes_s, next(self._numbers), machine))
        if self._keeps_switchings:
            self.switchings.append((self.now - self.began_at, verb, machine.name))

    def _settle(self, machine: Machine) -> None:
        self.machines.count_energy(machine, self.now)
        machine.level = Level.UP if machine.level is Level.BOOTING else Level.OFF
        self.machines.file(machine)
        if probe := self._probes.pop(machine, None):
            self._probe(machine, probe)

    def _hand_over(self, machine: Machine) -> None:
        for run in self._awaited.pop(machine):
            self._unready[run] -= 1
            if not self._unready[run]:
                del self._unready[run]
                self._start(run)

    # What the daemon sees

    def read(self) -> Snapshot:
        if self._snapshot and not self.has_news:
            return self._snapshot
        nodes, self.machines.changed = self.machines.changed, {}
        for name, machine in nodes.items():
            self._views[name] = machine.view()
        jobs = {run.job.id: self._as_listed(run) if is_there else None for run, is_there in self._changed.items()}
        self.forget_news()
        for job_id, job in jobs.items():
            if job:
                self._listed[job_id] = job
            else:
                self._listed.pop(job_id, None)
        changes = Changes(nodes, jobs) if self._snapshot else None
        self._snapshot = Snapshot(self._views, self._listed.values(), changes=changes)
        return self._snapshot

    def _as_listed(self, run: Run) -> Job:
        """All that an engine would tell, and so not its run time."""
        job, nodes = run.job, tuple(machine.name for machine, _ in run.shares or ())
        is_running = run.started_at <= self.now
        booking = Booking(dict.fromkeys(nodes, run.granted_at), is_granted=True) if nodes and not is_running else None
        return Job(
            job.id,
            name="",
            user=job.user,
            pool="",
            tasks=(Tasks(JobState.RUNNING, 1, nodes),) if is_running else _WAITING,
            request=None,
            submitted_epoch_s=job.submitted_epoch_s,
            booking=booking,
            slots=run.plan[2] if nodes else run.slots,
            limit_s=job.limit_s,
            awaits_booking=not nodes,
        )
