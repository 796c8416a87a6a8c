"""The steps of `init`: check the request, gather, draft and save."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from controller.errors import GridnapError
from controller.inventory.drafting import draft
from controller.inventory.gathering import Entry, gather
from controller.inventory.request import Request, check_request
from controller.inventory.saving import check_destination, save


def write_settings(
    request: Request, path: Path | None, document: dict[str, Any], tell: Callable[[str], None], *, may_replace: bool
) -> None:
    """Fills in the document as it goes, so that a failure still tells what was found."""
    if path:
        check_destination(path, may_replace=may_replace)
    check_request(request)
    plan = gather(request, tell)
    notes = sorted(plan.notes, key=lambda note: not note.is_fault)
    document["engine"] = plan.engine
    document["nodes"] = [_describe(entry) for entry in sorted(plan.entries, key=lambda entry: entry.means.node)]
    document["findings"] = [dataclasses.asdict(finding) for finding in (*plan.omissions, *notes)]
    if not plan.switched:
        raise GridnapError("no node can be both put to sleep and woken, so no settings were written")
    text = draft(request, plan)
    if path:
        backup = save(path, text, may_replace=may_replace)
        document |= {"path": str(path.absolute()), "backup": backup and str(backup)}
    document["settings"] = text


def _describe(entry: Entry) -> dict[str, Any]:
    means = entry.means
    return {
        "name": means.node,
        "left_out": entry.left_out or None,
        "sleep": [] if entry.left_out else entry.sleep,
        "wake": [] if entry.left_out else entry.wake,
        "mac": means.mac or None,
        "interface": means.card or None,
        "wake_on_lan": means.wake_on_lan,
        "broadcast": means.broadcast or None,
        "bmc": means.bmc or None,
    }
