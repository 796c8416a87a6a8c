"""Reads the output of Slurm's `sacct -P` or `-p`, with whichever columns it has."""

import itertools
import re
from datetime import UTC, datetime

from controller.errors import UsageError
from controller.gridengine.parsing import duration_s
from controller.replay.logs.records import NEVER_STARTED, STILL_RUNNING, UNREADABLE, Collector, LoggedJob
from controller.replay.logs.source import Header, Lines, header_with

NAME = "Slurm sacct"
COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -a -X -D -P -S now-365days -E now "
    "-o JobID,User,Submit,Eligible,Start,End,Elapsed,NCPUS,NNodes,Timelimit,State"
)

_NOTHING = frozenset({"", "Unknown", "None", "N/A", "INVALID"})
_TIME = r"|Unknown|None|\d{9,}|\d{4}-\d\d-\d\d.*"
_COUNT = r"[\d.]*[KM]?"
_LIMIT = r"[\d:.-]*|UNLIMITED|Partition_Limit|INVALID"
# The columns that are used, and the form of each one's values
_FORMS = {
    name: re.compile(form)
    for names, form in [
        (("jobid", "jobidraw"), r"\d+(?:[_+.]\S+)?"),
        (("submit", "eligible", "start", "end"), _TIME),
        (("elapsed", "elapsedraw", "timelimit", "timelimitraw"), _LIMIT),
        (("ncpus", "alloccpus", "reqcpus", "nnodes", "allocnodes"), _COUNT),
        (("alloctres", "reqtres"), r"|\S+=\S+"),
        (("user", "uid"), r"\S*"),
        (("state",), r"[A-Z_]+\+?(?: by \d+)?"),
    ]
    for name in names
}
_NEEDS = {
    "JobID": [{"jobid"}, {"jobidraw"}],
    "Submit": [{"submit"}, {"eligible"}],
    "Elapsed": [{"elapsed"}, {"elapsedraw"}, {"start", "end"}],
    "NCPUS": [{"ncpus"}, {"alloccpus"}, {"reqcpus"}, {"alloctres"}, {"reqtres"}],
}
_FREE_TEXT = ("jobname", "constraints", "submitline", "comment", "workdir", "admincomment", "systemcomment", "extra")
_MOST_GUESSES = 500
_MOST_STRAY_BARS = 200
_UNFINISHED = ("RUNNING", "SUSPENDED")
_ODD_TIME = "time that is neither like 2024-03-01T09:30:00 nor in epoch seconds (is SLURM_TIME_FORMAT set?)"


class _OddTimeError(ValueError):
    pass


def recognises(line: str) -> bool:
    return _header(line) is not None or bool(re.match(r"\s*JobID(Raw)? +[A-Z]\w+ +[A-Z]", line))


def _header(line: str) -> Header | None:
    return header_with(line, "jobid", "jobidraw", "ncpus", "alloccpus")


def read(lines: Lines, collector: Collector) -> None:
    table = None
    for number, line in lines:
        try:
            if table is None:
                raise ValueError
            _take(table.row(line), number, collector)
        except (ValueError, OverflowError) as error:
            if header := _header(line):  # joined exports have several
                table = _Table(header)
                if "eligible" not in header.names:
                    collector.note("The log has no Eligible column, so held jobs count as ready once submitted.")
            else:
                collector.skip(_ODD_TIME if isinstance(error, _OddTimeError) else UNREADABLE, number)
    if table is None:
        raise UsageError(f"this is sacct's table for people, which cuts values short; export with: {COMMAND}")
    if collector.log.zone:
        collector.note("The log's times have no zone. They are read as written, so a change of the clocks shifts them.")


class _Table:
    def __init__(self, header: Header) -> None:
        names = header.names
        if missing := [need for need, ways in _NEEDS.items() if not any(way.issubset(names) for way in ways)]:
            raise UsageError(f"this sacct output has no {', no '.join(missing)} column; export with: {COMMAND}")
        self._header = header
        self._used = [(name, at) for at, name in enumerate(names) if name in _FORMS]
        self._free = [names.index(name) for name in _FREE_TEXT if name in names]

    def row(self, line: str) -> dict[str, str]:
        values = self._header.split(line)
        surplus = len(values) - len(self._header.names)
        if surplus == 0:
            return {name: values[at].strip() for name, at in self._used}
        # sacct does not escape a bar in free text. The owners of the extra bars are those that make the rest fit.
        if not 0 < surplus <= _MOST_STRAY_BARS:
            raise ValueError
        guesses = itertools.combinations_with_replacement(self._free, surplus)
        for owners in itertools.islice(guesses, _MOST_GUESSES):
            row = {name: values[at + sum(owner < at for owner in owners)].strip() for name, at in self._used}
            if all(_FORMS[name].fullmatch(value) for name, value in row.items()):
                return row
        raise ValueError


def _take(row: dict[str, str], number: int, collector: Collector) -> None:
    job_id, state = row.get("jobid") or row.get("jobidraw", ""), row.get("state", "")
    if not job_id[:1].isdigit():
        raise ValueError
    if "." in job_id:
        return collector.skip("step of a job, which has a record of its own", number)
    started_s, ended_s = _epoch_s(row.get("start", ""), collector), _epoch_s(row.get("end", ""), collector)
    if state == "PENDING" or ("start" in row and started_s is None):
        return collector.skip(NEVER_STARTED, number)
    if state in _UNFINISHED or ("end" in row and ended_s is None):
        return collector.skip(STILL_RUNNING, number)
    # Elapsed is right across a change of the clocks, too.
    run_s = duration_s(row.get("elapsedraw") or row.get("elapsed", ""))
    if run_s is None and started_s is not None and ended_s is not None:
        run_s = ended_s - started_s
    submitted_s = _epoch_s(row.get("eligible", ""), collector) or _epoch_s(row.get("submit", ""), collector)
    if run_s is None or submitted_s is None:
        raise ValueError
    slots = _count(row.get("alloccpus") or row.get("ncpus", "")) or _resource(row, "alloctres", "cpu")
    slots = slots or _count(row.get("reqcpus", "")) or _resource(row, "reqtres", "cpu")
    node_count = _count(row.get("allocnodes") or row.get("nnodes", "")) or _resource(row, "alloctres", "node")
    limit = row.get("timelimit") or row.get("timelimitraw", "")
    limit_s = 60 * float(limit) if limit.isdecimal() else duration_s(limit)
    user = row.get("user") or row.get("uid", "")
    return collector.add(number, LoggedJob(job_id, user, submitted_s, run_s, slots, limit_s, node_count), started_s)


def _epoch_s(text: str, collector: Collector) -> float | None:
    if text in _NOTHING:
        return None
    if text.removesuffix(".0").isdecimal():  # a column with blanks comes back from a data frame with a point
        return float(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise _OddTimeError from None
    if time.tzinfo is None:
        time, collector.log.zone = time.replace(tzinfo=UTC), UTC
    return time.timestamp()


def _count(text: str) -> int:
    """Without --noconvert, 1536 is 1.50K."""
    scale = {"K": 1 << 10, "M": 1 << 20}.get(text[-1:])
    return round(float(text[:-1]) * scale) if scale else int(float(text or 0))


def _resource(row: dict[str, str], column: str, name: str) -> int:
    found = re.search(rf"(?:^|,){name}=([^,]+)", row[column]) if column in row else None
    return _count(found[1]) if found else 0
