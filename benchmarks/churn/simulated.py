"""Plays the jobs to a model of Grid Engine with its stock scheduler, under the daemon's own step."""

import dataclasses
import functools
import math
import tomllib

from benchmarks.churn import workload
from benchmarks.churn.counting import Record, Start, Wake
from controller import cycle
from controller.model.demand import Demand, InteractiveQueue, Option
from controller.model.history import Event
from controller.model.jobs import Job, JobState, Tasks
from controller.model.snapshot import Reading, Snapshot
from controller.perform import perform
from controller.replay.cluster import QUEUE, SimulatedCluster, seats_of
from controller.settings.schema import Settings

NODE_SLOTS, TICK_S = 4, 2.5
BEGAN_S = 1_799_064_000.0
_NODES = f"""names = "node[1-{workload.NODES}]"
sleep = "command"\nwake = "command"\ncommands = {{ sleep = ["x"], wake = ["x"], status = ["x"] }}"""


class _GridEngine(SimulatedCluster):
    """It starts whatever fits, in order of submission, on the least loaded hosts."""

    def __init__(self, names, site, jobs, record):
        super().__init__(dict.fromkeys(names, NODE_SLOTS), (), lambda: BEGAN_S + self.at_s, boot_s=site.boot_s)
        self.at_s, self.record, self.coming, self.is_called = -3600.0, record, jobs[::-1], False
        self.site = site
        self.unstarted = {}  # by job, the run times of its waiting tasks
        self.tasks = {}  # by name: its job, start and end

    def tick(self):
        self.at_s += TICK_S
        while self.coming and self.coming[-1].submit_s <= self.at_s:
            job = self.coming.pop()
            self.unstarted[job], self.record.submitted_s[job.name] = list(job.runs_s), job.submit_s
            self.record.deleted_s |= {job.name: job.delete_s} if job.delete_s else {}
        for name in [name for name, (_, _, end_s) in self.tasks.items() if end_s <= self.at_s]:
            del self.tasks[name]
            for node in self.nodes.values():
                node.jobs.pop(name, None)
        for job, runs_s in list(self.unstarted.items()):
            is_deleted = (job.delete_s or math.inf) <= self.at_s
            is_turn = not is_deleted and (self.is_called or self.at_s % self.site.schedule_interval_s == 0)
            while is_turn and runs_s and (shares := self._place(job)):
                name = f"{job.name}.{len(runs_s)}"
                self.tasks[name] = job, self.at_s, min(self.at_s + runs_s.pop(0), job.delete_s or math.inf)
                self.record.starts.append(Start(job.name, *self.tasks[name][1:], tuple(shares)))
                for node, slots in shares.items():
                    self.nodes[node].jobs[name] = slots
            if is_deleted or not runs_s:
                del self.unstarted[job]
        self.is_called = False

    def _place(self, job):
        free = {name: node.free_slots for name, node in self.nodes.items() if not node.closed}
        shares, missing = {}, job.slots
        for name in sorted(free, key=lambda name: -free[name]):
            if missing and free[name] >= (1 if job.slots > NODE_SLOTS else job.slots):
                shares[name] = min(free[name], missing)
                missing -= shares[name]
        return None if missing else shares

    def read(self):
        listed = {name: self._listed_node(name, BEGAN_S + self.at_s) for name in self.nodes}
        nodes = {
            name: dataclasses.replace(own, packing_room=own.slots - own.slots_used) for name, own in listed.items()
        }
        jobs = dict.fromkeys([*self.unstarted, *(job for job, _, _ in self.tasks.values())])
        smallest = Job("", "", "", QUEUE, (), request=1)
        return Snapshot(
            nodes,
            tuple(map(self._listed, jobs)),
            schedule_interval_s=self.site.schedule_interval_s,
            interactive_queues=(InteractiveQueue(QUEUE, frozenset(nodes), smallest),),
        )

    def _listed(self, job):
        running = {name: start_s for name, (own, start_s, _) in self.tasks.items() if own is job}
        nodes = tuple(name for name, node in self.nodes.items() if not running.keys().isdisjoint(node.jobs))
        tasks = Tasks(JobState.RUNNING, len(running), nodes), Tasks(JobState.WAITING, len(self.unstarted.get(job, ())))
        return Job(
            job.name,
            "work",
            job.user,
            QUEUE,
            tuple(own for own in tasks if own.count),
            request=job.slots,
            submitted_epoch_s=BEGAN_S + job.submit_s,
            slots=job.slots,
            limit_s=job.limit_s,
            started_epoch_s=BEGAN_S + max(running.values()) if running else None,
        )

    def matcher(self, snapshot, cached_load_values):
        seats = seats_of(snapshot)

        @functools.cache
        def demand(slots):
            return Demand((Option(slots, None if slots > NODE_SLOTS else slots, seats.__getitem__),), lambda: "")

        return lambda job: demand(job.request)

    def undrain(self, node, queues, *, keep_mark, job_waits):
        self.nodes[node].closed, self.is_called = False, self.is_called or job_waits


def play(jobs, span_s, site):
    keys = [f"{key} = {value}" for key, value in site.settings().items() if value is not None]
    text = "\n".join(['[[cluster]]\nengine = "sge"', *keys, "[[cluster.nodes]]", _NODES])
    settings, record = Settings.model_validate(tomllib.loads(text)), Record(span_s)
    engine = _GridEngine(settings.clusters[0].groups, site, jobs, record)
    state = cycle.start(settings, {}, {"main": engine.matcher}, "master", BEGAN_S + engine.at_s)
    for node in state["main"].cluster.nodes.values():
        node.history.wake_tested_with, node.history.boot_s = node.wake_config_hash, site.boot_s
    events, outcomes, reading, read_at = [], [], None, 0.0
    while engine.at_s < span_s or engine.tasks or engine.unstarted:
        engine.tick()
        now = BEGAN_S + engine.at_s
        if now >= read_at:
            reading, read_at = Reading(now, now, engine.read()), now + site.poll_s
        elif not outcomes:
            continue
        decisions = cycle.step(state, cycle.Inputs({"main": reading}, outcomes, keeps_account=False), now)
        outcomes = [perform(action, engine, engine, lambda now=now: now + 0.1) for action in decisions.actions]
        read_at = now if decisions.read_soon else read_at
        events += [row for row in decisions.rows if isinstance(row, Event) and row.action in ("wake", "halt")]
    for number, event in enumerate(events):
        at_s = event.time_s - BEGAN_S
        record.switchings.append((at_s, event.action == "wake"))
        if event.action == "wake":
            off_s = next((own.time_s - BEGAN_S for own in events[number + 1 :] if own.node == event.node), math.inf)
            record.wakes.append(Wake(event.node, at_s, at_s + site.boot_s, off_s, event.reason))
    return record
