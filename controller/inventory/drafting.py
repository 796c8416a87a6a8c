"""A plan as the text of a settings file."""

import json
import re
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from controller.errors import UsageError
from controller.inventory.gathering import Entry, Plan
from controller.inventory.lookups import pattern_of
from controller.inventory.request import Request
from controller.names import fold
from controller.settings.loading import load_settings

COMMENT_WIDTH = 118
_REMARK_COLUMN = 36


def draft(request: Request, plan: Plan) -> str:
    lines = [*_top(request), *_cluster(request, plan)]
    for group in sorted(_groups(plan), key=lambda group: group[0].awaits_bmc_login):
        lines += ["", *_group(request, group)]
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
    yield _setting("dry_run", True, "decide and log, but switch nothing; remove it when the log looks right")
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
    yield from (_setting(f"environment.{_key(name)}", value) for name, value in plan.environment.items())
    yield _setting("delay_budget", "20s", "the mean wait for boots that users accept; `gridnap replay` helps to choose")
    yield _setting("idle", "10m", "the timeout, until the policy has seen enough jobs")
    remark = "idle nodes kept awake" + "; with 0, qrsh fails once all nodes sleep" * (plan.engine == "sge")
    yield "# " + _setting("spare", 1, remark)
    if findings := [*plan.omissions, *(note for note in plan.notes if note.is_fault)]:
        yield ""
    for finding in findings:
        yield from _comment(f"{fold(finding.nodes)}: {finding.problem}" + f"; {finding.mend}" * bool(finding.mend))


def _groups(plan: Plan) -> list[list[Entry]]:
    alike = defaultdict(list)
    for entry in sorted(plan.entries, key=_in_number_order):
        means = entry.means
        if entry.wake:
            bmc = bool(means.bmc), pattern_of(means.bmc, means.node)
            broadcast = means.broadcast if "wol" in entry.wake else ""
            alike[entry.sleep, entry.wake, entry.awaits_bmc_login, means.wakes_on_lan, broadcast, bmc].append(entry)
    return list(alike.values())


def _in_number_order(entry: Entry) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), entry.means.node)


def _group(request: Request, group: list[Entry]) -> Iterator[str]:
    first, ssh = group[0], request.ssh_keys or {}
    lines = ["[[cluster.nodes]]", _setting("names", fold(entry.means.node for entry in group))]
    doubt = "their cards deny that they can" if "wol" in first.wake and not first.means.wakes_on_lan else ""
    lines += [_setting("sleep", first.sleep), _setting("wake", first.wake, doubt)]
    if "ssh" in first.sleep:
        sudo = "" if ssh.get("user", "root") == "root" else "sudo -n "
        is_root_unsure = ssh.get("client") == "system" and "user" not in ssh
        remark = "run on the node" + "; unless ssh logs in as root, begin it with sudo -n" * is_root_unsure
        lines.append(_setting("sleep_command", f"{sudo}systemctl poweroff", remark))
    if "wol" in first.wake and first.means.broadcast:
        lines.append(_setting("broadcast", first.means.broadcast))
    lines.append("# watts = { idle = 95, busy = 190, off = 10 }    # your own figures make the reports true")
    if first.means.bmc and "ipmi" in first.wake:
        lines += _bmc(request, group)
    elif first.means.bmc:
        lines.append('# To use the BMCs, fill in their login, uncomment these, and add "ipmi" to sleep and wake.')
        lines += (f"# {line}" for line in _bmc(request, group))
    if "wol" in first.wake:
        lines += (_setting(f"mac.{_key(entry.means.node)}", entry.means.mac) for entry in group)
    if first.awaits_bmc_login:
        yield "# These need their BMCs. Fill in the login, and uncomment the group."
    yield from (f"# {line}" if first.awaits_bmc_login else line for line in lines)


def _bmc(request: Request, group: list[Entry]) -> Iterator[str]:
    yield _setting("bmc.user", request.bmc_user or "USER")
    yield _setting("bmc.password_file", str(request.bmc_password_file or "bmc_password"))
    if pattern := pattern_of(group[0].means.bmc, group[0].means.node):
        yield _setting("bmc.address", pattern)
    else:
        yield from (_setting(f"bmc.address.{_key(entry.means.node)}", entry.means.bmc) for entry in group)


def _setting(key: str, value: object, remark: str = "") -> str:
    line = f"{key} = {_value(value)}"
    return f"{line:{_REMARK_COLUMN}} # {remark}" if remark else line


def _value(value: object) -> str:
    """JSON spells these values as TOML does, but leaves some characters that TOML or a terminal would not take."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _comment(text: str) -> list[str]:
    plain = "".join(character if character.isprintable() else "?" for character in text)
    return textwrap.wrap(
        plain,
        COMMENT_WIDTH,
        initial_indent="# ",
        subsequent_indent="#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )
