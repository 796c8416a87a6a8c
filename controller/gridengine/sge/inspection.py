"""Shows how saved Grid Engine output is understood, by the same parsers that the daemon uses."""

import dataclasses
import re

from controller.clock import format_time
from controller.gridengine.adapter import Findings, Inspector, Item
from controller.gridengine.parsing import grouped
from controller.gridengine.sge import binding, qconf
from controller.gridengine.sge.job_details import parse_details
from controller.gridengine.sge.qhost import GLOBAL, parse_hosts
from controller.gridengine.sge.qrstat import parse_reservations
from controller.gridengine.sge.qstat import parse_listing
from controller.gridengine.sge.state import group_tasks
from controller.gridengine.unreadable import Skipped
from controller.model.jobs import JobState
from controller.names import HostIndex, fold

_OBJECT_KINDS = {
    "qname": "queue",
    "hostname": "host",
    "group_name": "host group",
    "pe_name": "parallel environment",
    "name": "user set",
    "algorithm": "scheduler",
    "execd_spool_dir": "cluster",
}


class SgeInspector(Inspector):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: dict[str, Item] = {}
        self.jobs: dict[str, Item] = {}
        self.reservations: dict[str, Item] = {}
        self.configuration: list[Item] = []
        self._earlier_hosts = HostIndex(())

    def add(self, content: bytes, file_name: str) -> bool:
        self._earlier_hosts = HostIndex(self.nodes)
        text = content.decode(errors="replace").strip()
        if not text.startswith("<"):
            objects = _configuration(text, self.skipped)
            self.configuration += objects
            return bool(objects)
        root = re.match(r"(?:<\?xml[^>]*>\s*)?<(\w*)", text)
        match root and root[1]:
            case "job_info":
                self._add_listing(content)
            case "qhost":
                for host, report in parse_hosts(content, self.skipped).items():
                    if host != GLOBAL:
                        self._node(host)["values"] = report.loads | report.fixed | report.remaining
            case "qrstat":
                for reservation in parse_reservations(content, self.skipped):
                    if reservation.granted or reservation.id not in self.reservations:
                        self.reservations[reservation.id] = dataclasses.asdict(reservation)
            case _:
                self._add_details(content)
        return True

    def findings(self) -> Findings:
        return {
            "nodes": [{**node, "summary": _node_line(node)} for node in self.nodes.values()],
            "jobs": [{**job, "summary": _job_line(job)} for job in self.jobs.values()],
            "reservations": [{**item, "summary": _reservation_line(item)} for item in self.reservations.values()],
            "configuration": [{**item, "summary": _object_line(item)} for item in self.configuration],
        }

    def _node(self, host: str) -> Item:
        name = self._earlier_hosts.find(host) or host
        return self.nodes.setdefault(name, {"name": name, "queues": {}, "values": {}})

    def _add_listing(self, content: bytes) -> None:
        listing = parse_listing(content, self.skipped)
        for queue in listing.queues:
            described = {"slots": queue.slots, "slots_used": queue.slots_used, "state": queue.state}
            self._node(queue.host)["queues"][queue.queue] = described
        for entry in listing.jobs:
            if entry.host:
                self._node(entry.host)
        for job_id, entries in grouped(listing.jobs, lambda entry: entry.id).items():
            tasks, request = group_tasks(entries, {}), entries[0].request
            self.jobs.setdefault(job_id, {"id": job_id}).update(
                name=entries[0].name,
                user=request.owner,
                state=min((part.state for part in tasks), key=list(JobState).index),
                engine_states=sorted({entry.engine_state for entry in entries}),
                tasks=[dataclasses.asdict(part) for part in tasks],
                resources=dict(request.resources),
                queues=request.queues,
                scopes={
                    "master": {"resources": dict(request.master_resources), "queues": request.master_queues},
                    "slave": {"resources": dict(request.slave_resources), "queues": request.slave_queues},
                },
                binding=request.binding,
                pe=request.pe,
                min_slots=min((span.start for span in request.pe_slots), default=1),
                depends_on=entries[0].depends_on,
            )

    def _add_details(self, content: bytes) -> None:
        for details in parse_details(content):
            state = JobState.RUNNING if details.has_started else JobState.UNKNOWN
            bare = {"id": details.id, "name": details.name, "user": details.owner, "state": state}
            self.jobs.setdefault(details.id, bare).update(
                not_before_epoch_s=details.not_before_epoch_s,
                task_limit=details.task_limit,
                reservation=details.reservation,
                allocation_rules=dict(zip(("global", "master", "slave"), details.allocation_rules, strict=True)),
            )


def _node_line(node: Item) -> str:
    queues = (f"{name} {q['slots_used']}/{q['slots']} {q['state']}".rstrip() for name, q in node["queues"].items())
    return f"node {node['name']}: " + (", ".join(queues) or f"{len(node['values'])} values")


def _scope_words(scope: Item, allocation_rule: str) -> list[str]:
    asked = [f"-l {name}={value}" for name, value in scope.get("resources", {}).items()]
    asked += [f"-q {queue}" for queue in scope.get("queues", ())]
    return [*asked, f"-par {allocation_rule}"] if allocation_rule else asked


def _job_line(job: Item) -> str:
    rules = job.get("allocation_rules", {})
    asked = _scope_words(job, rules.get("global", ""))
    asked += [f"-pe {job['pe']} {job['min_slots']}"] if job.get("pe") else []
    asked += [f"-a {format_time(job['not_before_epoch_s'])}"] if job.get("not_before_epoch_s") else []
    asked += [f"binding {job['binding']}"] if binding.requested(job.get("binding", "")) else []
    for scope in ("master", "slave"):
        own = _scope_words(job.get("scopes", {}).get(scope, {}), rules.get(scope, ""))
        asked += [f"-scope {scope}", *own] if own else []
    tasks = ", ".join(f"{part['count']} {part['state']}" for part in job.get("tasks", ())) or job["state"]
    return f"job {job['id']} ({job['name']}, {job['user']}): {tasks}" + (f"; {' '.join(asked)}" if asked else "")


def _reservation_line(reservation: Item) -> str:
    span = f"{format_time(reservation['start_epoch_s'])} to {format_time(reservation['end_epoch_s'])}"
    return f"reservation {reservation['id']}: {span} {fold({host for _, host, _ in reservation['granted']})}"


def _object_line(item: Item) -> str:
    settings = (f"{key} {value}".rstrip() for key, value in item["values"].items())
    return f"{item['kind']} {item['name']}: {'; '.join(settings)}"


def _configuration(text: str, skipped: Skipped) -> list[Item]:
    if re.match(r"#name\s+shortcut", text):
        complexes = qconf.parse_complexes(text, skipped)
        return [{"kind": "complex", "name": name, "values": dataclasses.asdict(c)} for name, c in complexes.items()]
    if re.match(r"\{\s*name\s", text):
        rules = [rule for rules in qconf.parse_quota_sets(text, skipped) for rule in rules]
        return [{"kind": "quota", "name": rule.label, "values": {**rule.filters, **rule.limits}} for rule in rules]
    if re.fullmatch(r"(@?[\w.+-]+\r?\n)+", f"{text}\n"):
        return [{"kind": "list", "name": "of names", "values": dict.fromkeys(text.split(), "")}]
    if re.search(r"^SIRM version:|^endpoint .* at port \d+", text, re.MULTILINE):
        return [{"kind": "probe", "name": "of an execd", "values": {"answers": "SIRM version:" in text}}]
    first_key = next(iter(qconf.parse_table(text)), "")
    if first_key not in _OBJECT_KINDS:
        return []
    tables = qconf.parse_tables(text, first_key)
    return [{"kind": _OBJECT_KINDS[first_key], "name": name, "values": table} for name, table in tables.items()]
