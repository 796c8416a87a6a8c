"""Which patch a command means, what it would do, and what has become of it."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from controller import names
from controller.clock import format_time
from controller.daemon import client
from controller.daemon.patching.node_login import NodeLogin
from controller.daemon.patching.progress import UNDER_WAY, NodeProgress, Patch, PatchFolder
from controller.daemon.patching.rollout import seems_down, why_skipped
from controller.daemon.patching.shared import GONE, is_closed_for
from controller.errors import GridnapError, UsageError
from controller.model.api import Document
from controller.settings.schema import Settings

LOGINS_AT_ONCE = 16
SAME_COMMAND_RESUMES_S = 86400.0  # next month's command is the same too, and must not pass over the nodes that are done


def choose_patch(
    settings: Settings, last: Patch | None, ranges: str, choices: dict[str, Any], *, resume: bool
) -> Patch:
    """The command of a recent, unfinished patch resumes it."""
    nodes = _known_nodes(settings, ranges) if ranges else []
    is_same = last is not None and set(nodes) == set(last.nodes) and choices.get("line") == last.line
    if resume and (last is None or last.is_cancelled):
        raise GridnapError("there is no patch to resume")
    is_recent = last is not None and time.time() < last.begun_epoch_s + SAME_COMMAND_RESUMES_S
    if last and (resume or (is_same and is_recent and not last.is_over)):
        if nodes and set(nodes) != set(last.nodes):
            raise UsageError(f"the last patch is of {names.fold(last.nodes)}; --resume needs no nodes")
        patch = last.model_copy(update=choices)
        is_changed = patch.line != last.line
        for name in patch.at("waiting", "closing", "failed", "skipped", *["running"] * is_changed):
            node = patch.nodes[name]
            node.step, node.note = "waiting", ""
            if is_changed:
                node.has_run, node.line_id = False, ""
    elif last and not last.is_over:
        mend = "`gridnap patch --resume` goes on, also with a new --run, and `gridnap patch --cancel` gives it up"
        begun = format_time(last.begun_epoch_s)
        raise GridnapError(f"the patch of {names.fold(last.nodes)} from {begun} is unfinished; {mend}")
    else:
        patch = Patch(nodes={name: NodeProgress() for name in nodes}, **choices)
    if patch.line_may_reboot and not patch.reboots:
        raise UsageError("the line may reboot a node, which must stay closed until it is back; leave out --no-reboot")
    for name, node in patch.nodes.items():
        if node.step != "done" and settings.node_index.find(name) != name:
            node.step, node.note = "skipped", "it is no longer in the settings"
    for cluster in settings.clusters:
        if settings.ssh_of(cluster) is None and (own := patch.nodes.keys() & cluster.groups.keys()):
            raise UsageError(f"{names.fold(own)}: the line is run over SSH, and the settings have no [ssh] table")
    return patch


def _known_nodes(settings: Settings, ranges: str) -> list[str]:
    found = {name: settings.node_index.find(name) for name in names.expand(ranges)}
    if unknown := [name for name, known in found.items() if not known]:
        raise UsageError(f"{names.fold(unknown)}: not among the nodes of the settings")
    return list(dict.fromkeys(filter(None, found.values())))


def preview(settings: Settings, patch: Patch, status: Document) -> Document:
    """Logs in to the nodes that are awake, and runs no line."""
    listed = {node["name"]: node for node in status["nodes"]}
    work = "patched and rebooted" if patch.reboots else "patched"

    def foresee(name: str) -> tuple[str, str]:
        node, step = listed.get(name), patch.nodes[name].step
        if step in ("done", *UNDER_WAY):
            return step, patch.nodes[name].note
        if node is None or settings.node_index.find(name) != name:
            return "skipped", GONE
        if why := why_skipped(patch, node):
            return "skipped", why
        if seems_down(node):
            return "skipped", node["reason"]
        if node["state"] not in ("idle", "busy") and node["maintenance"] not in ("draining", "ready"):
            return "waiting", f"it would be {'woken, ' * (node['state'] == 'asleep')}{work}; its login was not tried"
        try:
            NodeLogin(settings, name).check(patch)
        except GridnapError as error:
            return "failed", str(error)
        return "waiting", f"it would be {work}" + " once its jobs have ended" * (node["state"] == "busy")

    with ThreadPoolExecutor(LOGINS_AT_ONCE) as pool:
        foreseen = zip(patch.nodes, pool.map(foresee, patch.nodes), strict=True)
        nodes = [{"name": name, "step": step, "note": note, "output_file": None} for name, (step, note) in foreseen]
    return {"state": "dry-run", "line": patch.line, "nodes": nodes, "still_closed": []}


def describe(state_dir: Path, folder: PatchFolder, patch: Patch, *, is_running: bool) -> Document:
    closed = [
        name for name, node in patch.nodes.items() if node.step == "closing" or (node.boot and node.step != "done")
    ]
    with contextlib.suppress(GridnapError):  # the daemon knows better
        closed = [node["name"] for node in client.call(state_dir, "status")["nodes"] if is_closed_for(patch, node)]
    nodes = [
        {"name": name, "step": node.step, "note": node.note, "output_file": str(file) if file.exists() else None}
        for name, node in patch.nodes.items()
        for file in [folder.output_file(name)]
    ]
    ending = "cancelled" if patch.is_cancelled else "finished" if patch.is_over else "stopped"
    return {"state": "running" if is_running else ending, "line": patch.line, "nodes": nodes, "still_closed": closed}
