"""What the three simulated masters share: jobs, outages, and commands that fail or lose their answer."""

import collections
import contextlib
import dataclasses
import math
from dataclasses import dataclass

from controller.errors import GridnapError, NoAnswerError
from tests.campaign.fate import START_EPOCH_S, Died

LONGEST_COMMAND_BACKOFF_S = 60.0


@dataclass(eq=False)
class Task:
    id: str
    width: int  # in nodes
    share: int  # slots on each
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


def fit(job, free):
    """Takes the job's slots from the first nodes that have them free. Returns those, or none."""
    nodes = tuple(name for name, slots in free.items() if slots >= job.share)[: job.width]
    if len(nodes) < job.width:
        return ()
    for name in nodes:
        free[name] -= job.share
    return nodes


class Master:
    """Each engine adds `adapter` (the real one, whose commands it answers), `snapshot`, `schedule`, `closed_queues`,
    `is_marked`, `takes_jobs`, and an admin's `disable`, `enable` and `force_open`.
    """

    queues = ()
    plans_on_sleepers = True
    catch_up_s = 0.0  # after its own restart

    def __init__(self, fate, room):
        self.fate, self.room, self.machines, self.slots = fate, room, room.machines, room.site.slots
        self.jobs = []
        self.disables = {name: {} for name in self.machines}  # the admin's own: each queue, and when
        self.opened_at = dict.fromkeys(self.machines, -math.inf)  # by the admin, over a close of the daemon's
        self.unmarked = set()  # by the admin, and not marked again since
        self.submitted = self.finished = 0
        self.away_until = -1000.0
        self.garbled = set()  # nodes, in the last reading
        self.failures = collections.Counter()  # of the commands for each node, since an action of it last worked

    @property
    def is_away(self):
        return self.fate.now < self.away_until

    def submit(self, width, run_s, share=None):
        self.submitted += 1
        self.jobs.append(job := Task(str(self.submitted), width, share or self.slots, run_s, self.fate.now))
        self.fate.tell(f"job {job.id} asks for {job.share} slots on each of {width} nodes")

    def start_on(self, name, run_s):
        """A new job that the engine starts at once, unless it would pass another."""
        is_free = self.takes_jobs(name) and self.machines[name].serves and not self.machines[name].jobs
        if is_free and not self.is_away and all(job.has_started for job in self.jobs):
            self.submit(1, run_s)
            self.grant(self.jobs[-1], [name])
            self.start(self.jobs[-1])

    def advance(self, elapsed_s):
        fate = self.fate
        if not self.is_away and fate.strikes("master restart", times=elapsed_s):
            self.away_until = fate.after(3, 90)
            fate.lasts("master restart", for_s=self.away_until + self.catch_up_s - fate.now)
        if not self.is_away:
            for job in [job for job in self.jobs if job.ends_at <= fate.now]:
                self.ungrant(job)
                self.jobs.remove(job)
                self.finished += 1
                fate.tell(f"job {job.id} has ended")
            self.schedule()

    def used_slots(self, name):
        return sum(job.share for job in self.machines[name].jobs)

    def free_slots(self, names):
        """The fullest first, so that jobs share nodes."""
        free = {name: self.slots - self.used_slots(name) for name in names}
        return dict(sorted(free.items(), key=lambda item: item[1]))

    def grant(self, job, nodes):
        job.nodes, job.plan = tuple(nodes), ()
        for name in nodes:
            self.machines[name].jobs.append(job)
        self.fate.tell(f"job {job.id} is given {', '.join(nodes)}")

    def ungrant(self, job):
        for name in job.nodes:
            self.machines[name].jobs.remove(job)
        job.nodes, job.ends_at = (), math.inf

    def start(self, job):
        job.ends_at = self.fate.now + job.run_s
        self.fate.tell(f"job {job.id} starts")

    def lose_jobs(self, name):
        for job in list(self.machines[name].jobs):
            self.fate.tell(f"job {job.id} loses {name}, and waits again")
            self.ungrant(job)

    def is_disabled(self, name):
        return len(self.disables[name]) == len(self.queues)

    def note_disable(self, name, queues):
        self.disables[name] = dict.fromkeys(queues, self.fate.now) | self.disables[name]

    def disabled_queues(self, name):
        """Those whose admin's switch is off, by whoever's doing."""
        return self.closed_queues(name)

    def is_open(self, name):
        """It takes jobs, or will as soon as it is heard."""
        return self.takes_jobs(name)

    def is_dropped(self, name):
        """The engine itself has taken it out of use."""
        return False

    def is_unclear(self, name):
        """Nothing can tell the daemon any more whether an admin has closed it."""
        return False

    def calls(self, name):
        """Whether it counts on the node's being up soon."""
        return False

    def awaits_boot(self, name):
        """It will use the node again only after that has been off."""
        return False

    def reach(self):
        if self.is_away:
            raise GridnapError("the master is away")

    @contextlib.contextmanager
    def command(self, node, *words):
        if self.fate.strikes("daemon dies midway", times=0.5, moment="between two commands"):
            raise Died
        self.reach()
        self._may_fail("failed command", node, words[0])
        self.fate.tell("$ " + " ".join(words))
        yield
        self._may_fail("lost answer", node, words[0])

    def _may_fail(self, fault, node, program):
        if self.fate.strikes(fault, node):
            raise NoAnswerError(f"{program} timed out")

    def note_outcome(self, node, *, has_failed):
        """The daemon backs off from a command that keeps failing, also while the master is away."""
        self.failures[node] = self.failures[node] + 1 if has_failed else 0
        if has_failed and (self.is_away or self.fate.is_hindered(node)):
            self.fate.lasts("failed command", node, min(2.0 ** self.failures[node], LONGEST_COMMAND_BACKOFF_S))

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
