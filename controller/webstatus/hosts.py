"""The names under which the page answers.

A web site can point a name of its own at this host, and a browser then lets that site read the answers. It cannot do so
with an address, or with a name that is ours.
"""

import contextlib
import functools
import ipaddress
import re
import socket
import time

import flask
from werkzeug.exceptions import Forbidden

from controller.settings.schema import WebSettings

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
