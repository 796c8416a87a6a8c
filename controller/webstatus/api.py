"""The routes of /api/v1/ that only read."""

import contextlib
from collections.abc import Callable
from typing import Any

import flask
from flask.typing import ResponseReturnValue

from controller import names
from controller.daemon.visibility import Viewer
from controller.errors import UsageError
from controller.ledger.history import EVENT_KINDS
from controller.model.history import NodeState
from controller.model.privacy import Private
from controller.reports import formats
from controller.reports.request import parse_request
from controller.webstatus import access, query
from controller.webstatus.openapi import describe_api
from controller.webstatus.past import RANGES_S
from controller.webstatus.present import JobPage
from controller.webstatus.site import site

blueprint = flask.Blueprint("api", __name__, url_prefix="/api/v1")


def _ready_json(text: str) -> flask.Response:
    return flask.Response(text, mimetype="application/json")


def _viewer() -> Viewer:
    return access.viewer(site().daemon)


def _cluster() -> str:
    return site().daemon.settings.known_cluster(query.text("cluster"))


@blueprint.get("/")
@blueprint.get("/openapi.json")
def openapi() -> ResponseReturnValue:
    return describe_api()


@blueprint.get("/session")
def session() -> ResponseReturnValue:
    daemon = site().daemon
    token = access.presented_token(daemon)
    return {
        "token": token and {"name": token.name, "owner": token.owner, "role": token.role},
        "may_read": bool(token) or not daemon.settings.web.read_needs_token,
        "takes_work": daemon.dispatcher is not None,
        "may_control": bool(token and access.may_control(daemon, token)),
    }


@blueprint.get("/status")
def status() -> ResponseReturnValue:
    return _ready_json(site().present.status_json(_viewer()))


@blueprint.get("/overview")
def overview() -> ResponseReturnValue:
    return site().present.overview(_viewer())


@blueprint.get("/savings")
def savings() -> ResponseReturnValue:
    viewer, sums = _viewer(), site().past.savings()
    return {key: viewer.report(own) if isinstance(own, dict) else own for key, own in sums.items()}


@blueprint.get("/map")
def node_map() -> ResponseReturnValue:
    return _ready_json(site().present.map_json(_viewer()))


@blueprint.get("/nodes")
def nodes() -> ResponseReturnValue:
    query.allow_only("cluster", "group", "state", "search", "limit", "offset")
    listed = site().present.nodes(_viewer())
    wanted = {"cluster": _cluster(), "group": query.text("group"), "state": query.choice("state", list(NodeState))}
    for key, value in wanted.items():
        listed = [node for node in listed if node[key] == value] if value else listed
    if search := query.text("search").casefold():
        listed = list(filter(_search_for(search), listed))
    return query.page(listed[query.offset() :][: query.limit()], len(listed))


def _search_for(text: str) -> Callable[[dict[str, Any]], bool]:
    """Part of a name or a reason, or a range."""
    named: set[str | None] = set()
    with contextlib.suppress(UsageError):
        named = set(map(site().daemon.settings.node_index.find, names.expand(text)))
    return lambda node: node["name"] in named or text in f"{node['name']} {node['reason']}".casefold()


@blueprint.get("/nodes/<name>")
def node(name: str) -> ResponseReturnValue:
    return site().present.node(_viewer(), name)


@blueprint.get("/nodes/<name>/history")
def node_history(name: str) -> ResponseReturnValue:
    query.allow_only("range")
    _viewer().require_nodes([known := site().present.node_name(name)], Private.EVENTS)
    return site().past.node_history(query.choice("range", RANGES_S, "day"), known)


@blueprint.get("/jobs")
def jobs() -> ResponseReturnValue:
    query.allow_only("cluster", "user", "search", "limit", "offset")
    wanted = JobPage(_viewer(), _cluster(), query.text("user"), query.text("search"), query.offset(), query.limit())
    return query.page(*site().present.jobs(wanted))


@blueprint.get("/events")
def events() -> ResponseReturnValue:
    query.allow_only("cluster", "node", "kind", "search", "before", "limit")
    limit, named, viewer = query.limit(), query.text("node"), _viewer()
    listed_clusters, searched_clusters = viewer.event_clusters()
    listed = site().past.events(
        cluster=_cluster(),
        node=site().daemon.settings.node_index.find(named) or named,  # the log outlasts the settings
        kind=query.choice("kind", EVENT_KINDS),
        search=query.text("search"),
        before=query.number("before"),
        limit=limit + 1,
        listed_clusters=listed_clusters,
        searched_clusters=searched_clusters,
    )
    following = query.link(before=listed[limit - 1]["id"]) if listed[limit:] else None
    return {"items": viewer.events(listed[:limit]), "next": following}


@blueprint.get("/series")
def series() -> ResponseReturnValue:
    query.allow_only("range", "cluster")
    _viewer().require(_cluster(), Private.NODES)
    return site().past.curves(query.choice("range", RANGES_S, "day"), _cluster())


@blueprint.get("/report")
def report() -> ResponseReturnValue:
    asked = "since", "until", "by", "cluster"
    query.allow_only(*asked, "format")
    kind = query.choice("format", formats.MEDIA_TYPES, "json")
    document = site().past.report(parse_request(site().daemon.settings, *(query.text(name) or None for name in asked)))
    response = flask.Response(formats.render(_viewer().report(document), kind), mimetype=formats.MEDIA_TYPES[kind])
    if kind == "csv":
        response.headers["Content-Disposition"] = "attachment; filename=gridnap-report.csv"
    # It stands alone, with its style inside and no script.
    response.headers["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return response
