"""The sites, settings and policies on which the fast loop is held to the full one."""

import dataclasses

from controller.replay.comparison import ALWAYS_ON, fitting_jobs
from controller.replay.full_loop import FullLoop
from controller.replay.player import play
from controller.replay.site import Policy, Site, changed, ideal_cluster, numbered_groups
from controller.settings.groups import WattSettings
from controller.settings.schema import Hours
from tests.replay.sites import site, with_limits

PLACEMENTS = ("whole", "packed", "spread", "spread and packing")
ADAPTIVE = Policy("adaptive", None, 20.0)
_STOCK = {"min_on_s": 300.0, "wakes_per_minute": 120, "sleeps_per_minute": 60}
_HOURS = {"from": "14:30", "to": "18:00", "spare": 2, "idle": "30m"}, {"from": "20:00", "to": "21:00", "sleep": False}

# Each with its policy, and what the settings file says if there is one
SETTINGS = {
    "none": (Policy("timeout", 600.0), None),
    "no timeout": (Policy("timeout", 0.0, spare=1), None),
    "stock": (Policy("timeout", 300.0, free_slot=True), {}),
    "slow": (Policy("timeout", 60.0, spare=2), {"poll_s": 30.0, "wakes_per_minute": 3, "sleeps_per_minute": 4}),
    "hours": (
        Policy("timeout", 120.0, by_hours=("idle_s", "spare")),
        {"hours": tuple(map(Hours.model_validate, _HOURS))},
    ),
    "caps": (Policy("timeout", 120.0), {"max_nodes_asleep": 10, "max_cycles_per_day": 6, "max_asleep_s": 3600.0}),
    "groups": (Policy("timeout", 300.0), {}),
    "adaptive": (ADAPTIVE, None),
    "adaptive, stock": (ADAPTIVE._replace(free_slot=True), {}),
    "adaptive, groups": (ADAPTIVE, {}),
}


def two_groups(nodes, cores):
    """With as many cores as so many like nodes."""
    groups = numbered_groups([nodes // 2, nodes // 4], [WattSettings(), WattSettings(idle=150)])
    slots = {name: cores * at for at, group in enumerate(groups, 1) for name in group.names}
    boots_s = {name: 60.0 + 60 * at for at, group in enumerate(groups, 1) for name in group.names}
    return Site(changed(ideal_cluster(), nodes=groups), slots, boots_s, is_ideal=True)


def site_of(settings, placement, nodes, cores):
    own, limits = (two_groups if "groups" in settings else site)(nodes, cores), SETTINGS[settings][1]
    own = own if limits is None else with_limits(own, **_STOCK | limits)
    own = dataclasses.replace(own, whole_nodes=placement == "whole", spreads_jobs="spread" in placement)
    return own if "packing" in placement else own.without_packing()


def fast_and_full(settings, placement, nodes, cores, jobs):
    own, policy = site_of(settings, placement, nodes, cores), SETTINGS[settings][0]
    jobs = fitting_jobs(jobs, own)
    return play(own, jobs, policy), play(own, jobs, policy, loop=FullLoop)


def errors_of_fast_loop(settings, placement, nodes, cores, jobs):
    """As shares of the full loop's figures, which it also returns. Most energy is the jobs' own, and would hide any."""
    own = dataclasses.replace(site_of(settings, placement, nodes, cores), spreads_jobs=False)
    always_on = play(own, fitting_jobs(jobs, own), ALWAYS_ON)
    floor_joules = always_on.joules - always_on.wasted_joules
    fast, full = (
        {
            "energy above the floor": result.joules - floor_joules,
            "waste of empty nodes": result.wasted_joules,
            "boot delay": result.mean_boot_delay_s,
            "cycles": result.boots,
        }
        for result in fast_and_full(settings, placement, nodes, cores, jobs)
    )
    return {name: fast[name] / full[name] - 1 for name in full}, full
