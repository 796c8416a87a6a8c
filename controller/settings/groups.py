"""The settings of one group of like nodes."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationInfo, field_validator, model_validator

from controller.names import HostIndex, expand, fold
from controller.settings import values
from controller.settings.devices import BmcSettings, Outlet, Outlets, RedfishAddress
from controller.settings.pools import Characteristics
from controller.settings.values import AnyCase, Name, OneOrMore, Table

SleepMethod = Annotated[Literal["ssh", "ipmi", "redfish", "pdu", "command"], AnyCase]
WakeMethod = Annotated[Literal["wol", "ipmi", "redfish", "pdu", "command"], AnyCase]
_SUSPENDS = re.compile(r"suspend|hybrid-sleep|systemctl sleep|s2ram|s2idle|\b(mem|freeze|standby)\b")


class SiteCommands(Table):
    sleep: values.Argv | None = None
    """What the sleep method `"command"` runs."""
    wake: values.Argv | None = None
    """What the wake method `"command"` runs."""
    status: values.Argv | None = None
    """Exits with 0 for on, 1 for off, and anything else for unknown."""
    veto: values.Argv | None = None
    """The node sleeps only if it exits with 0. Its output is shown as the reason."""
    health: values.Argv | None = None
    """Like `health_command`, but run on the daemon's host."""
    before_sleep: values.Argv | None = None
    """A [hook](alerts.md#hooks) before each sleep."""
    after_wake: values.Argv | None = None
    """A hook after each wake."""
    timeout_s: values.TimeoutSeconds = Field(60.0, alias="timeout")
    """The deadline of these, of `health_command` and of `restart_command`."""


class WattSettings(Table):
    """What is not given is scaled from the Batsim node model: 95 W idle, 190 busy, 125 booting, 100 halting."""

    idle: values.Watts = 95.0
    """On, with no job."""
    busy: values.Watts = Field(default_factory=lambda given: 2 * given["idle"])
    """With every slot in use. Default: twice `idle`."""
    off: values.Watts = Field(default_factory=lambda given: min(10.0, given["idle"]))
    """Asleep. Default: 10, or `idle` if that is less."""
    boot: values.Watts = Field(default_factory=lambda given: given["idle"] + (given["busy"] - given["idle"]) * 30 / 95)
    """While it boots. Default: 32% of the way from `idle` to `busy`."""
    halt: values.Watts = Field(default_factory=lambda given: given["idle"] + (given["busy"] - given["idle"]) * 5 / 95)
    """While it shuts down. Default: 5% of that way."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.off <= self.idle <= self.busy:
            raise ValueError(f"expected off <= idle <= busy, but they are {self.off:g}, {self.idle:g}, {self.busy:g}")
        return self

    def at_load(self, share: float) -> float:
        """With that share of its slots in use."""
        return self.idle + (self.busy - self.idle) * share


class NodeGroup(Table):
    names: values.NodeNames
    """A range, or a list of them."""
    name: Name | None = Field(None, alias="group")
    """What the page and the reports call these nodes. Tables may share one. Default: the names."""
    sleep: Annotated[tuple[SleepMethod, ...], Field(min_length=1), OneOrMore]
    """Methods, tried in order: `"ssh"`, `"ipmi"`, `"redfish"`, `"command"`; and last, `"pdu"`."""
    wake: Annotated[tuple[WakeMethod, ...], Field(min_length=1), OneOrMore]
    """Methods, tried in order: `"wol"`, `"ipmi"`, `"redfish"`, `"pdu"`, `"command"`."""
    sleep_command: str = "systemctl poweroff"
    """A shell line that `"ssh"` runs on the node; or `"systemctl suspend"`."""
    health_command: str | None = None
    """A shell line, run on the node over SSH. The node reopens only once it exits with 0, [except on
    Slurm](slurm.md#limits)."""
    broadcast: str | None = None
    """Where magic packets go, such as `"192.0.2.255"`. Default: the interface that leads to the node."""
    wol_from: values.HostName | None = None
    """Send the magic packets from this host, over SSH: for nodes on another network. Default: the daemon's host."""
    mac: dict[str, values.Mac] = Field(default_factory=dict)
    """By node: `{ node01 = "02:00:00:00:00:01" }`."""
    bmc: BmcSettings | None = None
    """The nodes' [BMCs](hardware.md#bmcs)."""
    outlets: dict[str, Outlets] = Field(default_factory=dict)
    """By node, one `"PDU:NUMBER"` or a list. In a chain, give the whole index: `"a:2.7"`, or on a Sentry4
    `"a:2.1.7"`."""
    outlet_settle_s: values.PositiveSeconds = Field(300.0, alias="outlet_settle")
    """Silence that counts as a shutdown where nothing better is known. Make it longer than your slowest one."""
    outlet_off_s: values.Seconds = Field(10.0, alias="outlet_off")
    """The least time that an outlet stays off."""
    standby_watts: values.Watts | None = None
    """The most that a node draws once it has shut down. Default: a quarter of the way from `watts.off` to
    `watts.idle`."""
    hard_off: bool = False
    """Cut the power through the BMC if a shutdown hangs."""
    importance: int = 0
    """Under a [limit](limits.md), higher is shed later."""
    commands: SiteCommands = SiteCommands.model_validate({})
    """Each is a list of words, in which `{name}` is the node, and runs on the daemon's host."""
    inhibit_file: str = "/run/gridnap/inhibit"
    """While it exists on a node, that node stays awake."""
    ignore_processes: Annotated[tuple[str, ...], OneOrMore] = ()
    """Programs that are always busy and are nobody's work, named as `why` names them. They and their children keep
    no node [awake](ssh.md#what-keeps-a-node-on)."""
    max_load: float | None = Field(None, ge=0)
    """A node with more load than this for each core stays awake. OAR reports no load, so leave it off there. Default:
    off."""
    boot_timeout_s: values.PositiveSeconds | None = Field(None, alias="boot_timeout")
    """How long a boot may take. Default: 3 times the measured boot, at least 1m; 10m until measured."""
    halt_timeout_s: values.PositiveSeconds = Field(300.0, alias="halt_timeout")
    """How long each sleep method may take."""
    watts: WattSettings = WattSettings()
    """What a node draws. The defaults are those of Batsim's node model, rounded. [Meters](meters.md) go before these
    figures, and reports say what they rest on."""
    characteristics: Characteristics = Field(default_factory=dict)
    """Adds to a pool's, for these nodes."""

    @model_validator(mode="wrap")
    @classmethod
    def _note_struck_out(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        group = validate(given)
        if isinstance(given, dict) and "!" in (ranges := ",".join(values.as_list(given["names"]))):
            vars(group)["struck_out"] = tuple(set(expand(ranges.replace("!", ","))).difference(group.names))
        return group

    @cached_property
    def struck_out(self) -> tuple[str, ...]:
        """The node07 of `node[01-40]!node07`. Only the validator above sees how the range was written."""
        return ()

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
