"""`gridnap status`."""

from collections.abc import Iterator
from pathlib import Path

from controller.cli.options import Config, Json
from controller.cli.output import alike, fold, show, table
from controller.daemon import client
from controller.errors import GridnapError
from controller.model.api import Document
from controller.model.provenance import baselines, provenance
from controller.settings.file import HOW_TO_LIST, find_state_dir
from controller.text import other

MAX_SHOWN_JOBS = 20


def status(config: Config = None, as_json: Json = False) -> None:
    """Show nodes, slots, watts and waiting work."""
    document = ask_or_name_sleepers(config, "status")
    show(document, status_lines(document), as_json)


def ask_or_name_sleepers(config: Path | None, command: str, **arguments: str) -> Document:
    try:
        return client.call(find_state_dir(config), command, **arguments)
    except client.NoDaemonError as error:
        from controller.daemon.offline.sleepers import describe_sleepers

        raise GridnapError("\n".join([str(error), *describe_sleepers(config)])) from None


def status_lines(document: Document) -> Iterator[str]:
    if document["simulated"]:
        yield "This cluster is simulated."
    if document["dry_run"]:
        yield "This is a dry run: nothing is switched."
    yield from (f"note: {notice}" for notice in document.get("withheld", ()))
    yield from (f"warning: {warning}" for warning in document["warnings"])
    if unlisted := document.get("unlisted_nodes"):
        yield f"note: {fold(unlisted)}: in the engine, but not in the settings, so never put to sleep; {HOW_TO_LIST}"
    for cluster in document["clusters"]:
        yield from _cluster_lines(cluster)
    yield ""
    rows = [(names, state, _watts(nodes), reason) for names, state, reason, nodes in alike(document["nodes"])]
    yield from table(("NODES", "STATE", "WATTS", "WHY"), rows)
    if jobs := document["jobs"][:MAX_SHOWN_JOBS]:
        yield ""
        job_name = "{cluster}:{id}" if len(document["clusters"]) > 1 else "{id}"
        rows = [(job_name.format(**job), job["user"], job["state"], job["reason"]) for job in jobs]
        yield from table(("JOB", "USER", "STATE", "WHY"), rows)
        waiting = sum(cluster["waiting_jobs"] for cluster in document["clusters"])
        if more := (len(document["jobs"]) if document.get("withheld") else waiting) - len(jobs):
            yield f"and {more} more; `gridnap why JOB` tells of any"


def _cluster_lines(cluster: Document) -> Iterator[str]:
    if cluster["reading_age_s"] is None and not cluster["reading_error"]:
        yield f"{cluster['name']}: its engine has not answered yet, so nodes and jobs are not counted"
        return
    watts, used_kwh = cluster["watts"], cluster["used_kwh"]
    now, so_far = provenance(cluster["measured_watts"], watts), provenance(cluster["measured_kwh"], used_kwh)
    against = baselines(cluster["saved_kwh_by_baseline"])
    nodes = "{machines_on} on, {machines_asleep} asleep".format(**cluster) + other(cluster["machines_other"])
    slots = "{slots_used} used, {slots_wasted} wasted, {slots_asleep} asleep".format(**cluster)
    yield f"{cluster['name']}: {nodes}; {cluster['waiting_jobs']} waiting jobs"
    if closed := cluster.get("closed_for_packing"):
        yield f"  packing: {closed} of the nodes that are on {'takes' if closed == 1 else 'take'} no new jobs for now"
    yield f"  slots: {slots}{other(cluster['slots_other'])}"
    yield f"  {watts:.0f} W ({now}) against {cluster['always_on_watts']:.0f} W always-on (estimated)"
    yield f"  in this run: {used_kwh:.3f} kWh used ({so_far}), {cluster['saved_kwh']:z.3f} kWh saved ({against})"
    if cluster.get("delay_budget_s") is not None:
        yield "  boot delay: {mean_boot_delay_s:.1f}s a job, of a budget of {delay_budget_s:g}s".format(**cluster)


def _watts(nodes: list[Document]) -> str:
    watts = sum(node["watts"] for node in nodes)
    measured = [node["watts"] for node in nodes if node["watts_source"] == "measured"]
    if len(measured) == len(nodes):
        return f"{watts:.0f} measured"
    return f"{watts:.0f} {provenance(sum(measured), watts)}" if watts else ""
