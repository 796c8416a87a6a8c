"""A Grid Engine master that answers the real adapter's qmod and qconf. It is slow to miss a host."""

from controller.gridengine.sge.engine import GridEngine
from controller.model.demand import Charge, Counter, Demand, Option, Seat
from controller.model.jobs import Job, JobState, Tasks
from controller.model.snapshot import EngineNode, Snapshot
from controller.runner.local import Result
from tests.campaign.master import Master

MAX_UNHEARD_S = 25.0
LOAD_REPORT_S = 4.0
CATCH_UP_S = 15.0  # after its own restart


class Adapter(GridEngine):
    def __init__(self, master, cluster):
        super().__init__(cluster, None)
        self._commands, self._has_mark_complex, self._has_warned_of_marks = master, True, True
        self.read, self.answers = master.read, master.room.answers

    def matcher(self, snapshot, memos):
        seats = {
            name: [Seat(gate, (charge,)) for gate in SgeMaster.gates]
            for name, node in snapshot.nodes.items()
            for charge in [Charge(Counter(f"slots on {name}", 1, node.slots_used), 1)]
        }
        demands = {width: Demand((Option(width, None, seats.__getitem__),), str) for width in range(1, 10)}
        return lambda job: demands[job.request]


class SgeMaster(Master):
    gates = ("all.q", "long.q")

    def __init__(self, fate, room):
        super().__init__(fate, room)
        self.can_mark = fate.chance.random() < 0.8
        self.disabled = {name: set() for name in self.machines}
        self.marks = dict.fromkeys(self.machines)

    def adapter(self, cluster):
        return Adapter(self, cluster)

    def closed_gates(self, name):
        return self.disabled[name]

    def marked_gates(self, name):
        return self.marks[name] or ()

    def is_marked(self, name):
        return self.marks[name] is not None

    def takes_jobs(self, name):
        return len(self.disabled[name]) < len(self.gates) and self._hears(self.machines[name])

    def _hears(self, machine):
        now = self.fate.now
        if now < self.away_until + CATCH_UP_S:
            return False
        if machine.runs and now >= machine.since + LOAD_REPORT_S:
            return True
        return self.away_until + CATCH_UP_S < machine.silent_since > now - MAX_UNHEARD_S

    def schedule(self):
        for job in self.jobs:
            if not job.nodes:
                free = [name for name, machine in self.machines.items() if not machine.job and self.takes_jobs(name)]
                if len(free) >= job.width:
                    self.grant(job, free[: job.width])
            # One that was sent to a silent host waits there.
            if job.nodes and not job.has_started and all(self.machines[name].runs for name in job.nodes):
                self.start(job)

    def snapshot(self):
        nodes = {
            name: EngineNode(
                name,
                open_gates=frozenset(self.gates) - self.disabled[name],
                closed_gates=frozenset(self.disabled[name]),
                heard=self._hears(machine),
                has_jobs=bool(machine.job),
                slots=1,
                slots_used=int(bool(machine.job)),
                mark=self.marks[name],
            )
            for name, machine in self.machines.items()
        }
        return Snapshot(nodes, tuple(map(_listed, self.jobs)), keeps_marks=self.can_mark)

    def disable(self, name, gates):
        """Returns those that it changed."""
        changed = set(gates) - self.disabled[name]
        self.disabled[name] |= changed
        return changed

    def enable(self, name, gates):
        self.disabled[name] -= set(gates)

    # The adapter's commands

    def qconf(self, *words):
        return "gridnap gridnap STRING == NO NO NONE 0\n"

    def run(self, program, flag, *words):
        if flag == "-tsm":
            return Result(0, b"", b"")
        if program == "qconf" and not self.can_mark:
            return Result(1, b"", b"denied: must be manager")
        with self.command(program, flag, *words):
            if program == "qmod":
                return Result(0, "\n".join(self._qmod(flag, instance) for instance in words).encode(), b"")
            self.marks[words[3]] = frozenset(words[2].split("%")[1:]) if flag == "-mattr" else None
            return Result(0, b"", b"")

    def _qmod(self, flag, instance):
        gate, name = instance.split("@")
        if (gate in self.disabled[name]) == (flag == "-d"):
            return f'Queue instance "{instance}" is already in the specified state: x'
        self.disabled[name] ^= {gate}
        return f'root@head changed state of "{instance}" (x)'


def _listed(job):
    tasks = Tasks(JobState.RUNNING if job.nodes else JobState.WAITING, 1, job.nodes)
    return Job(
        job.id, "job", "alice", "", (tasks,), job.width, submitted_epoch_s=job.submitted_epoch_s, slots=job.width
    )
