"""Logs and sites for the tests of the replay."""

import dataclasses
import itertools
import json
import os

from controller.replay.logs.records import LoggedJob
from controller.replay.site import Site, changed, ideal_cluster, numbered_groups
from controller.replay.workload import synthetic_jobs
from controller.settings.groups import WattSettings
from tests.simulation import COMMANDS, MONDAY_NOON_UTC
from tests.support import gridnap


def site(nodes, cores=1, boot_s=150.0, **options):
    cluster = changed(ideal_cluster(), nodes=numbered_groups([nodes], [WattSettings()]))
    slots, boots_s = dict.fromkeys(cluster.groups, cores), dict.fromkeys(cluster.groups, boot_s)
    return Site(cluster, slots, boots_s, is_ideal=True, **options)


def with_limits(ideal, **limits):
    return dataclasses.replace(ideal, cluster=changed(ideal.cluster, **limits), is_ideal=False)


def jobs_of(*rows):
    """Each row has the submission, the run time, the slots, and perhaps a limit."""
    return [LoggedJob(str(number), "u", MONDAY_NOON_UTC + at, *rest) for number, (at, *rest) in enumerate(rows)]


def bursts(seed, count, slots_per_node=2):
    made = itertools.islice(synthetic_jobs(seed, MONDAY_NOON_UTC, slots_per_node), count)
    return [
        LoggedJob(j.id, j.user, float(round(j.submitted_epoch_s)), float(round(j.run_s)), j.slots, 7200.0) for j in made
    ]


def write_swf(path, jobs):
    lines = (
        f"{n} {j.submitted_epoch_s - MONDAY_NOON_UTC:.0f} 0 {j.run_s:.0f} {j.slots} -1 -1 {j.slots} "
        f"{j.limit_s or -1:.0f} -1 1 {j.user[4:] or 1} 1 -1 1 1 -1 -1\n"
        for n, j in enumerate(jobs, 1)
    )
    path.write_text("".join(lines))
    return path


def write_settings(folder, cluster="", names="n[1-4]", more=""):
    path = folder / "gridnap.toml"
    nodes = f'[[cluster.nodes]]\nnames = "{names}"\n{COMMANDS}'
    path.write_text(f'state_dir = "state"\n[[cluster]]\nengine = "sge"\n{cluster}\n{nodes}\n{more}')
    return path


def run_replay(log, *words):
    env = {name: value for name, value in os.environ.items() if name != "GRIDNAP_CONFIG"}
    return gridnap("replay", log, *words, cwd=log.parent, env=env)


def replayed(log, *words):
    result = run_replay(log, *words, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
