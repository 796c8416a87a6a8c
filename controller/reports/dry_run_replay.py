"""Replays what the dry runs saw. `dry_run` runs this as a program: a pickled question in, and JSON out."""

import bisect
import dataclasses
import json
import os
import pickle
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from controller.clock import format_duration
from controller.errors import GridnapError
from controller.ledger.database import Ledger
from controller.model.history import JOULES_PER_KWH
from controller.names import fold
from controller.replay.fast.loop import FastLoop
from controller.replay.player import collecting_garbage_rarely
from controller.replay.replayed_cluster import ReplayedCluster
from controller.replay.scheduler import Run
from controller.replay.site import USUAL_BOOT_S, Policy, Site, changed, keeps_only_a_free_slot, set_by_hours
from controller.reports.dry_run_records import Seen, read_seen
from controller.settings.schema import ClusterSettings, Settings
from controller.tariffs.rates import Step

WARM_UP_S = 86400.0  # before the period, so that it does not begin with every node on
_METHOD = (
    "This is a replay, not a saving: nothing was switched. The jobs that the dry run saw were played on simulated "
    "nodes, under today's settings.",
    "Each job comes when it was seen to start, and is placed on any nodes by its slots alone. Jobs that need "
    "particular nodes or much memory would save less.",
    "It assumes that every sleep and wake works, with no first proof, veto, pause or power cap. Nodes that were held, "
    "disabled or silent save nothing, and neither does time that the dry run did not watch.",
    "The always-on energy is what the dry run recorded. The saving is against the idle watts in the settings, "
    "and has no PUE in it.",
)


@dataclass
class _Totals:
    jobs: int = 0
    sleeps: int = 0
    always_on_kwh: float = 0.0
    watched_s: float = 0.0  # of the cluster that was watched longest
    delays_s: list[float] = field(default_factory=list)
    savings: list[tuple[float, float]] = field(default_factory=list)  # from when, and the kWh; each within one rate


class _TimedWorld(ReplayedCluster):
    def __init__(self, site: Site, seen: Seen, start_s: float) -> None:
        super().__init__(site, seen.jobs, begins_at=seen.watched[0][0])
        self.delays_s: list[float] = []
        self._newcomers, self._start_s = seen.newcomers, start_s

    def _start(self, run: Run) -> None:
        super()._start(run)
        if run.job.id in self._newcomers and self.now >= self._start_s:
            self.delays_s.append(self.now - run.granted_at)


def replay(
    settings: Settings, start_s: float, end_s: float, prices: Sequence[Step], carbon: Sequence[Step]
) -> dict[str, Any]:
    totals, method, ledger = _Totals(), list(_METHOD), Ledger(settings)
    cuts_s = sorted({step.start_s for step in (*prices, *carbon)})
    for own in settings.clusters:
        with ledger.reading() as connection:
            seen = read_seen(connection, own.name, own.groups, start_s - WARM_UP_S, start_s, end_s)
        totals.jobs += seen.job_count
        totals.always_on_kwh += seen.used_kwh
        totals.watched_s = max(totals.watched_s, sum(max(b - max(a, start_s), 0) for a, b in seen.watched))
        if seen.watched and seen.slots:
            site = _site(own, seen)
            policy = Policy(
                own.policy,
                own.idle_s,
                own.delay_budget_s,
                own.spare or 0,
                set_by_hours(own),
                keeps_only_a_free_slot(own),
            )
            _play(site, policy, seen, start_s, cuts_s, totals)
            method += _assumptions(site, policy, seen)
        if left_out := own.groups.keys() - seen.slots.keys():
            method.append(f"{own.name}: {fold(left_out)} left out, as never seen in use.")
    saved_kwh = sum(kwh for _, kwh in totals.savings)
    money, grams = _rated(totals, prices, "price", method), _rated(totals, carbon, "carbon figure", method)
    return {
        "jobs": totals.jobs,
        "saved_kwh": saved_kwh,
        "used_kwh": max(totals.always_on_kwh - saved_kwh, 0.0),
        "always_on_kwh": totals.always_on_kwh,
        "mean_boot_delay_s": statistics.fmean(totals.delays_s or [0.0]),
        "sleeps": totals.sleeps,
        "watched_s": totals.watched_s,
        "saved_money": money,
        "saved_co2_kg": None if grams is None else grams / 1000,
        "method": method,
    }


def _site(own: ClusterSettings, seen: Seen) -> Site:
    groups = (changed(group, names=tuple(name for name in group.names if name in seen.slots)) for group in own.nodes)
    boots_s = {name: seen.boots_s.get(name, USUAL_BOOT_S) for name in seen.slots}
    site = Site(changed(own, nodes=tuple(group for group in groups if group.names)), seen.slots, boots_s)
    return dataclasses.replace(site, spreads_jobs=site.shares_nodes and own.engine_spreads_jobs)


@collecting_garbage_rarely()
def _play(site: Site, policy: Policy, seen: Seen, start_s: float, cuts_s: Sequence[float], totals: _Totals) -> None:
    world = _TimedWorld(site, seen, start_s)
    daemon = FastLoop(site, site.settings_for(policy), world, is_proven=True)

    def saved_joules_at(moment: float) -> float:
        daemon.run_until(moment)
        return world.nodes.energy(moment).saved_joules

    for from_s, to_s in ((max(from_s, start_s), to_s) for from_s, to_s in seen.watched if to_s > start_s):
        at, before = from_s, saved_joules_at(from_s)
        halts_before = world.halts
        for cut_s in (*cuts_s[bisect.bisect(cuts_s, from_s) : bisect.bisect_left(cuts_s, to_s)], to_s):
            after = saved_joules_at(cut_s)
            totals.savings.append((at, (after - before) / JOULES_PER_KWH))
            at, before = cut_s, after
        totals.sleeps += world.halts - halts_before
    totals.delays_s += world.delays_s


def _assumptions(site: Site, policy: Policy, seen: Seen) -> Iterator[str]:
    own, untimed = site.cluster, seen.slots.keys() - seen.boots_s.keys()
    boots = f"a boot of {fold(untimed)} is taken to last {format_duration(USUAL_BOOT_S)}" if untimed else ""
    learning = ", which begins untrained" if policy.kind == "adaptive" else ""
    yield f"{own.name}: the policy is {policy.label}{learning}; {boots or 'boots last as they were once timed'}."
    if site.spreads_jobs:
        packing = "gridnap packs them" if own.packing else "packing is off"
        yield f"{own.name}: the engine is taken to spread jobs, as it does when shipped, and {packing}."
    if guessed := [name for name, group in own.groups.items() if "idle" not in group.watts.model_fields_set]:
        yield f"{own.name}: the watts of {fold(guessed)} are mere defaults; `watts` in the settings sets yours."
    if unfit := [name for name, group in own.groups.items() if not group.wake_methods_of(name)]:
        yield f"{own.name}: {fold(unfit)} cannot be woken, and so never sleep."


def _rated(totals: _Totals, steps: Sequence[Step], name: str, method: list[str]) -> float | None:
    """None unless all of the saving has a rate."""
    if not steps:
        return None
    starts_s, total = [step.start_s for step in steps], 0.0
    for at, kwh in totals.savings:
        per_kwh = steps[bisect.bisect(starts_s, at) - 1].per_kwh
        if per_kwh is None and kwh:
            method.append(f"Part of the time has no {name}, so that total is left out.")
            return None
        total += kwh * (per_kwh or 0.0)
    return total


if __name__ == "__main__":
    os.nice(5)
    try:
        json.dump(replay(*pickle.load(sys.stdin.buffer)), sys.stdout)
    except GridnapError as error:
        sys.exit(str(error))
