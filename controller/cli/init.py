"""`gridnap init`."""

import dataclasses
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from controller.cli.options import Json
from controller.cli.output import finding_lines, fold, note, show
from controller.errors import GridnapError, UsageError
from controller.model.api import Document
from controller.model.engines import engine_choices
from controller.model.findings import Finding
from controller.settings.file import locate

MAX_SHOWN_FINDINGS = 40


def init(
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Write this; else $GRIDNAP_CONFIG, else /etc/gridnap/gridnap.toml.")
    ] = None,
    update: Annotated[bool, Option("--update", help="Add the nodes that the file lacks, and keep the rest.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the file, and keep the old one beside it.")] = False,
    only_print: Annotated[bool, Option("--print", help="Print the settings, and write nothing.")] = False,
    as_json: Json = False,
    engine: Annotated[
        str | None, Option("--engine", metavar="ENGINE", help=f"{engine_choices()}; else the one that answers.")
    ] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The cluster's name. With --update, only that cluster.")
    ] = None,
    master: Annotated[str | None, Option(metavar="HOST", help="Run the engine's commands there, over SSH.")] = None,
    env: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="For the engine's commands. Repeatable.")
    ] = None,
    nodes: Annotated[str | None, Option(metavar="RANGE", help="Only these, such as node[01-40].")] = None,
    inventory: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="A CSV, ethers or Grid'5000 JSON file, or a folder of them. Repeatable."),
    ] = None,
    offline: Annotated[bool, Option("--offline", help="Ask no engine and no node; use the inventory alone.")] = False,
    ssh_user: Annotated[str | None, Option(metavar="USER", help="The login on the nodes; else root.")] = None,
    ssh_port: Annotated[int | None, Option(metavar="PORT", help="Their sshd's port; else 22.")] = None,
    ssh_key: Annotated[Path | None, Option(metavar="FILE", help="Else the agent's and ~/.ssh's keys.")] = None,
    ssh_known_hosts: Annotated[Path | None, Option(metavar="FILE", help="Else ~/.ssh/known_hosts.")] = None,
    ssh_jump: Annotated[list[str] | None, Option(metavar="HOST", help="As for ssh -J. Repeatable.")] = None,
    ssh_client: Annotated[str | None, Option(metavar="CLIENT", help="system, or else paramiko.")] = None,
    no_ssh: Annotated[bool, Option("--no-ssh", help="Use no SSH, now or in the settings.")] = False,
    bmc_user: Annotated[str | None, Option(metavar="USER", help="The login of the BMCs.")] = None,
    bmc_password_file: Annotated[Path | None, Option(metavar="FILE", help="Holds its password.")] = None,
    state_dir: Annotated[Path | None, Option(metavar="FOLDER", help="Else /var/lib/gridnap.")] = None,
) -> None:
    """Write settings from a live engine, the nodes themselves, and inventory files."""
    from controller.inventory.first_settings import write_settings
    from controller.inventory.request import Request, parse_environment

    given = {"user": ssh_user, "port": ssh_port, "jump": ssh_jump or None, "client": ssh_client}
    files = {"key_file": _absolute(ssh_key), "known_hosts": _absolute(ssh_known_hosts)}
    ssh_keys = {key: value for key, value in given.items() if value is not None}
    ssh_keys |= {key: str(path) for key, path in files.items() if path}
    document: Document = {"path": None, "backup": None, "engine": None, "settings": None, "nodes": [], "findings": []}
    document["difference"] = None
    try:
        if update:
            given_too: Document = {"--force": force, "--engine": engine, "--master": master, "--env": env}
            given_too |= {"--no-ssh": no_ssh, "--state-dir": state_dir, "the --ssh flags": ssh_keys}
            if flags := [flag for flag, value in given_too.items() if value]:
                raise UsageError(f"--update keeps the file, and goes by what it says; drop {', '.join(flags)}")
        if no_ssh and ssh_keys:
            raise UsageError("--no-ssh contradicts the other --ssh flags; drop it, or them")
        request = Request(
            engine=engine and engine.strip().lower(),
            name="main" if name is None else name,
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
        if update:
            from controller.daemon.claimed_nodes import claimed_nodes
            from controller.inventory.added_nodes import Update

            Update(request, locate(config), claimed_nodes, note).run(name or "", document, saves=not only_print)
        else:
            write_settings(request, None if only_print else locate(config), document, note, may_replace=force)
    except GridnapError as error:
        if as_json:
            document["findings"] += [dataclasses.asdict(Finding(line)) for line in str(error).splitlines()]
        _show(document, as_json)
        raise
    _show(document, as_json)


def _absolute(path: Path | None) -> Path | None:
    """In the settings, a relative path would start at their folder and not here."""
    return path and Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path's own raises for an unknown user)


def _show(document: Document, as_json: bool) -> None:
    findings = [] if as_json else document["findings"]
    for finding in findings[:MAX_SHOWN_FINDINGS]:
        for line in finding_lines(finding):
            note(line)
    if len(findings) > MAX_SHOWN_FINDINGS:
        note(f"and {len(findings) - MAX_SHOWN_FINDINGS} more; --print --json lists them all")
    show(document, (_outcome if document["difference"] is None else _outcome_of_update)(document), as_json)


def _outcome(document: Document) -> Iterator[str]:
    if not document["path"]:
        yield from (document["settings"] or "").splitlines()
        return
    names = [node["name"] for node in document["nodes"] if not node["left_out"]]
    yield f"Wrote {document['path']} for {len(names)} of {len(document['nodes'])} nodes: {fold(names)}"
    if document["backup"]:
        yield f"The old file is {document['backup']}."
    flag = _config_flag(document["path"])
    yield f"Next: `gridnap check{flag}`, then `gridnap run{flag}`. It is a dry run until `gridnap go-live{flag}`."


def _outcome_of_update(document: Document) -> Iterator[str]:
    yield from document["difference"].expandtabs().splitlines() or ["There is no node to add."]
    if document["path"]:
        names = [node["name"] for node in document["nodes"] if not node["left_out"]]
        flag = _config_flag(document["path"])
        yield f"Added {fold(names)} to {document['path']}. The old file is {document['backup']}."
        yield f"Next: `gridnap check{flag}`, then `gridnap reload{flag}`."


def _config_flag(path: str) -> str:
    return "" if Path(path) == locate(None).absolute() else f" --config {shlex.quote(path)}"
