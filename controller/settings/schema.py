"""Every setting, with its default. docs/settings.md explains them."""

import re
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, field_validator, model_validator

from controller.names import HostIndex, fold, short
from controller.settings import values
from controller.settings.care import AlertSettings, Lending, RepairSettings
from controller.settings.devices import BmcSettings, Outlet, Outlets, PduSettings, RedfishAddress
from controller.settings.file import DEFAULT_STATE_DIR
from controller.settings.meters import MeterSettings
from controller.settings.room import Circuit, SensorSettings, UpsSettings
from controller.settings.table import AnyCase, Name, OneOrMore, Table

DEFAULT_WEB_PORT = 8740

SleepMethod = Annotated[Literal["ssh", "ipmi", "redfish", "pdu", "command"], AnyCase]
WakeMethod = Annotated[Literal["wol", "ipmi", "redfish", "pdu", "command"], AnyCase]
_SUSPENDS = re.compile(r"suspend|hybrid-sleep|systemctl sleep|s2ram|s2idle|\b(mem|freeze|standby)\b")


class WebSettings(Table):
    listen: Annotated[values.Address, PlainValidator(lambda value: values.parse_address(value, DEFAULT_WEB_PORT))] = (
        values.Address("127.0.0.1", DEFAULT_WEB_PORT)
    )


class SshSettings(Table):
    client: Annotated[Literal["paramiko", "system"], AnyCase] = "paramiko"
    jump: values.JumpHosts = ()
    user: str = "root"
    port: int = Field(22, ge=1, le=65535)
    key_file: values.FilePath | None = None
    known_hosts: values.FilePath = Field(default_factory=lambda: Path("~/.ssh/known_hosts").expanduser())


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


class Hours(Table):
    days: values.Weekdays = frozenset(range(7))
    from_minute: values.MinuteOfDay = Field(0, alias="from")
    to_minute: values.MinuteOfDay = Field(24 * 60, alias="to")
    idle_s: values.Seconds | None = Field(None, alias="idle")
    spare: int | None = Field(None, ge=0)
    sleep: bool = True
    power_cap_watts: float | None = Field(None, gt=0, alias="power_cap")


class ClusterSettings(Table):
    name: Name = "main"
    engine: Annotated[Literal["sge", "oar", "slurm"], AnyCase]
    master: values.HostName | None = None
    ssh: SshSettings | None = None
    environment: dict[str, str] = Field(default_factory=dict)
    engine_timeout_s: values.PositiveSeconds = Field(30.0, alias="engine_timeout")
    trigger_scheduler: bool = True
    wake_for_best_effort: bool = False
    poll_s: values.PositiveSeconds = Field(10.0, alias="poll")
    policy: Annotated[Literal["adaptive", "timeout"], AnyCase] = "adaptive"
    delay_budget_s: values.Seconds = Field(20.0, alias="delay_budget")
    idle_s: values.Seconds = Field(600.0, alias="idle")
    spare: int = Field(0, ge=0)
    min_on_s: values.Seconds = Field(300.0, alias="min_on")
    timezone: values.TimeZone | None = None
    hours: Annotated[tuple[Hours, ...], OneOrMore] = ()
    wakes_per_minute: int = Field(120, ge=1)
    sleeps_per_minute: int = Field(60, ge=1)
    max_nodes_asleep: int | None = Field(None, ge=0)
    max_cycles_per_day: int | None = Field(None, ge=1)
    proofs_at_once: int = Field(2, ge=1)
    max_asleep_s: values.PositiveSeconds | None = Field(None, alias="max_asleep")
    stage_size: int = Field(10, ge=1)
    power_cap_watts: float | None = Field(None, gt=0, alias="power_cap")
    shed_every_s: values.PositiveSeconds = Field(120.0, alias="shed_every")
    repair: RepairSettings = RepairSettings.model_validate({})
    lending: Annotated[tuple[Lending, ...], OneOrMore] = ()
    nodes: Annotated[tuple[NodeGroup, ...], Field(min_length=1), OneOrMore]

    @model_validator(mode="before")
    @classmethod
    def _idle_alone_means_timeout(cls, given: object) -> object:
        if isinstance(given, dict) and "idle" in given and "delay_budget" not in given:
            return {"policy": "timeout", **given}
        return given

    @cached_property
    def groups(self) -> dict[str, NodeGroup]:
        """Each controlled node, with its settings."""
        return {name: group for group in self.nodes for name in group.names}

    @property
    def uses_ssh(self) -> bool:
        if self.repair.restart_command or self.repair.power_cycle:
            return True
        return bool(self.master) or any("ssh" in g.sleep or g.health_command or g.wol_from for g in self.nodes)


class Settings(Table):
    state_dir: values.FilePath = DEFAULT_STATE_DIR
    database: str | None = Field(None, repr=False)
    database_password_file: values.FilePath | None = None
    admin_group: str | None = None
    dry_run: bool = False
    web: WebSettings = WebSettings()
    ssh: SshSettings | None = None
    meters: MeterSettings = MeterSettings.model_validate({})
    alerts: AlertSettings | None = None
    circuits: Annotated[tuple[Circuit, ...], OneOrMore] = Field((), alias="circuit")
    sensors: Annotated[tuple[SensorSettings, ...], OneOrMore] = Field((), alias="sensor")
    upses: Annotated[tuple[UpsSettings, ...], OneOrMore] = Field((), alias="ups")
    pdus: Annotated[tuple[PduSettings, ...], OneOrMore] = Field((), alias="pdu")
    clusters: Annotated[tuple[ClusterSettings, ...], Field(min_length=1), OneOrMore] = Field(alias="cluster")

    @field_validator("database")
    @classmethod
    def _is_known_database(cls, url: str | None) -> str | None:
        scheme, found, rest = (url or "").strip().partition("://")
        if found and scheme in ("mysql", "mariadb", "mysql+pymysql", "mariadb+pymysql"):
            return f"mysql+pymysql://{rest}"
        if found and scheme == "sqlite" and rest.startswith("//"):
            return f"sqlite://{rest}"
        raise ValueError('write "mysql+pymysql://user@host/database" or "sqlite:////absolute/path"')

    @model_validator(mode="after")
    def _outlets_have_their_pdus(self) -> Self:
        pdus, problems = {pdu.name: pdu for pdu in self.pdus}, []
        if len(pdus) < len(self.pdus):
            problems.append("two [[pdu]] tables have the same name; give each its own")
        for group in (group for cluster in self.clusters for group in cluster.nodes):
            for outlet in (outlet for outlets in group.outlets.values() for outlet in outlets):
                if not (pdu := pdus.get(outlet.pdu)):
                    problems.append(f'outlets: no PDU is named {outlet.pdu}; add a [[pdu]] with name = "{outlet.pdu}"')
                elif problem := pdu.index_problem(outlet):
                    problems.append(f"outlets: {problem}")
                elif "pdu" in group.wake and not (
                    pdu.snmp.user or pdu.snmp.community_file or pdu.snmp.write_community_file
                ):
                    problems.append(f"the PDU {pdu.name} needs a login to switch; add snmp.community_file or snmp.user")
        if problems:
            raise ValueError("\n".join(dict.fromkeys(problems)))
        return self

    @model_validator(mode="after")
    def _limits_and_loans_have_their_nodes(self) -> Self:
        problems = []
        for key, tables in ("circuit", self.circuits), ("sensor", self.sensors), ("ups", self.upses):
            if len({table.name for table in tables}) < len(tables):
                problems.append(f"two [[{key}]] tables have the same name; give each its own")
            for table in tables:
                if unknown := [name for name in table.nodes or () if not self.node_index.find(name)]:
                    problems.append(f"{key} {table.name}: {fold(unknown)} is not under cluster.nodes; name it there")
        for cluster in (cluster for cluster in self.clusters if cluster.lending):
            own = HostIndex(cluster.groups)
            if cluster.engine != "sge":
                problems.append(f"cluster {cluster.name}: only Grid Engine has lending; drop [[cluster.lending]]")
            if unknown := [name for rule in cluster.lending for name in rule.nodes if not own.find(name)]:
                problems.append(f"lending: {fold(unknown)} is not among the nodes of {cluster.name}; name it there")
        if problems:
            raise ValueError("\n".join(problems))
        return self

    @cached_property
    def node_index(self) -> HostIndex:
        return HostIndex(name for cluster in self.clusters for name in cluster.groups)

    def ssh_of(self, cluster: ClusterSettings) -> SshSettings | None:
        """The cluster's own keys over those of the [ssh] table."""
        if self.ssh is None or cluster.ssh is None:
            return cluster.ssh or self.ssh
        return self.ssh.model_copy(update={key: getattr(cluster.ssh, key) for key in cluster.ssh.model_fields_set})

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        problems = []
        if len({cluster.name for cluster in self.clusters}) < len(self.clusters):
            problems.append("two [[cluster]] tables have the same name; give each its own")
        groups = [group for cluster in self.clusters for group in cluster.nodes]
        counts = Counter(name.lower() for group in groups for name in group.names)
        twice = [name for name, n in counts.items() if n > 1 or (short(name) != name and short(name) in counts)]
        if twice:
            problems.append(f"{fold(twice)}: named twice under cluster.nodes; keep each node in one group")
        if any(cluster.uses_ssh and not self.ssh_of(cluster) for cluster in self.clusters):
            problems.append(
                'sleep = ["ssh"], health_command, wol_from, master and some repairs use SSH; add an [ssh] table'
            )
        if problems:
            raise ValueError("\n".join(problems))
        return self
