"""Grid Engine deletes a reservation's waiting jobs at its end, and has no wake hook. So a stop wakes its nodes."""

import logging
from collections.abc import Mapping

from controller import names
from controller.allocator.node import LONGEST_BOOT_S
from controller.allocator.phases import COMING_PHASES
from controller.cli.outside import real_outside
from controller.clock import Clock
from controller.daemon.loop import Daemon
from controller.model.snapshot import Snapshot
from controller.power.gauges import RealGauges
from controller.settings.schema import Settings

log = logging.getLogger(__name__)


def wake_reserved_sleepers(settings: Settings, snapshots: Mapping[str, Snapshot | None]) -> None:
    """By a daemon that lasts until they are open, so holds, limits and health commands count as ever."""
    reserved = {
        own.name: nodes
        for own in settings.clusters
        if (snapshot := snapshots.get(own.name)) and (nodes := _reserved_sleepers(snapshot) & own.groups.keys())
    }
    if not reserved or settings.dry_run:
        return
    log.info("%s: waking for a reservation; waiting for that", names.fold(set().union(*reserved.values())))
    daemon = Daemon(settings, real_outside(settings), Clock(), gauges=RealGauges(settings))
    with daemon.state() as state:
        clusters = [state[name].cluster for name in reserved]
    for cluster in clusters:
        cluster.wakes_all_reserved = True

    def is_waking() -> bool:
        phases = (cluster.nodes[name].phase for cluster in clusters for name in reserved[cluster.name])
        return any(cluster.reading is None for cluster in clusters) or not COMING_PHASES.isdisjoint(phases)

    daemon.has_work_left = is_waking
    daemon.stop(LONGEST_BOOT_S)
    daemon.run()


def _reserved_sleepers(snapshot: Snapshot) -> set[str]:
    reserved = set() if snapshot.parks else {node for own in snapshot.reservations for node in own.nodes}
    return {name for name, seen in snapshot.nodes.items() if name in reserved and seen.mark is not None}
