"""What an engine's folder provides. A line in `controller.model.engines` names its subclass of Adapter."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from controller import names
from controller.gridengine.commands import EngineCommands
from controller.gridengine.protocol import Engine, EngineLease
from controller.gridengine.submitter import Submitter
from controller.gridengine.unreadable import Skipped
from controller.model.demand import Demand
from controller.model.findings import Finding
from controller.model.launching import UserLimit
from controller.model.privacy import Privacy
from controller.model.snapshot import Snapshot
from controller.settings.schema import ClusterSettings, Settings, SshSettings

Item = dict[str, Any]  # with a line of text under "summary"
Findings = dict[str, list[Item]]  # nodes, jobs, reservations and configuration


class Inspector(ABC):
    """Shows how saved output is understood, for `gridnap inspect`."""

    def __init__(self) -> None:
        self.skipped = Skipped()

    @abstractmethod
    def add(self, content: bytes, file_name: str) -> bool:
        """False if the file is not this engine's."""

    @abstractmethod
    def findings(self) -> Findings: ...


class JobVariables(NamedTuple):
    """The names of the variables by which an engine tells a job what it was given."""

    host_file: str = ""  # each line of the file is a host with its slots, or a host alone for one slot
    cores: str = ""  # on the first node; read only where there is no such file
    host_range: str = ""  # likewise
    expand_command: str = ""  # which lists the hosts of such a range


class Adapter(Engine):
    """A real engine. The class variables describe it to the rest of the program."""

    status_program: ClassVar[str]  # `init` keeps its folder on the daemon's PATH
    cluster_variables: ClassVar[Sequence[str]]  # by which the engine's programs find their cluster
    job_variables: ClassVar[JobVariables]
    submitter_class: ClassVar[type[Submitter]]
    inspector_class: ClassVar[type[Inspector]]
    assumed_privacy: ClassVar[Privacy] = Privacy()  # until the engine has told what it hides

    lease: EngineLease
    _cluster: ClusterSettings
    _commands: EngineCommands

    @abstractmethod
    def __init__(self, cluster: ClusterSettings, ssh: SshSettings | None) -> None:
        """No I/O."""

    def submitter(self) -> Submitter:
        return self.submitter_class(self._commands, self._cluster, self.cluster_variables)

    @staticmethod
    def user_limit(snapshot: Snapshot, user: str, queue: str | None) -> UserLimit:
        """As far as a reading tells. No I/O."""
        return UserLimit()

    def ask_privacy(self) -> Privacy:
        """With an ordinary user's rights."""
        return self.assumed_privacy

    def try_prolog(self, settings: Settings, snapshot: Snapshot) -> Iterable[Finding]:
        """Runs gridnap's prolog as the engine would, if it has one."""
        return ()


class EngineState(ABC):
    """One reading in the adapter's own terms, which a Snapshot carries as its `detail`."""

    controlled: Sequence[str]  # node names as the settings spell them

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        assert isinstance(snapshot.detail, cls)
        return snapshot.detail

    @property
    @abstractmethod
    def hosts(self) -> Mapping[str, object]:
        """By the engine's names."""

    @functools.cached_property
    def host_index(self) -> names.HostIndex:
        return names.HostIndex(self.hosts)

    @functools.cached_property
    def node_of(self) -> dict[str, str]:
        """For each host, its name in the settings, or else its own."""
        ours = {self.host_index.find(node): node for node in self.controlled}
        return {host: ours.get(host, host) for host in self.hosts}

    def nodes_of(self, hosts: Collection[str]) -> tuple[str, ...]:
        return tuple(sorted(set(map(self.node_of.get, hosts, hosts)))) if hosts else ()


@functools.lru_cache(maxsize=4096)
def no_demand(reason: str) -> Demand:
    """For a job that wakes nothing but what is booked for it."""
    return Demand((), lambda: reason)
