"""What users and admins ask of submitted work, by the control socket or the web, and who may ask it."""

import contextlib
import pwd
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from controller.daemon.runtime import Daemon
from controller.daemon.visibility import Viewer
from controller.dispatch.core import data_sets, descriptions, job_control, job_priority
from controller.dispatch.core.descriptions import SWEEP_STATES, Document
from controller.dispatch.core.job_control import Target
from controller.dispatch.core.records import CommandState, GraphRecord
from controller.dispatch.core.work_queue import WorkQueue
from controller.dispatch.service.dispatcher import Dispatcher
from controller.dispatch.service.intake import accept
from controller.errors import ForbiddenError, GridnapError, NotFoundError, UsageError
from controller.model.callers import Caller, require_admin, require_person
from controller.model.launching import RunId

MAX_LOG_BYTES = 1 << 20
LONGEST_PRIORITY_S = 366 * 86400
COMMAND_STATES = tuple(dict.fromkeys([*map(str, CommandState), *SWEEP_STATES.values()]))
_NO_WORK: Document = {"graphs": [], "total": 0, "users": [], "pools": [], "licences": [], "priorities": []}


def _dispatcher(daemon: Daemon) -> Dispatcher:
    if daemon.dispatcher is None:
        why = "this is a dry run" if daemon.settings.pools else "the settings name no [[pool]]"
        raise UsageError(f"no work can be submitted here: {why}")
    return daemon.dispatcher


def require_submitter(daemon: Daemon, caller: Caller) -> None:
    """Before a graph is read."""
    _dispatcher(daemon)
    require_person(caller, daemon.settings.dispatch.min_uid)


def submit(daemon: Daemon, caller: Caller, content: bytes, options: Mapping[str, Any], *, is_sweep: bool) -> Document:
    require_submitter(daemon, caller)
    made = accept(_dispatcher(daemon), caller, content, options, daemon.epoch_s, is_sweep=is_sweep)
    commands = f"{made['total']} command{'s' * (made['total'] != 1)}"
    daemon.note("graph-submit", f"by {caller.logged}: {made['id']} ({made['name']}), {commands}")
    return daemon.viewer(caller).part_of_graph(made)


def overview(daemon: Daemon, caller: Caller, *, user: str, with_archived: bool, offset: int, limit: int) -> Document:
    viewer = daemon.viewer(caller)
    if daemon.dispatcher is None:
        return viewer.work(_NO_WORK)
    with daemon.dispatcher.locked() as work:
        own = (record for record in work.records.values() if user in ("", record.owner))
        records = [record for record in own if viewer.sees_graph(record, _pools_of(work, record))]
        found = descriptions.overview(work, records, with_archived=with_archived, offset=offset, limit=limit)
    _finish_reasons(daemon, viewer, found["graphs"])
    return viewer.work(found)


def _pools_of(work: WorkQueue, record: GraphRecord) -> Sequence[str]:
    return record.archived["pools"] if record.archived else work.graphs[record.id].spec.pools


def detail(daemon: Daemon, caller: Caller, subject: str, *, state: str, offset: int, limit: int) -> Document:
    if state not in ("", *COMMAND_STATES):
        raise UsageError(f"state: {state[:40]!r} is not one of {', '.join(COMMAND_STATES)}")
    viewer = daemon.viewer(caller)
    with _target(daemon, caller, subject) as (work, (graph, node, command)):
        found = descriptions.detail(work, graph, node, state=state, offset=offset, limit=0 if command else limit)
        if command:
            found |= {"commands": [descriptions.command(work, graph, command)], "total": 1}
    if graph.spec.kind == "sweep" and not viewer.sees_parameters(graph.record):
        for own in found["commands"]:
            own["name"] = f"combination {own['id'].partition('.')[2]}"
    _finish_reasons(daemon, viewer, [found["graph"], found["node"], *found["nodes"], *found["commands"]])
    return found


def _finish_reasons(daemon: Daemon, viewer: Viewer, items: list[Document]) -> None:
    """The allocator knows why a queued job waits."""
    for item in items:
        item.update(viewer.part_of_graph(item))
    if queued := [item for item in items if item["job"] and "it is queued as" in item["reason"]]:
        with daemon.state(timeout_s=1.0) as state:
            for item in queued:
                run = state.get(item["cluster"])
                if run and (job := run.tree.jobs.get(item["job"])) and not job.started_tasks:
                    item["reason"] += f": {viewer.job(run, job)['reason']}"


@contextlib.contextmanager
def _target(
    daemon: Daemon, caller: Caller, subject: str, *, changes: bool = False
) -> Iterator[tuple[WorkQueue, Target]]:
    if not (parts := re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,9}))?", subject.strip())):
        raise UsageError(f"{subject[:40]!r} is not an id; write 12 for a graph or a task, or 12.3 for a command")
    missing = NotFoundError(f"there is no graph, task or command {subject}; `gridnap jobs` lists them")
    if (dispatcher := daemon.dispatcher) is None:
        raise missing
    with dispatcher.locked() as work:
        record = work.record_with(int(parts[1]))
        if record is None or not daemon.viewer(caller).sees_graph(record, _pools_of(work, record)):
            raise missing
    from_archive = dispatcher.storage.graph(record) if record.archived is not None else None  # slow, so not locked
    with dispatcher.locked(changes=changes) as work:
        graph = work.graphs.get(record.id) or from_archive or dispatcher.storage.graph(record)
        index, command = int(parts[1]) - graph.id, int(parts[2]) if parts[2] else None
        if index >= len(graph.nodes) or (command is not None and (index or not 1 <= command <= graph.root.total)):
            raise missing
        yield work, Target(graph, graph.task_of(command) if command else graph.nodes[index], command)


def _is_owner(caller: Caller, target: Target) -> bool:
    return (caller.name, caller.uid) == (target.graph.record.owner, target.graph.record.uid)


def steer(daemon: Daemon, caller: Caller, verb: str, subject: str) -> Document:
    if verb not in job_control.VERBS:
        raise UsageError(f"{verb[:40]!r} is not one of {', '.join(job_control.VERBS)}")
    with _target(daemon, caller, subject, changes=True) as (work, target):
        if not (caller.is_admin or _is_owner(caller, target)):
            raise ForbiddenError(f"permission denied: {subject} is {target.graph.record.owner}'s work")
        reached = job_control.steer(work, verb, target)
        graph = descriptions.summary(work, target.graph)
    daemon.note(f"graph-{verb}", f"by {caller.logged}: {subject} of {graph['user']}")
    return {"commands": reached, "graph": daemon.viewer(caller).part_of_graph(graph)}


def read_log(daemon: Daemon, caller: Caller, subject: str, *, back: int, offset: int) -> Document:
    """`back` counts starts back from the last. An admin other than root could not read the file either."""
    with _target(daemon, caller, subject) as (work, target):
        graph, node, number = target
        if not (_is_owner(caller, target) or (caller.uid == 0 and caller.is_admin)):
            raise ForbiddenError(f"permission denied: {subject} is {graph.record.owner}'s work")
        if number is None and node.total != 1:
            raise UsageError(f"{subject} has {node.total} commands; name one, as `gridnap jobs {subject}` lists them")
        number = number or next(task.first for task in node.tasks() if task.total)
        logs = record.logs if (record := graph.commands.get(number)) else ()
        if not 0 <= back < len(logs):
            raise NotFoundError(f"{graph.id}.{number} has " + (f"only {len(logs)} logs" if logs else "not started"))
        (try_number, cluster), state = logs[-1 - back], graph.state_of(graph.task_of(number), number)
        run = RunId(work.record.site, graph.id, str(number), try_number)
    if (launcher := _dispatcher(daemon).launchers.get(cluster)) is None:
        raise GridnapError(f"it ran on {cluster}, which the settings no longer have")
    part = launcher.read_log(graph.record.owner, run, offset, MAX_LOG_BYTES)
    return {"id": f"{graph.id}.{number}", "state": state.value, "cluster": cluster, **part._asdict()}


def give_priority(daemon: Daemon, caller: Caller, subject: str, lasts_s: float) -> Document:
    """For 0 seconds, which ends it, or more."""
    require_admin(caller, daemon.settings.admin_group)
    dispatcher = _dispatcher(daemon)
    if not 0 <= lasts_s <= LONGEST_PRIORITY_S:
        raise UsageError("a priority lasts at most a year")
    if subject.isdecimal():
        with _target(daemon, caller, subject) as (_, target):
            subject = f"graph {target.graph.id}"
    else:
        try:
            subject = f"user {pwd.getpwnam(subject).pw_name}"
        except (KeyError, ValueError):
            raise NotFoundError(f"there is no user {subject[:64]!r} on this host") from None
    with dispatcher.locked(changes=True) as work:
        until_epoch_s = work.epoch_s + lasts_s if lasts_s else None
        job_priority.give(work, subject, until_epoch_s, caller.name)
    daemon.note("graph-priority", f"by {caller.logged}: {subject}, for {lasts_s:g} s")
    return {"subject": subject, "until_epoch_s": until_epoch_s}


def data(daemon: Daemon, caller: Caller, words: Mapping[str, Any]) -> Document:
    action, name = words["action"], str(words.get("name") or "")
    if action != "list":
        require_submitter(daemon, caller)
    with _dispatcher(daemon).locked(changes=action != "list") as work:
        if action == "add":
            copy = data_sets.parse_copy(*(str(words.get(key) or "") for key in ("place", "site", "machine")))
            listed = [data_sets.register(work, caller.name, name, [copy], secrets.token_hex(4))]
        elif action == "remove":
            listed = [data_sets.remove(work, caller.name, name)]
        else:
            listed = [own for own in work.data.values() if caller.is_admin or own.owner == caller.name]
        found = {"data_sets": [descriptions.data_set(work, own) for own in listed]}
    if action != "list":
        daemon.note(f"graph-data-{action}", f"by {caller.logged}: {name}")
    return found
