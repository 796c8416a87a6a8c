"""Who may read and who may change.

A token travels only in the Authorization header, never in a cookie, so no other site can have a browser send it.
"""

import contextlib
import functools
import ipaddress
import re
import socket
import time
from urllib.parse import urlsplit

import flask
from werkzeug.exceptions import Forbidden, Unauthorized

from controller.daemon.runtime import Daemon
from controller.daemon.tokens import Token
from controller.daemon.visibility import Viewer
from controller.model.callers import NOBODY, Caller, identify
from controller.settings.web import WebSettings

LOOK_UP_EVERY_S = 60


def refuse_foreign(web: WebSettings) -> None:
    """X-Forwarded-Host counts for nothing, since a page's script may set it."""
    if not (header := flask.request.headers.get("Host")):
        return  # no browser
    if not (parts := re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]{1,253}?)\.?)(?::\d*)?", header.lower(), re.ASCII)):
        raise Forbidden("the Host header is not a host's name or address")
    name = parts[1] or parts[2]
    if name in ("localhost", web.listen.host.lower(), *web.allowed_hosts) or _is_address(name):
        return
    if name != socket.gethostname().lower() and name not in _own_names(time.monotonic() // LOOK_UP_EVERY_S):
        raise Forbidden(
            f"{name} is not a name of this host. If the page is to answer under it, as behind a proxy, write "
            f"allowed_hosts = ['{name}'] under [web] in gridnap's settings, and reload the daemon."
        )


def _is_address(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return False


@functools.lru_cache(1)
def _own_names(_period: float) -> frozenset[str]:
    """The name asked for is never looked up: a web site's own would lead to this host too."""
    names = [socket.gethostname(), socket.getfqdn()]
    with contextlib.suppress(OSError):
        full_name, aliases, _ = socket.gethostbyname_ex(names[0])
        names += full_name, *aliases
    return frozenset(form for name in map(str.lower, names) for form in (name, name.partition(".")[0]))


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
