"""Each wake must have a cause, no more nodes may wake than that needs, and no pause or limit may forbid it."""

import math

from tests.campaign.master import fit
from tests.campaign.sites import BUSY_WATTS, IDLE_WATTS, OFF_WATTS

TOGETHER_S = 300 + 60.0  # the failures of a power cut, and the time that an engine takes to miss a node
NEVER_LATE_S = 50.0  # after that, another node may be woken for the same job


class Wakes:
    def __init__(self, referee):
        self.referee, self.fate, self.master, self.log = referee, referee.fate, referee.master, referee.log
        self._tested_at = dict.fromkeys(self.master.machines, -math.inf)

    def judge(self, name):
        referee, require = self.referee, self.fate.require
        wishes, sight = referee.wishes, referee.sight
        if wishes.orders.get(name) == "wake" or self.master.machines[name].level not in ("off", "halting"):
            return
        # The engine has given it a job. Slurm takes that back if the node is drained, unless that fails or is undone.
        is_owed = name in sight.in_use or name in sight.called
        if self.master.awaits_boot(name):
            is_owed &= self.master.failures[name] > 0 or self._is_reopened(name)
        require(wishes.pause != "all" or is_owed, f"rule 7: {name} is woken during `pause --all`")
        require(not self.master.room.is_hot or is_owed, f"rule 7: {name} is woken in the heat")
        require(self._has_room(name) or is_owed, f"rule 7: {name} is woken beyond the {referee.site.limit}")
        require(name not in wishes.kept_off or is_owed, f"rule 7: {name} is woken, though it is to be kept off")
        is_asked_for = name in wishes.maintained | wishes.due_back or name in sight.called or name in sight.promised
        has_cause = is_asked_for or self._is_repair(name) or self._is_needed(name) or self._is_stand_in()
        has_cause = has_cause or self._is_test(name)
        require(has_cause, f"needless wake: no job, spare, wake test, order or repair needs {name}")

    def _is_reopened(self, name):
        """By the admin, over the daemon's drain. Rule 3 gives them the last word."""
        return self.master.opened_at[name] > self.log.last_at(name, "shelve") > self.log.last_at(name, "opened")

    def _has_room(self, name):
        """By the least that the daemon can know the others to draw."""
        site, sight = self.referee.site, self.referee.sight
        if name not in site.limited or self.master.machines[name].level != "off":
            return True
        watts = BUSY_WATTS
        for other in site.limited:
            is_on = other in sight.free and other in sight.legible and self.master.machines[other].serves
            is_on = (is_on and self.referee.shown(other)["state"] in ("idle", "busy")) or self._is_coming(other)
            is_busy = is_on and other in sight.free and other in sight.in_use
            watts += 0 if other == name else BUSY_WATTS if is_busy else IDLE_WATTS if is_on else OFF_WATTS
        return watts <= site.limit_watts

    def _is_repair(self, name):
        """A new try after a failed wake, a trial during a common fault, or the power-on of a node that broke."""
        machines, log = self.master.machines, self.log
        if log.has_failed(name) or log.is_between("", ["common-fault"], ["common-fault-over"]):
            return True
        if self.referee.site.repairs != "all":
            return False
        # One node that is off by itself may be someone's doing, unless no daemon saw how it went.
        broke_at, others = machines[name].broke_at, (other for other in machines.values() if other.name != name)
        is_with_others = any(other.is_broken or other.broke_at > broke_at - TOGETHER_S for other in others)
        is_cut = machines[name].is_broken and (is_with_others or self.referee.host.started_at > broke_at)
        return is_cut or self.referee.cycled_at[name] > log.last_at(name, "opened")

    def _is_stand_in(self):
        """OAR has planned a job on a node that cannot be read, or that is down by no doing of the daemon's."""
        sight, machines = self.referee.sight, self.master.machines
        is_planned_in_vain = any(other not in sight.legible or machines[other].is_broken for other in sight.promised)
        return self.referee.site.engine == "oar" and is_planned_in_vain

    def _is_test(self, name):
        """One, and another only if something has upset that one."""
        referee, tested_at = self.referee, self._tested_at[name]
        upset_at = max(self.fate.struck_at[name], referee.hands_on_at[name], referee.host.started_at)
        upset_at = max(upset_at, self.log.last_at(name, "wake-cancelled", "order-unhold", "repair"))
        self._tested_at[name] = self.fate.now
        return not referee.shown(name)["proven"] and upset_at >= tested_at

    def _is_coming(self, name):
        woken_at, wishes = self.log.last_at(name, "wake"), self.referee.wishes
        is_on_time = woken_at > max(self.fate.now - NEVER_LATE_S, self.referee.host.started_at)
        is_for_jobs = not (name in wishes.held or name in wishes.maintained or self.master.disables[name])
        is_known = name in self.referee.sight.legible and not self.master.is_dropped(name)
        is_on_time &= not self.fate.is_hindered(name)
        return is_on_time and is_for_jobs and is_known and self.referee.shown(name)["state"] == "waking"

    def _is_needed(self, name):
        """The nodes that are up or on their way do not hold the jobs and the spares, by the reading at hand."""
        referee, master, sight = self.referee, self.master, self.referee.sight
        is_up = {other for other in sight.free if referee.shown(other)["state"] in ("idle", "busy")} & sight.legible
        free = {other: slots for other, slots in sight.free.items() if other in is_up}
        free |= {other: master.slots for other in master.machines if other not in free and self._is_coming(other)}
        free = {other: slots for other, slots in free.items() if other != name and other not in sight.promised}
        for job in sight.unplaced:
            full = sum(slots < job.share for other, slots in sight.free.items() if other in sight.legible)
            if not fit(job, free) and job.width <= len(master.machines) - full:
                return True
        return sum(slots == master.slots for slots in free.values()) < referee.site.spare
