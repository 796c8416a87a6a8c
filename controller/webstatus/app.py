"""A read-only view of the daemon."""

import logging
import threading

import flask
from flask.typing import ResponseReturnValue
from waitress.server import create_server

from controller.clock import format_time
from controller.daemon.loop import Daemon
from controller.errors import GridnapError
from controller.model.provenance import baselines, provenance
from controller.settings.values import Address


def create_app(daemon: Daemon) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.add_template_filter(format_time)
    app.add_template_global(provenance)
    app.add_template_filter(baselines)

    @app.before_request
    def refuse_changes() -> ResponseReturnValue | None:
        if flask.request.method in ("GET", "HEAD"):
            return None
        return {"error": "the web interface only shows; use the gridnap command to change things"}, 403

    @app.after_request
    def confine(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
        response.headers["Cache-Control"] = "no-store"
        return response

    @app.get("/")
    def page() -> ResponseReturnValue:
        return flask.render_template("status.html", **daemon.status())

    @app.get("/api/v1/status")
    def status() -> ResponseReturnValue:
        return daemon.status()

    @app.get("/healthz")
    def health() -> ResponseReturnValue:
        return ({"status": "ok"}, 200) if daemon.is_healthy else ({"status": "cycles have stopped"}, 503)

    return app


def start_web(daemon: Daemon, address: Address) -> str:
    """Serves until the process ends. Returns the page's URL."""
    logging.getLogger("waitress").setLevel(logging.ERROR)
    host = f"[{address.host}]" if ":" in address.host else address.host
    try:
        server = create_server(create_app(daemon), listen=f"{host}:{address.port}", asyncore_use_poll=True)
    except (OSError, ValueError) as error:
        raise GridnapError(f"the status page cannot listen on {host}:{address.port}: {error}") from None
    threading.Thread(target=server.run, name="web", daemon=True).start()
    return f"http://{host}:{getattr(server, 'effective_port', address.port)}/"
