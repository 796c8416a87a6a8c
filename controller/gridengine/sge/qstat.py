"""Parses `qstat -xml`: queue instances, and the jobs in them or waiting for them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from controller.errors import GridnapError
from controller.gridengine.sge import documents, values
from controller.gridengine.sge.documents import Element, own_text, text, whole_number
from controller.model.jobs import JobState

KNOWN_QUEUE_STATES = frozenset("aAcCdDEoPsSu")


class Request(NamedTuple):
    """All that decides where a job may run."""

    owner: str
    project: str = ""
    resources: tuple[tuple[str, str], ...] = ()
    queues: tuple[str, ...] = ()
    master_queues: tuple[str, ...] = ()
    pe: str = ""
    pe_slots: tuple[range, ...] = ()
    # The rest comes from `qstat -j`.
    group: str = ""
    reservation: str = ""
    checkpoint: str = ""
    immediate: bool = False
    reserves: bool = False


@dataclass(frozen=True, slots=True)
class QueueInstance:
    queue: str
    host: str
    slots: int
    slots_used: int
    state: str


@dataclass(frozen=True, slots=True)
class JobEntry:
    """One `job_list`. A job has several if it is an array, or runs in several queue instances."""

    id: str
    name: str
    engine_state: str
    request: Request
    tasks: str
    task_count: int
    slots: int
    queue: str  # empty while it waits
    host: str
    granted_pe: str
    depends_on: tuple[str, ...]
    time_epoch_s: float | None  # of its start, or else of its submission

    @property
    def state(self) -> JobState:
        return job_state(self.engine_state, started=bool(self.host))


@dataclass(frozen=True, slots=True)
class Listing:
    queues: tuple[QueueInstance, ...]
    jobs: tuple[JobEntry, ...]


def job_state(engine_state: str, *, started: bool) -> JobState:
    letters = set(engine_state)
    if not letters or not letters <= set("dEhqRrsStTw"):
        return JobState.UNKNOWN
    if "d" in letters:
        return JobState.ENDING
    if "E" in letters:
        return JobState.ERROR
    if started:
        return JobState.SUSPENDED if letters & set("sST") else JobState.RUNNING
    if "h" in letters:
        return JobState.HELD
    return JobState.WAITING if letters & set("qw") else JobState.UNKNOWN


def parse_listing(output: bytes) -> Listing:
    root = documents.parse(output, "job_info")
    if root.find("queue_info") is None:
        raise GridnapError("qstat's XML has no <queue_info>")
    queues, jobs = [], []
    for element in root.iter("Queue-List"):
        name = text(element, "name")
        queue, host = split_instance(name)
        slots = whole_number(text(element, "slots_total"), f"slots_total of {name}")
        used = whole_number(text(element, "slots_used"), f"slots_used of {name}")
        queues.append(QueueInstance(queue, host, slots, used, text(element, "state")))
        jobs += [_job_entry(job, name) for job in element.iter("job_list")]
    jobs += [_job_entry(job, "") for job in root.iterfind("*/job_list")]
    return Listing(tuple(queues), tuple(jobs))


def split_instance(name: str) -> tuple[str, str]:
    queue, _, host = name.partition("@")
    if not queue or not host:
        raise GridnapError(f"{name[:60]!r} is not a queue instance")
    return queue, host


def _job_entry(element: Element, instance: str) -> JobEntry:
    fields: dict[str, str] = {}
    lists: dict[str, list[str]] = defaultdict(list)
    resources = []
    pe_names = {}
    for child in element:
        value = fields[child.tag] = own_text(child)
        if child.tag == "hard_request":
            resources.append((child.get("name", ""), value))
        elif child.tag in ("requested_pe", "granted_pe"):
            pe_names[child.tag] = child.get("name", "")
        elif child.tag in ("hard_req_queue", "master_hard_req_queue", "predecessor_jobs", "ad_predecessor_jobs"):
            lists[child.tag].append(value)
    job_id = str(whole_number(fields.get("JB_job_number", ""), "a job's number"))
    slots = whole_number(fields.get("slots", "1"), f"slots of job {job_id}")
    instance = instance or fields.get("queue_name", "")
    queue, host = split_instance(instance) if instance else ("", "")
    request = Request(
        owner=fields.get("JB_owner", ""),
        project=fields.get("JB_project", ""),
        resources=tuple(sorted(resources)),
        queues=tuple(lists["hard_req_queue"]),
        master_queues=tuple(lists["master_hard_req_queue"]),
        pe=pe_names.get("requested_pe", ""),
        pe_slots=_ranges_or(fields.get("requested_pe"), slots) if pe_names else (),
    )
    return JobEntry(
        id=job_id,
        name=fields.get("JB_name", ""),
        engine_state=fields.get("state", ""),
        request=request,
        tasks=fields.get("tasks", ""),
        task_count=sum(map(len, _ranges_or(fields.get("tasks"), 1))),
        slots=slots,
        queue=queue,
        host=host,
        granted_pe=pe_names.get("granted_pe", ""),
        depends_on=(*lists["predecessor_jobs"], *lists["ad_predecessor_jobs"]),
        time_epoch_s=documents.epoch_s(fields.get("JAT_start_time") or fields.get("JB_submission_time", "")),
    )


def _ranges_or(written: str | None, single: int) -> tuple[range, ...]:
    """One job's odd range must not cost the whole reading."""
    try:
        return values.ranges(written or str(single))
    except ValueError:
        return (range(single, single + 1),)
