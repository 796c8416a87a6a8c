"""Shows how saved OAR output is understood, by the same parsers that the daemon uses."""

import time
from typing import Any

from controller import names
from controller.clock import format_time
from controller.gridengine.adapter import Findings, Inspector, Item
from controller.gridengine.oar.output import GanttEntry, ListedJob, Resource, parse_gantt, parse_jobs, parse_resources
from controller.gridengine.oar.state import ENDED, JOB_STATES, ClusterState, to_snapshot
from controller.gridengine.parsing import is_json, load_json
from controller.model.jobs import JobState


class OarInspector(Inspector):
    def __init__(self) -> None:
        super().__init__()
        self._resources: dict[int, Resource] = {}
        self._jobs: dict[str, ListedJob] = {}
        self._gantt: dict[str, GanttEntry] = {}
        self._states: dict[str, set[str]] = {}

    def add(self, content: bytes, file_name: str) -> bool:
        if not is_json(content):
            return not content.strip() and "oarstat" in file_name.lower()  # with no job, oarstat prints nothing
        document = load_json(content)
        first = next(iter(document.values() if isinstance(document, dict) else document), None)
        if isinstance(document, dict) and "resources" in document and isinstance(document.get("jobs"), dict):
            resources, gantt = parse_gantt(content, self.skipped)
            self._resources = {resource.id: resource for resource in resources} | self._resources
            self._gantt |= gantt
        elif not isinstance(first, dict):
            return not document
        elif "network_address" in first and "state" in first:
            self._resources |= {resource.id: resource for resource in parse_resources(content, self.skipped)}
        elif {"Job_Id", "queue_name"} & first.keys():
            self._jobs |= {job.id: job for job in parse_jobs(content, self.skipped)}
        else:
            return self._add_states(document)
        return True

    def _add_states(self, document: Any) -> bool:
        """Of `oarnodes -J -s`."""
        hosts = {host: _merged(states) for host, states in _merged(document).items()}
        if not (hosts and all(states and all(map(str.isdigit, states)) for states in hosts.values())):
            return False
        self._states |= {host: set(map(str, states.values())) for host, states in hosts.items()}
        return True

    def findings(self) -> Findings:
        left_out = self.skipped.nodes
        resources = [resource for resource in self._resources.values() if resource.host not in left_out]
        state = ClusterState(time.time(), resources, list(self._jobs.values()), self._gantt)
        nodes = {host: _node(host, sorted(states)) for host, states in self._states.items()}
        for name, node in to_snapshot(state).nodes.items():
            notes = [f"{node.slots_used}/{node.slots}", "ours" * (node.mark is not None), node.disabled, node.trouble]
            nodes[name] = _node(name, sorted({r.state for r in state.resources_of[name]}), *notes)
            nodes[name] |= {"slots": node.slots, "slots_used": node.slots_used, "has_jobs": node.has_jobs}
        unended = (e for e in self._gantt.values() if e.state not in ENDED)
        jobs: dict[str, ListedJob | GanttEntry] = {entry.id: entry for entry in unended} | self._jobs
        by_number = sorted(jobs, key=lambda job_id: (len(job_id), job_id))
        return {"nodes": list(nodes.values()), "jobs": [self._job(jobs[job_id]) for job_id in by_number]}

    def _job(self, job: ListedJob | GanttEntry) -> Item:
        state, entry = JOB_STATES.get(job.state, JobState.UNKNOWN), self._gantt.get(job.id)
        planned = entry if state is JobState.WAITING else None
        if planned and planned.start_epoch_s:
            place = f"; planned for {format_time(planned.start_epoch_s)} on {names.fold(planned.hosts)}"
        else:
            place = f" on {names.fold(job.hosts)}" if job.hosts else ""
        return {
            "id": job.id,
            "name": job.name,
            "user": job.user,
            "state": state,
            "engine_states": [job.state],
            "nodes": () if planned else job.hosts,
            "planned_nodes": planned.hosts if planned else (),
            "planned_start_epoch_s": planned.start_epoch_s if planned else None,
            "summary": f"job {job.id} ({job.name or 'no name'}, {job.user}): {state}{place}",
        }


def _merged(tables: object) -> dict[str, Any]:
    """Where OAR 2 has one table, OAR 3 has a list with a table for each key."""
    listed = tables if isinstance(tables, list) else [tables]
    return {key: value for table in listed if isinstance(table, dict) for key, value in table.items()}


def _node(name: str, states: list[str], *notes: str) -> Item:
    summary = f"node {name}: " + "; ".join(filter(None, [*states, *notes]))
    return {"name": name, "engine_states": states, "summary": summary}
