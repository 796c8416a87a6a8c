"""The API's OpenAPI description. The tests hold every route and answer to it."""

from collections.abc import Iterable

from controller import __version__
from controller.daemon.work_requests import COMMAND_STATES
from controller.dispatch.core.steering import VERBS
from controller.ledger.history import EVENT_KINDS
from controller.model.history import NodeState
from controller.reports.formats import MEDIA_TYPES
from controller.reports.request import GROUPINGS
from controller.webstatus import controls, query, work
from controller.webstatus.past import RANGES_S
from controller.webstatus.schemas import COUNT, SCHEMAS, TEXT, WORK_SCHEMAS, Schema, ref

_ABOUT = (
    "Later versions may add routes, fields and state names. Names that end in `_s` are seconds, since the epoch where "
    "they are times. Reading needs a token only if the settings say so; a change always needs one."
)
_NEEDS_TOKEN: Schema = {"security": [{"token": []}]}
_ERRORS = {
    400: "A bad parameter or body",
    401: "No valid token",
    403: "The caller may not do or see this, or the request came from another site or under a foreign name",
    404: "No such thing",
    413: "The body is too large",
    503: "The daemon or the ledger cannot answer now",
}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _parameter(name: str, schema: Schema = TEXT, description: str = "") -> Schema:
    return {"name": name, "in": "query", "schema": schema} | ({"description": description} if description else {})


def _one_of(name: str, choices: Iterable[str], **more: str) -> Schema:
    return _parameter(name, {**TEXT, "enum": list(map(str, choices)), **more})


def _answers(answer: Schema, *codes: int) -> Schema:
    return {"200": _json("Done", answer), **{str(code): _json(_ERRORS[code], ref("Error")) for code in codes}}


def _get(summary: str, answer: str, *parameters: Schema) -> Schema:
    codes = [400] * bool(parameters) + [401, 403] + [404] * any(own["in"] == "path" for own in parameters) + [503]
    return {"get": {"summary": summary, "parameters": list(parameters), "responses": _answers(ref(answer), *codes)}}


def _post(summary: str, body: type[controls.Body], answer: str = "Reply", *codes: int) -> Schema:
    schema = body.model_json_schema()
    operation = {
        "summary": summary,
        **_NEEDS_TOKEN,
        "requestBody": {"required": "required" in schema, "content": {"application/json": {"schema": schema}}},
        "responses": _answers(ref(answer), 400, 401, 403, 413, 503, *codes),
    }
    return {"post": operation}


def _paths() -> Schema:
    cluster, span = _parameter("cluster"), _one_of("range", RANGES_S, default="day")
    limit = _parameter("limit", {**COUNT, "minimum": 1, "maximum": query.MAX_LIMIT, "default": query.DEFAULT_LIMIT})
    paging = limit, _parameter("offset", {**COUNT, "minimum": 0})
    name = {"name": "name", "in": "path", "required": True, "schema": TEXT}
    period = [
        _parameter(end, TEXT, "Such as 2026-03-01, 2026-03-01T08:00 or epoch seconds.") for end in ("since", "until")
    ]
    by, form = _one_of("by", GROUPINGS), _one_of("format", MEDIA_TYPES)
    report = _get("Energy, money, carbon and delay", "Report", *period, by, cluster, form)
    report["get"]["responses"]["200"]["content"] |= {
        f"text/{kind}": {"schema": TEXT} for kind in ("csv", "html", "plain")
    }
    return {
        "/openapi.json": {"get": {"summary": "This description", "responses": _answers({"type": "object"})}},
        "/session": _get("What the token that is sent may do", "Session"),
        "/status": _get("All that `gridnap status --json` prints", "Status"),
        "/overview": _get("The clusters' present figures and the warnings", "Overview"),
        "/savings": _get("The reports of today, 30 days and all time, renewed about once a minute", "Savings"),
        "/map": _get("Each node's state, by cluster and group", "Map"),
        "/nodes": _get(
            "Nodes",
            "Nodes",
            cluster,
            _parameter("group"),
            _one_of("state", NodeState),
            _parameter("search", TEXT, "Part of a name or a reason, or a range such as node[01-04]."),
            *paging,
        ),
        "/nodes/{name}": _get("One node, and why it is in its state", "Node", name),
        "/nodes/{name}/history": _get("Its states, watts, sensors and boots", "NodeHistory", name, span),
        "/jobs": _get(
            "Jobs that have not wholly started, each with its verdict",
            "Jobs",
            cluster,
            _parameter("user"),
            _parameter("search", TEXT, "Part of an id, a name or a user."),
            *paging,
        ),
        "/events": _get(
            "The event log, newest first",
            "Events",
            cluster,
            _parameter("node"),
            _one_of("kind", EVENT_KINDS),
            _parameter("search", TEXT, "Part of a node, an action or a reason."),
            _parameter("before", {**COUNT, "minimum": 0}, "An event's id."),
            limit,
        ),
        "/series": _get("Watts, nodes and slots over time", "Series", span, cluster),
        "/report": report,
        "/wake": _post("Wake nodes, even held or quarantined ones", controls.NodeOrder),
        "/sleep": _post("Put idle nodes to sleep now", controls.NodeOrder),
        "/hold": _post("Leave nodes just as they are", controls.NodeOrder),
        "/unhold": _post("End a hold or a quarantine", controls.NodeOrder),
        "/pause": _post("Stop sleeps and repairs; with `all`, wakes too", controls.Pause),
        "/resume": _post("End a pause", controls.Resume),
        **_work_paths(paging),
    }


def _work_paths(paging: tuple[Schema, ...]) -> Schema:
    about_id = "12 for a graph, a group or a task; 12.3 for a graph's command."
    id_ = {"name": "id", "in": "path", "required": True, "schema": TEXT, "description": about_id}
    count = {**COUNT, "minimum": 0}

    def change(summary: str, answer: str, *parameters: Schema, **more: Schema) -> Schema:
        answers = _answers(ref(answer), 400, 401, 403, 404, 413, 503)
        return {
            "post": {"summary": summary, **_NEEDS_TOKEN, "parameters": list(parameters), "responses": answers, **more}
        }

    body = {"required": True, "content": {"application/json": {"schema": {"type": "object"}}, "application/toml": {}}}
    log = _get("A command's log, for its owner", "Log", id_, _parameter("back", count, "1 is the try before the last."))
    log["get"]["parameters"].append(_parameter("offset", count, "In bytes; without it, the last 64 KiB."))
    log["get"] |= {**_NEEDS_TOKEN, "responses": _answers(ref("Log"), 400, 401, 403, 404, 503)}
    retry = _one_of("retry", ["true", "false"])
    return {
        "/graphs": _get(
            "Graphs and sweeps, with pools, users and licences",
            "Graphs",
            _parameter("user"),
            _one_of("archived", ["true", "false"]),
            *paging,
        )
        | change("Submit a graph, as the token's maker", "Submitted", requestBody=body),
        "/sweeps": change("Submit a sweep, or resume the one of its name", "Submitted", retry, requestBody=body),
        "/graphs/{id}": _get("A graph or a part of it", "Part", id_, _one_of("state", COMMAND_STATES), *paging),
        "/graphs/{id}/log": log,
        **{
            f"/graphs/{{id}}/{verb}": change(f"{verb.title()} it, as its owner or an admin", "Steered", id_)
            for verb in VERBS
        },
        "/priority": _post("Serve a user or a graph first, for a time", work.Priority, "Priority", 404),
    }


def describe_api() -> Schema:
    return {
        "openapi": "3.1.0",
        "info": {"title": "gridnap", "version": __version__, "description": _ABOUT},
        "servers": [{"url": "."}],
        "security": [{}, {"token": []}],
        "paths": _paths(),
        "components": {
            "schemas": SCHEMAS | WORK_SCHEMAS,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
