"""The settings of one group of like nodes."""

import re
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from controller.names import HostIndex, fold
from controller.settings import values
from controller.settings.devices import BmcSettings, Outlet, Outlets, RedfishAddress
from controller.settings.pools import Characteristics
from controller.settings.table import AnyCase, Name, OneOrMore, Table

SleepMethod = Annotated[Literal["ssh", "ipmi", "redfish", "pdu", "command"], AnyCase]
WakeMethod = Annotated[Literal["wol", "ipmi", "redfish", "pdu", "command"], AnyCase]
_SUSPENDS = re.compile(r"suspend|hybrid-sleep|systemctl sleep|s2ram|s2idle|\b(mem|freeze|standby)\b")


class SiteCommands(Table):
    sleep: values.Argv | None = None
    wake: values.Argv | None = None
    status: values.Argv | None = None
    veto: values.Argv | None = None
    health: values.Argv | None = None
    before_sleep: values.Argv | None = None
    after_wake: values.Argv | None = None
    timeout_s: values.PositiveSeconds = Field(60.0, alias="timeout")


class WattSettings(Table):
    """What is not given is scaled from the Batsim node model: 95 W idle, 190 busy, 125 booting, 100 halting."""

    idle: values.Watts = 95.0
    busy: values.Watts = Field(default_factory=lambda given: 2 * given["idle"])
    off: values.Watts = Field(default_factory=lambda given: min(10.0, given["idle"]))
    boot: values.Watts = Field(default_factory=lambda given: given["idle"] + (given["busy"] - given["idle"]) * 30 / 95)
    halt: values.Watts = Field(default_factory=lambda given: given["idle"] + (given["busy"] - given["idle"]) * 5 / 95)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.off <= self.idle <= self.busy:
            raise ValueError(f"expected off <= idle <= busy, but they are {self.off:g}, {self.idle:g}, {self.busy:g}")
        return self


class NodeGroup(Table):
    names: values.NodeNames
    name: Name | None = Field(None, alias="group")
    sleep: Annotated[tuple[SleepMethod, ...], Field(min_length=1), OneOrMore]
    wake: Annotated[tuple[WakeMethod, ...], Field(min_length=1), OneOrMore]
    sleep_command: str = "systemctl poweroff"
    health_command: str | None = None
    broadcast: str | None = None
    wol_from: values.HostName | None = None
    mac: dict[str, values.Mac] = Field(default_factory=dict)
    bmc: BmcSettings | None = None
    outlets: dict[str, Outlets] = Field(default_factory=dict)
    outlet_settle_s: values.PositiveSeconds = Field(300.0, alias="outlet_settle")
    outlet_off_s: values.Seconds = Field(10.0, alias="outlet_off")
    standby_watts: values.Watts | None = None
    hard_off: bool = False
    importance: int = 0
    commands: SiteCommands = SiteCommands.model_validate({})
    inhibit_file: str = "/run/gridnap/inhibit"
    max_load: float | None = Field(None, ge=0)
    boot_timeout_s: values.PositiveSeconds | None = Field(None, alias="boot_timeout")
    halt_timeout_s: values.PositiveSeconds = Field(300.0, alias="halt_timeout")
    watts: WattSettings = WattSettings()
    characteristics: Characteristics = Field(default_factory=dict)

    @cached_property
    def label(self) -> str:
        return self.name or fold(self.names)

    @field_validator("bmc")
    @classmethod
    def _protocol_follows_methods(cls, bmc: BmcSettings | None, info: ValidationInfo) -> BmcSettings | None:
        methods = info.data.get("sleep", ()) + info.data.get("wake", ())
        if bmc and "redfish" in methods and "ipmi" not in methods:
            return bmc.model_copy(update={"protocol": "redfish"})
        if bmc and "ipmi" in methods and bmc.protocol == "redfish":
            raise ValueError('the method "ipmi" does not go with protocol = "redfish"; write "redfish" in its place')
        return bmc

    @model_validator(mode="after")
    def _outlets_are_safe(self) -> Self:
        index = HostIndex(self.names if self.outlets else ())
        if unknown := [name for name in self.outlets if not index.find(name)]:
            raise ValueError(f"outlets: {unknown[0]} is not among this group's names; give each node a line of its own")
        if "pdu" not in self.sleep + self.wake:
            return self
        if not self.outlets:
            raise ValueError(f'"pdu" needs outlets = {{ "{self.names[0]}" = "rack1:7" }}, and a [[pdu]] of that name')
        if "pdu" in self.sleep and (self.sleep[0] == "pdu" or self.sleep[-1] != "pdu"):
            raise ValueError('an outlet is cut only after a shutdown; put "pdu" last, as in sleep = ["ssh", "pdu"]')
        if "pdu" in self.sleep and self.wake[0] != "pdu":
            raise ValueError('nothing else wakes a node whose outlets are cut; put "pdu" first in wake')
        lines = {"ssh": self.sleep_command, "command": " ".join(self.commands.sleep or ())}
        if any(_SUSPENDS.search(lines.get(method, "")) for method in self.sleep):
            raise ValueError('a suspended node must keep its power; drop "pdu", or have the sleep command power off')
        return self

    @model_validator(mode="after")
    def _methods_have_their_means(self) -> Self:
        missing = []
        if ("ipmi" in self.sleep + self.wake or self.hard_off) and not self.bmc:
            missing.append('IPMI needs bmc = { address = "{name}-bmc", user = "...", password_file = "..." }')
        if "redfish" in self.sleep + self.wake and not self.bmc:
            missing.append('Redfish needs bmc = { address = "{name}-bmc", user = "...", password_file = "..." }')
        if "ipmi" in self.sleep + self.wake and any(getattr(self.bmc_of(n), "system_path", "") for n in self.names):
            missing.append('IPMI cannot pick the system that the path of bmc.address names; use "redfish" alone')
        if "command" in self.sleep and not self.commands.sleep:
            missing.append('sleep by "command" needs commands.sleep = ["site-power", "off", "{name}"]')
        if "command" in self.wake and not self.commands.wake:
            missing.append('wake by "command" needs commands.wake = ["site-power", "on", "{name}"]')
        if self.hard_off and self.commands.status:
            missing.append(
                "hard_off needs the BMC's own power reading as proof that it is the node's; drop commands.status"
            )
        if missing:
            raise ValueError("; ".join(missing))
        return self

    @cached_property
    def _with_mac(self) -> HostIndex:
        return HostIndex(self.mac)

    def mac_of(self, node: str) -> str | None:
        return self.mac.get(self._with_mac.find(node) or "")

    def bmc_of(self, node: str) -> values.Address | RedfishAddress | None:
        return self.bmc.address_of(node) if self.bmc else None

    def wake_methods_of(self, node: str) -> tuple[str, ...]:
        bmc, outlets = self.bmc_of(node), self.outlets_of(node)
        means = {"wol": self.mac_of(node), "ipmi": bmc, "redfish": bmc, "pdu": outlets, "command": self.commands.wake}
        return tuple(method for method in self.wake if means[method])

    @cached_property
    def _with_outlets(self) -> HostIndex:
        return HostIndex(self.outlets)

    def outlets_of(self, node: str) -> tuple[Outlet, ...]:
        return self.outlets.get(self._with_outlets.find(node) or "", ())

    def cuts_outlets(self, node: str) -> bool:
        return "pdu" in self.sleep and bool(self.outlets_of(node))

    @property
    def halt_methods(self) -> tuple[str, ...]:
        """Those that shut a node down; the cut of its outlets comes after."""
        return tuple(method for method in self.sleep if method != "pdu")

    @property
    def standby_limit_watts(self) -> float:
        """The most that a node which has shut down may draw from its outlets."""
        guess_watts = self.watts.off + (self.watts.idle - self.watts.off) / 4
        return guess_watts if self.standby_watts is None else self.standby_watts

    def has_bmc_reading(self, node: str) -> bool:
        """Whether the power reading of the node, halted and with live outlets, is the BMC's own."""
        return bool(self.bmc_of(node)) and not self.commands.status

    def can_force(self, node: str) -> bool:
        """Whether it has the means for a hard off. Whether that is allowed is another setting's matter."""
        return bool(self.bmc_of(node))

    @property
    def reads_power(self) -> bool:
        return bool(self.bmc or self.commands.status or self.outlets)
