"""Plays a log under several policies, and sums them up. docs/replay.md lists the fields that are promised."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from controller.errors import UsageError
from controller.model.api import Document
from controller.model.history import JOULES_PER_KWH
from controller.replay.job_columns import JobColumns
from controller.replay.logs.records import JobLog, LoggedJob
from controller.replay.parallel import Progress, run_all
from controller.replay.player import Result, play
from controller.replay.site import Policy, Site

DAY_S = 86400.0
ALWAYS_ON = Policy("always-on")
PEERS_BY_IDLE_S = {
    0.0: "cocluto, LSF",
    300.0: "CycleCloud",
    600.0: "OAR",
    1800.0: "CLUES, OpenPBS",
    3600.0: "Slurm_tools",
}
# Rough shares of the time that a replay takes
_COSTS, _COST_OF_PACKING = {"always-on": 0.5, "timeout": 1.0, "adaptive": 8.0}, 1.5


class Comparison(NamedTuple):
    document: Document
    chosen: Result


def compare(
    log: JobLog,
    site: Site,
    policies: Sequence[Policy],
    chosen: Policy,
    *,
    keeps_switchings: bool = False,
    progress: Progress = lambda share: None,
) -> Comparison:
    """The chosen policy's figures also stand at the top of the document."""
    jobs, site = fitting_jobs(log.jobs, site), site.in_zone(log.zone)
    # The baseline has as few nodes in use as any engine could, so that its waste is all that can be saved.
    baseline = dataclasses.replace(site, spreads_jobs=False)
    runs = [(baseline if policy == ALWAYS_ON else site, policy) for policy in dict.fromkeys([*policies, ALWAYS_ON])]
    is_packed = site.is_packed_by_us and chosen != ALWAYS_ON
    runs += [(site.without_packing(), chosen)] * is_packed
    columns, kept = JobColumns(jobs), next(run for run in runs if run[1] == chosen) if keeps_switchings else None
    tasks = [functools.partial(play, run[0], columns, run[1], keeps_switchings=run is kept) for run in runs]
    played = run_all(tasks, progress, [_cost(*run) for run in runs])
    unpacked = played.pop() if is_packed else None
    results = {result.policy: result for result in played}
    always_on, nodes, slots = results[ALWAYS_ON], len(site.slots), sum(site.slots.values())
    cores = set(site.slots.values())
    document = {
        "format": log.format,
        "jobs": len(jobs),
        "days": always_on.seconds / DAY_S,
        "nodes": nodes,
        "cores": slots,
        "cores_per_node": min(cores) if len(cores) == 1 else None,
        "whole_nodes": site.whole_nodes,
        "placement": ("spread" if site.spreads_jobs else "packed") if site.shares_nodes else None,
        "site_limits": not site.is_ideal,
        "load": sum(job.slots * job.run_s for job in jobs) / slots / always_on.seconds,
        "always_on_kwh": always_on.joules / JOULES_PER_KWH,
        "floor_kwh": (always_on.joules - always_on.wasted_joules) / JOULES_PER_KWH,
        **_figures(results[chosen], always_on, site),
        "policies": [_figures(results[policy], always_on, site) for policy in policies],
        "without_packing": unpacked and _figures(unpacked, always_on, site),
        "skipped": _skipped(log, len(log.jobs) - len(jobs), slots),
        "notes": [*log.notes, *_spread_note(jobs, site)],
    }
    return Comparison(document, results[chosen])


def _cost(site: Site, policy: Policy) -> float:
    return _COSTS[policy.kind] + _COST_OF_PACKING * site.is_packed_by_us


def fitting_jobs(jobs: Sequence[LoggedJob], site: Site) -> list[LoggedJob]:
    sizes, slots = set(site.slots.values()), sum(site.slots.values())
    if site.whole_nodes:
        # Among unlike nodes, only the choice of nodes tells how far a job is rounded up.
        unit, smallest = math.gcd(*sizes), min(sizes)
        jobs = [
            job._replace(slots=max(math.ceil(job.slots / unit) * unit, (job.node_count or 0) * smallest))
            for job in jobs
        ]
    if fitting := [job for job in jobs if job.slots <= slots]:
        return fitting
    raise UsageError(
        f"no job of the log fits the cluster's {slots} cores: the smallest takes {min(job.slots for job in jobs)}; "
        "check --nodes and --cores-per-node"
    )


def _spread_note(jobs: Sequence[LoggedJob], site: Site) -> list[str]:
    largest = max(site.slots.values())
    spread = 0 if site.whole_nodes else sum((job.node_count or 0) > math.ceil(job.slots / largest) for job in jobs)
    note = f"{spread:,} of the jobs ran on more nodes than here, which overstates the saving; compare --whole-nodes."
    return [note] if spread else []


def _figures(result: Result, always_on: Result, site: Site) -> Document:
    policy, nodes = result.policy, len(site.slots)
    # Among unlike nodes, a policy's choice of them may take it below the floor. Its empty nodes are still waste.
    above_floor_joules = result.joules - always_on.joules + always_on.wasted_joules
    wasted_joules = max(above_floor_joules, result.wasted_joules) if site.spreads_jobs else result.wasted_joules
    is_plain_timeout = policy.kind == "timeout" and not (policy.spare or policy.by_hours or policy.free_slot)
    return {
        "policy": policy.kind,
        "label": policy.label,
        "used_by": PEERS_BY_IDLE_S.get(policy.idle_s or 0.0) if is_plain_timeout else None,
        "idle_s": policy.idle_s,
        "delay_budget_s": policy.delay_budget_s,
        "spare": policy.spare,
        "energy_kwh": result.joules / JOULES_PER_KWH,
        "saved_kwh": (always_on.joules - result.joules) / JOULES_PER_KWH,
        "idle_waste_share": wasted_joules / always_on.wasted_joules if always_on.wasted_joules else 1.0,
        "mean_boot_delay_s": result.mean_boot_delay_s,
        "mean_wait_s": result.mean_wait_s,
        "cycles_per_node_day": result.boots / nodes / (result.seconds / DAY_S),
    }


def _skipped(log: JobLog, too_large: int, slots: int) -> list[Document]:
    skipped: list[Document] = [
        {"reason": reason, "count": own.count, "first_line": own.first_line} for reason, own in log.skipped.items()
    ]
    if too_large:
        skipped.append({"reason": f"larger than the cluster's {slots} cores", "count": too_large, "first_line": None})
    return sorted(skipped, key=lambda entry: -entry["count"])
