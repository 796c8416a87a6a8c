"""A slurmctld that answers the real adapter's scontrol. It takes a node back only after a boot that it called for."""

import math
from dataclasses import dataclass

from controller.gridengine.protocol import WHOLE_NODE
from controller.gridengine.slurm.engine import Slurm
from controller.gridengine.slurm.node import ListedNode
from controller.gridengine.slurm.output import JobRow
from controller.gridengine.slurm.state import ClusterState, to_snapshot
from tests.campaign.master import Master

SUSPEND_TIMEOUT_S = 30.0
RESUME_TIMEOUT_S = 400.0
SLURMD_TIMEOUT_S = 60.0
LONGEST_WATCHED_GAP_S = 40.0  # between two readings
ADMINS_REASON = "bad memory"


@dataclass
class Entry:
    power: str = ""  # or POWER_DOWN, POWERING_DOWN, POWERED_DOWN, POWERING_UP
    since: float = -math.inf
    is_drained: bool = False
    is_down: bool = False
    reason: str = ""
    comment: str = ""
    readings: int = 0  # since an admin drained or resumed it
    was_admins: bool = False  # closed by an admin at the last reading
    is_newly_down: bool = False  # since the last reading


class Adapter(Slurm):
    def __init__(self, master, cluster):
        super().__init__(cluster, None)
        self._commands, self._master, self.answers = master, master, master.room.answers
        self._now_s = lambda: master.fate.now
        master.doubts, master.read_at = self._doubts, -math.inf

    def read(self):
        snapshot = self._master.read()
        self._state = snapshot.detail
        return snapshot

    def _read_jobs(self, _, node):
        return [row for row in self._master.job_rows() if node in row.nodes]


class SlurmMaster(Master):
    queues = tuple(WHOLE_NODE)

    def __init__(self, fate, room):
        super().__init__(fate, room)
        self.entries = {name: Entry() for name in self.machines}
        self.doubts, self.read_at = None, -math.inf  # of the daemon that runs
        self.on_lapse = lambda name: None  # Slurm itself has cleared a drain
        self.on_doubt = lambda name: None  # nothing tells any more who closed it, so the admin must resume it

    def adapter(self, cluster):
        return Adapter(self, cluster)

    def closed_queues(self, name):
        return WHOLE_NODE if self.entries[name].is_drained or self.entries[name].is_down else ()

    def marked_queues(self, name):
        return WHOLE_NODE if self.entries[name].reason.startswith("gridnap:") else ()

    def is_marked(self, name):
        return bool(self.entries[name].comment or self.marked_queues(name))

    def takes_jobs(self, name):
        return not (self.closed_queues(name) or self.entries[name].power)

    def calls(self, name):
        return self.entries[name].power == "POWERING_UP"

    def _set(self, name, power):
        self.entries[name].power, self.entries[name].since = power, self.fate.now
        self.fate.tell(f"Slurm has {name} {power or 'up'}")

    def schedule(self):
        for name, entry in self.entries.items():
            self._follow(name, entry, self.machines[name])
        free = [
            name
            for name, entry in self.entries.items()
            if not (self.closed_queues(name) or self.machines[name].job or "DOWN" in entry.power.replace("ED_DOWN", ""))
        ]
        free.sort(key=lambda name: ["", "POWERING_UP", "POWERED_DOWN"].index(self.entries[name].power))
        for job in self.jobs:
            if not job.nodes and len(free) >= job.width:
                self.grant(job, free[: job.width])
                free = free[job.width :]
            elif job.nodes and not job.has_started and not any(self.entries[name].power for name in job.nodes):
                self.start(job)

    def _follow(self, name, entry, machine):
        waited_s, has_booted = self.fate.now - entry.since, machine.runs and machine.since > entry.since
        if entry.power == "POWER_DOWN" and not machine.job and waited_s > 1:
            self._set(name, "POWERING_DOWN")
            entry.is_drained = False
            self.on_lapse(name)
        elif entry.power == "POWERING_DOWN" and waited_s > SUSPEND_TIMEOUT_S:
            self._set(name, "POWERED_DOWN")
        elif entry.power == "POWERED_DOWN" and has_booted:
            self._set(name, "")
            self._set_down(name, "Node unexpectedly rebooted")
        elif entry.power == "POWERED_DOWN" and machine.job:
            self._set(name, "POWERING_UP")
        elif entry.power == "POWERING_UP" and has_booted:
            self._set(name, "")
        elif entry.power == "POWERING_UP" and waited_s > RESUME_TIMEOUT_S:
            self._set(name, "POWERED_DOWN")
            entry.is_drained = False
            self._set_down(name, "ResumeTimeout reached")

    def _set_down(self, name, reason):
        entry = self.entries[name]
        # Only a drain that came and went between two close readings is beyond the daemon's knowledge.
        if not (entry.readings or entry.is_drained) and self.fate.now - self.read_at <= LONGEST_WATCHED_GAP_S:
            self.on_lapse(name)
        if entry.was_admins or ADMINS_REASON in entry.comment:
            self.on_doubt(name)
        if entry.is_drained and self.marked_queues(name):
            self.on_doubt(name)
        entry.is_down, entry.is_newly_down, entry.reason = True, True, reason
        self._requeue(name)

    def _requeue(self, name):
        if (job := self.machines[name].job) and not job.has_started:
            self.fate.tell(f"job {job.id} is requeued")
            self.ungrant(job)

    def listed(self, name):
        entry, is_used = self.entries[name], bool(self.machines[name].job)
        base = "DOWN" if entry.is_down else "ALLOCATED" if is_used else "IDLE"
        machine = self.machines[name]
        is_missed = not (machine.runs or entry.power) and self.fate.now > machine.silent_since + SLURMD_TIMEOUT_S
        states = frozenset(
            filter(None, [base, entry.power, entry.is_drained and "DRAIN", is_missed and "NOT_RESPONDING"])
        )
        return ListedNode(name, states, 1, int(is_used), entry.reason, entry.comment)

    def job_rows(self):
        return [
            JobRow(job.id, frozenset([state]), "all", job.nodes, (), None, "", may_requeue=True, cpus=job.width)
            for job in self.jobs
            for state in ["RUNNING" if job.has_started else "CONFIGURING" if job.nodes else "PENDING"]
        ]

    def snapshot(self):
        nodes = self.doubts.follow(map(self.listed, self.entries), self.fate.now)
        is_late = self.fate.now - self.read_at > LONGEST_WATCHED_GAP_S
        for name, entry in self.entries.items():
            if entry.is_down and (self.read_at == -math.inf or (is_late and entry.is_newly_down)):
                self.on_doubt(name)
            entry.readings, entry.is_newly_down = entry.readings + 1, False
            entry.was_admins = bool(self.closed_queues(name)) and ADMINS_REASON in entry.reason + entry.comment
        self.read_at = self.fate.now
        return to_snapshot(ClusterState(nodes, self.job_rows(), epoch_s=self.host_epoch_s()))

    def disable(self, name, queues):
        self._apply(name, {"State": "DRAIN", "Reason": ADMINS_REASON})
        self.entries[name].readings = 0
        return set(queues)

    def enable(self, name, queues):
        if self.closed_queues(name):
            self._apply(name, {"State": "RESUME"})
            self.entries[name].readings = 0

    # The adapter's commands

    def show(self, _, name):
        self.reach()
        node = self.listed(name)
        words = f"NodeName={name} CPUAlloc={node.cpus_used} CPUTot=1 State={'+'.join(sorted(node.states))}"
        return words + (node.reason and f" Reason={node.reason}") + (node.comment and f" Comment={node.comment}") + "\n"

    def output(self, program, verb, ids):
        with self.command(f"{program} {verb}", ids):
            for job in [job for job in self.jobs if job.id in ids.split(",")]:
                self.fate.require(not job.has_started, f"rule 1: job {job.id} is requeued as it runs")
                self.ungrant(job)

    def update(self, name, *settings):
        with self.command("scontrol update", name, *settings):
            self._apply(name, dict(setting.split("=", 1) for setting in settings))

    def _apply(self, name, settings):
        entry, state = self.entries[name], settings.get("State")
        entry.reason, entry.comment = settings.get("Reason", entry.reason), settings.get("Comment", entry.comment)
        if state in ("DRAIN", "POWER_DOWN_ASAP"):
            entry.is_drained = True
            if entry.power:
                self._requeue(name)
        if state == "POWER_DOWN_ASAP":
            self._set(name, "POWER_DOWN")
        elif state == "RESUME":
            entry.is_drained, entry.is_down, entry.reason = False, False, ""
            if entry.power in ("POWER_DOWN", "POWERING_DOWN"):
                self._set(name, "" if entry.power == "POWER_DOWN" else "POWERED_DOWN")
        elif state == "POWER_UP" and entry.power == "POWERED_DOWN":
            self._set(name, "POWERING_UP")
            entry.reason = ""
