"""The truth about each node's power, and the power driver that sees it through faulty devices."""

import math
from dataclasses import dataclass

from controller.errors import GridnapError
from controller.model.actions import HARD_OFF, Login, Power

BOOT_S = 30.0


@dataclass(eq=False)
class Machine:
    name: str
    level: str = "running"  # or halting, off, booting, hung
    since: float = -1000.0
    next_at: float = math.inf
    silent_since: float = -math.inf
    sick_until: float = 0.0
    login_until: float = 0.0
    bmc_says: str = ""  # "nothing", "on" or "off", whatever the truth
    bmc_until: float = 0.0
    troubled_at: float = -math.inf  # by anything that can make a wake fail
    job: object = None

    @property
    def runs(self):
        return self.level == "running"


class MachineRoom:
    def __init__(self, fate, names):
        self.fate = fate
        self.machines = {name: Machine(name) for name in names}
        self.hot_until = 0.0

    @property
    def is_hot(self):
        return self.fate.now < self.hot_until

    def advance(self, elapsed_s):
        fate = self.fate
        if not self.is_hot and fate.strikes("heat", "", elapsed_s):
            self.hot_until = fate.after(20, 200)
        for machine in self.machines.values():
            if fate.now >= machine.next_at:
                self.set(machine, "off" if machine.level == "halting" else "running")
            if fate.now >= machine.bmc_until:
                machine.bmc_says = ""
                if fate.strikes("silent BMC", machine.name, elapsed_s):
                    machine.bmc_says, machine.bmc_until = "nothing", fate.after(5, 120)
                elif fate.strikes("lying BMC", machine.name, elapsed_s):
                    machine.bmc_says, machine.bmc_until = fate.chance.choice(["on", "off"]), fate.after(5, 120)
            if machine.bmc_says or machine.level == "hung" or fate.now < machine.sick_until:
                machine.troubled_at = fate.now

    def set(self, machine, level, next_at=math.inf):
        if machine.runs:
            machine.silent_since = self.fate.now
        machine.level, machine.since, machine.next_at = level, self.fate.now, next_at
        self.fate.tell(f"{machine.name} is {level}")

    def press_button(self, machine):
        self.set(machine, "booting", self.fate.after(0.8 * BOOT_S, 1.2 * BOOT_S))

    def _is_struck(self, fault, machine):
        is_struck = self.fate.strikes(fault, machine.name)
        machine.troubled_at = self.fate.now if is_struck else machine.troubled_at
        return is_struck

    def _reach(self, machine, method):
        if machine.bmc_says == "nothing" and method != "wol":
            raise GridnapError("the BMC does not answer")

    def _answer(self, machine):
        if self._is_struck("switch errs but works", machine):
            raise GridnapError("the answer was lost")

    # The driver

    def switch_off(self, node, method):
        machine = self.machines[node]
        self._reach(machine, method)
        if method == HARD_OFF:
            self.set(machine, "off")
        elif machine.runs and not self._is_struck("ignored halt", machine):
            if self._is_struck("hung halt", machine):
                self.set(machine, "hung")
            else:
                self.set(machine, "halting", self.fate.after(1, 8))
        self._answer(machine)

    def switch_on(self, node, method):
        machine = self.machines[node]
        self._reach(machine, method)
        if machine.level == "off" and not self._is_struck("lost wake packet", machine):
            if self._is_struck("failed boot", machine):
                self.set(machine, "hung")
            elif self._is_struck("slow boot", machine):
                self.set(machine, "booting", self.fate.after(2 * BOOT_S, 6 * BOOT_S))
            else:
                self.press_button(machine)
            if self._is_struck("unhealthy boot", machine):
                machine.sick_until = self.fate.after(BOOT_S, 6 * BOOT_S)
        self._answer(machine)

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
        machine = self.machines[node]
        return machine.runs and not self._is_struck("lost probe", machine)
