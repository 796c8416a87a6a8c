"""Slurm's nodes and jobs, from its text output, which has kept its form since 21.08 while the JSON has not."""

import functools
import math
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from sys import intern

from msgspec import Struct

from controller import names
from controller.errors import UsageError
from controller.gridengine.parsing import duration_s, epoch_s, while_parsing, whole_number
from controller.gridengine.slurm.fields import STAMP, fields_of, records
from controller.gridengine.slurm.node import ListedNode
from controller.gridengine.unreadable import NO_ID, RECORD_ERRORS, STRICT, Skipped
from controller.model.jobs import JobState
from controller.model.snapshot import Reservation

LONGEST_RESERVED_WAKE_S = 86400.0  # in a standing reservation, jobs wake their nodes like any others
JOB_FIELDS = (
    *("ArrayJobID", "ArrayTaskID", "State", "Partition", "NodeList", "SchedNodes", "StartTime", "SubmitTime"),
    *("UserName", "Dependency", "Requeue", "BatchFlag", "NumCPUs", "TimeLimit", "Reason", "Name"),
)
# Short enough to type, for `inspect`
SAVED_JOB_FIELDS = (
    "JobID",
    "State",
    "Partition",
    "NumNodes",
    "NumCPUs",
    "NodeList",
    "SchedNodes",
    "StartTime",
    "Reason",
)
_NODE_KEYS = frozenset({"State", "CPUAlloc", "CPUEfctv", "CPUTot", "RealMemory", "AllocMem", "NodeAddr", "Port"})
_RESERVATION_KEYS = frozenset({"StartTime", "EndTime", "Nodes", "Flags"})
_SYNONYMS = {
    "ALLOC": "ALLOCATED",
    "MIX": "MIXED",
    "MAINT": "MAINTENANCE",
    "NO_RESPOND": "NOT_RESPONDING",
    "DYNAMIC": "DYNAMIC_NORM",
}
_NOTHING = dict.fromkeys(("", "(null)", "N/A", "None", "none", "Unknown"), "")
# A flag, where the JSON gives one, says more than the base state beside it.
_JOB_STATES = {
    **dict.fromkeys(("COMPLETING", "STAGE_OUT", "EXPEDITING"), JobState.ENDING),
    **dict.fromkeys(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), JobState.HELD),
    **dict.fromkeys(("CONFIGURING", "POWER_UP_NODE", "PENDING", "REQUEUED", "REQUEUE_FED"), JobState.WAITING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), JobState.SUSPENDED),
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING"), JobState.RUNNING),
}
_AWAIT_NODES = JobState.WAITING, JobState.HELD
_ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "REVOKED"}
_ENDED |= {"OUT_OF_MEMORY"}


class JobRow(Struct, frozen=True, gc=False):
    """A job, one started task of an array, or all of an array's tasks that still wait."""

    id: str  # of the whole array
    states: frozenset[str]
    partition: str
    nodes: tuple[str, ...]
    planned_nodes: tuple[str, ...]
    start_epoch_s: float | None
    reason: str
    name: str = ""
    user: str = ""
    tasks: str = ""
    submitted_epoch_s: float | None = None
    dependency: str = ""
    is_batch: bool = False
    may_requeue: bool = False
    cpus: int = 1  # of one task of an array
    limit_s: float | None = None

    @property
    def task_count(self) -> int:
        if not self.tasks:
            return 1
        spans = re.findall(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", self.tasks.partition("%")[0])
        return sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans) or 1

    def job_state(self) -> JobState:
        return _job_state(self.states, self.reason)

    def has_ended(self) -> bool:
        """Only the JSON lists such jobs."""
        return not self.states.isdisjoint(_ENDED) and self.job_state() is JobState.UNKNOWN

    def awaits_nodes(self) -> bool:
        return self.job_state() in _AWAIT_NODES


@functools.lru_cache(maxsize=1024)
def _job_state(states: frozenset[str], reason: str) -> JobState:
    state = next((state for word, state in _JOB_STATES.items() if word in states), JobState.UNKNOWN)
    is_held = "PENDING" in states and re.match(r"JobHeld|Dependency|.*\bheld\b|JobHoldMax", reason)
    return JobState.HELD if is_held else state


@functools.lru_cache(maxsize=1024)
def state_set(*words: str) -> frozenset[str]:
    upper = (word.strip().upper() for word in words)
    return frozenset(_SYNONYMS.get(word, word) for word in upper if word)


def present(text: str | None) -> str:
    """Slurm has many ways to say nothing."""
    return "" if text is None or text.strip() in _NOTHING else text.strip()


@functools.lru_cache(maxsize=1 << 16)
def host_list(text: str | None) -> tuple[str, ...]:
    try:
        if text and names.is_host_name(text) and text not in _NOTHING:
            return (text,)
        return tuple(names.expand(listed)) if (listed := present(text)) else ()
    except UsageError as error:
        raise ValueError(str(error)) from None


def planned_hosts(text: str | None) -> tuple[str, ...]:
    """A plan only makes a wake earlier, so one that we cannot read must not cost the whole reading."""
    try:
        return host_list(text)
    except ValueError:
        return ()


def parse_nodes(text: str, skipped: Skipped = STRICT) -> list[ListedNode]:
    nodes, doubted = [], set()
    for block in records(text, "NodeName"):
        try:
            nodes.append(_node(fields_of(block, "NodeName", _NODE_KEYS)))
        except RECORD_ERRORS as error:
            name = block.split(maxsplit=1)[0].partition("=")[2]
            doubted.add(name)
            skipped.node(name, error)
    # A line break in a comment can make a second one, which could hide the first's job.
    for name, count in Counter(node.name for node in set(nodes)).items():
        if count > 1:
            doubted.add(name)
            skipped.node(name, "Slurm tells two different things of it")
    return [node for node in nodes if node.name not in doubted]


def parse_node(text: str, name: str) -> ListedNode:
    """Of `scontrol show node NAME`, which is one record whatever it looks like."""
    with while_parsing(f"what scontrol shows of node {name}"):
        node = _node(fields_of(text, "NodeName", _NODE_KEYS))
        if node.name != name:
            raise ValueError("it is of another node")
        return node


def parse_reservations(text: str, skipped: Skipped = STRICT) -> list[Reservation]:
    """Those that may wake nodes, by Slurm's names for them. One with no readable start counts as begun."""
    reservations = []
    for block in records(text, "ReservationName"):
        name = fields_of(block, "ReservationName")["ReservationName"]
        try:
            shown = fields_of(block, "ReservationName", _RESERVATION_KEYS)
            # Maintenance is a time when the admin wants no jobs, and the nodes left as they are.
            if "MAINT" in shown.get("Flags", "").split(","):
                continue
            hosts = frozenset(host_list(shown["Nodes"]))
        except RECORD_ERRORS as error:
            skipped.anywhere(f"reservation {name}", error)
            continue
        if not (start_s := epoch_s(shown.get("StartTime", ""))):
            skipped.record(f"reservation {name}", "its start is no time", "its nodes are kept awake for it")
            start_s = float(int(time.time()))
        end_s = min(epoch_s(shown.get("EndTime", "")) or math.inf, start_s + LONGEST_RESERVED_WAKE_S)
        reservations.append(Reservation(name, hosts, start_s, end_s))
    return reservations


def _node(shown: Mapping[str, str]) -> ListedNode:
    def count(key: str) -> int:
        return whole_number(shown[key], f"{key} of {shown['NodeName']}")

    load = shown.get("CPULoad", "")
    return ListedNode(
        name=shown["NodeName"],
        states=state_set(*shown["State"].split("+")),
        cpus=count("CPUEfctv" if "CPUEfctv" in shown else "CPUTot"),
        cpus_used=count("CPUAlloc"),
        reason=" ".join(re.sub(STAMP, " ", shown.get("Reason", "")).split()),
        comment=present(shown.get("Comment")),
        memory_mb=count("RealMemory") if "RealMemory" in shown else 0,
        memory_used_mb=count("AllocMem") if "AllocMem" in shown else 0,
        address=present(shown.get("NodeAddr")),
        host_name=present(shown.get("NodeHostName")),
        port=count("Port") if "Port" in shown else None,
        load=float(load) if re.fullmatch(r"\d{1,9}\.\d+", load) else None,
        partitions=tuple(filter(None, present(shown.get("Partitions")).split(","))),
        features=tuple(filter(None, present(shown.get("AvailableFeatures")).split(","))),
        gres=present(shown.get("Gres")),
        suspend_time=shown.get("SuspendTime", ""),
        boot_epoch_s=epoch_s(shown.get("BootTime", "")),
    ).with_one_reason()


def parse_node_table(text: str) -> list[ListedNode]:
    """Of `sinfo -N -O NodeList:|,Partition:|,StateComplete:|,CPUsState:|,Reason:`."""
    nodes = []
    with while_parsing("the output of sinfo"):
        for name, _, states, cpus, reason in (line.split("|", 4) for line in text.splitlines() if line.strip()):
            used, _, _, total = (whole_number(part, f"a CPU count of {name}") for part in cpus.split("/"))
            nodes.append(ListedNode(name.strip(), state_set(*states.split("+")), total, used, present(reason)))
    return nodes


def parse_jobs(text: str, separator: str, skipped: Skipped = STRICT) -> list[JobRow]:
    """The separator ends every field. A job's name may hold bars and line ends, so users must not know it."""
    *values, rest = text.split(separator)
    with while_parsing("the output of squeue"):
        if rest.strip() or len(values) % len(JOB_FIELDS):
            raise ValueError("it is cut short, or has other fields than we asked for")
        starts = range(0, len(values), len(JOB_FIELDS))
        return [_row(JOB_FIELDS, values[at : at + len(JOB_FIELDS)], skipped) for at in starts]


def parse_saved_jobs(text: str, skipped: Skipped = STRICT) -> list[JobRow]:
    lines = (line.split("|", len(SAVED_JOB_FIELDS) - 1) for line in text.splitlines() if line.strip())
    with while_parsing("the output of squeue"):
        return [_row(SAVED_JOB_FIELDS, values, skipped) for values in lines]


def _row(fields: Sequence[str], values: Sequence[str], skipped: Skipped) -> JobRow:
    """A job stays listed without the field that cannot be read, so that it has not ended."""
    if len(values) != len(fields):
        raise ValueError(f"{'|'.join(values)[:60]!r} has {len(values)} of the {len(fields)} fields")
    texts = list(map(str.strip, values))
    row = dict(zip(fields, map(_NOTHING.get, texts, texts), strict=False))  # `present`, in a third of the time
    number = row.get("ArrayJobID", row.get("JobID", ""))
    try:
        job_id = str(int(number if number.isdecimal() else re.split(r"[_+]", number)[0]))
    except ValueError:
        job_id = NO_ID
        skipped.record(f"job {number[:40] or NO_ID}", "its id is no number", f"it is listed as {NO_ID}")
    try:
        nodes = host_list(row["NodeList"])
    except ValueError as error:
        nodes = ()
        skipped.anywhere(f"job {job_id}", error)
    is_batch = row.get("BatchFlag", "0") != "0"
    return JobRow(
        id=job_id,
        states=state_set(row["State"]),
        partition=intern(row["Partition"]),
        nodes=nodes,
        planned_nodes=planned_hosts(row["SchedNodes"]),
        start_epoch_s=epoch_s(row["StartTime"]),
        reason=intern(row["Reason"]),
        name=row.get("Name", ""),
        user=intern(row.get("UserName", "")),
        tasks=row.get("ArrayTaskID", ""),
        submitted_epoch_s=epoch_s(row.get("SubmitTime", "")),
        dependency=row.get("Dependency", ""),
        is_batch=is_batch,
        may_requeue=is_batch and row.get("Requeue") == "1",
        cpus=_cpus(row["NumCPUs"]),
        limit_s=duration_s(row.get("TimeLimit", "")) or None,
    )


@functools.lru_cache(maxsize=1024)
def _cpus(text: str) -> int:
    """1536 may be shown as 1.50K. An odd count must not cost the whole reading."""
    found = re.match(r"(\d{1,10}(?:\.\d+)?)(K?)", text)
    return max(1, round(float(found[1]) * (1024 if found[2] else 1))) if found else 1
