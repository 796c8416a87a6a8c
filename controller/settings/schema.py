"""The top of the settings file, its clusters, and what must hold across tables."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from controller.model.engines import ENGINES, engine_choices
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

if TYPE_CHECKING:
    EngineName = str
else:
    EngineName = Literal[*ENGINES]


class SshSettings(Table):
    client: Annotated[Literal["paramiko", "system"], AnyCase] = "paramiko"
    """Or `"system"`, the host's `ssh`, for what paramiko lacks. See [SSH](ssh.md)."""
    jump: values.JumpHosts = ()
    """Hosts to go through, in order: `["gateway", "admin@head:2222"]`."""
    user: str = "root"
    """The login on the master and the nodes."""
    port: int = Field(22, ge=1, le=65535)
    """The port of their sshd."""
    key_file: values.KeysFile | None = None
    """A private key without a passphrase. Default: the agent's and `~/.ssh`'s keys."""
    known_hosts: values.KeysFile = Field(default_factory=lambda: Path("~/.ssh/known_hosts").expanduser())
    """A host whose key is not in it is refused. Default: `~/.ssh/known_hosts`."""


class Hours(Table):
    days: values.Weekdays = frozenset(range(7))
    """Such as `"mon-fri"` or `"sat,sun"`. A window over midnight belongs to the day on which it begins."""
    from_minute: values.MinuteOfDay = Field(0, alias="from")
    """When the window begins."""
    to_minute: values.MinuteOfDay = Field(24 * 60, alias="to")
    """When it ends."""
    idle_s: values.Seconds | None = Field(None, alias="idle")
    """Under the adaptive policy, this is the least idle time. Default: the cluster's."""
    spare: int | None = Field(None, ge=0)
    """The fewest idle nodes kept awake. With 0, no slot is kept for interactive jobs either. Default: the cluster's."""
    sleep: bool = True
    """`false` puts no node to sleep in these hours, and wakes none for that."""
    power_cap_watts: float | None = Field(None, gt=0, alias="power_cap")
    """Of the windows that cover the time, the lowest applies. A window with nothing but a cap hides no other. Default:
    the cluster's."""


class ClusterSettings(Table):
    name: Name = "main"
    """The journal knows sleepers by it, so `release` before you change it."""
    engine: Annotated[EngineName, AnyCase] = Field(description=engine_choices('`"{}"`') + ".")
    master: values.HostName | None = None
    """Run the engine's commands on this host, over SSH."""
    ssh: SshSettings | None = None
    """Any keys of `[ssh]`, which replace those for this cluster's master and nodes."""
    environment: dict[str, str] = Field(default_factory=dict)
    """Variables for the engine's commands, such as `{ SGE_ROOT = "/opt/sge" }`. With `master` they stand on a command
    line, so one named like a secret is refused. Default: the daemon's own."""
    engine_timeout_s: values.TimeoutSeconds = Field(30.0, alias="engine_timeout")
    """The deadline of each engine command."""
    trigger_scheduler: bool = True
    """Grid Engine: ask for a scheduler run when a node reopens for a job."""
    wake_for_best_effort: bool = False
    """Let [OAR's best-effort jobs](oar.md#best-effort-jobs) wake nodes."""
    poll_s: values.PositiveSeconds = Field(10.0, alias="poll")
    """How often the engine is read."""
    policy: Annotated[Literal["adaptive", "timeout"], AnyCase] = "adaptive"
    """Or `"timeout"`, which is also the default where `idle` is set and `delay_budget` is not. See [the
    policies](policy.md)."""
    delay_budget_s: values.Seconds = Field(20.0, alias="delay_budget")
    """Adaptive: how long a job may wait for boots, as a mean over all jobs."""
    idle_s: values.Seconds = Field(600.0, alias="idle")
    """Timeout: a node sleeps once it has had no job for this long. Adaptive: if set, it applies until the policy has
    learned enough."""
    spare: int | None = Field(None, ge=0)
    """The fewest idle nodes kept awake, under either policy. When a job takes one, another is woken. Unless it is 0,
    Grid Engine's interactive queues also keep [a free slot](policy.md#a-free-slot-for-interactive-jobs). Default: only
    that slot."""
    min_on_s: values.Seconds = Field(300.0, alias="min_on")
    """The least time from a wake to the next sleep."""
    timezone: values.TimeZone | None = None
    """For `[[cluster.hours]]`, such as `"Europe/Paris"`. Default: the host's."""
    hours: Annotated[tuple[Hours, ...], OneOrMore] = ()
    """The first window that covers the local time applies. Its spares are woken ahead, to be up when it begins."""
    wakes_per_minute: int = Field(120, ge=1)
    """The most wakes. Not for nodes that the engine has already given to a job."""
    sleeps_per_minute: int = Field(60, ge=1)
    """The most sleeps."""
    max_nodes_asleep: int | None = Field(None, ge=0)
    """At one time. Default: no limit."""
    max_cycles_per_day: int | None = Field(None, ge=1)
    """A node's sleeps in any 24 hours. Default: no limit."""
    proofs_at_once: int = Field(2, ge=1)
    """First sleeps under way at a time; also the most nodes of a group that a shared fault can strand."""
    max_asleep_s: values.PositiveSeconds | None = Field(None, alias="max_asleep")
    """Wake a node that has slept [so long](node-life.md#long-sleepers). Default: no limit."""
    stage_size: int = Field(10, ge=1)
    """Wakes for maintenance, `max_asleep` and repairs begin only while fewer nodes boot."""
    power_cap_watts: float | None = Field(None, gt=0, alias="power_cap")
    """The watts that the controlled nodes may draw together. See [limits](limits.md)."""
    shed_every_s: values.PositiveSeconds = Field(120.0, alias="shed_every")
    """The time between two steps of draining for heat or a battery."""
    repair: RepairSettings = RepairSettings.model_validate({})
    """Each kind of [repair](repairs.md) is off until it is set here."""
    lending: Annotated[tuple[Lending, ...], OneOrMore] = ()
    """Grid Engine: [lends](grid-engine.md#lending) empty nodes to a queue whose jobs find no room."""
    nodes: Annotated[tuple[NodeGroup, ...], Field(min_length=1), OneOrMore]
    """Only nodes named here are switched. [Hardware](hardware.md) describes the methods."""
    dispatch: ClusterDispatch = ClusterDispatch.model_validate({})
    """How [submitted work](pools.md) reaches this cluster."""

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
    """The journal, the control socket, and the ledger unless `database` is set. Keep it on a local disk."""
    database: str | None = Field(None, repr=False)
    """`"mysql+pymysql://user@host/name"` or `"sqlite:////absolute/path"`. Default: SQLite."""
    database_password_file: values.FilePath | None = None
    """Holds the database's password."""
    admin_group: str | None = None
    """Its members may give orders, besides root and the daemon's own user."""
    dry_run: bool = False
    """Decide and log, but change nothing."""
    web: WebSettings = WebSettings()
    """The status page, the [API](api.md) and the metrics."""
    ssh: SshSettings | None = None
    """Without this table nothing uses SSH, so logins and work outside the engine go unseen, and `status` warns. With
    `client = "system"`, a key that is not set follows `ssh`'s own configuration instead of the default below."""
    meters: MeterSettings = MeterSettings.model_validate({})
    """How devices are read, and how long their samples are kept. See [meters](meters.md)."""
    alerts: AlertSettings | None = None
    """Where [alerts](alerts.md) go."""
    circuits: Annotated[tuple[Circuit, ...], OneOrMore] = Field((), alias="circuit")
    """A [limit](limits.md) on what some nodes may draw together."""
    sensors: Annotated[tuple[SensorSettings, ...], OneOrMore] = Field((), alias="sensor")
    """A thermometer that is read by SNMP. See [limits](limits.md#heat-and-batteries)."""
    upses: Annotated[tuple[UpsSettings, ...], OneOrMore] = Field((), alias="ups")
    """A UPS that is read by SNMP. On battery, its [limit](limits.md#heat-and-batteries) trips."""
    pdus: Annotated[tuple[PduSettings, ...], OneOrMore] = Field((), alias="pdu")
    """A [switched PDU](hardware.md#switched-pdus)."""
    clusters: Annotated[tuple[ClusterSettings, ...], Field(min_length=1), OneOrMore] = Field(alias="cluster")
    """One for each engine."""
    # Last, since a stray key is sent to the first table that has one of its name.
    energy: EnergySettings = EnergySettings.model_validate({})
    """[Prices and carbon](tariffs.md)."""
    mail: MailSettings | None = None
    """Sends the [report by mail](reports.md#by-mail)."""
    pools: Annotated[tuple[PoolSettings, ...], OneOrMore] = Field((), alias="pool")
    """Where users' graphs and sweeps run. See [pools](pools.md)."""
    licences: Annotated[tuple[LicenceSettings, ...], OneOrMore] = Field((), alias="licence")
    """A licence that submitted commands share."""
    dispatch: DispatchSettings = DispatchSettings.model_validate({})
    """For all [submitted work](pools.md)."""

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
        if len({cluster.name.lower() for cluster in self.clusters}) < len(self.clusters):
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
