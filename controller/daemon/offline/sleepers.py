"""Which nodes sleep while no daemon runs, by the journal and by their marks in the engine."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from controller import names
from controller.allocator.node.states import Drained, InService, is_closed_for_packing
from controller.allocator.records import Records
from controller.daemon.journal import stored_records
from controller.daemon.leadership import ClusterClaim, DaemonId, open_lease, this_process
from controller.errors import GridnapError
from controller.gridengine.registry import open_engine
from controller.gridengine.resume_program import resume_program_of, undrained_sleepers
from controller.model.findings import Finding
from controller.model.snapshot import Snapshot
from controller.settings.loading import load_settings
from controller.settings.schema import ClusterSettings, Settings

STATUS_ENGINE_TIMEOUT_S = 10.0
_MEND = "start the daemon, or run `gridnap release`"


def describe_sleepers(config: Path | None) -> Iterator[str]:
    try:
        settings = load_settings(config)
    except GridnapError as error:
        yield f"it is not known which nodes sleep: {str(error).splitlines()[0]}"
        return
    records = readable_records(settings)
    for cluster in settings.clusters:
        snapshot, timeout_s = None, min(cluster.engine_timeout_s, STATUS_ENGINE_TIMEOUT_S)
        try:
            hurried = cluster.model_copy(update={"engine_timeout_s": timeout_s})
            snapshot = open_engine(hurried, settings.ssh_of(cluster)).read()
        except GridnapError as error:
            yield f"{cluster.name}: its sleepers' marks were not looked for, since the engine cannot be read: {error}"
        for finding in unattended_sleepers(settings, cluster, snapshot, records):
            yield f"{names.fold(finding.nodes)}: {finding.problem}; {finding.mend}"


def readable_records(settings: Settings) -> dict[str, Records]:
    """Empty for a user who may not read the journal. The daemon reports one that is damaged."""
    with contextlib.suppress(GridnapError):
        return stored_records(settings.state_dir)
    return {}


def unattended_sleepers(
    settings: Settings, cluster: ClusterSettings, snapshot: Snapshot | None, records: Mapping[str, Records]
) -> Iterator[Finding]:
    """The caller has found that no daemon runs on the state folder."""
    known = (records.get(cluster.name) or Records()).nodes
    sleepers = {name for name, record in known.items() if not isinstance(record.state, InService)}
    for name, seen in snapshot.nodes.items() if snapshot else ():
        is_marked = seen.mark is not None or seen.old_mark is not None
        if seen.responding and seen.open_queues and (not is_marked or (snapshot and snapshot.has_standby)):
            sleepers.discard(name)  # something has woken it since
        elif is_marked and name in cluster.groups:
            sleepers.add(name)
    sleepers -= {name for name, record in known.items() if isinstance(record.state, Drained)}  # closed, but running
    if packed := {name for name in sleepers & known.keys() if is_closed_for_packing(known[name].state)}:
        sleepers -= packed
        yield Finding(
            "closed to new jobs for packing, and no daemon is running to open it", _MEND, tuple(sorted(packed))
        )
    claimed = nodes_of_other_daemons(settings, cluster) if snapshot and sleepers else {}
    for holder in {claimed[name] for name in sleepers & claimed.keys()}:
        theirs = tuple(sorted(name for name in sleepers if claimed.get(name) == holder))
        yield Finding(f"asleep, and claimed by {holder}", "see that this daemon runs", theirs, is_fault=False)
    sleepers -= claimed.keys()
    if (program := resume_program_of(snapshot)) and program.is_nudge:
        if callable_nodes := sleepers & undrained_sleepers(snapshot):
            problem = f"asleep, and only {program.engine}'s {program.title} can wake it, which `gridnap check` tests"
            yield Finding(problem, _MEND, tuple(sorted(callable_nodes)), is_fault=False)
        sleepers -= callable_nodes
    if sleepers:
        yield Finding("asleep with nobody to wake it, since no daemon is running", _MEND, tuple(sorted(sleepers)))


def nodes_of_other_daemons(settings: Settings, cluster: ClusterSettings) -> dict[str, DaemonId]:
    """A daemon on another host may have ended; only a challenge would tell."""
    with contextlib.suppress(GridnapError):
        rivals = ClusterClaim(cluster, open_lease(settings, cluster), this_process()).rivals()
        return {node: rival for rival, nodes in rivals.items() if rival.is_alive() is not False for node in nodes}
    return {}
