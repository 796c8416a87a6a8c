"""Where alerts go: anything that Apprise has a URL for."""

import hashlib
import logging
import socket
import threading
from typing import Any, NamedTuple

from controller.errors import GridnapError, UsageError
from controller.settings.file import read_secret
from controller.settings.notifications import AlertSettings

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

    def __init__(self, url: str, number: int, recipient: int | None = None) -> None:
        import apprise

        log = logging.getLogger("apprise")
        log.propagate, log.handlers = False, [_KeepComplaint(logging.WARNING)]
        scheme, found, _ = url.partition("://")
        self.name = f"alert URL {number}" + (f" ({scheme[:20]})" if found else "")
        self.key = hashlib.sha256(f"{url} {recipient}".encode()).hexdigest()[:16]
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, app_id="gridnap"))
        if not self._apprise.add(url):
            raise UsageError(f"{self.name} is not one that Apprise understands, such as mailto://, json:// or slack://")
        plugin: Any = self._apprise[0]
        can_split = scheme.lower().startswith("mailto") and not (plugin.cc or plugin.bcc)
        self.recipients = len(plugin.targets) if can_split else 1
        if recipient is not None:
            plugin.targets, self.name = [plugin.targets[recipient]], f"{self.name}, recipient {recipient + 1}"

    def send(self, message: Message) -> None:
        import apprise

        _complaints.last = ""
        kind = apprise.NotifyType.SUCCESS if message.is_recovery else apprise.NotifyType.FAILURE
        title = f"[gridnap on {socket.gethostname()}] {message.title}"
        if not self._apprise.notify(message.body, title, kind, body_format=apprise.NotifyFormat.TEXT):
            raise GridnapError(f"{self.name} takes no alert: {_complaints.last or 'no reason was given'}")


def destinations_of(settings: AlertSettings) -> tuple[list[Destination], list[str]]:
    """And what is wrong with the others. Each mail's recipient counts apart, or one bad address would fail them all."""
    lines, destinations, problems = [], [], []
    try:
        lines = read_secret(settings.urls_file).splitlines() if settings.urls_file else []
    except UsageError as error:
        problems.append(str(error).replace("the password file", "urls_file"))
    urls = [url for line in (*settings.urls, *lines) if (url := line.strip()) and not url.startswith("#")]
    for number, url in enumerate(dict.fromkeys(urls), start=1):
        try:
            whole = Destination(url, number)
        except UsageError as error:
            problems.append(str(error))
        else:
            destinations += (
                [Destination(url, number, n) for n in range(whole.recipients)] if whole.recipients > 1 else [whole]
            )
    return destinations, problems or (
        [] if urls else [f"{settings.urls_file} has no alert URL; write one on each line"]
    )
