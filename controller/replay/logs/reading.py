"""Reads a job log, and tells its format by content."""

import itertools
from collections.abc import Callable
from pathlib import Path

from controller.errors import UsageError
from controller.replay.logs import oar, sacct, sge, swf
from controller.replay.logs.records import BROKEN_JSON, CUT_OFF, UNREADABLE, Collector, JobLog
from controller.replay.logs.source import Lines, Source
from controller.text import open_saved

_HEAD_LINES = 2000  # an SWF header can be long
_HEAD_CHARACTERS = 16 << 20
_TELLING_CHARACTERS = 1 << 20  # of a line

# Each with its name, whether a line is one of its own, and its reader
_FORMATS = (
    (sge.NAME, sge.recognises, sge.read),
    (swf.NAME, swf.recognises, swf.read),
    (oar.NAME, oar.recognises_table, oar.read_table),
    (sacct.NAME, sacct.recognises, sacct.read),
    (oar.NAME, oar.recognises_json, oar.read_json),  # last, as a mere brace passes for it
)
_WHAT_IS_READ = f"""gridnap reads SWF, or:
  Grid Engine  the file $SGE_ROOT/$SGE_CELL/common/accounting or accounting.jsonl (not the output of qacct)
  Slurm        {sacct.COMMAND}
  OAR          {oar.COMMAND}"""


def read_log(path: Path, progress: Callable[[float], None] = lambda share: None) -> JobLog:
    """`progress` gets the share of the file that has been read; of a pipe, only the final 1."""
    try:
        with open_saved(path) as file:
            log = _read(Source(file, progress))
    except OSError as error:
        raise UsageError(f"{path}: cannot read the job log: {error.strerror or error}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    progress(1.0)
    return log


def _read(source: Source) -> JobLog:
    lines = source.lines()
    head = list(_head(lines))
    telling = [line[:_TELLING_CHARACTERS] for _, line in head if line[0] not in ";#"]
    found = next(((name, read) for name, recognises, read in _FORMATS if any(map(recognises, telling))), None)
    if found is None and source.fault:
        raise UsageError(f"{source.fault} before its first record")
    if found is None:
        raise UsageError(f"it is not a job log; {_WHAT_IS_READ}" if telling else "it is empty, or has only comments")
    name, read = found
    collector = Collector(name, source)
    read(itertools.chain(head, lines), collector)
    if source.fault and source.unended_line:  # the reader never saw that line
        collector.skip(CUT_OFF, source.unended_line)
    if fault := source.fault or ("the last line is cut off" if CUT_OFF in collector.log.skipped else ""):
        collector.note(f"{fault[0].upper()}{fault[1:]}; only the records before that were read.")
    log = collector.finish()
    if not log.jobs:
        raise UsageError(_why_no_jobs(log, source))
    return log


def _head(lines: Lines) -> Lines:
    characters = 0
    for number, line in itertools.islice(lines, _HEAD_LINES):
        yield number, line
        if (characters := characters + len(line)) > _HEAD_CHARACTERS:
            return


def _why_no_jobs(log: JobLog, source: Source) -> str:
    reasons = [f"  {s.count:,} skipped, first on line {s.first_line}: {reason}" for reason, s in log.skipped.items()]
    reasons += [f"  {source.fault}"] if source.fault else []
    if log.skipped.keys() <= {UNREADABLE, BROKEN_JSON}:  # so the format may be none of ours
        return "\n".join(["it has no record of a job", *reasons, _WHAT_IS_READ])
    return "\n".join([f"read as {log.format}, it has no job that can be replayed", *reasons])
