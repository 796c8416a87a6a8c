"""The steps of `init`: check the request, gather, draft and save."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from controller.errors import GridnapError
from controller.inventory.node_plan import NodePlan
from controller.inventory.plan import Plan, make_plan
from controller.inventory.request import Request, check_request
from controller.inventory.settings_file import check_destination, draft, save


def write_settings(
    request: Request, path: Path | None, document: dict[str, Any], tell: Callable[[str], None], *, may_replace: bool
) -> None:
    """Fills in the document as it goes, so that a failure still tells what was found."""
    if path:
        check_destination(path, may_replace=may_replace)
    check_request(request)
    plan = make_plan(request, tell)
    document |= describe_plan(plan)
    if not plan.switched:
        raise GridnapError("no node can be both put to sleep and woken, so no settings were written")
    text = draft(request, plan)
    if path:
        backup = save(path, text, may_replace=may_replace)
        document |= {"path": str(path.absolute()), "backup": backup and str(backup)}
    document["settings"] = text


def describe_plan(plan: Plan) -> dict[str, Any]:
    notes = sorted(plan.notes, key=lambda note: not note.is_fault)
    return {
        "engine": plan.engine,
        "nodes": [_describe(node) for node in sorted(plan.nodes, key=lambda node: node.name)],
        "findings": [dataclasses.asdict(finding) for finding in (*plan.omissions, *notes)],
    }


def _describe(node: NodePlan) -> dict[str, Any]:
    return {
        "name": node.name,
        "left_out": node.left_out or None,
        "sleep": [] if node.left_out else node.sleep,
        "wake": [] if node.left_out else node.wake,
        "mac": node.mac or None,
        "interface": node.card or None,
        "wake_on_lan": node.wake_on_lan,
        "broadcast": node.broadcast or None,
        "bmc": node.bmc or None,
    }
