"""Where alerts go: anything that Apprise has a URL for."""

import hashlib
import logging
import socket
import threading
from typing import NamedTuple

from controller.errors import GridnapError, UsageError
from controller.settings.care import AlertSettings
from controller.settings.file import read_secret

_complaints = threading.local()


class Message(NamedTuple):
    title: str
    body: str
    is_recovery: bool = False


class _KeepComplaint(logging.Handler):
    """Apprise tells why it failed only in its log."""

    def emit(self, record: logging.LogRecord) -> None:
        _complaints.last = record.getMessage()


class Destination:
    """A URL may hold a secret, so it is named by its place and its scheme."""

    def __init__(self, url: str, number: int) -> None:
        import apprise

        log = logging.getLogger("apprise")
        log.propagate, log.handlers = False, [_KeepComplaint(logging.WARNING)]
        scheme, found, _ = url.partition("://")
        self.name = f"alert URL {number}" + (f" ({scheme[:20]})" if found else "")
        self.key = hashlib.sha256(url.encode()).hexdigest()[:16]
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, app_id="gridnap"))
        if not self._apprise.add(url):
            raise UsageError(f"{self.name} is not one that Apprise understands, such as mailto://, json:// or slack://")

    def send(self, message: Message) -> None:
        import apprise

        _complaints.last = ""
        kind = apprise.NotifyType.SUCCESS if message.is_recovery else apprise.NotifyType.FAILURE
        title = f"[gridnap on {socket.gethostname()}] {message.title}"
        if not self._apprise.notify(message.body, title, kind, body_format=apprise.NotifyFormat.TEXT):
            raise GridnapError(f"{self.name} takes no alert: {_complaints.last or 'no reason was given'}")


def destinations_of(settings: AlertSettings) -> list[Destination]:
    lines = read_secret(settings.urls_file).splitlines() if settings.urls_file else []
    urls = [url for line in (*settings.urls, *lines) if (url := line.strip()) and not url.startswith("#")]
    if not urls:
        raise UsageError(f"{settings.urls_file} has no alert URL; write one on each line")
    return [Destination(url, number) for number, url in enumerate(dict.fromkeys(urls), start=1)]
