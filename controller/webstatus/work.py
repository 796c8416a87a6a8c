"""The routes for submitted work, with Puli's own. The token says who asks; each request judges what they may do."""

from typing import Any

import flask
from flask.typing import ResponseReturnValue
from pydantic import Field

from controller.daemon import work_requests
from controller.dispatch.core.job_control import VERBS
from controller.dispatch.formats.limits import CONTENT_BYTES
from controller.webstatus import access, controls, query
from controller.webstatus.site import site

TAIL_BYTES = 64 << 10

blueprint = flask.Blueprint("work", __name__)


class Priority(controls.Body):
    subject: str = Field(description="A user's name, or a graph's id.")
    lasts_s: float = Field(ge=0, description="0 ends it.")


def _submit(*, is_sweep: bool) -> dict[str, Any]:
    daemon = site().daemon
    caller = access.caller(daemon)
    work_requests.require_submitter(daemon, caller)
    query.allow_only(*["retry"] * is_sweep)
    flask.request.max_content_length = CONTENT_BYTES
    return work_requests.submit(
        daemon, caller, flask.request.get_data(), {"retry": query.flag("retry")}, is_sweep=is_sweep
    )


@blueprint.post("/graphs/")
def submit_as_to_puli() -> ResponseReturnValue:
    graph = _submit(is_sweep=False)
    created = ",".join(str(graph["id"] + index) for index in range(graph["nodes"]))
    headers = {"Location": f"{flask.request.url_root}nodes/{graph['id']}", "Content-Type": "text/plain; charset=utf-8"}
    return f"Graph created.\nCreated nodes: {created}", 201, headers


@blueprint.post("/api/v1/<any(graphs, sweeps):kind>")
def submit(kind: str) -> ResponseReturnValue:
    return _submit(is_sweep=kind == "sweeps")


@blueprint.get("/api/v1/graphs")
def graphs() -> ResponseReturnValue:
    query.allow_only("user", "archived", "limit", "offset")
    user, with_archived = query.text("user"), query.flag("archived")
    daemon = site().daemon
    found = work_requests.overview(
        daemon,
        access.reader(daemon),
        user=user,
        with_archived=with_archived,
        offset=query.offset(),
        limit=query.limit(),
    )
    page = query.page(found.pop("graphs"), found["total"])
    return found | page


@blueprint.get("/nodes/<id>")
@blueprint.get("/api/v1/graphs/<id>")
def graph(id: str) -> ResponseReturnValue:
    query.allow_only("state", "limit", "offset")
    state = query.choice("state", work_requests.COMMAND_STATES)
    daemon = site().daemon
    found = work_requests.detail(
        daemon, access.reader(daemon), id, state=state, offset=query.offset(), limit=query.limit()
    )
    return found | {"next": query.page([], found["total"])["next"]}


@blueprint.get("/api/v1/graphs/<id>/log")
def log(id: str) -> ResponseReturnValue:
    daemon = site().daemon
    caller = access.caller(daemon)
    query.allow_only("back", "offset")
    offset = query.number("offset")
    return work_requests.read_log(
        daemon, caller, id, back=query.number("back") or 0, offset=-TAIL_BYTES if offset is None else offset
    )


@blueprint.post(f"/api/v1/graphs/<id>/<any({', '.join(VERBS)}):verb>")
def steer(id: str, verb: str) -> ResponseReturnValue:
    query.allow_only()
    return work_requests.steer(site().daemon, access.caller(site().daemon), verb, id)


@blueprint.post("/api/v1/priority")
def priority() -> ResponseReturnValue:
    body = controls.read_body(Priority)
    return work_requests.give_priority(site().daemon, access.caller(site().daemon), body.subject, body.lasts_s)
