"""Runs the real loop on the simulated cluster, in one thread and on a clock that the test moves."""

import collections
import re
import tomllib
import types
from concurrent.futures import Future

from controller import cycle, status
from controller.daemon.executor import ClusterDrivers
from controller.daemon.journal import Journal
from controller.daemon.loop import Loop
from controller.errors import GridnapError, NotYetError
from controller.model.actions import HARD_OFF, Power
from controller.model.history import BootDelay, Event, Span
from controller.model.orders import Order, Verb
from controller.model.snapshot import Reading
from controller.names import expand
from controller.replay.cluster import SimulatedCluster
from controller.replay.logs.records import LoggedJob
from controller.settings.schema import Settings

MONDAY_NOON_UTC = 1_799_064_000.0
BOOT_S = 100
COMMANDS = 'sleep = "command"\nwake = "command"\ncommands = { sleep = ["x"], wake = ["x"], status = ["x"] }'


class FaultyCluster(SimulatedCluster):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.switchings = []
        self.ignores = set()  # (node, method), or (node, "on") and (node, "off") for every method
        self.vetoes, self.illness = {}, {}
        self.declines = set()  # jobs that the engine never starts, though they seem to fit
        self.starting = set()  # nodes whose daemon answers, but has not registered
        self.is_away = False
        self.before_close = lambda node: None

    def _start(self, job, now):
        return job.id not in self.declines and super()._start(job, now)

    def _require_master(self):
        if self.is_away:
            raise GridnapError("the master is away")

    def read(self):
        self._require_master()
        return super().read()

    def answers(self, node):
        if (answers := super().answers(node)) and node in self.starting:
            raise NotYetError("it has not registered")
        return answers

    def drain(self, node, queues):
        self._require_master()
        self.before_close(node)
        return super().drain(node, queues)

    def undrain(self, node, queues, **options):
        self._require_master()
        super().undrain(node, queues, **options)

    def switch_off(self, node, method):
        assert not self.nodes[node].jobs, f"{node} lost power under a job"
        assert self.nodes[node].closed, f"{node} lost power while open"
        self.switchings.append(("off", node, method))
        if method == HARD_OFF or not self.ignores & {(node, "off"), (node, method)}:
            super().switch_off(node, method)

    def switch_on(self, node, method):
        self.switchings.append(("on", node, method))
        if not self.ignores & {(node, "on"), (node, method)}:
            super().switch_on(node, method)

    def veto(self, node):
        return self.vetoes.get(node, "")

    def health(self, node):
        return self.illness.get(node, "")


class MemoryStore(dict):
    """What the journal asks of a `StateStore`."""

    def records(self, *_):
        return {key: text for key, text in self.items() if text is not None}

    def write(self, records, _):
        self.update(records)


class Simulation:
    world_kind = FaultyCluster

    def __init__(self, names="n[1-4]", group=COMMANDS, *, top="", proven=True, jobs=(), own_host="head", **cluster):
        keys = {"poll": '"5s"', "idle": '"60s"', "min_on": '"0s"', "timezone": '"UTC"'} | cluster
        keys = {key: value for key, value in keys.items() if value is not None}
        text = "\n".join([top, '[[cluster]]\nengine = "sge"', *(f"{key} = {value}" for key, value in keys.items())])
        self.settings = Settings.model_validate(tomllib.loads(f'{text}\n[[cluster.nodes]]\nnames = "{names}"\n{group}'))
        self.now = MONDAY_NOON_UTC
        self.own_host = own_host
        self.sleep_brake = ""
        self.world = self.world_kind(
            dict.fromkeys(self.settings.clusters[0].groups, 2), jobs, lambda: self.now, boot_s=BOOT_S
        )
        self.rows, self.disk = [], MemoryStore()
        self.advice = {}  # of the dispatch tree
        self.measurements = []  # for the next step
        self.takes_s = collections.Counter()  # by kind of action, and for "Reading"; the others take one tick
        self._submitted = 0
        self._start({})
        for node in self.cluster.nodes.values() if proven else ():
            node.history.wake_tested_with, node.history.boot_s = node.wake_config_hash, BOOT_S

    def _start(self, records):
        self.state = cycle.start(self.settings, records, {"main": self.world.matcher}, self.own_host, self.now)
        self.cluster = self.state["main"].cluster
        self._pending, self._reading, self._coming, self._read_at = [], None, None, self.now
        pool = types.SimpleNamespace(submit=self._queue)
        drivers = {"main": ClusterDrivers(self.world, self.world)}
        journal, options = (
            Journal(self.disk, "run"),
            {"is_dry_run": self.settings.dry_run, "make_pool": lambda *_: pool},
        )
        self.loop = Loop(self.state, journal, drivers, lambda: self.now, self._publish, **options)

    def restart(self, *, actions_happened=True, down_s=0):
        """As after `kill -9`: only the journal survives."""
        for _, _, perform, action in self._pending if actions_happened else ():
            perform(action)
        self.loop.write([])  # what the test itself has set
        self.now += down_s
        self._start(Journal(self.disk, "run").records())

    def _queue(self, perform, action):
        self._pending.append((self.now + self.takes_s[type(action).__name__], future := Future(), perform, action))
        return future

    def _publish(self, inputs, decisions):
        bugs = [own.error for own in inputs.outcomes if re.match(r"\w+(Error|Exception)\(", own.error)]
        assert not bugs, "the executor outlives these, and a failed assertion of the simulated cluster is among them"
        self._read_at = self.now if decisions.read_soon else self._read_at
        self.rows += decisions.rows

    def tick(self, orders=()):
        self.now += 0.5
        due = [entry for entry in self._pending if entry[0] <= self.now]
        self._pending = [entry for entry in self._pending if entry[0] > self.now]
        for _, future, perform, action in due:
            if not future.cancelled():
                perform(action)
        self.now += 0.5
        if self.now >= self._read_at and not self._coming:
            try:
                self._coming = Reading(self.now, self.now + self.takes_s["Reading"], self.world.read())
            except GridnapError as error:
                self._coming = Reading(self.now, self.now, None, str(error))
            self._read_at = self.now + self.cluster.settings.poll_s
        if self._coming and self.now >= self._coming.finished_at:
            self._reading, self._coming = self._coming, None
        measurements, self.measurements = self.measurements, []
        given = {"orders": orders, "measurements": measurements, "sleep_brake": self.sleep_brake, **self.advice}
        return self.loop.run_cycle(cycle.Inputs({"main": self._reading}, **given))

    def read_soon(self):
        self._read_at = self.now

    def run(self, seconds):
        for _ in range(seconds):
            self.tick()
        return self

    def until(self, condition, seconds=3600):
        """Returns the simulated seconds that it took."""
        for elapsed in range(seconds):
            if condition():
                return elapsed
            self.tick()
        raise AssertionError(
            f"not reached in {seconds} s: {[(n['state'], n['reason']) for n in self.status()['nodes']]}"
        )

    def all_asleep(self):
        self.until(lambda: set(self.states().values()) == {"asleep"})
        nodes = self.cluster.nodes.values()
        self.until(
            lambda: (
                not any(
                    node.observed.engine.responding or (self.cluster.protocol.has_standby and node.ours.closed_queues)
                    for node in nodes
                )
            )
        )
        self.world.switchings.clear()
        return self.run(2)

    def order(self, verb, nodes=""):
        return self.tick([Order(Verb(verb), "root", tuple(expand(nodes)) if nodes else ())]).replies[0]

    def submit(self, slots=1, run_s=300):
        self._submitted += 1
        self.world.waiting.append(LoggedJob(str(self._submitted), "alice", self.now, run_s, slots))
        return str(self._submitted)

    def status(self):
        return status.describe(self.state, [])

    def states(self):
        return {node["name"]: node["state"] for node in self.status()["nodes"]}

    def reason(self, name):
        return status.describe_nodes(self.state["main"], [name])[0]["reason"]

    def verdict(self, job):
        return status.describe_job(self.state["main"], self.state["main"].tree.jobs[job])["reason"]

    def state_of(self, name):
        return type(self.cluster.nodes[name].state)

    def off(self):
        return [name for name in self.world.nodes if self.world.power(name) is Power.OFF]

    def signalled(self):
        return sorted({node for verb, node, _ in self.world.switchings if verb == "on"})

    def events(self, action):
        return [row for row in self.rows if isinstance(row, Event) and row.action == action]

    def delays(self):
        return [(row.job_id, row.delay_s) for row in self.rows if isinstance(row, BootDelay)]

    def spans(self):
        rows = [*self.rows, *self.state["main"].meter.open_spans()]
        return list({(row.node, row.start_s): row for row in rows if isinstance(row, Span)}.values())

    def saved_joules(self):
        return sum(span.saved_watts * (span.end_s - span.start_s) for span in self.spans())
