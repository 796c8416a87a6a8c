"""Reads Grid Engine's accounting file (sge_accounting(5)): colon records, and the JSON lines of version 9."""

import functools
import json
import re

from controller.gridengine.parsing import duration_s
from controller.replay.logs.records import NEVER_STARTED, UNREADABLE, Collector, LoggedJob
from controller.replay.logs.source import Lines

NAME = "Grid Engine accounting"
# The job's name and its category may hold colons, so fields are told by their form, not counted.
# Both are bounded, or a long line of colons would take quadratic time. Groups are named as in the JSON.
_COLON_RECORD = re.compile(
    r"""\s*+(?:\d+:acct:)?                         # as in the reporting file
    [^:]*+:[^:]*+:[^:]*+:(?P<owner>[^:]*+):.{0,1024}?:(?P<job_number>\d+):[^:]*+:-?[\d.]+:
    (?P<submission_time>-?\d+):(?P<start_time>-?\d+):(?P<end_time>-?\d+):\d+:-?\d+:
    (?:[^:]*+:){21}                                # rusage, project, department, PE
    (?P<slots>\d+):(?P<task_number>-?\d+):[^:]*+:[^:]*+:[^:]*+:
    (?P<category>.{0,32768}?):[-+\d.e]+:(?P<pe_taskid>NONE|\d+\.[\w.-]+):[-+\d.e]+
    (?::\d+(?::|\s*$)|\s*$)                        # 6.1 ends here, and Univa goes on for long
    """,
    re.VERBOSE,
)
_DECODER = json.JSONDecoder(strict=False)  # a command line may hold control characters


def recognises(line: str) -> bool:
    return _parse(line) != UNREADABLE


def read(lines: Lines, collector: Collector) -> None:
    collector.note("The log does not tell when a hold or a dependency ended, so each job is ready once submitted.")
    for number, line in lines:
        if line[0] == "#":
            continue
        if isinstance(parsed := _parse(line), str):
            collector.skip(parsed, number)
        else:
            collector.add(number, *parsed)


def _parse(line: str) -> tuple[LoggedJob, float] | str:
    """The job and when it started, or the reason to skip it."""
    try:
        if line.lstrip().startswith("{"):
            entry = _DECODER.decode(line.rstrip(",\t"))
        elif found := _COLON_RECORD.match(line):
            entry = found.groupdict()
        else:
            return UNREADABLE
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
    return job, started / per_s


def _ticks_per_s(time: float) -> float:
    """By the record, since a site that upgrades keeps its file."""
    return 1e6 if time > 1e14 else 1e3 if time > 1e11 else 1.0


@functools.lru_cache(maxsize=1 << 14)
def _limit_s(category: str) -> float | None:
    hard = re.sub(r"(?:^|\s)-soft\s.*?(?=\s-hard\s|$)", "", category)
    asked = dict(re.findall(r"[\s,]([hs]_rt)=([^\s,]+)", hard))
    return duration_s(asked.get("h_rt", "")) or duration_s(asked.get("s_rt", ""))
