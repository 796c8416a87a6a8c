"""The daemon's loop without its threads: step, journal, act. It can die between any two of these."""

import json

from controller import cycle
from controller.daemon.journal import Journal
from controller.errors import GridnapError
from controller.model.actions import Probe, needs_journal
from controller.model.history import Event
from controller.model.measurement import Measurement, Source, Telemetry
from controller.model.snapshot import Reading
from controller.perform import perform, refused
from tests.campaign.fate import START_EPOCH_S, Died

BACKUP_AT_S = 150.0


class Disk:
    """What the journal asks of a `StateStore`."""

    def __init__(self, fate):
        self.fate = fate
        self.journal, self.outbox = {}, {}
        self.full_until = 0.0

    def records(self, *kinds):
        return dict(self.journal)

    def write(self, records, rows):
        if self.fate.now < self.full_until:
            raise GridnapError("database or disk is full")
        self.journal = {key: text for key, text in (self.journal | records).items() if text is not None}
        self.outbox.update((replaces or len(self.outbox), row) for replaces, row in rows)

    def node_record(self, name):
        return json.loads(self.journal.get(("node", "main", name), "{}"))


class Host:
    """The daemon's host: its disk and its calendar outlast each process."""

    def __init__(self, fate, settings, master, referee):
        self.fate, self.settings, self.master, self.referee = fate, settings, master, referee
        self.disk = Disk(fate)
        self.calendar_error_s = self.skipped_s = 0.0
        self.process, self.runs = None, []
        self._starts_at = self._thaws_at = 0.0
        self._backup = None

    def epoch_s(self):
        return START_EPOCH_S + self.fate.now + self.calendar_error_s

    @property
    def is_awake(self):
        return self.process is not None and self.fate.now >= self._thaws_at

    def advance(self, elapsed_s):
        fate = self.fate
        if fate.strikes("clock step", "", elapsed_s):
            step_s = fate.chance.choice([-1, 1]) * fate.chance.choice([5, 90, 3600, 86400 * 30])
            self.calendar_error_s, self.skipped_s = self.calendar_error_s + step_s, self.skipped_s + max(step_s, 0)
            fate.tell(f"the calendar is {self.calendar_error_s:.0f} s out")
        # With neither marks nor a journal nothing could tell what is ours.
        if self.runs and fate.strikes("disk fills", "", elapsed_s):
            self.disk.full_until = fate.after(10, 200)
        if self.is_awake and not self._backup and fate.now > BACKUP_AT_S and self._is_at_rest():
            self._backup = self.disk.journal
        if self.process is None and fate.now >= self._starts_at:
            self.process = Process(self)
            self.runs.append(self.process)
        if self.is_awake and fate.strikes("daemon freezes", "", elapsed_s):
            self._thaws_at = fate.after(10, 150)
        try:
            if self.is_awake:
                self.process.cycle(elapsed_s)
        except Died:
            self._bury()

    def _is_at_rest(self):
        """No order stands, and no change is half done. What an old copy means otherwise, nothing could tell."""
        records = [json.loads(text) for text in self.disk.journal.values()]
        busy = any(
            own.get(key) for own in records for key in ("hold", "order", "maintenance", "pause", "closed", "shed")
        )
        is_marked = any(map(self.master.marked_queues, self.master.machines))
        return not (busy or is_marked) and {own.get("phase") for own in records} <= {"up", "asleep", None}

    def _bury(self):
        self.process = None
        self._starts_at = self.fate.after(0, self.fate.chance.choice([3, 20, 150]))
        if self.fate.strikes("state lost"):
            self.disk.journal = {}
            self.referee.forget_orders()
        elif self._backup and self._is_at_rest() and self.fate.strikes("state restored"):
            self.disk.journal = self._backup
            self.referee.forget_orders()


class Process:
    def __init__(self, host):
        self.fate, self.host, self.referee = host.fate, host, host.referee
        self.key, self.origin_s = f"run{len(host.runs)}", host.epoch_s() - host.fate.now
        self.engine = host.master.adapter(host.settings.clusters[0])
        self.journal = Journal(host.disk, self.key)
        self.state = cycle.start(host.settings, self.journal.records(), {"main": self.engine.matcher}, "n0", self.now())
        self.cluster = self.state["main"].cluster
        self.pending, self.orders = [], []
        self.journal_error = ""
        self.reading = self._coming = None
        self._read_at = 0.0
        self.started_at = self.fate.now
        self.fate.tell("the daemon starts")

    def now(self):
        return self.origin_s + self.fate.now

    def cycle(self, elapsed_s):
        outcomes = self._act()
        self._read()
        orders, self.orders = self.orders, []
        readings = {"main": self.reading} if self.reading else {}
        offset_s = self.host.epoch_s() - self.now()
        inputs = cycle.Inputs(
            readings, outcomes, orders, self._measure(), calendar_offset_s=offset_s, sleep_brake=self.journal_error
        )
        decisions = cycle.step(self.state, inputs, self.now())
        is_midway = any(not isinstance(action, Probe) for action in decisions.actions)
        if is_midway and self.fate.strikes("daemon dies midway", "before its journal"):
            self.referee.forget_reading()
            raise Died
        for event in (row for row in decisions.rows if isinstance(row, Event)):
            self.fate.tell(f"gridnap: {event.node}: {event.action}: {event.reason}")
        self.write(decisions.rows)
        self.referee.judge_step(self, orders, decisions)
        self.pending += [(self._due_at(), action, self.journal_error) for action in decisions.actions]
        self._read_at = self.fate.now if decisions.read_soon else self._read_at
        if self.fate.strikes("daemon dies", "", elapsed_s):
            raise Died

    def _measure(self):
        telemetry = Telemetry(celsius={"aisle": 40 if self.host.master.room.is_hot else 20})
        return [Measurement(Source("sensor", "aisle"), self.now(), self.now(), telemetry)] * len(
            self.host.settings.sensors
        )

    def write(self, rows):
        try:
            self.journal.write(self.state, rows)
            self.journal_error = ""
        except GridnapError as error:
            self.journal_error = str(error)

    def _may_die(self, moment, is_midway):
        if is_midway and self.fate.strikes("daemon dies midway", moment):
            raise Died

    def _due_at(self):
        return self.fate.after(2, 12) if self.fate.strikes("slow action") else self.fate.now

    def _act(self):
        due = [entry for entry in self.pending if entry[0] <= self.fate.now]
        self.fate.chance.shuffle(due)
        outcomes = []
        for entry in due:
            _, action, journal_error = entry
            is_change = not isinstance(action, Probe)
            self._may_die("before an action", is_change)
            if journal_error and needs_journal(action):
                self.host.master.machines[action.node].troubled_at = self.fate.now
                outcomes.append(refused(action, journal_error, self.now()))
            else:
                with self.referee.judging(action, is_journalled=not journal_error):
                    outcomes.append(perform(action, self.engine, self.host.master.room, self.now))
            self.pending.remove(entry)
            self._may_die("after an action", is_change)
        return outcomes

    def _read(self):
        fate, now = self.fate, self.now()
        if self._coming is None and fate.now >= self._read_at:
            takes_s = fate.chance.uniform(5, 60) if fate.strikes("slow reading") else 0.0
            try:
                reading = Reading(now, now + takes_s, self.engine.read())
            except GridnapError as error:
                reading = Reading(now, now + takes_s, None, str(error))
            self._coming = reading, self.host.master.garbled
            self._read_at = fate.now + self.cluster.settings.poll_s
        if self._coming and now >= self._coming[0].finished_at:
            (self.reading, garbled), self._coming = self._coming, None
            self.referee.note_reading(self.reading.started_at - self.origin_s, self.reading, garbled)
