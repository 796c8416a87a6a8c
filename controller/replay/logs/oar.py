"""Reads OAR's job history: the JSON of oarstat, from OAR 2 or 3, or the rows of a query on the jobs table."""

import functools
import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from controller.errors import UsageError
from controller.gridengine.parsing import duration_s
from controller.replay.logs import numbers, sacct
from controller.replay.logs.json_stream import JsonStream
from controller.replay.logs.oar_sharing import SharingJob, add_without_overlap
from controller.replay.logs.records import BROKEN_JSON, NEVER_STARTED, STILL_RUNNING, UNREADABLE, Collector, LoggedJob
from controller.replay.logs.source import Lines
from controller.replay.logs.table import Header, Layout, Row, header_with, read_rows

NAME = "OAR job history"
COMMAND = 'oarstat -f -J --gantt "2000-01-01 00:00:00,$(date "+%F %T")"'

_UNFINISHED = ("toLaunch", "Launching", "Running", "Suspended", "Resuming")
_UNSTARTED = ("Waiting", "Hold", "toAckReservation")
_NO_STOP_TIME = "no stop time (add -f to oarstat)"
_INNER = "ran inside a container job, which has a record of its own"
_MEND = "The query in docs/job-logs.md tells."
_NO_RESERVATIONS = f"This export does not mark advance reservations, so each is ready once it was booked. {_MEND}"
_NO_TYPES = (
    "This export does not mark containers' inner jobs or time-sharing, so jobs that shared cores each count in full. "
    + _MEND
)
_NO_RESOURCES = f"This export does not tell which cores time-sharing jobs had, so each counts in full. {_MEND}"
_SHARING_TYPE = re.compile(r"\b(?:timesharing|placeholder|allow|allowed)\b")
_INNER_TYPE = re.compile(r"\binner\b=?(\w*)")
_SUMMARY = re.compile(r"(?:^|,)([RW](?==\d)|T)=([\w:|]+)")
_NUMBER = re.compile(numbers.FORM)
_NULLS = ("NULL", "\\N")
_NUMBER_COLUMNS = ("submission_time", "start_time", "stop_time", "cores", "nodes", "walltime", "moldable_walltime")
_LABELS = ("user", "owner", "job_user", "queue", "queue_name", "message", "types")
_LAYOUT = Layout(
    forms={
        name: re.compile(form)
        for names, form in [
            (("job_id",), numbers.FORM),
            (_NUMBER_COLUMNS, rf"|NULL|\\N|{numbers.FORM}|[\d:]+"),
            (("state", "reservation"), r"[A-Za-z]*"),
            (("assigned_resources",), r"[^a-z]*"),
            (_LABELS, r".*"),
        ]
        for name in names
    },
    lists={"assigned_resources": re.compile(r"[{\d,}]*"), "message": re.compile(r"[^,]*(?:,(?:[A-Z]=|quota)[^,]*)*")},
    texts=(
        *("initial_request", "job_name", "job_env", "message", "project", "command", "properties", "types"),
        *("launching_directory", "notify", "stdout_file", "stderr_file"),
    ),
    labels=_LABELS,
)
_Entry = Mapping[str, Any]


def recognises_json(line: str) -> bool:
    return bool(re.match(r'\s*+[{\[][{\[\s]*+(?:"|[}\]]?$)', line))


def recognises_table(line: str) -> bool:
    return _header(line) is not None


def _header(line: str) -> Header | None:
    header = header_with(line, "submission_time")
    return header if header and "job_id" in header.names else None


def read_json(lines: Lines, collector: Collector) -> None:
    hosts: dict[str, str] = {}  # by resource
    for number, text in lines:  # warnings and login banners may come first
        if recognises_json(text):
            break
        collector.skip(UNREADABLE, number)
    else:
        return
    jobs = _Jobs(collector)
    stream = JsonStream(itertools.chain([(number, text)], lines))
    for line, parent, key, value in stream.members(enter=("jobs", "resources")):
        if parent == "resources":
            if isinstance(value, dict) and value.get("type") == "default" and value.get("state") != "Dead":
                hosts[str(value.get("resource_id"))] = str(value.get("network_address"))
        elif isinstance(value, dict) and "association" in value and "time" in value:
            raise UsageError(f"sacct's JSON is not read; export with: {sacct.COMMAND}")
        elif parent or not key or key.isdecimal():
            jobs.take(key, value, line)
    jobs.finish()
    if broken := stream.broken_line:
        collector.skip(BROKEN_JSON, broken)
        collector.note(f"The JSON is cut off or broken from line {broken}; only the jobs before it were read.")
    if hosts:
        collector.log.nodes, collector.log.processors = len(set(hosts.values())), len(hosts)


def read_table(lines: Lines, collector: Collector) -> None:
    jobs, cells = _Jobs(collector), numbers.Numbers(collector)

    def take(row: Row, line: int) -> None:
        entry: dict[str, Any] = {name: "" if value in _NULLS else value for name, value in row.items()}
        for name in _NUMBER_COLUMNS:
            if (text := entry.get(name)) and (text.isdecimal() or _NUMBER.fullmatch(text)):
                entry[name] = int(cells.read(name, text))
        jobs.take(numbers.without_grouping(entry["job_id"]).removesuffix(".0"), entry, line)

    for line, row in read_rows(lines, _whole_header, _LAYOUT, collector):
        cells.take(line, functools.partial(take, row, line))
    cells.finish()
    jobs.finish()


def _whole_header(line: str) -> Header | None:
    header = _header(line)
    if header and (missing := [name for name in ("start_time", "stop_time") if name not in header.names]):
        raise UsageError(f"this table of OAR's jobs has no {' or '.join(missing)} column")
    return header


class _Jobs:
    """Holds back the jobs that may have run on another's cores until all are known."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._stops_s: dict[str, float] = {}  # by job
        self._inner: list[tuple[str, SharingJob]] = []  # each with its container
        self._sharing: list[SharingJob] = []

    def take(self, key: str, entry: Any, line: int) -> None:
        try:
            self._take(key, entry, line)
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            self._collector.skip(UNREADABLE, line)

    def finish(self) -> None:
        for container, own in self._inner:
            # An inner job may outlast its container. One that is named by no id is taken to cover it.
            covered_s = self._stops_s.get(container, 0.0) if container.isdecimal() else math.inf
            left_s = own.started_s + own.job.run_s - covered_s
            if left_s <= 0:
                self._collector.skip(_INNER, own.line)
            elif left_s < own.job.run_s:
                rest = own.job._replace(submitted_epoch_s=covered_s, run_s=left_s)
                self._add(own._replace(started_s=covered_s, job=rest), may_share=True)
            else:
                self._add(own, may_share=True)
        add_without_overlap(self._sharing, self._collector)

    def _add(self, own: SharingJob, *, may_share: bool) -> None:
        if may_share and len(own.resources) == own.job.slots > 0 and own.job.run_s > 0:
            self._sharing.append(own)
        else:
            self._collector.add(own.line, own.job, own.started_s)

    def _take(self, key: str, entry: _Entry, line: int) -> None:
        collector = self._collector
        job_id = str(int(key or _first(entry, "Job_Id", "job_id", "id")))
        submitted_s = float(_first(entry, "submission_time", "submissionTime"))
        started_s = float(_first(entry, "start_time", "startTime") or 0)
        stop_time, state = _first(entry, "stop_time", "stopTime"), entry.get("state")
        if state not in _UNSTARTED and not {"start_time", "startTime"} & entry.keys():  # OAR 3 without -f
            return collector.skip(_NO_STOP_TIME, line)
        # The Gantt gives unfinished jobs their planned times.
        if state in _UNSTARTED or not started_s:
            return collector.skip(NEVER_STARTED, line)
        if state in _UNFINISHED:
            return collector.skip(STILL_RUNNING, line)
        if not (stopped_s := float(stop_time or 0)):
            return collector.skip(_NO_STOP_TIME if stop_time is None else STILL_RUNNING, line)
        if entry.get("reservation") == "Scheduled":  # it did not want its nodes any sooner
            submitted_s = started_s
        # OAR 3 and the jobs table tell these only in the scheduler's message: R=4,W=0:10:0,J=B,T=inner
        summary = dict(reversed(_SUMMARY.findall(str(entry.get("message") or ""))))
        resources, node_count = _resources(entry)
        job = LoggedJob(
            job_id,
            str(_first(entry, "user", "owner", "job_user") or ""),
            submitted_s,
            stopped_s - started_s,
            int(entry.get("cores") or len(resources) or summary.get("R", 0)),
            duration_s(str(_first(entry, "walltime", "moldable_walltime") or summary.get("W", ""))),
            node_count,
        )
        own, types = SharingJob(started_s, line, job, resources), str(entry.get("types", summary.get("T")) or "")
        may_share = bool(_SHARING_TYPE.search(types))
        self._note_assumptions(entry, types, is_oar_2=":" in summary.get("W", ""))
        if may_share and len(resources) != job.slots:
            collector.note(_NO_RESOURCES)
        self._stops_s[job_id] = stopped_s
        if container := _INNER_TYPE.search(types):
            return self._inner.append((container[1], own))
        return self._add(own, may_share=may_share)

    def _note_assumptions(self, entry: _Entry, types: str, *, is_oar_2: bool) -> None:
        if "besteffort" in types or _first(entry, "queue_name", "queue") == "besteffort":
            self._collector.note("Best-effort jobs are replayed like any others.")
        self._collector.note("Each of OAR's resources counts as one core.")
        if "reservation" not in entry:
            self._collector.note(_NO_RESERVATIONS)
        # The Gantt leaves out an empty list of types, and so does OAR 2's message.
        if not ("types" in entry or "resource_id" in entry or is_oar_2):
            self._collector.note(_NO_TYPES)


def _first(entry: _Entry, *spellings: str) -> Any:
    for name in spellings:
        if (value := entry.get(name)) is not None and value != "":
            return value
    return None


def _resources(entry: _Entry) -> tuple[frozenset[int], int]:
    """Their ids, and how many hosts they are on."""
    resources = _first(entry, "resource_id", "assigned_resources") or []
    hosts = _first(entry, "network_address", "assigned_network_address")
    if not isinstance(resources, list):
        resources = re.findall(r"\d+", str(resources))
    if not isinstance(hosts, list):
        return frozenset(map(int, resources)), int(entry.get("nodes") or 0)
    if "resource_id" in entry and len(hosts) == len(resources):  # licences and subnets have no host
        resources = [resource for resource, host in zip(resources, hosts, strict=True) if host]
    return frozenset(map(int, resources)), len(set(filter(None, hosts)))
