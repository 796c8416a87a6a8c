"""Reads Grid Engine's accounting file (sge_accounting(5)): colon records, and the JSON lines of version 9."""

import functools
import json
import re
from typing import NamedTuple

from controller.gridengine.parsing import duration_s
from controller.replay.logs.collecting import NEVER_STARTED, UNREADABLE, Collector
from controller.replay.logs.records import LoggedJob
from controller.replay.logs.source import Lines

NAME = "Grid Engine accounting"
# The job's name and its category may hold colons, so fields are told by their form, not counted.
# Both are bounded, or a long line of colons would take quadratic time.
_COLON_RECORD = re.compile(
    r"""\s*+(?:\d+:acct:)?                         # as in the reporting file
    [^:]*:[^:]*:[^:]*:(?P<user>[^:]*):.{0,1024}?:(?P<job>\d+):[^:]*:-?[\d.]+:
    (?P<submitted>-?\d+):(?P<started>-?\d+):(?P<ended>-?\d+):\d+:-?\d+:
    (?:[^:]*:){21}                                 # rusage, project, department, PE
    (?P<slots>\d+):(?P<task>-?\d+):[^:]*:[^:]*:[^:]*:
    (?P<category>.{0,32768}?):[-+\d.e]+:(?P<pe_task>NONE|\d+\.[\w.-]+):[-+\d.e]+
    (?::\d+(?::|\s*$)|\s*$)                        # 6.1 ends here, and Univa goes on for long
    """,
    re.VERBOSE,
)
_DECODER = json.JSONDecoder(strict=False)  # a command line may hold control characters


class _Record(NamedTuple):
    user: str
    job: int
    submitted: float
    started: float
    ended: float
    slots: int
    task: int
    category: str
    pe_task: str


def recognises(line: str) -> bool:
    return _record(line) is not None


def read(lines: Lines, collector: Collector) -> None:
    collector.note("The log does not tell when a hold or a dependency ended, so each job is ready once submitted.")
    for number, line in lines:
        if line[0] == "#":
            continue
        record = _record(line)
        if record is None:
            collector.skip(UNREADABLE, number)
        elif record.pe_task != "NONE":
            collector.skip("task within a parallel job, which has a record of its own", number)
        elif not record.started:
            collector.skip(NEVER_STARTED, number)
        else:
            per_s = _ticks_per_s(record.started)
            job = LoggedJob(
                f"{record.job}.{record.task}" if record.task > 0 else str(record.job),
                record.user,
                record.submitted / per_s,
                (record.ended - record.started) / per_s,
                record.slots,
                _limit_s(record.category),
            )
            collector.add(number, job, record.started / per_s)


def _record(line: str) -> _Record | None:
    try:
        if line.lstrip().startswith("{"):
            return _json_record(line)
        if not (found := _COLON_RECORD.match(line)):
            return None
        user, job, submitted, started, ended, slots, task, category, pe_task = found.groups()
        times = float(submitted), float(started), float(ended)
        return _Record(user, int(job), *times, int(slots), int(task), category, pe_task)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None


def _json_record(line: str) -> _Record:
    entry = _DECODER.decode(line.rstrip(",\t"))
    return _Record(
        user=str(entry.get("owner") or ""),
        job=int(entry["job_number"]),
        submitted=float(entry["submission_time"]),
        started=float(entry.get("start_time") or 0),
        ended=float(entry.get("end_time") or 0),
        slots=int(entry["slots"]),
        task=int(entry.get("task_number") or 0),
        category=str(entry.get("category") or ""),
        pe_task=str(entry.get("pe_taskid") or entry.get("pe_task_id") or "NONE"),
    )


def _ticks_per_s(time: float) -> float:
    """By the record, since a site that upgrades keeps its file."""
    return 1e6 if time > 1e14 else 1e3 if time > 1e11 else 1.0


@functools.lru_cache(maxsize=1 << 14)
def _limit_s(category: str) -> float | None:
    hard = re.sub(r"(?:^|\s)-soft\s.*?(?=\s-hard\s|$)", "", category)
    asked = dict(re.findall(r"[\s,]([hs]_rt)=([^\s,]+)", hard))
    return duration_s(asked.get("h_rt", "")) or duration_s(asked.get("s_rt", ""))
