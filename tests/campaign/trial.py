"""One seed: a storm of faults, and then a calm in which everything must come right."""

import dataclasses
import traceback

from controller.model.orders import Verb
from tests.campaign.admin import Admin
from tests.campaign.daemon import Host
from tests.campaign.fate import BrokenRuleError, Fate
from tests.campaign.idling import SLEEP_TAKES_S
from tests.campaign.machines import MachineRoom
from tests.campaign.oar import OarMaster
from tests.campaign.referee import Referee
from tests.campaign.sge import SgeMaster
from tests.campaign.sites import OWN_HOST, Site
from tests.campaign.slurm import SlurmMaster

MASTERS = {"sge": SgeMaster, "oar": OarMaster, "slurm": SlurmMaster}
STORM_S = 600.0
PATIENCE_S = 3000.0
MOST_JOBS = 6  # at a time; a longer queue would only keep all nodes on
ROUND_S = 60.0  # of the admin
FIRST_SEED_WITH_RACK_WORK = 10_000  # `maintenance --off`; the seeds below keep their stories


class Trial:
    def __init__(self, seed, site=None):
        """With a site of the caller's, nothing goes wrong by itself."""
        self.fate = fate = Fate(seed)
        if site is None:
            site = Site.draw(list(MASTERS)[seed % len(MASTERS)], fate.chance)
            fate.choose_faults(with_breakdowns=site.repairs == "all" or fate.chance.random() < 0.1)
        self.site = site
        self.room = MachineRoom(fate, site)
        self.master = MASTERS[site.engine](fate, self.room)
        self.host = Host(fate, site, self.master)
        self.referee = self.host.referee = Referee(self.host)
        self.admin = self.host.admin = Admin(self.referee)
        if seed >= FIRST_SEED_WITH_RACK_WORK:
            self.admin.work_on_racks()
        fate.tell(str(site))

    def has(self, words):
        """Each is a fault that may strike, a value of the site's, or the name of one that is set."""
        traits = {word for name, value in vars(self.site).items() if value for word in (name, value)}
        return traits.union(self.fate.rates).issuperset(words)

    def run(self):
        self._storm()
        self._calm()
        self._last_jobs()
        self.admin.order(Verb.RELEASE)
        self._until(self._is_as_it_began, "after `release`, every node is on, open and unmarked", takes_back=False)
        self.tick(5.0)
        self._until(self._has_just_checkpointed, "the ledger has a checkpoint", takes_back=False)
        self.referee.books.balance()

    def _storm(self):
        fate, site = self.fate, self.site
        jobs_per_s = fate.chance.choice([0.004, 0.008, 0.02])
        trickle_per_s = fate.chance.choice([0, 0.02, 0.05]) if site.spreads_jobs else 0  # for packing
        if fate.chance.random() < 0.6:  # or it would take the small jobs, which then wake nothing
            self.master.start_on(OWN_HOST, STORM_S)
        while fate.now < STORM_S:
            elapsed_s = fate.chance.choice([1.0, 2.0, 3.0])
            if len(self.master.jobs) < MOST_JOBS and fate.chance.random() < jobs_per_s * elapsed_s:
                width = min(fate.chance.choice([1, 1, 2, 2, 3, fate.chance.randint(1, site.size)]), site.size - 1)
                run_s = fate.chance.uniform(3, fate.chance.choice([40, 40, 40, 200]))
                for _ in range(fate.chance.choice([1, 1, 3]) if width == 1 else 1):
                    self.master.submit(width, run_s, share=1 if width == 1 else site.slots)
            if len(self.master.jobs) < MOST_JOBS and trickle_per_s and fate.chance.random() < trickle_per_s * elapsed_s:
                self.master.submit(1, fate.chance.uniform(10, 150), share=fate.chance.choice([1, 1, 1, 2]))
            self.tick(elapsed_s)

    def _calm(self):
        self.fate.rates = {}
        self.fate.tell("THE FAULTS STOP")
        while not self.host.is_awake or self.master.is_away:
            self.tick(3.0)
        if self.site.limit:  # or the widest jobs would never start
            self.fate.tell("admin: takes the limit out of the settings")
            self.host.kill()
            self.host.site = dataclasses.replace(self.site, limit="")
            self.host.settings = self.host.site.settings()
        self.tick(3.0)
        self._until(lambda: not self.master.jobs, "every job has run")
        # So that the last jobs find the nodes asleep, and none is left on unjudged.
        rested_at = self.fate.now + self.site.idle_s + SLEEP_TAKES_S + 10
        self._until(lambda: self.fate.now > rested_at, "")

    def _last_jobs(self):
        if self.fate.struck["disk fills"]:
            self.host.disk.full_until = self.fate.now + 300  # which may stop sleeps, and no wake
        self.master.submit(self.fate.chance.choice([2, 2, 3]) if self.site.size > 3 else 2, 5)
        self._until(lambda: not self.master.jobs, "a small job has run")
        self.master.submit(self.site.size, 5)
        self._until(lambda: not self.master.jobs, "a job has run on all nodes")
        self.host.disk.full_until = 0.0
        self.tick(3.0)

    def tick(self, elapsed_s):
        self.fate.now += elapsed_s
        self.room.advance(elapsed_s)
        self.master.advance(elapsed_s)
        self.referee.judge_jobs()
        self.host.advance(elapsed_s)
        self.referee.advance(elapsed_s)
        self.admin.advance(elapsed_s)

    def _until(self, condition, what, *, takes_back=True):
        deadline, round_at = self.fate.now + PATIENCE_S, self.fate.now
        while not condition():
            if self.fate.now > deadline:
                self.fate.require(False, f"never true: {what}")
            if self.fate.now >= round_at:
                round_at += ROUND_S
                if takes_back:
                    self.admin.take_back()
                self.admin.make_round()
            self.tick(5.0 if all(job.has_started for job in self.master.jobs) else 3.0)

    def _has_just_checkpointed(self):
        run = self.host.process.state["main"]
        return run.checkpointed_at == run.cluster.now

    def _is_as_it_began(self):
        master = self.master
        return all(
            machine.serves and master.takes_jobs(name) and not (master.closed_queues(name) or master.is_marked(name))
            for name, machine in self.room.machines.items()
        )


def try_seed(seed):
    """Returns the trial, and its failure in words: a broken rule, which begins with "at", or a traceback."""
    trial = Trial(seed)
    try:
        trial.run()
    except BrokenRuleError as error:
        for name, node in trial.host.process.nodes.items() if trial.host.process else ():
            trial.fate.tell(f"status: {name}: {node['state']}, {node['condition']}: {node['reason']}")
        return trial, str(error)
    except Exception:
        return trial, traceback.format_exc()
    return trial, ""
