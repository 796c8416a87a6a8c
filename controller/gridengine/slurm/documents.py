"""Parses Slurm's JSON, from 21.08 to 25.11: plain or wrapped numbers, and a state as a word or as a list."""

from collections.abc import Mapping
from typing import Any

from controller.errors import GridnapError
from controller.gridengine.parsing import as_list, understanding, whole_number
from controller.gridengine.slurm.records import JobRow, ListedNode, host_list, planned_hosts, present, state_set
from controller.gridengine.unreadable import NO_ID, RECORD_ERRORS, STRICT, Skipped

_FIRST_SENTINEL = 0xFFFFFFFE
_Entry = Mapping[str, Any]


def parse_document(document: _Entry, skipped: Skipped = STRICT) -> tuple[list[ListedNode], list[JobRow]]:
    with understanding("Slurm's JSON"):
        if errors := document.get("errors"):
            raise GridnapError(f"Slurm reported an error: {errors[0].get('description') or errors[0].get('error')}")
        nodes = [node for entry in document.get("sinfo", ()) for node in _like_nodes(entry)]
        jobs = []
        for entry in document.get("nodes", ()):
            try:
                nodes.append(_node(entry))
            except RECORD_ERRORS as error:
                skipped.node(str(entry.get("name", "")), error)
        for entry in document.get("jobs", ()):
            try:
                jobs.append(_job(entry))
            except RECORD_ERRORS as error:
                skipped.anywhere(f"job {entry.get('job_id', NO_ID)}", error)
        return nodes, jobs


def _number(value: Any) -> float | None:
    if isinstance(value, dict):
        value = value["number"] if value["set"] and not value.get("infinite") else None
    return float(value) if value is not None and 0 <= value < _FIRST_SENTINEL else None


def _states(*values: Any) -> frozenset[str]:
    return state_set(*(word for value in values for word in ([value] if isinstance(value, str) else value or ())))


def _node(entry: _Entry) -> ListedNode:
    return ListedNode(
        name=str(entry["name"]),
        states=_states(entry["state"], entry.get("state_flags")),
        cpus=whole_number(entry.get("effective_cpus") or entry["cpus"], "a node's cpus"),
        cpus_used=whole_number(entry["alloc_cpus"], "a node's alloc_cpus"),
        reason=present(entry.get("reason")),
        comment=present(entry.get("comment")),
    )


def _like_nodes(entry: _Entry) -> list[ListedNode]:
    """From 23.02, sinfo sums up the nodes that are alike."""
    listed, cpus = as_list(entry["nodes"]["nodes"]), entry["cpus"]
    states, reason = _states(entry["node"]["state"]), present(entry.get("reason", {}).get("description"))
    total, used = (-(-whole_number(cpus[key], "a CPU count") // max(len(listed), 1)) for key in ("total", "allocated"))
    return [ListedNode(str(name), states, total, used, reason) for name in listed]


def _job(entry: _Entry) -> JobRow:
    return JobRow(
        id=str(int(_number(entry.get("array_job_id")) or entry["job_id"])),
        states=_states(entry["job_state"]),
        partition=present(entry.get("partition")),
        nodes=host_list(entry.get("nodes")),
        planned_nodes=planned_hosts(entry.get("scheduled_nodes")),
        start_epoch_s=_number(entry.get("start_time")) or None,
        reason=present(entry.get("state_reason")),
        name=present(entry.get("name")),
        user=present(entry.get("user_name")) or str(entry.get("user_id", "")),
        tasks=present(entry.get("array_task_string")),
        submitted_epoch_s=_number(entry.get("submit_time")),
        dependency=present(entry.get("dependency")),
        cpus=int(_number(entry.get("cpus")) or 1),
        limit_s=60 * (_number(entry.get("time_limit")) or 0) or None,
    )
