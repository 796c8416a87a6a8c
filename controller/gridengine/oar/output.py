"""Parses the JSON of oarnodes and oarstat, from OAR 2 and OAR 3."""

import functools
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from sys import intern
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from controller.gridengine.oar.records import record_reader, split
from controller.gridengine.parsing import as_list, duration_s, epoch_s, while_parsing
from controller.gridengine.unreadable import NO_ID, RECORD_ERRORS, STRICT, Skipped

MARK_PROPERTY = "gridnap"
MARK_PREFIX = "ours"
# Our own switch. OAR plans nothing beyond a resource's available_upto, but on an Alive one takes 0 for "no limit".
CLOSED_UPTO = 1

_ASKED_INSTEAD = "OAR's database is asked which nodes are busy or needed soon"
# Without -f, only the scheduler's summary tells size and walltime: R=4,W=0:10:0,J=B
# OAR 3's scheduler leaves W out, or gives seconds that include its own margin.
_SUMMARY = re.compile(r"R=(\d{1,10}),(?:W=(\d+:[\d:]+))?")
_NO_TYPES, _BEST_EFFORT = frozenset[str](), frozenset({"besteffort"})


class Mark(StrEnum):
    """The parts of our mark. The old ones are of releases that closed a node by drain=YES or available_upto=0."""

    CLOSED = "closed"
    ABSENT = "absent"
    UNTIL = "until"  # followed by the available_upto from before our close
    OLD_DRAIN = "drain"
    OLD_UPTO = "upto"
    OLD_LAST_UPTO = "was"  # followed by the last_available_upto from before


class Resource(Struct, frozen=True, gc=False):
    id: int
    host: str
    state: str
    coming_state: str  # the same, unless a change waits for the server
    is_settled: bool
    is_drained: bool
    available_upto: int
    last_available_upto: int
    jobs: tuple[str, ...]
    mark: frozenset[str] | None  # what we have done to it
    properties: Mapping[str, Any]

    def has_mark(self, part: str) -> bool:
        return part in (self.mark or ())

    def is_closed_by_us(self) -> bool:
        return self.has_mark(Mark.CLOSED) and self.available_upto == CLOSED_UPTO

    def kept_upto(self, prefix: str = Mark.UNTIL) -> int:
        kept = (part.removeprefix(prefix) for part in self.mark or ())
        return next((int(part) for part in kept if part.isdecimal()), 0)


class ListedJob(Struct, frozen=True, gc=False):
    id: str
    name: str
    user: str
    queue: str
    state: str
    hosts: tuple[str, ...] = ()
    resources: tuple[int, ...] = ()
    types: frozenset[str] = frozenset()
    dependencies: tuple[str, ...] = ()
    is_reservation: bool = False
    submitted_epoch_s: float | None = None
    message: str = ""
    properties: str = ""
    wanted: str = ""  # only with -f
    planned_count: int = 0  # of resources; 0 until the scheduler has planned it
    walltime_s: float | None = None


class GanttEntry(Struct, frozen=True, gc=False):
    id: str
    name: str
    user: str
    state: str
    start_epoch_s: float | None
    hosts: tuple[str, ...]
    resources: tuple[int, ...]
    walltime_s: float | None = None


class _Gantt(Struct):
    resources: list[Raw]
    jobs: dict[str, Raw]


_RESOURCES, _JOBS, _GANTT = Decoder(list[Raw] | dict[str, Raw]), Decoder(dict[str, Raw]), Decoder(_Gantt)
_read_resource = record_reader()
_read_plan = record_reader("job_name", "user", "state", "start_time", "network_address", "resource_id", "walltime")
_read_job = record_reader(
    *("Job_Id", "name", "owner", "user", "queue", "queue_name", "state", "types", "dependencies", "reservation"),
    *("assigned_network_address", "assigned_resources", "submissionTime", "submission_time", "message", "properties"),
    *("wanted_resources", "walltime"),
)


def parse_resources(content: bytes, skipped: Skipped = STRICT, earlier: Iterable[Resource] = ()) -> list[Resource]:
    """Those of `earlier` that have not changed are used again."""
    if not content or content.isspace():  # when an `--sql` selects nothing
        return []
    document = split(content, _RESOURCES, "the output of oarnodes")
    return _resources(document.values() if isinstance(document, dict) else document, skipped, earlier)


def _resources(records: Iterable[Raw], skipped: Skipped, earlier: Iterable[Resource]) -> list[Resource]:
    resources, known = [], {resource.id: resource for resource in earlier}
    for entry in map(_read_resource, records):
        try:
            number = int(entry["resource_id"] if "resource_id" in entry else entry["id"])
            same = known.get(number)
            resources.append(same if same and same.properties == entry else _resource(number, entry))
        except RECORD_ERRORS as error:
            fields = _table(entry)
            what, host = f"resource {fields.get('resource_id', fields.get('id', NO_ID))}", fields.get("network_address")
            if host == "":
                skipped.record(what, error, "it belongs to no node")
            elif isinstance(host, str):
                skipped.node(host, error)
            else:
                skipped.anywhere(what, error)
    return resources


def _table(entry: object) -> Mapping[str, Any]:
    return entry if isinstance(entry, dict) else {}


def _resource(number: int, entry: dict[str, Any]) -> Resource:
    for key, value in entry.items():
        if type(value) is str:  # nearly all are the same on many cores
            entry[key] = intern(value)
    state, next_state, jobs = str(entry["state"]), str(entry["next_state"]), entry.get("jobs")
    is_settled = next_state == "UnChanged"
    return Resource(
        id=number,
        host=str(entry["network_address"] or ""),
        state=state,
        coming_state=state if is_settled else next_state,
        is_settled=is_settled,
        is_drained=entry["drain"] != "NO",
        available_upto=int(entry["available_upto"]),
        last_available_upto=int(entry["last_available_upto"]),
        jobs=tuple(str(jobs).replace(",", " ").split()) if jobs else (),
        mark=_mark(str(entry.get(MARK_PROPERTY) or "")),
        properties=entry,
    )


@functools.lru_cache(maxsize=256)
def _mark(written: str) -> frozenset[str] | None:
    prefix, *parts = written.split("%")
    return frozenset(parts) if prefix == MARK_PREFIX else None


def parse_jobs(content: bytes, skipped: Skipped = STRICT, earlier: Iterable[ListedJob] = ()) -> list[ListedJob]:
    """Those of `earlier` that have not changed are used again, since the last reading is still in memory."""
    if not content or content.isspace():  # with no job, oarstat prints nothing
        return []
    records, known = split(content, _JOBS, "the output of oarstat"), {job.id: job for job in earlier}
    with while_parsing("the output of oarstat"):
        jobs = (_job_or_stub(str(int(key)), _read_job(records[key]), skipped) for key in sorted(records, key=int))
        return [same if (same := known.get(job.id)) and same == job else job for job in jobs]


def _job_or_stub(job_id: str, entry: Any, skipped: Skipped) -> ListedJob:
    """An unreadable job stays listed, so that it has not ended."""
    try:
        return _job(job_id, entry)
    except RECORD_ERRORS as error:
        skipped.record(f"job {job_id}", error, _ASKED_INSTEAD)
    fields = _table(entry)
    return ListedJob(
        id=job_id,
        name=str(fields.get("name") or ""),
        user=str(fields.get("owner") or fields.get("user") or ""),
        queue="",
        state=str(fields.get("state", "")),
        is_reservation=True,  # so that no other node stands in for those of its plan
    )


def _job(job_id: str, entry: Mapping[str, Any]) -> ListedJob:
    is_oar_2, get = "Job_Id" in entry, entry.get
    queue, types, after = entry["queue" if is_oar_2 else "queue_name"], get("types"), get("dependencies")
    hosts, resources = (entry["assigned_network_address"], entry["assigned_resources"]) if is_oar_2 else ([], [])
    message, wanted = str(get("message") or ""), str(get("wanted_resources") or "")
    summary = _SUMMARY.match(message)
    walltime = get("walltime") or (summary and summary[2]) or _asked_walltime(wanted)
    return ListedJob(
        id=intern(job_id),
        name=intern(str(get("name") or "")),
        user=intern(str(entry["owner" if is_oar_2 else "user"])),
        queue=intern(str(queue)),
        state=intern(str(entry["state"])),
        hosts=() if hosts == [] else _hosts(hosts),
        resources=() if resources == [] else tuple(map(int, as_list(resources))),
        types=frozenset(map(str, types)) if types else _BEST_EFFORT if queue == "besteffort" else _NO_TYPES,
        dependencies=tuple(map(str, after)) if after else (),
        is_reservation=get("reservation", "None") != "None",
        submitted_epoch_s=epoch_s(str(entry["submissionTime" if is_oar_2 else "submission_time"])),
        message=message,
        properties=intern(str(get("properties") or "")),
        wanted=intern(wanted),
        planned_count=int(summary[1]) if summary else 0,
        walltime_s=duration_s(str(walltime)) or None,
    )


def _asked_walltime(wanted: str) -> str:
    asked = re.search(r"walltime=([\d:]+)", wanted)
    return asked[1] if asked else ""


def parse_gantt(
    content: bytes, skipped: Skipped = STRICT, earlier: Iterable[Resource] = ()
) -> tuple[list[Resource], dict[str, GanttEntry]]:
    document, entries = split(content, _GANTT, "the Gantt of oarstat"), {}
    for job_id, record in document.jobs.items():
        try:
            entries[intern(job_id)] = _gantt_entry(job_id, _read_plan(record))
        except RECORD_ERRORS as error:
            skipped.record(f"job {job_id}", error, _ASKED_INSTEAD)
    return _resources(document.resources, skipped, earlier), entries


def _gantt_entry(job_id: str, entry: Mapping[str, Any]) -> GanttEntry:
    ids = as_list(entry["resource_id"])
    return GanttEntry(
        id=intern(job_id),
        name=intern(str(entry.get("job_name") or "")),
        user=intern(str(entry["user"])),
        state=intern(str(entry["state"])),
        start_epoch_s=epoch_s(str(entry["start_time"])),
        hosts=_hosts(entry["network_address"]),
        resources=(int(ids[0]),) if len(ids) == 1 else tuple(sorted(set(map(int, ids)))),
        walltime_s=duration_s(str(entry.get("walltime"))) or None,
    )


def _hosts(listed: object) -> tuple[str, ...]:
    """OAR 2 names a host once for each core."""
    return _sorted_hosts(frozenset(as_list(listed)))


@functools.lru_cache(maxsize=1 << 15)
def _sorted_hosts(listed: frozenset[object]) -> tuple[str, ...]:
    return tuple(sorted({intern(str(host)) for host in listed if host}))
