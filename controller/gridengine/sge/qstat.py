"""Parses `qstat -xml`: queue instances, and the jobs in them or waiting for them."""

import contextlib
import functools
import math
import operator
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from controller.errors import GridnapError
from controller.garbage import uncollected
from controller.gridengine.parsing import epoch_s, grouped, whole_number
from controller.gridengine.sge import values, xml
from controller.gridengine.sge.usual_job import USUAL_JOB
from controller.gridengine.sge.xml import Element, own_name, own_text, text
from controller.gridengine.unreadable import NO_ID, STRICT, Skipped
from controller.model.jobs import JobState

SWITCH = "gridnap_open"  # the consumable by which we close a host
_QUEUE_STATES = frozenset("aAcCdDEoPsSu")
_FALSE_ALARM = re.compile(rf"threshold {SWITCH}\b|gc:{SWITCH}=\s*(-|0\.000)")
_REQUEST_TAGS = frozenset(
    {"requested_pe", "binding"}
    | {scope + tag for scope in ("", "master_", "slave_") for tag in ("hard_request", "hard_req_queue")}
)
_PREDECESSOR_TAGS = frozenset({"predecessor_jobs", "ad_predecessor_jobs"})
_READ_TAGS = (
    *("JB_job_number", "JB_name", "JB_owner", "JB_project", "state", "slots", "tasks", "queue_name", "granted_pe"),
    *("JAT_start_time", "JB_submission_time", "JAT_submission_time", *_REQUEST_TAGS, *_PREDECESSOR_TAGS),
)
_MAX_SHARED_BYTES = 2000  # a long list of predecessors changes as each ends, and would fill the cache


class Request(NamedTuple):
    """All that decides where a job may run."""

    owner: str
    project: str = ""
    resources: tuple[tuple[str, str], ...] = ()
    queues: tuple[str, ...] = ()
    master_queues: tuple[str, ...] = ()
    pe: str = ""
    pe_slots: tuple[range, ...] = ()
    limit_s: float | None = None  # follows from the resources
    master_resources: tuple[tuple[str, str], ...] = ()
    slave_resources: tuple[tuple[str, str], ...] = ()
    slave_queues: tuple[str, ...] = ()
    binding: str = ""
    # The rest comes from `qstat -j`.
    group: str = ""
    reservation: str = ""
    checkpoint: str = ""
    immediate: bool = False
    reserves: bool = False
    allocation_rule: str = ""  # these three replace the parallel environment's
    master_allocation_rule: str = ""
    slave_allocation_rule: str = ""

    @property
    def has_scoped_resources(self) -> bool:
        return bool(self.master_resources or self.slave_resources)

    @property
    def resource_names(self) -> set[str]:
        return {name for name, _ in (*self.resources, *self.master_resources, *self.slave_resources)}


@dataclass(frozen=True, slots=True)
class QueueInstance:
    queue: str
    host: str
    slots: int
    slots_used: int
    state: str
    blamed_job: str = ""  # for its error state
    is_closed_by_us: bool = False
    has_false_alarm: bool = False  # our threshold closes it, as the cluster-wide value is missing or used up

    @property
    def is_understood(self) -> bool:
        return _QUEUE_STATES.issuperset(self.state)


class JobEntry(NamedTuple):
    """One `job_list`. A job has several if it is an array, or runs in several queue instances."""

    id: str
    name: str
    queue: str  # empty while it waits
    host: str
    tasks: str
    task_count: int
    time_epoch_s: float | None  # of its start, or else of its submission
    # Like jobs share the rest.
    request: Request
    slots: int
    total_slots: int  # of one task on all its hosts; while it waits, the fewest that it would take
    engine_state: str = ""
    state: JobState = JobState.UNKNOWN
    granted_pe: str = ""
    depends_on: tuple[str, ...] = ()


UsualJob = tuple[re.Match[bytes], JobEntry]  # its record, and the entry of a job that asks for the same


@dataclass(frozen=True)
class Listing:
    queues: tuple[QueueInstance, ...]
    jobs: tuple[JobEntry, ...]

    @functools.cached_property
    def by_job(self) -> dict[str, list[JobEntry]]:
        """Waiting entries come first, so that a job keeps its place in the engine's order."""
        waiting = JobState.WAITING
        return grouped(sorted(self.jobs, key=lambda entry: entry.state is not waiting), operator.attrgetter("id"))


@functools.lru_cache(maxsize=256)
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


def parse_listing(output: bytes, skipped: Skipped = STRICT) -> Listing:
    tags, records = ["queue_info", "Queue-List", "job_list"], [b"job_list", b"Queue-List"]
    with uncollected:
        usual = xml.Shortcut(output, "job_list", USUAL_JOB, _with_like_entry)
        return xml.stream(usual.rest, "job_info", tags, lambda elements: _listing(elements, usual, skipped), records)


def _with_like_entry(found: re.Match[bytes]) -> UsualJob | None:
    if len(found["requests"]) > _MAX_SHARED_BYTES:
        return None
    like = _like_entry(*found.group("listed_as", "owner_to_state", "slots", "requests"))
    return like and (found, like)


@functools.lru_cache(maxsize=8192)
def _like_entry(listed_as: bytes, *shared: bytes) -> JobEntry | None:
    element = xml.element_of(b"<job_list><JB_job_number>1</JB_job_number>%b</job_list>" % b"".join(shared))
    try:
        return None if element is None else _job_entry(element, "any@any" if listed_as == b"running" else "")
    except GridnapError:
        return None


def _listing(elements: Iterator[Element], usual: xml.Shortcut[UsualJob], skipped: Skipped) -> Listing:
    def entries(element: Element, instance: str, slots_used: int) -> Iterator[JobEntry]:
        queue, _, host = instance.partition("@")
        for found, like in (run := usual.behind(element)):
            if (queue and host) if like.host else not instance:
                yield _usual_entry(found, like, queue, host)
            else:  # it is not where it says, or its queue has no name
                yield _job_or_stub(xml.parse(found[0], "job_list"), instance, slots_used, skipped)
        if not run:
            yield _job_or_stub(element, instance, slots_used, skipped)

    queues, has_queue_info = [], False
    jobs: list[JobEntry] = []
    for element in elements:
        if element.tag == "queue_info":
            has_queue_info = True
        elif element.tag == "Queue-List":
            name, used = text(element, "name"), 1
            try:
                queues.append(_queue_instance(element, name))
                used = queues[-1].slots_used
            except GridnapError as error:
                if host := name.partition("@")[2]:
                    skipped.node(host, error)
                else:
                    skipped.anywhere(f"queue instance {name or NO_ID}", error)
            for job in element.iter("job_list"):
                jobs += entries(job, name, used)
        elif (parent := element.getparent()) is not None and parent.tag == "Queue-List":
            continue
        else:
            jobs += entries(element, "", 1)
        element.clear()
    if not has_queue_info:
        raise GridnapError("qstat's XML has no <queue_info>")
    return Listing(tuple(queues), tuple(jobs))


def _usual_entry(found: re.Match[bytes], like: JobEntry, queue: str, host: str) -> JobEntry:
    job_id, name, time, written_tasks = found.group("id", "name", "time", "tasks")
    tasks, time_epoch_s = written_tasks.decode() if written_tasks else "", epoch_s(time.decode()) if time else None
    own = job_id.decode(), name.decode(), queue, host, tasks, _task_count(tasks), time_epoch_s
    return JobEntry._make(own + like[len(own) :])


def _task_count(tasks: str) -> int:
    return sum(map(len, _ranges_or(tasks, 1))) if tasks and not tasks.isdecimal() else 1


def _queue_instance(element: Element, name: str) -> QueueInstance:
    xml.require_sound(element)
    queue, host = split_instance(name)
    slots = whole_number(text(element, "slots_total"), f"slots_total of {name}")
    used = whole_number(text(element, "slots_used"), f"slots_used of {name}")
    state = text(element, "state")
    said = " ".join(map(own_text, element.findall("message"))) if "E" in state else ""
    blamed = re.findall(r"QERROR as result of job (\d+)", said) if said else ()
    alarm = text(element, "load-alarm-reason") if "a" in state else ""
    switch = f"hc:{SWITCH}=" in alarm, bool(_FALSE_ALARM.search(alarm))
    return QueueInstance(queue, host, slots, used, state, blamed[-1] if blamed else "", *switch)


def _job_or_stub(element: Element, instance: str, slots_used: int, skipped: Skipped) -> JobEntry:
    """An unreadable job stays listed in an unknown state, so that it keeps its host busy and has not ended."""
    try:
        xml.require_sound(element)
        return _job_entry(element, instance)
    except GridnapError as error:
        job_id = str(values.count(text(element, "JB_job_number")) or NO_ID)
        queue, _, host = (instance or text(element, "queue_name")).partition("@")
        if host:
            skipped.record(f"job {job_id}", error, f"{host} counts as busy")
        elif not instance and element.get("state") == "pending":
            skipped.record(f"job {job_id}", error, "it wakes nothing")
        else:
            skipped.anywhere(f"job {job_id}", error)
    request = Request(text(element, "JB_owner"))
    return JobEntry(job_id, text(element, "JB_name"), queue, host, "", 1, None, request, slots_used, slots_used)


def split_instance(name: str) -> tuple[str, str]:
    queue, _, host = name.partition("@")
    if not queue or not host:
        raise GridnapError(f"{name[:60]!r} is not a queue instance")
    return queue, host


def _job_entry(element: Element, instance: str) -> JobEntry:
    fields: dict[str, str] = {}
    asked, depends_on, granted_pe, granted_slots = [], [], "", 0
    for child in element.iterchildren(_READ_TAGS):
        tag, value = child.tag, own_text(child)
        if tag in _REQUEST_TAGS:
            asked.append((tag, child.get("name", ""), value))
        elif tag == "granted_pe":
            granted_pe, granted_slots = own_name(child), values.count(value)
        elif tag in _PREDECESSOR_TAGS:
            depends_on.append(value)
        else:
            fields[tag] = value
    job_id = str(whole_number(fields.get("JB_job_number", ""), "a job's number"))
    slots = whole_number(fields.get("slots", "1"), f"slots of job {job_id}")
    instance = instance or fields.get("queue_name", "")
    queue, host = split_instance(instance) if instance else ("", "")
    engine_state, tasks = sys.intern(fields.get("state", "")), fields.get("tasks", "")
    submitted = fields.get("JB_submission_time") or fields.get("JAT_submission_time", "")  # the second from version 9
    request = _request(fields.get("JB_owner", ""), fields.get("JB_project", ""), tuple(asked), slots, granted_pe)
    return JobEntry(
        id=job_id,
        name=fields.get("JB_name", ""),
        engine_state=engine_state,
        request=request,
        tasks=tasks,
        task_count=_task_count(tasks),
        slots=slots,
        total_slots=granted_slots or (request.pe_slots[0].start if request.pe_slots and not host else slots),
        queue=queue,
        host=host,
        granted_pe=granted_pe,
        depends_on=tuple(depends_on),
        time_epoch_s=epoch_s(fields.get("JAT_start_time") or submitted),
        state=job_state(engine_state, started=bool(host)),
    )


@functools.lru_cache(maxsize=8192)  # like jobs share one
def _request(owner: str, project: str, asked: tuple[tuple[str, str, str], ...], slots: int, granted_pe: str) -> Request:
    def named(wanted: str) -> list[tuple[str, str]]:
        return [(name.replace("%lt;", "<"), value) for tag, name, value in asked if tag == wanted]

    pe, pe_slots = next(iter(named("requested_pe")), ("", None))
    return Request(
        owner=owner,
        project=project,
        resources=tuple(sorted(named("hard_request"))),
        queues=tuple(queue for _, queue in named("hard_req_queue")),
        master_queues=tuple(queue for _, queue in named("master_hard_req_queue")),
        pe=pe,
        pe_slots=_ranges_or(pe_slots, slots) if pe or granted_pe else (),
        limit_s=_limit_s(dict(named("master_hard_request") + named("hard_request"))),
        master_resources=tuple(sorted(named("master_hard_request"))),
        slave_resources=tuple(sorted(named("slave_hard_request"))),
        slave_queues=tuple(queue for _, queue in named("slave_hard_req_queue")),
        binding=next((binding for _, binding in named("binding")), ""),
    )


def _limit_s(resources: dict[str, str]) -> float | None:
    for name in ("h_rt", "s_rt"):
        with contextlib.suppress(KeyError, ValueError):
            if 0 < (limit_s := values.number(resources[name])) < math.inf:
                return limit_s
    return None


def _ranges_or(written: str | None, single: int) -> tuple[range, ...]:
    """One job's odd range must not cost the whole reading."""
    try:
        return values.ranges(written or str(single))
    except ValueError:
        return (range(single, single + 1),)
