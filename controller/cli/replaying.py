"""The `replay` command. Every command loads this module, so it imports the work only when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_PAGE = Path("gridnap-replay.html")


class PolicyKind(StrEnum):
    ALWAYS_ON = "always-on"
    TIMEOUT = "timeout"
    ADAPTIVE = "adaptive"


def _option(flag: str, metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False, **more)


def replay(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="SWF, Grid Engine accounting, sacct -P or OAR history.")],
    nodes: Annotated[str | None, _option("--nodes", "N", "How many; 40,8 makes two groups.")] = None,
    cores: Annotated[str | None, _option("--cores-per-node", "C", "For all groups, or for each: 16,64.")] = None,
    whole_nodes: Annotated[bool, _option("--whole-nodes", None, "Jobs do not share a node.")] = False,
    watts: Annotated[str | None, _option("--watts", "IDLE/BUSY/OFF", "Else 95/190/10. Or one for each group.")] = None,
    boot: Annotated[str | None, _option("--boot", "D", "How long a boot takes; else as measured, else 150s.")] = None,
    policy: Annotated[
        PolicyKind | None, _option("--policy", None, "Only this one; else all are compared.", case_sensitive=False)
    ] = None,
    idle: Annotated[str | None, _option("--idle", "D", "The timeout, or several: 5m,1h.")] = None,
    spare: Annotated[int | None, _option("--spare", "K", "Keep so many nodes ready.", min=0)] = None,
    delay_budget: Annotated[
        str | None, _option("--delay-budget", "D", "The adaptive policy's mean boot delay, or several: 10s,40s.")
    ] = None,
    events: Annotated[Path | None, _option("--events", "FILE", "Write every sleep and wake there, as CSV.")] = None,
    page: Annotated[
        Path | None, _option("--html", "FILE", f"Write the plot there; a comparison's goes to {DEFAULT_PAGE}.")
    ] = None,
    prime: Annotated[
        bool, _option("--prime", None, "Hand what the adaptive policy has learned to the daemon.")
    ] = False,
    cluster: Annotated[str | None, _option("--cluster", "NAME", "Which, if the settings have several.")] = None,
    config: Annotated[Path | None, _option("--config", "FILE", "Use its nodes, watts and limits.")] = None,
    as_json: Annotated[bool, _option("--json", None, "Print JSON, and nothing else, on standard output.")] = False,
) -> None:
    """Show what each policy would have saved and cost on a job log. Switches nothing."""
    from controller.cli import replay_site
    from controller.cli.replay_run import Outputs, PolicyFlags, run_replay
    from controller.cli.replay_site import listed
    from controller.settings.values import parse_duration

    site = replay_site.SiteFlags(
        nodes=listed("--nodes", nodes, replay_site.parse_count),
        cores=listed("--cores-per-node", cores, replay_site.parse_count),
        watts=listed("--watts", watts, replay_site.parse_watts),
        boots_s=listed("--boot", boot, replay_site.parse_boot),
        whole_nodes=whole_nodes,
    )
    policies = PolicyFlags(
        kind=policy.value if policy else "adaptive" if prime else None,
        idles_s=listed("--idle", idle, parse_duration),
        budgets_s=listed("--delay-budget", delay_budget, parse_duration),
        spare=spare,
    )
    usual_page = None if policies.kind or as_json else DEFAULT_PAGE
    run_replay(log, site, policies, Outputs(events, page, usual_page, as_json, prime), config, cluster)
