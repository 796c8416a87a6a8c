"""A slurmctld that answers the real adapter's scontrol. It takes a node back only after a boot that it called for."""

import math
from dataclasses import dataclass

from controller.gridengine.protocol import WHOLE_NODE
from controller.gridengine.slurm.engine import Slurm
from controller.gridengine.slurm.node import ListedNode
from controller.gridengine.slurm.output import JobRow
from controller.gridengine.slurm.state import ClusterState, to_snapshot
from tests.campaign.master import Master, fit

SUSPEND_TIMEOUT_S = 30.0
RESUME_TIMEOUT_S = 400.0
SLURMD_TIMEOUT_S = 60.0
LONGEST_WATCHED_GAP_S = 40.0  # between two readings
ADMINS_REASON = "bad memory"


@dataclass
class Entry:
    power: str = ""  # or POWER_DOWN, POWERING_DOWN, POWERED_DOWN, POWERING_UP
    since: float = -math.inf
    resumed_at: float = -math.inf
    is_drained: bool = False
    is_down: bool = False
    reason: str = ""
    comment: str = ""
    readings: int = 0  # since an admin drained or resumed it
    was_admins: bool = False  # closed by an admin at the last reading
    is_newly_down: bool = False  # since the last reading
    is_unclear: bool = False  # Slurm has written over a reason that may have been an admin's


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

    def adapter(self, cluster):
        return Adapter(self, cluster)

    def closed_queues(self, name):
        return WHOLE_NODE if self.entries[name].is_drained or self.entries[name].is_down else ()

    def disabled_queues(self, name):
        """A drain that Slurm has just cleared still shows in the reason, so the daemon must not end that."""
        entry = self.entries[name]
        is_to_put_back = entry.power == "POWERING_DOWN" and entry.reason == ADMINS_REASON
        return WHOLE_NODE if is_to_put_back else self.closed_queues(name)

    def _has_our_reason(self, name):
        return self.entries[name].reason.startswith("gridnap:")

    def is_marked(self, name):
        return bool(self.entries[name].comment or self._has_our_reason(name))

    def is_dropped(self, name):
        return self.entries[name].is_down

    def is_unclear(self, name):
        return self.entries[name].is_unclear

    def awaits_boot(self, name):
        return bool(self.entries[name].power)

    def takes_jobs(self, name):
        return not (self.closed_queues(name) or self.entries[name].power or self._is_missed(name))

    def calls(self, name):
        return self.entries[name].power == "POWERING_UP"

    def _set(self, name, power):
        self.entries[name].power, self.entries[name].since = power, self.fate.now
        self.fate.tell(f"Slurm has {name} {power or 'up'}")

    def schedule(self):
        for name, entry in self.entries.items():
            self._follow(name, entry, self.machines[name])
        for job in self.jobs:
            if not job.nodes and (nodes := fit(job, self._free())):
                self.grant(job, nodes)
            elif job.nodes and not job.has_started and all(map(self._is_up, job.nodes)):
                self.start(job)

    def _free(self):
        ranks = {"": 0, "POWERING_UP": 1, "POWERED_DOWN": 2}
        usable = (name for name, entry in self.entries.items() if entry.power in ranks and not self.closed_queues(name))
        usable = (name for name in usable if not self._is_missed(name))
        return dict(sorted(self.free_slots(usable).items(), key=lambda item: ranks[self.entries[item[0]].power]))

    def _is_up(self, name):
        """Or seems to be, since it was switched off a moment ago."""
        return not (self.entries[name].power or self.machines[name].is_broken)

    def _is_missed(self, name):
        machine = self.machines[name]
        is_silent = not (machine.serves or self.entries[name].power)
        return is_silent and self.fate.now > machine.silent_since + SLURMD_TIMEOUT_S

    def _follow(self, name, entry, machine):
        fate = self.fate
        waited_s, has_booted = fate.now - entry.since, machine.serves and machine.since > entry.since
        if entry.power == "POWER_DOWN" and not machine.jobs and waited_s > 1:
            self._set(name, "POWERING_DOWN")
            entry.is_drained = False
        elif entry.power == "POWERING_DOWN" and waited_s > SUSPEND_TIMEOUT_S:
            if self.disables[name] and not self.closed_queues(name):
                # Slurm cleared the admin's drain, and only a daemon that can read and act in time can put it back.
                is_hindered = fate.is_hindered(since=entry.since) or fate.is_hindered(name, since=entry.since)
                fate.require(is_hindered, f"rule 3: an admin's drain of {name}, which Slurm cleared, is not put back")
                self.disables[name] = {}
            self._set(name, "POWERED_DOWN")
        elif entry.power == "POWERED_DOWN" and has_booted:
            self._set(name, "")
            self._set_down(name, "Node unexpectedly rebooted")
        elif entry.power == "POWERED_DOWN" and machine.jobs:
            self._set(name, "POWERING_UP")
        elif entry.power == "POWERING_UP" and has_booted:
            self._set(name, "")
        elif entry.power == "POWERING_UP" and waited_s > RESUME_TIMEOUT_S:
            self._set(name, "POWERED_DOWN")
            entry.is_drained = False
            self._set_down(name, "ResumeTimeout reached")
        elif not entry.is_down and self._is_missed(name) and fate.now > entry.resumed_at + SLURMD_TIMEOUT_S:
            entry.is_down, entry.reason = True, entry.reason if entry.is_drained else "Not responding"
            fate.tell(f"Slurm has missed {name}")
            self.lose_jobs(name)

    def _set_down(self, name, reason):
        entry = self.entries[name]
        # Only a drain that came and went between two close readings is beyond the daemon's knowledge.
        if not (entry.readings or entry.is_drained) and self.fate.now - self.read_at <= LONGEST_WATCHED_GAP_S:
            self.disables[name] = {}
        entry.is_unclear |= entry.was_admins or ADMINS_REASON in entry.comment or bool(self.disables[name])
        entry.is_unclear |= entry.is_drained and self._has_our_reason(name)
        entry.is_down, entry.is_newly_down, entry.reason = True, True, reason
        self.fate.tell(f"Slurm sets {name} down: {reason}")
        self._requeue(name)

    def _requeue(self, name):
        for job in [job for job in self.machines[name].jobs if not job.has_started]:
            self.fate.tell(f"job {job.id} is requeued")
            self.ungrant(job)

    def listed(self, name):
        entry, used = self.entries[name], self.used_slots(name)
        base = "DOWN" if entry.is_down else "ALLOCATED" if used == self.slots else "MIXED" if used else "IDLE"
        flags = entry.power, entry.is_drained and "DRAIN", self._is_missed(name) and "NOT_RESPONDING"
        return ListedNode(name, frozenset(filter(None, [base, *flags])), self.slots, used, entry.reason, entry.comment)

    def job_rows(self):
        return [
            JobRow(job.id, frozenset([state]), "all", job.nodes, (), None, "", may_requeue=True, cpus=cpus)
            for job in self.jobs
            for state in ["RUNNING" if job.has_started else "CONFIGURING" if job.nodes else "PENDING"]
            for cpus in [job.width * job.share]
        ]

    def snapshot(self):
        nodes = self.doubts.follow(map(self.listed, self.entries), self.fate.now)
        is_late = self.fate.now - self.read_at > LONGEST_WATCHED_GAP_S
        for name, entry in self.entries.items():
            if entry.is_down and (self.read_at == -math.inf or (is_late and entry.is_newly_down)):
                entry.is_unclear = True
            entry.readings, entry.is_newly_down = entry.readings + 1, False
            entry.was_admins = bool(self.closed_queues(name)) and ADMINS_REASON in entry.reason + entry.comment
        self.read_at = self.fate.now
        return to_snapshot(ClusterState(nodes, self.job_rows(), epoch_s=self.host_epoch_s()))

    def disable(self, name, queues):
        self._apply(name, {"State": "DRAIN", "Reason": ADMINS_REASON})
        self.entries[name].readings = 0
        self.note_disable(name, queues)

    def enable(self, name):
        self.disables[name] = {}
        if self.disabled_queues(name):
            self._apply(name, {"State": "RESUME"})
            self.entries[name].readings = 0
            self.opened_at[name] = self.fate.now  # there is one drain, so this ends the daemon's too

    force_open = enable

    # The adapter's commands

    def show(self, _, name):
        self.reach()
        node = self.listed(name)
        words = f"NodeName={name} CPUAlloc={node.cpus_used} CPUTot={node.cpus} State={'+'.join(sorted(node.states))}"
        return words + (node.reason and f" Reason={node.reason}") + (node.comment and f" Comment={node.comment}") + "\n"

    def output(self, program, *words):
        if program == "squeue":  # for the components of heterogeneous jobs, of which the model has none
            return b""
        verb, ids = words
        jobs = [job for job in self.jobs if job.id in ids.split(",")]
        with self.command(jobs[0].nodes[0], f"{program} {verb}", ids):
            for job in jobs:
                self.fate.require(not job.has_started, f"rule 1: job {job.id} is requeued as it runs")
                self.ungrant(job)
        return b""

    def update(self, name, *settings):
        with self.command(name, "scontrol update", name, *settings):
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
            entry.is_drained, entry.is_down, entry.reason, entry.is_unclear = False, False, "", False
            entry.resumed_at = self.fate.now
            if entry.power in ("POWER_DOWN", "POWERING_DOWN"):
                self._set(name, "" if entry.power == "POWER_DOWN" else "POWERED_DOWN")
        elif state == "POWER_UP" and entry.power == "POWERED_DOWN":
            self._set(name, "POWERING_UP")
            entry.reason = ""
