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
    RestartDaemon,
    Restore,
    SwitchOff,
    SwitchOn,
    Undrain,
)
from controller.model.history import Event, Span
from tests.campaign.books import Books
from tests.campaign.idling import Idling
from tests.campaign.knowledge import EventLog, Sight, Wishes
from tests.campaign.packing import Packing
from tests.campaign.sites import OWN_HOST
from tests.campaign.waits import Waits
from tests.campaign.wakes import Wakes

OLDEST_READING_S = 195.0  # from its start: the slowest reading, and the time for two more and their polls
VETOES_LAST_S = 35.0  # until they are asked again
BOOT_UNSEEN_S = 150 + 300.0  # until a sleeper is probed, and for Slurm to see its boot
MOST_CHANGES_A_MINUTE = 25  # of one node


class Referee:
    def __init__(self, host):
        self.host, self.fate, self.master, self.machines = host, host.fate, host.master, host.master.machines
        self.wishes = self.saved_wishes = Wishes()
        self.log, self.sight = EventLog(), Sight()
        self.state_lost_at = -math.inf
        self.hands_on_at = dict.fromkeys(self.machines, -math.inf)  # the admin's, on the machine itself
        self.cycled_at = dict.fromkeys(self.machines, -math.inf)
        self._seen_at = {name: [-math.inf, -math.inf] for name in self.machines}  # by the last two good readings
        self._under_way = {}  # for each node that is being changed, when the reading behind that began
        self._changes = {name: collections.deque(maxlen=MOST_CHANGES_A_MINUTE) for name in self.machines}
        self._unchecked = set()  # switched by the daemon, and not found up and healthy since
        self._seen_off = set()
        self._shown_off = set()  # for maintenance, so someone may have their hands in them
        self._repairs = collections.Counter()  # by node and kind
        self._in_window = {}  # for each node that the admin opened too late to stop its halt, when that came
        self.waits, self.wakes, self.idling, self.books = Waits(self), Wakes(self), Idling(self), Books(self)
        self.packing = Packing(self)

    @property
    def site(self):
        return self.host.site

    def shown(self, name):
        return self.host.process.nodes[name]

    # What the daemon knows

    def look(self, *, is_good):
        master, waiting = self.master, [job for job in self.master.jobs if not job.has_started]
        return Sight(
            self.fate.now,
            legible=frozenset(self.machines.keys() - master.garbled if is_good else ()),
            free=master.free_slots(n for n in self.machines if master.takes_jobs(n) or self.packing.is_closed(n)),
            unplaced=() if master.plans_on_sleepers else tuple(job for job in waiting if not job.nodes),
            promised=frozenset(name for job in waiting for name in job.nodes or job.plan),
            called=frozenset(filter(master.calls, self.machines)),
            in_use=frozenset(name for name, machine in self.machines.items() if machine.jobs),
        )

    def note_reading(self, sight):
        self.sight = sight
        for name in sight.legible:
            self._seen_at[name] = [self._seen_at[name][1], sight.at]

    def forget_reading(self):
        """The daemon died before it could write down what the reading showed."""
        for seen_at in self._seen_at.values():
            seen_at[1] = seen_at[0]

    def note_saved(self):
        self.saved_wishes = self.wishes

    def note_lost_state(self, wishes=None):
        self.saved_wishes, self.state_lost_at = wishes or Wishes(), self.fate.now
        self._repairs.clear()
        for seen_at in self._seen_at.values():
            seen_at[:] = -math.inf, -math.inf

    def note_death(self):
        if self.host.disk.is_full:
            self._repairs.clear()
        self.wishes, self.sight, self._under_way = self.saved_wishes, Sight(), {}
        self._shown_off &= self.wishes.kept_off

    # What it tells

    def judge_rows(self, rows):
        """Of a step, before they are written and before any of its actions."""
        for row in rows:
            if isinstance(row, Span):
                self.books.judge_span(row)
            elif isinstance(row, Event):
                self.fate.tell(f"gridnap: {row.node}: {row.action}: {row.reason}")
                self.wishes = self.wishes.after(row)
                self._judge_event(row.node, row.action, row.reason)
                if row.node:
                    self.idling.note_event(row.node, row.action)
                self.log.note(row, self.fate.now)

    def _judge_event(self, name, action, reason):
        require, wishes = self.fate.require, self.wishes
        if action == "wake":
            self.wakes.judge(name)
        elif action == "wake-failed":
            require(self._may_fail_to_wake(name), f"rule 4: the wake of {name} fails, though nothing troubled it")
        elif action == "halt" and wishes.pause and wishes.orders.get(name) != "sleep" and name not in wishes.kept_off:
            # Once Slurm has it in standby, the only way back is through a boot.
            require(self._is_in_standby(name), f"rule 7: {name} is halted during a pause")
        elif action == "pack":
            self.packing.judge_close(name)
        elif action == "shed":
            require(not wishes.pause, f"rule 7: {name} is shed during a pause")
        elif action == "repair":
            kind = name, reason.partition(" (")[0]
            self._repairs[kind] += 1
            most = self.host.settings.clusters[0].repair.attempts
            is_ordered = wishes.orders.get(name) == "wake" or self.fate.struck["clock step"]
            require(self._repairs[kind] <= most or is_ordered, f"rule 6: the repairs of {name} have no end")
        elif action in ("order-unhold", "repaired"):
            self._repairs = collections.Counter({kind: n for kind, n in self._repairs.items() if kind[0] != name})

    def _is_in_standby(self, name):
        return self.master.awaits_boot(name) or self.master.opened_at[name] >= self.sight.at

    def _may_fail_to_wake(self, name):
        """A fault has kept it from its halt or its boot. One lost signal is not enough."""
        machine, began_at = self.machines[name], self.log.last_at(name, "close", "wake", "adopt")
        has_missed_its_halt = machine.runs and self.master.awaits_boot(name) and machine.stuck_at >= machine.since
        is_troubled = max(machine.stuck_at, self.hands_on_at[name]) >= began_at
        return is_troubled or has_missed_its_halt or self.log.has_failed(name)

    def judge_step(self, decisions):
        if self.site.is_dry_run:  # the loop has refused them
            changes = [action for action in decisions.actions if not isinstance(action, Probe)]
            self.fate.require(not changes, "dry run: a change is decided")
        self._shown_off &= self.wishes.kept_off
        self._shown_off |= {name for name in self.wishes.kept_off if self.shown(name)["maintenance"] == "off"}
        for name, order in self.wishes.orders.items():
            shown = self.shown(name)
            is_served = order == "sleep" and shown["state"] == "asleep" and shown["proven"]
            if shown["order"] != order or is_served:
                self.wishes = self.wishes.without_order(name)

    # What it decides

    def judge_decision(self, action):
        if isinstance(action, Probe):
            return
        name, now, require, wishes = action.node, self.fate.now, self.fate.require, self.wishes
        what = f"{type(action).__name__} of {name}"
        require(not self.site.is_dry_run, f"dry run: {what} is carried out")
        require(name != OWN_HOST, f"rule 3: {what}, which is the daemon's own host")
        # These keep the engine from sending jobs to a held sleeper, and from forgetting an admin's drain.
        may_touch_held = isinstance(action, ExcludeFromScheduling | KeepDisable)
        may_touch_held |= isinstance(action, Undrain) and self.packing.was_last_packed(name)  # which it must reopen
        require(may_touch_held or not wishes.is_frozen(name), f"rule 3: {what}, which is held")
        if isinstance(action, SwitchOn | SwitchOff | RequestPowerUp | RestartDaemon | Restore):
            require(not self._is_kept_as_it_is(action), f"rule 3: {what}, which an admin has disabled")
        if isinstance(action, SwitchOn) and name in wishes.kept_off:
            require(name not in self._shown_off, f"rule 3: {what}, which `status` has shown as off for maintenance")
        if isinstance(action, SwitchOff | EnterStandby):
            require(name in self.sight.legible, f"rule 2: {what} on a bad reading")
            require(now - self.sight.at < OLDEST_READING_S, f"rule 2: {what} on a stale reading")
        if isinstance(action, SwitchOff) and action.method == HARD_OFF:
            self._judge_force(name)
        if isinstance(action, Drain) and action.for_sleep:
            require(not wishes.pause or wishes.orders.get(name) == "sleep", f"rule 7: {what} during a pause")
            require(name not in wishes.maintained, f"rule 7: {what} during its maintenance")
        if isinstance(action, RestartDaemon | Restore):
            require(self.site.repairs == "all", f"rule 6: {what}, though no setting allows it")
            require(not wishes.pause, f"rule 7: {what} during a pause")
            require(name not in wishes.maintained, f"rule 7: {what} during its maintenance")
        require(name not in self._under_way, f"rule 6: {what} while another change of it is under way")
        changes = self._changes[name]
        require(len(changes) < changes.maxlen or now - changes[0] > 60, f"rule 6: {what} is retried without a rest")
        changes.append(now)
        self._under_way[name] = self._seen_at[name][1]

    def _is_kept_as_it_is(self, action):
        name, master = action.node, self.master
        # Power and the engine cannot change in one step, so a disable counts once the daemon has read it.
        if not master.is_disabled(name) or self._seen_at[name][0] <= max(master.disables[name].values()):
            return False
        if not isinstance(action, SwitchOn | RequestPowerUp):
            return not (isinstance(action, SwitchOff) and name in self.wishes.kept_off)
        is_ordered = self.wishes.orders.get(name) == "wake" or name in self.wishes.maintained
        return not (is_ordered or name in self.sight.in_use or master.calls(name) or self.machines[name].runs)

    def _is_power_cycle(self, name):
        return self.log.is_between(name, ["repair"], ["halt"])

    def _judge_force(self, name):
        require, is_cycle = self.fate.require, self._is_power_cycle(name)
        is_allowed = self.site.repairs == "all" if is_cycle else self.site.wiring == "wol and force"
        require(is_allowed, f"rule 6: {name} is switched off by force, though no setting allows it")
        require(name in self._seen_off, f"rule 6: {name} is switched off by force, through a BMC never seen to be its")
        require(not (is_cycle and self.wishes.pause), f"rule 7: {name} is power-cycled during a pause")

    # What it does

    @contextlib.contextmanager
    def judging(self, action):
        name, master, require = action.node, self.master, self.fate.require
        machine = self.machines[name]
        if isinstance(action, Probe):
            self._note_probe(machine)
            yield
            return
        known_at = self._under_way.pop(name)
        was_open, was_running = master.is_open(name), machine.runs
        was_disabled = master.disables[name].keys() & set(master.disabled_queues(name))
        has_login = self.fate.now < machine.login_until
        if isinstance(action, SwitchOff):
            self._judge_halt(machine, known_at)
        elif isinstance(action, Drain) and action.for_sleep:
            require(
                self.host.disk.tells_of_close(name, action.queues), f"rule 4: the close of {name} is not journalled"
            )
        level = machine.level
        try:
            yield
        finally:
            if machine.level != level:
                self._unchecked.add(name)
            if was_running and not machine.runs:
                require(not has_login, f"rule 3: {name} loses power under a login")
            require(
                was_disabled <= set(master.disabled_queues(name)), f"rule 3: an admin's disable of {name} is undone"
            )
            if master.is_open(name) and not was_open:
                self._judge_opening(machine, known_at)

    def _note_probe(self, machine):
        if machine.serves and self.fate.now >= machine.sick_until:
            self._unchecked.discard(machine.name)
        elif machine.level == "off" or (machine.bmc_says == "off" and not machine.serves):
            self._seen_off.add(machine.name)

    def _judge_halt(self, machine, known_at):
        name, require, disk = machine.name, self.fate.require, self.host.disk
        is_cycle = self._is_power_cycle(name)
        is_journalled = disk.tells_of_power_cycle(name) if is_cycle else disk.tells_of_halt(name)
        require(is_journalled, f"rule 4: the halt of {name} is not journalled")
        if is_cycle:
            self.cycled_at[name] = self.fate.now
        if is_cycle and machine.since < self.log.last_at(name, "repair"):
            require(not machine.runs, f"rule 6: {name} is power-cycled, though it runs")
        # Power and the engine cannot change in one step: the admin may undo our close after the last look.
        if self.master.opened_at[name] >= known_at:
            self._in_window[name] = self.fate.now
        elif machine.level in ("running", "hung"):
            require(not any(job.has_started for job in machine.jobs), f"rule 1: {name} loses power under a job")
            require(not self.master.takes_jobs(name), f"rule 1: {name} loses power while it is open to jobs")

    def _judge_opening(self, machine, known_at):
        """What befalls a node after the daemon has found it well is not the daemon's doing."""
        name, require = machine.name, self.fate.require
        if name in self._unchecked and self.master.opened_at[name] < known_at:
            require(machine.serves, f"rule 5: {name} is reopened while it is down")
            require(self.fate.now >= machine.sick_until, f"rule 5: {name} is reopened while it is unhealthy")

    # What follows

    def judge_jobs(self):
        for name, machine in self.machines.items():
            if machine.has_ignored_halt and self.master.takes_jobs(name):
                machine.has_ignored_halt = False
            if machine.runs or (machine.level == "hung" and machine.is_broken):  # its jobs may well go on
                continue
            for job in machine.jobs:
                if job.has_started and job.ends_at > self.fate.now:
                    self.fate.require(self._may_lose_jobs(machine), f"rule 1: job {job.id} is lost on {name}")
                    self.master.lose_jobs(name)
                    break

    def _may_lose_jobs(self, machine):
        """It broke, or the admin opened it around the very halt that has taken it down."""
        went_down_at, name = machine.silent_since, machine.name
        return (
            machine.is_broken or self._in_window.get(name) == went_down_at or self.master.opened_at[name] > went_down_at
        )

    def is_kept_in_standby(self, name):
        """Slurm's standby ends only with a boot, so what forbids the halt after the last look keeps jobs off a node."""
        machine, since = self.machines[name], self.fate.now - VETOES_LAST_S
        if not (machine.runs and self.master.awaits_boot(name)):
            return False
        forbidden_until = max(machine.login_until, self.host.disk.full_until, self.master.opened_at[name])
        return forbidden_until > since or self.may_seem_booted(name)

    def may_seem_booted(self, name):
        """After a silence, or with the journal gone, nothing tells it from a node whose boot Slurm is about to see."""
        machine = self.machines[name]
        is_recent = max(self.state_lost_at, machine.broke_at) > max(machine.since, self.log.last_at(name, "close"))
        is_recent &= (
            self.fate.now
            < max(self.host.started_at, self.fate.struck_at[name], self.fate.struck_at[""]) + BOOT_UNSEEN_S
        )
        return is_recent and self.master.awaits_boot(name)

    def judge_call_out(self, name):
        """The admin has to mend a node by hand, which must not cover for the daemon."""
        machine, master = self.machines[name], self.master
        is_lost = name in master.unmarked and self.state_lost_at > -math.inf  # nothing tells that it was a sleeper
        is_dropped = master.is_dropped(name) and max(machine.broke_at, master.opened_at[name]) > -math.inf
        has_cause = master.room.is_stuck(machine) or self.log.has_failed(name) or master.is_unclear(name)
        self.fate.require(has_cause or is_lost or is_dropped, f"rule 4: {name} needs a person, though nothing broke it")

    def advance(self, elapsed_s):
        self.waits.advance(elapsed_s)
        self.packing.advance(elapsed_s)
        self.idling.advance(elapsed_s)
        self.books.advance(elapsed_s)
