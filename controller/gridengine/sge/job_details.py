"""Parses `qstat -xml -j`: what the listing does not tell of a job."""

from dataclasses import dataclass

from controller.gridengine.parsing import epoch_s
from controller.gridengine.sge import values, xml
from controller.gridengine.sge.qstat import JobEntry
from controller.gridengine.sge.xml import Element, text

DETAIL_TAGS = (  # from a live engine, no other field of a job or a task gets here
    *("JB_job_number", "JB_job_name", "JB_owner", "JB_group", "JB_execution_time", "JB_ja_task_concurrency", "JB_ar"),
    *("JB_checkpoint_name", "JB_type", "JB_is_immediate", "JB_reserve", "JB_pe_range", "JB_request_set_list"),
    *("JB_ja_tasks", "JAT_status", "JAT_task_number", "JAT_granted_destin_identifier_list"),
)
_NO_BOUND = 9_999_999  # as Grid Engine writes an open range
_TYPE_IMMEDIATE = 0x01
_STATUS_STARTED = 0x80 | 0x200  # running, transferring


@dataclass(frozen=True, slots=True)
class JobDetails:
    id: str
    name: str
    owner: str
    group: str
    has_started: bool  # holds and errors show only in the listing
    not_before_epoch_s: float | None
    task_limit: int | None
    reservation: str
    checkpoint: str
    immediate: bool
    reserves: bool
    pe_slots: tuple[range, ...]  # with the step, which the listing loses
    allocation_rules: tuple[str, str, str] = ("", "", "")  # for the whole job, its master task and its slave tasks
    master_queues: tuple[tuple[str, str], ...] = ()  # each started task's number, and its first queue instance

    def master_queue(self, entry: JobEntry) -> str:
        return next((instance for task, instance in self.master_queues if entry.tasks in ("", task)), "")


def parse_details(output: bytes) -> list[JobDetails]:
    root = xml.parse(output, "detailed_job_info", "unknown_jobs")
    return [_details(job) for job in _items(root, "djob_info", "JB_job_number")]


def _items(parent: Element, list_tag: str, field: str) -> list[Element]:
    """A list's items, found by a field of theirs: versions wrap them in different tags, or in none."""
    return [*parent.iterfind(f"{list_tag}[{field}]"), *parent.iterfind(f"{list_tag}/*[{field}]")]


def _details(job: Element) -> JobDetails:
    scopes = _items(job, "JB_request_set_list", "JRS_scope")
    rules = {_count(scope, "JRS_scope"): text(scope, "JRS_allocation_rule") for scope in scopes}
    return JobDetails(
        id=text(job, "JB_job_number"),
        name=text(job, "JB_job_name"),
        owner=text(job, "JB_owner"),
        group=text(job, "JB_group"),
        has_started=any(
            _count(task, "JAT_status") & _STATUS_STARTED for task in _items(job, "JB_ja_tasks", "JAT_status")
        ),
        not_before_epoch_s=epoch_s(text(job, "JB_execution_time")),
        task_limit=_count(job, "JB_ja_task_concurrency") or None,
        reservation=str(_count(job, "JB_ar") or ""),
        checkpoint=text(job, "JB_checkpoint_name"),
        immediate=bool(_count(job, "JB_type") & _TYPE_IMMEDIATE) or text(job, "JB_is_immediate") == "true",
        reserves=text(job, "JB_reserve") == "true",
        pe_slots=tuple(
            # A bound beyond 31 bits is written as a negative one.
            range(_count(part, "RN_min"), (_count(part, "RN_max") or _NO_BOUND) + 1, _count(part, "RN_step") or 1)
            for part in _items(job, "JB_pe_range", "RN_min")
        ),
        allocation_rules=(rules.get(0, ""), rules.get(1, ""), rules.get(2, "")),
        master_queues=tuple(
            (text(task, "JAT_task_number"), text(granted, "JG_qname"))
            for task in (_items(job, "JB_ja_tasks", "JAT_status") if scopes else ())
            for granted in _items(task, "JAT_granted_destin_identifier_list", "JG_qname")[:1]
        ),
    )


def _count(parent: Element, tag: str) -> int:
    return values.count(text(parent, tag))
