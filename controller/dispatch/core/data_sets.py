"""Registers data sets, and has them staged and cleared away."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from controller.dispatch.core.graph import PENDING, Graph
from controller.dispatch.core.records import DataRecord
from controller.dispatch.core.work_queue import DispatchAction, Lane, WorkQueue
from controller.errors import NotFoundError, UsageError
from controller.model.launching import Copy
from controller.state.store import Key

MOST_SETS_PER_USER, MOST_COPIES = 1000, 100
_PLACE = re.compile(r"(?:((?:\w[\w.-]*@)?\w[\w.-]*(?::\d{1,5})?):)?(/[^\x00-\x1f]{0,4000})", re.ASCII)


def parse_copy(place: str, site: str, machine: str) -> Copy:
    if not (place + site + machine).isprintable():
        raise UsageError("a place and its labels must be printable text in UTF-8")
    if not (found := _PLACE.fullmatch(place)):
        raise UsageError(f"{place[:200]!r} is not a place; write /absolute/folder or host:/absolute/folder")
    if not (found[1] or site or machine):
        raise UsageError("nothing could use a copy with no host, --site or --machine")
    if max(len(site), len(machine)) > 200:
        raise UsageError("a label has at most 200 characters")
    return Copy(found[2], found[1] or "", site, machine)


def find(work: WorkQueue, owner: str, name: str) -> DataRecord | None:
    return next((d for d in work.data.values() if (d.owner, d.name, d.is_removed) == (owner, name, False)), None)


def save(work: WorkQueue, data: DataRecord) -> None:
    work.changed[Key("data", "", data.key)] = data if data.key in work.data else None


def source_for(data: DataRecord, site: str, failures: int = 0) -> Copy | None:
    """The nearest copy that a host serves; after each failure, the next."""
    served = sorted((copy for copy in data.copies if copy.host), key=lambda copy: copy.site != site)
    return served[failures % len(served)] if served else None


def register(work: WorkQueue, owner: str, name: str, copies: Sequence[Copy], new_key: str) -> DataRecord:
    """For a name that is known, it adds the copies."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise UsageError(f"{name[:80]!r} cannot name a data set; use up to 64 letters, digits, dots and dashes")
    data = find(work, owner, name) or DataRecord(owner, name, f"{name}-{new_key}", ())
    every = tuple(dict.fromkeys([*data.copies, *copies]))
    others = sum(own.owner == owner and own is not data for own in work.data.values())
    if len(every) > MOST_COPIES or others >= MOST_SETS_PER_USER:
        raise UsageError(f"a user has at most {MOST_SETS_PER_USER} data sets, of {MOST_COPIES} copies each")
    data.copies, work.data[data.key] = every, data
    _try_afresh(work, data)
    return data


def remove(work: WorkQueue, owner: str, name: str) -> DataRecord:
    if (data := find(work, owner, name)) is None:
        raise NotFoundError(f"{owner} has no data set {name}")
    if graph := _user_of(work, data):
        raise UsageError(f"graph {graph.id} still needs {name}; let it end, or cancel it")
    data.is_removed = True
    _try_afresh(work, data)
    return data


def _try_afresh(work: WorkQueue, data: DataRecord) -> None:
    for cluster in data.staged:
        work.backoffs.pop(("stage", data.key, cluster), None)
    save(work, data)


def _user_of(work: WorkQueue, data: DataRecord) -> Graph | None:
    own = (graph for graph in work.active if graph.record.owner == data.owner)
    return next(
        (g for g in own if any(t.live or t.counts[PENDING] for t in g.tasks_with_data.get(data.name, ()))), None
    )


def actions(work: WorkQueue) -> Iterator[DispatchAction]:
    """Staging and clearing away share a lane, so a set is never removed while it is being staged."""
    for data in list(work.data.values()):
        if data.is_removed and not data.staged:
            del work.data[data.key]
            save(work, data)
        for cluster, folder in data.staged.items():
            pool = next((pool for pool in work.pools.values() if pool.cluster.name == cluster), None)
            lane, key = Lane("stage", cluster, data.owner), ("stage", data.key, cluster)
            if not pool or lane in work.busy_lanes or work.backoff_reason(key):
                continue
            launcher, failures = work.launchers[cluster], work.backoffs[key].failures if key in work.backoffs else 0
            answers = partial(_take_folder, work, data, cluster), partial(work.back_off, key)
            if data.is_removed:
                yield DispatchAction(lane, partial(launcher.unstage, data.owner, data.key), *answers)
            elif not folder and _user_of(work, data) and (source := source_for(data, pool.settings.site, failures)):
                yield DispatchAction(lane, partial(launcher.stage, data.owner, data.key, source), *answers)


def _take_folder(work: WorkQueue, data: DataRecord, cluster: str, folder: str | None) -> None:
    """None once it is cleared away."""
    others = {name: path for name, path in data.staged.items() if name != cluster}
    data.staged = others if folder is None else others | {cluster: folder}
    work.backoffs.pop(("stage", data.key, cluster), None)
    save(work, data)
