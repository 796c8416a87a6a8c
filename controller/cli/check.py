"""`gridnap check`."""

import dataclasses
from collections.abc import Iterator

import typer

from controller.cli.options import Config, Json
from controller.cli.output import finding_lines, show
from controller.errors import UsageError
from controller.model.api import Document
from controller.model.findings import Finding
from controller.settings.file import locate


def check(config: Config = None, as_json: Json = False) -> None:
    """Test the settings, the rights in the engine, and the hardware. Switches nothing."""
    from controller.daemon.checks.reload_trial import check_reload
    from controller.daemon.checks.secret_files import exposed_settings
    from controller.daemon.checks.site import run_checks
    from controller.settings.loading import load_settings

    try:
        settings = load_settings(config)
    except UsageError as error:
        show({"findings": [dataclasses.asdict(Finding(line)) for line in str(error).splitlines()]}, [], as_json)
        raise
    found = [*exposed_settings(locate(config)), *check_reload(locate(config), settings)]
    found += run_checks(settings, asks_daemon=True)
    findings = list(map(dataclasses.asdict, found))
    show({"findings": findings}, _lines(findings), as_json)
    if any(finding.is_fault for finding in found):
        raise typer.Exit(1)


def _lines(findings: list[Document]) -> Iterator[str]:
    for finding in findings:
        yield from finding_lines(finding, "fault: " if finding["is_fault"] else "advice: ")
    faults = sum(finding["is_fault"] for finding in findings)
    yield f"{faults} fault{'s' * (faults > 1)} found." if faults else "No fault found."
