"""Shows how saved Slurm output is understood, by the same rules that the daemon uses."""

import re
from collections.abc import Mapping
from typing import Any

from controller import names
from controller.clock import format_time
from controller.errors import GridnapError
from controller.gridengine.adapter import Findings, Inspector, Item
from controller.gridengine.parsing import as_list, grouped, is_json, load_json, while_parsing, whole_number
from controller.gridengine.slurm import output
from controller.gridengine.slurm.node import ListedNode
from controller.gridengine.slurm.output import JobRow, host_list, planned_hosts, present, state_set
from controller.gridengine.slurm.state import ClusterState, to_snapshot
from controller.gridengine.unreadable import NO_ID, RECORD_ERRORS, STRICT, Skipped
from controller.model.jobs import Job, JobState
from controller.model.snapshot import EngineNode, Reservation

_FIRST_SENTINEL = 0xFFFFFFFE
_Entry = Mapping[str, Any]


class SlurmInspector(Inspector):
    def __init__(self) -> None:
        super().__init__()
        self._nodes: dict[str, ListedNode] = {}
        self._jobs: dict[str, list[JobRow]] = {}
        self._reservations: list[Reservation] = []

    def add(self, content: bytes, file_name: str) -> bool:
        saved = content.decode(errors="replace").strip()
        nodes: list[ListedNode] = []
        rows: list[JobRow] = []
        reservations: list[Reservation] = []
        skipped = Skipped()
        if is_json(content) and saved.startswith("{"):
            document = load_json(content)
            if not any(isinstance(document.get(key), list) for key in ("nodes", "sinfo", "jobs")):
                return False
            nodes, rows = parse_document(document, skipped)
        elif saved.startswith("NodeName="):
            nodes = output.parse_nodes(saved, skipped)
        elif saved.startswith("ReservationName="):
            reservations = output.parse_reservations(saved, skipped)
        elif re.match(r"[^|\n]+\|[^|\n]*\|[^|\n]+\|\d+/\d+/\d+/\d+\|", saved):
            nodes = output.parse_node_table(saved)
        elif re.match(r"[\d_+]+\|[A-Z_]+\|", saved):
            rows = output.parse_saved_jobs(saved, skipped)
        elif saved != "No reservations in the system":
            return not saved and "squeue" in file_name.lower()  # with no job, squeue prints nothing
        skipped.require_some([*nodes, *rows, *reservations])
        self.skipped.add(*skipped.values())
        self._reservations += reservations
        self._nodes |= {node.name: node for node in nodes}
        # A job that two files list counts once, and the plan that only one may have is kept.
        for job_id, own in grouped(rows, lambda row: row.id).items():
            earlier = self._jobs.get(job_id, own)
            self._jobs[job_id] = max(earlier, own, key=lambda r: (bool(r[0].planned_nodes), r[0].user))
        return True

    def findings(self) -> Findings:
        rows = [row for own in self._jobs.values() for row in own]
        snapshot = to_snapshot(ClusterState(list(self._nodes.values()), rows))
        return {
            "nodes": [_node(node, self._nodes[name]) for name, node in snapshot.nodes.items()],
            "jobs": [_job(job, self._jobs[job.id]) for job in snapshot.jobs],
            "reservations": list(map(_reservation, self._reservations)),
        }


def _node(node: EngineNode, listed: ListedNode) -> Item:
    notes = ["+".join(sorted(listed.states)).lower(), f"{listed.cpus_used}/{node.slots}", node.disabled or node.trouble]
    return {
        "name": node.name,
        "engine_states": sorted(listed.states),
        "slots": node.slots,
        "slots_used": node.slots_used,
        "has_jobs": node.has_jobs,
        "summary": f"node {node.name}: " + "; ".join(filter(None, notes)),
    }


def _reservation(own: Reservation) -> Item:
    summary = f"reservation {own.id}: from {format_time(own.start_epoch_s)} {names.fold(own.nodes)}"
    return {"id": own.id, "summary": summary}


def _job(job: Job, rows: list[JobRow]) -> Item:
    planned = sorted(job.booking.starts_epoch_s) if job.booking else []
    tasks = ", ".join(f"{part.count} {part.state}" for part in job.tasks)
    notes = [tasks, planned and f"planned on {names.fold(planned)}", job.request]
    return {
        "id": job.id,
        "name": job.name,
        "user": job.user,
        "state": min((part.state for part in job.tasks), key=list(JobState).index),
        "engine_states": sorted({state for row in rows for state in row.states}),
        "nodes": sorted({node for part in job.tasks for node in part.nodes}),
        "planned_nodes": planned,
        "summary": f"job {job.id}{f' ({job.name}, {job.user})' if job.user else ''}: "
        + "; ".join(map(str, filter(None, notes))),
    }


def parse_document(document: _Entry, skipped: Skipped = STRICT) -> tuple[list[ListedNode], list[JobRow]]:
    """Slurm's JSON, from 21.08 to 25.11: plain or wrapped numbers, and a state as a word or as a list."""
    with while_parsing("Slurm's JSON"):
        if errors := document.get("errors"):
            raise GridnapError(f"Slurm reported an error: {errors[0].get('description') or errors[0].get('error')}")
        nodes = [node for entry in document.get("sinfo", ()) for node in _like_nodes(entry)]
        jobs = []
        for entry in document.get("nodes", ()):
            try:
                nodes.append(_json_node(entry))
            except RECORD_ERRORS as error:
                skipped.node(str(entry.get("name", "")), error)
        for entry in document.get("jobs", ()):
            try:
                jobs.append(_json_job(entry))
            except RECORD_ERRORS as error:
                skipped.anywhere(f"job {entry.get('job_id', NO_ID)}", error)
        return nodes, jobs


def _number(value: Any) -> float | None:
    if isinstance(value, dict):
        value = value["number"] if value["set"] and not value.get("infinite") else None
    return float(value) if value is not None and 0 <= value < _FIRST_SENTINEL else None


def _states(*values: Any) -> frozenset[str]:
    return state_set(*(word for value in values for word in ([value] if isinstance(value, str) else value or ())))


def _json_node(entry: _Entry) -> ListedNode:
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


def _json_job(entry: _Entry) -> JobRow:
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
