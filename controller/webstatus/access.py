"""Who may read and who may change.

A token travels only in the Authorization header, never in a cookie, so no other site can have a browser send it.
"""

from urllib.parse import urlsplit

import flask
from werkzeug.exceptions import Forbidden, Unauthorized

from controller.daemon.runtime import Daemon
from controller.daemon.tokens import Token
from controller.daemon.visibility import Viewer
from controller.model.callers import NOBODY, Caller, identify
from controller.webstatus.hosts import refuse_foreign

READING_METHODS = frozenset({"GET", "HEAD"})
_OPEN_ENDPOINTS = frozenset({"page", "static", "health", "api.openapi", "api.session"})  # they hold no data


def bearer_secret(authorization: str) -> str:
    scheme, _, secret = authorization.strip().partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def presented_token(daemon: Daemon) -> Token | None:
    secret = bearer_secret(flask.request.headers.get("Authorization", ""))
    return daemon.tokens.find(secret) if secret else None


def may_control(daemon: Daemon, token: Token) -> bool:
    """Whoever leaves the admins' group loses the use of their tokens too."""
    return token.role == "admin" and identify(daemon.settings.admin_group, token.uid).is_admin


def guard(daemon: Daemon) -> None:
    refuse_foreign(daemon.settings.web)
    request = flask.request
    is_reading = request.method in READING_METHODS
    if is_reading and (request.endpoint in _OPEN_ENDPOINTS or not daemon.settings.web.read_needs_token):
        return
    token = _required_token(daemon)
    if not is_reading:
        if _is_cross_site(request):
            raise Forbidden("a change may not come from another site's page")
        if token.role == "viewer":
            raise Forbidden(f"the token {token.name} may only look")
        if not (request.blueprint == "work" or may_control(daemon, token)):
            raise Forbidden(f"the token {token.name} is not an admin's")


def caller(daemon: Daemon) -> Caller:
    token = _required_token(daemon)
    if (maker := _maker(daemon, token)) is NOBODY or maker.is_read_only:
        raise Forbidden(f"the token {token.name} acts for nobody")
    return maker


def reader(daemon: Daemon) -> Caller:
    token = presented_token(daemon)
    return _maker(daemon, token) if token else NOBODY


def viewer(daemon: Daemon) -> Viewer:
    """All who see everything are one viewer, and so share their answers."""
    anyone = daemon.viewer(NOBODY)
    own = daemon.viewer(reader(daemon)) if anyone.private else anyone
    return own if own.private else Viewer(daemon.settings)


def _maker(daemon: Daemon, token: Token) -> Caller:
    found = identify(daemon.settings.admin_group, token.uid)
    if found.name != token.owner:  # its maker's uid may be someone else's by now
        return NOBODY
    is_admin = found.is_admin and token.role != "user"
    return found._replace(is_admin=is_admin, token=token.name, is_read_only=token.role == "viewer")


def _required_token(daemon: Daemon) -> Token:
    if token := presented_token(daemon):
        return token
    if bearer_secret(flask.request.headers.get("Authorization", "")):
        raise Unauthorized("this token is unknown, revoked or expired; `gridnap token` makes a new one")
    raise Unauthorized("this needs a token, sent as `Authorization: Bearer TOKEN`; `gridnap token` makes one")


def _is_cross_site(request: flask.Request) -> bool:
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    if (origin := request.headers.get("Origin")) is None:
        return False  # no browser
    own = (request.headers.get(name, "") for name in ("Host", "X-Forwarded-Host"))
    try:
        # Without the ports, which a proxy often drops from these.
        return urlsplit(origin).hostname not in {urlsplit(f"//{host}").hostname for host in own if host}
    except ValueError:
        return True
