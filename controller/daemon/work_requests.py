"""What users and admins ask of submitted work, by the control socket or the web, and who may ask it."""

import contextlib
import pwd
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from controller.daemon.runtime import Daemon
from controller.dispatch.asuser.client import require_usable_name
from controller.dispatch.core import data_sets, descriptions, exits, job_control, job_priority
from controller.dispatch.core.descriptions import COMMAND_STATES
from controller.dispatch.core.job_control import Target
from controller.dispatch.core.records import GraphRecord
from controller.dispatch.core.work_queue import WorkQueue
from controller.dispatch.service.dispatcher import Dispatcher
from controller.dispatch.service.intake import accept
from controller.errors import ForbiddenError, GridnapError, NotFoundError, UsageError
from controller.model.api import Document
from controller.model.callers import Caller, require_admin, require_person
from controller.model.launching import RunId

MAX_LOG_BYTES = 1 << 20
LONGEST_PRIORITY_S = 366 * 86400
_SILENT_NOTE = "What ran on a silent node is held until it can no longer be running there; `gridnap jobs` says when."
_NO_WORK: Document = {"graphs": [], "total": 0, "users": [], "pools": [], "licences": [], "priorities": []}


class WorkRequests:
    """It is a `model.api.WorkApi`."""

    def __init__(self, daemon: Daemon, caller: Caller) -> None:
        self._daemon, self._caller, self._viewer = daemon, caller, daemon.viewer(caller)

    def _dispatcher(self) -> Dispatcher:
        if self._daemon.dispatcher is None:
            why = "this is a dry run" if self._daemon.settings.pools else "the settings name no [[pool]]"
            raise UsageError(f"no work can be submitted here: {why}")
        return self._daemon.dispatcher

    def require_submitter(self) -> None:
        """Before a graph is read."""
        self._dispatcher()
        if not self._daemon.simulated:  # the demo runs nothing, so root may try it too
            require_person(self._caller, self._daemon.settings.dispatch.min_uid)
            require_usable_name(self._caller.name)

    def submit(self, content: bytes, options: Mapping[str, Any], *, is_sweep: bool) -> Document:
        self.require_submitter()
        made = accept(self._dispatcher(), self._caller, content, options, self._daemon.epoch_s, is_sweep=is_sweep)
        commands = f"{made['queued']} command{'s' * (made['queued'] != 1)}"
        self._daemon.note("graph-submit", f"by {self._caller.logged}: {made['id']} ({made['name']}), {commands}")
        return self._viewer.part_of_graph(made)

    def overview(self, *, user: str, with_archived: bool, offset: int, limit: int) -> Document:
        if self._daemon.dispatcher is None:
            return self._viewer.work(_NO_WORK)
        with self._daemon.dispatcher.locked() as work:
            own = (record for record in work.records.values() if user in ("", record.owner))
            records = [record for record in own if self._viewer.sees_graph(record, _pools_of(work, record))]
            found = descriptions.overview(work, records, with_archived=with_archived, offset=offset, limit=limit)
        shown = {record.id for record in records if self._viewer.sees_parameters(record)}
        _hide_command_names(own for own in found["graphs"] if own["id"] not in shown)
        self._finish_reasons(found["graphs"])
        return self._viewer.work(found)

    def detail(self, subject: str, *, state: str, offset: int, limit: int) -> Document:
        if state not in ("", *COMMAND_STATES):
            raise UsageError(f"state: {state[:40]!r} is not one of {', '.join(COMMAND_STATES)}")
        with self._target(subject) as (work, (graph, node, command)):
            found = descriptions.detail(work, graph, node, state=state, offset=offset, limit=0 if command else limit)
            if command:
                found |= {"commands": [descriptions.command(work, graph, command)], "total": 1}
        if graph.spec.kind == "sweep" and not self._viewer.sees_parameters(graph.record):
            for own in found["commands"]:
                own["name"] = f"combination {own['id'].partition('.')[2]}"
        items = [found["graph"], found["node"], *found["nodes"], *found["commands"]]
        _hide_command_names(() if self._viewer.sees_parameters(graph.record) else items)
        self._finish_reasons(items)
        return found

    def _finish_reasons(self, items: list[Document]) -> None:
        """The allocator knows why a queued job waits."""
        for item in items:
            item.update(self._viewer.part_of_graph(item))
        if queued := [item for item in items if item["job"] and "it is queued as" in item["reason"]]:
            with self._daemon.state(timeout_s=1.0) as state:
                for item in queued:
                    run = state.get(item["cluster"])
                    if run and (job := run.tree.jobs.get(item["job"])) and not job.started_tasks:
                        item["reason"] += f": {self._viewer.job(run, job)['reason']}"

    @contextlib.contextmanager
    def _target(self, subject: str, *, changes: bool = False) -> Iterator[tuple[WorkQueue, Target]]:
        if not (parts := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,9}))?", subject.strip())):
            raise UsageError(f"{subject[:40]!r} is not an id; write 12 for a graph or a task, or 12.3 for a command")
        missing = NotFoundError(f"there is no graph, task or command {subject}; `gridnap jobs` lists them")
        if (dispatcher := self._daemon.dispatcher) is None:
            raise missing
        with dispatcher.locked() as work:
            record = work.record_with(int(parts[1]))
            if record is None or not self._viewer.sees_graph(record, _pools_of(work, record)):
                raise missing
        from_archive = dispatcher.storage.graph(record) if record.archived is not None else None  # slow, so not locked
        with dispatcher.locked(changes=changes) as work:
            graph = work.graphs.get(record.id) or from_archive or dispatcher.storage.graph(record)
            index, command = int(parts[1]) - graph.id, int(parts[2]) if parts[2] else None
            if index >= len(graph.nodes):
                raise missing
            if command is not None and (index or not 1 <= command <= graph.root.total):
                numbers, named = Target(graph, graph.nodes[index]).numbers, self._viewer.sees_parameters(graph.record)
                listed = job_control.listing(graph, numbers, with_names=named or graph.spec.kind != "sweep")
                raise (
                    NotFoundError(f"there is no command {subject}; {parts[1]} has these:\n{listed}")
                    if listed
                    else missing
                )
            yield work, Target(graph, graph.task_of(command) if command else graph.nodes[index], command)

    def steer(self, verb: str, subject: str) -> Document:
        if verb not in job_control.VERBS:
            raise UsageError(f"{verb[:40]!r} is not one of {', '.join(job_control.VERBS)}")
        with self._target(subject, changes=True) as (work, target):
            if not (self._caller.is_admin or self._viewer.owns(target.graph.record)):
                raise ForbiddenError(f"permission denied: {subject} is {target.graph.record.owner}'s work")
            reached = job_control.steer(work, verb, target)
            graph = descriptions.summary(work, target.graph)
            runs = filter(target.has, work.runs_of(target.graph)) if verb in ("cancel", "retry", "skip") else ()
            is_delayed = any(run.is_silent or run.revoked_at for run in runs)
        self._daemon.note(f"graph-{verb}", f"by {self._caller.logged}: {subject} of {graph['user']}")
        note = _SILENT_NOTE if is_delayed else ""
        return {"commands": reached, "note": note, "graph": self._viewer.part_of_graph(graph)}

    def read_log(self, subject: str, *, back: int, offset: int) -> Document:
        """`back` counts starts back from the last. An admin other than root could not read the file either."""
        with self._target(subject) as (work, target):
            graph = target.graph
            if not (self._viewer.owns(target.graph.record) or (self._caller.uid == 0 and self._caller.is_admin)):
                raise ForbiddenError(f"permission denied: {subject} is {graph.record.owner}'s work")
            numbers = [number for number in target.numbers if (own := graph.commands.get(number)) and own.logs]
            if not numbers:
                raise NotFoundError(f"{subject} has not started")
            if len(numbers) > 1:
                raise UsageError(
                    f"{subject} has {len(numbers):,} logs; name one:\n{job_control.listing(graph, numbers)}"
                )
            number, record = numbers[0], graph.commands[numbers[0]]
            if not 0 <= back < (count := len(record.logs)):
                raise NotFoundError(f"{graph.id}.{number} has only {count} log{'s' * (count > 1)}")
            (try_number, cluster), state = record.logs[-1 - back], graph.state_of(graph.task_of(number), number)
            ran_in, ran_as = record.origin or (graph.id, number)
            run = RunId(work.record.site, ran_in, str(ran_as), try_number)
        if (launcher := self._dispatcher().launchers.get(cluster)) is None:
            raise GridnapError(f"it ran on {cluster}, which the settings no longer have")
        part = launcher.read_log(graph.record.owner, run, offset, MAX_LOG_BYTES)
        return {"id": f"{graph.id}.{number}", "state": state.value, "cluster": cluster, **part._asdict()}

    def give_priority(self, subject: str, lasts_s: float) -> Document:
        """For 0 seconds, which ends it, or more."""
        require_admin(self._caller, self._daemon.settings.admin_group)
        dispatcher = self._dispatcher()
        if not 0 <= lasts_s <= LONGEST_PRIORITY_S:
            raise UsageError("a priority lasts at most a year")
        if subject.replace(".", "", 1).isdecimal():
            with self._target(subject) as (_, target):
                subject = f"graph {target.graph.id}"
        else:
            try:
                subject = f"user {pwd.getpwnam(subject).pw_name}"
            except (KeyError, ValueError):
                raise NotFoundError(f"there is no user {subject[:64]!r} on this host") from None
        with dispatcher.locked(changes=True) as work:
            until_epoch_s = work.epoch_s + lasts_s if lasts_s else None
            job_priority.give(work, subject, until_epoch_s, self._caller.name)
        self._daemon.note("graph-priority", f"by {self._caller.logged}: {subject}, for {lasts_s:g} s")
        return {"subject": subject, "until_epoch_s": until_epoch_s}

    def data(self, words: Mapping[str, Any]) -> Document:
        action, name = words["action"], str(words.get("name") or "")
        if action != "list":
            self.require_submitter()
        with self._dispatcher().locked(changes=action != "list") as work:
            if action == "add":
                copy = data_sets.parse_copy(*(str(words.get(key) or "") for key in ("place", "site", "machine")))
                listed = [data_sets.register(work, self._caller.name, name, [copy], secrets.token_hex(4))]
            elif action == "remove":
                listed = [data_sets.remove(work, self._caller.name, name)]
            else:
                listed = [own for own in work.data.values() if self._caller.is_admin or own.owner == self._caller.name]
            found = {"data_sets": [descriptions.data_set(work, own) for own in listed]}
        if action != "list":
            self._daemon.note(f"graph-data-{action}", f"by {self._caller.logged}: {name}")
        return found


def _hide_command_names(items: Iterable[Document]) -> None:
    for item in items:
        item["reason"] = exits.without_command_name(item["reason"])


def _pools_of(work: WorkQueue, record: GraphRecord) -> Sequence[str]:
    return record.archived["pools"] if record.archived else work.graphs[record.id].spec.pools
