"""Writes a plan as a settings file: whole or not at all, and never losing an old one."""

import contextlib
import os
import shutil
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit

from controller.errors import GridnapError, UsageError
from controller.inventory.bmc_probe import Redfish
from controller.inventory.node_plan import NodePlan, in_counting_order, pattern_of
from controller.inventory.plan import Plan
from controller.inventory.request import Request
from controller.names import fold
from controller.settings.editing import back_up
from controller.settings.loading import load_settings
from controller.text import printable

# Anyone may ask for the status, and for that must read state_dir from the file.
NEW_FILE_MODE = 0o644
_COMMENT = textwrap.TextWrapper(118, "# ", "#   ", break_long_words=False, break_on_hyphens=False)
_REMARK_COLUMN = 36


def draft(request: Request, plan: Plan) -> str:
    """Line by line: groups may be commented out, and tomlkit's documents crawl with thousands of dotted keys."""
    lines = [*_top(request), *_cluster(request, plan)]
    for group in sorted(groups_of(plan.nodes), key=lambda group: bool(group[0].left_out)):
        lines += ["", *group_lines(request, group)]
    text = "\n".join(lines) + "\n"
    _verify(text, plan)
    return text


def _verify(text: str, plan: Plan) -> None:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text(text, encoding="utf-8")
        try:
            names = load_settings(Path(file.name)).clusters[0].groups
        except UsageError as error:
            raise UsageError(str(error).replace(file.name, "the new settings would not load")) from None
    if astray := set(names) ^ set(plan.switched):
        raise UsageError(f"these names do not fold into a range: {', '.join(sorted(astray))}; narrow --nodes")


def _top(request: Request) -> Iterator[str]:
    yield "# Written by `gridnap init`. Next: `gridnap check`, then `gridnap run`."
    yield ""
    yield _setting("dry_run", True, "while true, nothing is switched; `gridnap go-live` turns it off")
    if request.state_dir:
        yield _setting("state_dir", str(request.state_dir))
    if request.ssh_keys is not None:
        yield from ("", "[ssh]")
        # The system client has logged in as its own configuration says, and a user here would override that.
        usual = {} if request.ssh_keys.get("client") == "system" else {"user": "root"}
        yield from (_setting(key, value) for key, value in (usual | request.ssh_keys).items())


def _cluster(request: Request, plan: Plan) -> Iterator[str]:
    yield from ("", "[[cluster]]", _setting("name", request.name), _setting("engine", plan.engine))
    if request.master:
        yield _setting("master", request.master, "the engine's commands run there, over SSH")
    for name, value in plan.environment.items():
        yield _setting(f"environment.{tomlkit.key(name).as_string()}", value)
    yield _setting("delay_budget", "20s", "the mean wait for boots that users accept; `gridnap replay` helps to choose")
    yield _setting("idle", "10m", "the timeout, until the policy has seen enough jobs")
    remark = "idle nodes kept awake" + "; with 0, qrsh fails once all nodes sleep" * (plan.engine == "sge")
    yield "# " + _setting("spare", 1, remark)
    if findings := [*plan.omissions, *(note for note in plan.notes if note.is_fault)]:
        yield ""
    for finding in findings:
        text = f"{fold(finding.nodes)}: {finding.problem}" + f"; {finding.mend}" * bool(finding.mend)
        yield from _COMMENT.wrap(printable(text))


def groups_of(nodes: list[NodePlan]) -> list[list[NodePlan]]:
    alike = defaultdict(list)
    for node in sorted(nodes, key=lambda node: in_counting_order(node.name)):
        if node.wake:
            bmc = bool(node.bmc), pattern_of(node.bmc, node.name), node.redfish
            broadcast = node.broadcast if "wol" in node.wake else ""
            alike[node.sleep, node.wake, bool(node.left_out), node.wakes_on_lan, broadcast, bmc].append(node)
    return list(alike.values())


def group_lines(request: Request, group: list[NodePlan]) -> Iterator[str]:
    first, ssh = group[0], request.ssh_keys or {}
    lines = ["[[cluster.nodes]]", _setting("names", fold(node.name for node in group))]
    doubt = "their cards deny that they can" if "wol" in first.wake and not first.wakes_on_lan else ""
    lines += [_setting("sleep", first.sleep), _setting("wake", first.wake, doubt)]
    if "ssh" in first.sleep:
        sudo = "" if ssh.get("user", "root") == "root" else "sudo -n "
        is_root_unsure = ssh.get("client") == "system" and "user" not in ssh
        remark = "run on the node" + "; unless ssh logs in as root, begin it with sudo -n" * is_root_unsure
        lines.append(_setting("sleep_command", f"{sudo}systemctl poweroff", remark))
    if "wol" in first.wake and first.broadcast:
        lines.append(_setting("broadcast", first.broadcast))
    lines.append("# watts = { idle = 95, busy = 190, off = 10 }    # your own figures make the reports true")
    if first.bmc and first.bmc_method in first.wake:
        lines += _bmc(request, group)
    elif first.bmc:
        then = f'add "{first.bmc_method}" to sleep and wake'
        lines.append(f"# To use the BMCs, fill in their login, uncomment these, and {then}.")
        lines += (f"# {line}" for line in _bmc(request, group))
    if "wol" in first.wake:
        lines += (_setting(f"mac.{tomlkit.key(node.name).as_string()}", node.mac) for node in group)
    if first.left_out:
        yield "# These need their BMCs. Fill in the login, and uncomment the group."
    yield from (f"# {line}" if first.left_out else line for line in lines)


def _bmc(request: Request, group: list[NodePlan]) -> Iterator[str]:
    yield _setting("bmc.user", request.bmc_user or "USER")
    yield _setting("bmc.password_file", str(request.bmc_password_file or "bmc_password"))
    if group[0].redfish in (Redfish.UNTRUSTED, Redfish.UNTRUSTED_ALONE):
        yield "# " + _setting("bmc.verify_tls", False, 'for "redfish", unless bmc.ca_file has their certificates')
    if pattern := pattern_of(group[0].bmc, group[0].name):
        yield _setting("bmc.address", pattern)
    else:
        yield from (_setting(f"bmc.address.{tomlkit.key(node.name).as_string()}", node.bmc) for node in group)


def _setting(key: str, value: Any, remark: str = "") -> str:
    line = f"{key} = {tomlkit.item(value).as_string()}"
    # tomlkit leaves some characters that a terminal would not take.
    line = "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in line)
    return f"{line:{_REMARK_COLUMN}} # {remark}" if remark else line


def check_destination(path: Path, *, may_replace: bool) -> None:
    target = Path(os.path.realpath(path))
    if os.access(target, os.F_OK) and not target.is_file():
        raise UsageError(f"{path} is not a file; name one with --config, or use --print")
    if os.path.lexists(path) and not may_replace:
        raise _exists(path)
    folder = next(parent for parent in target.parents if os.access(parent, os.F_OK))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UsageError(f"{path}: this user cannot write in {folder}; name another file with --config, or use --print")


def save(path: Path, text: str, *, may_replace: bool) -> Path | None:
    """Returns where the old file was kept."""
    target, backup = Path(os.path.realpath(path)), None  # a link stays a link
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".init-") as folder:
            new = Path(folder, target.name)
            with new.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            new.chmod(NEW_FILE_MODE)
            if may_replace and target.exists():
                shutil.copymode(target, new)
                with contextlib.suppress(PermissionError):
                    os.chown(new, target.stat().st_uid, target.stat().st_gid)
                backup = back_up(target)
                new.replace(target)
            else:
                try:
                    target.hardlink_to(new)  # unlike a rename, it fails if the file was made while we asked the nodes
                except FileExistsError:
                    raise _exists(target) from None
    except OSError as error:
        raise GridnapError(f"{path}: cannot write the settings: {error.strerror}") from None
    return backup


def _exists(path: Path) -> UsageError:
    return UsageError(f"{path} exists; --force replaces it and keeps a copy, and --update adds new nodes to it")
