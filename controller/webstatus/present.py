"""What the daemon knows now, as the page and the API show it."""

import datetime
import functools
import itertools
import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from controller import status
from controller.daemon.runtime import Daemon
from controller.daemon.visibility import Viewer
from controller.errors import NotFoundError
from controller.model.privacy import Private
from controller.webstatus.cached import Cached
from controller.webstatus.looking import held_state, of_all_nodes

FRESH_S, USABLE_S, PATIENCE_S = 0.5, 20.0, 5.0
_SUMMED = "watts", "always_on_watts", "measured_watts", "machines_on", "machines_asleep", "waiting_jobs"
_SUMMED_TOO = "slots_used", "slots_wasted", "slots_asleep", "jobs_waiting_for_boots"

Document = dict[str, Any]
T = TypeVar("T")


class JobPage(NamedTuple):
    viewer: Viewer
    cluster: str
    user: str
    search: str
    offset: int
    limit: int


def _cached(make: Callable[[], T]) -> Cached[T]:
    return Cached(make, fresh_s=FRESH_S, usable_s=USABLE_S, patience_s=PATIENCE_S)


class Present:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.forget()

    def forget(self) -> None:
        """So that whoever has given an order sees its effect."""
        self._summary = _cached(self._daemon.summary)
        self._nodes = _cached(lambda: of_all_nodes(self._daemon, status.describe_nodes))
        self._node = functools.lru_cache(256)(lambda name: _cached(lambda: self._describe(name)))
        self._status_json = functools.lru_cache(8)(lambda viewer: _cached(lambda: self._write_status(viewer)))
        self._map_json = functools.lru_cache(8)(lambda hidden: _cached(lambda: self._draw_map(hidden)))
        self._jobs = functools.lru_cache(64)(lambda page: _cached(lambda: self._list_jobs(page)))

    def overview(self, viewer: Viewer) -> Document:
        whole, age_s = self._summary.with_age_s()
        summary = viewer.summary(whole)
        totals = {key: sum(cluster[key] for cluster in summary["clusters"]) for key in (*_SUMMED, *_SUMMED_TOO)}
        today = datetime.datetime.fromtimestamp(self._daemon.epoch_s, self._daemon.settings.energy.timezone).date()
        stopped = viewer.text(None, self._daemon.why_stopped()) or None
        return {**summary, "age_s": age_s, "today": today.isoformat(), "stopped": stopped, "totals": totals}

    def status_json(self, viewer: Viewer) -> str:
        return self._status_json(viewer).get()

    def map_json(self, viewer: Viewer) -> str:
        return self._map_json(tuple(viewer.hiding(Private.NODES))).get()

    def nodes(self, viewer: Viewer) -> list[Document]:
        return viewer.nodes(self._nodes.get())

    def node_name(self, spelled: str) -> str:
        if name := self._daemon.settings.node_index.find(spelled):
            return name
        raise NotFoundError(f"{spelled}: not among the nodes in the settings")

    def node(self, viewer: Viewer, spelled: str) -> Document:
        viewer.require_nodes([name := self.node_name(spelled)])
        return viewer.nodes([self._node(name).get()])[0]

    def jobs(self, page: JobPage) -> tuple[list[Document], int]:
        """One page, and how many match."""
        return self._jobs(page).get()

    def _describe(self, name: str) -> Document:
        with held_state(self._daemon) as state:
            return status.describe_nodes(next(run for run in state.values() if name in run.cluster.nodes), [name])[0]

    def _write_status(self, viewer: Viewer) -> str:
        return json.dumps(viewer.status(self._daemon.status(), lambda: held_state(self._daemon)))

    def _draw_map(self, hidden: tuple[str, ...]) -> str:
        with held_state(self._daemon) as state:
            clusters = [status.describe_map(run) for name, run in state.items() if name not in hidden]
        return json.dumps({"clusters": clusters})

    def _list_jobs(self, page: JobPage) -> tuple[list[Document], int]:
        search = page.search.casefold()
        with held_state(self._daemon) as state:
            runs = (run for name, run in state.items() if page.cluster in ("", name))
            matching = [
                (run, job)
                for run in runs
                for job in page.viewer.jobs_among(run, status.unstarted_jobs(run))
                if page.user in ("", job.user)
                and (not search or search in f"{job.id} {job.name} {job.user}".casefold())
            ]
            shown = itertools.islice(matching, page.offset, page.offset + page.limit)
            return list(itertools.starmap(page.viewer.job, shown)), len(matching)
