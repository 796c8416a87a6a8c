"""Parses `qstat -xml -j`, for what the listing leaves out. The job's environment is never kept."""

from dataclasses import dataclass

from controller.gridengine.parsing import epoch_s
from controller.gridengine.sge import documents, values
from controller.gridengine.sge.documents import Element, text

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


def parse_details(output: bytes) -> list[JobDetails]:
    root = documents.parse(output, "detailed_job_info", "unknown_jobs")
    return [_details(job) for job in _items(root, "djob_info", "JB_job_number")]


def _items(parent: Element, list_tag: str, field: str) -> list[Element]:
    """A list's items, found by a field of theirs: versions wrap them in different tags, or in none."""
    return [*parent.iterfind(f"{list_tag}[{field}]"), *parent.iterfind(f"{list_tag}/*[{field}]")]


def _details(job: Element) -> JobDetails:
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
    )


def _count(parent: Element, tag: str) -> int:
    return values.count(text(parent, tag))
