"""What a release undoes besides sleeps: raised priorities, and with `--purge` all that gridnap keeps in the engines."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from pydantic import TypeAdapter

from controller import names
from controller.daemon.leadership import DaemonId, open_lease
from controller.dispatch.core.records import RaisedRecord
from controller.errors import GridnapError
from controller.gridengine.protocol import EngineLease, Purged
from controller.gridengine.registry import open_submitter
from controller.settings.schema import ClusterSettings, Settings
from controller.state.store import Key, StateStore


def restore_priorities(settings: Settings) -> Iterator[str]:
    """The caller owns the state folder. Yields each failure, whose records stay for the next release."""
    with contextlib.closing(StateStore(settings.state_dir)) as store:
        yield from _forget(store, store.records("priority"))
        by_cluster: dict[str, dict[Key, str]] = defaultdict(dict)
        for key, text in store.records("raised").items():
            by_cluster[key.cluster][key] = TypeAdapter(RaisedRecord).validate_json(text).former
        for cluster in (cluster for cluster in settings.clusters if cluster.name in by_cluster):
            formers = {key.name: former for key, former in by_cluster[cluster.name].items()}
            try:
                open_submitter(cluster, settings.ssh_of(cluster)).restore_priority(formers)
            except GridnapError as error:
                yield f"{cluster.name}: the priorities that gridnap raised were not restored: {error}"
            else:
                yield from _forget(store, by_cluster[cluster.name])


def _forget(store: StateStore, keys: Collection[Key]) -> Iterator[str]:
    try:
        if keys:
            store.write(dict.fromkeys(keys), ())
    except GridnapError as error:
        yield f"the next daemon will still find the priorities that were given: {error}"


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
