"""The `init` command. Every command loads this module, so it imports the work only when it runs."""

import dataclasses
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from controller.cli import render
from controller.errors import GridnapError, UsageError
from controller.model.engines import engine_choices
from controller.model.findings import Finding
from controller.settings.file import locate
from controller.text import printable

if TYPE_CHECKING:
    from controller.inventory.node_plan import NodePlan
    from controller.inventory.request import Request

MAX_SHOWN_FINDINGS = 40


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


def init(
    config: Annotated[
        Path | None, _option("--config", "FILE", "Write this; else $GRIDNAP_CONFIG, else /etc/gridnap/gridnap.toml.")
    ] = None,
    force: Annotated[bool, _option("--force", None, "Replace the file, and keep the old one beside it.")] = False,
    only_print: Annotated[bool, _option("--print", None, "Print the settings, and write nothing.")] = False,
    as_json: Annotated[bool, _option("--json", None, "Print JSON, and nothing else, on standard output.")] = False,
    engine: Annotated[
        str | None, _option("--engine", "ENGINE", f"{engine_choices()}; else the one that answers.")
    ] = None,
    name: Annotated[str, _option("--name", "NAME", "The cluster's name.")] = "main",
    master: Annotated[str | None, _option("--master", "HOST", "Run the engine's commands there, over SSH.")] = None,
    env: Annotated[list[str] | None, _option("--env", "NAME=VALUE", "For the engine's commands. Repeatable.")] = None,
    nodes: Annotated[str | None, _option("--nodes", "RANGE", "Only these, such as node[01-40].")] = None,
    inventory: Annotated[
        list[Path] | None,
        _option("--inventory", "PATH", "A CSV, ethers or Grid'5000 JSON file, or a folder of them. Repeatable."),
    ] = None,
    offline: Annotated[bool, _option("--offline", None, "Ask no engine and no node; use the inventory alone.")] = False,
    ssh_user: Annotated[str | None, _option("--ssh-user", "USER", "The login on the nodes; else root.")] = None,
    ssh_port: Annotated[int | None, _option("--ssh-port", "PORT", "Their sshd's port; else 22.")] = None,
    ssh_key: Annotated[Path | None, _option("--ssh-key", "FILE", "Else the agent's and ~/.ssh's keys.")] = None,
    ssh_known_hosts: Annotated[Path | None, _option("--ssh-known-hosts", "FILE", "Else ~/.ssh/known_hosts.")] = None,
    ssh_jump: Annotated[list[str] | None, _option("--ssh-jump", "HOST", "As for ssh -J. Repeatable.")] = None,
    ssh_client: Annotated[str | None, _option("--ssh-client", "CLIENT", "system, or else paramiko.")] = None,
    no_ssh: Annotated[bool, _option("--no-ssh", None, "Use no SSH, now or in the settings.")] = False,
    bmc_user: Annotated[str | None, _option("--bmc-user", "USER", "The login of the BMCs.")] = None,
    bmc_password_file: Annotated[Path | None, _option("--bmc-password-file", "FILE", "Holds its password.")] = None,
    state_dir: Annotated[Path | None, _option("--state-dir", "FOLDER", "Else /var/lib/gridnap.")] = None,
) -> None:
    """Write settings from a live engine, the nodes themselves, and inventory files."""
    from controller.inventory.request import Request, parse_environment

    given = {"user": ssh_user, "port": ssh_port, "jump": ssh_jump or None, "client": ssh_client}
    files = {"key_file": _absolute(ssh_key), "known_hosts": _absolute(ssh_known_hosts)}
    ssh_keys = {key: value for key, value in given.items() if value is not None}
    ssh_keys |= {key: str(path) for key, path in files.items() if path}
    document: render.Document = {"path": None, "backup": None, "engine": None, "settings": None}
    document |= {"nodes": [], "findings": []}
    try:
        if no_ssh and ssh_keys:
            raise UsageError("--no-ssh contradicts the other --ssh flags; drop it, or them")
        request = Request(
            engine=engine and engine.strip().lower(),
            name=name,
            master=master,
            environment=parse_environment(env or []),
            nodes=nodes,
            ssh_keys=None if no_ssh else ssh_keys,
            state_dir=_absolute(state_dir),
            bmc_user=bmc_user,
            bmc_password_file=_absolute(bmc_password_file),
            inventory=inventory or [],
            is_offline=offline,
        )
        _carry_out(request, None if only_print else locate(config), document, may_replace=force)
    except GridnapError as error:
        if as_json:
            document["findings"] += [dataclasses.asdict(Finding(line)) for line in str(error).splitlines()]
        _show(document, as_json=as_json)
        raise
    _show(document, as_json=as_json)


def _absolute(path: Path | None) -> Path | None:
    """In the settings, a relative path would start at their folder and not here."""
    return path and Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path's own raises for an unknown user)


def _carry_out(request: "Request", path: Path | None, document: render.Document, *, may_replace: bool) -> None:
    """Fills in the document as it goes, so that a failure still tells what was found."""
    from controller.inventory.plan import make_plan
    from controller.inventory.request import check_request
    from controller.inventory.settings_file import check_destination, draft, save

    if path:
        check_destination(path, may_replace=may_replace)
    check_request(request)
    plan = make_plan(request, lambda line: print(line, file=sys.stderr))
    notes = sorted(plan.notes, key=lambda note: not note.is_fault)
    document["engine"] = plan.engine
    document["nodes"] = [_describe(node) for node in sorted(plan.nodes, key=lambda node: node.name)]
    document["findings"] = [dataclasses.asdict(finding) for finding in (*plan.omissions, *notes)]
    if not plan.switched:
        raise GridnapError("no node can be both put to sleep and woken, so no settings were written")
    text = draft(request, plan)
    if path:
        backup = save(path, text, may_replace=may_replace)
        document |= {"path": str(path.absolute()), "backup": backup and str(backup)}
    document["settings"] = text


def _describe(node: "NodePlan") -> render.Document:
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


def _show(document: render.Document, *, as_json: bool) -> None:
    if not as_json:
        for line in _findings(document["findings"]):
            print(printable(line), file=sys.stderr)
    render.show(document, _outcome, as_json=as_json)


def _findings(findings: list[render.Document]) -> Iterator[str]:
    from controller.names import fold

    for finding in findings[:MAX_SHOWN_FINDINGS]:
        yield (f"{fold(finding['nodes'])}: " if finding["nodes"] else "") + finding["problem"]
        if finding["mend"]:
            yield f"  mend: {finding['mend']}"
    if len(findings) > MAX_SHOWN_FINDINGS:
        yield f"and {len(findings) - MAX_SHOWN_FINDINGS} more; --print --json lists them all"


def _outcome(document: render.Document) -> Iterator[str]:
    from controller.names import fold

    if not document["path"]:
        yield from (document["settings"] or "").splitlines()
        return
    names = [node["name"] for node in document["nodes"] if not node["left_out"]]
    yield f"Wrote {document['path']} for {len(names)} of {len(document['nodes'])} nodes: {fold(names)}"
    if document["backup"]:
        yield f"The old file is {document['backup']}."
    flag = "" if Path(document["path"]) == locate(None).absolute() else f" --config {shlex.quote(document['path'])}"
    yield f"Next: `gridnap check{flag}`, then `gridnap run{flag}`. It is a dry run until you remove dry_run."
