"""The control socket's requests that concern submitted work."""

from collections.abc import Callable
from typing import Any

from controller.daemon import work_requests
from controller.daemon.runtime import Daemon
from controller.dispatch.formats.limits import CONTENT_BYTES
from controller.errors import UsageError
from controller.model.callers import Caller

COMMANDS = "may-submit", "submit", "graphs", "graph", "steer", "log", "priority", "data"
MAX_LISTED = 10_000


def answer(daemon: Daemon, caller: Caller, request: dict[str, Any], read: Callable[[int], bytes]) -> dict[str, Any]:
    """`read` gives the bytes that follow the request."""
    subject = str(request.get("subject") or "")
    page = {
        "offset": max(int(request.get("offset", 0)), 0),
        "limit": min(max(int(request.get("limit", 100)), 0), MAX_LISTED),
    }
    match request["command"]:
        case "may-submit":
            work_requests.require_submitter(daemon, caller)
            return {"most_bytes": CONTENT_BYTES}
        case "submit":
            work_requests.require_submitter(daemon, caller)
            size = int(request["size"])
            if not 0 <= size <= CONTENT_BYTES or len(content := read(size)) != size:
                raise UsageError(f"a graph has at most {CONTENT_BYTES >> 20} MB, and must arrive whole")
            return work_requests.submit(
                daemon, caller, content, dict(request["options"]), is_sweep=bool(request["is_sweep"])
            )
        case "graphs":
            user, with_archived = str(request.get("user") or ""), bool(request.get("with_archived"))
            return work_requests.overview(daemon, caller, user=user, with_archived=with_archived, **page)
        case "graph":
            return work_requests.detail(daemon, caller, subject, state=str(request.get("state") or ""), **page)
        case "steer":
            return work_requests.steer(daemon, caller, str(request["verb"]), subject)
        case "log":
            return work_requests.read_log(daemon, caller, subject, back=int(request["back"]), offset=int(request["at"]))
        case "priority":
            return work_requests.give_priority(daemon, caller, subject, float(request["lasts_s"]))
    return work_requests.data(daemon, caller, request)
