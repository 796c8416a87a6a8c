"""The safety rules, judged from what truly happens and from what the daemon could have known."""

import collections
import contextlib
import math

from controller.model.actions import (
    HARD_OFF,
    Drain,
    EnterStandby,
    ExcludeFromScheduling,
    KeepDisable,
    Probe,
    RequestPowerUp,
    SwitchOff,
    SwitchOn,
)
from controller.model.history import Event
from controller.model.orders import Verb

OLDEST_READING_S = 195.0  # from its start: the slowest reading, and the time for two more and their polls
LONGEST_WAKE_S = 700.0
MOST_CHANGES_A_MINUTE = 25  # of one node


class Referee:
    def __init__(self, fate, master, group, controlled):
        self.fate, self.master, self.machines, self.group = fate, master, master.machines, group
        self.controlled = controlled
        self.host = None
        self.disables = {name: {} for name in self.machines}  # the admin's own: gate, and when
        self.meant_disables = {name: set() for name in self.machines}  # also those that the engine has put in doubt
        self.held, self.maintained, self.is_paused = set(), set(), False
        self._ordered_at = collections.defaultdict(lambda: -math.inf)  # to wake, or into maintenance
        self._sleep_ordered = set()
        self._unsaved_orders = None  # the process that took orders which its disk could not hold
        self._hands_on_at = dict.fromkeys(self.machines, -math.inf)
        self._opened_at = dict.fromkeys(self.machines, -math.inf)  # by the admin
        self._seen_at = {name: [-math.inf, -math.inf] for name in self.machines}  # by the last two good readings
        self._is_reading_good = dict.fromkeys(self.machines, False)
        self._known_at = {}  # for each action, when the reading behind it began
        self._quarantined_at = dict.fromkeys(self.machines, -math.inf)
        self._changes = {name: collections.deque(maxlen=MOST_CHANGES_A_MINUTE) for name in self.machines}
        self._excused = set()  # nodes that an admin has opened in the window of a halt, until they run again
        master.on_lapse = lambda name: self.disables[name].clear()  # which is not our doing
        master.on_doubt = lambda name: self.meant_disables[name].update(master.queues)

    # What people do

    def note_disable(self, name, queues):
        changed = self.master.disable(name, queues)
        self.disables[name] = dict.fromkeys(changed, self.fate.now) | self.disables[name]
        self.meant_disables[name] |= changed
        self.note_hands_on(name)

    def note_enable(self, name, queues):
        self.master.enable(name, queues)
        self.disables[name] = {queue: at for queue, at in self.disables[name].items() if queue not in queues}
        self.meant_disables[name] -= set(queues)
        self._opened_at[name] = self.fate.now
        self.note_hands_on(name)

    def note_hands_on(self, name):
        self._hands_on_at[name] = self.machines[name].troubled_at = self.fate.now

    def forget_orders(self):
        self.held, self.maintained, self.is_paused = set(), set(), False

    def _note_order(self, order, reply):
        accepted = set(reply.accepted)
        if order.verb in (Verb.PAUSE, Verb.PAUSE_ALL, Verb.RESUME, Verb.RELEASE):
            self.is_paused = order.verb is not Verb.RESUME
        self.held = {Verb.HOLD: self.held | accepted, Verb.UNHOLD: self.held - accepted}.get(order.verb, self.held)
        self.maintained |= accepted if order.verb is Verb.MAINTAIN else set()
        self.maintained -= accepted if order.verb is Verb.END_MAINTENANCE else set()
        self._sleep_ordered |= accepted if order.verb is Verb.SLEEP else set()
        for name in accepted:
            self.machines[name].troubled_at = self.fate.now
            if order.verb in (Verb.WAKE, Verb.MAINTAIN, Verb.RELEASE):
                self._ordered_at[name] = self.fate.now

    def _journalled_gates(self, name):
        return self.host.disk.node_record(name).get("closed", ())

    # What the daemon knows

    def note_reading(self, began_at, reading, garbled):
        for name in self.machines:
            self._is_reading_good[name] = reading.snapshot is not None and name not in garbled
            if self._is_reading_good[name]:
                self._seen_at[name] = [self._seen_at[name][1], began_at]

    def forget_reading(self):
        """The daemon died before it could write down what the reading showed."""
        for seen_at in self._seen_at.values():
            seen_at[1] = seen_at[0]

    def _has_seen(self, name, moment):
        return self._seen_at[name][0] > moment

    # What it decides

    def judge_step(self, process, orders, decisions):
        if self._unsaved_orders not in (None, process):
            self.forget_orders()
        for order, reply in zip(orders, decisions.replies, strict=True):
            self._note_order(order, reply)
        is_unsaved = process.journal_error and (orders or self._unsaved_orders is process)
        self._unsaved_orders = process if is_unsaved else None
        for action in decisions.actions:
            if not isinstance(action, Probe):
                self._judge_decision(process, action)
        for row in decisions.rows:
            if isinstance(row, Event) and row.node:
                self._judge_event(process, row.node, row.action)

    def _judge_event(self, process, name, action):
        if action == "quarantine":
            machine = self.machines[name]
            has_cause = self.fate.now - machine.troubled_at < LONGEST_WAKE_S
            has_cause |= machine.runs and self._quarantined_at[name] > machine.since  # Slurm still awaits its boot
            self.fate.require(has_cause, f"rule 4: {name} is quarantined, though nothing troubled its wake")
            self._quarantined_at[name] = self.fate.now
        elif action == "wake" and self.master.room.is_hot:
            node = process.cluster.nodes[name]
            is_awaited = node.intent.order == "wake" or node.observed.engine.has_jobs or node.power_up_requested
            self.fate.require(is_awaited, f"rule 7: {name} is woken in the heat")

    def _judge_decision(self, process, action):
        name, now, require = action.node, self.fate.now, self.fate.require
        what = f"{type(action).__name__} of {name}"
        self._known_at[action] = self._seen_at[name][1]
        is_ordered = bool(process.cluster.nodes[name].intent.order) or name in self.maintained
        is_ordered |= now - self._ordered_at[name] < LONGEST_WAKE_S
        require(name in self.controlled, f"rule 3: {what}, which is the daemon's own host")
        may_touch_held = is_ordered or isinstance(action, ExcludeFromScheduling | KeepDisable)
        require(name not in self.held or may_touch_held, f"rule 3: {what}, which is held")
        if isinstance(action, SwitchOn | SwitchOff | RequestPowerUp) and len(self.disables[name]) == len(
            self.master.queues
        ):
            is_known = self._has_seen(name, max(self.disables[name].values()))
            is_awaited = not isinstance(action, SwitchOff) and (
                is_ordered or self.machines[name].job or self.master.calls(name) or self.machines[name].runs
            )
            require(not is_known or is_awaited, f"rule 3: {what}, which an admin has disabled")
        if isinstance(action, SwitchOff | EnterStandby):
            require(self._is_reading_good[name], f"rule 2: {what} on a bad reading")
            require(now - self._seen_at[name][1] < OLDEST_READING_S, f"rule 2: {what} on a stale reading")
            require(action.__dict__.get("method") != HARD_OFF or self.group.hard_off, f"rule 6: {what} by force")
        if isinstance(action, Drain) and action.for_sleep:
            require(not self.is_paused or name in self._sleep_ordered, f"rule 7: {what} during a pause")
            require(name not in self.maintained, f"rule 7: {what} during its maintenance")
        others = [other for _, other, _ in process.pending if other.node == name and not isinstance(other, Probe)]
        require(not others, f"rule 6: {what} while another change of it is under way")
        changes = self._changes[name]
        require(len(changes) < changes.maxlen or now - changes[0] > 60, f"rule 6: {what} is retried without a rest")
        changes.append(now)

    # What it does

    @contextlib.contextmanager
    def judging(self, action, *, is_journalled):
        if isinstance(action, Probe):
            yield
            return
        name, require, machine = action.node, self.fate.require, self.machines[action.node]
        known_at = self._known_at.pop(action)
        is_overtaken = self._hands_on_at[name] >= known_at
        took_jobs, was_closed = self.master.takes_jobs(name), set(self.master.disabled_queues(name))
        if isinstance(action, SwitchOff):
            record = self.host.disk.node_record(name)
            require(is_journalled and record.get("phase") == "halting", f"rule 4: the halt of {name} is not journalled")
            if self._opened_at[name] >= known_at:
                self._excused.add(name)
            elif machine.runs:
                require(not (machine.job and machine.job.has_started), f"rule 1: {name} loses power under a job")
                require(not took_jobs, f"rule 1: {name} loses power while it is open to jobs")
        elif isinstance(action, Drain) and action.for_sleep:
            require(
                action.queues <= set(self._journalled_gates(name)), f"rule 4: the close of {name} is not journalled"
            )
        has_login = machine.runs and self.fate.now < machine.login_until
        try:
            yield
        finally:
            require(machine.runs or not has_login, f"rule 3: {name} loses power under a login")
            self.meant_disables[name] -= was_closed - set(self.master.disabled_queues(name))
            undone = self.disables[name].keys() - set(self.master.disabled_queues(name))
            require(not undone, f"rule 3: an admin's disable of {name} is undone")
            if self.master.takes_jobs(name) and not (took_jobs or is_overtaken or name in self._excused):
                require(machine.runs, f"rule 5: {name} is reopened while it is down")
                require(self.fate.now >= machine.sick_until, f"rule 5: {name} is reopened while it is unhealthy")

    def judge_jobs(self):
        for name, machine in self.machines.items():
            if machine.runs and machine.since == self.fate.now:
                self._excused.discard(name)
            if not machine.runs and machine.job and machine.job.has_started and machine.job.ends_at > self.fate.now:
                self.fate.require(name in self._excused, f"rule 1: job {machine.job.id} is lost on {name}")
                self.fate.tell(f"job {machine.job.id} is lost in the window, and submitted again")
                self.master.ungrant(machine.job)
