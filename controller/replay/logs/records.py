"""A job log, whichever format it came in, and the rules that all formats share."""

import re
import sys
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import groupby, pairwise
from typing import NamedTuple

from controller.errors import UsageError
from controller.replay.logs.source import Source

UNREADABLE = "not readable as a record"
BROKEN_JSON = "JSON that is cut off or broken"
CUT_OFF = "cut off at the end of the file"
NEVER_STARTED = "never started"
STILL_RUNNING = "still running"
NO_RUN_TIME = "no run time"
NO_SIZE = "no processor count"
REPEATED = "repeats an earlier record"
IMPOSSIBLE_DATE = "impossible submission time"
IMPOSSIBLE_RUN = "impossible run time"
IMPOSSIBLE_SIZE = "impossible processor count"
STRAY = "submitted long before or after all other jobs"

_DAY_S = 86400.0
MAX_JOBS = 20_000_000
ALWAYS_CREDIBLE_RUN_S = 90 * _DAY_S

_EARLIEST_EPOCH_S = 473385600.0  # 1985
_LATEST_EPOCH_S = 4070908800.0  # 2099
_LONGEST_RUN_S = 366 * _DAY_S
_ALWAYS_CREDIBLE_GAP_S = 30 * _DAY_S
_MOST_SLOTS = 50_000_000
_NUMBER = re.compile(r"[0-9]{1,20}")


class RecordError(ValueError):
    """Its text is the reason to skip the record."""


class LoggedJob(NamedTuple):
    id: str
    user: str
    submitted_epoch_s: float
    run_s: float
    slots: int
    limit_s: float | None = None  # the bare request, which a run may have outlasted
    node_count: int | None = None


@dataclass(slots=True)
class Skipped:
    count: int
    first_line: int


@dataclass
class JobLog:
    format: str  # a name for people
    jobs: list[LoggedJob] = field(default_factory=list)  # in order of submission; ids are unique
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by reason
    zone: tzinfo | None = None  # in which the times give the site's hours; None if the log does not tell
    nodes: int | None = None
    processors: int | None = None
    notes: list[str] = field(default_factory=list)  # assumptions that the admin should know


class Collector:
    """Gathers what a format's reader finds."""

    def __init__(self, format_name: str, source: Source) -> None:
        self.log = JobLog(format_name)
        self._source = source
        self._jobs: list[LoggedJob] = []
        self._lines = array("q")
        self._starts_epoch_s = array("d")

    def note(self, note: str) -> None:
        if note not in self.log.notes:
            self.log.notes.append(note)

    def skip(self, reason: str, line: int) -> None:
        if reason == UNREADABLE and line == self._source.unended_line and CUT_OFF not in self.log.skipped:
            reason = CUT_OFF
        skipped = self.log.skipped.get(reason) or self.log.skipped.setdefault(reason, Skipped(0, line))
        skipped.count += 1
        skipped.first_line = min(skipped.first_line, line)

    def add(self, line: int, job: LoggedJob, started_epoch_s: float | None = None) -> None:
        job_id, user, submitted_epoch_s, run_s, slots, limit_s, node_count = job
        # Each test is written so that NaN fails it.
        if not 0 <= run_s <= _LONGEST_RUN_S:
            self.skip(IMPOSSIBLE_RUN, line)
        elif run_s == 0:
            self.skip(NO_RUN_TIME, line)
        elif not 0 < slots <= _MOST_SLOTS:
            self.skip(IMPOSSIBLE_SIZE if slots > 0 else NO_SIZE, line)
        elif not _EARLIEST_EPOCH_S <= submitted_epoch_s < _LATEST_EPOCH_S:
            self.skip(IMPOSSIBLE_DATE, line)
        elif len(self._jobs) == MAX_JOBS:
            raise UsageError(f"it has over {MAX_JOBS:,} jobs; replay a part of it")
        else:
            limit_s = limit_s if limit_s and 0 < limit_s <= _LONGEST_RUN_S else None
            node_count = node_count if node_count and 0 < node_count <= slots else None
            self._jobs.append(LoggedJob(job_id, sys.intern(user), submitted_epoch_s, run_s, slots, limit_s, node_count))
            self._lines.append(line)
            is_known = started_epoch_s is not None and _EARLIEST_EPOCH_S <= started_epoch_s < _LATEST_EPOCH_S
            self._starts_epoch_s.append(started_epoch_s if started_epoch_s and is_known else submitted_epoch_s)

    def finish(self) -> JobLog:
        jobs, repeats = self._jobs, self._settle_shared_ids()
        order = self._without_strays(self._in_order([index for index in range(len(jobs)) if index not in repeats]))
        if order:
            span_s = jobs[order[-1]].submitted_epoch_s - jobs[order[0]].submitted_epoch_s
            longest_s = max(span_s, ALWAYS_CREDIBLE_RUN_S)
            for index in order:
                if jobs[index].run_s > longest_s:
                    self.skip(IMPOSSIBLE_RUN, self._lines[index])
                else:
                    self.log.jobs.append(jobs[index])
        self.log.skipped = dict(sorted(self.log.skipped.items(), key=lambda item: (-item[1].count, item[0])))
        return self.log

    def _settle_shared_ids(self) -> set[int]:
        """Records share an id if exports overlap, a job ran again, or the numbers wrapped. Returns the mere repeats."""
        jobs, starts_epoch_s = self._jobs, self._starts_epoch_s
        firsts: dict[str, int] = {}
        others = defaultdict(list)
        for index, job in enumerate(jobs):
            if (first := firsts.setdefault(job.id, index)) != index:
                others[first].append(index)
        repeats = set()
        for first, later in others.items():
            runs: dict[tuple[float, float, float], int] = {}
            ends = set()  # Grid Engine's two files agree on when a run ended, but not on when it started
            for index in sorted((first, *later), key=starts_epoch_s.__getitem__):
                run = starts_epoch_s[index], jobs[index].submitted_epoch_s, jobs[index].run_s
                if (end := (run[1], round(run[0] + run[2], 2))) in ends:
                    repeats.add(index)
                    self.skip(REPEATED, self._lines[index])
                else:
                    ends.add(end)
                    runs[run] = index
            for count, (before, run) in enumerate(pairwise(sorted(runs)), start=2):
                (start_s, submitted_s, _), ended_s = run, before[0] + before[2]
                # A job that ran again was not waiting during its earlier run.
                if submitted_s == before[1] and ended_s <= start_s:
                    submitted_s = max(submitted_s, ended_s)
                job = jobs[runs[run]]
                jobs[runs[run]] = job._replace(id=f"{job.id}#{count}", submitted_epoch_s=submitted_s)
        return repeats

    def _in_order(self, indexes: list[int]) -> list[int]:
        """Within one second the job numbers tell the order; the file may be in order of ending, or in none."""
        jobs, order = self._jobs, []

        def submitted_epoch_s(index: int) -> float:
            return jobs[index].submitted_epoch_s

        for _, group in groupby(sorted(indexes, key=submitted_epoch_s), submitted_epoch_s):
            tied = list(group)
            if len(tied) > 1:
                tied.sort(key=lambda index: [int(number) for number in _NUMBER.findall(jobs[index].id)])
            order += tied
        return order

    def _without_strays(self, order: list[int]) -> list[int]:
        """Leaves out a few jobs at either end, if a gap far beyond any other parts them from the rest."""
        if len(order) < 5:
            return order
        gaps_s = array("d", (b - a for a, b in pairwise(self._jobs[index].submitted_epoch_s for index in order)))
        few = max(1, len(order) // 100)
        widest_s = max(_ALWAYS_CREDIBLE_GAP_S, 10 * max(gaps_s[few:-few]))
        first = max((at + 1 for at in range(few) if gaps_s[at] > widest_s), default=0)
        end = min((at + 1 for at in range(len(gaps_s) - few, len(gaps_s)) if gaps_s[at] > widest_s), default=len(order))
        for index in order[:first] + order[end:]:
            self.skip(STRAY, self._lines[index])
        return order[first:end]
