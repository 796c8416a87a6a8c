"""What only HTTP can get wrong about who may read and change. The daemon judges the token itself.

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
from werkzeug.exceptions import Forbidden

from controller.settings.schema import WebSettings
from controller.webstatus.routing import ROUTES, api, secret

READING_METHODS = frozenset({"GET", "HEAD"})
LOOK_UP_EVERY_S = 60


def guard() -> None:
    request, web = flask.request, api().web_settings
    _refuse_foreign_host(web)
    right = own.right if (own := ROUTES.get(request.endpoint or "")) else "read"
    if request.method in READING_METHODS:
        if right == "work":
            api().require(secret(), right)
        elif right and web.read_needs_token and request.endpoint != "static":
            api().require(secret(), "read")
    elif _is_cross_site(request):
        api().require(secret(), "read")  # a stranger gets 401 wherever they come from
        raise Forbidden("a change may not come from another site's page")
    else:
        api().require(secret(), "work" if right == "work" else "control")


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


def _refuse_foreign_host(web: WebSettings) -> None:
    """A web site can point a name of its own at this host, and a browser then lets that site read the answers.

    It cannot do so with an address, or with a name that is ours. X-Forwarded-Host counts for nothing, since a page's
    script may set it.
    """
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
