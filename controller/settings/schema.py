"""The top of the settings file, its clusters, and what must hold across tables."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, PlainValidator, field_validator, model_validator

from controller.errors import UsageError
from controller.model.engines import ENGINES, engine_choices
from controller.names import HostIndex, fold, short
from controller.settings import values
from controller.settings.devices import PduSettings
from controller.settings.energy import EnergySettings
from controller.settings.file import DEFAULT_STATE_DIR
from controller.settings.groups import NodeGroup
from controller.settings.meters import Circuit, MeterSettings, SensorSettings, UpsSettings
from controller.settings.notifications import AlertSettings, MailSettings
from controller.settings.pools import ClusterDispatch, DispatchSettings, LicenceSettings, PoolSettings
from controller.settings.values import AnyCase, Name, OneOrMore, Table
from controller.text import printable

DEFAULT_WEB_PORT = 8740
_WebAddress = Annotated[values.Address, PlainValidator(lambda value: values.parse_address(value, DEFAULT_WEB_PORT))]
_QUEUE_OR_GROUP = r"^@?[\w.+-]+$"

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


class Hours(values.WeeklyWindow):
    idle_s: values.Seconds | None = Field(None, alias="idle")
    """Under the adaptive policy, this is the least idle time. Default: the cluster's."""
    spare: int | None = Field(None, ge=0)
    """The fewest idle nodes kept awake. With 0, no slot is kept for interactive jobs either. Default: the cluster's."""
    sleep: bool = True
    """`false` puts no node to sleep in these hours, and wakes none for that."""
    power_cap_watts: float | None = Field(None, gt=0, alias="power_cap")
    """Of the windows that cover the time, the lowest applies. A window with nothing but a cap hides no other. Default:
    the cluster's."""


class RepairSettings(Table):
    grace_s: values.Seconds = Field(120.0, alias="grace")
    """How long a fault must last. It begins anew whenever the master has been away."""
    restart_command: str | None = None
    """A shell line, run over SSH on a node that lets us in while its execd, slurmd or OAR sshd is silent. Write one
    that starts the daemon and leaves jobs alone."""
    clear_errors: bool = False
    """Grid Engine: `qmod -cq` on a queue instance in the error state, once the node is healthy."""
    return_nodes: bool = False
    """Sets a Suspected node Alive in OAR, or resumes one that Slurm itself set down, once it is healthy."""
    power_cycle: bool = False
    """Cuts the power of a [hung node](repairs.md#hung-nodes) through its BMC, and wakes it. Needs `[ssh]`."""
    power_on: bool = False
    """Powers nodes on [after a power cut](repairs.md#power-cuts)."""
    retry_quarantined: bool = False
    """Tries [quarantined nodes](repairs.md#quarantined-nodes) again."""
    leave_on_s: values.Seconds | None = Field(None, alias="leave_on")
    """How long a sleeper that someone switched on by hand stays on. Default: as long as `idle`."""
    attempts: int = Field(3, ge=1, le=20)
    """Of each kind, on each node."""
    backoff_s: values.PositiveSeconds = Field(default_factory=lambda given: max(given["grace_s"], 1.0), alias="backoff")
    """The wait after the first attempt. Each later wait is four times longer. Default: `grace`."""
    max_failing: int | None = Field(None, ge=1)
    """If more fail within 5 minutes of one another, none of those is repaired. Default: a tenth of the nodes, at least
    2."""

    @property
    def is_on(self) -> bool:
        kinds = self.clear_errors, self.return_nodes, self.power_cycle, self.power_on, self.retry_quarantined
        return bool(self.restart_command) or any(kinds)


class Lending(Table):
    nodes: values.NodeNames
    """Those that may be lent."""
    queue: str = Field(pattern=_QUEUE_OR_GROUP)
    """The queue that borrows them."""
    host_group: str = Field(pattern=_QUEUE_OR_GROUP)
    """They are added to it. The queue's `hostlist` must have it."""
    after_s: values.Seconds = Field(300.0, alias="after")
    """How long jobs must have found no room."""
    max_nodes: int | None = Field(None, ge=1)
    """Lent at one time. Default: no limit."""

    @property
    def group(self) -> str:
        return "@" + self.host_group.removeprefix("@")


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
    packing: bool = True
    """Where Grid Engine spreads jobs, [close some running nodes](packing.md) to new jobs, so that they empty and
    sleep."""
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
    leave_out: values.NodeNames = ()
    """Nodes of the engine that you leave out on purpose, such as `"login[1-2]"`. `status` and `check` then do not
    mention them, and `init --update` does not add them. The same holds for a node
    that `names` strikes out with a `!`."""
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

    @cached_property
    def left_out(self) -> HostIndex:
        """On purpose."""
        return HostIndex({*self.leave_out, *(name for group in self.nodes for name in group.struck_out)})

    @property
    def best_effort_wakes_nodes(self) -> bool:
        """To the other engines it is an ordinary job."""
        return self.wake_for_best_effort or self.engine != "oar"

    @property
    def engine_watches_busy_nodes(self) -> bool:
        """As it is shipped, OAR checks only nodes without jobs."""
        return self.engine != "oar"

    @property
    def engine_spreads_jobs(self) -> bool:
        """As it is shipped."""
        return self.engine == "sge"

    @property
    def uses_ssh(self) -> bool:
        if self.repair.restart_command or self.repair.power_cycle:
            return True
        return bool(self.master) or any("ssh" in g.sleep or g.health_command or g.wol_from for g in self.nodes)


def _url_prefix(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[\w./~-]*", value.strip(), re.A):
        raise ValueError(f'{value!r} is not a path; write one such as "/gridnap"')
    return f"/{value.strip().strip('/')}".rstrip("/")


def _host_names(value: object) -> tuple[str, ...]:
    listed = values.as_list(value)
    for name in listed if isinstance(listed, list) else [listed]:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*(:\d+)?", name.strip(), re.A):
            raise ValueError(f'{name!r} is not the name of a host; write one such as "hpc.example.org"')
    return tuple(name.strip().lower().partition(":")[0].removesuffix(".") for name in listed)


class WebSettings(Table):
    listen: _WebAddress = values.Address("127.0.0.1", DEFAULT_WEB_PORT)
    """The address and the port."""
    prefix: Annotated[str, PlainValidator(_url_prefix)] = ""
    """Such as `"/gridnap"`, for a proxy that passes its prefix on. One that strips it needs nothing."""
    allowed_hosts: Annotated[tuple[str, ...], PlainValidator(_host_names)] = ()
    """Further names under which it answers, such as a proxy's. Addresses, `localhost` and this host's own names need no
    entry."""
    read_needs_token: bool = False
    """Otherwise whoever reaches the port sees what the engine shows to every user."""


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
    def _tables_agree(self) -> Self:
        problems = [*self._name_problems(), *self._outlet_problems(), *self._reference_problems()]
        if problems:
            raise ValueError("\n".join(dict.fromkeys(problems)))
        return self

    def _name_problems(self) -> Iterator[str]:
        for key in ("pdus", "circuits", "sensors", "upses", "pools", "licences", "clusters"):
            names = [table.name.lower() if key == "clusters" else table.name for table in getattr(self, key)]
            if len(set(names)) < len(names):
                yield f"two [[{Settings.model_fields[key].alias}]] tables have the same name; give each its own"
        counts = Counter(name.lower() for cluster in self.clusters for group in cluster.nodes for name in group.names)
        if twice := [name for name, n in counts.items() if n > 1 or (short(name) != name and short(name) in counts)]:
            yield f"{fold(twice)}: named twice under cluster.nodes; keep each node in one group"

    def _outlet_problems(self) -> Iterator[str]:
        pdus = {pdu.name: pdu for pdu in self.pdus}
        for group in (group for cluster in self.clusters for group in cluster.nodes):
            for outlet in (outlet for outlets in group.outlets.values() for outlet in outlets):
                if not (pdu := pdus.get(outlet.pdu)):
                    yield f'outlets: no PDU is named {outlet.pdu}; add a [[pdu]] with name = "{outlet.pdu}"'
                elif problem := pdu.index_problem(outlet):
                    yield f"outlets: {problem}"
                elif "pdu" in group.wake and not (
                    pdu.snmp.user or pdu.snmp.community_file or pdu.snmp.write_community_file
                ):
                    yield f"the PDU {pdu.name} needs a login to switch; add snmp.community_file or snmp.user"

    def _reference_problems(self) -> Iterator[str]:
        for key, tables in ("circuit", self.circuits), ("sensor", self.sensors), ("ups", self.upses):
            for table in tables:
                if unknown := [name for name in table.nodes or () if not self.node_index.find(name)]:
                    yield f"{key} {table.name}: {fold(unknown)} is not under cluster.nodes; name it there"
        for cluster in (cluster for cluster in self.clusters if cluster.lending):
            own = HostIndex(cluster.groups)
            if cluster.engine != "sge":
                yield f"cluster {cluster.name}: only Grid Engine has lending; drop [[cluster.lending]]"
            if unknown := [name for rule in cluster.lending for name in rule.nodes if not own.find(name)]:
                yield f"lending: {fold(unknown)} is not among the nodes of {cluster.name}; name it there"
        known = [cluster.name for cluster in self.clusters]
        for pool in self.pools:
            if pool.cluster not in known and (pool.cluster or len(known) > 1):
                yield f"pool {pool.name}: its `cluster` must be one of {', '.join(known)}"
        if any(cluster.uses_ssh and not self.ssh_of(cluster) for cluster in self.clusters):
            yield 'sleep = ["ssh"], health_command, wol_from, master and some repairs use SSH; add an [ssh] table'

    @cached_property
    def node_index(self) -> HostIndex:
        return HostIndex(name for cluster in self.clusters for name in cluster.groups)

    def known_cluster(self, name: str) -> str:
        """Checks a name that a person gives. Empty stands for all."""
        known = [cluster.name for cluster in self.clusters]
        if name and name not in known:
            raise UsageError(f"there is no cluster {printable(name[:64])}; the settings have {', '.join(known)}")
        return name

    def cluster_of(self, pool: PoolSettings) -> ClusterSettings:
        return next(cluster for cluster in self.clusters if pool.cluster in (None, cluster.name))

    def ssh_of(self, cluster: ClusterSettings) -> SshSettings | None:
        """The cluster's own keys over those of the [ssh] table."""
        if self.ssh is None or cluster.ssh is None:
            return cluster.ssh or self.ssh
        return self.ssh.model_copy(update={key: getattr(cluster.ssh, key) for key in cluster.ssh.model_fields_set})
