"""A node that nothing needs or keeps on must sleep soon after its idle time."""

import collections

from tests.campaign.fate import POLL_S
from tests.campaign.sites import HALT_TIMEOUT_S

SLEEP_TAKES_S = 12 * POLL_S  # from the end of its idle time to its halt
PLANNING_TAKES_S = 30 + POLL_S  # at most, in OAR and Slurm
FIRST_REST_S = {"close": 30.0, "halt": 600.0}  # after a failed one; each failure in a row doubles it
_WAKES = "wake", "came-back", "roll-back", "halt-failed"
_TRANSIT = "close", "halt", "adopt", "veto", *_WAKES
_ARRIVALS = "asleep", "opened", "cordon", "wake-cancelled", "wake-failed"


class Idling:
    def __init__(self, referee):
        self.referee, self.fate, self.master = referee, referee.fate, referee.master
        self._idle_s = collections.Counter()
        self._failed_sleeps = collections.Counter()
        self._rest_s = collections.Counter()  # the last
        self._rests_until = collections.defaultdict(float)

    def note_event(self, name, action):
        """A sleep that a fault has upset begins anew, after a rest."""
        fate, log = self.fate, self.referee.log
        began_at = log.last_at(name, "close", "shed")
        is_upset = max(fate.struck_at[name], self.referee.hands_on_at[name]) >= began_at
        is_upset |= fate.is_hindered(since=began_at) or self.referee.host.disk.is_full
        if action in ("roll-back", "halt-failed") and is_upset:
            rest_s = FIRST_REST_S["halt" if log.last_at(name, "halt") >= began_at else "close"]
            self._rest_s[name] = rest_s * 2 ** self._failed_sleeps[name]
            self._rests_until[name] = fate.now + self._rest_s[name]
            self._failed_sleeps[name] += 1
        elif action == "asleep":
            self._failed_sleeps[name] = 0
        elif action.startswith("order-"):
            self._idle_s[name] = 0.0

    def note_start(self):
        """An old copy of the journal, or a clock that was set back, begins its waits anew, to the minute."""
        if self.fate.struck["clock step"] or self.fate.struck["state restored"]:
            for name in self.master.machines:
                self._rests_until[name] = self.fate.now + self._rest_s[name] + 60

    def advance(self, elapsed_s):
        referee, fate = self.referee, self.fate
        site = referee.site
        # Without a reading, a node is not known to be idle, so its idle time begins anew.
        if site.is_dry_run or referee.wishes.pause or referee.host.disk.is_full or fate.is_hindered():
            self._idle_s.clear()
            return
        for name in site.controlled:
            self._idle_s[name] = self._idle_s[name] + elapsed_s if self._is_needless(name) else 0.0
        overdue = [name for name, idle_s in self._idle_s.items() if idle_s > site.idle_s + SLEEP_TAKES_S]
        if len(overdue) <= site.spare or not referee.host.is_awake:
            return
        for name in overdue:
            if self._must_take_turns(name):
                self._idle_s[name] = 0.0
        overdue = {name: referee.shown(name)["reason"] for name in overdue if self._idle_s[name]}
        fate.require(len(overdue) <= site.spare, f"idle node: one is left on; {overdue}")

    def _is_needless(self, name):
        referee, master, machine, now = self.referee, self.master, self.master.machines[name], self.fate.now
        if not machine.serves or machine.jobs or master.disables[name] or master.is_dropped(name):
            return False
        if name in referee.wishes.held or name in referee.wishes.maintained or now < self._rests_until[name]:
            return False
        # A sleeper that runs, as after a boot by hand, is noticed only at its next probe, which `books.py` bounds.
        if referee.is_kept_in_standby(name) or self._is_unnoticed(name):
            return False
        # A veto is asked again after an idle time.
        if max(machine.login_until, self.fate.struck_at[name], master.opened_at[name]) > now - POLL_S:
            return False
        return not any(self._may_need(job, name) for job in master.jobs if not job.has_started)

    def _is_unnoticed(self, name):
        return self.referee.log.is_between(name, ["asleep", "adopt"], ["came-back", "opened", "still-on", "wake"])

    def _may_need(self, job, name):
        master = self.master
        if master.plans_on_sleepers:  # which plans no job on a node in mid-sleep, and does not tell what the job lacks
            return name in job.plan or (not (job.plan or job.nodes) and self._is_any_in_transit())
        free = master.free_slots(other for other in master.machines if not master.is_disabled(other))
        return sum(slots >= job.share for slots in free.values()) >= job.width

    def _is_any_in_transit(self):
        log, since = self.referee.log, self.fate.now - HALT_TIMEOUT_S - PLANNING_TAKES_S
        return any(
            log.last_at(name, *_TRANSIT, *_ARRIVALS) > since or log.is_between(name, _WAKES, _ARRIVALS)
            for name in self.master.machines
        )

    def _must_take_turns(self, name):
        """Rule 6, and the wake tests: what the docs give as a reason for fewer sleeps, where it truly holds."""
        referee, log, others = self.referee, self.referee.log, set(self.referee.site.controlled) - {name}
        shown = referee.shown(name)
        if shown["state"] == "quarantined":
            return log.last_at(name, "quarantine") > 0
        if "failed to wake" in shown["reason"]:
            return log.is_between("", ["common-fault"], ["common-fault-over"])
        untested = [other for other in others if not referee.shown(other)["proven"]]
        is_testing = any(log.last_at(other, "close") > 0 or log.has_failed(other) for other in untested)
        has_just_tested = any(log.last_at(other, "wake", "opened") > self.fate.now - SLEEP_TAKES_S for other in others)
        return (not shown["proven"] and (is_testing or has_just_tested)) or len(+self._failed_sleeps) >= 3
