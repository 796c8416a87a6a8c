"""The routes of /api/v1/, and Puli's own two."""

import time
from typing import Annotated
from urllib.parse import urlencode

import flask
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from controller.dispatch.core.descriptions import COMMAND_STATES
from controller.dispatch.core.job_control import VERBS
from controller.dispatch.formats.limits import CONTENT_BYTES
from controller.errors import UsageError
from controller.ledger.history import EVENT_KINDS
from controller.model.api import MAX_NOTE_CHARACTERS, RANGES_S, Document
from controller.model.history import NodeState
from controller.model.orders import Verb
from controller.reports import formats
from controller.reports.request import GROUPINGS
from controller.settings.values import as_list
from controller.webstatus.routing import api, one_of, route, secret, whole_number

DEFAULT_LIMIT = 100
TAIL_BYTES = 64 << 10
LONGEST_MAINTENANCE_S = 3660 * 86400

Limit = Annotated[int, whole_number(1, 1000)]
Count = Annotated[int, whole_number()]
Flag = Annotated[bool, one_of(["true", "false"])]
Range = Annotated[str, one_of(RANGES_S)]
State = Annotated[str, one_of(NodeState)]
CommandState = Annotated[str, one_of(COMMAND_STATES)]
EventKind = Annotated[str, one_of(EVENT_KINDS)]
Grouping = Annotated[str, one_of(GROUPINGS)]
Format = Annotated[str, one_of(formats.MEDIA_TYPES)]
Time = Annotated[str, Field(description="Such as 2026-03-01, 2026-03-01T08:00 or epoch seconds.")]
NodeSearch = Annotated[str, Field(description="Part of a name or a reason, or a range such as node[01-04].")]
JobSearch = Annotated[str, Field(description="Part of an id, a name or a user.")]
EventSearch = Annotated[str, Field(description="Part of a node, an action or a reason.")]
EventId = Annotated[int | None, whole_number(), Field(description="An event's id.")]
TriesBack = Annotated[Count, Field(description="1 is the try before the last.")]
LogOffset = Annotated[int | None, whole_number(), Field(description="In bytes; without it, the last 64 KiB.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def _link(**changes: int) -> str:
    """Relative, so that it holds behind any proxy."""
    return f"{flask.request.path.rpartition('/')[2]}?{urlencode({**flask.request.args.to_dict(), **changes})}"


def _page(items: list[Document], total: int, offset: int, limit: int) -> Document:
    return {"items": items, "total": total, "next": _link(offset=offset + limit) if offset + limit < total else None}


@route("GET /api/v1/session", "What the token that is sent may do", "Session", right=None)
def session() -> Document:
    return api().session(secret())


@route("GET /api/v1/status", "All that `gridnap status --json` prints", "Status")
def status() -> flask.Response:
    return flask.Response(api().status_json(secret()), mimetype="application/json")


@route("GET /api/v1/overview", "The clusters' present figures and the warnings", "Overview")
def overview() -> Document:
    return api().overview(secret())


@route("GET /api/v1/savings", "The reports of today, 30 days and all time, renewed about once a minute", "Savings")
def savings() -> Document:
    return api().savings(secret())


@route("GET /api/v1/map", "Each node's state, by cluster and group", "Map")
def node_map() -> flask.Response:
    return flask.Response(api().map_json(secret()), mimetype="application/json")


@route("GET /api/v1/nodes", "Nodes", "Nodes")
def nodes(
    *,
    cluster: str = "",
    group: str = "",
    state: State = "",
    search: NodeSearch = "",
    limit: Limit = DEFAULT_LIMIT,
    offset: Count = 0,
) -> Document:
    listed = api().nodes(secret(), cluster=cluster, group=group, state=state, search=search)
    return _page(listed[offset : offset + limit], len(listed), offset, limit)


@route("GET /api/v1/nodes/{name}", "One node, and why it is in its state", "Node")
def node(name: str) -> Document:
    return api().node(secret(), name)


@route("GET /api/v1/nodes/{name}/history", "Its states, watts, sensors and boots", "NodeHistory")
def node_history(name: str, *, range: Range = "day") -> Document:
    return api().node_history(secret(), range, name)


@route("GET /api/v1/series", "Watts, nodes and slots over time", "Series")
def series(*, range: Range = "day", cluster: str = "") -> Document:
    return api().series(secret(), range, cluster)


@route("GET /api/v1/jobs", "Jobs that have not wholly started, each with its verdict", "Jobs")
def jobs(
    *, cluster: str = "", user: str = "", search: JobSearch = "", limit: Limit = DEFAULT_LIMIT, offset: Count = 0
) -> Document:
    listed, total = api().jobs(secret(), cluster=cluster, user=user, search=search, offset=offset, limit=limit)
    return _page(listed, total, offset, limit)


@route("GET /api/v1/events", "The event log, newest first", "Events")
def events(
    *,
    cluster: str = "",
    node: str = "",
    kind: EventKind = "",
    search: EventSearch = "",
    before: EventId = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Document:
    listed = api().events(
        secret(), cluster=cluster, node=node, kind=kind, search=search, before=before, limit=limit + 1
    )
    return {"items": listed[:limit], "next": _link(before=listed[limit - 1]["id"]) if listed[limit:] else None}


@route("GET /api/v1/report", "Energy, money, carbon and delay", "Report")
def report(
    *, since: Time = "", until: Time = "", by: Grouping = "", cluster: str = "", format: Format = ""
) -> flask.Response:
    document, form = api().shared_report(secret(), since=since, until=until, by=by, cluster=cluster), format or "json"
    response = flask.Response(formats.render(document, form), mimetype=formats.MEDIA_TYPES[form])
    if form == "csv":
        response.headers["Content-Disposition"] = "attachment; filename=gridnap-report.csv"
    # It stands alone, with its style inside and no script.
    response.headers["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return response


class NodeOrder(Body):
    nodes: Annotated[list[str], Field(min_length=1), BeforeValidator(as_list, json_schema_input_type=str | list[str])]
    reason: str = Field("", max_length=MAX_NOTE_CHARACTERS)


@route(
    "POST /api/v1/wake", "Wake nodes, even quarantined ones; a held one only if named alone", "Reply", verb=Verb.WAKE
)
@route("POST /api/v1/sleep", "Put idle nodes to sleep now", "Reply", verb=Verb.SLEEP)
@route("POST /api/v1/hold", "Leave nodes just as they are", "Reply", verb=Verb.HOLD)
@route("POST /api/v1/unhold", "End a hold or a quarantine", "Reply", verb=Verb.UNHOLD)
@route("POST /api/v1/end-maintenance", "Bring nodes back from maintenance", "Reply", verb=Verb.END_MAINTENANCE)
def order_nodes(verb: Verb, body: NodeOrder) -> Document:
    return api().order(secret(), verb, nodes=",".join(body.nodes), note=body.reason)


class Maintenance(NodeOrder):
    off: bool = Field(False, description="Switch them off once their jobs have ended, and keep them off.")
    until_epoch_s: float | None = Field(None, allow_inf_nan=False, description="Without it, until it is ended.")


@route("POST /api/v1/maintenance", "Keep nodes closed to jobs: awake, or with `off`, switched off", "Reply")
def maintenance(body: Maintenance) -> Document:
    if body.until_epoch_s is not None and not 0 < body.until_epoch_s - time.time() < LONGEST_MAINTENANCE_S:
        raise UsageError("until_epoch_s has passed, or is over ten years away")
    verb = Verb.MAINTAIN_OFF if body.off else Verb.MAINTAIN
    return api().order(secret(), verb, nodes=",".join(body.nodes), note=body.reason, until_epoch_s=body.until_epoch_s)


class Resume(Body):
    cluster: str = ""


class Pause(Resume):
    all: bool = False


@route("POST /api/v1/pause", "Stop sleeps and repairs; with `all`, wakes too", "Reply")
def pause(body: Pause) -> Document:
    return api().order(secret(), Verb.PAUSE_ALL if body.all else Verb.PAUSE, cluster=body.cluster)


@route("POST /api/v1/resume", "End a pause", "Reply")
def resume(body: Resume) -> Document:
    return api().order(secret(), Verb.RESUME, cluster=body.cluster)


# Submitted work


@route("POST /api/v1/graphs", "Submit a graph, as the token's maker", "Submitted", "work")
def submit(is_sweep: bool = False, retry: bool = False, *, changed: Flag = False) -> Document:
    work = api().work(secret(), acts=True)
    work.require_submitter()
    flask.request.max_content_length = CONTENT_BYTES
    return work.submit(flask.request.get_data(), {"retry": retry, "changed": changed}, is_sweep=is_sweep)


@route("POST /api/v1/sweeps", "Submit a sweep, or resume the one of its name", "Submitted", "work")
def submit_sweep(*, retry: Flag = False, changed: Flag = False) -> Document:
    return submit(is_sweep=True, retry=retry, changed=changed)


@route("POST /graphs/", right="work")
def submit_as_to_puli() -> flask.Response:
    graph = submit()
    created = ",".join(str(graph["id"] + index) for index in range(graph["nodes"]))
    headers = {"Location": f"{flask.request.url_root}nodes/{graph['id']}"}
    return flask.Response(f"Graph created.\nCreated nodes: {created}", 201, headers, mimetype="text/plain")


@route("GET /api/v1/graphs", "Graphs and sweeps, with pools, users and licences", "Graphs")
def graphs(*, user: str = "", archived: Flag = False, limit: Limit = DEFAULT_LIMIT, offset: Count = 0) -> Document:
    found = api().work(secret(), acts=False).overview(user=user, with_archived=archived, offset=offset, limit=limit)
    page = _page(found.pop("graphs"), found["total"], offset, limit)
    return found | page


@route("GET /nodes/{id}")
@route("GET /api/v1/graphs/{id}", "A graph or a part of it", "Part")
def graph(id: str, *, state: CommandState = "", limit: Limit = DEFAULT_LIMIT, offset: Count = 0) -> Document:
    found = api().work(secret(), acts=False).detail(id, state=state, offset=offset, limit=limit)
    return found | {"next": _page([], found["total"], offset, limit)["next"]}


@route("GET /api/v1/graphs/{id}/log", "A command's log, for its owner", "Log", "work")
def log(id: str, *, back: TriesBack = 0, offset: LogOffset = None) -> Document:
    return api().work(secret(), acts=True).read_log(id, back=back, offset=-TAIL_BYTES if offset is None else offset)


def steer(id: str, verb: str) -> Document:
    return api().work(secret(), acts=True).steer(verb, id)


for _verb in VERBS:
    _summary = f"{_verb.title()} it, as its owner or an admin"
    route(f"POST /api/v1/graphs/{{id}}/{_verb}", _summary, "Steered", "work", verb=_verb)(steer)


class Priority(Body):
    subject: str = Field(description="A user's name, or a graph's id.")
    lasts_s: float = Field(ge=0, description="0 ends it.")


@route("POST /api/v1/priority", "Serve a user or a graph first, for a time", "Priority", "work")
def priority(body: Priority) -> Document:
    return api().work(secret(), acts=True).give_priority(body.subject, body.lasts_s)
