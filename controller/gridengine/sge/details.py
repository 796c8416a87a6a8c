"""Parses `qstat -xml -j`, for what the listing leaves out. The job's environment is never kept."""

from dataclasses import dataclass

from controller.gridengine.sge import documents
from controller.gridengine.sge.documents import Element, text
from controller.model.jobs import JobState

_TYPE_IMMEDIATE = 0x01
_STATUS_STARTED = 0x80 | 0x200  # running, transferring
_STATE_ERROR = 0x8000
_HOLD_LISTS = ("JB_ja_u_h_ids", "JB_ja_s_h_ids", "JB_ja_o_h_ids", "JB_ja_a_h_ids", "JB_jid_predecessor_list")


@dataclass(frozen=True, slots=True)
class JobDetails:
    id: str
    name: str
    owner: str
    group: str
    state: JobState  # a rough one, for `inspect`; the daemon trusts the listing
    not_before_epoch_s: float | None
    task_limit: int | None
    reservation: str
    checkpoint: str
    immediate: bool
    reserves: bool
    pe_slots: tuple[range, ...]  # with the step, which the listing loses


def parse_details(output: bytes) -> list[JobDetails]:
    root = documents.parse(output, "detailed_job_info", "unknown_jobs")
    # The tags that wrap list items differ between versions, so only field names are relied on.
    return [_details(job) for job in root.iterfind("djob_info/*") if text(job, "JB_job_number")]


def _details(job: Element) -> JobDetails:
    return JobDetails(
        id=text(job, "JB_job_number"),
        name=text(job, "JB_job_name"),
        owner=text(job, "JB_owner"),
        group=text(job, "JB_group"),
        state=_state(job),
        not_before_epoch_s=documents.epoch_s(text(job, "JB_execution_time")),
        task_limit=_count(job, "JB_ja_task_concurrency") or None,
        reservation=str(_count(job, "JB_ar") or ""),
        checkpoint=text(job, "JB_checkpoint_name"),
        immediate=bool(_count(job, "JB_type") & _TYPE_IMMEDIATE) or text(job, "JB_is_immediate") == "true",
        reserves=text(job, "JB_reserve") == "true",
        pe_slots=tuple(
            range(_count(part, "RN_min"), _count(part, "RN_max") + 1, _count(part, "RN_step") or 1)
            for part in job.iterfind("JB_pe_range/*")
        ),
    )


def _count(parent: Element, tag: str) -> int:
    written = text(parent, tag)
    return int(written) if written.isdecimal() else 0


def _state(job: Element) -> JobState:
    tasks = job.findall("JB_ja_tasks/*")
    if any(_count(task, "JAT_status") & _STATUS_STARTED for task in tasks):
        return JobState.RUNNING
    if any(_count(task, "JAT_state") & _STATE_ERROR for task in tasks):
        return JobState.ERROR
    return JobState.HELD if any(job.find(f"{tag}/*") is not None for tag in _HOLD_LISTS) else JobState.WAITING
