"""What the three simulated masters share: jobs, outages, and commands that fail or lose their answer."""

import contextlib
import dataclasses
import math
from dataclasses import dataclass

from controller.errors import GridnapError, NoAnswerError
from tests.campaign.fate import START_EPOCH_S, Died


@dataclass(eq=False)
class Task:
    id: str
    width: int  # in whole nodes
    run_s: float
    submitted_at: float
    nodes: tuple = ()  # granted
    plan: tuple = ()
    ends_at: float = math.inf  # until it starts

    @property
    def has_started(self):
        return self.ends_at < math.inf

    @property
    def submitted_epoch_s(self):
        return START_EPOCH_S + self.submitted_at


class Master:
    """Each engine adds `adapter` (the real one, whose commands it answers), `snapshot`, `schedule`, `closed_gates`,
    `marked_gates`, `is_marked`, `takes_jobs`, and an admin's `disable` and `enable`.
    """

    queues = ()

    def __init__(self, fate, room):
        self.fate, self.room, self.machines = fate, room, room.machines
        self.jobs = []
        self.unmarked_by_admin = set()  # and not marked again since
        self.submitted = self.finished = 0
        self.away_until = -1000.0
        self.garbled = set()  # nodes, in the last reading

    @property
    def is_away(self):
        return self.fate.now < self.away_until

    def submit(self, width, run_s):
        self.submitted += 1
        self.jobs.append(Task(str(self.submitted), width, run_s, self.fate.now))
        self.fate.tell(f"job {self.submitted} asks for {width} nodes")

    def advance(self, elapsed_s):
        if not self.is_away and self.fate.strikes("master restart", "", elapsed_s):
            self.away_until = self.fate.after(3, 90)
        if not self.is_away:
            for job in [job for job in self.jobs if job.ends_at <= self.fate.now]:
                self.ungrant(job)
                self.jobs.remove(job)
                self.finished += 1
                self.fate.tell(f"job {job.id} has ended")
            self.schedule()

    def grant(self, job, nodes):
        job.nodes, job.plan = tuple(nodes), ()
        for name in nodes:
            self.machines[name].job = job
        self.fate.tell(f"job {job.id} is given {', '.join(nodes)}")

    def ungrant(self, job):
        for name in job.nodes:
            self.machines[name].job = None
        job.nodes, job.ends_at = (), math.inf

    def start(self, job):
        job.ends_at = self.fate.now + job.run_s
        self.fate.tell(f"job {job.id} starts")

    def disabled_queues(self, name):
        """Those whose admin's switch is off, by whoever's doing."""
        return self.closed_queues(name)

    def undo_switch(self, name):
        """An admin opens our own switch, where there is one."""

    def calls(self, name):
        """Whether it waits for the node's boot, which an admin can ask for too."""
        return False

    def reach(self):
        if self.is_away:
            raise GridnapError("the master is away")

    @contextlib.contextmanager
    def command(self, *words):
        if self.fate.strikes("daemon dies midway", "between two commands", 0.5):
            raise Died
        self.reach()
        if self.fate.strikes("failed command", words[0]):
            raise NoAnswerError(f"{words[0]} timed out")
        self.fate.tell("$ " + " ".join(words))
        yield
        if self.fate.strikes("lost answer", words[0]):
            raise NoAnswerError(f"{words[0]} timed out")

    def read(self):
        """Text that is cut or garbled comes out of an adapter as an error, a missing node, or an unknown state."""
        self.reach()
        if self.fate.strikes("cut reading"):
            raise GridnapError("the output ends early")
        snapshot, self.garbled = self.snapshot(), set()
        name = self.fate.chance.choice(list(self.machines))
        if not self.fate.strikes("garbled reading", name):
            return snapshot
        nodes, self.garbled = dict(snapshot.nodes), {name}
        node = nodes.pop(name)
        if self.fate.chance.random() < 0.5:
            nodes[name] = dataclasses.replace(node, has_jobs=False, slots_used=0, trouble="it has an unknown state")
        return dataclasses.replace(snapshot, nodes=nodes)
