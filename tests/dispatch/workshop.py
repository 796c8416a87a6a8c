"""The real dispatcher, state file and `step` on the simulated cluster, in one thread and on the test's clock."""

import contextlib
import json
from types import SimpleNamespace

from controller.daemon.runtime import view_of
from controller.daemon.visibility import Viewer
from controller.daemon.work_requests import WorkRequests
from controller.dispatch.service.dispatcher import Dispatcher
from controller.model.callers import Caller
from controller.model.launching import Trace
from controller.state.store import StateStore
from tests.dispatch.spooling import SpoolingCluster
from tests.simulation import COMMANDS, Simulation

ALICE, BOB, ROOT = Caller("alice", 62001, False), Caller("bob", 62002, False), Caller("root", 0, True)


class SteppedDispatcher(Dispatcher):
    """Actions are done a tick after they were asked for."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.storage._store._database.execute("PRAGMA synchronous = OFF")
        self.actions = []

    def _begin(self, action):
        self.actions.append(action)

    def do_actions(self):
        while self.actions:
            self._carry_out(self.actions.pop(0))

    def _pilot_job(self, cluster, tag):
        return "pilot takes=99999", {}


class Workshop(Simulation):
    """Four nodes of two slots. It stands in for the daemon in `requests`."""

    world_kind = SpoolingCluster

    def __init__(self, folder, top="", pool="", names="n[1-4]", group=COMMANDS, **cluster):
        StateStore(folder).close()
        super().__init__(names, group, top=f'state_dir = "{folder}"\n{top}\n[[pool]]\n{pool}', **cluster)
        self.notes, self.agents = [], {}
        self.open()

    def open(self):
        def read_soon(_):
            self._read_at = self.now

        clock = SimpleNamespace(now=lambda: self.now, calendar_offset_s=lambda: 0.0)
        store = StateStore(self.settings.state_dir)
        self.dispatcher = SteppedDispatcher(self.settings, store, {"main": self.world}, clock, read_soon)
        self.daemon = SimpleNamespace(
            settings=self.settings, simulated=False, dispatcher=self.dispatcher, epoch_s=self.now
        )
        self.daemon.note = lambda *said: self.notes.append(said)
        self.daemon.viewer = lambda caller: Viewer(self.settings, caller)
        self.daemon.state = lambda timeout_s: contextlib.nullcontext(self.state)

    def crash(self, *, actions_happened=True, down_s=0):
        if actions_happened:
            self.dispatcher.do_actions()
        self.dispatcher.storage._store.close()
        self.restart(down_s=down_s)
        self.open()

    def tick(self, orders=()):
        self.advice = self.dispatcher.advice._asdict()
        decisions = super().tick(orders)
        self.daemon.epoch_s = self.now
        self.dispatcher.see({"main": view_of(self.cluster)})
        self.dispatcher.do_actions()
        self._run_pilots()
        self.dispatcher.work_once()
        return decisions

    def _run_pilots(self):
        world = self.world
        for job, ends_at in list(world.running.items()):
            tag = world.tags.get(job.id, "")
            if "-p" not in tag or ends_at <= self.now + 1:
                continue
            agent = self.agents.setdefault(tag, SimpleNamespace(run="", busy_at=self.now))
            trace = world.trace(agent.run, self.now)
            if agent.run and not trace.ending and not self.dispatcher.may_go_on(tag, agent.run):
                trace = Trace(True, ending="killed")
            if agent.run and not trace.ending:
                continue
            given = self.dispatcher.pull(tag, (agent.run, trace) if agent.run else None)
            agent.run, agent.busy_at = given.tag, self.now if given.tag or agent.run else agent.busy_at
            if given.tag:
                world.run_script(given.tag, given.script, self.now)
            elif given.must_leave or self.now - agent.busy_at > 30:
                world.running[job] = world.claims[tag].ends_at = self.now

    def lose_pilot(self, job_id):
        if run := self.agents[self.world.tags[job_id]].run:
            self.world.claims[run].ends_at = float("inf")
        self.world.kill(job_id)

    def requests(self, user):
        return WorkRequests(self.daemon, user)

    def hand_in(self, graph, user=ALICE, is_sweep=False, **options):
        content = graph if isinstance(graph, str) else json.dumps(graph)
        return self.requests(user).submit(content.encode(), options, is_sweep=is_sweep)["id"]

    def sweep(self, run, *parameters, user=ALICE, **options):
        return self.hand_in("", user, is_sweep=True, run=run, parameters=list(parameters), **options)

    def part(self, subject, state=""):
        return self.requests(ROOT).detail(str(subject), state=state, offset=0, limit=10_000)

    def graph(self, subject):
        return self.part(subject)["graph"]

    def statuses(self, subject):
        return {node["name"]: node["status"] for node in self.part(subject)["nodes"]}

    def command(self, subject):
        return self.part(subject)["commands"][0]

    def steer(self, verb, subject, user=ALICE):
        return self.requests(user).steer(verb, str(subject))["commands"]

    def finish(self, subject, seconds=3600):
        try:
            self.until(lambda: self.graph(subject)["outcome"], seconds)
        except AssertionError:
            raise AssertionError(self.part(subject)) from None
        return self.graph(subject)["outcome"]

    def running(self, subject):
        return self.part(subject)["node"]["counts"]["running"]

    def started(self, subject):
        """The names of a graph's commands, in the order of their starts."""
        graph = self.dispatcher._work.graphs[subject]
        numbers = [int(item) for own, item in self.world.starts if own == subject and item.isdecimal()]
        return [graph.command(number).description for number in numbers]
