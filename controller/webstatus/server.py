"""Runs the app under waitress."""

import contextlib
import logging
import threading
import time
from typing import Any, cast

from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import BaseWSGIServer, create_server
from waitress.utilities import BadRequest

from controller.errors import GridnapError
from controller.model.api import MAX_WAITING_FOR_LEDGER, Api
from controller.runner.threads import OnDemandPool
from controller.settings.values import Address
from controller.webstatus.access import READING_METHODS
from controller.webstatus.app import create_app
from controller.webstatus.routing import bearer_secret

MAX_CONNECTIONS = 400  # each is a descriptor, and the engine's commands must not run out of them
MAX_BODY_BYTES = 128 << 20
MAX_HEADER_BYTES = 64 << 10
IDLE_CONNECTION_S = 30
HEADER_PATIENCE_S = 30.0
BODY_PATIENCE_S = 600.0
MOST_THREADS = MAX_WAITING_FOR_LEDGER + 8  # so some are free while the ledger hangs

log = logging.getLogger(__name__)


class _TooSlow(BadRequest):
    code = 408
    reason = "Request Timeout"


class _Requests:
    """In place of waitress's own dispatcher, which starts all its threads at once and keeps them."""

    def __init__(self) -> None:
        self._pool = OnDemandPool(MOST_THREADS, "web request", delays_exit=False)

    def add_task(self, channel: HTTPChannel) -> None:
        self._pool.submit(self._serve, channel)

    def _serve(self, channel: HTTPChannel) -> None:
        try:
            channel.service()
        except Exception:
            log.exception("a bug stopped the answer to a request")


def start_web(daemon: Api, address: Address) -> str:
    """Serves until the process ends. Returns the page's URL."""
    logging.getLogger("waitress").setLevel(logging.ERROR)
    host, prefix = f"[{address.host}]" if ":" in address.host else address.host, daemon.web_settings.prefix
    sockets: dict[int, Any] = {}
    try:
        server = create_server(
            create_app(daemon),
            map=sockets,
            listen=f"{host}:{address.port}",
            url_prefix=prefix,
            ident="gridnap",
            _dispatcher=cast(Any, _Requests()),
            connection_limit=MAX_CONNECTIONS,
            channel_timeout=IDLE_CONNECTION_S,
            cleanup_interval=IDLE_CONNECTION_S // 3,
            max_request_body_size=MAX_BODY_BYTES,
            max_request_header_size=MAX_HEADER_BYTES,
            clear_untrusted_proxy_headers=False,
            asyncore_use_poll=True,
        )
    except (OSError, ValueError) as error:
        raise GridnapError(f"the status page cannot listen on {host}:{address.port}: {error}") from None
    for listener in sockets.values():
        if isinstance(listener, BaseWSGIServer):
            listener.channel_class = _wary_channel(daemon)
    threading.Thread(target=server.run, name="web", daemon=True).start()
    return f"http://{host}:{getattr(server, 'effective_port', address.port)}{prefix}/"


def _wary_channel(daemon: Api) -> type[HTTPChannel]:
    """Waitress stores a whole body before the app sees its request. A stranger's is never read.

    This and `_Requests` use waitress's private parts. pyproject.toml caps its version, and tests send such bodies.
    """

    def may_send_body(request: HTTPRequestParser) -> bool:
        with contextlib.suppress(GridnapError):
            daemon.require(bearer_secret(request.headers.get("AUTHORIZATION", "")), "work")
            return str(request.command) not in READING_METHODS
        return False

    class Parser(HTTPRequestParser):
        began_s: float | None = None

        def received(self, data: bytes) -> int:
            """To waitress, a client that sends a byte now and then is never idle."""
            self.began_s = self.began_s or time.monotonic()
            patience_s = BODY_PATIENCE_S if self.headers_finished else HEADER_PATIENCE_S
            if time.monotonic() - self.began_s > patience_s:
                if not self.headers_finished:
                    self.parse_header(b"GET / HTTP/1.0\r\n")  # the reply needs one
                self.error, self.completed = _TooSlow(f"the request did not arrive within {patience_s:g} s"), True
                return len(data)
            return super().received(data)

        def parse_header(self, header_plus: bytes) -> None:
            super().parse_header(header_plus)
            if self.body_rcv is not None and not may_send_body(self):
                self.body_rcv, self.content_length, self.expect_continue, self.chunked = None, 0, False, False
                self.headers = {**self.headers, "CONTENT_LENGTH": "0", "CONNECTION": "close"}

    class Channel(HTTPChannel):
        parser_class = Parser

    return Channel
