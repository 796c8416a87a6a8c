"""Reads the Standard Workload Format of the Parallel Workloads Archive."""

import contextlib
import functools
import re
from datetime import UTC, timedelta, timezone, tzinfo

from controller.replay.logs.numbers import Numbers, without_grouping
from controller.replay.logs.records import IMPOSSIBLE_DATE, NO_RUN_TIME, Collector, LoggedJob
from controller.replay.logs.source import Lines
from controller.settings.values import find_zone

NAME = "SWF"
_FIELD_COUNT = 18
_TIMES = (("submitted", 1), ("wait", 2), ("run", 3), ("limit", 8))
_RECORD = re.compile(r"\s*(?:-?\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}]*\s+){12}\S+(?:\s+\S+){5}")
_HEADING = re.compile(r";\s*(\w+)\s*:\s*(\S+)")
_UNDATED_START_EPOCH_S = 978307200.0  # a Monday's midnight in UTC
_LONGEST_LOG_S = 6e8  # 19 years; a larger time is a date
_PARTIAL_RUNS = ("2", "3", "4")  # statuses of a preempted job's parts, which another line sums up


def recognises(line: str) -> bool:
    return bool(_RECORD.match(line))


def read(lines: Lines, collector: Collector) -> None:
    header: dict[str, str] = {}
    start_epoch_s: float | None = None
    undated_count = 0
    numbers = Numbers(collector)

    def take(number: int, fields: list[str], start_epoch_s: float | None) -> None:
        nonlocal undated_count
        if len(fields) < _FIELD_COUNT:
            raise ValueError
        submitted_s, wait_s, run_s, limit_s = [numbers.read(name, fields[at], is_whole=False) for name, at in _TIMES]
        slots = int(numbers.read("processors", fields[4]))
        slots = slots if slots > 0 else int(numbers.read("requested processors", fields[7]))
        if fields[10] in _PARTIAL_RUNS:
            collector.skip("part of a preempted job, which has a record of its own", number)
        elif run_s < 0:
            collector.skip(NO_RUN_TIME, number)
        elif submitted_s < 0:
            collector.skip(IMPOSSIBLE_DATE, number)
        else:
            if submitted_s < _LONGEST_LOG_S:
                undated_count += start_epoch_s is None
                submitted_s += start_epoch_s or _UNDATED_START_EPOCH_S
            job_id = f"line{number}" if fields[0] == "-1" else without_grouping(fields[0])
            user = "" if fields[11] == "-1" else fields[11]
            job = LoggedJob(job_id, user, submitted_s, run_s, slots, limit_s)
            collector.add(number, job, submitted_s + max(wait_s, 0))

    for number, line in lines:
        # Between a spreadsheet's tabs, a space groups digits.
        fields = re.split(r" *\t\s*", line.strip()) if line.count("\t") >= _FIELD_COUNT - 1 else []
        fields = fields if len(fields) >= _FIELD_COUNT else line.split()
        if fields[0][0] not in ";#":
            numbers.take(number, functools.partial(take, number, fields, start_epoch_s))
        elif heading := _HEADING.match(line.lstrip()):
            header[heading[1].lower()] = heading[2]
            start_epoch_s = _positive(header.get("unixstarttime", ""))
    numbers.finish()
    log = collector.log
    log.nodes, log.processors = _positive(header.get("maxnodes", "")), _positive(header.get("maxprocs", ""))
    if undated_count:
        log.zone = UTC
        collector.note("The log has no UnixStartTime, so it is taken to begin on a Monday at midnight.")
    else:
        log.zone = _zone(header, collector)


def _positive(text: str) -> int | None:
    text = without_grouping(text)
    return int(text) or None if re.fullmatch(r"[0-9]{1,12}", text) else None


def _zone(header: dict[str, str], collector: Collector) -> tzinfo | None:
    if name := header.get("timezonestring"):
        if zone := find_zone(name):
            return zone
        collector.note(f"This machine does not know the log's time zone, {name[:40]}.")
    # Only a fallback: it knows no summer time, and some of the archive's logs have it wrong.
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        return timezone(timedelta(seconds=int(header["timezone"])))
    return None
