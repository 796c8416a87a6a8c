"""One seed: a storm of faults, and then a calm in which everything must come right."""

import functools
import math
import tomllib

from controller import status
from controller.model.orders import Verb
from controller.settings.schema import Settings
from tests.campaign.admin import Admin
from tests.campaign.books import Books
from tests.campaign.daemon import Host
from tests.campaign.fate import Fate
from tests.campaign.machines import MachineRoom
from tests.campaign.oar import OarMaster
from tests.campaign.referee import Referee
from tests.campaign.sge import SgeMaster
from tests.campaign.slurm import SlurmMaster

MASTERS = {"sge": SgeMaster, "oar": OarMaster, "slurm": SlurmMaster}
STORM_S = 700.0
PATIENCE_S = 3000.0
CONTROLLED = ["n1", "n2", "n3"]
_COMMANDS = 'sleep = "command"\nwake = "command"\ncommands.sleep = ["x"]\ncommands.wake = ["x"]\n'
_BMC = 'sleep = "ipmi"\nbmc = { address = "{name}-bmc", user = "u", password_file = "p" }\n'
_MACS = ", ".join(f'n{number} = "02:00:00:00:00:0{number}"' for number in range(4))
WIRINGS = (
    _COMMANDS,
    _COMMANDS + 'commands.status = ["x"]\ncommands.health = ["x"]',
    _BMC + 'wake = "ipmi"',
    _BMC + f'wake = ["wol", "ipmi"]\nhard_off = true\nbroadcast = "127.0.0.1"\nmac = {{ {_MACS} }}',
)
POLICIES = ('idle = "10s"', 'idle = "25s"', 'idle = "10s"\nspare = 1', 'idle = "10s"\nrepair.retry_quarantined = true')


@functools.cache
def _settings(engine, wiring, policy, has_sensor):
    """n0 is named, but is the daemon's own host."""
    cluster = f'engine = "{engine}"\npoll = "5s"\nmin_on = "0s"\ntimezone = "UTC"\n{policy}'
    nodes = f'names = "n[0-3]"\nhalt_timeout = "40s"\n{wiring}'
    sensor = '[[sensor]]\nname = "aisle"\naddress = "x"\noid = "1.3.6.1"\nmax_celsius = 30' if has_sensor else ""
    return Settings.model_validate(tomllib.loads(f"{sensor}\n[[cluster]]\n{cluster}\n[[cluster.nodes]]\n{nodes}"))


class Trial:
    def __init__(self, seed):
        self.fate = fate = Fate(seed)
        self.engine = list(MASTERS)[seed % len(MASTERS)]
        wiring, policy = fate.chance.choice(WIRINGS), fate.chance.choice(POLICIES)
        settings = _settings(self.engine, wiring, policy, has_sensor="heat" in fate.rates)
        self.room = MachineRoom(fate, [*CONTROLLED, "n0"])
        self.master = MASTERS[self.engine](fate, self.room)
        self.referee = Referee(fate, self.master, settings.clusters[0].groups["n1"], CONTROLLED)
        self.host = self.referee.host = Host(fate, settings, self.master, self.referee)
        self.master.host_epoch_s = self.host.epoch_s
        self.admin = Admin(fate, self.host, self.master, self.referee, CONTROLLED)
        self.books = Books(fate, self.host, self.room.machines)
        fate.tell(f"{self.engine}; {wiring}; {policy}".replace("\n", "; "))

    def run(self):
        self._storm()
        self.fate.rates = {}
        self.fate.tell("THE FAULTS STOP")
        self._until(lambda: self.host.is_awake and not self.master.is_away, "the daemon is back")
        self._tidy()
        self._tick(1.0)
        if self.fate.struck["disk fills"]:
            self.host.disk.full_until = math.inf  # which may stop sleeps, and no wake
        self.master.submit(len(self.room.machines), 5)
        self._until(lambda: not self.master.jobs, "every job has run, one of them on all nodes", self._tidy)
        self.host.disk.full_until = 0.0
        self._until(lambda: not self.host.process.journal_error, "the disk has room")
        self.admin.order(Verb.RELEASE)
        self._until(self._is_as_it_began, "after `release`, every node is on, open and unmarked", self._tidy_hardware)
        self.books.balance()

    def _storm(self):
        fate, jobs_per_s = self.fate, self.fate.chance.choice([0.006, 0.012, 0.025])
        while fate.now < STORM_S:
            elapsed_s = fate.chance.choice([1.0, 2.0, 3.0])
            if fate.chance.random() < jobs_per_s * elapsed_s:
                self.master.submit(fate.chance.choice([1, 2, 2, 3, 4]), fate.chance.uniform(3, 40))
            self._tick(elapsed_s)

    def _tick(self, elapsed_s):
        self.fate.now += elapsed_s
        self.room.advance(elapsed_s)
        self.master.advance(elapsed_s)
        self.referee.judge_jobs()
        self.host.advance(elapsed_s)
        self.admin.advance(elapsed_s)
        if self.fate.now % 20 < elapsed_s:
            self.books.watch(20)

    def _until(self, condition, what, chore=lambda: None):
        deadline = self.fate.now + PATIENCE_S
        while not condition():
            if self.fate.now > deadline:
                self.fate.require(False, f"never true: {what}; {[(n['state'], n['reason']) for n in self._shown()]}")
            if self.fate.now % 60 < 5:
                chore()
            self._tick(5.0)

    def _shown(self):
        return status.describe_nodes(self.host.process.state["main"], CONTROLLED)

    def _tidy(self):
        """The admin takes back their own doings, and sees to no node but those that gridnap shows as quarantined."""
        referee, admin = self.referee, self.admin
        for name in CONTROLLED:
            if referee.meant_disables[name]:
                admin.enable(name)
        for node in self._shown():
            if node["reason"].startswith("held by"):
                admin.order(Verb.UNHOLD, node["name"])
            if node["maintenance"]:
                admin.order(Verb.END_MAINTENANCE, node["name"])
        if self.host.process.cluster.record.pause:
            admin.order(Verb.RESUME)
        self._tidy_hardware()

    def _tidy_hardware(self):
        for node in self._shown():
            name = node["name"]
            is_told_to = "reboot it" in node["reason"] and not self.master.takes_jobs(name)
            if self.room.machines[name].level == "hung" or is_told_to:
                self.admin.reset(name)
            if node["state"] == "quarantined":
                self.admin.order(Verb.UNHOLD, name)
            # With its mark deleted and the journal lost, nothing tells that it was a sleeper.
            if name in self.master.unmarked_by_admin and node["condition"] == "down" and self.fate.struck["state lost"]:
                self.admin.press_button(name)

    def _is_as_it_began(self):
        master = self.master
        return all(
            machine.runs and master.takes_jobs(name) and not (master.closed_queues(name) or master.is_marked(name))
            for name, machine in self.room.machines.items()
        )
