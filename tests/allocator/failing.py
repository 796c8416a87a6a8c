"""A simulated cluster whose nodes fail as real ones do, and the simulation that runs on it."""

import dataclasses
import math

from controller.errors import GridnapError
from controller.model.actions import HARD_OFF, Login, Power
from controller.model.measurement import Measurement, Source, Telemetry
from controller.replay.cluster import QUEUE
from tests.simulation import FaultyCluster, Simulation

BMC = 'sleep = "ipmi"\nwake = "ipmi"\nbmc = { address = "{name}-bmc", user = "u", password_file = "p" }'


class FailingCluster(FaultyCluster):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.dead_daemons, self.hung, self.suspected, self.locked = set(), set(), set(), set()
        self.errors = {}  # by node: the job to blame
        self.hopeless = set()  # nodes that no remedy helps
        self.failing_hooks = set()
        self.remedies, self.hooks = [], []

    def _is_silent(self, name):
        return name in self.dead_daemons or name in self.hung

    def _is_heard(self, node, now):
        name = next(name for name, own in self.nodes.items() if own is node)
        return super()._is_heard(node, now) and not self._is_silent(name)

    def cut_power(self, *names):
        for name in names:
            self.nodes[name].up_at, self.nodes[name].silent_at = math.inf, self._now()

    def read(self):
        plain = super().read()
        nodes = dict(plain.nodes)
        for name, job in self.errors.items():
            nodes[name] = dataclasses.replace(nodes[name], errors={QUEUE: job}, trouble="a queue is in error")
        for name in self.suspected:
            facts = {"open_queues": frozenset(), "disabled": "the engine suspects it"}
            nodes[name] = dataclasses.replace(
                nodes[name], suspected=not (self.nodes[name].closed or self.nodes[name].disabled), **facts
            )
        return dataclasses.replace(plain, nodes=nodes)

    def answers(self, node):
        return super().answers(node) and not self._is_silent(node)

    def try_login(self, node):
        if node in self.locked:
            return Login.REFUSED, "wrong key"
        return (Login.WORKS, "") if super().answers(node) and node not in self.hung else (Login.SILENT, "no answer")

    def restart_daemon(self, node):
        self.remedies.append(("restart", node))
        self.dead_daemons -= {node} - self.hopeless

    def restore(self, node, queues):
        self.remedies.append(("restore", node))
        if node not in self.hopeless:
            self.errors.pop(node, None)
            self.suspected.discard(node)

    def switch_off(self, node, method):
        super().switch_off(node, method)
        self.hung -= {node} if method == HARD_OFF else set()

    def run_hook(self, node, *, is_before_sleep):
        kind = "before" if is_before_sleep else "after"
        self.hooks.append((kind, node, self.nodes[node].closed, self.power(node) is Power.ON))
        if kind in self.failing_hooks:
            raise GridnapError(f"the {kind} hook gave exit status 1")


class Site(Simulation):
    world_kind = FailingCluster

    def tell(self, kind, name, **telemetry):
        self.measurements.append(Measurement(Source(kind, name), self.now, self.now, Telemetry(**telemetry)))
        return self.run(1)

    def warnings(self):
        return "\n".join(self.status()["warnings"])

    def field(self, key):
        return {node["name"]: node[key] for node in self.status()["nodes"]}

    def closed(self):
        return [name for name, node in self.world.nodes.items() if node.closed]
