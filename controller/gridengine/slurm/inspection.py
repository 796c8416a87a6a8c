"""Shows how saved Slurm output is understood, by the same rules that the daemon uses."""

import re

from controller import names
from controller.clock import format_time
from controller.gridengine.inspection import Findings, Item, unreadable_items
from controller.gridengine.parsing import is_json, load_json
from controller.gridengine.slurm import text
from controller.gridengine.slurm.documents import parse_document
from controller.gridengine.slurm.records import JobRow, ListedNode
from controller.gridengine.slurm.state import ClusterState, reservations_of, to_snapshot
from controller.gridengine.unreadable import Skipped
from controller.model.jobs import Job, JobState
from controller.model.snapshot import EngineNode, Reservation


class SlurmInspector:
    def __init__(self) -> None:
        self._nodes: dict[str, ListedNode] = {}
        self._jobs: dict[str, list[JobRow]] = {}
        self._reservations: list[Reservation] = []
        self._skipped = Skipped()

    def add(self, content: bytes, file_name: str) -> bool:
        saved = content.decode(errors="replace").strip()
        nodes: list[ListedNode] = []
        rows: list[JobRow] = []
        reservations: tuple[Reservation, ...] = ()
        skipped = Skipped()
        if is_json(content) and saved.startswith("{"):
            document = load_json(content)
            if not any(isinstance(document.get(key), list) for key in ("nodes", "sinfo", "jobs")):
                return False
            nodes, rows = parse_document(document, skipped)
        elif saved.startswith("NodeName="):
            nodes = text.parse_nodes(saved, skipped)
        elif saved.startswith("ReservationName="):
            reservations = reservations_of(ClusterState((), (), text.parse_reservations(saved, skipped)))
        elif re.match(r"[^|\n]+\|[^|\n]*\|[^|\n]+\|\d+/\d+/\d+/\d+\|", saved):
            nodes = text.parse_node_table(saved)
        elif re.match(r"[\d_+]+\|[A-Z_]+\|", saved):
            rows = text.parse_saved_jobs(saved, skipped)
        elif saved != "No reservations in the system":
            return not saved and "squeue" in file_name.lower()  # with no job, squeue prints nothing
        skipped.require_some([*nodes, *rows, *reservations])
        self._skipped.extend(skipped.records)
        self._reservations += reservations
        self._nodes |= {node.name: node for node in nodes}
        self._add_rows(rows)
        return True

    def _add_rows(self, rows: list[JobRow]) -> None:
        """A job that two files list counts once, and the plan that only one may have is kept."""
        by_job: dict[str, list[JobRow]] = {}
        for row in rows:
            by_job.setdefault(row.id, []).append(row)
        for job_id, own in by_job.items():
            self._jobs[job_id] = max(
                self._jobs.get(job_id, own), own, key=lambda r: (bool(r[0].planned_nodes), r[0].user)
            )

    def findings(self) -> Findings:
        rows = [row for own in self._jobs.values() for row in own]
        snapshot = to_snapshot(ClusterState(list(self._nodes.values()), rows))
        return {
            "nodes": [_node(node, self._nodes[name]) for name, node in snapshot.nodes.items()],
            "jobs": [_job(job, self._jobs[job.id]) for job in snapshot.jobs],
            "reservations": [
                {
                    "id": r.id,
                    "summary": f"reservation {r.id}: from {format_time(r.start_epoch_s)} {names.fold(r.nodes)}",
                }
                for r in self._reservations
            ],
            "unreadable": unreadable_items(self._skipped),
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
