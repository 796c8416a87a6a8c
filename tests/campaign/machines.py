"""The truth about each node's power, and the power driver that sees it through faulty devices."""

import math
from dataclasses import dataclass, field

from controller.errors import GridnapError
from controller.model.actions import HARD_OFF, Login, Power
from tests.campaign.sites import OWN_HOST

BOOT_S = 30.0
LONGEST_BOOT_S = 1.2 * BOOT_S  # but for a fault
LONGEST_HALT_S = 8.0


@dataclass(eq=False)
class Machine:
    name: str
    level: str = "running"  # or halting, off, booting, hung
    since: float = -1000.0
    next_at: float = math.inf
    has_daemon: bool = True  # the engine's
    silent_since: float = -math.inf
    sick_until: float = 0.0
    login_until: float = 0.0
    bmc_says: str = ""  # "nothing", "on" or "off", whatever the truth
    bmc_until: float = 0.0
    lost_signals: int = 0  # since its last boot began
    is_slow: bool = False  # in this boot
    has_ignored_halt: bool = False
    stuck_at: float = -math.inf  # last
    broke_at: float = -math.inf  # when it last went out of service by no doing of the daemon's
    is_broken: bool = False  # and has not served since
    jobs: list = field(default_factory=list)

    @property
    def runs(self):
        return self.level == "running"

    @property
    def serves(self):
        return self.level == "running" and self.has_daemon


class MachineRoom:
    def __init__(self, fate, site):
        self.fate, self.site = fate, site
        self.machines = {name: Machine(name) for name in site.names}
        self.hot_until = 0.0

    @property
    def is_hot(self):
        return self.fate.now < self.hot_until

    def is_stuck(self, machine):
        """A fault keeps it from being switched, or from coming into service."""
        is_bmc_wrong = machine.bmc_says and self.site.reads_power
        is_unwell = machine.is_broken or machine.level == "hung" or self.fate.now < machine.sick_until
        is_deaf = machine.lost_signals > 1 or machine.has_ignored_halt  # a method is tried twice
        return bool(is_bmc_wrong or is_unwell or is_deaf or machine.is_slow)

    def advance(self, elapsed_s):
        fate = self.fate
        if self.site.has_sensor and not self.is_hot and fate.strikes("heat", times=elapsed_s):
            self.hot_until = fate.after(20, 200)
        is_cut = fate.strikes("power cut", times=elapsed_s)
        for name, machine in self.machines.items():
            if fate.now >= machine.next_at:
                self.set(machine, "off" if machine.level == "halting" else "running")
            if self.site.reads_power and fate.now >= machine.bmc_until:
                self._upset_bmc(machine, elapsed_s)
            if name != OWN_HOST and machine.level != "off":
                self._wear(machine, elapsed_s, is_cut=is_cut)
            if self.is_stuck(machine):
                machine.stuck_at = fate.now
                fate.struck_at[name] = max(fate.struck_at[name], fate.now)

    def _upset_bmc(self, machine, elapsed_s):
        fate, machine.bmc_says = self.fate, ""
        if fate.strikes("silent BMC", machine.name, elapsed_s):
            machine.bmc_says, machine.bmc_until = "nothing", fate.after(5, 120)
        elif fate.strikes("lying BMC", machine.name, elapsed_s):
            machine.bmc_says, machine.bmc_until = fate.chance.choice(["on", "off"]), fate.after(5, 120)

    def _wear(self, machine, elapsed_s, *, is_cut):
        fate = self.fate
        if is_cut or fate.strikes("node crashes", machine.name, elapsed_s):
            self.break_down(machine, "off")
        elif machine.runs and fate.strikes("node hangs", machine.name, elapsed_s):
            self.break_down(machine, "hung")
        elif machine.serves and fate.strikes("engine daemon dies", machine.name, elapsed_s):
            self.break_down(machine, "running")

    def break_down(self, machine, level):
        if level != "running":
            self.set(machine, level)
        elif machine.serves:
            machine.has_daemon, machine.silent_since = False, self.fate.now
        machine.is_broken, machine.broke_at = True, self.fate.now

    def set(self, machine, level, next_at=math.inf):
        if machine.serves:
            machine.silent_since = self.fate.now
        machine.level, machine.since, machine.next_at = level, self.fate.now, next_at
        machine.has_daemon, machine.login_until, machine.lost_signals = True, 0.0, 0
        machine.is_slow = machine.has_ignored_halt = False
        machine.is_broken &= level != "running"
        self.fate.tell(f"{machine.name} is {level}")

    def boot(self, machine):
        self.set(machine, "booting", self.fate.after(0.8 * BOOT_S, LONGEST_BOOT_S))

    def _reach(self, machine, method):
        if machine.bmc_says == "nothing" and method != "wol":
            raise GridnapError("the BMC does not answer")

    def _answer(self, node):
        if self.fate.strikes("switch errs but works", node):
            raise GridnapError("the answer was lost")

    # The driver

    def switch_off(self, node, method):
        fate, machine = self.fate, self.machines[node]
        self._reach(machine, method)
        if method == HARD_OFF:
            self.set(machine, "off")
        elif machine.runs and fate.strikes("ignored halt", node):
            machine.has_ignored_halt = True
        elif machine.runs and fate.strikes("hung halt", node):
            self.set(machine, "hung")
        elif machine.runs:
            self.set(machine, "halting", fate.after(1, LONGEST_HALT_S))
        self._answer(node)

    def switch_on(self, node, method):
        fate, machine = self.fate, self.machines[node]
        self._reach(machine, method)
        if machine.level == "off" and fate.strikes("lost wake packet", node):
            machine.lost_signals += 1
        elif machine.level == "off":
            if fate.strikes("failed boot", node):
                self.set(machine, "hung")
            elif fate.strikes("slow boot", node):
                self.set(machine, "booting", fate.after(2 * BOOT_S, 6 * BOOT_S))
                machine.is_slow = True
            else:
                self.boot(machine)
            if fate.strikes("unhealthy boot", node):
                machine.sick_until = fate.after(BOOT_S, 6 * BOOT_S)
        self._answer(node)

    def restart_daemon(self, node):
        machine = self.machines[node]
        if not machine.runs:
            raise GridnapError("no answer")
        machine.has_daemon, machine.is_broken = True, False
        self.fate.tell(f"{node} has its engine daemon")

    def power(self, node):
        machine = self.machines[node]
        self._reach(machine, "status")
        return Power(machine.bmc_says or ("off" if machine.level == "off" else "on"))

    def veto(self, node):
        return "someone is logged in" if self.fate.now < self.machines[node].login_until else ""

    def health(self, node):
        return "its disk is not mounted" if self.fate.now < self.machines[node].sick_until else ""

    def try_login(self, node):
        return (Login.WORKS, "") if self.machines[node].runs else (Login.SILENT, "no answer")

    def answers(self, node):
        return self.machines[node].serves and not self.fate.strikes("lost probe", node)
