"""The real loop, with simulated threads around it. It can die before and after each write and each action."""

import functools
import json
import re

from controller import cycle, status
from controller.daemon import incidents
from controller.daemon.executor import ClusterDrivers
from controller.daemon.journal import Journal
from controller.daemon.loop import Loop
from controller.errors import GridnapError
from controller.model.actions import Drain, Probe
from controller.model.history import Event
from controller.model.measurement import Measurement, Source, Telemetry
from controller.model.snapshot import Reading
from tests.campaign.fate import POLL_S, START_EPOCH_S, Died
from tests.campaign.pools import Pool
from tests.campaign.sites import OWN_HOST

MOMENT_S = 1 / 64  # between a reading and the step, so that no action is as old as a reading that came before it


class Disk:
    """What the journal asks of a `StateStore`."""

    def __init__(self, fate):
        self.fate = fate
        self.journal, self.outbox = {}, {}
        self.full_until = 0.0

    @property
    def is_full(self):
        return self.fate.now < self.full_until

    def records(self, *kinds):
        return dict(self.journal)

    def write(self, records, rows):
        if self.is_full:
            raise GridnapError("database or disk is full")
        if records:
            self.journal = {key: text for key, text in (self.journal | records).items() if text is not None}
        self.outbox.update((replaces or len(self.outbox), row) for replaces, row in rows)

    # All that the campaign knows of the journal's format

    def _record(self, node):
        return json.loads(self.journal.get(("node", "main", node), "{}"))

    def tells_of_close(self, node, queues):
        return queues <= set(self._record(node).get("ours", {}).get("closed_queues", ()))

    def tells_of_halt(self, node):
        return self._record(node).get("state", {}).get("label") == "halting"

    def tells_of_power_cycle(self, node):
        return self._record(node).get("state", {}).get("label") == "power-cycling"


class Host:
    """The daemon's host: its disk and its calendar outlast each process."""

    def __init__(self, fate, site, master):
        self.fate, self.site, self.master = fate, site, master
        self.settings = site.settings()
        self.referee = self.admin = None
        self.disk = Disk(fate)
        self.calendar_error_s = self.skipped_s = 0.0
        self.process, self.runs, self.started_at = None, 0, 0.0
        self._starts_at = self._thaws_at = 0.0
        self._backup, self._backup_at = None, fate.after(20, 400)
        master.host_epoch_s = self.epoch_s

    def epoch_s(self):
        return START_EPOCH_S + self.fate.now + self.calendar_error_s

    @property
    def is_awake(self):
        return self.process is not None and self.fate.now >= self._thaws_at

    def advance(self, elapsed_s):
        fate = self.fate
        if fate.strikes("clock step", times=elapsed_s):
            step_s = fate.chance.choice([-1, 1]) * fate.chance.choice([5, 90, 3600, 86400 * 30])
            self.calendar_error_s, self.skipped_s = self.calendar_error_s + step_s, self.skipped_s + max(step_s, 0)
            fate.tell(f"the calendar is {self.calendar_error_s:.0f} s out")
        # With neither marks nor a journal nothing could tell what is ours.
        if self.runs and fate.strikes("disk fills", times=elapsed_s):
            self.disk.full_until = fate.after(10, 200)
        if self._backup is None and fate.now > self._backup_at and self._is_at_rest():
            self._backup = self.disk.journal, self.referee.saved_wishes
        if self.process is None and fate.now >= self._starts_at:
            self.process, self.runs, self.started_at = Process(self), self.runs + 1, fate.now
            self.referee.idling.note_start()
        if self.is_awake and fate.strikes("daemon freezes", times=elapsed_s):
            self._thaws_at = fate.after(10, 150)
            fate.lasts("daemon freezes", for_s=self._thaws_at - fate.now)
        try:
            if self.is_awake:
                self.process.cycle(elapsed_s)
        except Died:
            self.kill(away_s=fate.chance.uniform(0, fate.chance.choice([3, 20, 150])))

    def _is_at_rest(self):
        """A copy of the state folder that was made in mid-change is not tried."""
        nodes = self.process.nodes.values() if self.is_awake and not self.disk.is_full else [{"state": ""}]
        return all(node["state"] == "asleep" or (node["state"] and not node["ours"]) for node in nodes)

    def kill(self, away_s=0.0):
        fate = self.fate
        self.process, self._starts_at = None, fate.now + away_s
        fate.lasts("daemon dies", for_s=away_s)
        if fate.strikes("state lost"):
            self.disk.journal = {}
            self.referee.note_lost_state()
        elif self._backup and fate.strikes("state restored"):
            self.disk.journal, wishes = self._backup
            self.referee.note_lost_state(wishes)
        self.referee.note_death()


class WatchedJournal(Journal):
    def __init__(self, host, run_key):
        super().__init__(host.disk, run_key)
        self._fate, self._referee = host.fate, host.referee

    def write(self, state, rows):
        has_news = any(isinstance(row, Event) for row in rows)
        if has_news and self._fate.strikes("daemon dies midway", moment="before its journal"):
            self._referee.forget_reading()
            raise Died
        self._referee.judge_rows(rows)
        super().write(state, rows)
        self._referee.note_saved()
        if has_news and self._fate.strikes("daemon dies midway", moment="after its journal"):
            raise Died


class Process:
    def __init__(self, host):
        self.fate, self.host, self.referee = host.fate, host, host.referee
        self.key, self.origin_s = f"run{host.runs}", host.epoch_s() - host.fate.now
        self.orders = []
        self._engine = host.master.adapter(host.settings.clusters[0])
        self._pools = []
        self._reading = self._coming = None
        self._read_at = 0.0
        journal = WatchedJournal(host, self.key)
        self.state = cycle.start(host.settings, journal.records(), {"main": self._engine.matcher}, OWN_HOST, self.now())
        drivers, is_dry_run = {"main": ClusterDrivers(self._engine, host.master.room)}, host.site.is_dry_run
        self._loop = Loop(
            self.state, journal, drivers, self.now, self._publish, is_dry_run=is_dry_run, make_pool=self._make_pool
        )
        self.fate.tell("the daemon starts")

    def now(self):
        return self.origin_s + self.fate.now

    # What an admin can see

    @functools.cached_property
    def status(self):
        return status.describe(self.state, [])

    @functools.cached_property
    def nodes(self):
        return {node["name"]: node for node in status.describe_nodes(self.state["main"], self.host.site.names)}

    def alerts(self):
        return incidents.find(self.state, {}, blind_after_s=300).values()

    # The threads

    def cycle(self, elapsed_s):
        busy = [pool for pool in self._pools if pool.has_work]
        self.fate.chance.shuffle(busy)
        for pool in busy:
            pool.work()
        self._read()
        self.fate.now += MOMENT_S
        orders, self.orders = self.orders, []
        inputs = cycle.Inputs(
            readings={"main": self._reading} if self._reading else {},
            orders=orders,
            measurements=self._measure(),
            calendar_offset_s=self.host.epoch_s() - self.now(),
        )
        for document in "status", "nodes":
            vars(self).pop(document, None)
        self._loop.run_cycle(inputs)
        if self.fate.strikes("daemon dies", times=elapsed_s):
            raise Died

    def _publish(self, inputs, decisions):
        for outcome in inputs.outcomes:
            if re.match(r"\w+Error\(", outcome.error):
                raise RuntimeError(f"a bug stopped {outcome.action}: {outcome.error}")
            if not isinstance(outcome.action, Probe):
                self.host.master.note_outcome(outcome.action.node, has_failed=bool(outcome.error))
        self.referee.judge_step(decisions)
        self._read_at = self.fate.now if decisions.read_soon else self._read_at

    def _make_pool(self, workers, name):
        # Halts have a worker each on a cluster of any size.
        most = workers if name.startswith("off") else self.host.site.most_workers
        self._pools.append(Pool(self.fate, min(workers, most), self.referee.judge_decision, self._carry_out))
        return self._pools[-1]

    def _carry_out(self, perform, action):
        self._may_die(action, "before an action")
        if isinstance(action, Drain) and self.fate.strikes("job slips in", moment=action.node):
            self.host.master.start_on(action.node, self.fate.chance.uniform(3, 40))
        with self.referee.judging(action):
            perform(action)
        if not isinstance(action, Probe):
            self.host.admin.cut_in(action.node)
        self._may_die(action, "after an action")

    def _may_die(self, action, moment):
        if not isinstance(action, Probe) and self.fate.strikes("daemon dies midway", moment=moment):
            raise Died

    def _measure(self):
        if not self.host.site.has_sensor:
            return []
        telemetry = Telemetry(celsius={"aisle": 40 if self.host.master.room.is_hot else 20})
        return [Measurement(Source("sensor", "aisle"), self.now(), self.now(), telemetry)]

    def _read(self):
        fate, now = self.fate, self.now()
        if self._coming is None and fate.now >= self._read_at:
            takes_s = fate.chance.uniform(5, 60) if fate.strikes("slow reading") else 0.0
            if takes_s:
                fate.lasts("slow reading", for_s=takes_s)
            try:
                reading = Reading(now, now + takes_s, self._engine.read())
            except GridnapError as error:
                reading = Reading(now, now + takes_s, None, str(error))
            self._coming = reading, self.referee.look(is_good=reading.snapshot is not None)
            self._read_at = fate.now + POLL_S
        if self._coming and now >= self._coming[0].finished_at:
            (self._reading, sight), self._coming = self._coming, None
            self.referee.note_reading(sight)
