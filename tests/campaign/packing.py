"""A running node that packing has closed must reopen at once for a job, a hold or a pause."""

import collections

from tests.campaign.fate import POLL_S

REOPENING_TAKES_S = 4 * POLL_S  # a reading, a change that is under way, and the opening itself
_ENDS = "opened", "close", "cordon", "adopt"


class Packing:
    def __init__(self, referee):
        self.referee, self.fate, self.master = referee, referee.fate, referee.master
        self._wanted_s = collections.Counter()

    def was_last_packed(self, name):
        return self.referee.log.is_between(name, ["pack"], _ENDS)

    def is_closed(self, name):
        """And but for that, it would take jobs."""
        master = self.master
        is_fit = master.machines[name].serves and not master.is_disabled(name)
        return self.was_last_packed(name) and master.is_marked(name) and is_fit and master.hears(name)

    def judge_close(self, name):
        wishes, require = self.referee.wishes, self.fate.require
        require(self.referee.site.spreads_jobs, f"packing: {name} is closed, though the engine packs by itself")
        require(not wishes.pause, f"rule 7: {name} is closed for packing during a pause")
        require(name not in wishes.held, f"rule 3: {name} is closed for packing, though it is held")

    def advance(self, elapsed_s):
        fate, wishes = self.fate, self.referee.wishes
        closed = [name for name in self.master.machines if self.is_closed(name) and name not in wishes.maintained]
        if not closed or fate.is_hindered() or any(map(fate.is_hindered, closed)) or not self.referee.host.is_awake:
            self._wanted_s.clear()
            return
        causes = [f"{name} stays closed, though it is held" for name in closed if name in wishes.held]
        causes += [f"{name} stays closed during a pause" for name in closed if wishes.pause and not self._is_kept()]
        causes += [f"job {job.id} waits for a closed node" for job in self._jobs_that_need(closed)]
        self._wanted_s = collections.Counter({cause: self._wanted_s[cause] + elapsed_s for cause in causes})
        for cause, wanted_s in self._wanted_s.items():
            fate.require(wanted_s <= REOPENING_TAKES_S, f"packing: {cause}")

    def _is_kept(self):
        """A wide job's nodes open together, also in a pause. Rule 9 bounds that job's wait."""
        is_booting = any(machine.level == "booting" for machine in self.master.machines.values())
        return is_booting and any(job.width > 1 and not job.nodes for job in self.master.jobs)

    def _jobs_that_need(self, closed):
        """The first in line, which no other can pass."""
        master = self.master
        free = master.free_slots(name for name in master.machines if name in closed or master.takes_jobs(name))
        waiting = [job for job in master.jobs if not job.nodes][:1]
        if any(map(self.fate.is_hindered, free)):
            return []
        return [job for job in waiting if sum(slots >= job.share for slots in free.values()) >= job.width]
