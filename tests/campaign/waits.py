"""Rule 9: sleep costs a job one boot at most, unless a hold or a limit forbids the wake and `why` names it.

Each job has a clock, which runs while the job would start at once if the sleepers were on.
"""

import collections
import math
from dataclasses import dataclass

from tests.campaign.fate import POLL_S
from tests.campaign.machines import LONGEST_BOOT_S, LONGEST_HALT_S
from tests.campaign.sites import HALT_TIMEOUT_S

LONGEST_WAIT_S = LONGEST_BOOT_S + 7 * POLL_S
LONGEST_SLEEP_S = LONGEST_HALT_S + 8 * POLL_S  # from the close until the node can be asked for again
UNMEASURED_BOOT_S, UNMEASURED_BOOT_TIMEOUT_S = 180.0, 600.0


@dataclass
class Clock:
    began_at: float
    waited_s: float = 0.0
    counted_on: frozenset = frozenset()  # nodes
    forbidden_by: frozenset = frozenset()  # words


class Waits:
    def __init__(self, referee):
        self.referee, self.fate, self.master = referee, referee.fate, referee.master
        self.longest_s = 0.0
        self._clocks = collections.defaultdict(lambda: Clock(self.fate.now))
        self._stuck_s = {}  # for each stuck node: since when, and for how long the daemon has been free to give it up

    def advance(self, elapsed_s):
        master = self.master
        self._follow_stuck_nodes(elapsed_s)
        if not (waiting := [job for job in master.jobs if not job.has_started]):
            self._clocks.clear()
            return
        sound = [name for name in master.machines if self._is_sound(name)]
        taken = 0  # nodes, by the jobs ahead; at most
        for job in waiting:
            room = [name for name, free in master.free_slots(sound).items() if free >= job.share or name in job.nodes]
            ahead = 0 if job.nodes else taken
            self._judge(job, room, ahead, elapsed_s)
            taken += job.width if not job.nodes and self._could_be_placed(job) else 0

    def _could_be_placed(self, job):
        free = self.master.free_slots(name for name in self.master.machines if not self.master.is_disabled(name))
        return sum(slots >= job.share for slots in free.values()) >= job.width

    def _is_sound(self, name):
        """It would take jobs on a cluster left on, and no fault has taken it."""
        master, machine = self.master, self.master.machines[name]
        if master.is_disabled(name) or master.is_dropped(name) or machine.is_broken:
            return False
        if machine.serves and master.takes_jobs(name):
            return True
        # OAR's `-m off` sets a sleeper Alive, so it must stay closed, and out of the plans, until it has booted.
        if master.calls(name) and master.closed_queues(name) and not master.awaits_boot(name):
            return False
        is_lost = name in master.unmarked and self.referee.state_lost_at > 0
        return not (name in self._stuck_s or self.referee.log.has_failed(name) or is_lost)

    def _is_stuck(self, name):
        master = self.master
        is_excluded = (
            name in self._stuck_s and master.plans_on_sleepers and master.closed_queues(name)
        )  # until it is up
        return is_excluded or master.room.is_stuck(master.machines[name]) or self.referee.is_kept_in_standby(name)

    def _follow_stuck_nodes(self, elapsed_s):
        referee, stuck_s = self.referee, {}
        for name in filter(self._is_stuck, self.master.machines):
            # A restart, and each new try, begins with fresh deadlines.
            epoch = (
                referee.host.runs,
                referee.log.last_at(name, "wake", "halt", "halt-failed", "came-back", "order-unhold"),
            )
            earlier_epoch, so_far_s = self._stuck_s.get(name, (epoch, 0.0))
            is_free = not (self.fate.is_hindered() or self.fate.is_hindered(name))
            stuck_s[name] = epoch, so_far_s + elapsed_s * is_free if epoch == earlier_epoch else 0.0
        self._stuck_s = stuck_s

    def _patience_s(self, name):
        """How long the docs let jobs count on a node that does not come."""
        site, boot_s = self.referee.site, self.referee.shown(name)["boot_s"]
        timeout_s = site.boot_timeout_s or (max(3 * boot_s, 60) if boot_s else UNMEASURED_BOOT_TIMEOUT_S)
        late_s = min(1.5 * (boot_s or UNMEASURED_BOOT_S) + 20, timeout_s)
        if self.referee.may_seem_booted(name):
            return math.inf
        is_halting = self.referee.log.is_between(name, ["halt"], ["asleep", "halt-failed"])
        return (2 * HALT_TIMEOUT_S if is_halting else timeout_s if site.engine == "slurm" else late_s) + 2 * POLL_S

    def _judge(self, job, room, ahead, elapsed_s):
        fate, master, clock = self.fate, self.master, self._clocks[job]
        aimed_at = (
            job.nodes or job.plan or [n for n in master.machines if master.slots - master.used_slots(n) >= job.share]
        )
        bars = {name: words for name in room if (words := self._bars(name, job, room, ahead))}
        allowed = frozenset(room) - bars.keys()
        has_lost_a_node = not clock.counted_on <= allowed
        clock.counted_on = allowed.intersection(aimed_at)
        is_forbidden = len(allowed) - ahead < job.width or any(name in bars for name in job.nodes)
        words = frozenset(word for own in bars.values() for word in own if is_forbidden)
        has_other_cause, clock.forbidden_by = words != clock.forbidden_by, words
        if len(room) - ahead < job.width or has_lost_a_node or has_other_cause:
            clock.began_at, clock.waited_s = fate.now, 0.0  # the next node takes a boot of its own
            return
        if fate.is_hindered() or any(map(fate.is_hindered, aimed_at)) or not self.referee.host.is_awake:
            return
        stuck = [name for name in aimed_at if name in self._stuck_s]
        if any(self._stuck_s[name][1] < self._patience_s(name) for name in stuck):
            clock.began_at, clock.waited_s = fate.now, 0.0
            return
        if any(self._was_leaving(name, clock.began_at) for name in aimed_at):
            return
        clock.waited_s += elapsed_s
        self.longest_s = max(self.longest_s, clock.waited_s)
        if clock.waited_s > LONGEST_WAIT_S:
            self._judge_reason(job, words)
            clock.waited_s = 0.0

    def _was_leaving(self, name, job_came_at):
        """Its sleep began before the daemon could know of the job, and must be carried through."""
        log, now = self.referee.log, self.fate.now
        closed_at = log.last_at(name, "close")
        is_over = closed_at < log.last_at(name, "asleep", "roll-back") < now - 2 * POLL_S
        return now - LONGEST_SLEEP_S < closed_at < job_came_at + 2 * POLL_S and not is_over

    def _judge_reason(self, job, words):
        shown = self.referee.host.process.status
        why = next((own["reason"] for own in shown["jobs"] if own["id"] == job.id), "")
        # Rule 6: after three failed wakes, one node is tried at a time.
        if "one node is tried at a time" in why and sum(map(self.referee.log.has_failed, self.master.machines)) > 1:
            return
        self.fate.require(words, f"rule 9: job {job.id} waits for more than a boot; why: {why}")
        is_named = any(word in why for word in words)
        self.fate.require(is_named, f"rule 9: `why` does not name what holds job {job.id} back; {sorted(words)}: {why}")

    def _bars(self, name, job, room, ahead):
        """The holds and limits that may keep the node from the job, each by a word that names it."""
        wishes, master, site = self.referee.wishes, self.master, self.referee.site
        if master.takes_jobs(name) and master.machines[name].serves:
            return []
        bars = {
            "held": wishes.is_frozen(name),
            "maintenance": name in wishes.maintained,
            "paused": wishes.pause == "all",
            "sensor aisle": master.room.is_hot,
        }
        if name in site.limited and master.machines[name].level != "booting":  # or the limit has let it wake
            # A sleeper is woken only if there is room for it to be busy, and the engine may use any node that is on.
            limited = [master.machines[other] for other in site.limited]
            on = sum(machine.level != "off" or machine.is_broken for machine in limited)  # it may be, for all one knows
            missing = job.width + ahead - sum(map(master.takes_jobs, room))
            bars[site.limit] = on + missing > site.most_busy
        return [word for word, stands in bars.items() if stands]
