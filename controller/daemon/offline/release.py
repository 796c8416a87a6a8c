"""A release by a daemon that lasts just for that; and the purge of all that gridnap keeps in the engines."""

import contextlib
import logging
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from controller import names
from controller.allocator import modes
from controller.allocator.records import ClusterRecord
from controller.clock import Clock
from controller.daemon import client
from controller.daemon.client_orders import release_nodes
from controller.daemon.control import serving_control
from controller.daemon.drivers import real_drivers
from controller.daemon.leadership import ClaimedError, DaemonId, claiming_clusters, open_lease
from controller.daemon.offline.stop import after_last_cycle
from controller.daemon.runtime import Daemon
from controller.dispatch.core.records import RaisedRecord
from controller.errors import GridnapError
from controller.gridengine.protocol import EngineLease, Purged
from controller.gridengine.registry import open_submitter
from controller.model.orders import Order, Verb
from controller.power.redfish_http import log_out_of_all
from controller.settings.loading import load_settings
from controller.settings.schema import ClusterSettings, Settings
from controller.state.lock import own_state_dir
from controller.state.store import Key, StateStore

log = logging.getLogger(__name__)


def release_without_daemon(config: Path | None, timeout_s: float, ranges: str | None = None) -> dict[str, Any]:
    # Settings that say dry_run must not keep an earlier run's sleepers asleep.
    settings = load_settings(config).model_copy(update={"dry_run": False})
    try:
        # It heeds other daemons' claims, and makes none.
        paused = _paused_daemon(settings, keeps_pause=ranges is None)
        with own_state_dir(settings.state_dir), claiming_clusters(settings), paused as daemon:
            reply = release_nodes(settings.state_dir, timeout_s, ranges)
            if ranges is not None:
                return reply
            reply["errors"] += _restore_priorities(settings)
            reply["refused"] |= _unnamed_sleepers(daemon)
            if cause := daemon.journal_error:
                log.warning("note: the next daemon will not know of this pause, since %s", cause)
    except ClaimedError as error:
        raise GridnapError(
            f"{error.fact}, so it would put them back to sleep; run `gridnap release` there, with its settings"
        ) from None
    return reply


@contextlib.contextmanager
def _paused_daemon(settings: Settings, *, keeps_pause: bool) -> Iterator[Daemon]:
    daemon = Daemon(settings, real_drivers(settings), Clock())
    if keeps_pause:
        daemon.queue_order(Order(Verb.PAUSE, "gridnap release"))
    else:
        with daemon.state() as state:
            for cluster in (run.cluster for run in state.values() if not run.cluster.record.pause):
                cluster.stops = modes.stops(ClusterRecord("sleeps", "gridnap release"), is_dry_run=False)
    cycles = threading.Thread(target=daemon.run, name="cycles")
    with contextlib.ExitStack() as ending:
        ending.callback(log_out_of_all)
        ending.callback(after_last_cycle, daemon)  # for the nodes that have not woken in time
        ending.enter_context(serving_control(daemon))
        cycles.start()
        ending.callback(cycles.join)
        ending.callback(daemon.stop)
        yield daemon


def _unnamed_sleepers(daemon: Daemon) -> dict[str, str]:
    """Sleepers that the settings do not name, by the journal and by their marks."""
    with daemon.state() as state:
        snapshots = {name: run.cluster.snapshot for name, run in state.items()}
    stranded: dict[str, str] = {}
    for cluster in daemon.settings.clusters:
        listed = snapshot.nodes if (snapshot := snapshots[cluster.name]) else {}
        marked = [n for n, seen in listed.items() if seen.mark is not None and not daemon.settings.node_index.find(n)]
        reason = "it carries gridnap's mark, but the settings do not name it; add it and release again, or forget it"
        stranded |= dict.fromkeys(_unclaimed(daemon.settings, cluster, marked) if marked else (), reason)
    return stranded | dict.fromkeys(
        daemon.strays, "put to sleep by gridnap, but no longer in the settings; `gridnap forget` retires it"
    )


def _unclaimed(settings: Settings, cluster: ClusterSettings, nodes: list[str]) -> list[str]:
    with contextlib.suppress(GridnapError):
        for word, hosts in open_lease(settings, cluster).claims().items():
            holder, theirs = DaemonId.parse(word), set(filter(names.HostIndex(hosts).find, nodes))
            if holder and theirs and holder.is_alive() is not False:
                log.warning("%s: left asleep, since %s has claimed them", names.fold(theirs), holder)
                nodes = [node for node in nodes if node not in theirs]
    return nodes


def _restore_priorities(settings: Settings) -> Iterator[str]:
    """Yields each failure, whose records stay for the next release."""
    with contextlib.closing(StateStore(settings.state_dir)) as store:
        yield from _forget(store, store.records("priority"))
        raised, parse = store.records("raised"), TypeAdapter(RaisedRecord).validate_json
        for cluster in settings.clusters:
            if keys := [key for key in raised if key.cluster == cluster.name]:
                formers = {key.name: parse(raised[key]).former for key in keys}
                try:
                    open_submitter(cluster, settings.ssh_of(cluster)).restore_priority(formers)
                except GridnapError as error:
                    yield f"{cluster.name}: the priorities that gridnap raised were not restored: {error}"
                else:
                    yield from _forget(store, keys)


def _forget(store: StateStore, keys: Collection[Key]) -> Iterator[str]:
    try:
        if keys:
            store.write(dict.fromkeys(keys), ())
    except GridnapError as error:
        yield f"the next daemon will still find the priorities that were given: {error}"


def refuse_purge_beside_dry_run(settings: Settings) -> None:
    with contextlib.suppress(client.NoDaemonError):
        if client.call(settings.state_dir, "status")["dry_run"]:  # it would not know of a real daemon beside it
            raise GridnapError(f"a dry run is using {settings.state_dir}; stop it before a purge")


def purge_engines(settings: Settings, unread: Collection[str]) -> list[dict[str, Any]]:
    """Only after a release, which has shown that no other daemon controls our nodes."""
    return [
        {"cluster": cluster.name, **_purge(cluster, open_lease(settings, cluster))._asdict()}
        for cluster in settings.clusters
        if cluster.name not in unread
    ]


def _purge(cluster: ClusterSettings, lease: EngineLease) -> Purged:
    index, removed, kept = names.HostIndex(cluster.groups), [], []
    try:
        for word, hosts in lease.claims().items():
            if (holder := DaemonId.parse(word)) is None:
                continue
            if any(map(index.find, hosts)) or holder.is_alive() is False:
                lease.withdraw(word)
                removed.append(f"the claim of {holder}")
            else:
                kept.append(f"the claim of {holder}: it is on {names.fold(hosts)}, which these settings do not name")
        rest = lease.purge()
    except GridnapError as error:
        rest = Purged(kept=[f"all else: {error}"])
    return Purged([*removed, *rest.removed], [*kept, *rest.kept], rest.admins_own)
