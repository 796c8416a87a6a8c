"""Reads Grid Engine's accounting and reporting files: colon records, and the JSON lines of version 9."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from controller.gridengine.parsing import duration_s
from controller.replay.logs.records import NEVER_STARTED, REPEATED, STILL_RUNNING, UNREADABLE, Collector, LoggedJob
from controller.replay.logs.source import Lines

NAME = "Grid Engine accounting"
# The job's name and its category may hold colons, so fields are told by their form, not counted.
# Both are bounded, or a long line of colons would take quadratic time. Groups are named as in the JSON.
_COLON_RECORD = re.compile(
    r"""\s*+(?:\d+:(?P<type>acct):)?               # as in the reporting file
    [^:]*+:[^:]*+:[^:]*+:(?P<owner>[^:]*+):.{0,1024}?:(?P<job_number>\d+):[^:]*+:-?[\d.]+:
    (?P<submission_time>-?\d+):(?P<start_time>-?\d+):(?P<end_time>-?\d+):(?P<failed>\d+):(?P<exit_status>-?\d+):
    (?:[^:]*+:){21}                                # rusage, project, department, PE
    (?P<slots>\d+):(?P<task_number>-?\d+):[^:]*+:[^:]*+:[^:]*+:
    (?P<category>.{0,32768}?):[-+\d.e]+:(?P<pe_taskid>NONE|\d+\.[\w.-]+):[-+\d.e]+
    (?::\d+(?::|\s*$)|\s*$)                        # 6.1 ends here, and Univa goes on for long
    """,
    re.VERBOSE,
)
_OTHER_COLON_RECORD = re.compile(r"\s*+\d{9,16}:(?!acct:)[a-z_]+:(?:\d|[^:]*+:[^:]*+:)")
_DECODER = json.JSONDecoder(strict=False)  # a command line may hold control characters
_NO_EXIT_YET = frozenset(map(str, (-1, 2**32 - 1, 2**64 - 1)))  # some releases print it unsigned
_OTHER_KIND = "reporting record of another kind than acct"


class _Record(NamedTuple):
    job: LoggedJob
    started_s: float
    is_daily: bool  # written after a midnight, for a job that runs on
    is_reported: bool  # from the reporting file


def recognises(line: str) -> bool:
    return _parse(line) != UNREADABLE


def read(lines: Lines, collector: Collector) -> None:
    collector.note("The log does not tell when a hold or a dependency ended, so each job is ready once submitted.")
    reported = defaultdict(list)  # by job and submission; a long run has several, and files may come in any order
    for number, line in lines:
        if line[0] == "#":
            continue
        if isinstance(record := _parse(line), str):
            collector.skip(record, number)
            continue
        key = record.job.id, record.job.submitted_epoch_s
        if record.is_reported or record.is_daily or key in reported:
            reported[key].append((number, record))
        else:
            collector.add(number, record.job, record.started_s)
    while reported:
        for number, job, started_s in _whole_runs(reported.popitem()[1], collector):
            collector.add(number, job, started_s)


def _whole_runs(records: list[tuple[int, _Record]], collector: Collector) -> Iterator[tuple[int, LoggedJob, float]]:
    """A run's last record begins where its daily ones end, but in JSON it spans them all."""
    daily: list[tuple[int, _Record]] = []
    seen = set()
    for number, record in sorted(records, key=lambda own: _order(own[1])):
        if record in seen:
            collector.skip(REPEATED, number)
        elif record.is_daily:
            daily.append((number, record))
        else:
            started_s = record.started_s
            if daily and started_s >= daily[0][1].started_s + daily[0][1].job.run_s:
                started_s = daily[0][1].started_s
            yield number, record.job._replace(run_s=record.job.run_s + (record.started_s - started_s)), started_s
            daily = []
        seen.add(record)
    if daily:
        collector.skip(STILL_RUNNING, daily[0][0])


def _order(record: _Record) -> tuple[float, bool, bool]:
    # The node's clock dates a job's end, and may be behind the master's, which dates the daily records.
    return record.started_s + max(record.job.run_s, 0), not record.is_daily, not record.is_reported


def _parse(line: str) -> _Record | str:
    """Or the reason to skip it."""
    try:
        if line.lstrip().startswith("{"):
            entry = _DECODER.decode(line.rstrip(",\t"))
            if isinstance(entry.get("time"), int) and entry.get("type", "acct") != "acct":
                return _OTHER_KIND
        elif found := _COLON_RECORD.match(line):
            entry = found.groupdict()
        else:
            return _OTHER_KIND if _OTHER_COLON_RECORD.match(line) else UNREADABLE
        number, task, slots = int(entry["job_number"]), int(entry.get("task_number") or 0), int(entry["slots"])
        submitted = float(entry["submission_time"])
        started, ended = float(entry.get("start_time") or 0), float(entry.get("end_time") or 0)
        user, category = str(entry.get("owner") or ""), str(entry.get("category") or "")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return UNREADABLE
    if (entry.get("pe_taskid") or entry.get("pe_task_id") or "NONE") != "NONE":
        return "task within a parallel job, which has a record of its own"
    if not started:
        return NEVER_STARTED
    job_id, per_s = f"{number}.{task}" if task > 0 else str(number), _ticks_per_s(started)
    job = LoggedJob(job_id, user, submitted / per_s, (ended - started) / per_s, slots, _limit_s(category))
    is_daily = str(entry.get("exit_status")) in _NO_EXIT_YET and str(entry.get("failed", 0)) == "0"
    return _Record(job, started / per_s, is_daily, entry.get("type") == "acct")


def _ticks_per_s(time: float) -> float:
    """By the record, since a site that upgrades keeps its file."""
    return 1e6 if time > 1e14 else 1e3 if time > 1e11 else 1.0


@functools.lru_cache(maxsize=1 << 14)
def _limit_s(category: str) -> float | None:
    hard = re.sub(r"(?:^|\s)-soft\s.*?(?=\s-hard\s|$)", "", category)
    asked = dict(re.findall(r"[\s,]([hs]_rt)=([^\s,]+)", hard))
    return duration_s(asked.get("h_rt", "")) or duration_s(asked.get("s_rt", ""))
