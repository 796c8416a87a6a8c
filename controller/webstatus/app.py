"""Puts the page, the API and the metrics together."""

import contextlib
import gzip
import logging

import flask
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from controller import __version__
from controller.errors import ForbiddenError, GridnapError, NotFoundError, UsageError
from controller.model.api import Api, UnauthorizedError
from controller.webstatus import access, metrics, openapi  # noqa: F401 (importing them declares their routes)
from controller.webstatus.routing import ROUTES, api, route, secret

MOST_NODES_IN_PAGE = 500  # for a browser without scripts
LEAST_GZIPPED_BYTES = 8192
_POLICY = "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"
_STATUSES = {UsageError: 400, UnauthorizedError: 401, ForbiddenError: 403, NotFoundError: 404, GridnapError: 503}

log = logging.getLogger(__name__)


def create_app(daemon: Api) -> flask.Flask:
    app = flask.Flask(__name__)
    app.extensions["gridnap"] = daemon
    app.url_map.strict_slashes = app.url_map.merge_slashes = False  # a redirect would lose a proxy's prefix
    app.before_request(access.guard)
    app.after_request(_finish)
    app.register_error_handler(Exception, _as_json)
    for name, own in ROUTES.items():
        app.add_url_rule(own.path.replace("{", "<").replace("}", ">"), name, own.serve, methods=[own.method])
    return app


@route("GET /", right=None)
def page() -> ResponseReturnValue:
    request, overview, nodes = flask.request, None, []
    if request.script_root and not request.environ.get("PATH_INFO"):  # its relative links need the slash
        return flask.redirect(f"{request.script_root.rpartition('/')[2]}/", 308)
    if not api().web_settings.read_needs_token:
        with contextlib.suppress(GridnapError):  # the page says so itself
            overview = api().overview(secret())
            if api().node_count <= MOST_NODES_IN_PAGE:
                nodes = api().nodes(secret(), cluster="", group="", state="", search="")
    return flask.render_template("status.html", overview=overview, nodes=nodes, version=__version__)


@route("GET /healthz", right=None)
def health() -> ResponseReturnValue:
    return ({"status": "ok"}, 200) if api().is_healthy() else ({"status": "cycles have stopped"}, 503)


def _as_json(error: Exception) -> ResponseReturnValue:
    headers = {}
    if isinstance(error, HTTPException):
        code, message = error.code or 500, str(error.description)
        if isinstance(error, MethodNotAllowed):
            headers["Allow"] = ", ".join(error.valid_methods or ())
    elif isinstance(error, GridnapError):
        code, message = next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), str(error)
    else:
        log.error("a bug in the answer to %s", flask.request.path, exc_info=error)
        code, message = 500, "a bug; the daemon's log has its traceback"
    if code == 401:
        headers["WWW-Authenticate"] = 'Bearer realm="gridnap"'
    return {"error": message}, code, headers


def _finish(response: flask.Response) -> flask.Response:
    headers, is_file = response.headers, flask.request.endpoint == "static"
    headers.setdefault("Content-Security-Policy", _POLICY)
    headers["Cache-Control"] = "no-cache" if is_file else "no-store"
    headers["X-Content-Type-Options"], headers["Referrer-Policy"] = "nosniff", "same-origin"
    if not is_file and (response.content_length or 0) >= LEAST_GZIPPED_BYTES:
        response.vary.add("Accept-Encoding")
        if flask.request.accept_encodings["gzip"]:
            response.set_data(gzip.compress(response.get_data(), compresslevel=1))
            headers["Content-Encoding"] = "gzip"
    return response
