"""Puts the page, the API and the metrics together."""

import contextlib
import gzip
import logging

import flask
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from controller import __version__
from controller.daemon.runtime import Daemon
from controller.errors import ForbiddenError, GridnapError, NotFoundError, UsageError
from controller.webstatus import access, api, controls, metrics, work
from controller.webstatus.past import Past
from controller.webstatus.present import Present
from controller.webstatus.site import Site, site

LEAST_GZIPPED_BYTES = 8192
_POLICY = "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'"
_STATUSES = {UsageError: 400, ForbiddenError: 403, NotFoundError: 404, GridnapError: 503}

log = logging.getLogger(__name__)


def create_app(daemon: Daemon) -> flask.Flask:
    app = flask.Flask(__name__)
    app.extensions["gridnap"] = Site(daemon, Present(daemon), Past(daemon))
    app.url_map.strict_slashes = app.url_map.merge_slashes = False  # a redirect would lose a proxy's prefix
    app.before_request(lambda: access.guard(daemon))
    app.after_request(_finish)
    app.register_error_handler(Exception, _as_json)
    app.add_url_rule("/", view_func=page)
    app.add_url_rule("/healthz", view_func=health)
    for part in (api, controls, metrics, work):
        app.register_blueprint(part.blueprint)
    return app


def page() -> ResponseReturnValue:
    request, daemon = flask.request, site().daemon
    if request.script_root and not request.environ.get("PATH_INFO"):  # its relative links need the slash
        return flask.redirect(f"{request.script_root.rpartition('/')[2]}/", 308)
    overview, nodes = None, []
    if not daemon.settings.web.read_needs_token:
        with contextlib.suppress(GridnapError):  # the page says so itself
            viewer, is_small = access.viewer(daemon), sum(len(own.groups) for own in daemon.settings.clusters) <= 500
            overview = site().present.overview(viewer)
            nodes = site().present.nodes(viewer) if is_small else []
    return flask.render_template("status.html", overview=overview, nodes=nodes, version=__version__)


def health() -> ResponseReturnValue:
    return ({"status": "ok"}, 200) if site().daemon.is_healthy else ({"status": "cycles have stopped"}, 503)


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
