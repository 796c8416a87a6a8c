"""A Grid Engine master that answers the real adapter's qconf and qselect. It spreads jobs, and misses hosts late."""

import functools

from controller.gridengine.sge.engine import GridEngine
from controller.gridengine.sge.switch import DEFINITION, Switch
from controller.model.demand import Charge, Counter, Demand, Option, Seat
from controller.model.jobs import Job, JobState, Tasks
from controller.model.snapshot import EngineNode, Snapshot
from controller.runner.local import Result
from tests.campaign.master import Master, fit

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
            for charge in [Charge(Counter(f"slots on {name}", node.slots, node.slots_used), 1)]
        }

        @functools.cache
        def demand(width, share):
            return Demand((Option(width * share, share, seats.__getitem__),), str)

        return lambda job: demand(*job.request)


class SgeMaster(Master):
    queues = ("all.q", "long.q")
    plans_on_sleepers = False
    catch_up_s = CATCH_UP_S

    def __init__(self, fate, room):
        super().__init__(fate, room)
        self.disabled = {name: set() for name in self.machines}
        self.switched_off = set()
        self._last_changed = ""

    def adapter(self, cluster):
        return Adapter(self, cluster)

    def closed_queues(self, name):
        return set(self.queues) if name in self.switched_off else self.disabled[name]

    def disabled_queues(self, name):
        return self.disabled[name]

    def is_marked(self, name):
        return name in self.switched_off

    def is_open(self, name):
        return len(self.closed_queues(name)) < len(self.queues)

    def takes_jobs(self, name):
        return self.is_open(name) and self._hears(self.machines[name])

    def hears(self, name):
        return self._hears(self.machines[name])

    def _hears(self, machine):
        now = self.fate.now
        if now < self.away_until + CATCH_UP_S:
            return False
        if machine.serves and now >= machine.since + LOAD_REPORT_S:
            return True
        return self.away_until + CATCH_UP_S < machine.silent_since > now - MAX_UNHEARD_S

    def schedule(self):
        for job in self.jobs:
            if not job.nodes and (nodes := fit(job, self._least_loaded_first())):
                self.grant(job, nodes)
            # One that was sent to a silent host waits there until the host is missed.
            if job.nodes and not job.has_started and all(self.machines[name].serves for name in job.nodes):
                self.start(job)
            elif not job.has_started and not all(self._hears(self.machines[name]) for name in job.nodes):
                self.ungrant(job)

    def _least_loaded_first(self):
        free = self.free_slots(filter(self.takes_jobs, self.machines))
        return dict(sorted(free.items(), key=lambda item: -item[1]))

    def snapshot(self):
        nodes = {
            name: EngineNode(
                name,
                open_queues=frozenset(self.queues) - self.closed_queues(name),
                closed_queues=frozenset(self.closed_queues(name)),
                disabled_queues=frozenset(self.disabled[name]),
                responding=self._hears(machine),
                has_jobs=bool(machine.jobs),
                slots=self.slots,
                slots_used=self.used_slots(name),
                mark=frozenset(self.queues) if name in self.switched_off else None,
                packing_room=self.slots - self.used_slots(name) if self.room.site.spreads_jobs else None,
            )
            for name, machine in self.machines.items()
        }
        return Snapshot(nodes, tuple(map(_listed, self.jobs)))

    def disable(self, name, queues):
        self.disabled[name] |= set(queues)
        self.note_disable(name, queues)

    def enable(self, name):
        self.disabled[name], self.disables[name] = set(), {}

    def force_open(self, name):
        self.enable(name)
        if name in self.switched_off:
            self.switched_off.remove(name)
            self.unmarked.add(name)
            self.opened_at[name] = self.fate.now

    # The adapter's commands

    def qconf(self, flag, name=""):
        self.reach()
        value = "gridnap_open=1" if name == "global" else "gridnap_open=0" if name in self.switched_off else "NONE"
        return {"-sc": DEFINITION, "-se": f"complex_values {value}", "-sql": ""}[flag]

    def output(self, program, flag, *words):
        with self.command(words[3], program, flag, *words):
            self.unmarked.discard(words[3])
            self._last_changed = words[3]
            {"-mattr": self.switched_off.add, "-dattr": self.switched_off.discard}[flag](words[3])

    def run(self, *words):
        assert words == ("qselect", "-qs", "d")
        with self.command(self._last_changed, *words):
            instances = [f"{queue}@{name}" for name, queues in self.disabled.items() for queue in queues]
            return Result(0, "\n".join(instances).encode(), b"")


def _listed(job):
    tasks = Tasks(JobState.RUNNING if job.nodes else JobState.WAITING, 1, job.nodes)
    request, slots = (job.width, job.share), job.width * job.share
    return Job(job.id, "job", "alice", "all.q", (tasks,), request, submitted_epoch_s=job.submitted_epoch_s, slots=slots)
