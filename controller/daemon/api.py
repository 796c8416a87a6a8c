"""Every query and order, from the web and the control socket alike, and who may ask it.

The web's callers come with a token's secret. The socket's come as a `Caller`, whom the kernel has named.
"""

import contextlib
import dataclasses
import datetime
import functools
import itertools
import json
import math
import re
import time
from collections.abc import Callable, Sequence

from pydantic import TypeAdapter

from controller import names, status
from controller.allocator import prolog
from controller.allocator.records import PolicyRecord
from controller.cycle import ClusterRun
from controller.daemon.forgetting import Forgetter
from controller.daemon.ledger_queries import LedgerQueries, rates_now, report_in_turn
from controller.daemon.published import Published
from controller.daemon.runtime import Daemon
from controller.daemon.visibility import Viewer
from controller.daemon.work_requests import WorkRequests
from controller.errors import GridnapError, NotFoundError, UsageError
from controller.ledger import history
from controller.model.api import MAX_NOTE_CHARACTERS, Document, Page, Right
from controller.model.callers import NOBODY, Caller, require_admin, require_person
from controller.model.orders import Order, Verb
from controller.model.privacy import Private
from controller.reports.request import parse_request

USABLE_S, PATIENCE_S = 20.0, 5.0
METRICS_PATIENCE_S = 2.0  # for each part, within Prometheus's timeout of 10 s
METRICS_OLDEST_S = 150.0
NODES_AT_ONCE = 500  # a cycle may come between them
NODE_VERBS = frozenset(Verb) - {Verb.PAUSE, Verb.PAUSE_ALL, Verb.RESUME, Verb.RELEASE}
_SUMMED = "watts", "always_on_watts", "measured_watts", "machines_on", "machines_asleep", "waiting_jobs"
_SUMMED_TOO = "slots_used", "slots_wasted", "slots_asleep", "slots_other", "machines_other", "jobs_waiting_for_boots"


class DaemonApi:
    """It is a `model.api.Api`, and has a few more methods for the control socket."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._settings, self._tokens = daemon, daemon.settings, daemon.tokens
        self.web_settings, self.node_count = daemon.settings.web, daemon.node_count
        self._past = LedgerQueries(daemon.ledger, daemon.settings, lambda: daemon.epoch_s, simulated=daemon.simulated)
        # Apart, so that a hung cycle or a hung tariff file costs only its own series.
        self._figures = Published(self._gather_figures, METRICS_PATIENCE_S, oldest_s=METRICS_OLDEST_S)
        self._rates = Published(
            lambda: rates_now(daemon.settings, daemon.epoch_s), METRICS_PATIENCE_S, oldest_s=METRICS_OLDEST_S
        )
        self._publish_anew()

    def _publish_anew(self) -> None:
        published = functools.partial(Published, patience_s=PATIENCE_S, usable_s=USABLE_S)
        self._summary = published(lambda: (self._daemon.summary(), time.monotonic()), oldest_s=math.inf)
        self._status_json = published(lambda viewer: json.dumps(self._status(viewer)), most_kept=8)
        self._map_json = published(self._write_map, most_kept=8)
        self._nodes = published(lambda: self._of_all_nodes(status.describe_nodes))
        self._node = published(self._describe_nodes, most_kept=256)
        self._jobs = published(self._list_jobs)

    # Who asks

    def require(self, secret: str, right: Right) -> None:
        self._tokens.require(secret, right)

    def session(self, secret: str) -> Document:
        token = self._tokens.find(secret)
        return {
            "token": token and {"name": token.name, "owner": token.owner, "role": token.role},
            "may_read": bool(token) or not self.web_settings.read_needs_token,
            "takes_work": self._daemon.dispatcher is not None,
            "may_control": bool(token and self._tokens.may_control(token)),
        }

    def token(self, caller: Caller, request: Document) -> Document:
        if (self._settings.pools or self._daemon.viewer(caller).has_use_for_token) and not caller.is_admin:
            require_person(caller, self._settings.dispatch.min_uid)
        else:
            require_admin(caller, self._settings.admin_group)
        return self._tokens.answer(caller, request, self._daemon.note)

    def _require_reader(self, secret: str) -> None:
        if self.web_settings.read_needs_token:
            self.require(secret, "read")

    def _viewer(self, secret: str) -> Viewer:
        """All who see everything are one viewer, and so share their answers."""
        self._require_reader(secret)
        anyone = self._daemon.viewer(NOBODY)
        own = self._daemon.viewer(self._tokens.reader(secret)) if anyone.private else anyone
        return own if own.private else Viewer(self._settings)

    # The present

    def is_healthy(self) -> bool:
        return self._daemon.is_healthy

    def status(self, caller: Caller) -> Document:
        return self._status(self._daemon.viewer(caller))

    def status_json(self, secret: str) -> str:
        return self._status_json.get(self._viewer(secret))

    def _status(self, viewer: Viewer) -> Document:
        return viewer.status(self._daemon.status(), self._daemon.read_state)

    def map_json(self, secret: str) -> str:
        return self._map_json.get(*self._viewer(secret).hiding(Private.NODES))

    def _write_map(self, *hidden: str) -> str:
        with self._daemon.read_state() as state:
            clusters = [status.describe_map(run) for name, run in state.items() if name not in hidden]
        return json.dumps({"clusters": clusters})

    def overview(self, secret: str) -> Document:
        viewer, (whole, made_at) = self._viewer(secret), self._summary.get()
        summary = viewer.summary(whole)
        today = datetime.datetime.fromtimestamp(self._daemon.epoch_s, self._settings.energy.timezone).date()
        return summary | {
            "age_s": time.monotonic() - made_at,
            "today": today.isoformat(),
            "stopped": viewer.text(None, self._daemon.why_stopped()) or None,
            "totals": {key: sum(cluster[key] for cluster in summary["clusters"]) for key in (*_SUMMED, *_SUMMED_TOO)},
        }

    def nodes(self, secret: str, *, cluster: str, group: str, state: str, search: str) -> list[Document]:
        """`search` is part of a name or a reason, or a range."""
        wanted = {"cluster": self._settings.known_cluster(cluster), "group": group, "state": state}
        listed = self._viewer(secret).nodes(self._nodes.get())
        for key, value in wanted.items():
            listed = [node for node in listed if node[key] == value] if value else listed
        if not (search := search.casefold()):
            return listed
        named: set[str] = set()
        with contextlib.suppress(UsageError):
            named = self._known_nodes(search)
        return [own for own in listed if own["name"] in named or search in f"{own['name']} {own['reason']}".casefold()]

    def node(self, secret: str, name: str) -> Document:
        viewer = self._viewer(secret)
        viewer.require_nodes([name := self._node_name(name)])
        return viewer.nodes(self._node.get(name))[0]

    def _describe_nodes(self, *nodes: str) -> list[Document]:
        with self._daemon.read_state() as state:
            own = ((run, [name for name in nodes if name in run.cluster.nodes]) for run in state.values())
            return [node for run, listed in own for node in status.describe_nodes(run, listed)]

    def _of_all_nodes(self, describe: Callable[[ClusterRun, Sequence[str]], list[Document]]) -> list[Document]:
        found: list[Document] = []
        for cluster in self._settings.clusters:
            nodes = list(cluster.groups)
            for at in range(0, len(nodes), NODES_AT_ONCE):
                with self._daemon.read_state() as state:
                    found += describe(state[cluster.name], nodes[at : at + NODES_AT_ONCE])
        return found

    def jobs(self, secret: str, *, cluster: str, user: str, search: str, offset: int, limit: int) -> Page:
        self._settings.known_cluster(cluster)
        return self._jobs.get(self._viewer(secret), cluster, user, search.casefold(), offset, limit)

    def _list_jobs(self, viewer: Viewer, cluster: str, user: str, search: str, offset: int, limit: int) -> Page:
        with self._daemon.read_state() as state:
            runs = (run for name, run in state.items() if cluster in ("", name))
            matching = [
                (run, job)
                for run in runs
                for job in viewer.jobs_among(run, status.unstarted_jobs(run))
                if user in ("", job.user) and (not search or search in f"{job.id} {job.name} {job.user}".casefold())
            ]
            return list(itertools.starmap(viewer.job, matching[offset : offset + limit])), len(matching)

    def why(self, caller: Caller, subject: str) -> Document:
        viewer = self._daemon.viewer(caller)
        cluster, _, job = subject.strip().rpartition(":")
        self._settings.known_cluster(cluster)
        job_id = re.split(r"[._+]", job)[0]  # a task's number may follow
        with self._daemon.read_state() as state:
            runs = [run for name, run in state.items() if cluster in ("", name) and job_id in run.tree.jobs]
            jobs = [viewer.job(run, job) for run in runs for job in viewer.jobs_among(run, [run.tree.jobs[job_id]])]
        if jobs:
            return {"nodes": [], "jobs": jobs}
        try:
            nodes = self._find_nodes(subject)
        except UsageError:
            if job_id.isdecimal():
                causes = "it has ended, or is new" + ", or is another user's" * bool(viewer.hiding(Private.JOBS))
                raise GridnapError(f"job {job_id} is not in the engine's latest listing: {causes}") from None
            raise
        viewer.require_nodes(nodes)
        return {"nodes": viewer.nodes(self._describe_nodes(*nodes)), "jobs": []}

    def metrics(self, secret: str) -> Document:
        """A part that cannot be had is left out, as is the present state once old figures would pass for new."""
        viewer, parts = self._viewer(secret), Document()
        with contextlib.suppress(GridnapError):
            parts |= self._rates.get()
        with contextlib.suppress(GridnapError):
            parts |= self._figures.get() if self._daemon.is_healthy else {}
        return viewer.metrics(parts | {"counts": self._daemon.row_log.counts()}) | {
            "cycle_age_s": self._daemon.cycle_age_s,
            "stopped": bool(self._daemon.why_stopped()),
            "dry_run": self._settings.dry_run,
            "simulated": self._daemon.simulated,
        }

    def _gather_figures(self) -> Document:
        return self._daemon.summary() | {"nodes": self._of_all_nodes(status.node_figures)}

    # The past

    def savings(self, secret: str) -> Document:
        viewer, sums = self._viewer(secret), self._past.savings()
        return {key: viewer.report(own) if isinstance(own, dict) else own for key, own in sums.items()}

    def series(self, secret: str, range_name: str, cluster: str) -> Document:
        self._viewer(secret).require(self._settings.known_cluster(cluster), Private.NODES)
        return self._past.chart(history.site_curves, range_name, cluster)

    def node_history(self, secret: str, range_name: str, name: str) -> Document:
        self._viewer(secret).require_nodes([name := self._node_name(name)], Private.EVENTS)
        return self._past.chart(history.node_history, range_name, name)

    def events(self, secret: str, *, cluster: str, node: str, **filters: str | int | None) -> list[Document]:
        viewer = self._viewer(secret)
        listed_clusters, searched_clusters = viewer.event_clusters()
        found = self._past.events(
            cluster=self._settings.known_cluster(cluster),
            node=self._settings.node_index.find(node) or node,  # the log outlasts the settings
            listed_clusters=listed_clusters,
            searched_clusters=searched_clusters,
            **filters,
        )
        return viewer.events(found["events"])

    def shared_report(self, secret: str, **asked: str) -> Document:
        return self._viewer(secret).report(self._past.report(parse_request(self._settings, **asked)))

    def report(self, caller: Caller, **asked: str) -> Document:
        """Made anew, however long that takes."""
        request = parse_request(self._settings, **asked)
        whole = report_in_turn(self._daemon.ledger, self._settings, request, self._daemon.epoch_s)
        return self._daemon.viewer(caller).report(whole)

    # Orders, and submitted work

    def order(
        self,
        who: Caller | str,
        verb: Verb,
        *,
        nodes: str = "",
        note: str = "",
        cluster: str = "",
        until_epoch_s: float | None = None,
    ) -> Document:
        caller = self._tokens.actor(who) if isinstance(who, str) else who
        require_admin(caller, self._settings.admin_group)
        found = self._find_nodes(nodes) if verb in NODE_VERBS else ()
        note = " ".join(note.encode(errors="replace").decode().split())[:MAX_NOTE_CHARACTERS]
        order = Order(verb, caller.logged, found, note, self._settings.known_cluster(cluster), until_epoch_s)
        reply = self._daemon.order(order)
        self._publish_anew()  # so that whoever has given an order sees its effect
        return dataclasses.asdict(reply)

    def forget(self, caller: Caller, ranges: str) -> Document:
        require_admin(caller, self._settings.admin_group)
        if self._settings.dry_run:
            raise GridnapError("this is a dry run, which has no marks to take off")
        daemon = self._daemon
        reply = Forgetter(self._settings, daemon.read_state, *daemon.means()).forget(ranges, caller.logged)
        daemon.note_forgotten(reply["accepted"])
        self._publish_anew()
        return reply

    def work(self, who: Caller | str, *, acts: bool) -> WorkRequests:
        if isinstance(who, str):
            self._require_reader(who)
            who = self._tokens.actor(who) if acts else self._tokens.reader(who)
        return WorkRequests(self._daemon, who)

    def prime(self, caller: Caller, cluster: str, record: Document) -> Document:
        require_admin(caller, self._settings.admin_group)
        self._daemon.prime(cluster, TypeAdapter(PolicyRecord).validate_python(record))
        return {}

    # What the engine's own programs ask

    def nudge(self, caller: Caller, ranges: str, waited_s: float) -> Document:
        nodes = self._known_nodes(ranges) if ranges.strip() else set()
        clusters, is_unread = self._daemon.nudge(nodes, caller.name, is_admin=caller.is_admin, waited_s=waited_s)
        return {"clusters": clusters, "is_unread": is_unread}

    def prolog(self, caller: Caller, job: str, ranges: str, waited_s: float) -> Document:
        nodes, private = self._known_nodes(ranges), self._daemon.viewer(caller).private
        hidden = {name for name, privacy in private if not privacy.is_assumed}  # never from SlurmUser
        with self._daemon.read_state() as state:
            runs = [run for name, run in state.items() if name not in hidden]
            return {"wait": any(prolog.must_wait(r.cluster, r.tree.jobs.get(job), nodes, waited_s) for r in runs)}

    # Nodes as the settings spell them

    def _known_nodes(self, ranges: str) -> set[str]:
        """An engine also names nodes that we do not control, so those are no error."""
        return set(filter(None, map(self._settings.node_index.find, names.expand(ranges))))

    def _find_nodes(self, ranges: str) -> tuple[str, ...]:
        found = {name: self._settings.node_index.find(name) for name in names.expand(ranges)}
        if unknown := [name for name, node in found.items() if node is None]:
            raise UsageError(f"{names.fold(unknown)}: not among the nodes in the settings")
        return tuple(dict.fromkeys(filter(None, found.values())))

    def _node_name(self, spelled: str) -> str:
        if name := self._settings.node_index.find(spelled):
            return name
        raise NotFoundError(f"{spelled}: not among the nodes in the settings")
