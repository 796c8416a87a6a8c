"""Parses the JSON of oarnodes and oarstat, from OAR 2 and OAR 3."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from controller.gridengine.parsing import as_list, duration_s, epoch_s, load_json, while_parsing
from controller.gridengine.unreadable import NO_ID, RECORD_ERRORS, STRICT, Skipped

MARK_PROPERTY = "gridnap"
MARK_PREFIX = "ours"
# Our own switch. OAR plans nothing beyond a resource's available_upto, but on an Alive one takes 0 for "no limit".
CLOSED_UPTO = 1

_ASKED_INSTEAD = "OAR's database is asked which nodes are busy or needed soon"


class Mark(StrEnum):
    """The parts of our mark. The old ones are of releases that closed a node by drain=YES or available_upto=0."""

    CLOSED = "closed"
    ABSENT = "absent"
    UNTIL = "until"  # followed by the available_upto from before our close
    OLD_DRAIN = "drain"
    OLD_UPTO = "upto"
    OLD_LAST_UPTO = "was"  # followed by the last_available_upto from before


@dataclass(frozen=True, slots=True)
class Resource:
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


@dataclass(frozen=True, slots=True)
class ListedJob:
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


@dataclass(frozen=True, slots=True)
class GanttEntry:
    id: str
    name: str
    user: str
    state: str
    start_epoch_s: float | None
    hosts: tuple[str, ...]
    resources: tuple[int, ...]
    walltime_s: float | None = None


def parse_resources(content: bytes, skipped: Skipped = STRICT) -> list[Resource]:
    document = load_json(content) if content.strip() else []  # when an `--sql` selects nothing
    with while_parsing("the output of oarnodes"):
        return _resources(document.values() if isinstance(document, dict) else as_list(document), skipped)


def _resources(entries: Iterable[Any], skipped: Skipped) -> list[Resource]:
    resources = []
    for entry in entries:
        try:
            resources.append(_resource(entry))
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


def _resource(entry: Mapping[str, Any]) -> Resource:
    mark = str(entry.get(MARK_PROPERTY) or "").split("%")
    state, next_state = str(entry["state"]), str(entry["next_state"])
    is_settled = next_state == "UnChanged"
    return Resource(
        id=int(entry["resource_id"] if "resource_id" in entry else entry["id"]),
        host=str(entry["network_address"] or ""),
        state=state,
        coming_state=state if is_settled else next_state,
        is_settled=is_settled,
        is_drained=entry["drain"] != "NO",
        available_upto=int(entry["available_upto"]),
        last_available_upto=int(entry["last_available_upto"]),
        jobs=tuple(str(entry.get("jobs") or "").replace(",", " ").split()),
        mark=frozenset(mark[1:]) if mark[0] == MARK_PREFIX else None,
        properties=entry,
    )


def parse_jobs(content: bytes, skipped: Skipped = STRICT) -> list[ListedJob]:
    document = load_json(content) if content.strip() else {}  # with no job, oarstat prints nothing
    with while_parsing("the output of oarstat"):
        entries = sorted(document.items(), key=lambda job: int(job[0]))
        return [_job_or_stub(str(int(job_id)), entry, skipped) for job_id, entry in entries]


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
    is_oar_2 = "Job_Id" in entry
    queue = entry["queue" if is_oar_2 else "queue_name"]
    message, wanted = str(entry.get("message") or ""), str(entry.get("wanted_resources") or "")
    # Without -f, only the scheduler's summary tells size and walltime: R=4,W=0:10:0,J=B
    # OAR 3's scheduler leaves W out, or gives seconds that include its own margin.
    summary = re.match(r"R=(\d{1,10}),(?:W=(\d+:[\d:]+))?", message)
    asked = re.search(r"walltime=([\d:]+)", wanted)
    walltime = entry.get("walltime") or (summary and summary[2]) or (asked[1] if asked else "")
    return ListedJob(
        id=job_id,
        name=str(entry.get("name") or ""),
        user=str(entry["owner" if is_oar_2 else "user"]),
        queue=str(queue),
        state=str(entry["state"]),
        hosts=_hosts(entry["assigned_network_address"] if is_oar_2 else []),
        resources=tuple(map(int, as_list(entry["assigned_resources"]) if is_oar_2 else ())),
        types=frozenset(map(str, entry.get("types") or ["besteffort"] * (queue == "besteffort"))),
        dependencies=tuple(map(str, entry.get("dependencies") or ())),
        is_reservation=entry.get("reservation", "None") != "None",
        submitted_epoch_s=epoch_s(str(entry["submissionTime" if is_oar_2 else "submission_time"])),
        message=message,
        properties=str(entry.get("properties") or ""),
        wanted=wanted,
        planned_count=int(summary[1]) if summary else 0,
        walltime_s=duration_s(str(walltime)) or None,
    )


def parse_gantt(content: bytes, skipped: Skipped = STRICT) -> tuple[list[Resource], dict[str, GanttEntry]]:
    document, entries = load_json(content), {}
    with while_parsing("the Gantt of oarstat"):
        for job_id, entry in document["jobs"].items():
            try:
                entries[job_id] = _gantt_entry(job_id, entry)
            except RECORD_ERRORS as error:
                skipped.record(f"job {job_id}", error, _ASKED_INSTEAD)
        return _resources(as_list(document["resources"]), skipped), entries


def _gantt_entry(job_id: str, entry: Mapping[str, Any]) -> GanttEntry:
    return GanttEntry(
        id=job_id,
        name=str(entry.get("job_name") or ""),
        user=str(entry["user"]),
        state=str(entry["state"]),
        start_epoch_s=epoch_s(str(entry["start_time"])),
        hosts=_hosts(entry["network_address"]),
        resources=tuple(sorted(set(map(int, as_list(entry["resource_id"]))))),
        walltime_s=duration_s(str(entry.get("walltime"))) or None,
    )


def _hosts(listed: object) -> tuple[str, ...]:
    return tuple(sorted({str(host) for host in as_list(listed) if host}))
