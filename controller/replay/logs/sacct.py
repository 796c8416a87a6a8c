"""Reads the output of Slurm's `sacct -P` or `-p`, with whichever columns it has."""

import functools
import re
from datetime import UTC, datetime

from controller.errors import UsageError
from controller.gridengine.parsing import duration_s
from controller.replay.logs import numbers
from controller.replay.logs.records import NEVER_STARTED, STILL_RUNNING, Collector, LoggedJob, RecordError
from controller.replay.logs.source import Lines
from controller.replay.logs.table import Header, Layout, Row, header_with, read_rows

NAME = "Slurm sacct"
COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct -a -X -D -P -S now-365days -E now "
    "-o JobID,User,Submit,Eligible,Start,End,Elapsed,NCPUS,NNodes,Timelimit,State"
)

_NOTHING = frozenset({"", "Unknown", "None", "N/A", "INVALID"})
_TIME = rf"|Unknown|None|(?=.{{9}}){numbers.FORM}|\d{{4}}-\d\d-\d\d.*"
_COUNT = rf"|{numbers.FORM}[KM]?"
_LIMIT = rf"[\d:.-]*|{numbers.FORM}|UNLIMITED|Partition_Limit|INVALID"
_TRES = r"|(?:([^,=]++)=[^,]*+(?!.*,\1=)(?:,|$))+"  # no name comes twice, which tells where the next list begins
_NAMES = r"|(?:(?!\d+(?:,|$))[^,=]++(?:,|$))+"
_TRES_USAGE = [
    f"tresusage{way}{figure}"
    for way in ("in", "out")
    for figure in ("ave", "tot", "max", "maxnode", "maxtask", "min", "minnode", "mintask")
]
_LAYOUT = Layout(
    forms={
        name: re.compile(form)
        for names, form in [
            (("jobid", "jobidraw"), rf"\d+(?:[_+.]\S+)?|{numbers.FORM}"),
            (("submit", "eligible", "start", "end"), _TIME),
            (("elapsed", "elapsedraw", "timelimit", "timelimitraw"), _LIMIT),
            (("ncpus", "alloccpus", "reqcpus", "nnodes", "allocnodes"), _COUNT),
            (("alloctres", "reqtres"), r"|\S+=\S+"),
            (("user", "uid"), rf"\S*|{numbers.FORM}"),
            (("state",), r"[A-Z_]+\+?(?: by \d+)?"),
        ]
        for name in names
    },
    lists=dict.fromkeys(["alloctres", "reqtres", *_TRES_USAGE], re.compile(_TRES)) | {"nodelist": re.compile(_NAMES)},
    texts=(
        *("jobname", "constraints", "submitline", "comment", "admincomment", "systemcomment", "extra", "wckey"),
        *("workdir", "stdin", "stdout", "stderr", "container"),
    ),
    labels=("user", "uid"),
)
_NEEDS = {
    "JobID": [{"jobid"}, {"jobidraw"}],
    "Submit": [{"submit"}, {"eligible"}],
    "Elapsed": [{"elapsed"}, {"elapsedraw"}, {"start", "end"}],
    "NCPUS": [{"ncpus"}, {"alloccpus"}, {"reqcpus"}, {"alloctres"}, {"reqtres"}],
}
_NUMBER = re.compile(numbers.FORM)
_SCALES = {"K": 1 << 10, "M": 1 << 20}
_UNFINISHED = ("RUNNING", "SUSPENDED")
_ODD_TIME = (
    "time that is neither like 2024-03-01T09:30:00 nor in epoch seconds "
    "(is SLURM_TIME_FORMAT set, or has a spreadsheet changed it?)"
)


def recognises(line: str) -> bool:
    return _header(line) is not None or bool(re.match(r"\s*JobID(Raw)?[ :]+[A-Z]\w+[ :]+[A-Z]", line))


def _header(line: str) -> Header | None:
    return header_with(line, "jobid", "jobidraw", "ncpus", "alloccpus")


def read(lines: Lines, collector: Collector) -> None:
    reader = _Reader(collector)
    for number, row in read_rows(lines, reader.header_of, _LAYOUT, collector):
        reader.take(row, number)
    reader.numbers.finish()
    if not reader.has_header:
        problem = "this is sacct's table for people, which cuts values short, or has spaces or colons between them"
        raise UsageError(f"{problem}; export with: {COMMAND}")
    if collector.log.zone:
        collector.note("The log's times have no zone. They are read as written, so a change of the clocks shifts them.")


class _Reader:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self.numbers = numbers.Numbers(collector)
        self.has_header = False
        self._last_job_id = ""
        self._has_bare_ids = False

    def header_of(self, line: str) -> Header | None:
        if header := _header(line):
            names, self.has_header = header.names, True
            if missing := [need for need, ways in _NEEDS.items() if not any(way.issubset(names) for way in ways)]:
                raise UsageError(f"this sacct output has no {', no '.join(missing)} column; export with: {COMMAND}")
            if "eligible" not in names:
                self._collector.note("The log has no Eligible column, so held jobs count as ready once submitted.")
        return header

    def take(self, row: Row, number: int) -> None:
        job_id = row.get("jobid") or row.get("jobidraw", "")
        self._has_bare_ids = self._has_bare_ids or "." not in job_id
        if not self._has_bare_ids and row.get("user") != "" and (found := re.fullmatch(r"(\d+)\.00?", job_id)):
            job_id = found[1]  # not step 0, but a number saved with decimals
        # 12.345 is a step if it follows job 12 or has no user, and else a number that a spreadsheet has grouped.
        if job_id.count(".") != 1 or (job_id.partition(".")[0] != self._last_job_id and row.get("user") != ""):
            job_id = numbers.without_grouping(job_id)
        self._last_job_id = job_id.partition(".")[0]
        self.numbers.take(number, functools.partial(self._take_job, job_id, row, number))

    def _take_job(self, job_id: str, row: Row, number: int) -> None:
        collector, state = self._collector, row.get("state", "")
        if not job_id[:1].isdigit():
            raise ValueError
        if "." in job_id:
            return collector.skip("step of a job, which has a record of its own", number)
        started_s, ended_s = self._epoch_s(row, "start"), self._epoch_s(row, "end")
        if state == "PENDING" or ("start" in row and started_s is None):
            return collector.skip(NEVER_STARTED, number)
        if state in _UNFINISHED or ("end" in row and ended_s is None):
            return collector.skip(STILL_RUNNING, number)
        # Elapsed is right across a change of the clocks, too.
        run_s = self._duration_s(row, "elapsedraw" if row.get("elapsedraw") else "elapsed", unit_s=1)
        if run_s is None and started_s is not None and ended_s is not None:
            run_s = ended_s - started_s
        submitted_s = self._epoch_s(row, "eligible") or self._epoch_s(row, "submit")
        if run_s is None or submitted_s is None:
            raise ValueError
        slots = self._count(row, "alloccpus") or self._count(row, "ncpus") or self._count(row, "alloctres", "cpu")
        slots = slots or self._count(row, "reqcpus") or self._count(row, "reqtres", "cpu")
        nodes = self._count(row, "allocnodes") or self._count(row, "nnodes") or self._count(row, "alloctres", "node")
        limit_s = self._duration_s(row, "timelimit" if row.get("timelimit") else "timelimitraw", unit_s=60)
        user = row.get("user") or row.get("uid", "")
        return collector.add(number, LoggedJob(job_id, user, submitted_s, run_s, slots, limit_s, nodes), started_s)

    def _epoch_s(self, row: Row, column: str) -> float | None:
        if (text := row.get(column, "")) in _NOTHING:
            return None
        try:
            if text.isdecimal() or _NUMBER.fullmatch(text):
                return self.numbers.read(column, text)
            time = datetime.fromisoformat(text)
        except RecordError:
            raise
        except ValueError:
            raise RecordError(_ODD_TIME) from None
        if time.tzinfo is None:
            time, self._collector.log.zone = time.replace(tzinfo=UTC), UTC
        return time.timestamp()

    def _duration_s(self, row: Row, column: str, unit_s: int) -> float | None:
        text = row.get(column, "")
        return unit_s * self.numbers.read(column, text) if _NUMBER.fullmatch(text) else duration_s(text)

    def _count(self, row: Row, column: str, resource: str = "") -> int:
        """Without --noconvert, 1536 is 1.50K."""
        text = row.get(column, "")
        if text and resource:
            text = found[1] if (found := re.search(rf"(?:^|,){resource}=([^,]+)", text)) else ""
        if scale := _SCALES.get(text[-1:]):
            return round(float(text[:-1]) * scale)
        return int(self.numbers.read(column, text)) if text else 0
