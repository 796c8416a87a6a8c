"""Documents from one Redfish service over HTTP: the login, TLS and the deadline."""

import asyncio
import base64
import contextlib
import functools
import json
import os
import ssl
import threading
import time
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from controller.errors import GridnapError, NoAnswerError
from controller.model.api import Document
from controller.power.event_loop import background_loop
from controller.settings.devices import BmcSettings, RedfishAddress
from controller.settings.file import read_secret
from controller.text import ENCODING, printable

ROOT = "/redfish/v1/"
MAX_REPLY_BYTES = 4 << 20
MAX_REDIRECTS = 3
MAX_MEMBERS = 1000
MAX_PAGES = 100
BUSY_RETRIES = 2
BUSY_WAIT_S = 1.0  # where Retry-After gives no seconds
LOG_OUT_S = 3.0

T = TypeVar("T")

# One for each BMC and login, whatever number of systems and readers it serves: BMCs have few sessions.
_services: dict[tuple[object, ...], "Service"] = {}
_services_lock = threading.Lock()


def service_at(address: RedfishAddress, settings: BmcSettings) -> "Service":
    key = *address[:3], settings.user, settings.password_file, settings.login, settings.verify_tls, settings.ca_file
    with _services_lock:
        return _services.setdefault(key, Service(address, settings))


def log_out_of_all() -> None:
    """To be called before the process ends. A later call to a BMC logs in again."""
    with _services_lock:
        services = [service for service in _services.values() if service.session]
    deadline_s = time.monotonic() + 3 * LOG_OUT_S
    with ThreadPoolExecutor(64) as pool:
        for service in services:
            pool.submit(service.log_out, deadline_s)


@dataclass(frozen=True, slots=True)
class _Reply:
    status: int
    headers: Mapping[str, str]
    document: Document | None


@dataclass(frozen=True, slots=True, repr=False)
class _Session:
    token: str
    link: str


class Service:
    def __init__(self, address: RedfishAddress, settings: BmcSettings) -> None:
        self.address = address
        self.settings = settings
        self.session: _Session | None = None
        self.login_lock = threading.Lock()

    def log_out(self, deadline_s: float) -> None:
        session, self.session = self.session, None
        with contextlib.suppress(GridnapError), Client(self, min(LOG_OUT_S, deadline_s - time.monotonic())) as client:
            client.end(session)


class Client:
    """The requests of one operation, under one deadline."""

    def __init__(self, service: Service, timeout_s: float) -> None:
        import httpx

        tls = _tls(service.settings.ca_file, verify=service.settings.verify_tls)
        # Asynchronous for the deadline's sake: httpx times each read alone, which a server that drips bytes outlasts.
        self._http = httpx.AsyncClient(verify=tls, trust_env=False, follow_redirects=False, timeout=None)
        self._loop = background_loop("redfish")
        self._to_close: list[Any] = [self._http]
        self._service = service
        self._timeout_s = timeout_s
        self._deadline_s = time.monotonic() + timeout_s
        self._title = f"the BMC {service.address.host}"
        self.has_sent_request = False  # the last one; without a connection it cannot have arrived

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for resource in self._to_close:
            self._run(resource.aclose())

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def renew_deadline(self) -> None:
        self._deadline_s = time.monotonic() + self._timeout_s

    def fault(self, problem: str) -> GridnapError:
        return GridnapError(f"{self._title}: {printable(problem)}")

    def root(self) -> Document | None:
        """Which needs no login, and is sent none."""
        return self._send("GET", ROOT, {}).document

    def get(self, link: str) -> Document:
        if (document := self.find(link)) is None:
            raise self.fault(f"it has no {link[:100]}")
        return document

    def find(self, link: str) -> Document | None:
        """None for a resource that the service does not have."""
        reply = self._read(link) if link else None
        if reply is None or reply.status in (404, 405, 501):
            return None
        self._require_success(reply, link)
        if reply.status == 202:  # the body is a task's, not the resource's
            raise self.fault(f"its answer for {link[:100]} is not ready")
        if reply.document is None:
            raise self.fault(f"its answer for {link[:100]} is not Redfish")
        return reply.document

    def members(self, collection: Document | None) -> list[str]:
        """The links on all its pages. A part must not pass for the whole."""
        links: list[str] = []
        for _ in range(MAX_PAGES):
            links += links_at(collection, "Members")
            if len(links) > MAX_MEMBERS:
                break
            if not (following := at(collection, "Members@odata.nextLink")):
                return list(dict.fromkeys(links))
            collection = self.get(str(following))
        raise self.fault(f"a collection has more than {MAX_MEMBERS} members or {MAX_PAGES} pages")

    def post(self, link: str, body: Document) -> None:
        self._require_success(self._logged_in("POST", link, body), link)

    def end(self, session: _Session | None) -> None:
        if session and session.link:
            self._send("DELETE", session.link, {"X-Auth-Token": session.token})

    def _read(self, link: str) -> _Reply:
        """Only a read is repeated: a second press of the power button would undo the first."""
        reply = self._logged_in("GET", link)
        for _ in range(BUSY_RETRIES):
            asked = reply.headers.get("retry-after", "")
            wait_s = float(asked) if asked.isdecimal() else BUSY_WAIT_S
            if reply.status not in (429, 503) or time.monotonic() + wait_s >= self._deadline_s:
                break
            time.sleep(wait_s)
            reply = self._logged_in("GET", link)
        return reply

    def _require_success(self, reply: _Reply, link: str) -> None:
        if not 200 <= reply.status < 300:
            details = listed(at(reply.document, "error", "@Message.ExtendedInfo"))
            said = at(details[0], "Message") if details else at(reply.document, "error", "message")
            text = str(said or "").replace(read_secret(self._service.settings.password_file) or "\0", "***")
            hint = f"; {self._service.settings.user} lacks the right" if reply.status == 403 else ""
            raise self.fault(
                f"HTTP {reply.status} for {link[:100]}{hint}" + (text and f": {' '.join(text.split())[:200]}")
            )

    def _logged_in(self, method: str, link: str, body: Document | None = None) -> _Reply:
        settings, session = self._service.settings, self._service.session
        if session:
            reply = self._send(method, link, {"X-Auth-Token": session.token}, body)
        elif settings.login != "token":  # first, as it leaves nothing behind on the BMC
            pair = base64.b64encode(f"{settings.user}:{read_secret(settings.password_file)}".encode()).decode()
            reply = self._send(method, link, {"Authorization": f"Basic {pair}"}, body)
        else:
            reply = _Reply(401, {}, None)
        if reply.status == 401 and settings.login != "basic" and (session := self._renew(session)):
            reply = self._send(method, link, {"X-Auth-Token": session.token}, body)
        if reply.status == 401:
            raise self.fault(f"the login of {settings.user} failed: wrong user or password")
        return reply

    def _renew(self, refused: _Session | None) -> _Session | None:
        service = self._service
        if not service.login_lock.acquire(timeout=max(0.0, self._deadline_s - time.monotonic())):
            raise self._too_slow()
        try:
            if service.session in (refused, None):  # otherwise another thread has just done it
                self.end(refused)  # it may still count against the BMC's limit
                service.session = None
                service.session = self._log_in()
            return service.session
        finally:
            service.login_lock.release()

    def _log_in(self) -> _Session | None:
        settings = self._service.settings
        link = link_at(self._send("GET", ROOT, {}).document, "Links", "Sessions") or ROOT + "SessionService/Sessions"
        body = {"UserName": settings.user, "Password": read_secret(settings.password_file)}
        reply = self._send("POST", link, {}, body)
        if 200 <= reply.status < 300 and (token := reply.headers.get("x-auth-token")):
            return _Session(token, _path_of(reply.headers.get("location") or link_at(reply.document)))
        if reply.status in (429, 503):
            raise self.fault(f"it is busy, or has no session free (HTTP {reply.status})")
        if reply.status in (400, 401, 403) or (reply.status in (404, 405, 501) and settings.login == "auto"):
            return None
        raise self.fault(f'it opens no session (HTTP {reply.status}); if it has none, set bmc.login = "basic"')

    def _send(self, method: str, link: str, login: dict[str, str], body: Document | None = None) -> _Reply:
        import httpx

        host, port, scheme, _ = self._service.address
        try:
            url = home = httpx.URL(scheme=scheme, host=host, port=port, path="/")
            for _ in range(MAX_REDIRECTS + 1):
                url = url.join(link)
                if (url.scheme, url.netloc.lower(), url.userinfo) != (home.scheme, home.netloc.lower(), b""):
                    raise self.fault(
                        f"it points to {url.scheme}://{url.netloc.decode()}, which bmc.address does not name"
                    )
                reply = self._run(self._exchange(method, url, login, body))
                if reply.status not in (301, 302, 307, 308) or not (link := reply.headers.get("location", "")):
                    return reply
        except (TimeoutError, httpx.TimeoutException):
            raise self._too_slow() from None
        except httpx.ConnectError as error:
            is_tls = "CERTIFICATE_VERIFY_FAILED" in str(error)
            mend = "; name its certificate or authority in bmc.ca_file, or set bmc.verify_tls = false"
            raise self.fault(f"cannot connect: {_why_unconnected(error)}{mend * is_tls}") from None
        except (httpx.ReadError, httpx.RemoteProtocolError) as error:  # the request may have arrived
            raise NoAnswerError(f"{self._title}: the exchange broke off ({type(error).__name__})") from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:  # its text may quote a header
            raise self.fault(f"the exchange broke off ({type(error).__name__})") from None
        raise self.fault("it redirects without end")

    async def _exchange(self, method: str, url: Any, login: dict[str, str], body: Document | None) -> _Reply:
        self.has_sent_request = False
        if (left_s := self._deadline_s - time.monotonic()) <= 0:
            raise TimeoutError
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", "OData-Version": "4.0", **login}
        content = bytearray()
        request = self._http.stream(method, url, json=body, headers=headers, extensions={"trace": self._note_progress})
        async with asyncio.timeout(left_s), request as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise self.fault(f"its answer is longer than {MAX_REPLY_BYTES >> 20} MiB")
        self._http.cookies.clear()  # some BMCs take a cookie for a second login
        try:
            document = json.loads(content.decode(ENCODING))
        except (ValueError, RecursionError):
            document = None
        return _Reply(response.status_code, response.headers, document if isinstance(document, dict) else None)

    async def _note_progress(self, event: str, details: dict[str, Any]) -> None:
        self.has_sent_request |= event == "http11.send_request_headers.started"
        # httpx would leave the socket open if the deadline came during the TLS handshake.
        if event == "connection.connect_tcp.complete":
            self._to_close.append(details["return_value"])

    def _too_slow(self) -> NoAnswerError:
        return NoAnswerError(f"{self._title}: no answer in {self._timeout_s:g} s")


def at(document: object, *keys: str) -> Any:
    """None wherever the document has another shape than it should."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def link_at(document: object, *keys: str) -> str:
    link = at(document, *keys, "@odata.id")
    return link if isinstance(link, str) else ""


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def links_at(document: object, *keys: str) -> list[str]:
    return [link for item in listed(at(document, *keys)) if (link := link_at(item))]


def _why_unconnected(error: BaseException) -> str:
    """The system's own words, which anyio and asyncio replace by ones that do not tell a refusal from a lost route."""
    cause: Any = error
    while cause and not getattr(cause, "errno", None):
        cause = cause.exceptions[-1] if isinstance(cause, ExceptionGroup) else cause.__cause__ or cause.__context__
    is_reworded = "Connect call failed" in str(cause)
    return str(OSError(cause.errno, os.strerror(cause.errno)) if is_reworded else cause or error)


def _path_of(link: str) -> str:
    """A BMC often calls itself by another name than ours. Empty for what is no URL."""
    try:
        return urlsplit(link).path.rstrip("/")
    except ValueError:
        return ""


@functools.cache
def _tls(ca_file: Path | None, *, verify: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise GridnapError(f"bmc.ca_file: no certificate can be read from {ca_file}: {error.strerror}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # few BMCs' certificates pass it
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that ca_file may hold the BMC's own
    # Python's own list lacks the only ciphers of some BMCs. Where any certificate passes, a short key may too.
    context.set_ciphers("DEFAULT" if verify else "DEFAULT:@SECLEVEL=1")
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
