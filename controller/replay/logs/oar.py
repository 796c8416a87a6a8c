"""Reads OAR's job history: the JSON of oarstat, from OAR 2 or 3, or the rows of a query on the jobs table."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from controller.errors import UsageError
from controller.gridengine.parsing import duration_s
from controller.replay.logs import sacct
from controller.replay.logs.json_stream import JsonStream
from controller.replay.logs.records import BROKEN_JSON, NEVER_STARTED, STILL_RUNNING, UNREADABLE, Collector, LoggedJob
from controller.replay.logs.source import Header, Lines, header_with

NAME = "OAR job history"
COMMAND = 'oarstat -J --gantt "2000-01-01 00:00:00,$(date "+%F %T")"'

_UNFINISHED = ("toLaunch", "Launching", "Running", "Suspended", "Resuming")
_UNSTARTED = ("Waiting", "Hold", "toAckReservation")
_NO_STOP_TIME = "no stop time (export with --gantt, or add -f)"
_TABLE_FRAME = re.compile(r"[-+]+|\(\d+ rows?\)")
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
    stream = JsonStream(itertools.chain([(number, text)], lines))
    for line, parent, key, value in stream.members(enter=("jobs", "resources")):
        if parent == "resources":
            if isinstance(value, dict) and value.get("type") == "default" and value.get("state") != "Dead":
                hosts[str(value.get("resource_id"))] = str(value.get("network_address"))
        elif isinstance(value, dict) and "association" in value and "time" in value:
            raise UsageError(f"sacct's JSON is not read; export with: {sacct.COMMAND}")
        elif parent or not key or key.isdecimal():
            _take(key, value, line, collector)
    if broken := stream.broken_line:
        collector.skip(BROKEN_JSON, broken)
        collector.note(f"The JSON is cut off or broken from line {broken}; only the jobs before it were read.")
    if hosts:
        collector.log.nodes, collector.log.processors = len(set(hosts.values())), len(hosts)


def read_table(lines: Lines, collector: Collector) -> None:
    header = None
    for number, line in lines:
        if found := _header(line):
            header = found
            if missing := [name for name in ("start_time", "stop_time") if name not in header.names]:
                raise UsageError(f"this table of OAR's jobs has no {' or '.join(missing)} column")
        elif header and len(values := header.split(line)) == len(header.names):
            row = {name: value.strip().removesuffix(".0") for name, value in zip(header.names, values, strict=True)}
            _take("", {name: value for name, value in row.items() if value not in ("NULL", "\\N")}, number, collector)
        elif not _TABLE_FRAME.fullmatch(line):
            collector.skip(UNREADABLE, number)


def _take(key: str, entry: Any, line: int, collector: Collector) -> None:
    try:
        _take_entry(key, entry, line, collector)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        collector.skip(UNREADABLE, line)


def _take_entry(key: str, entry: _Entry, line: int, collector: Collector) -> None:
    job_id = str(int(key or _first(entry, "Job_Id", "job_id", "id")))
    submitted_s = float(_first(entry, "submission_time", "submissionTime"))
    started_s = float(_first(entry, "start_time", "startTime") or 0)
    stopped_s = float(_first(entry, "stop_time", "stopTime") or 0)
    state, types = entry.get("state"), str(entry.get("types") or "")
    # The Gantt gives unfinished jobs their planned times.
    if state in _UNSTARTED or not started_s:
        return collector.skip(NEVER_STARTED, line)
    if state in _UNFINISHED:
        return collector.skip(STILL_RUNNING, line)
    if not stopped_s:
        return collector.skip(_NO_STOP_TIME if _first(entry, "stop_time", "stopTime") is None else STILL_RUNNING, line)
    if "inner=" in types:
        return collector.skip("ran inside a container job, which has a record of its own", line)
    if entry.get("reservation") == "Scheduled":  # it did not want its nodes any sooner
        submitted_s = started_s
    if "besteffort" in types or _first(entry, "queue_name", "queue") == "besteffort":
        collector.note("Best-effort jobs are replayed like any others.")
    collector.note("Each of OAR's resources counts as one core.")
    # OAR 3 and the jobs table tell size and walltime only in the scheduler's message: R=4,W=0:10:0,J=B
    summary = dict(re.findall(r"(?:^|,)([RW])=([\d:]+)", str(entry.get("message") or "")))
    slots, node_count = _size(entry)
    job = LoggedJob(
        job_id,
        str(_first(entry, "user", "owner", "job_user") or ""),
        submitted_s,
        stopped_s - started_s,
        slots or int(summary.get("R", 0)),
        duration_s(str(_first(entry, "walltime", "moldable_walltime") or summary.get("W", ""))),
        node_count,
    )
    return collector.add(line, job, started_s)


def _first(entry: _Entry, *spellings: str) -> Any:
    return next((entry[name] for name in spellings if entry.get(name) not in (None, "")), None)


def _size(entry: _Entry) -> tuple[int, int]:
    resources = _first(entry, "resource_id", "assigned_resources")
    hosts = _first(entry, "network_address", "assigned_network_address")
    if not isinstance(resources, list) or not isinstance(hosts, list):
        return int(entry.get("cores") or 0), int(entry.get("nodes") or 0)
    if "resource_id" in entry and len(hosts) == len(resources):  # licences and subnets have no host
        resources = [resource for resource, host in zip(resources, hosts, strict=True) if host]
    return len(set(resources)), len(set(filter(None, hosts)))
