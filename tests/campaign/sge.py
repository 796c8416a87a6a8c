"""A Grid Engine master that answers the real adapter's qconf and qselect. It is slow to miss a host."""

from controller.gridengine.sge.engine import GridEngine
from controller.gridengine.sge.switch import DEFINITION, Switch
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
        super().__init__(cluster.model_copy(update={"trigger_scheduler": False}), None)
        self._commands, self._switch = master, Switch(master)
        self.read, self.answers = master.read, master.room.answers

    def matcher(self, snapshot, cached_load_values):
        seats = {
            name: [Seat(queue, (charge,)) for queue in SgeMaster.queues]
            for name, node in snapshot.nodes.items()
            for charge in [Charge(Counter(f"slots on {name}", 1, node.slots_used), 1)]
        }
        demands = {width: Demand((Option(width, None, seats.__getitem__),), str) for width in range(1, 10)}
        return lambda job: demands[job.request]


class SgeMaster(Master):
    queues = ("all.q", "long.q")

    def __init__(self, fate, room):
        super().__init__(fate, room)
        self.disabled = {name: set() for name in self.machines}
        self.switched_off = set()

    def adapter(self, cluster):
        return Adapter(self, cluster)

    def closed_queues(self, name):
        return set(self.queues) if name in self.switched_off else self.disabled[name]

    def disabled_queues(self, name):
        return self.disabled[name]

    def marked_queues(self, name):
        return self.queues if name in self.switched_off else ()

    def is_marked(self, name):
        return name in self.switched_off

    def takes_jobs(self, name):
        return len(self.closed_queues(name)) < len(self.queues) and self._hears(self.machines[name])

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
                open_queues=frozenset(self.queues) - self.closed_queues(name),
                closed_queues=frozenset(self.closed_queues(name)),
                disabled_queues=frozenset(self.disabled[name]),
                responding=self._hears(machine),
                has_jobs=bool(machine.job),
                slots=1,
                slots_used=int(bool(machine.job)),
                mark=frozenset(self.marked_queues(name)) or None,
            )
            for name, machine in self.machines.items()
        }
        return Snapshot(nodes, tuple(map(_listed, self.jobs)))

    def disable(self, name, queues):
        """Returns those that it changed."""
        changed = set(queues) - self.disabled[name]
        self.disabled[name] |= changed
        return changed

    def enable(self, name, queues):
        self.disabled[name] -= set(queues)

    def undo_switch(self, name):
        self.unmarked_by_admin |= self.switched_off & {name}
        self.switched_off.discard(name)

    # The adapter's commands

    def qconf(self, flag, name=""):
        self.reach()
        value = "gridnap_open=1" if name == "global" else "gridnap_open=0" if name in self.switched_off else "NONE"
        return {"-sc": DEFINITION, "-se": f"complex_values {value}", "-sql": ""}[flag]

    def output(self, program, flag, *words):
        with self.command(program, flag, *words):
            self.unmarked_by_admin.discard(words[3])
            {"-mattr": self.switched_off.add, "-dattr": self.switched_off.discard}[flag](words[3])

    def run(self, *words):
        assert words == ("qselect", "-qs", "d")
        with self.command(*words):
            instances = [f"{queue}@{name}" for name, queues in self.disabled.items() for queue in queues]
            return Result(0, "\n".join(instances).encode(), b"")


def _listed(job):
    tasks = Tasks(JobState.RUNNING if job.nodes else JobState.WAITING, 1, job.nodes)
    return Job(
        job.id, "job", "alice", "", (tasks,), job.width, submitted_epoch_s=job.submitted_epoch_s, slots=job.width
    )
