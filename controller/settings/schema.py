"""Every setting, with its default. docs/settings.md explains them."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from controller.names import HostIndex, fold, short
from controller.settings import values
from controller.settings.care import AlertSettings, Lending, RepairSettings
from controller.settings.devices import PduSettings
from controller.settings.energy import EnergySettings
from controller.settings.file import DEFAULT_STATE_DIR
from controller.settings.groups import NodeGroup
from controller.settings.mail import MailSettings
from controller.settings.meters import MeterSettings
from controller.settings.pools import ClusterDispatch, DispatchSettings, LicenceSettings, PoolSettings
from controller.settings.room import Circuit, SensorSettings, UpsSettings
from controller.settings.table import AnyCase, Name, OneOrMore, Table
from controller.settings.web import WebSettings


class SshSettings(Table):
    client: Annotated[Literal["paramiko", "system"], AnyCase] = "paramiko"
    jump: values.JumpHosts = ()
    user: str = "root"
    port: int = Field(22, ge=1, le=65535)
    key_file: values.FilePath | None = None
    known_hosts: values.FilePath = Field(default_factory=lambda: Path("~/.ssh/known_hosts").expanduser())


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
    dispatch: ClusterDispatch = ClusterDispatch.model_validate({})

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
    def best_effort_wakes_nodes(self) -> bool:
        """To the other engines it is an ordinary job."""
        return self.wake_for_best_effort or self.engine != "oar"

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
    # Last, since a stray key is sent to the first table that has one of its name.
    energy: EnergySettings = EnergySettings.model_validate({})
    mail: MailSettings | None = None
    pools: Annotated[tuple[PoolSettings, ...], OneOrMore] = Field((), alias="pool")
    licences: Annotated[tuple[LicenceSettings, ...], OneOrMore] = Field((), alias="licence")
    dispatch: DispatchSettings = DispatchSettings.model_validate({})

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

    @model_validator(mode="after")
    def _pools_have_their_clusters(self) -> Self:
        problems, known = [], [cluster.name for cluster in self.clusters]
        for key, tables in ("pool", self.pools), ("licence", self.licences):
            if len({table.name for table in tables}) < len(tables):
                problems.append(f"two [[{key}]] tables have the same name; give each its own")
        for pool in self.pools:
            if pool.cluster not in known and (pool.cluster or len(known) > 1):
                problems.append(f"pool {pool.name}: its `cluster` must be one of {', '.join(known)}")
        if problems:
            raise ValueError("\n".join(problems))
        return self

    def cluster_of(self, pool: PoolSettings) -> ClusterSettings:
        return next(cluster for cluster in self.clusters if pool.cluster in (None, cluster.name))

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
