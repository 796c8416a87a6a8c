"""The one place that decides what a caller sees: no more than each cluster's engine would show them."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from controller import names, status
from controller.cycle import ClusterRun, State
from controller.daemon.public_text import public_text, without_engine_error
from controller.dispatch.core.records import GraphRecord
from controller.errors import ForbiddenError, GridnapError, UsageError
from controller.gridengine.registry import ask_privacy, assumed_privacy
from controller.model.api import Document
from controller.model.callers import NOBODY, Caller, identify
from controller.model.jobs import Job
from controller.model.privacy import Privacy, Private
from controller.model.snapshot import Snapshot
from controller.settings.schema import Settings

# These come from the settings or from a fixed list. Any other text goes through `public_text`.
_PLAIN_OF_NODES = {"name", "cluster", "group", "state", "condition", "order", "maintenance", "watts_source"}
_PLAIN_OF_CLUSTERS = {"name", "engine", "policy", "placement", "pause", "pools"}
_PLAIN_OF_JOBS = {"id", "cluster", "name", "user", "pool", "state"}
_PLAIN_OF_EVENTS = {"cluster", "node", "action"}
_MEASURED_WITHOUT_NODES = {
    "name",
    "engine",
    "policy",
    "pause",
    "reading_age_s",
    "waiting_jobs",
    "jobs_waiting_for_boots",
}
_FILTERED_APART = {"warnings", "limits", "clusters", "nodes", "jobs"}
_TEXTS = {"blindness", "reading_error", "paused_by", "pools"}
_NODE_RANGE = re.compile(r"\w(?:[\w.,\[\]-]*[\w\]])?")
_ABOUT_USERS = Private.JOBS, Private.USAGE, Private.USERS


@dataclasses.dataclass(frozen=True)
class Viewer:
    settings: Settings = dataclasses.field(compare=False)
    caller: Caller = NOBODY
    private: tuple[tuple[str, Privacy], ...] = ()  # the clusters that hide something from this caller

    @classmethod
    def under(cls, settings: Settings, caller: Caller, privacy: Mapping[str, Privacy]) -> "Viewer":
        private = (
            (name, own)
            for name, own in privacy.items()
            if own.hidden and not (caller.is_admin or (caller.name and caller.name == own.exempt_user))
        )
        return cls(settings, caller, tuple(private))

    @classmethod
    def of(cls, settings: Settings, caller: Caller, snapshots: Mapping[str, Snapshot | None]) -> "Viewer":
        """By each cluster's last good reading, however old."""
        privacy = {
            own.name: snapshot.privacy if (snapshot := snapshots[own.name]) else assumed_privacy(own)
            for own in settings.clusters
        }
        return cls.under(settings, caller, privacy)

    def hiding(self, *kinds: Private) -> list[str]:
        """The clusters that hide any of these; without any, those that hide anything."""
        return [name for name, own in self.private if not kinds or own.hidden.intersection(kinds)]

    def require(self, cluster: str | None, *kinds: Private) -> None:
        """For what cannot be shown in part. No cluster means all."""
        if hiding := self._among(cluster, *kinds):
            name, privacy = hiding[0], dict(self.private)[hiding[0]]
            if privacy.is_assumed:
                raise GridnapError(_notice(name, privacy))
            others = not cluster and len(hiding) < len(self.settings.clusters)
            raise ForbiddenError(f"permission denied: {_notice(name, privacy)}" + "; name another cluster" * others)

    def _among(self, cluster: str | None, *kinds: Private) -> list[str]:
        return [name for name in self.hiding(*kinds) if not cluster or name == cluster]

    @property
    def has_use_for_token(self) -> bool:
        """Without one, the page would not show them their own jobs."""
        return any(Private.JOBS in own.hidden and not own.is_assumed for _, own in self.private)

    def notices(self) -> list[str]:
        return list(itertools.starmap(_notice, self.private))

    def text(self, cluster: str | None, text: str) -> str:
        if not self._among(cluster):
            return text
        return self._without_hidden_nodes(public_text(text, shows_nodes=not self._among(cluster, Private.NODES)))

    def _without_hidden_nodes(self, text: str) -> str:
        hiding = self.hiding(Private.NODES)
        hidden = [own.groups for own in self.settings.clusters if own.name in hiding]

        def reworded(word: re.Match[str]) -> str:
            with contextlib.suppress(UsageError):
                named = names.expand(word[0])
                if any(name in nodes or name.partition(".")[0] in nodes for name in named for nodes in hidden):
                    return "a node" if len(named) == 1 else "some nodes"
            return word[0]

        return _NODE_RANGE.sub(reworded, text) if hidden else text

    def _cleaned(self, cluster: str | None, value: Any, plain: Collection[str] = ()) -> Any:
        if isinstance(value, dict):
            return {key: own if key in plain else self._cleaned(cluster, own) for key, own in value.items()}
        if isinstance(value, list | tuple):
            return [self._cleaned(cluster, own) for own in value]
        return self.text(cluster, value) if isinstance(value, str) else value

    def _each(self, items: Iterable[Document], plain: Collection[str]) -> list[Document]:
        private = self.hiding()
        return [self._cleaned(own["cluster"], own, plain) if own["cluster"] in private else own for own in items]

    # The present

    def nodes(self, nodes: list[Document]) -> list[Document]:
        if not self.private:
            return nodes
        hidden = self.hiding(Private.NODES)
        return self._each((own for own in nodes if own["cluster"] not in hidden), _PLAIN_OF_NODES)

    def require_nodes(self, nodes: Collection[str], *more: Private) -> None:
        for cluster in self.settings.clusters:
            if not cluster.groups.keys().isdisjoint(nodes):
                self.require(cluster.name, Private.NODES, *more)

    def jobs_among(self, run: ClusterRun, jobs: Iterable[Job]) -> Iterable[Job]:
        if run.cluster.name not in self.hiding(Private.JOBS):
            return jobs
        return (job for job in jobs if self.caller.name and job.user == self.caller.name)

    def job(self, run: ClusterRun, job: Job) -> Document:
        """One that `jobs_among` has let through."""
        return self._each([status.describe_job(run, job)], _PLAIN_OF_JOBS)[0]

    def status(self, whole: Document, hold_state: Callable[[], contextlib.AbstractContextManager[State]]) -> Document:
        if not self.private:
            return self.summary(whole)
        with hold_state() as state:  # the caller's own jobs may lie beyond those that `whole` lists
            jobs = [
                self.job(run, job)
                for run in state.values()
                for job in itertools.islice(self.jobs_among(run, status.unstarted_jobs(run)), status.MAX_LISTED_JOBS)
            ]
        return self.summary(whole) | {"nodes": self.nodes(whole["nodes"]), "jobs": jobs, "unlisted_nodes": []}

    def summary(self, whole: Document) -> Document:
        """A cluster's totals of jobs stay, as `sdiag` gives them to anyone."""
        if not self.private:
            return whole | {"withheld": []}
        hidden = self.hiding(Private.NODES)
        return {
            **self._cleaned(None, {key: own for key, own in whole.items() if key not in _FILTERED_APART}, ["version"]),
            "warnings": list(dict.fromkeys(map(self._warning, whole["warnings"]))),
            "limits": [] if hidden else whole["limits"],
            "clusters": [self._cluster(own) for own in whole["clusters"] if own["name"] not in hidden],
            "withheld": self.notices(),
        }

    def _cluster(self, whole: Document) -> Document:
        if (name := whole["name"]) not in self.hiding():
            return whole
        pools = [] if name in self.hiding(Private.JOBS, Private.PARTITIONS) else whole["pools"]
        cleaned: Document = self._cleaned(name, whole, _PLAIN_OF_CLUSTERS)
        return cleaned | {"pools": pools, "paused_by": whole["paused_by"] and "an admin"}

    def _warning(self, warning: str) -> str:
        """It begins with its cluster or its nodes, or else may be about any cluster."""
        subject, _, rest = warning.partition(": ")
        clusters = {own.name for own in self.settings.clusters}
        if subject in clusters:
            return f"{subject}: {self.text(subject, rest)}"
        with contextlib.suppress(UsageError):
            nodes = set(names.expand(subject)) if " " not in subject else None
            for own in self.settings.clusters:
                if nodes and nodes <= own.groups.keys() and own.name not in self.hiding(Private.NODES):
                    return f"{subject}: {self.text(own.name, rest)}"
        return "there is a warning that only admins may read"

    def metrics(self, whole: Document) -> Document:
        """Without the texts, which could name a user."""
        hidden = self.hiding(Private.NODES)
        shown = whole | {
            "withheld": {own.name: own.name in hidden for own in self.settings.clusters},
            "counts": {name: own for name, own in whole["counts"].items() if name not in hidden},
        }
        if "clusters" not in whole:
            return shown
        clusters = [
            {key: own[key] for key in (_MEASURED_WITHOUT_NODES if own["name"] in hidden else own.keys() - _TEXTS)}
            | {"is_blind": bool(own["blindness"])}
            for own in whole["clusters"]
        ]
        return shown | {
            "warnings": len(whole["warnings"]),
            "limits": [] if hidden else whole["limits"],
            "clusters": clusters,
            "nodes": [own for own in whole["nodes"] if own["cluster"] not in hidden],
        }

    # The past

    def event_clusters(self) -> tuple[tuple[str, ...] | None, tuple[str, ...] | None]:
        """Those whose events are listed, and those whose reasons a search may match. None is all.

        An event of no cluster, such as a graph's, may be about a private one.
        """
        if not self.private:
            return None, None
        every, hidden = [own.name for own in self.settings.clusters], self.hiding(Private.NODES, Private.EVENTS)
        return tuple(n for n in every if n not in hidden), tuple(n for n in every if n not in self.hiding())

    def events(self, events: list[Document]) -> list[Document]:
        return self._each(events, _PLAIN_OF_EVENTS)

    def report(self, whole: Document) -> Document:
        if not self.private:
            return whole
        self.require(whole["cluster"], Private.NODES)
        if not self._among(whole["cluster"], *_ABOUT_USERS):
            return whole
        name = self.caller.name
        return whole | {
            **{key: [own for own in whole[key] if name and own["user"] == name] for key in ("users", "failed_jobs")},
            "caveats": [*whole["caveats"], "Other users are not listed, as Slurm's PrivateData hides them."],
        }

    # Submitted work

    def owns(self, graph: GraphRecord) -> bool:
        return (self.caller.name, self.caller.uid) == (graph.owner, graph.uid)

    def sees_graph(self, graph: GraphRecord, pools: Collection[str]) -> bool:
        """It is as private as its jobs. A pool that has left the settings may have been on any cluster."""
        if not (hiding := self.hiding(Private.JOBS)) or self.owns(graph):
            return True
        return all(
            any(own.name == pool and self.settings.cluster_of(own).name not in hiding for own in self.settings.pools)
            for pool in pools
        )

    def sees_parameters(self, graph: GraphRecord) -> bool:
        """Of a sweep, on every engine."""
        return not self.caller.is_read_only and (self.caller.is_admin or self.owns(graph))

    def part_of_graph(self, whole: Document) -> Document:
        """Its reason is about itself, but for the engine's error and the nodes that it runs on."""
        if not self.private:
            return whole
        shown = whole | {"reason": self._without_hidden_nodes(without_engine_error(whole["reason"]))}
        return shown | {"host": None} if whole.get("host") and self.hiding(Private.NODES) else shown

    def work(self, overview: Document) -> Document:
        """What stands beside the graphs that `sees_graph` has let through."""
        overview = overview | {"pools": list(self._pools(overview["pools"])), "withheld": self.notices()}
        if not self.hiding(*_ABOUT_USERS):
            return overview
        own = {f"user {self.caller.name}", *(f"graph {graph['id']}" for graph in overview["graphs"])}
        priorities = [given | {"given_by": "an admin"} for given in overview["priorities"] if given["subject"] in own]
        return overview | {"priorities": priorities}

    def _pools(self, pools: list[Document]) -> Iterator[Document]:
        for pool in pools:
            if pool["cluster"] not in self.hiding(Private.NODES, Private.PARTITIONS):
                yield pool | {"problem": pool["problem"] and self.text(pool["cluster"], pool["problem"])}


def viewer_without_daemon(settings: Settings) -> Viewer:
    """The user of this process. The daemon's account is known by the folder that it owns."""
    daemon_uid = 0
    with contextlib.suppress(OSError):
        daemon_uid = settings.state_dir.stat().st_uid
    caller = identify(settings.admin_group, os.geteuid(), os.getegid(), daemon_uid=daemon_uid)
    asked = () if caller.is_admin else settings.clusters
    return Viewer.under(settings, caller, {own.name: ask_privacy(own, settings.ssh_of(own)) for own in asked})


def _notice(cluster: str, privacy: Privacy) -> str:
    if privacy.is_assumed:
        return f"{cluster}: Slurm has not been read, so what its PrivateData might hide is shown only to admins"
    return f"{cluster}: Slurm has PrivateData={','.join(sorted(privacy.hidden))}, and gridnap hides the same from you"
